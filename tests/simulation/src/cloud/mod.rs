//! A cloud: machines, the disks on them, and the operations under way.

mod csi;
mod flavor;
mod hands;
mod operations;
mod provider;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_state::*;

pub use self::flavor::{CLOUD_DRIVER, Flavor, TAKE_OVER_ATTRIBUTE};
pub(crate) use self::flavor::{DEVICE_KEY, disk_of, may_share};
pub(crate) use self::operations::{Actor, Operation, Stage};
use crate::time::{Clock, Timeline, seconds};

pub(crate) struct Cloud {
    pub flavor: Flavor,
    /// How many data disks fit on a machine.
    pub capacity: usize,
    pub attach_takes: Duration,
    pub detach_takes: Duration,
    /// Of a power-off by Berth. `None` draws it each time, and has a person start the machine again.
    pub stop_takes: Option<Duration>,
    /// What every read is old by, and what every answer is late by, beside any fault.
    read_age: Duration,
    read_delay: Duration,
    deleted_disks: BTreeSet<DiskId>,
    /// Until then, every call is told "not found".
    pub finds_nothing_until: Time,
    /// Berth's credentials find neither these machines nor their disks.
    in_another_account: BTreeSet<MachineId>,
    in_failed_zone: BTreeSet<MachineId>,
    /// A CSI driver's list shows these on no node.
    pub wrongly_listed: BTreeSet<DiskId>,
    pub machines: BTreeMap<MachineId, Timeline<Machine>>,
    operations: BTreeMap<u64, (Operation, Stage)>,
    submitted: u64,
    last_device: usize,
    clock: Clock,
}

#[derive(Clone, Default)]
pub(crate) struct Machine {
    /// `None` before the machine is made and after it is gone.
    pub power: Option<Power>,
    pub slots: Vec<Slot>,
}

impl Cloud {
    pub(crate) fn new(flavor: Flavor, clock: Clock) -> Self {
        Self {
            flavor,
            capacity: 32,
            attach_takes: seconds(2),
            detach_takes: seconds(2),
            stop_takes: Some(Duration::ZERO),
            read_age: Duration::ZERO,
            read_delay: Duration::ZERO,
            deleted_disks: BTreeSet::new(),
            finds_nothing_until: Time::EPOCH,
            in_another_account: BTreeSet::new(),
            in_failed_zone: BTreeSet::new(),
            wrongly_listed: BTreeSet::new(),
            machines: BTreeMap::new(),
            operations: BTreeMap::new(),
            submitted: 0,
            last_device: 0,
            clock,
        }
    }

    pub(crate) fn power(&self, machine: &MachineId) -> Option<Power> {
        self.machines.get(machine)?.current().power
    }

    pub(crate) fn is_in_failed_zone(&self, machine: &MachineId) -> bool {
        self.in_failed_zone.contains(machine)
    }

    pub(crate) fn set_power(&mut self, machine: &MachineId, power: Option<Power>) {
        self.edit(machine, |machine| {
            machine.power = power;
            machine.slots.retain(|_| power.is_some());
        });
    }

    pub(crate) fn slots(&self, machine: &MachineId) -> &[Slot] {
        self.machines.get(machine).map_or(&[], |past| &past.current().slots)
    }

    pub(crate) fn slot_of(&self, machine: &MachineId, disk: &DiskId) -> Option<&Slot> {
        self.slots(machine).iter().find(|slot| slot.disk == *disk)
    }

    /// Only of a disk that is neither arriving nor leaving.
    pub(crate) fn device_of(&self, machine: &MachineId, disk: &DiskId) -> Option<&Device> {
        self.slot_of(machine, disk).filter(|slot| slot.settled).map(|slot| &slot.device)
    }

    pub(crate) fn disk_at(&self, machine: &MachineId, device: &str) -> Option<&DiskId> {
        self.slots(machine)
            .iter()
            .find(|slot| slot.device.as_str() == device)
            .map(|slot| &slot.disk)
    }

    /// Whether an operation on the disk, or on the device that is named after it, is under way.
    fn is_busy(&self, slots: &[Slot], disk: &DiskId) -> bool {
        let named = self.flavor.device_named_after(disk);
        slots
            .iter()
            .any(|it| !it.settled && (it.disk == *disk || Some(&it.device) == named.as_ref()))
    }

    pub(crate) fn holders(&self, disk: &DiskId) -> impl Iterator<Item = &MachineId> {
        self.machines.keys().filter(|machine| self.slot_of(machine, disk).is_some())
    }

    /// Why a disk that is not on the machine cannot be attached to it.
    pub(crate) fn refusal(
        &self,
        machine: &MachineId,
        disk: &DiskId,
        shared: bool,
    ) -> Option<Outcome> {
        let holders: Vec<_> = self.holders(disk).cloned().collect();
        if self.power(machine).is_none() {
            Some(Outcome::MachineGone)
        } else if self.deleted_disks.contains(disk) {
            Some(Outcome::VolumeGone)
        } else if !shared && !holders.is_empty() {
            Some(Outcome::HeldElsewhere(holders))
        } else {
            (self.slots(machine).len() >= self.capacity).then_some(Outcome::NodeFull)
        }
    }

    /// `None` if the disk has only one device, and that is taken or reserved.
    pub(crate) fn free_device(
        &mut self,
        machine: &MachineId,
        disk: &DiskId,
        reserved: &BTreeSet<Device>,
    ) -> Option<Device> {
        let is_free =
            |it: &Device| !reserved.contains(it) && self.disk_at(machine, it.as_str()).is_none();
        let (first, count) = match self.flavor {
            Flavor::Fixed | Flavor::Csi { .. } => {
                return self.flavor.device_named_after(disk).filter(is_free);
            }
            Flavor::Luns => (0, 64),
            // Few names, so that the rotation comes round.
            Flavor::Names => (self.last_device + 1, 2 * self.capacity + 6),
        };
        let mut candidates =
            (first..first + count).map(|n| (n, Device::new((n % count).to_string())));
        let (number, device) =
            candidates.find(|(_, it)| is_free(it)).expect("more devices than disks");
        self.last_device = number % count;
        Some(device)
    }

    fn put(&mut self, machine: &MachineId, disk: &DiskId, place: Option<(Device, bool)>) {
        self.edit(machine, |machine| {
            machine.slots.retain(|slot| slot.disk != *disk);
            machine.slots.extend(place.map(|(device, settled)| Slot {
                disk: disk.clone(),
                device,
                settled,
            }));
        });
    }

    fn edit(&mut self, machine: &MachineId, change: impl FnOnce(&mut Machine)) {
        let past = self.machines.entry(machine.clone()).or_default();
        let mut machine = past.current().clone();
        change(&mut machine);
        past.set(self.clock.now(), machine);
    }
}
