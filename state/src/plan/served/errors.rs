//! What a VolumeAttachment shows of a repair or a failure.

use super::Served;
use crate::plan::{Next, Step};
use crate::status::REPAIRING;
use crate::*;

impl Served<'_> {
    /// The status of a disk that is no longer where it was published.
    ///
    /// In `attacher` mode `attached` stays true, or the stock controller would forget the pair and
    /// never delete it. There the error alone marks the repair.
    pub(super) fn unpublished(&self) -> Status {
        let mut status = self.attachment.status.clone();
        if status.is_cleanly_attached() {
            let cause = match self.view.former_machine() {
                Some(_) => "the node has another machine now; moving the disk to it",
                None => REPAIRING,
            };
            status.attach_error = Some(self.error(&Wait::Refused(Failure::new(cause))));
        }
        status.attached &= self.view.mode() == Mode::Attacher;
        status
    }

    /// Writes the reason to the VolumeAttachment, once: the same text again is no news.
    pub(super) fn show_error(&self, wait: Wait) -> Next {
        let mut status = self.attachment.status.clone();
        let slot = match (self.view.is_deleting(), status.is_cleanly_attached()) {
            (true, _) => &mut status.detach_error,
            (false, false) => &mut status.attach_error,
            (false, true) => return Err(wait),
        };
        let error = self.error(&wait);
        if !wait.is_error() || slot.as_ref().is_some_and(|shown| shown.message == error.message) {
            return Err(wait);
        }
        *slot = Some(error);
        Ok(Step::SetStatus(status))
    }

    /// Dated from the start of the work, so that its age outlasts a restart.
    fn error(&self, cause: &Wait) -> StatusError {
        let time = self.view.pair.progress.work.map_or(self.view.now(), |(_, since)| since);
        StatusError::new(&self.view.pair.in_full(cause.clone()), time)
    }
}
