//! A VolumeAttachment's status as a store: how a [`Wait`] is left there, and read back.

use crate::model::{Failure, Status, StatusError, Time, Wait};

/// The API server refuses a longer `attachError` or `detachError`.
const MAX_ERROR_BYTES: usize = 1024;

/// The causes that a reader tells apart. An API server may drop an error's code, and then their
/// texts are all that is stored, so those texts must not change.
const STORED_CAUSES: [Wait; 4] =
    [Wait::NodeFull, Wait::Throttled, Wait::VolumeGone, Wait::MachineGone];
const HELD_ELSEWHERE: &str = "the cloud shows it attached to ";

pub(crate) const REPAIRING: &str = "the disk is not where it was published; repairing";

impl Status {
    pub(crate) fn repair_started(&self) -> Option<Time> {
        self.attach_error.as_ref().filter(|error| *error.message == *REPAIRING).map(|it| it.time)
    }

    /// Anything else, with the finalizer, means that an attach may be under way.
    pub(crate) fn is_cleanly_attached(&self) -> bool {
        self.attached && self.attach_error.is_none()
    }
}

impl StatusError {
    pub(crate) fn new(cause: &Wait, time: Time) -> Self {
        let text = cause.to_string();
        let message = text[..text.floor_char_boundary(MAX_ERROR_BYTES)].into();
        Self { message, time, node_full: stored_cause(&text) == Some(Wait::NodeFull) }
    }

    /// The inverse of [`Self::new`]. Any other error is a refusal in its writer's words.
    pub(crate) fn cause(&self) -> Wait {
        if self.node_full {
            return Wait::NodeFull;
        }
        if let Some(holders) = self.message.strip_prefix(HELD_ELSEWHERE) {
            return Wait::HeldElsewhere(holders.split(", ").map(Into::into).collect());
        }
        stored_cause(&self.message).unwrap_or_else(|| Wait::Refused(Failure::new(&self.message)))
    }
}

/// The cloud's own message may follow the fixed text.
fn stored_cause(text: &str) -> Option<Wait> {
    STORED_CAUSES.into_iter().find(|cause| text.starts_with(&cause.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(message: &str, node_full: bool) -> StatusError {
        StatusError { message: message.into(), time: Time::EPOCH, node_full }
    }

    #[test]
    fn a_holder_and_a_missing_disk_are_read_back_also_as_the_first_release_wrote_them() {
        let held = Wait::HeldElsewhere(vec!["i-1".into(), "i-2".into()]);
        assert_eq!(StatusError::new(&held, Time::EPOCH).cause(), held);
        let gone = "the cloud does not find the disk; check the account and region";
        assert_eq!(stored(gone, false).cause(), Wait::VolumeGone);
    }

    #[test]
    fn a_cause_is_read_back_also_where_the_server_dropped_its_code() {
        let full = "ResourceExhausted: the node's machine has no free slot for another disk";
        assert_eq!(stored(full, false).cause(), Wait::NodeFull);
        assert_eq!(stored(&format!("{full}: at most 8"), false).cause(), Wait::NodeFull);
        assert_eq!(stored("the cloud is throttling requests", false).cause(), Wait::Throttled);
    }

    #[test]
    fn another_attachers_error_is_told_by_its_code_alone() {
        assert_eq!(stored("limit reached", true).cause(), Wait::NodeFull);
        let refusal = Wait::Refused(Failure::new("limit reached"));
        assert_eq!(stored("limit reached", false).cause(), refusal);
    }

    #[test]
    fn a_long_error_is_cut_between_two_characters() {
        let cause = Wait::Refused(Failure::new("€".repeat(400)));
        assert_eq!(*StatusError::new(&cause, Time::EPOCH).message, "€".repeat(341));
    }
}
