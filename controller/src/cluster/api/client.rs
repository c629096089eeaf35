//! The HTTP client under every request.

use std::time::Duration;

use berth_provider::with_causes;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// A connection that once carried a list keeps its buffer for as long as it lives.
const READ_BUFFER_BYTES: usize = 32 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// kube's own stack leaves Nagle's algorithm on, and takes minutes to notice a dead connection.
pub(super) fn new(mut config: kube::Config) -> kube::Result<kube::Client> {
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(5)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(3)));
    tcp.set_keepalive_retries(Some(3));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(READ_BUFFER_BYTES)
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

/// kube's errors quote a credential plugin's output, and a proxy's URL with its password.
pub(super) fn without_secrets(error: &kube::Error) -> String {
    use kube::client::AuthError;
    match error {
        kube::Error::Auth(AuthError::AuthExecStart(cause)) => {
            format!("its credential plugin does not start: {cause}")
        }
        kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
            format!("its credential plugin failed with {}; run it by hand to see why", out.status)
        }
        kube::Error::Auth(AuthError::ReadTokenFile(cause, path)) => {
            format!("cannot read {}: {cause}", path.display())
        }
        kube::Error::Auth(_) => {
            "its token, or what its credential plugin prints, is not valid".into()
        }
        kube::Error::ProxyProtocolUnsupported { .. }
        | kube::Error::ProxyProtocolDisabled { .. } => "its proxy must be an HTTP proxy".into(),
        _ => with_remedy(with_causes(error)),
    }
}

/// Go trusts a server whose own certificate is among the authorities. rustls does not.
fn with_remedy(cause: String) -> String {
    let remedy = if cause.contains("UnknownIssuer") {
        "certificate-authority must hold the authority that signed the server's certificate, as the \
         ConfigMap kube-root-ca.crt does; kubectl also takes the server's own certificate, and Berth does not"
    } else if cause.contains("CaUsedAsEndEntity") {
        "the server's own certificate is marked as an authority, which kubectl takes and Berth does \
         not; give the server a certificate with CA:FALSE"
    } else {
        return cause;
    };
    format!("{cause}; {remedy}")
}
