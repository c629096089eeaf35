//! All that a guest can reach: three addresses, each of which leads to one port on the host's loopback.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::sync::Arc;

use berth_guest::REPORTS_ADDRESS;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

/// Every node has the same, on a network of its own. The guest's `/init` sets it.
pub(crate) const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 15);
/// That of the `kubernetes` Service, so that a pod finds it with no kube-proxy.
pub(crate) const API_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 443);
const CLOUD: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 4), 443);

#[derive(Clone, Copy)]
pub(crate) struct HostPorts {
    pub(crate) api_server: u16,
    pub(crate) cloud: u16,
    pub(crate) reports: u16,
}

impl HostPorts {
    /// QEMU's `-netdev`. With `restrict`, it drops every packet that these rules do not name.
    pub(crate) fn netdev(self, busybox: &Path, kubelet_port: u16) -> String {
        let routes =
            [(API_SERVER, self.api_server), (CLOUD, self.cloud), (REPORTS_ADDRESS, self.reports)];
        // Only a rule that names a command serves more than one connection.
        let rules = routes.map(|(address, port)| {
            format!("guestfwd=tcp:{address}-cmd:'{}' nc 127.0.0.1 {port}", busybox.display())
        });
        format!(
            "user,id=net,net=10.0.0.0/24,ipv6=off,restrict=on,{},\
             hostfwd=tcp:127.0.0.1:{kubelet_port}-{NODE_ADDRESS}:{kubelet_port}",
            rules.join(",")
        )
    }
}

pub(crate) async fn listen_on_loopback() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
    let port = listener.local_addr().expect("a bound socket has an address").port();
    (listener, port)
}

/// TLS in front of the simulated cloud, since Berth sends plain HTTP to its own loopback only.
pub(crate) struct CloudFront {
    pub(crate) port: u16,
    /// In PEM.
    pub(crate) certificate: String,
    _task: JoinSet<()>,
}

impl CloudFront {
    /// As a pod reaches it.
    pub(crate) fn endpoint() -> String {
        format!("https://{}", CLOUD.ip())
    }

    pub(crate) async fn start(simulator_endpoint: &str) -> Self {
        let simulator: SocketAddrV4 =
            simulator_endpoint.trim_start_matches("http://").parse().expect("an address");
        let identity =
            rcgen::generate_simple_self_signed([CLOUD.ip().to_string()]).expect("a certificate");
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .expect("the provider speaks TLS")
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        let tls = TlsAcceptor::from(Arc::new(config.expect("the key fits the certificate")));
        let (listener, port) = listen_on_loopback().await;
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = tls.accept(stream);
                tokio::spawn(async move {
                    let mut simulator = TcpStream::connect(simulator).await?;
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut simulator).await
                });
            }
        });
        Self { port, certificate: identity.cert.pem(), _task: task }
    }
}
