//! Nodes and CSINodes.

use std::collections::BTreeSet;

use berth_state::{
    BootId, CsiNode, DriverName, Event, Node, NodeId, NodeName, ProviderId, VolumeName, Watch,
};
use serde::Deserialize;

use super::{Kind, Meta, Unused};
use crate::cluster::keys::{OUT_OF_SERVICE_TAINT, OWN_TAINT_VALUE};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<ProviderId>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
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
        let tainted_by = |berth: bool| {
            spec.taints.iter().any(|taint| {
                taint.key == OUT_OF_SERVICE_TAINT && (taint.value == OWN_TAINT_VALUE) == berth
            })
        };
        Self {
            created: meta.created(),
            managed: meta.annotations.managed.is_some(),
            ready: status
                .conditions
                .iter()
                .any(|condition| condition.kind == "Ready" && condition.status == "True"),
            paused: meta.is_paused(),
            out_of_service: tainted_by(false),
            fenced: tainted_by(true),
            provider_id: spec.provider_id,
            // The API server gives an empty one until kubelet has reported.
            boot_id: status.node_info.boot_id.filter(|id| !id.as_str().is_empty()),
            attached: status
                .volumes_attached
                .into_iter()
                .map(|volume| (volume.name, volume.device_path))
                .collect(),
            in_use: status.volumes_in_use,
        }
    }

    fn event(change: Watch<NodeName, Self>) -> Event {
        Event::Node(change)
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

    fn event(change: Watch<NodeName, Self>) -> Event {
        Event::CsiNode(change)
    }
}
