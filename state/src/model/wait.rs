//! The reasons for waiting that events, metrics and status errors show.

use thiserror::Error;

use crate::model::{
    Device, Drift, DriverName, Failure, MAX_REPAIRS, MachineId, NamespacedName, NodeName, PvName,
    Unserved,
};

/// Why a pod's volume does not lead to something attachable.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Error)]
pub enum Unresolved {
    #[error("claim {0} does not exist")]
    ClaimMissing(NamespacedName),
    #[error("claim {0} is not bound")]
    ClaimUnbound(NamespacedName),
    #[error("claim {0} was not made for this pod")]
    ClaimNotOwned(NamespacedName),
    #[error("PersistentVolume {0} does not exist")]
    PvMissing(PvName),
    #[error("PersistentVolume {0} is bound to another claim")]
    PvBoundElsewhere(PvName),
    #[error("FlexVolume is not supported; use the vendor's CSI driver")]
    FlexVolume,
    #[error("{0}")]
    Invalid(Failure),
}

/// What is known of the power of a machine that holds a disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Error)]
pub enum Holder {
    #[error("no provider can tell whether its machine runs")]
    NoProvider,
    #[error("its machine's power state is being read")]
    Unread,
    #[error("its machine's power state cannot be read: {0}")]
    Unreadable(Failure),
    #[error("its machine is running")]
    Running,
    #[error("its machine is starting or stopping")]
    Changing,
    #[error("its machine is hibernated, and may wake with the disk mounted")]
    Hibernated,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Error)]
pub enum Wait {
    #[error(transparent)]
    Unresolved(Unresolved),
    #[error("a pod on the node may want it: {0}")]
    PossiblyWanted(Unresolved),
    #[error("an object does not parse: {0}")]
    Unreadable(Failure),
    #[error("the Node does not exist")]
    NodeMissing,
    #[error("the Node lacks the annotation volumes.kubernetes.io/controller-managed-attach-detach")]
    NodeUnmanaged,
    #[error("the node's CSINode does not list driver {0}; is its node plugin running?")]
    CsiNodeMissing(DriverName),
    #[error(transparent)]
    Unserved(Unserved),
    #[error("its PersistentVolume is being deleted")]
    PvDeleting,
    #[error("paused by the annotation berth/paused")]
    Paused,
    #[error("it is still attached to node {0}")]
    HeldByNode(NodeName),
    #[error("the cloud shows it attached to {}", holders(.0))]
    HeldElsewhere(Vec<MachineId>),
    #[error("ResourceExhausted: the node's machine has no free slot for another disk")]
    NodeFull,
    #[error("the cloud does not find the node's machine; check the account and region")]
    MachineGone,
    #[error("the cloud does not find the disk")]
    VolumeGone,
    #[error("the cloud is throttling requests")]
    Throttled,
    #[error("{0}")]
    Refused(Failure),
    #[error("the outcome of the last cloud call is unknown: {0}")]
    OutcomeUnknown(Failure),
    #[error("the API server did not take a write: {0}")]
    ApiFailure(Failure),
    #[error("the node may still have it mounted, and {0}")]
    StillMounted(Holder),
    #[error("it may still be mounted on {0}, which is not the node's machine, and {1}")]
    OnFormerMachine(MachineId, Holder),
    #[error("the unmount timed out, but --max-forced-nodes is reached")]
    ForcedLimit,
    #[error("it was repaired {MAX_REPAIRS} times within an hour; something keeps detaching it")]
    RepairLimit,
    #[error("an earlier cloud operation may still take effect")]
    Settling,
    #[error(
        "device {0} cannot be published until other VolumeAttachments on the node are corrected"
    )]
    DeviceContested(Device),
    #[error("the driver's own attacher has not finished")]
    ExternalAttacher,
    #[error("{0}")]
    ExternalAttacherFailed(Failure),
    #[error("its VolumeAttachment is being deleted, and another finalizer holds it")]
    OtherFinalizer,
    #[error("the stock controller has not made its VolumeAttachment")]
    AwaitingAttachment,
    #[error(transparent)]
    Disagreement(#[from] Drift),
    #[error("the cloud is attaching it")]
    Attaching,
    #[error("the cloud is detaching it")]
    Detaching,
    #[error("another operation on the machine is under way")]
    MachineBusy,
    #[error("the cloud is being asked where the disk is")]
    Confirming,
    #[error("its VolumeAttachment is being written")]
    Writing,
    #[error("the node's status is being written or read")]
    NodeStatus,
}

impl std::error::Error for Drift {}

fn holders(machines: &[MachineId]) -> String {
    match machines {
        [] => "another machine".into(),
        _ => machines.iter().map(MachineId::as_str).collect::<Vec<_>>().join(", "),
    }
}

impl Wait {
    /// One of a fixed set of words, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unresolved(Unresolved::FlexVolume) => "flex-volume",
            Self::Unresolved(Unresolved::Invalid(_)) | Self::Unreadable(_) => "unreadable",
            Self::Unresolved(_) => "claim-unresolved",
            Self::PossiblyWanted(_) => "possibly-wanted",
            Self::NodeMissing => "node-missing",
            Self::NodeUnmanaged => "node-unmanaged",
            Self::CsiNodeMissing(_) => "csinode-missing",
            Self::Unserved(_) => "unserved",
            Self::PvDeleting => "pv-deleting",
            Self::Paused => "paused",
            Self::HeldByNode(_) => "held-by-node",
            Self::HeldElsewhere(_) => "held-elsewhere",
            Self::NodeFull => "node-full",
            Self::MachineGone => "machine-gone",
            Self::VolumeGone => "volume-gone",
            Self::Throttled => "throttled",
            Self::Refused(_) => "refused",
            Self::OutcomeUnknown(_) => "outcome-unknown",
            Self::ApiFailure(_) => "api-failure",
            Self::StillMounted(_) => "still-mounted",
            Self::OnFormerMachine(..) => "on-former-machine",
            Self::ForcedLimit => "forced-limit",
            Self::RepairLimit => "repair-limit",
            Self::Settling => "settling",
            Self::DeviceContested(_) => "device-contested",
            Self::ExternalAttacher => "external-attacher",
            Self::ExternalAttacherFailed(_) => "external-attacher-failed",
            Self::OtherFinalizer => "other-finalizer",
            Self::AwaitingAttachment => "awaiting-attachment",
            Self::Disagreement(_) => "disagreement",
            Self::Attaching => "attaching",
            Self::Detaching => "detaching",
            Self::MachineBusy => "machine-busy",
            Self::Confirming => "confirming",
            Self::Writing => "writing",
            Self::NodeStatus => "node-status",
        }
    }
}
