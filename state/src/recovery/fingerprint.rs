//! Lets the exhaustive check tell whether it has seen this state before.

use std::hash::{Hash, Hasher};

use super::Recovery;
use super::facts::Facts;

impl Recovery {
    /// Drops what only events and metrics need, and makes every delay's jitter the same.
    pub fn reset_reporting_and_jitter(&mut self) {
        (self.reporter, self.jitter) = (Default::default(), fastrand::Rng::with_seed(0));
    }
}

/// The patterns name every field, so that a new one cannot be forgotten.
impl Hash for Recovery {
    #[rustfmt::skip]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { facts, pods, due, timers, is_leading, jitter: _, reporter: _ } = self;
        let Facts {
            nodes, leases, is_lease_watch_lost, heartbeats, has_overview_since, marked, work,
            restarted_nodes, restarted_disks, settings: _,
        } = facts;
        (pods, due, timers, is_leading).hash(hasher);
        (nodes, leases, is_lease_watch_lost, heartbeats, has_overview_since).hash(hasher);
        (marked, work, restarted_nodes, restarted_disks).hash(hasher);
    }
}
