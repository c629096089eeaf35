//! In `attacher` mode: a VolumeAttachment that the stock controller has lost track of. It would
//! never delete it, and a pod on another node would wait for ever.

use std::time::Duration;

use super::View;
use crate::{Failure, Time, Wait};

/// By then Berth has nearly always seen the pod that a new VolumeAttachment is for.
const NOT_ATTACHED_AFTER: Duration = Duration::from_secs(30);
/// Longer than any cache lags. The stock controller needs a moment, if it knows of it.
const DELETED_AFTER: Duration = Duration::from_secs(120);

impl View<'_> {
    /// Keeps the disk from going to a node that its pod has left.
    pub(super) fn worth_attaching(&self) -> Result<(), Wait> {
        if self.pair.may_hold() || !self.is_in_the_way_since(NOT_ATTACHED_AFTER) {
            return Ok(());
        }
        Err(Wait::Refused(Failure::new(
            "no pod on the node wants the volume, and a pod on another node does",
        )))
    }

    /// The stock controller lists what it holds to be attached.
    pub(super) fn is_forgotten(&self) -> bool {
        !self.is_listed() && !self.may_be_mounted() && self.is_in_the_way_since(DELETED_AFTER)
    }

    /// When the pair has to be looked at again for this.
    pub(crate) fn may_be_forgotten_at(&self) -> Option<Time> {
        Some(self.pair.progress.abandoned_since? + DELETED_AFTER)
    }

    fn is_in_the_way_since(&self, span: Duration) -> bool {
        self.pair.progress.abandoned_since.is_some_and(|since| self.now() >= since + span)
            && self.is_abandoned()
            && !self.is_shared()
            && self.siblings().any(|other| other.key.node != self.key.node && other.pods_want())
    }
}
