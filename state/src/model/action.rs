//! What comes out of the engine. Each request must be answered by its [`Event`].

use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    AttachedVolumes, AttachmentName, Batch, DiskId, Drift, DriverName, Failure, MachineId,
    NodeName, Notice, PairKey, PvName, Record, Revision, Source, Status, Uid, Version, Volume,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// At most one is in flight for each VolumeAttachment.
    Attachment(AttachmentName, AttachmentRequest),
    /// At most one is in flight for each Node.
    Node(NodeName, NodeRequest),
    PvFinalizer {
        pv: PvName,
        uid: Uid,
        driver: DriverName,
        present: bool,
    },
    Cloud(DriverName, CloudRequest),
    /// List Nodes and VolumeAttachments again: a new leader must see all that the last one wrote.
    Relist,
    Notify(Notice),
    Measure(Measurement),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum AttachmentRequest {
    Read,
    /// With a record, also with the stock finalizer and node-id annotation.
    Create {
        driver: DriverName,
        node: NodeName,
        source: Source,
        record: Option<Record>,
    },
    /// Stores the record, the node-id annotation and, unless it is being deleted, the finalizer.
    Bind {
        at: Revision,
        driver: DriverName,
        record: Record,
        add_finalizer: bool,
    },
    SetStatus {
        at: Revision,
        status: Status,
    },
    Delete {
        at: Revision,
    },
    RemoveFinalizer {
        at: Revision,
        driver: DriverName,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum NodeRequest {
    Read,
    /// Replaces `volumesAttached`, only on the Node with this UID.
    SetAttached {
        uid: Uid,
        /// If given, only on this version of it.
        version: Option<Version>,
        volumes: AttachedVolumes,
    },
    /// Adds or removes Berth's out-of-service taint, only on this revision of the Node.
    SetFence {
        at: Revision,
        fenced: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum CloudRequest {
    Apply(Batch),
    Verify { scope: Scope, machines: Vec<MachineId> },
    Locate { machine: MachineId, disks: Vec<DiskId> },
    Power { machines: Vec<MachineId> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Every machine of the cluster.
    Sweep,
    /// Machines whose nodes just restarted, failed, or got a pod for an attached volume.
    Triggered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Attach,
    Detach,
}

/// Why a detach does not wait for the unmount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Force {
    MachineStopped,
    OutOfService,
    Timeout,
    Annotation,
}

impl Force {
    pub const ALL: [Self; 4] =
        [Self::MachineStopped, Self::OutOfService, Self::Timeout, Self::Annotation];

    pub fn label(self) -> &'static str {
        match self {
            Self::MachineStopped => "machine-stopped",
            Self::OutOfService => "out-of-service",
            Self::Timeout => "timeout",
            Self::Annotation => "annotation",
        }
    }
}

/// Something that happened, for the log and the metrics.
#[derive(Clone, Debug, PartialEq)]
pub enum Measurement {
    /// An attach or detach ended well, counted from when it became due, or one attempt failed.
    Operation {
        volume: Arc<Volume>,
        node: NodeName,
        direction: Direction,
        succeeded: bool,
        took: Duration,
    },
    ForcedDetach {
        pair: PairKey,
        force: Force,
    },
    Disagreement {
        driver: DriverName,
        node: NodeName,
        disk: DiskId,
        drift: Drift,
    },
    Repair {
        driver: DriverName,
        pair: PairKey,
    },
    Fence {
        node: NodeName,
        fenced: bool,
    },
    Sweep {
        driver: DriverName,
        failure: Option<Failure>,
        took: Duration,
    },
    RoleChanged(Role),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Standby,
    /// Holds the lease, and waits for its caches.
    Syncing,
    Leading,
    /// Another program changes what Berth owns. The text says what it last changed.
    StandingDown(String),
}
