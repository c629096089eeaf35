//! What Berth does only so often, and how much of each allowance it has used.

mod retries;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::retries::Retries;
use crate::index::HashMap;
use crate::model::{
    DiskId, FORCED_NODES_WINDOW, MAX_REPAIRS, NodeName, PairKey, Policy, REPAIR_WINDOW, Time,
};

#[derive(Clone)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Limits {
    pub fences: NodeCap,
    pub timeouts: NodeCap,
    pub repairs: Repairs,
    pub retries: Retries,
    pub annotations: Annotations,
}

impl Limits {
    pub(crate) fn new(policy: &Policy) -> Self {
        let cap = NodeCap::new(policy.max_forced_nodes);
        let (repairs, retries, annotations) = Default::default();
        Self { fences: cap.clone(), timeouts: cap, repairs, retries, annotations }
    }
}

/// Admits at most a number of different nodes within [`FORCED_NODES_WINDOW`].
#[derive(Clone, Hash)]
pub(crate) struct NodeCap {
    limit: usize,
    admitted: BTreeMap<NodeName, Time>,
}

impl NodeCap {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, admitted: BTreeMap::new() }
    }

    /// With the Unix time of each admission.
    pub(crate) fn stored(&self, now: Time) -> BTreeMap<NodeName, u64> {
        self.recent(now).map(|(node, at)| (node.clone(), at.unix_seconds())).collect()
    }

    pub(crate) fn restore(&mut self, stored: BTreeMap<NodeName, u64>, now: Time) {
        let times =
            stored.into_iter().map(|(node, at)| (node, Time::from_unix_seconds(at).min(now)));
        self.admitted.extend(times);
    }

    /// If there is no room for this node, the time at which there may be.
    pub(crate) fn full_until(&self, node: &NodeName, now: Time) -> Option<Time> {
        let is_full =
            self.recent(now).count() >= self.limit && self.recent(now).all(|(it, _)| it != node);
        is_full
            .then(|| self.recent(now).map(|(_, at)| *at).min().unwrap_or(now) + FORCED_NODES_WINDOW)
    }

    pub(crate) fn admit(&mut self, node: &NodeName, now: Time) {
        self.admitted.retain(|_, at| now < *at + FORCED_NODES_WINDOW);
        self.admitted.insert(node.clone(), now);
    }

    fn recent(&self, now: Time) -> impl Iterator<Item = (&NodeName, &Time)> {
        self.admitted.iter().filter(move |(_, at)| now < **at + FORCED_NODES_WINDOW)
    }
}

/// The recent repairs of each disk. They outlive a pair, which ends with every pod restart.
#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Repairs(HashMap<DiskId, Vec<Time>>);

impl Repairs {
    /// The time until which the disk has had as many repairs as are allowed.
    pub(crate) fn full_until(&self, disk: &DiskId) -> Option<Time> {
        Some(*self.0.get(disk)?.iter().nth_back(MAX_REPAIRS - 1)? + REPAIR_WINDOW)
    }

    /// Counts a repair, and returns the Unix times of all recent ones.
    pub(crate) fn admit(&mut self, disk: &DiskId, now: Time) -> Vec<u64> {
        let recent = self.0.entry(disk.clone()).or_default();
        recent.retain(|at| now < *at + REPAIR_WINDOW);
        recent.push(now);
        recent.iter().map(|at| at.unix_seconds()).collect()
    }

    /// The Unix times of each disk's recent repairs.
    pub(crate) fn stored(&self, now: Time) -> BTreeMap<DiskId, Vec<u64>> {
        let recent =
            self.0.iter().filter(|(_, times)| times.iter().any(|at| now < *at + REPAIR_WINDOW));
        recent
            .map(|(disk, times)| (disk.clone(), times.iter().map(|at| at.unix_seconds()).collect()))
            .collect()
    }

    pub(crate) fn restore(&mut self, disk: &DiskId, stored: &[u64], now: Time) {
        let latest = stored.iter().rev().take(MAX_REPAIRS).rev();
        let times = latest.map(|seconds| Time::from_unix_seconds(*seconds).min(now));
        self.0.entry(disk.clone()).or_insert_with(|| times.collect());
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, times| times.last().is_some_and(|last| now < *last + REPAIR_WINDOW));
    }
}

/// Inherited VolumeAttachments get Berth's record in rounds, because writes that go together cost
/// far less processor time than as many that each wake the process.
#[derive(Clone, Default, Hash)]
pub(crate) struct Annotations {
    waiting: BTreeSet<PairKey>,
    next_round: Time,
    left_in_round: usize,
}

impl Annotations {
    const PER_ROUND: usize = 10;
    const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

    pub(crate) fn has_room(&self, now: Time) -> bool {
        now >= self.next_round || self.left_in_round > 0
    }

    pub(crate) fn admit(&mut self, now: Time) {
        if now >= self.next_round {
            (self.next_round, self.left_in_round) = (now + Self::BETWEEN_ROUNDS, Self::PER_ROUND);
        }
        self.left_in_round = self.left_in_round.saturating_sub(1);
    }

    /// Returns the time of the next round.
    pub(crate) fn wait(&mut self, key: &PairKey) -> Time {
        self.waiting.insert(key.clone());
        self.next_round
    }

    /// The pairs whose turn it is, and the time of the next round if others still wait.
    pub(crate) fn next_round(&mut self, now: Time) -> (Vec<PairKey>, Option<Time>) {
        let turn = std::iter::from_fn(|| self.waiting.pop_first()).take(Self::PER_ROUND).collect();
        (turn, (!self.waiting.is_empty()).then(|| now + Self::BETWEEN_ROUNDS))
    }
}
