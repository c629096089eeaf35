//! Nodes and CSINodes.

use std::collections::BTreeSet;

use berth_state::{
    BootId, CsiNode, DriverName, Node, NodeId, NodeName, ProviderId, VolumeName, recovery,
};
use serde::Deserialize;

use super::{Extract, Kind, Meta, Unused};
use crate::cluster::taints::{OwnTaint, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<ProviderId>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
    volumes_attached: Vec<Attached>,
    volumes_in_use: BTreeSet<VolumeName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Default, Deserialize)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: Option<BootId>,
}

impl NodeInfo {
    /// The API server gives an empty one until kubelet has reported.
    fn boot(&self) -> Option<BootId> {
        self.boot_id.clone().filter(|id| !id.as_str().is_empty())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attached {
    name: VolumeName,
    #[serde(default)]
    device_path: Box<str>,
}

impl Kind for Node {
    const NAME: &str = "Node";
    const PATH: &str = "/api/v1/nodes";
    type Key = NodeName;
    type Spec = Spec;
    type Status = Status;

    fn key(meta: &Meta) -> NodeName {
        NodeName::new(&meta.name)
    }

    fn slim(meta: Meta, spec: Spec, status: Status) -> Self {
        Self {
            created: meta.created(),
            managed: meta.annotations.managed.is_some(),
            ready: status
                .conditions
                .iter()
                .any(|condition| condition.kind == "Ready" && condition.status == "True"),
            paused: meta.is_paused(),
            out_of_service: spec.taints.iter().any(Taint::is_anothers_out_of_service),
            fenced: OwnTaint::Fence.is_among(&spec.taints),
            provider_id: spec.provider_id,
            boot_id: status.node_info.boot(),
            attached: status
                .volumes_attached
                .into_iter()
                .map(|volume| (volume.name, volume.device_path))
                .collect(),
            in_use: status.volumes_in_use,
        }
    }
}

impl Extract for recovery::Node {
    type From = Node;

    fn extract(meta: &Meta, spec: &Spec, status: &Status) -> Self {
        let (annotations, labels, mut node) = (&meta.annotations, &meta.labels, Self::default());
        node.boot = status.node_info.boot();
        node.is_paused = meta.is_paused();
        node.is_control_plane = labels.control_plane.or(labels.master).is_some();
        // Only a clear "yes" allows the loss of data.
        node.may_lose_local_data = annotations
            .power_off
            .as_deref()
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        node.record = annotations.recovery.as_deref().and_then(|it| serde_json::from_str(it).ok());
        node.has_failover_taint = OwnTaint::Failover.is_among(&spec.taints);
        node.has_restart_taint = OwnTaint::Restart.is_among(&spec.taints);
        node.fenced_by =
            annotations.fenced_by.clone().filter(|_| OwnTaint::Fence.is_among(&spec.taints));
        node
    }
}

impl Kind for recovery::Node {
    const NAME: &str = Node::NAME;
    const PATH: &str = Node::PATH;
    type Key = NodeName;
    type Spec = Spec;
    type Status = Status;

    fn key(meta: &Meta) -> NodeName {
        Node::key(meta)
    }

    fn slim(meta: Meta, spec: Spec, status: Status) -> Self {
        Self::extract(&meta, &spec, &status)
    }
}

#[derive(Default, Deserialize)]
pub(crate) struct CsiSpec {
    drivers: Option<Vec<Driver>>,
}

#[derive(Deserialize)]
struct Driver {
    name: DriverName,
    #[serde(rename = "nodeID")]
    node_id: NodeId,
}

impl Kind for CsiNode {
    const NAME: &str = "CSINode";
    const PATH: &str = "/apis/storage.k8s.io/v1/csinodes";
    type Key = NodeName;
    type Spec = CsiSpec;
    type Status = Unused;

    fn key(meta: &Meta) -> NodeName {
        NodeName::new(&meta.name)
    }

    fn slim(_: Meta, spec: CsiSpec, _: Unused) -> Self {
        Self {
            ids: spec
                .drivers
                .into_iter()
                .flatten()
                .map(|driver| (driver.name, driver.node_id))
                .collect(),
        }
    }
}
