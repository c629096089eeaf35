//! Nodes and CSINodes.

use berth_state::{CsiNode, DriverName, Node, NodeId, NodeName, VolumeName, recovery};
use prost::Message;
use serde::{Deserialize, Deserializer};

use super::{Extract, Kind, Meta, Unused, if_set};
use crate::cluster::keys::{FENCED_BY_ANNOTATION, POWER_OFF_ANNOTATION, RECOVERY_ANNOTATION};
use crate::cluster::taints::{OwnTaint, Taint};

const MANAGED_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[prost(string, tag = 3)]
    #[serde(rename = "providerID")]
    provider_id: String,
    #[prost(message, repeated, tag = 5)]
    taints: Vec<Taint>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[prost(message, repeated, tag = 4)]
    conditions: Vec<Condition>,
    #[prost(message, required, tag = 7)]
    node_info: NodeInfo,
    #[prost(string, repeated, tag = 9)]
    volumes_in_use: Vec<String>,
    #[prost(message, repeated, tag = 10)]
    volumes_attached: Vec<Attached>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[prost(string, tag = 1)]
    #[serde(rename = "type")]
    kind: String,
    #[prost(string, tag = 2)]
    status: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    /// Empty until kubelet has reported.
    #[prost(string, tag = 3)]
    #[serde(rename = "bootID")]
    boot_id: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Attached {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    device_path: String,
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
            managed: meta.annotation(MANAGED_ANNOTATION).is_some(),
            ready: status
                .conditions
                .iter()
                .any(|condition| condition.kind == "Ready" && condition.status == "True"),
            paused: meta.is_paused(),
            out_of_service: spec.taints.iter().any(Taint::is_anothers_out_of_service),
            fenced: OwnTaint::Fence.is_among(&spec.taints),
            provider_id: if_set(&spec.provider_id),
            boot_id: if_set(&status.node_info.boot_id),
            attached: status
                .volumes_attached
                .into_iter()
                .map(|volume| (VolumeName::new(volume.name), volume.device_path.into()))
                .collect(),
            in_use: status.volumes_in_use.iter().map(VolumeName::new).collect(),
        }
    }
}

impl Extract for recovery::Node {
    type From = Node;

    fn extract(meta: &Meta, spec: &Spec, status: &Status) -> Self {
        let mut node = Self::default();
        node.boot = if_set(&status.node_info.boot_id);
        node.is_paused = meta.is_paused();
        node.is_control_plane = CONTROL_PLANE_LABELS.iter().any(|key| meta.label(key).is_some());
        // Only a clear "yes" allows the loss of data.
        node.may_lose_local_data = meta
            .annotation(POWER_OFF_ANNOTATION)
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        node.record =
            meta.annotation(RECOVERY_ANNOTATION).and_then(|it| serde_json::from_str(&it).ok());
        node.has_failover_taint = OwnTaint::Failover.is_among(&spec.taints);
        node.has_restart_taint = OwnTaint::Restart.is_among(&spec.taints);
        node.fenced_by = meta
            .annotation(FENCED_BY_ANNOTATION)
            .map(|it| (*it).into())
            .filter(|_| OwnTaint::Fence.is_among(&spec.taints));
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

#[derive(Deserialize, Message)]
pub(crate) struct CsiSpec {
    #[prost(message, repeated, tag = 1)]
    #[serde(default, deserialize_with = "empty_if_null")]
    drivers: Vec<Driver>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Driver {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    #[serde(rename = "nodeID")]
    node_id: String,
}

fn empty_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Driver>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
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
                .map(|driver| (DriverName::new(driver.name), NodeId::new(driver.node_id)))
                .collect(),
        }
    }
}
