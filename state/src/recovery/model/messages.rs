//! What goes into recovery, and the requests that come out. Each request must be answered.

use super::{Lease, Node, Notice, Placement, PodHealth, PodRevision, Record, Restarts, Snapshot};
use crate::model::{
    DiskId, DriverName, Failure, Location, MachineId, NamespacedName, NodeName, PodRef, PvName,
    Reading, Reply, Revision, Time, Uid, Watch,
};

#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub enum Input {
    /// Send this ahead of the engine's event for the same change.
    Node(Watch<NodeName, Node>),
    /// Needed only for fast failover.
    Lease(Watch<NodeName, Lease>),
    LeaseWatchLost,
    LeaseWatchBack,
    /// Needed only for restarts.
    Pod(Watch<NamespacedName, PodHealth>),
    /// What earlier leaders restarted, so that a new one does not start the limits afresh.
    RestartedEarlier(Restarts),
    Answer(NodeName, Answer),
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// A request on behalf of this node.
    Request(NodeName, Request),
    Notify(Notice),
}

#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub enum Request {
    Snapshot {
        pods: Vec<PodRef>,
        with_lease: bool,
    },
    /// About these pods, each with its PersistentVolumes.
    Placement(Vec<(PodRef, Vec<PvName>)>),
    /// Whether a stop erases disks of the machine's own.
    LocalDisks(CloudMachine),
    Locate(CloudMachine, DiskId),

    /// Stores the record, or removes it, with the taints that it calls for.
    SetRecord {
        at: Revision,
        record: Option<Record>,
    },
    /// Marks the pod as failed, and deletes it with no grace period. Rule 11: neither write may be
    /// sent after `until`.
    ForceDelete {
        pod: PodRevision,
        until: Time,
    },
    /// With the pod's own grace period.
    Delete(PodRevision),
    /// It may not be sent after `until`.
    PowerOff {
        machine: CloudMachine,
        may_lose_local_data: bool,
        until: Time,
    },
}

/// A machine, and the driver of the provider that knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CloudMachine {
    pub driver: DriverName,
    pub id: MachineId,
}

#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub enum Answer {
    Snapshot(Result<Box<Snapshot>, Failure>),
    Placement(Result<Placement, Failure>),
    LocalDisks(Result<bool, Failure>),
    Located(DiskId, Reading<Location>),
    RecordSet(Reply<NodeName, Node>),
    /// For either kind of deletion. A pod that was gone already counts as deleted.
    Deleted(Uid, Result<(), Failure>),
    PowerOff(PowerOffOutcome),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PowerOffOutcome {
    /// The machine is not stopped until a read says so.
    Accepted,
    /// Nothing was done, and nothing will be.
    Refused(Failure),
    /// The request may yet take effect.
    Unknown(Failure),
}
