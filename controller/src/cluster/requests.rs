//! Carries out the engine's requests to the API server.

use std::sync::Arc;

use berth_state::{
    Attachment, AttachmentName, AttachmentRequest, DriverName, Failure, LeaseName, NamespacedName,
    Node, NodeName, NodeRequest, PersistentVolume, PvName, Record, Reply, Revision, Source,
    StatusError, Uid, recovery,
};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{self, Api, Request, escape};
use super::encoding::Encoded;
use super::keys::{
    self, FENCED_BY_ANNOTATION, NODE_ID_ANNOTATION, PUBLISH_SECRET_ANNOTATION, RECORD_ANNOTATION,
    RECOVERY_ANNOTATION,
};
use super::slim::{self, Kind, RESOURCE_EXHAUSTED};
use super::taints::{self, OwnTaint};
use crate::election::Authority;
use crate::logging::shortened;

#[derive(Clone)]
pub(crate) struct Requests {
    pub api: Api,
    pub authority: Arc<Authority>,
}

impl Requests {
    pub(crate) async fn attachment(
        &self,
        name: &AttachmentName,
        request: AttachmentRequest,
        secret: Option<&NamespacedName>,
    ) -> Reply<AttachmentName, Attachment> {
        let path = path_of::<Attachment>(name.as_str());
        let (creates, deletes) = (
            matches!(request, AttachmentRequest::Create { .. }),
            matches!(request, AttachmentRequest::Delete { .. }),
        );
        let releases = matches!(request, AttachmentRequest::RemoveFinalizer { .. });
        let result = self.call(attachment_request(name, path, request, secret)).await;
        // The reply to the request that removes an object holds the object's final state.
        let unheld =
            |body: &Encoded| slim::meta_of(body).is_ok_and(|(_, meta)| meta.finalizers.is_empty());
        match result {
            Ok(body) if (deletes || releases) && unheld(&body) => Reply::Gone,
            Err(error) if creates && error.status() == Some(StatusCode::NOT_FOUND) => {
                Reply::Failed(error.into())
            }
            result => reply(result),
        }
    }

    pub(crate) async fn node(
        &self,
        name: &NodeName,
        request: NodeRequest,
        lease: &LeaseName,
    ) -> Reply<NodeName, Node> {
        let path = path_of::<Node>(name.as_str());
        match request {
            NodeRequest::Read => reply(self.call(Request::get(path)).await),
            NodeRequest::SetAttached { uid, version, volumes } => {
                let volumes: Vec<_> = volumes
                    .iter()
                    .map(|(name, path)| json!({"name": name, "devicePath": path}))
                    .collect();
                let metadata = match version {
                    Some(version) => precondition(&Revision { uid, version }),
                    None => json!({"uid": uid}),
                };
                let patch = json!({"metadata": metadata, "status": {"volumesAttached": volumes}});
                reply(self.call(Request::strategic_patch(format!("{path}/status"), patch)).await)
            }
            NodeRequest::SetFence { at, fenced } => {
                let owner = (FENCED_BY_ANNOTATION, fenced.then(|| lease.to_string()));
                reply(self.set_taints(path, &at, &[(OwnTaint::Fence, fenced)], owner).await)
            }
        }
    }

    /// Stores recovery's record, or removes it, with the taints that it calls for.
    pub(crate) async fn set_record(
        &self,
        name: &NodeName,
        at: &Revision,
        record: Option<&recovery::Record>,
    ) -> Reply<NodeName, recovery::Node> {
        let taints = [
            (OwnTaint::Failover, record.is_some_and(|it| it.failover.is_some())),
            (OwnTaint::Restart, record.is_some_and(|it| it.restart.is_some())),
        ];
        let annotation = (RECOVERY_ANNOTATION, record.map(|it| json!(it).to_string()));
        reply(self.set_taints(path_of::<Node>(name.as_str()), at, &taints, annotation).await)
    }

    async fn set_taints(
        &self,
        path: String,
        at: &Revision,
        wanted: &[(OwnTaint, bool)],
        annotation: (&str, Option<String>),
    ) -> Result<Encoded, api::Error> {
        let node = self.api.call(Request::get(path.clone()), || self.authority.is_leader()).await?;
        let node = serde_json::from_slice(&node)?;
        self.call(taints::patch(path, &node, at, wanted, annotation)).await
    }

    /// The patch names only this finalizer, so it cannot bring back one that another has removed.
    pub(crate) async fn pv_finalizer(
        &self,
        pv: &PvName,
        uid: &Uid,
        driver: &DriverName,
        present: bool,
    ) -> Reply<PvName, PersistentVolume> {
        let field = if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
        let patch = json!({"metadata": {"uid": uid, field: [keys::finalizer(driver)]}});
        let request = Request::strategic_patch(path_of::<PersistentVolume>(pv.as_str()), patch);
        // A removal keeps its place, so that no later VolumeAttachment of the volume overtakes it.
        reply(if present {
            self.api.call_unhurried(request, || self.authority.is_leader()).await
        } else {
            self.call(request).await
        })
    }

    async fn call(&self, request: Request) -> Result<Encoded, api::Error> {
        self.api.call_for_object(request, || self.authority.is_leader()).await
    }
}

fn attachment_request(
    name: &AttachmentName,
    path: String,
    request: AttachmentRequest,
    secret: Option<&NamespacedName>,
) -> Request {
    match request {
        AttachmentRequest::Read => Request::get(path),
        AttachmentRequest::Create { driver, node, source, record } => {
            let mut metadata = json!({"name": name});
            if let Some(record) = record {
                metadata["annotations"] = annotations(&record, secret);
                metadata["finalizers"] = json!([keys::finalizer(&driver)]);
            }
            let spec = json!({"attacher": driver, "nodeName": node, "source": source_of(&source)});
            Request::json(
                Method::POST,
                Attachment::PATH.into(),
                json!({"metadata": metadata, "spec": spec}),
            )
        }
        AttachmentRequest::Bind { at, driver, record, add_finalizer } => {
            let mut metadata = precondition(&at);
            metadata["annotations"] = annotations(&record, secret);
            if add_finalizer {
                metadata["finalizers"] = json!([keys::finalizer(&driver)]);
            }
            Request::strategic_patch(path, json!({"metadata": metadata}))
        }
        AttachmentRequest::SetStatus { at, status } => {
            let status = json!({
                "attached": status.attached,
                "attachmentMetadata": status.metadata,
                "attachError": status.attach_error.as_ref().map(error_of),
                "detachError": status.detach_error.as_ref().map(error_of),
            });
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": at.version.0.to_string()},
                {"op": "add", "path": "/status", "value": status},
            ]);
            Request::json_patch(format!("{path}/status"), patch)
        }
        AttachmentRequest::Delete { at } => {
            Request::json(Method::DELETE, path, json!({"preconditions": precondition(&at)}))
        }
        AttachmentRequest::RemoveFinalizer { at, driver } => {
            let mut metadata = precondition(&at);
            metadata["$deleteFromPrimitiveList/finalizers"] = json!([keys::finalizer(&driver)]);
            Request::strategic_patch(path, json!({"metadata": metadata}))
        }
    }
}

pub(crate) fn path_of<K: Kind>(name: &str) -> String {
    format!("{}/{}", K::PATH, escape(name))
}

pub(crate) fn precondition(at: &Revision) -> Value {
    json!({"uid": at.uid, "resourceVersion": at.version.0.to_string()})
}

fn annotations(record: &Record, secret: Option<&NamespacedName>) -> Value {
    let mut all =
        json!({NODE_ID_ANNOTATION: record.node_id, RECORD_ANNOTATION: json!(record).to_string()});
    if let Some(name) = secret {
        all[PUBLISH_SECRET_ANNOTATION] = name.to_string().into();
    }
    all
}

fn source_of(source: &Source) -> Value {
    let volume = match source {
        Source::Pv(name) => return json!({"persistentVolumeName": name}),
        Source::Inline(volume) => volume,
    };
    let csi = volume.csi.as_ref().map(|csi| {
        json!({"driver": csi.driver, "volumeHandle": csi.handle, "volumeAttributes": csi.attributes, "readOnly": csi.read_only, "fsType": csi.fs_type})
    });
    let mode = if volume.multi_attach { "ReadOnlyMany" } else { "ReadWriteOnce" };
    json!({"inlineVolumeSpec": {"csi": csi, "accessModes": [mode], "volumeMode": "Filesystem"}})
}

fn error_of(error: &StatusError) -> Value {
    let time = timestamp(error.time.unix_seconds().try_into().unwrap_or_default());
    let mut value = json!({"message": error.message, "time": time});
    if error.node_full {
        // An API server that does not know the field drops it.
        value["errorCode"] = RESOURCE_EXHAUSTED.into();
    }
    value
}

pub(crate) fn timestamp(unix_seconds: i64) -> String {
    jiff::Timestamp::from_second(unix_seconds).unwrap_or_default().to_string()
}

pub(crate) fn reply<K: Kind>(result: Result<Encoded, api::Error>) -> Reply<K::Key, K> {
    match result {
        Ok(body) => {
            slim::parse(&body).map_or_else(|error| Reply::Failed(Failure::new(error)), Reply::Done)
        }
        Err(error) if error.is_not_found() => Reply::Gone,
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => Reply::Conflict,
        // This is the error that a patch gets when it names the UID of an earlier object.
        Err(api::Error::Status { status: StatusCode::UNPROCESSABLE_ENTITY, message, .. })
            if message.contains("metadata.uid") =>
        {
            Reply::Conflict
        }
        Err(error) => {
            tracing::debug!(kind = K::NAME, cause = shortened(&error), "a request failed");
            Reply::Failed(error.into())
        }
    }
}
