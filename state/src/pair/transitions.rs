//! The changes that concern several parts of a pair.

use super::{DiskState, Entry, Goal, Inherited, Pair, ReadAge, Task};
use crate::model::{Device, Drift, Failure, Force, Location, MachineId, Time, Uid};
use crate::verify::Finding;

impl Pair {
    pub(crate) fn on_takeover(&mut self, found: &Inherited, now: Time) {
        if found.is_only_listed && !self.may_hold() {
            self.cloud.on_only_listed(now);
        }
        self.cloud.on_takeover(found, now);
        self.write.on_takeover(found, now);
        self.mount.on_takeover(found);
        self.repair.on_takeover(found);
        self.work.on_takeover(found);
    }

    /// Another VolumeAttachment, or none, now has this pair's name.
    pub(crate) fn on_attachment_replaced(
        &mut self,
        uid: Option<Uid>,
        others_acted: bool,
        now: Time,
    ) {
        // Whoever ended the VolumeAttachment has probably detached the disk.
        if others_acted && self.cloud.device().is_some() {
            self.cloud.forget_location(now);
        }
        // Rule 3: the next VolumeAttachment gets its device from the cloud, not from the last one.
        if self.write.uid().is_some() {
            self.cloud.require_confirmation();
            self.cloud.set_publish_context(None);
        }
        self.write.on_attachment_replaced(uid);
        self.mount.doubt_unmount();
        self.check.on_device_released();
    }

    /// The record is about to bind the pair to this machine.
    pub(crate) fn on_machine_stored(&mut self, machine: &MachineId, now: Time) {
        if self.machine().is_some_and(|bound| bound != machine) {
            self.cloud.on_machine_changed(now);
            self.check.on_device_released();
        }
    }

    /// The cloud shows the disk at this device.
    pub(crate) fn on_found(&mut self, device: Device, now: Time) {
        self.cloud.on_found(device, now);
        self.check.on_found();
        self.repair.on_found();
    }

    /// A disk that only a CSI driver's list has missed stays published until now.
    pub(crate) fn on_repair_allowed(&mut self, times: Vec<u64>) {
        self.repair.on_allowed(times);
        if let Some(device) = self.cloud.device() {
            self.repair.on_displaced(device.clone());
            self.cloud.doubt_location();
        }
    }

    /// Takes the plan's decision, and returns the attach or detach that this ends.
    pub(crate) fn on_decision(&mut self, goal: Goal, entry: Entry, now: Time) -> Option<Task> {
        // With no VolumeAttachment, the entry is the attachment.
        if entry == Entry::List && self.attachment.is_none() {
            self.cloud.doubt_location();
        }
        if self.work.is_ended_by(goal) && matches!(self.cloud.disk(), DiskState::Confirmed(_)) {
            self.repair.on_complete();
        }
        if goal == Goal::Reached {
            self.cloud.set_publish_context(None);
        }
        self.work.on_decision(goal, entry, now)
    }

    /// A deletion or a detach was sent, because of an unmount or with force.
    pub(crate) fn on_permit_used(&mut self, is_unmounted: bool, force: Option<Force>) {
        if is_unmounted {
            self.mount.on_unmounted();
        }
        if let Some(force) = force {
            self.work.on_forced(force);
        }
    }

    pub(crate) fn on_request_failed(
        &mut self,
        failure: Option<Failure>,
        now: Time,
        jitter: &mut fastrand::Rng,
    ) {
        self.write.on_failed(failure, now, jitter);
        // The deletion may not have happened, and then kubelet could be shown the volume again.
        if self.write.deleting_since().is_none() {
            self.mount.doubt_unmount();
        }
    }

    /// Takes what a verification found, and returns whether the pair needs a new plan.
    pub(crate) fn on_listing(
        &mut self,
        finding: Finding,
        is_device_taken: bool,
        started: Time,
    ) -> bool {
        self.check.on_listing(
            finding == Finding::Differs(Drift::NotAttached),
            is_device_taken,
            started,
        );
        let disagrees = match (self.cloud.disk(), finding) {
            (DiskState::Unknown, _) | (DiskState::Absent, Finding::Attached(_)) => true,
            (DiskState::Absent, _) | (_, Finding::Changing) => false,
            (_, Finding::Differs(_)) => true,
            (_, Finding::Attached(device)) => {
                self.cloud.on_listed(device, started);
                self.repair.on_found();
                false
            }
        };
        if disagrees {
            self.check.suspect();
        }
        disagrees || is_device_taken || self.work.task().is_some()
    }

    /// Takes a fresh read of the disk, or `None` if it failed, before it is compared.
    pub(crate) fn on_location(
        &mut self,
        location: Option<&Location>,
        age: ReadAge,
        next_read: Time,
        now: Time,
    ) {
        let has_failed = location.is_none() && age != ReadAge::Overtaken;
        let location = location.filter(|_| age != ReadAge::Overtaken && self.binding.is_some());
        let decides = location.is_some() && age == ReadAge::Current;
        self.check.on_read(has_failed || decides, next_read);
        if let Some(location) = location {
            self.cloud.on_holders_read(location, now);
        }
        // Rule 4: the cloud cannot say where this disk is, but another sits at its device.
        if decides && location == Some(&Location::Changing) && self.check.is_device_taken() {
            if let Some(device) = self.cloud.device() {
                self.repair.on_displaced(device.clone());
            }
            self.cloud.doubt_location();
        }
    }

    pub(crate) fn on_other_disk_at_device(&mut self) {
        if self.cloud.device().is_some() {
            self.check.suspect();
        }
    }

    /// The disk was not found, and then a machine of its account was.
    pub(crate) fn on_account_found(&mut self) {
        if self.may_hold() {
            self.check.suspect();
        }
    }

    pub(crate) fn on_detach_by_other_pair(&mut self) {
        if self.may_hold() {
            self.cloud.doubt_location();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::clouds::Clouds;
    use crate::model::{PairKey, Volume};
    use crate::pair::Pairs;

    #[test]
    fn a_read_that_may_be_old_does_not_end_a_suspicion() {
        let (mut pairs, now) = (Pairs::default(), Time::EPOCH);
        let key = PairKey { node: "n".into(), volume: "v".into() };
        pairs.insert(&key, Arc::new(Volume::named(key.volume.clone())), &Clouds::new([]), now);
        let is_suspect = pairs.update(&key, |pair| {
            pair.check.suspect();
            pair.on_location(Some(&Location::Changing), ReadAge::MayBeOld, now, now);
            pair.check.is_suspect()
        });
        assert!(is_suspect);
    }
}
