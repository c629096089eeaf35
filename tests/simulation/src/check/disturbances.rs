//! Disks that are not where the VolumeAttachments say, for a reason that is no fault of Berth's.

use std::collections::BTreeMap;

use berth_state::{Attachment, DiskId, MachineId, Time};

use super::Place;
use crate::{Excuse, World};

/// The latest of each kind, for each disk on each machine.
#[derive(Default)]
pub(super) struct Disturbances(BTreeMap<(Place, Excuse), Disturbance>);

struct Disturbance {
    began: Time,
    /// An attach or a detach has ended there since.
    operated_on: bool,
    /// Since when the VolumeAttachments have agreed with the cloud again.
    repaired: Option<Time>,
}

const CAUSES: [Excuse; 3] =
    [Excuse::AttachedByHand, Excuse::KeptForReturningPod, Excuse::ForcedAndGivenUp];

impl Disturbances {
    pub(super) fn saw_operation_end(&mut self, place: &Place) {
        for (_, disturbance) in self.0.iter_mut().filter(|((it, _), _)| it == place) {
            disturbance.operated_on = true;
        }
    }

    fn get(&self, machine: &MachineId, disk: &DiskId, cause: Excuse) -> Option<&Disturbance> {
        self.0.get(&((machine.clone(), disk.clone()), cause))
    }
}

impl World {
    pub(crate) fn saw_change_by_hand(&mut self, machine: &MachineId, disk: &DiskId) {
        self.saw_disturbance(machine, disk, Excuse::AttachedByHand);
    }

    pub(super) fn saw_disturbance(&mut self, machine: &MachineId, disk: &DiskId, cause: Excuse) {
        let disturbance = Disturbance { began: self.now(), operated_on: false, repaired: None };
        self.checker.disturbances.0.insert(((machine.clone(), disk.clone()), cause), disturbance);
    }

    /// To be called after each change to the cloud or the API objects.
    pub(crate) fn note_repairs(&mut self) {
        let mut all = std::mem::take(&mut self.checker.disturbances);
        for (((machine, disk), _), it) in &mut all.0 {
            // A person may put a disk back after Berth has read that it is gone.
            if it.repaired.is_none() || (!it.operated_on && self.is_felt(it)) {
                let since = it.repaired.unwrap_or(self.now());
                it.repaired = self.records_agree_with_cloud(machine, disk).then_some(since);
            }
        }
        self.checker.disturbances = all;
    }

    fn records_agree_with_cloud(&self, machine: &MachineId, disk: &DiskId) -> bool {
        let mut records = self.records_of(machine, disk).peekable();
        let Some(slot) = self.cloud.slot_of(machine, disk) else {
            return records.all(|it| !it.status.attached && self.shown_device(it).is_none());
        };
        let publishes = |it: &Attachment| {
            it.deleted.is_none()
                && it.status.attached
                && it.status.attach_error.is_none()
                && self.shown_device(it).as_ref() == Some(&slot.device)
        };
        slot.settled && records.peek().is_some() && records.all(publishes)
    }

    /// Whether it lasts, or Berth may not yet know that it has ended.
    fn is_felt(&self, disturbance: &Disturbance) -> bool {
        disturbance.repaired.is_none_or(|at| at >= self.oldest_cloud_read())
    }

    /// When a person last changed the disk on the machine, unless an operation has done so since.
    pub(super) fn placed_by_hand(&self, machine: &MachineId, disk: &DiskId) -> Option<Time> {
        let change = self.checker.disturbances.get(machine, disk, Excuse::AttachedByHand)?;
        (!change.operated_on).then_some(change.began)
    }

    pub(super) fn was_just_changed_by_hand(&self, machine: &MachineId, disk: &DiskId) -> bool {
        let change = self.checker.disturbances.get(machine, disk, Excuse::AttachedByHand);
        change.is_some_and(|it| it.began >= self.oldest_cloud_read())
    }

    /// Whether a person's change had yet to be made or repaired at that time.
    pub(super) fn was_changed_by_hand(&self, machine: &MachineId, disk: &DiskId, at: Time) -> bool {
        let change = self.checker.disturbances.get(machine, disk, Excuse::AttachedByHand);
        change.is_some_and(|it| it.repaired.is_none_or(|repaired| repaired >= at))
    }

    pub(super) fn is_changed_by_hand(&self, machine: &MachineId, disk: &DiskId) -> bool {
        let change = self.checker.disturbances.get(machine, disk, Excuse::AttachedByHand);
        change.is_some_and(|it| self.is_felt(it))
    }

    /// Why the disk may be on the machine with nothing to record it.
    pub(super) fn cause_to_dangle(&self, machine: &MachineId, disk: &DiskId) -> Option<Excuse> {
        CAUSES.into_iter().find(|cause| self.dangles_because(machine, disk, *cause))
    }

    pub(super) fn dangles_because(
        &self,
        machine: &MachineId,
        disk: &DiskId,
        cause: Excuse,
    ) -> bool {
        let disturbance = self.checker.disturbances.get(machine, disk, cause);
        disturbance.is_some_and(|it| !it.operated_on && self.is_felt(it))
    }

    /// Why a read may have shown the disk on the machine with nothing to record it.
    pub(super) fn recent_cause_to_dangle(
        &self,
        machine: &MachineId,
        disk: &DiskId,
    ) -> Option<Excuse> {
        CAUSES.into_iter().find(|cause| {
            self.checker.disturbances.get(machine, disk, *cause).is_some_and(|it| self.is_felt(it))
        })
    }
}
