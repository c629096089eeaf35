//! Parses API objects straight into the engine's small values. No whole Pod or Node is ever built.

mod attachment;
mod in_tree;
mod lease;
mod node;
mod pod;
mod storage;
#[cfg(test)]
mod tests;

use berth_state::{
    Failure, LeaseName, NamespacedName, NodeId, NodeName, Object, Revision, Time, Uid, Version,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

pub(crate) use self::attachment::RESOURCE_EXHAUSTED;

/// A kind of API object, as the engine or recovery keeps it.
pub(crate) trait Kind: Sized + Send + 'static {
    const NAME: &str;
    /// The collection that is watched.
    const PATH: &str;
    type Key: Send;
    type Spec: DeserializeOwned + Default;
    type Status: DeserializeOwned + Default;

    fn key(meta: &Meta) -> Self::Key;
    fn slim(meta: Meta, spec: Self::Spec, status: Self::Status) -> Self;
}

/// What recovery takes from an object that the engine keeps too.
pub(crate) trait Extract: Send + 'static {
    type From: Kind;

    fn extract(
        meta: &Meta,
        spec: &<Self::From as Kind>::Spec,
        status: &<Self::From as Kind>::Status,
    ) -> Self;
}

impl<K: Kind, E: Extract<From = K>> Kind for (E, K) {
    const NAME: &str = K::NAME;
    const PATH: &str = K::PATH;
    type Key = K::Key;
    type Spec = K::Spec;
    type Status = K::Status;

    fn key(meta: &Meta) -> K::Key {
        K::key(meta)
    }

    fn slim(meta: Meta, spec: K::Spec, status: K::Status) -> Self {
        (E::extract(&meta, &spec, &status), K::slim(meta, spec, status))
    }
}

#[derive(Deserialize)]
struct Wire<M, Spec, Status> {
    metadata: M,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct MetaOnly<M> {
    metadata: M,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListMeta {
    #[serde(deserialize_with = "version")]
    pub resource_version: Version,
    #[serde(default, rename = "continue")]
    pub next: String,
}

/// What the API server itself guarantees of every object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    #[serde(default)]
    namespace: String,
    uid: Uid,
    #[serde(deserialize_with = "version")]
    resource_version: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Meta {
    name: String,
    #[serde(default)]
    namespace: String,
    uid: Uid,
    #[serde(deserialize_with = "version")]
    pub resource_version: Version,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    #[serde(default)]
    pub finalizers: Vec<String>,
    #[serde(default)]
    owner_references: Vec<Owner>,
    #[serde(default)]
    annotations: Annotations,
    #[serde(default)]
    labels: Labels,
}

#[derive(Deserialize)]
struct Owner {
    uid: Uid,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "berth/paused")]
    paused: Option<String>,
    #[serde(rename = "berth/force-detach")]
    force_detach: Option<String>,
    #[serde(rename = "berth/attachment")]
    record: Option<String>,
    #[serde(rename = "berth/recovery")]
    recovery: Option<String>,
    #[serde(rename = "berth/fenced-by")]
    fenced_by: Option<LeaseName>,
    #[serde(rename = "berth/power-off")]
    power_off: Option<String>,
    #[serde(rename = "csi.alpha.kubernetes.io/node-id")]
    node_id: Option<NodeId>,
    #[serde(rename = "volumes.kubernetes.io/controller-managed-attach-detach")]
    managed: Option<String>,
    #[serde(rename = "kubernetes.io/azure-file-resource-group")]
    file_resource_group: Option<String>,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "failure-domain.beta.kubernetes.io/zone")]
    old_zone: Option<String>,
    #[serde(rename = "topology.kubernetes.io/zone")]
    zone: Option<String>,
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    control_plane: Option<IgnoredAny>,
    #[serde(rename = "node-role.kubernetes.io/master")]
    master: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
struct Timestamp(jiff::Timestamp);

impl From<Timestamp> for Time {
    fn from(Timestamp(time): Timestamp) -> Self {
        Self::from_unix_seconds(time.as_second().try_into().unwrap_or(0))
    }
}

impl Meta {
    fn namespaced(&self) -> NamespacedName {
        NamespacedName::new(&self.namespace, &self.name)
    }

    fn created(&self) -> Time {
        self.creation_timestamp.map_or(Time::EPOCH, Time::from)
    }

    /// Any value but a clear "no" pauses, since that is the safer reading.
    pub(crate) fn is_paused(&self) -> bool {
        let is_no = |value: &str| {
            ["false", "no", "off", "0", ""].iter().any(|no| value.trim().eq_ignore_ascii_case(no))
        };
        self.annotations.paused.as_deref().is_some_and(|value| !is_no(value))
    }

    fn force_detach_from(&self) -> Option<NodeName> {
        self.annotations
            .force_detach
            .as_deref()
            .map(|node| NodeName::new(node.trim().to_ascii_lowercase()))
    }
}

/// Fails only if not even the object's identity can be read.
pub(crate) fn parse<K: Kind>(json: &[u8]) -> serde_json::Result<Object<K::Key, K>> {
    let (meta, parts) = match serde_json::from_slice::<Wire<Meta, K::Spec, K::Status>>(json) {
        Ok(Wire { metadata, spec, status }) => {
            (metadata, Ok((spec.unwrap_or_default(), status.unwrap_or_default())))
        }
        Err(error) => {
            let meta = Meta::from(serde_json::from_slice::<MetaOnly<Identity>>(json)?.metadata);
            let fault = Failure::new(format!("{} {}: {error}", K::NAME, meta.name));
            (meta, Err(fault))
        }
    };
    Ok(Object {
        key: K::key(&meta),
        revision: Revision { uid: meta.uid.clone(), version: meta.resource_version },
        content: parts.map(|(spec, status)| K::slim(meta, spec, status)),
    })
}

pub(crate) fn meta_of(json: &[u8]) -> serde_json::Result<Meta> {
    Ok(serde_json::from_slice::<MetaOnly<Meta>>(json)?.metadata)
}

pub(crate) fn version_of(json: &[u8]) -> serde_json::Result<Version> {
    Ok(serde_json::from_slice::<MetaOnly<ListMeta>>(json)?.metadata.resource_version)
}

impl From<Identity> for Meta {
    fn from(Identity { name, namespace, uid, resource_version }: Identity) -> Self {
        let (finalizers, owner_references, annotations, labels) = Default::default();
        Self {
            name,
            namespace,
            uid,
            resource_version,
            creation_timestamp: None,
            deletion_timestamp: None,
            finalizers,
            owner_references,
            annotations,
            labels,
        }
    }
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Version, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse()
        .map(Version)
        .map_err(|_| serde::de::Error::custom(format!("resourceVersion {text:?} is not a number")))
}

/// The spec or status of a kind whose spec or status does not matter.
#[derive(Default, Deserialize)]
pub(crate) struct Unused {}
