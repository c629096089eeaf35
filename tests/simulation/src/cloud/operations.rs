//! Attaches and detaches. They outlive whoever sent them.

use std::time::Duration;

use berth_state::*;

use super::Cloud;
use crate::*;

const SLOWEST: Duration = seconds(100);

#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub machine: MachineId,
    pub disk: DiskId,
    pub device: Device,
    pub direction: Direction,
    pub shared: bool,
    /// The holders that the sender meant to cut off. If there are any, the attach is forced.
    pub take_from: Vec<MachineId>,
    pub actor: Actor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    Berth,
    Stock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Sent, and no read can show it.
    InTransit,
    /// Accepted: the disk's slot is unsettled.
    Running,
}

impl Cloud {
    pub(crate) fn operations_on(&self, disk: &DiskId) -> impl Iterator<Item = &(Operation, Stage)> {
        self.operations.values().filter(move |(operation, _)| operation.disk == *disk)
    }

    pub(super) fn is_being_attached(&self, disk: &DiskId) -> bool {
        self.operations_on(disk)
            .any(|(it, stage)| it.direction == Direction::Attach && *stage == Stage::Running)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.operations.is_empty()
    }

    fn accepts(
        &self,
        Operation { machine, disk, device, direction, shared, take_from, .. }: &Operation,
    ) -> bool {
        match direction {
            Direction::Attach => {
                self.slot_of(machine, disk).is_none()
                    && (take_from.is_empty() || !self.is_being_attached(disk))
                    && self.disk_at(machine, device.as_str()).is_none()
                    && self.refusal(machine, disk, *shared || !take_from.is_empty()).is_none()
            }
            Direction::Detach => self.device_of(machine, disk).is_some(),
        }
    }
}

impl World {
    /// How many data disks fit on a machine.
    pub fn set_capacity(&mut self, disks: usize) {
        self.cloud.capacity = disks;
    }

    pub fn set_duration(&mut self, direction: Direction, takes: Duration) {
        match direction {
            Direction::Attach => self.cloud.attach_takes = takes,
            Direction::Detach => self.cloud.detach_takes = takes,
        }
    }

    /// Calls `ended` with whether the operation took effect.
    pub(crate) fn submit(
        &mut self,
        operation: Operation,
        transit: Duration,
        ended: impl FnOnce(&mut Self, bool) + 'static,
    ) {
        self.cloud.submitted += 1;
        let id = self.cloud.submitted;
        self.cloud.operations.insert(id, (operation, Stage::InTransit));
        if transit.is_zero() {
            self.arrive(id, ended);
        } else {
            self.after(transit, move |world| world.arrive(id, ended));
        }
    }

    fn arrive(&mut self, id: u64, ended: impl FnOnce(&mut Self, bool) + 'static) {
        let (mut operation, _) = self.cloud.operations.remove(&id).expect("a submitted operation");
        if self.misses_its_disk(&operation) || !self.cloud.accepts(&operation) {
            self.trace.line("cloud", format_args!("rejects {operation:?}"));
            self.wake_stock();
            return ended(self, false);
        }
        self.trace.line("cloud", format_args!("starts {operation:?}"));
        self.cut_off_holders(&operation);
        // Any other detach names the disk, wherever that is by now.
        if let Some(device) = self.cloud.device_of(&operation.machine, &operation.disk) {
            operation.device = device.clone();
        }
        self.cloud.put(
            &operation.machine,
            &operation.disk,
            Some((operation.device.clone(), false)),
        );
        let takes = match operation.direction {
            _ if self.strikes(Fault::SlowOperation) => self.up_to(SLOWEST),
            Direction::Attach => self.cloud.attach_takes,
            Direction::Detach => self.cloud.detach_takes,
        };
        self.cloud.operations.insert(id, (operation, Stage::Running));
        self.after(takes, move |world| {
            let done = world.finish(id);
            ended(world, done);
        });
    }

    /// A forced attach names no holder. It takes the disk from whoever has it by now.
    fn cut_off_holders(&mut self, operation: &Operation) {
        if operation.take_from.is_empty() {
            return;
        }
        for holder in self.cloud.holders(&operation.disk).cloned().collect::<Vec<_>>() {
            self.check_cutting_off(operation, &holder);
            // A detach that has begun keeps its slot until it ends.
            if self.cloud.device_of(&holder, &operation.disk).is_some() {
                self.place(&holder, &operation.disk, None);
            }
        }
    }

    /// Where a detach names only a device, it takes whichever disk is there by now.
    fn misses_its_disk(&mut self, operation: &Operation) -> bool {
        let Operation { machine, disk, device, direction, .. } = operation;
        if self.cloud.flavor != Flavor::Fixed || *direction != Direction::Detach {
            return false;
        }
        let Some(found) = self.cloud.disk_at(machine, device.as_str()).cloned() else {
            return true;
        };
        if found != *disk {
            self.check_stray_detach(operation, &found);
            // The checker lets this pass only as the result of a person's change.
            if self.cloud.device_of(machine, &found).is_some() {
                self.detach_by_hand(machine.as_str(), found.as_str());
            }
        }
        found != *disk
    }

    fn finish(&mut self, id: u64) -> bool {
        let (operation, _) = self.cloud.operations.remove(&id).expect("a running operation");
        self.wake_stock();
        if self.cloud.power(&operation.machine).is_none() {
            return false;
        }
        self.trace.line("cloud", format_args!("ends {operation:?}"));
        self.checker.saw_operation_end(&operation);
        let device = (operation.direction == Direction::Attach).then_some(operation.device);
        self.place(&operation.machine, &operation.disk, device);
        true
    }

    pub(super) fn place(&mut self, machine: &MachineId, disk: &DiskId, device: Option<Device>) {
        self.cloud.put(machine, disk, device.map(|device| (device, true)));
        if let Some(kubelet) = self.kubelets.get_mut(machine) {
            kubelet.lose_disk(disk, self.clock.now());
            self.wake_kubelet(machine.clone());
        }
        self.note_repairs();
        self.wake_stock();
    }
}
