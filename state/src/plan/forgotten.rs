//! A VolumeAttachment that the stock controller has lost track of. It would never delete it, and a
//! pod on another node would wait for ever.

use std::time::Duration;

use super::{Reason, View};

/// By then Berth has nearly always seen the pod that a new VolumeAttachment is for.
const NOT_ATTACHED_AFTER: Duration = Duration::from_secs(30);
/// This is longer than any cache lags. The stock controller needs only a moment, if it knows of it.
const DELETED_AFTER: Duration = Duration::from_secs(120);

impl View<'_> {
    /// Keeps the disk from going to a node that its pod has left.
    pub(super) fn worth_attaching(&self) -> Result<(), Reason> {
        let is_futile = !self.pair.may_hold() && self.is_in_the_way_after(NOT_ATTACHED_AFTER);
        if is_futile { Err(Reason::WantedElsewhere) } else { Ok(()) }
    }

    /// The stock controller lists what it holds to be attached.
    pub(super) fn is_forgotten(&self) -> bool {
        self.is_in_the_way_after(DELETED_AFTER) && !self.is_listed() && !self.may_be_mounted()
    }

    fn is_in_the_way_after(&self, span: Duration) -> bool {
        self.pair.work.abandoned_since().is_some_and(|since| !self.before(since + span))
            && !self.is_shared()
            && self.same_disk().any(|other| other.key.node != self.key.node && other.pods_want())
    }
}
