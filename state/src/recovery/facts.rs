//! Every fact that recovery keeps itself, and how news changes it.

use std::collections::{BTreeMap, BTreeSet};

use super::heartbeats::Heartbeats;
use super::work::Work;
use super::{Lease, Node, Record, Settings};
use crate::cache::{Cache, Delta, Update};
use crate::limits::{NodeCap, Repairs};
use crate::model::{NodeName, Policy, Time};

#[derive(Clone)]
pub(super) struct Facts {
    pub settings: Settings,
    pub nodes: Cache<NodeName, Node>,
    pub leases: Cache<NodeName, Lease>,
    pub is_lease_watch_lost: bool,
    pub heartbeats: Heartbeats,
    /// Rule 13: since then this process has led, with live watches, and heard most nodes.
    pub has_overview_since: Option<Time>,
    /// The nodes that have a record or a taint of recovery, each with when that last changed.
    pub marked: BTreeMap<NodeName, Time>,
    pub work: BTreeMap<NodeName, Work>,
    pub restarted_nodes: NodeCap,
    pub restarted_disks: Repairs,
}

impl Facts {
    pub(super) fn new(settings: Settings, policy: &Policy) -> Self {
        Self {
            settings,
            nodes: Cache::default(),
            leases: Cache::default(),
            is_lease_watch_lost: false,
            heartbeats: Heartbeats::default(),
            has_overview_since: None,
            marked: BTreeMap::new(),
            work: BTreeMap::new(),
            restarted_nodes: NodeCap::new(policy.max_forced_nodes),
            restarted_disks: Repairs::default(),
        }
    }

    pub(super) fn sees_leases(&self) -> bool {
        self.leases.is_synced() && !self.is_lease_watch_lost
    }

    pub(super) fn record(&self, node: &NodeName) -> Option<&Record> {
        self.nodes.get(node)?.record.as_deref()
    }

    /// The records of all other nodes, with those that they may soon have.
    pub(super) fn other_records<'a>(
        &'a self,
        own: &'a NodeName,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Record)> {
        let stored = self.marked.keys().filter_map(|node| Some((node, self.record(node)?)));
        let sent = self.work.iter().filter_map(|(node, it)| Some((node, it.unconfirmed_record()?)));
        stored.chain(sent).filter(move |(node, _)| *node != own)
    }

    /// Returns the nodes that have changed.
    pub(super) fn on_node(&mut self, update: Update<NodeName, Node>, now: Time) -> Vec<NodeName> {
        let deltas = self.nodes.update(update);
        deltas.iter().for_each(|delta| self.node_changed(delta, now));
        deltas.into_iter().map(|delta| delta.key).collect()
    }

    fn node_changed(&mut self, delta: &Delta<NodeName, Node>, now: Time) {
        let name = &delta.key;
        let Some(node) = self.nodes.get(name) else {
            self.marked.remove(name);
            return self.heartbeats.forget(name);
        };
        if node.record.is_none() && !node.has_failover_taint && !node.has_restart_taint {
            self.marked.remove(name);
        } else if delta.old().is_none_or(|old| old.record != node.record) {
            self.marked.insert(name.clone(), now);
        } else {
            self.marked.entry(name.clone()).or_insert(now);
        }
        let is_new = delta.before.as_ref().map(|(uid, _)| uid) != self.nodes.uid(name);
        let has_booted = delta.old().is_some_and(|old| old.boot.is_some() && old.boot != node.boot);
        if self.settings.fast_failover && (is_new || has_booted) {
            self.hear(name, now);
            if has_booted {
                self.heartbeats.on_boot(name, now);
            }
        }
    }

    /// Returns the nodes that need a look because their Lease was renewed.
    pub(super) fn on_lease(
        &mut self,
        update: Update<NodeName, Lease>,
        now: Time,
    ) -> BTreeSet<NodeName> {
        let mut renewed = BTreeSet::new();
        for Delta { key, .. } in self.leases.update(update) {
            // A Lease that is deleted is no sign of life.
            if self.leases.uid(&key).is_some()
                && self.nodes.get(&key).is_some()
                && (self.hear(&key, now) || self.marked.contains_key(&key))
            {
                renewed.insert(key);
            }
        }
        renewed
    }

    /// Returns whether the node was silent until now.
    fn hear(&mut self, node: &NodeName, now: Time) -> bool {
        if let Some(work) = self.work.get_mut(node) {
            work.on_heard();
        }
        self.heartbeats.hear(node, self.leases.get(node), now)
    }
}
