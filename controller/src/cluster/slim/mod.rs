//! Parses API objects straight into the engine's small values. No whole Pod or Node is ever built.

mod attachment;
mod in_tree;
mod lease;
mod meta;
mod node;
mod pod;
mod storage;
#[cfg(test)]
mod tests;

use berth_state::{Failure, Object, Revision, Uid, Version};
use prost::Message;
use serde::Deserialize;

use self::meta::{Identity, Timestamp};
use super::encoding::{Decode, DecodeError, Encoded};

pub(crate) use self::attachment::RESOURCE_EXHAUSTED;
pub(crate) use self::meta::{Meta, parse_version};

/// A kind of API object, as the engine or recovery keeps it.
pub(crate) trait Kind: Sized + Send + 'static {
    const NAME: &str;
    /// The collection that is watched.
    const PATH: &str;
    type Key: Send;
    type Spec: Decode;
    type Status: Decode;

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

#[derive(Deserialize, Message)]
#[prost(skip_debug)]
#[serde(bound = "")]
struct Wire<M: Decode, Spec: Decode, Status: Decode> {
    #[prost(message, required, tag = 1)]
    metadata: M,
    #[prost(message, optional, tag = 2)]
    spec: Option<Spec>,
    #[prost(message, optional, tag = 3)]
    status: Option<Status>,
}

#[derive(Deserialize, Message)]
#[prost(skip_debug)]
#[serde(bound = "")]
struct MetaOnly<M: Decode> {
    #[prost(message, required, tag = 1)]
    metadata: M,
}

/// A part of an object whose content does not matter.
#[derive(Deserialize, Message)]
pub(crate) struct Unused {}

/// Fails only if not even the object's identity can be read.
pub(crate) fn parse<K: Kind>(object: &Encoded) -> Result<Object<K::Key, K>, DecodeError> {
    let (meta, parts) = match object.decode::<Wire<Meta, K::Spec, K::Status>>() {
        Ok(Wire { metadata, spec, status }) => {
            (metadata, Ok((spec.unwrap_or_default(), status.unwrap_or_default())))
        }
        Err(error) => {
            let meta = Meta::from(object.decode::<MetaOnly<Identity>>()?.metadata);
            let fault = Failure::new(format!("{} {}: {error}", K::NAME, meta.name));
            (meta, Err(fault))
        }
    };
    Ok(Object {
        key: K::key(&meta),
        revision: Revision { uid: Uid::new(&meta.uid), version: meta.version()? },
        content: parts.map(|(spec, status)| K::slim(meta, spec, status)),
    })
}

pub(crate) fn meta_of(object: &Encoded) -> Result<(Version, Meta), DecodeError> {
    let meta = object.decode::<MetaOnly<Meta>>()?.metadata;
    Ok((meta.version()?, meta))
}

/// Protobuf sends an empty text where JSON leaves the field out.
fn if_set<T: for<'a> From<&'a str>>(text: &str) -> Option<T> {
    (!text.is_empty()).then(|| text.into())
}
