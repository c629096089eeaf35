//! HTTP that carries credentials: to one origin only, without redirects, bounded in time and size.

use std::fmt;
use std::time::Duration;

use berth_state::Failure;
use bytes::Bytes;
use futures::stream;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use url::{Host, Url};

use crate::replies::{BodyError, BodyReader, MAX_PAGE_BYTES, MAX_RESOURCE_BYTES};
use crate::{SetupError, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A scheme, host and port that may be trusted with credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The error completes a sentence that starts with the setting's name.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let url = if text.contains("://") {
            Url::parse(text)
        } else {
            Url::parse(&format!("https://{text}"))
        };
        let url = url.map_err(|_| "is not a URL")?;
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback) {
            return Err("must use https, except on loopback");
        }
        if url.as_str().trim_end_matches('/') != url.origin().ascii_serialization() {
            return Err("must have no user, path or query");
        }
        Ok(Self(url))
    }

    /// A VM's own metadata service, which has no TLS.
    pub fn instance_metadata() -> Result<Self, url::ParseError> {
        Url::parse("http://169.254.169.254").map(Self)
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// `url`'s path and query, at this endpoint.
    pub fn rebase(&self, url: &Url) -> Url {
        let mut rebased = self.0.clone();
        rebased.set_path(url.path());
        rebased.set_query(url.query());
        rebased
    }

    /// A link from a reply, unless it leads somewhere else.
    pub fn own_link(&self, link: &str) -> Option<Url> {
        let url = Url::parse(link).ok()?;
        (url.origin() == self.0.origin()).then(|| self.rebase(&url))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[derive(Clone, Debug)]
pub struct Http {
    client: reqwest::Client,
    endpoint: Endpoint,
    bodies: BodyReader,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    NotSent(Failure),
    /// The request may have arrived.
    #[error(transparent)]
    NoReply(Failure),
}

impl Http {
    pub fn new(endpoint: Endpoint) -> Result<Self, SetupError> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if endpoint.0.scheme() == "http" {
            // Plain text must not leave the machine, and needs no trust store.
            builder = builder.no_proxy().tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| {
            SetupError(format!("cannot set up TLS for {endpoint}: {}", with_causes(&error)))
        })?;
        Ok(Self { client, endpoint, bodies: BodyReader::default() })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// A request for `url`'s path and query. Whatever host it names, it goes to the endpoint.
    pub fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        self.client.request(method, self.endpoint.rebase(url))
    }

    /// Sends a request whose reply may be as large as a page.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, HttpError> {
        self.send_within(request, MAX_PAGE_BYTES).await
    }

    /// Sends a request whose reply may have up to `limit` bytes.
    pub async fn send_within(
        &self,
        request: RequestBuilder,
        limit: usize,
    ) -> Result<Reply, HttpError> {
        let mut response = request.send().await.map_err(|error| self.failed(error))?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let limit = if status.is_success() { limit } else { limit.min(MAX_RESOURCE_BYTES) };
        let chunks = stream::try_unfold(response, |mut response| async move {
            Ok(response.chunk().await?.map(|chunk| (chunk, response)))
        });
        match self.bodies.read(chunks, limit).await {
            Ok(body) => Ok(Reply { status, headers, body }),
            Err(BodyError::Broken(error)) => Err(self.failed(error)),
            Err(error) => {
                let text = format!("no usable reply from {}: {error}", self.endpoint);
                Err(HttpError::NoReply(Failure::new(text)))
            }
        }
    }

    fn failed(&self, error: reqwest::Error) -> HttpError {
        let not_sent = error.is_connect() || error.is_builder();
        // A URL may be signed, or differ each time.
        let cause = with_causes(&error.without_url());
        let failure = Failure::new(format!("no reply from {}: {cause}", self.endpoint));
        if not_sent { HttpError::NotSent(failure) } else { HttpError::NoReply(failure) }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds: u32 = self.header("retry-after")?.trim().parse().ok()?;
        Some(Duration::from_secs(seconds.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for text in ["http://127.0.0.1:1", "http://[::1]:1/", "http://localhost"] {
            assert!(Endpoint::parse(text).is_ok(), "{text}");
        }
        for text in ["http://api.invalid", "http://localhost.invalid", "ftp://localhost"] {
            assert!(Endpoint::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_endpoint_is_only_an_origin() {
        assert_eq!(Endpoint::parse("API.invalid"), Endpoint::parse("https://api.invalid:443/"));
        for text in ["https://a:b@api.invalid", "api.invalid/path", "api.invalid/?q"] {
            assert!(Endpoint::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_link_never_leaves_the_origin(
            link in "https?://(api\\.invalid)?[a-z@:./\\\\0-9?#]{0,8}(api\\.invalid)?(/a\\?b)?",
        ) {
            let endpoint = Endpoint::parse("https://api.invalid").unwrap();
            if let Some(url) = endpoint.own_link(&link) {
                prop_assert!(url.as_str().starts_with("https://api.invalid/"));
            }
        }
    }
}
