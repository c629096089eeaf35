//! The parts of CSI 1.x that an attacher uses. Those that hold secrets or mount flags print nothing.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

/// A request, with the call that takes it.
pub(crate) trait Call: Message + 'static {
    const PATH: &str;
    type Reply: Message + Default + 'static;

    fn name() -> &'static str {
        Self::PATH.rsplit('/').next().unwrap_or_default()
    }
}

macro_rules! calls {
    ($($request:ident: $path:literal => $reply:ident;)*) => {$(
        impl Call for $request {
            const PATH: &str = $path;
            type Reply = $reply;
        }
    )*};
}

calls! {
    Probe: "/csi.v1.Identity/Probe" => ProbeReply;
    GetPluginInfo: "/csi.v1.Identity/GetPluginInfo" => PluginInfo;
    GetPluginCapabilities: "/csi.v1.Identity/GetPluginCapabilities" => Capabilities;
    GetControllerCapabilities: "/csi.v1.Controller/ControllerGetCapabilities" => Capabilities;
    Publish: "/csi.v1.Controller/ControllerPublishVolume" => Published;
    Unpublish: "/csi.v1.Controller/ControllerUnpublishVolume" => Empty;
    ListVolumes: "/csi.v1.Controller/ListVolumes" => VolumePage;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Empty {}

#[derive(Message)]
pub(crate) struct Probe {}

#[derive(Message)]
pub(crate) struct ProbeReply {
    /// A `BoolValue`. Absent means ready.
    #[prost(message, optional, tag = "1")]
    pub ready: Option<bool>,
}

#[derive(Message)]
pub(crate) struct GetPluginInfo {}

#[derive(Message)]
pub(crate) struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub(crate) struct GetPluginCapabilities {}

#[derive(Message)]
pub(crate) struct GetControllerCapabilities {}

/// Those of the plugin and of its controller service have the same shape.
#[derive(Message)]
pub(crate) struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    capabilities: Vec<Capability>,
}

#[derive(Message)]
struct Capability {
    /// A `Service` or an `RPC`.
    #[prost(message, optional, tag = "1")]
    inner: Option<CapabilityType>,
}

#[derive(Message)]
struct CapabilityType {
    #[prost(int32, tag = "1")]
    number: i32,
}

impl Capabilities {
    pub(crate) const CONTROLLER_SERVICE: i32 = 1;

    pub(crate) const PUBLISH_UNPUBLISH_VOLUME: i32 = 2;
    pub(crate) const LIST_VOLUMES: i32 = 3;
    pub(crate) const PUBLISH_READONLY: i32 = 8;
    pub(crate) const LIST_VOLUMES_PUBLISHED_NODES: i32 = 10;
    pub(crate) const SINGLE_NODE_MULTI_WRITER: i32 = 13;

    pub(crate) fn has(&self, number: i32) -> bool {
        self.capabilities.iter().flat_map(|it| &it.inner).any(|it| it.number == number)
    }
}

#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Publish {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub node_id: String,
    #[prost(message, optional, tag = "3")]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = "4")]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = "5")]
    pub secrets: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub volume_context: BTreeMap<String, String>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct VolumeCapability {
    #[prost(oneof = "AccessType", tags = "1, 2")]
    pub access_type: Option<AccessType>,
    #[prost(message, optional, tag = "3")]
    pub access_mode: Option<AccessMode>,
}

#[derive(Oneof)]
#[prost(skip_debug)]
pub(crate) enum AccessType {
    #[prost(message, tag = "1")]
    Block(Empty),
    #[prost(message, tag = "2")]
    Mount(Mount),
}

#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Mount {
    #[prost(string, tag = "1")]
    pub fs_type: String,
    #[prost(string, repeated, tag = "2")]
    pub mount_flags: Vec<String>,
}

#[derive(Message)]
pub(crate) struct AccessMode {
    #[prost(int32, tag = "1")]
    pub mode: i32,
}

impl AccessMode {
    pub(crate) const SINGLE_NODE_WRITER: Self = Self { mode: 1 };
    pub(crate) const MULTI_NODE_READER_ONLY: Self = Self { mode: 3 };
    pub(crate) const MULTI_NODE_MULTI_WRITER: Self = Self { mode: 5 };
    pub(crate) const SINGLE_NODE_SINGLE_WRITER: Self = Self { mode: 6 };
    pub(crate) const SINGLE_NODE_MULTI_WRITER: Self = Self { mode: 7 };
}

#[derive(Message)]
pub(crate) struct Published {
    #[prost(btree_map = "string, string", tag = "1")]
    pub publish_context: BTreeMap<String, String>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Unpublish {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub node_id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub secrets: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct ListVolumes {
    #[prost(int32, tag = "1")]
    pub max_entries: i32,
    #[prost(string, tag = "2")]
    pub starting_token: String,
}

#[derive(Message)]
pub(crate) struct VolumePage {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    #[prost(string, tag = "2")]
    pub next_token: String,
}

#[derive(Message)]
pub(crate) struct Entry {
    #[prost(message, optional, tag = "1")]
    pub volume: Option<Volume>,
    #[prost(message, optional, tag = "2")]
    pub status: Option<VolumeStatus>,
}

#[derive(Message)]
pub(crate) struct Volume {
    #[prost(string, tag = "2")]
    pub volume_id: String,
}

#[derive(Message)]
pub(crate) struct VolumeStatus {
    #[prost(string, repeated, tag = "1")]
    pub published_node_ids: Vec<String>,
}

#[cfg(test)]
mod tests;
