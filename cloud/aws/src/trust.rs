//! `AWS_CA_BUNDLE`, which AWS's other SDKs read and this one does not.

use std::path::Path;

use aws_sdk_ec2::config::SharedHttpClient;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use berth_provider::{SetupError, text};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(crate) const CA_BUNDLE: &str = "AWS_CA_BUNDLE";

/// The SDK's usual client, which also trusts the authorities in this file.
pub(crate) fn client_trusting(bundle: &Path) -> Result<SharedHttpClient, SetupError> {
    let unusable = |cause: String| SetupError(format!("cannot use {CA_BUNDLE}: {cause}"));
    let pem = text::read(bundle).map_err(|error| unusable(error.to_string()))?;
    let pem = usable_certificates(&pem);
    if pem.is_empty() {
        let path = bundle.display();
        return Err(unusable(format!("{path} holds no valid PEM certificate")));
    }
    let store = TrustStore::default().with_pem_certificate(pem);
    let tls = TlsContext::builder().with_trust_store(store).build();
    let tls = tls.map_err(|error| unusable(error.to_string()))?;
    // The plainer `build_https` would ignore `HTTPS_PROXY`.
    Ok(Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).tls_context(tls.clone()).build()
    }))
}

/// The SDK panics on a certificate that it cannot parse. The stock driver skips such a one.
fn usable_certificates(pem: &str) -> String {
    let is_usable = |block: &&str| {
        let mut roots = RootCertStore::empty();
        let mut certificates = CertificateDer::pem_slice_iter(block.as_bytes());
        certificates.all(|parsed| parsed.is_ok_and(|it| roots.add(it).is_ok())) && !roots.is_empty()
    };
    let blocks = pem.split_inclusive("-----END CERTIFICATE-----").filter(is_usable);
    blocks.flat_map(|block| [block, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use aws_config::{BehaviorVersion, Region, SdkConfig};
    use aws_sdk_ec2::config::{Credentials, SharedCredentialsProvider};
    use berth_contract::TestHost;
    use berth_provider::Provider as _;
    use berth_sim::{Cloud, Ec2};
    use berth_state::{MachineId, Power, Reading};
    use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
    use rustls::ServerConfig;
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use tokio::io::copy_bidirectional;
    use tokio::net::{TcpListener, TcpStream};
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::Ebs;

    const BROKEN: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    /// Puts TLS in front of the simulator, and gives the new endpoint.
    async fn behind_tls(ec2: &Ec2, identity: &CertifiedKey<KeyPair>) -> String {
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (front, back) = (listener.local_addr().unwrap(), ec2.endpoint().replace("http://", ""));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Ok(mut client) = acceptor.accept(client).await else { continue };
                let mut server = TcpStream::connect(&back).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
            }
        });
        format!("https://{front}")
    }

    #[tokio::test]
    async fn only_an_authority_in_the_bundle_is_trusted() {
        let ec2 = Ec2::start().await.unwrap();
        let machine = [MachineId::new(ec2.add_machine("n1", 4).node_id)];
        let [ours, other] =
            [(); 2].map(|()| generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let endpoint = behind_tls(&ec2, &ours).await;
        let file = tempfile::NamedTempFile::new().unwrap();
        for (trusted, expected) in [(&ours, true), (&other, false)] {
            let bundle = format!("# Ours\n{BROKEN}{}", trusted.cert.pem());
            fs::write(&file, bundle.replace('\n', "\r\n")).unwrap();
            let key =
                Credentials::new(Ec2::ACCESS_KEY_ID, Ec2::SECRET_ACCESS_KEY, None, None, "test");
            let config = SdkConfig::builder()
                .behavior_version(BehaviorVersion::latest())
                .region(Region::new(Ec2::REGION))
                .credentials_provider(SharedCredentialsProvider::new(key))
                .http_client(client_trusting(file.path()).unwrap());
            let ebs = Ebs::new(&config.build(), Some(&endpoint), TestHost::new());
            let (_, reading) = ebs.power(&machine).await.remove(0);
            assert_eq!(reading == Reading::Found(Power::Running), expected, "{reading:?}");
        }
    }

    #[test]
    fn a_bundle_that_cannot_be_used_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in ["", "text", BROKEN] {
            fs::write(&file, text).unwrap();
            let error = client_trusting(file.path()).unwrap_err().0;
            assert!(error.contains(CA_BUNDLE) && error.contains("PEM"), "{error}");
        }
    }
}
