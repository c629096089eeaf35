//! What the operator chose.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::NodeName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Pods decide. Berth writes node status, VolumeAttachments and the cloud.
    #[default]
    Controller,
    /// VolumeAttachments decide. Berth writes their status and finalizers, and the cloud.
    Attacher,
    /// Berth verifies and reports.
    Monitor,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Attacher => "attacher",
            Self::Monitor => "monitor",
        }
    }
}

/// Also a stored format: the leader leaves it on its Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub mode: Mode,
    /// The time between two verifications. `None` turns them off.
    #[serde(skip)]
    pub sync_period: Option<Duration>,
    pub force_detach_on_timeout: bool,
    /// Apply the timeout also to volumes whose cloud could say that the machine still runs.
    pub force_detach_running: bool,
    pub fence_nodes: bool,
    pub recover_dangling: bool,
    /// How many nodes fences, and detaches on a timeout, may each reach in [`FORCED_NODES_WINDOW`].
    pub max_forced_nodes: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Controller,
            sync_period: Some(Duration::from_secs(30)),
            force_detach_on_timeout: true,
            force_detach_running: false,
            fence_nodes: false,
            recover_dangling: false,
            max_forced_nodes: 10,
        }
    }
}

/// The nodes that count against [`Policy::max_forced_nodes`], each with a Unix time. A stored
/// format: the leader leaves it on its Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForcedNodes {
    pub fenced: BTreeMap<NodeName, u64>,
    pub timed_out: BTreeMap<NodeName, u64>,
}

/// The stock controller's wait for an unmount on a node that is not Ready.
pub const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(6 * 60);
/// How long after it was sent a request to the API server may still take effect.
pub const WRITE_LIFETIME: Duration = Duration::from_secs(10);
pub const FORCED_NODES_WINDOW: Duration = Duration::from_secs(10 * 60);
/// A volume that is lost more often than this is being removed on purpose.
pub const MAX_REPAIRS: usize = 3;
pub const REPAIR_WINDOW: Duration = Duration::from_secs(60 * 60);
/// How long a recreated Node must be Ready before its `volumesInUse` counts for older mounts.
pub const NEW_NODE_PROBATION: Duration = Duration::from_secs(60);
