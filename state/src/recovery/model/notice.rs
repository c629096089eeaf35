//! What recovery tells people, through events, the log and metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Part, Wait};
use crate::model::{MachineId, NodeName, PodRef, Uid};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Notice {
    pub node: NodeName,
    /// `None` once the Node is deleted.
    pub node_uid: Option<Uid>,
    pub note: Note,
}

#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub enum Note {
    Tainted(Evidence),
    ForceDeleted(PodRef, Evidence),
    PoweredOff(Evidence),
    /// With the volumes' names as people know them.
    RestartStarted(Vec<String>),
    Restarted(PodRef),
    RestartTimedOut,
    Untainted(Part),
    Held(Part, Wait),
}

/// What Berth knew of a silent node when it acted.
#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub struct Evidence {
    pub machine: MachineId,
    /// `None` if the Node is deleted.
    pub silent_for: Option<Duration>,
}

impl Note {
    /// The labels of all acts, so that their counters can start at 0.
    pub const ACTS: [&str; 7] = [
        "taint",
        "force-delete",
        "power-off",
        "start-restart",
        "restart-pod",
        "restart-timeout",
        "untaint",
    ];

    /// `None` for a wait.
    pub fn act(&self) -> Option<&'static str> {
        Some(match self {
            Self::Tainted(_) => "taint",
            Self::ForceDeleted(..) => "force-delete",
            Self::PoweredOff(_) => "power-off",
            Self::RestartStarted(_) => "start-restart",
            Self::Restarted(_) => "restart-pod",
            Self::RestartTimedOut => "restart-timeout",
            Self::Untainted(_) => "untaint",
            Self::Held(..) => return None,
        })
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Tainted(_) => "FailoverStarted",
            Self::ForceDeleted(..) => "PodFailedOver",
            Self::PoweredOff(_) => "MachinePoweredOff",
            Self::RestartStarted(_) => "PodRestartStarted",
            Self::Restarted(_) => "PodRestarted",
            Self::RestartTimedOut => "PodRestartTimedOut",
            Self::Untainted(_) => "RecoveryEnded",
            Self::Held(..) => "RecoveryHeld",
        }
    }

    /// The pod that the event belongs on. Every other is the Node's.
    pub fn pod(&self) -> Option<&PodRef> {
        if let Self::ForceDeleted(pod, _) | Self::Restarted(pod) = self { Some(pod) } else { None }
    }

    pub fn is_warning(&self) -> bool {
        !matches!(self, Self::Untainted(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = &self.node;
        match &self.note {
            Note::Tainted(evidence) => {
                write!(f, "Tainted node {node} out-of-service: {evidence} is stopped")
            }
            Note::ForceDeleted(pod, evidence) => write!(
                f,
                "Force-deleted pod {} from node {node}, so that its volumes can move: {evidence} is stopped",
                pod.name
            ),
            Note::PoweredOff(evidence) => write!(
                f,
                "Asked the cloud to power off node {node}, which holds a disk that a pod needs: {evidence} runs. Berth does not start it again"
            ),
            Note::RestartStarted(volumes) => write!(
                f,
                "Keeping new pods off node {node} until it has unmounted {}: the cloud has confirmed that the disk vanished or moved while mounted",
                volumes.join(", ")
            ),
            Note::Restarted(pod) => write!(
                f,
                "Deleted pod {}, so that its replacement gets a new mount: the cloud has confirmed that a disk of it vanished or moved on node {node}. Check the data",
                pod.name
            ),
            Note::RestartTimedOut => write!(
                f,
                "Gave up waiting for node {node} to unmount a volume whose disk vanished or moved. Its next pod there may get the dead mount; reboot the node"
            ),
            Note::Untainted(part) => {
                write!(f, "Removed the taint of --{} from node {node}", part.label())
            }
            Note::Held(part, wait) => write!(f, "--{} waits on node {node}: {wait}", part.label()),
        }
    }
}

/// The start of a sentence that ends with the machine's power state.
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.silent_for {
            Some(span) => write!(f, "its Lease was last renewed {} s ago", span.as_secs())?,
            None => write!(f, "its Node is deleted")?,
        }
        write!(f, ", and the cloud says that machine {}", self.machine)
    }
}

/// A snapshot for the gauges.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Both are 0 unless the nodes' Leases are watched.
    pub heard_nodes: usize,
    pub silent_nodes: usize,
    pub tainted_nodes: usize,
    pub powered_off_nodes: usize,
    pub waits: BTreeMap<(NodeName, Part), Wait>,
}
