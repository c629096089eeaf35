//! What recovery stores. Fields may be added with a default, never renamed or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Renewal;
use crate::model::{DiskId, LeaseName, MachineId, NodeName, Time, Uid, VolumeName};

/// What Berth is doing to a node, kept on its Node. It is written together with the taints, so the
/// next leader can always finish the work or lift them (rule 14).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    pub lease: LeaseName,
    /// While this is set, the node has the out-of-service taint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Silence>,
    /// Berth has asked the cloud to stop the machine, or is about to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_off: Option<Silence>,
    /// While this is set, even if it is empty, the node has the taint that keeps new pods away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<BTreeMap<VolumeName, Restart>>,
}

impl Record {
    pub fn new(lease: LeaseName) -> Self {
        Self { lease, failover: None, power_off: None, restart: None }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.failover.is_none() && self.power_off.is_none() && self.restart.is_none()
    }

    pub(crate) fn restarts(&self) -> impl Iterator<Item = (&VolumeName, &Restart)> {
        self.restart.iter().flatten()
    }
}

/// A silent node at the time of an act.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Silence {
    /// Unix time.
    pub at: u64,
    pub machine: MachineId,
    /// The node has been heard again once its Lease shows another.
    pub renewal: Option<Renewal>,
}

/// The replacement of the pods that use one dead mount.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Restart {
    /// Unix time.
    pub at: u64,
    /// The VolumeAttachment when the restart began.
    pub attachment: Option<Uid>,
    /// The owner of each pod.
    pub pods: BTreeMap<Uid, Uid>,
}

/// The restarts that count against their limits, with Unix times. The leader leaves this on its Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Restarts {
    pub nodes: BTreeMap<NodeName, u64>,
    pub disks: BTreeMap<DiskId, Vec<u64>>,
}

/// Another process wrote it, whose clock may be ahead.
pub(crate) fn stored_time(unix_seconds: u64, first_seen: Time) -> Time {
    Time::from_unix_seconds(unix_seconds).min(first_seen)
}
