//! The HTTP client that `azure_identity` logs in with.

use std::error::Error as StdError;

use async_trait::async_trait;
use azure_identity_core::error::{Error, ErrorKind};
use azure_identity_core::http::headers::Headers;
use azure_identity_core::http::{AsyncRawResponse, HttpClient, Method, Request};
use berth_provider::http::{Http, Reply};
use berth_provider::replies::MAX_RESOURCE_BYTES;
use berth_provider::steady;
use berth_state::Failure;
use bytes::Bytes;
use serde::Deserialize;

pub(super) const NO_TOKEN: &str = "the reply holds no token";

/// Sends every request to the configured endpoint, whichever host the SDK had in mind.
#[derive(Debug)]
pub(super) struct LoginTransport(pub(super) Http);

#[async_trait]
impl HttpClient for LoginTransport {
    async fn execute_request(&self, request: &Request) -> Result<AsyncRawResponse, Error> {
        let failed = |failure: Failure| Error::new(ErrorKind::Credential, failure);
        let mut outgoing = match request.method() {
            Method::Get => self.0.request(reqwest::Method::GET, request.url()),
            _ => self
                .0
                .request(reqwest::Method::POST, request.url())
                .body(Bytes::from(request.body())),
        };
        for (name, value) in request.headers().iter() {
            outgoing = outgoing.header(name.as_str(), value.as_str());
        }
        let reply = self.0.send_within(outgoing, MAX_RESOURCE_BYTES).await;
        let reply = reply.map_err(|error| failed(Failure::new(error)))?;
        if !reply.status.is_success() {
            return Err(failed(refusal(&reply)));
        }
        let status = reply.status.as_u16().into();
        Ok(AsyncRawResponse::from_bytes(status, Headers::new(), reply.body))
    }
}

fn refusal(reply: &Reply) -> Failure {
    const EXPIRED_SECRET: &str = "AADSTS7000222";
    #[derive(Deserialize)]
    struct Body {
        error: String,
        #[serde(default)]
        error_description: String,
    }
    match serde_json::from_slice::<Body>(&reply.body) {
        Ok(body) if body.error_description.starts_with(EXPIRED_SECRET) => Failure::new(format!(
            "the client secret has expired ({EXPIRED_SECRET}); replace it and restart Berth"
        )),
        Ok(body) => Failure::new(steady(&format!("{}: {}", body.error, body.error_description))),
        Err(_) => Failure::new(format!("HTTP {}", reply.status)),
    }
}

/// What the transport found wrong. The SDK's own errors are left out: they may quote a reply.
pub(super) fn cause(error: &(dyn StdError + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
    let failure = causes.find_map(|cause| {
        let wrapped = || cause.downcast_ref::<Error>()?.downcast_ref::<Failure>();
        cause.downcast_ref::<Failure>().or_else(wrapped)
    });
    failure.map_or_else(|| NO_TOKEN.to_owned(), Failure::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expired_client_secret_is_named_with_its_remedy() {
        let body = r#"{"error": "invalid_client", "error_description": "AADSTS7000222: Expired."}"#;
        let status = reqwest::StatusCode::UNAUTHORIZED;
        let failure = refusal(&Reply { status, headers: Default::default(), body: body.into() });
        assert!(failure.0.contains("has expired") && failure.0.contains("replace it"), "{failure}");
    }
}
