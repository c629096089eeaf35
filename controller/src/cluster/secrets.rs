//! Reads Secrets: a cloud's configuration, and what a CSI driver needs for a volume.

use std::collections::BTreeMap;

use berth_provider::{SecretKey, Secrets};
use berth_state::{Failure, NamespacedName};
use http::StatusCode;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

use super::api::{Api, REQUEST_TIMEOUT, Request, escape};

/// `None` if the Secret or its key does not exist.
pub(crate) async fn read(api: &Api, key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
    let body = match api.call_now(request(&key.namespace, &key.name), REQUEST_TIMEOUT).await {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => return Ok(None),
        result => result?,
    };
    Ok(data_of(&body)?.remove(&key.key).map(|value| value.0))
}

pub(crate) async fn read_all(api: &Api, name: &NamespacedName) -> Result<Secrets, Failure> {
    let body = api.call(request(&name.namespace, &name.name), || true).await;
    let body = body.map_err(|error| Failure::new(format!("cannot read Secret {name}: {error}")))?;
    let as_text = |(key, ByteString(value))| match String::from_utf8(value) {
        Ok(value) => Ok((key, value)),
        Err(_) => {
            Err(Failure::new(format!("key {key} of Secret {name} is not text, as CSI needs")))
        }
    };
    data_of(&body)?.into_iter().map(as_text).collect::<Result<_, _>>().map(Secrets::new)
}

fn request(namespace: &str, name: &str) -> Request {
    Request::get(format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(name)))
}

fn data_of(body: &[u8]) -> Result<BTreeMap<String, ByteString>, Failure> {
    // The parser's own message may quote a value.
    let secret: Secret = serde_json::from_slice(body)
        .map_err(|_| Failure::new("the API server's reply is not a Secret"))?;
    Ok(secret.data.unwrap_or_default())
}
