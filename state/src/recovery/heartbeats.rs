//! When each node was last heard. Time is taken on arrival, so no node's clock matters.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Lease;
use crate::index::HashMap;
use crate::model::{NodeName, Time};

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(super) struct Heartbeats {
    nodes: HashMap<NodeName, Heartbeat>,
    /// The nodes that are being heard, by the time at which they will be overdue.
    heard: BTreeSet<(Time, NodeName)>,
    silent: BTreeSet<NodeName>,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Heartbeat {
    pub heard_at: Time,
    overdue_at: Time,
    /// When the node last showed a new boot.
    pub booted_at: Option<Time>,
}

/// Kubelet renews every quarter of the Lease's duration, and adds up to 4% to that.
fn overdue_after(lease: Option<&Lease>) -> Duration {
    const SHORTEST: Duration = Duration::from_secs(2);
    let duration = lease.map_or(Lease::USUAL_DURATION, |lease| lease.duration);
    (duration / 4 + duration / 40).max(SHORTEST)
}

impl Heartbeats {
    pub(super) fn get(&self, node: &NodeName) -> Option<Heartbeat> {
        self.nodes.get(node).copied()
    }

    pub(super) fn is_silent(&self, node: &NodeName) -> bool {
        self.silent.contains(node)
    }

    pub(super) fn is_heard(&self, node: &NodeName) -> bool {
        self.nodes.contains_key(node) && !self.is_silent(node)
    }

    pub(super) fn silent(&self) -> &BTreeSet<NodeName> {
        &self.silent
    }

    pub(super) fn count_heard(&self) -> usize {
        self.heard.len()
    }

    pub(super) fn are_most_heard(&self) -> bool {
        self.heard.len() > self.silent.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.heard.first().map(|(overdue_at, _)| *overdue_at)
    }

    /// Returns whether the node was silent until now.
    pub(super) fn hear(&mut self, node: &NodeName, lease: Option<&Lease>, at: Time) -> bool {
        let (was_silent, booted_at) =
            (self.is_silent(node), self.get(node).and_then(|it| it.booted_at));
        self.forget(node);
        let overdue_at = at + overdue_after(lease);
        self.nodes.insert(node.clone(), Heartbeat { heard_at: at, overdue_at, booted_at });
        self.heard.insert((overdue_at, node.clone()));
        was_silent
    }

    pub(super) fn on_boot(&mut self, node: &NodeName, now: Time) {
        self.nodes.entry(node.clone()).and_modify(|it| it.booted_at = Some(now));
    }

    pub(super) fn forget(&mut self, node: &NodeName) {
        if let Some((node, heartbeat)) = self.nodes.remove_entry(node) {
            self.silent.remove(&node);
            self.heard.remove(&(heartbeat.overdue_at, node));
        }
    }

    /// Returns the nodes that have just fallen silent.
    pub(super) fn on_time(&mut self, now: Time) -> Vec<NodeName> {
        let mut fallen = Vec::new();
        while self.next_deadline().is_some_and(|overdue_at| overdue_at <= now) {
            fallen.extend(self.heard.pop_first().map(|(_, node)| node));
        }
        self.silent.extend(fallen.iter().cloned());
        fallen
    }
}
