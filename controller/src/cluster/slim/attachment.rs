//! VolumeAttachments.

use std::collections::BTreeMap;

use berth_state::{
    Attachment, AttachmentName, DriverName, NodeName, PvName, Source, Status, StatusError,
};
use prost::Message;
use serde::Deserialize;

use super::storage::PvSpec;
use super::{Kind, Meta, Timestamp};
use crate::cluster::keys;

/// gRPC's code, as `attachError.errorCode` carries it.
pub(crate) const RESOURCE_EXHAUSTED: i32 = 8;

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[prost(string, tag = 1)]
    attacher: String,
    #[prost(message, required, tag = 2)]
    source: WireSource,
    #[prost(string, tag = 3)]
    node_name: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct WireSource {
    #[prost(string, tag = 1)]
    persistent_volume_name: String,
    #[prost(message, optional, tag = 2)]
    inline_volume_spec: Option<PvSpec>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireStatus {
    #[prost(bool, tag = 1)]
    attached: bool,
    #[prost(btree_map = "string, string", tag = 2)]
    attachment_metadata: BTreeMap<String, String>,
    #[prost(message, optional, tag = 3)]
    attach_error: Option<WireError>,
    #[prost(message, optional, tag = 4)]
    detach_error: Option<WireError>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct WireError {
    #[prost(message, optional, tag = 1)]
    time: Option<Timestamp>,
    #[prost(string, tag = 2)]
    message: String,
    #[prost(int32, optional, tag = 3)]
    error_code: Option<i32>,
}

impl Kind for Attachment {
    const NAME: &str = "VolumeAttachment";
    const PATH: &str = "/apis/storage.k8s.io/v1/volumeattachments";
    type Key = AttachmentName;
    type Spec = Spec;
    type Status = WireStatus;

    fn key(meta: &Meta) -> AttachmentName {
        AttachmentName::new(&meta.name)
    }

    fn slim(meta: Meta, spec: Spec, status: WireStatus) -> Self {
        let driver = DriverName::new(spec.attacher);
        let inline = spec.source.inline_volume_spec.and_then(|mut spec| spec.csi_volume());
        let created = meta.created();
        let error = |error: WireError| StatusError {
            message: error.message.into(),
            time: error.time.and_then(Timestamp::time).unwrap_or(created),
            node_full: error.error_code == Some(RESOURCE_EXHAUSTED),
        };
        Self {
            finalizer: meta.finalizers.contains(&keys::finalizer(&driver)),
            driver,
            node: NodeName::new(spec.node_name),
            source: inline.map_or_else(
                || Source::Pv(PvName::new(spec.source.persistent_volume_name)),
                Source::Inline,
            ),
            created,
            deleted: meta.deleted(),
            node_id: meta.annotation(keys::NODE_ID_ANNOTATION).map(|it| (*it).into()),
            record: meta
                .annotation(keys::RECORD_ANNOTATION)
                .and_then(|json| serde_json::from_str(&json).ok()),
            status: Status {
                attached: status.attached,
                metadata: status.attachment_metadata.into_iter().collect(),
                attach_error: status.attach_error.map(error),
                detach_error: status.detach_error.map(error),
            },
        }
    }
}
