//! Rule 4 where a disk's name is its device: two disks of one name take turns on a machine.

use super::View;
use crate::*;

impl<'a> View<'a> {
    /// The pairs of other disks, on this node or machine, that need this disk's fixed device.
    pub(crate) fn namesakes(&self) -> Vec<View<'a>> {
        let Some(device) = self.fixed_device() else { return Vec::new() };
        let (actual, pair) = (&self.world.actual, self.pair);
        let visitors = (pair.machine().into_iter())
            .flat_map(|machine| actual.pairs_on_machine(machine))
            .filter(|(key, _)| key.node != self.key.node);
        let is_namesake = |other: &View<'_>| {
            other.pair.volume.driver() == pair.volume.driver()
                && other.pair.disk != pair.disk
                && other.fixed_device().as_ref() == Some(&device)
        };
        self.neighbours().chain(self.others(visitors)).filter(is_namesake).collect()
    }

    /// Whether the namesakes leave the fixed device to this disk.
    pub(crate) fn turn_at_fixed_device(&self) -> Result<(), Wait> {
        let Some(device) = self.fixed_device() else { return Ok(()) };
        // The disk has the device already, under another name.
        if self
            .twins()
            .any(|twin| twin.shown().as_ref() == Some(&device) && self.is_alias_of(&twin))
        {
            return Ok(());
        }
        let namesakes = self.namesakes();
        let is_here = |other: &View<'_>| other.pair.machine() == self.pair.machine();
        let owns = |other: &&View<'_>| {
            let on_this_node = other.key.node == self.key.node;
            (is_here(other) && other.pair.presence.device() == Some(&device))
                || (on_this_node && other.may_send_kubelet())
                || (on_this_node && other.was_displaced() && !self.was_displaced())
        };
        if let Some(owner) = namesakes.iter().find(owns) {
            return Err(Wait::Refused(Failure::new(format!(
                "the device name {device} belongs to {}; two disks of one name cannot share a node",
                owner.pair.disk
            ))));
        }
        // Rule 5: a late attach would take the device, and a late detach names nothing else.
        let in_motion = |other: &View<'_>| {
            is_here(other)
                && (other.pair.operation.is_some() || self.now() < other.pair.settled_at())
        };
        if namesakes.iter().any(in_motion) { Err(Wait::Settling) } else { Ok(()) }
    }

    fn may_send_kubelet(&self) -> bool {
        self.attachment.is_some_and(|it| it.status.attached) || self.pair.offered.is_some()
    }

    /// Its pods may have had it mounted, so it goes before a newcomer while its VolumeAttachment lasts.
    fn was_displaced(&self) -> bool {
        (self.pair.former_device.is_some() && self.attachment.is_some()) || self.may_send_kubelet()
    }
}
