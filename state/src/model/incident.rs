//! What an operator wants to know afterwards about a volume, and who was using it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{
    ClaimRef, Drift, DriverName, Force, MachineId, NamespacedName, NodeName, PvName, Time, Uid,
};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Incident {
    pub users: Users,
    pub node: NodeName,
    pub what: Happened,
}

/// The names by which people know a volume.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Users {
    /// The PersistentVolume's name, or else the unique name.
    pub volume: String,
    pub pv: Option<(PvName, Uid)>,
    pub claim: Option<ClaimRef>,
    /// Those that want it on any node, or else those that had it last.
    pub pods: Vec<NamespacedName>,
    /// Whether it is in an outage.
    pub is_down: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Happened {
    OutageBegan(Outage),
    /// With its length.
    OutageEnded(Outage, Duration),
    ForcedDetach(Force, Option<MachineId>),
    /// This and the next are told only during an outage.
    Detached,
    Attached,
    OverrideSet(Override),
    OverrideRemoved(Override),
}

/// A time in which a pod needs a volume and cannot use it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outage {
    pub cause: OutageCause,
    /// Where the volume was.
    pub node: NodeName,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OutageCause {
    NodeDown,
    DiskLost,
}

/// An annotation or a taint by which a person changes what Berth does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Override {
    PausedVolume(PvName),
    PausedNode(NodeName),
    /// With the annotation's value.
    ForceDetach(PvName, NodeName),
    OutOfService(NodeName),
}

/// What only the leader knows of the clouds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CloudFindings {
    /// The start of each driver's last verification that read every machine.
    pub verified: Vec<(DriverName, Option<Time>)>,
    /// Those that last. A repair shows on the VolumeAttachment instead.
    pub disagreements: Vec<(String, NodeName, Drift)>,
    /// The machines whose power state decides about a volume.
    pub holders: Vec<(NodeName, DriverName, MachineId)>,
}

impl Outage {
    pub fn new(cause: OutageCause, node: NodeName, since: Time) -> Self {
        Self { cause, node, since }
    }
}

impl OutageCause {
    pub const ALL: [Self; 2] = [Self::NodeDown, Self::DiskLost];

    pub fn label(self) -> &'static str {
        match self {
            Self::NodeDown => "node-down",
            Self::DiskLost => "disk-lost",
        }
    }
}

impl Override {
    pub fn label(&self) -> &'static str {
        match self {
            Self::PausedVolume(_) | Self::PausedNode(_) => "paused",
            Self::ForceDetach(..) => "force-detach",
            Self::OutOfService(_) => "out-of-service",
        }
    }

    pub fn pv(&self) -> Option<&PvName> {
        match self {
            Self::PausedVolume(pv) | Self::ForceDetach(pv, _) => Some(pv),
            Self::PausedNode(_) | Self::OutOfService(_) => None,
        }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::PausedVolume(_) => None,
            Self::ForceDetach(_, value) => value.as_str().split('/').next(),
            Self::PausedNode(node) | Self::OutOfService(node) => Some(node.as_str()),
        }
    }

    pub fn effect(&self) -> &'static str {
        match self {
            Self::PausedVolume(_) => "Berth neither attaches nor detaches it",
            Self::PausedNode(_) => "Berth neither attaches nor detaches its volumes",
            Self::ForceDetach(..) => "a detach from that node does not wait for the unmount",
            Self::OutOfService(_) => "detaches from it do not wait for the unmount",
        }
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PausedVolume(pv) => write!(f, "berth/paused on PersistentVolume {pv}"),
            Self::PausedNode(node) => write!(f, "berth/paused on node {node}"),
            Self::ForceDetach(pv, value) => {
                write!(f, "berth/force-detach={value} on PersistentVolume {pv}")
            }
            Self::OutOfService(node) => write!(f, "the out-of-service taint on node {node}"),
        }
    }
}

impl Incident {
    pub fn reason(&self) -> &'static str {
        match self.what {
            Happened::OutageBegan(_) => "OutageBegan",
            Happened::OutageEnded(..) => "OutageEnded",
            Happened::ForcedDetach(..) => "ForcedDetach",
            Happened::Detached => "VolumeDetached",
            Happened::Attached => "VolumeAttached",
            Happened::OverrideSet(_) => "OverrideSet",
            Happened::OverrideRemoved(_) => "OverrideRemoved",
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self.what,
            Happened::OutageBegan(_) | Happened::ForcedDetach(..) | Happened::OverrideSet(_)
        )
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (volume, node) = (&self.users.volume, &self.node);
        match &self.what {
            Happened::OutageBegan(outage) => write!(f, "Volume {volume} cannot be used: {outage}"),
            Happened::OutageEnded(_, length) => write!(
                f,
                "Volume {volume} can be mounted on node {node}, after an outage of {} s",
                length.as_secs()
            ),
            Happened::ForcedDetach(force, machine) => {
                write!(f, "Detaching volume {volume} from node {node} without an unmount: ")?;
                let machine = machine.as_ref().map_or("of that node", MachineId::as_str);
                match force {
                    Force::MachineStopped => {
                        write!(f, "the cloud says that the machine {machine} is stopped")
                    }
                    Force::OutOfService => write!(f, "the node has the out-of-service taint"),
                    Force::Timeout => {
                        write!(f, "the node is not Ready, and has not unmounted it in six minutes")
                    }
                    Force::Annotation => write!(f, "its PersistentVolume has berth/force-detach"),
                }
            }
            Happened::Detached => write!(f, "Volume {volume} is detached from node {node}"),
            Happened::Attached => write!(f, "Volume {volume} is attached to node {node}"),
            Happened::OverrideSet(it) => {
                write!(f, "Volume {volume} is affected by {it}: {}", it.effect())
            }
            Happened::OverrideRemoved(it) => {
                write!(f, "Volume {volume} is no longer affected by {it}")
            }
        }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            OutageCause::NodeDown => {
                write!(f, "node {}, where it was attached, is down", self.node)
            }
            OutageCause::DiskLost => {
                write!(f, "its disk vanished or moved on node {}, as the cloud shows", self.node)
            }
        }
    }
}
