//! The fields that are used of CSI's Node service and of kubelet's plugin registration.

use std::collections::BTreeMap;

use prost::Message;

const STAGE_UNSTAGE_VOLUME: i32 = 1;

#[derive(Message)]
pub(crate) struct Empty {}

#[derive(Clone, Message)]
pub(crate) struct PluginInfo {
    #[prost(string, tag = "1")]
    pub(crate) kind: String,
    #[prost(string, tag = "2")]
    pub(crate) name: String,
    #[prost(string, tag = "3")]
    pub(crate) endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub(crate) supported_versions: Vec<String>,
}

#[derive(Message)]
pub(crate) struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    plugin_registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

#[derive(Message)]
pub(crate) struct NodeInfo {
    #[prost(string, tag = "1")]
    pub(crate) node_id: String,
}

#[derive(Message)]
pub(crate) struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    capabilities: Vec<Capability>,
}

impl Capabilities {
    pub(crate) fn staging() -> Self {
        Self { capabilities: vec![Capability { rpc: Some(Rpc { kind: STAGE_UNSTAGE_VOLUME }) }] }
    }
}

#[derive(Message)]
struct Capability {
    #[prost(message, tag = "1")]
    rpc: Option<Rpc>,
}

#[derive(Message)]
struct Rpc {
    #[prost(int32, tag = "1")]
    kind: i32,
}

#[derive(Message)]
pub(crate) struct StageRequest {
    #[prost(string, tag = "1")]
    pub(crate) volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) publish_context: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    pub(crate) staging_target_path: String,
}

#[derive(Message)]
pub(crate) struct PublishRequest {
    #[prost(string, tag = "1")]
    volume_id: String,
    #[prost(string, tag = "3")]
    pub(crate) staging_target_path: String,
    #[prost(string, tag = "4")]
    pub(crate) target_path: String,
}

/// `NodeUnpublishVolume` and `NodeUnstageVolume` ask in the same form.
#[derive(Message)]
pub(crate) struct UnmountRequest {
    #[prost(string, tag = "1")]
    volume_id: String,
    #[prost(string, tag = "2")]
    pub(crate) path: String,
}
