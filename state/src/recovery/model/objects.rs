//! What recovery knows of the API objects, beyond what the engine does.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::model::{
    BootId, LeaseName, NamespacedName, NodeName, PvName, Reply, Revision, Uid, Version,
};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
#[non_exhaustive]
pub struct Node {
    pub boot: Option<BootId>,
    /// `berth/paused`
    pub is_paused: bool,
    pub is_control_plane: bool,
    /// `berth/power-off`: the data on the machine's own disks may be lost.
    pub may_lose_local_data: bool,
    /// `None` also where the annotation does not parse.
    pub record: Option<Box<Record>>,
    pub has_failover_taint: bool,
    pub has_restart_taint: bool,
    /// The installation that added the taint of `--fence-nodes`, if it said so.
    pub fenced_by: Option<LeaseName>,
}

/// A node's Lease.
#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub struct Lease {
    pub renewal: Renewal,
    pub duration: Duration,
}

impl Lease {
    /// Kubelet's default.
    pub const USUAL_DURATION: Duration = Duration::from_secs(40);

    pub fn new(renewal: Renewal, duration: Duration) -> Self {
        Self { renewal, duration }
    }
}

/// A Lease's `renewTime`, in microseconds. That is by the node's clock, so it is only ever compared
/// for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Renewal(i64);

impl Renewal {
    pub fn new(microseconds: i64) -> Self {
        Self(microseconds)
    }
}

/// The signs that a running pod may have lost its disk.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
#[non_exhaustive]
pub struct PodHealth {
    /// `None` for a pod that has no volume to lose, or is being deleted.
    pub node: Option<NodeName>,
    pub is_ready: bool,
    pub restarts: u32,
}

/// What decides whether Berth may delete a pod.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
#[non_exhaustive]
pub struct Pod {
    pub version: Version,
    pub owner: Owner,
    /// `berth/paused`
    pub is_paused: bool,
    /// Whether `--recovery-pod-selector` leaves it out.
    pub is_unselected: bool,
    pub is_deleting: bool,
    /// Its template names the node, so no scheduler and no taint has a say about its replacement.
    pub is_pinned: bool,
    pub has_ephemeral_claim: bool,
    /// The out-of-service taint with the effect NoExecute.
    pub tolerates_fence: bool,
    /// The same with NoSchedule.
    pub tolerates_failover_taint: bool,
    pub tolerates_restart_taint: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
#[non_exhaustive]
pub enum Owner {
    /// Also for a static pod.
    #[default]
    None,
    DaemonSet(Uid),
    Controller(Uid),
}

/// A live read of a node, and of those pods that were asked for and still exist.
#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub struct Snapshot {
    pub node: Reply<NodeName, Node>,
    /// `None` if it was not asked for.
    pub lease: Option<Reply<NodeName, Lease>>,
    pub pods: BTreeMap<Uid, Pod>,
}

impl Snapshot {
    pub fn new(
        node: Reply<NodeName, Node>,
        lease: Option<Reply<NodeName, Lease>>,
        pods: BTreeMap<Uid, Pod>,
    ) -> Self {
        Self { node, lease, pods }
    }
}

/// What a power-off of one node would cost, and where its pods could go.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
#[non_exhaustive]
pub struct Placement {
    /// Whether `--power-off-node-selector`, if there is one, matches the node.
    pub is_selected: bool,
    /// A PersistentVolume that only this node can use.
    pub local_volume: Option<PvName>,
    /// For each pod, the other nodes that admit it and its volumes.
    pub other_nodes: BTreeMap<Uid, Vec<NodeName>>,
}

/// One state of one pod.
#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub struct PodRevision {
    pub name: NamespacedName,
    pub at: Revision,
}
