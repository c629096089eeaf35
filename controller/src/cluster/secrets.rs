//! Reads the Secret in which a cloud's disk driver keeps its configuration.

use berth_provider::SecretKey;
use berth_state::Failure;
use http::StatusCode;
use k8s_openapi::api::core::v1::Secret;

use super::api::{Api, REQUEST_TIMEOUT, Request, escape};

/// `None` if the Secret or its key does not exist.
pub(crate) async fn read(api: &Api, key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
    let path =
        format!("/api/v1/namespaces/{}/secrets/{}", escape(&key.namespace), escape(&key.name));
    let body = match api.call_now(Request::get(path), REQUEST_TIMEOUT).await {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => return Ok(None),
        result => result?,
    };
    // The parser's own message may quote a value.
    let secret: Secret = serde_json::from_slice(&body)
        .map_err(|_| Failure::new("the API server's reply is not a Secret"))?;
    Ok(secret.data.and_then(|mut data| data.remove(&key.key)).map(|value| value.0))
}
