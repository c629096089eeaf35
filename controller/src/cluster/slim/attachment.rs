//! VolumeAttachments.

use berth_state::{
    Attachment, AttachmentName, Attributes, DriverName, NodeName, PvName, Source, Status,
    StatusError, Time,
};
use serde::Deserialize;

use super::storage::PvSpec;
use super::{Kind, Meta, Timestamp};
use crate::cluster::keys;

/// gRPC's code, as `attachError.errorCode` carries it.
pub(crate) const RESOURCE_EXHAUSTED: i32 = 8;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    attacher: String,
    node_name: String,
    source: WireSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSource {
    persistent_volume_name: String,
    inline_volume_spec: Option<PvSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireStatus {
    attached: bool,
    attachment_metadata: Attributes,
    attach_error: Option<WireError>,
    detach_error: Option<WireError>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireError {
    message: Box<str>,
    time: Option<Timestamp>,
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
            message: error.message,
            time: error.time.map_or(created, Time::from),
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
            deleted: meta.deletion_timestamp.map(Time::from),
            node_id: meta.annotations.node_id,
            record: meta.annotations.record.and_then(|json| serde_json::from_str(&json).ok()),
            status: Status {
                attached: status.attached,
                metadata: status.attachment_metadata,
                attach_error: status.attach_error.map(error),
                detach_error: status.detach_error.map(error),
            },
        }
    }
}
