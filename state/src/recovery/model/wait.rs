//! Why a part of recovery does not act on a node.

use thiserror::Error;

use crate::model::{Failure, Holder, LeaseName, MAX_REPAIRS, NamespacedName, NodeName, PvName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Error)]
#[non_exhaustive]
pub enum Wait {
    #[error("a request is under way")]
    InProgress,
    #[error("{0}")]
    Failed(Failure),
    #[error("one of Berth's watches is out of contact with the API server")]
    WatchLost,
    #[error("the node is paused by the annotation berth/paused")]
    Paused,
    #[error("the node is paused by the annotation berth/paused, so Berth's taint stays on it")]
    PausedWithTaint,
    #[error("the Berth with the Lease {0} is at work on the node")]
    OtherInstallation(LeaseName),
    #[error("--max-forced-nodes is reached")]
    ForcedLimit,
    #[error("pod {0} {1}")]
    Pod(NamespacedName, Obstacle),

    #[error("no provider can tell which machine is behind the node")]
    NoMachine,
    #[error("the node booted shortly before it fell silent, and may be on another machine now")]
    JustBooted,
    #[error("the node is silent, but {0}")]
    NotStopped(Holder),

    #[error("the node has not been silent for long enough")]
    NotSilentLongEnough,
    #[error("no more than half of the nodes are being heard, so the fault may not be this node's")]
    MostNodesSilent,
    #[error("Berth itself runs on the node")]
    OwnNode,
    #[error("--power-off-node-selector does not select the node")]
    NotSelected,
    #[error("control-plane node {0} is powered off already")]
    OtherControlPlaneNode(NodeName),
    #[error("--max-powered-off-nodes is reached by the nodes [{}]", names(.0))]
    PowerOffLimit(Vec<NodeName>),
    #[error("no node that is being heard can take its pods and their volumes")]
    NowhereToGo,
    #[error("PersistentVolume {0} is local to the node, and the Node lacks berth/power-off=true")]
    LocalVolume(PvName),
    #[error(
        "a stop would erase the machine's local disks, and the Node lacks berth/power-off=true"
    )]
    LocalDisks,
    #[error("Berth has set out to power the machine off, and the cloud does not show it stopped")]
    Stopping,
    #[error("the cloud refused to power the machine off: {0}")]
    PowerOffRefused(Failure),

    #[error("the node is not Ready, so its kubelet cannot unmount")]
    NodeNotReady,
    #[error("the disk of volume {0} is not available, so new pods would not start")]
    DiskUnavailable(String),
    #[error("the pods of volume {0} were restarted {MAX_REPAIRS} times within an hour")]
    RepairLimit(String),
    #[error("another pod with the same owner as {0} is being restarted")]
    OwnerBusy(NamespacedName),
    #[error("the volume has yet to leave the node")]
    Unmounting,
    #[error("the VolumeAttachment of volume {0} shows a wrong device, so the taint stays")]
    WrongDevice(String),
}

fn names(nodes: &[NodeName]) -> String {
    nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ")
}

/// Why Berth does not delete a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Error)]
#[non_exhaustive]
pub enum Obstacle {
    #[error("has no controller that would replace it")]
    NoOwner,
    #[error("belongs to a DaemonSet, and cannot move")]
    DaemonSet,
    #[error("gets its node's name from its template, so its replacement would land there too")]
    Pinned,
    #[error("tolerates the taint that Berth uses")]
    Tolerates,
    #[error("has an ephemeral volume, whose data would be deleted with it")]
    EphemeralClaim,
    #[error("or one of its volumes has the annotation berth/paused")]
    Paused,
    #[error("is outside --recovery-namespaces or --recovery-pod-selector")]
    NotSelected,
}

impl Wait {
    /// One of a fixed set of words, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::InProgress => "in-progress",
            Self::Failed(_) => "request-failed",
            Self::WatchLost => "watch-lost",
            Self::Paused => "paused",
            Self::PausedWithTaint => "paused-with-taint",
            Self::OtherInstallation(_) => "other-installation",
            Self::ForcedLimit => "forced-limit",
            Self::Pod(..) => "pod-left",
            Self::NoMachine => "no-machine",
            Self::JustBooted => "just-booted",
            Self::NotStopped(_) => "not-stopped",
            Self::NotSilentLongEnough => "not-silent-long-enough",
            Self::MostNodesSilent => "most-nodes-silent",
            Self::OwnNode => "own-node",
            Self::NotSelected => "not-selected",
            Self::OtherControlPlaneNode(_) => "other-control-plane-node",
            Self::PowerOffLimit(_) => "power-off-limit",
            Self::NowhereToGo => "nowhere-to-go",
            Self::LocalVolume(_) => "local-volume",
            Self::LocalDisks => "local-disks",
            Self::Stopping => "stopping",
            Self::PowerOffRefused(_) => "power-off-refused",
            Self::NodeNotReady => "node-not-ready",
            Self::DiskUnavailable(_) => "disk-unavailable",
            Self::RepairLimit(_) => "repair-limit",
            Self::OwnerBusy(_) => "owner-busy",
            Self::Unmounting => "unmounting",
            Self::WrongDevice(_) => "wrong-device",
        }
    }
}
