//! Whether the limits leave room for a detach on a timeout, or for a repair.

use super::View;
use crate::pair::Timeout;

impl View<'_> {
    pub(crate) fn timeout(&self) -> Timeout {
        let full_until = || self.world.limits.timeouts.full_until(&self.key.node, self.world.now);
        if !self.has_timed_out() {
            Timeout::NotDue
        } else if self.pair.mount.timeout() == Timeout::Granted {
            Timeout::Granted
        } else if self.detach_permit().is_ok() || self.is_paused() {
            // Such a pair must not use up the cap.
            Timeout::NotDue
        } else if full_until().is_some_and(|until| self.before(until)) {
            Timeout::Capped
        } else {
            Timeout::Granted
        }
    }

    /// Berth does not fight a person: a disk that keeps being removed stays out for a while.
    pub(crate) fn may_start_repair(&self) -> bool {
        let full_until = || self.world.limits.repairs.full_until(self.pair.named_disk());
        self.pair.repair.is_held()
            && self.is_wanted()
            && !self.is_paused()
            && full_until().is_none_or(|until| !self.before(until))
    }
}
