//! CSI's messages, as far as a driver needs them to serve an attacher.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Empty {}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ProbeResponse {
    #[prost(message, optional, tag = "1")]
    pub ready: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub vendor_version: String,
}

/// The plugin's capabilities and its controller's both nest a number twice.
#[derive(Clone, PartialEq, Message)]
pub(super) struct CapabilityList {
    #[prost(message, repeated, tag = "1")]
    capabilities: Vec<Wrapped>,
}

#[derive(Clone, PartialEq, Message)]
struct Wrapped {
    #[prost(message, optional, tag = "1")]
    number: Option<i32>,
}

impl CapabilityList {
    pub(super) fn of(numbers: impl IntoIterator<Item = i32>) -> Self {
        Self { capabilities: numbers.into_iter().map(|it| Wrapped { number: Some(it) }).collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CsiCapability {
    PublishUnpublishVolume = 2,
    ListVolumes = 3,
    PublishReadonly = 8,
    ListVolumesPublishedNodes = 10,
    SingleNodeMultiWriter = 13,
}

#[derive(Clone, PartialEq, Message)]
#[non_exhaustive]
pub struct PublishRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub node_id: String,
    #[prost(message, optional, tag = "3")]
    pub(super) capability: Option<VolumeCapability>,
    #[prost(bool, tag = "4")]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = "5")]
    pub secrets: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub volume_context: BTreeMap<String, String>,
}

impl PublishRequest {
    pub fn mode(&self) -> CsiMode {
        self.capability
            .as_ref()
            .and_then(|it| it.access_mode.as_ref())
            .map(Mode::mode)
            .unwrap_or_default()
    }

    pub fn is_block(&self) -> bool {
        self.capability.as_ref().is_some_and(|it| it.block.is_some())
    }

    /// The file system and the mount flags.
    pub fn mount(&self) -> Option<(&str, &[String])> {
        let mount = self.capability.as_ref()?.mount.as_ref()?;
        Some((&mount.fs_type, &mount.mount_flags))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct VolumeCapability {
    #[prost(message, optional, tag = "1")]
    block: Option<Empty>,
    #[prost(message, optional, tag = "2")]
    mount: Option<MountVolume>,
    #[prost(message, optional, tag = "3")]
    access_mode: Option<Mode>,
}

#[derive(Clone, PartialEq, Message)]
struct MountVolume {
    #[prost(string, tag = "1")]
    fs_type: String,
    #[prost(string, repeated, tag = "2")]
    mount_flags: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct Mode {
    #[prost(enumeration = "CsiMode", tag = "1")]
    mode: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[non_exhaustive]
pub enum CsiMode {
    Unknown = 0,
    SingleNodeWriter = 1,
    SingleNodeReaderOnly = 2,
    MultiNodeReaderOnly = 3,
    MultiNodeSingleWriter = 4,
    MultiNodeMultiWriter = 5,
    SingleNodeSingleWriter = 6,
    SingleNodeMultiWriter = 7,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct PublishResponse {
    #[prost(btree_map = "string, string", tag = "1")]
    pub publish_context: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
#[non_exhaustive]
pub struct UnpublishRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(string, tag = "2")]
    pub node_id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub secrets: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListRequest {
    #[prost(int32, tag = "1")]
    pub max_entries: i32,
    #[prost(string, tag = "2")]
    pub starting_token: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<ListEntry>,
    #[prost(string, tag = "2")]
    pub next_token: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListEntry {
    #[prost(message, optional, tag = "1")]
    pub volume: Option<ListedVolume>,
    #[prost(message, optional, tag = "2")]
    pub status: Option<ListedStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListedVolume {
    #[prost(int64, tag = "1")]
    pub capacity_bytes: i64,
    #[prost(string, tag = "2")]
    pub volume_id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListedStatus {
    #[prost(string, repeated, tag = "1")]
    pub published_node_ids: Vec<String>,
}
