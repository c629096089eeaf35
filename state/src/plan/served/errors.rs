//! What a VolumeAttachment shows of a repair or a failure.

use super::Served;
use crate::model::{Status, StatusError};
use crate::plan::{Next, Reason, Step};

impl Served<'_> {
    /// The status of a disk that is no longer where it was published.
    ///
    /// In `attacher` mode `attached` stays true, or the stock controller would forget the pair and
    /// never delete it. There the error alone marks the repair.
    pub(super) fn unpublished(&self) -> Status {
        let mut status = self.attachment.status.clone();
        if status.is_cleanly_attached() {
            let is_moving = self.view.former_machine().is_some();
            let reason = if is_moving { Reason::MachineReplaced } else { Reason::Repairing };
            status.attach_error = Some(self.error(&reason));
        }
        status.attached &= !self.view.duties().controls;
        status
    }

    /// Writes the reason to the VolumeAttachment, unless it shows that text already.
    pub(super) fn show_error(&self, reason: Reason) -> Next {
        let mut status = self.attachment.status.clone();
        let slot = match (self.view.is_deleting(), status.is_cleanly_attached()) {
            (true, _) => &mut status.detach_error,
            (false, false) => &mut status.attach_error,
            (false, true) => return Err(reason),
        };
        let error = self.error(&reason);
        if !reason.is_error() || slot.as_ref().is_some_and(|shown| shown.message == error.message) {
            return Err(reason);
        }
        *slot = Some(error);
        Ok(Step::SetStatus(status))
    }

    /// The error is dated from the start of the work, so that its age outlasts a restart.
    fn error(&self, reason: &Reason) -> StatusError {
        let pair = self.view.pair;
        StatusError::new(
            &pair.cloud.explain(reason.to_wait()),
            pair.work.since().unwrap_or(self.view.world.now),
        )
    }
}
