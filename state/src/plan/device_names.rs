//! Rule 4 where devices are named after disks: two disks of one name take turns on a machine.

use super::{Reason, View};
use crate::model::Wait;

impl View<'_> {
    /// Fails while another disk has the fixed device, or may get it.
    pub(super) fn device_name_is_free(&self) -> Result<(), Reason> {
        let Some(device) = self.fixed_device() else { return Ok(()) };
        let has_it_already =
            |it: View<'_>| it.published_device().as_ref() == Some(&device) && self.is_alias_of(&it);
        if self.same_disk_and_machine().any(has_it_already) {
            return Ok(());
        }
        let others = self.same_device_name();
        let is_here = |other: &View<'_>| other.pair.machine() == self.pair.machine();
        let owns_it = |other: &&View<'_>| {
            let goes_first =
                other.may_send_kubelet() || (other.was_displaced() && !self.was_displaced());
            (is_here(other) && other.pair.cloud.device() == Some(&device))
                || (other.key.node == self.key.node && goes_first)
        };
        if let Some(owner) = others.iter().find(owns_it) {
            return Err(Reason::DeviceNameTaken { owner: owner.pair.disk().clone(), device });
        }
        // Rule 5: a late attach would take the device, and a late detach names nothing else.
        let may_move = |other: &View<'_>| {
            is_here(other)
                && (other.pair.cloud.call().is_some() || self.before(other.pair.cloud.settles_at()))
        };
        if others.iter().any(may_move) { Err(Wait::Settling.into()) } else { Ok(()) }
    }

    fn may_send_kubelet(&self) -> bool {
        self.attachment.is_some_and(|it| it.status.attached)
            || self.pair.write.maybe_published().next().is_some()
    }

    /// Its pods may have had it mounted, so it goes before a newcomer while its VolumeAttachment lasts.
    fn was_displaced(&self) -> bool {
        (self.pair.repair.former_device().is_some() && self.attachment.is_some())
            || self.may_send_kubelet()
    }
}
