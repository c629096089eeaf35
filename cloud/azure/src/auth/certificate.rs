//! The signed assertion of a certificate login. The SDK's own needs OpenSSL.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use azure_identity_core::credentials::Secret;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use berth_provider::text::{self, TextError};
use berth_state::Failure;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use sha2::{Digest, Sha256};

const ASSERTION_SECONDS: u64 = 600;
const NOT_PEM: &str = "it is not a PEM file with a certificate and an unencrypted key; convert a \
    PKCS#12 file with `openssl pkcs12 -in FILE -clcerts -nodes`";

pub(super) struct Certificate {
    thumbprint: String,
    /// In Base64. A login by subject name and issuer needs it.
    chain: Vec<String>,
    key: EncodingKey,
}

impl Certificate {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let parsed = match text::read(path) {
            Ok(pem) => Self::parse(&pem),
            Err(TextError::NotText(_)) => Err(NOT_PEM),
            Err(error) => return Err(Failure::new(error)),
        };
        parsed.map_err(|fault| Failure::new(format!("cannot use {}: {fault}", path.display())))
    }

    /// In a chain, the client's own certificate is the first.
    fn parse(pem: &str) -> Result<Self, &'static str> {
        let chain: Vec<_> = blocks(pem, "CERTIFICATE").collect();
        let certificate = STANDARD.decode(chain.first().ok_or(NOT_PEM)?).map_err(|_| NOT_PEM)?;
        let key = ["PRIVATE KEY", "RSA PRIVATE KEY"].into_iter().find_map(|label| {
            let key = blocks(pem, label).next()?;
            Some(format!("-----BEGIN {label}-----\n{key}\n-----END {label}-----\n"))
        });
        let key = EncodingKey::from_rsa_pem(key.ok_or(NOT_PEM)?.as_bytes());
        Ok(Self {
            thumbprint: URL_SAFE_NO_PAD.encode(Sha256::digest(certificate)),
            chain,
            key: key.map_err(|_| "its key is not an unencrypted RSA key")?,
        })
    }

    pub(super) fn assertion(&self, client: &str, audience: &str) -> Result<Secret, Failure> {
        let mut header = Header::new(Algorithm::PS256);
        header.x5t_s256 = Some(self.thumbprint.clone());
        header.x5c = Some(self.chain.clone());
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.unwrap_or_default().as_secs();
        let claims = json!({
            "aud": audience,
            "iss": client,
            "sub": client,
            "jti": format!("{:032x}", fastrand::u128(..)),
            "nbf": now,
            "exp": now + ASSERTION_SECONDS,
        });
        jsonwebtoken::encode(&header, &claims, &self.key).map(Secret::from).map_err(|_| {
            Failure::new("the client certificate's key cannot sign; use RSA with 2048 bits or more")
        })
    }
}

/// The Base64 of each block with this label.
fn blocks(mut pem: &str, label: &str) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let (_, rest) = pem.split_once(&format!("-----BEGIN {label}-----"))?;
        let (body, rest) = rest.split_once(&format!("-----END {label}-----"))?;
        pem = rest;
        Some(body.split_whitespace().collect())
    })
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{DecodingKey, Validation};
    use proptest::prelude::*;
    use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_assertion_is_signed_by_the_certificate_that_it_names() {
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap();
        let (private, public) = (key.serialize_pem(), certificate.pem());
        let verifier = DecodingKey::from_rsa_pem(key.public_key_pem().as_bytes()).unwrap();
        let mut validation = Validation::new(Algorithm::PS256);
        validation.set_audience(&["audience"]);
        validation.set_issuer(&["client"]);

        for pem in [format!("{private}{public}"), format!("Bag Attributes\n{public}\n{private}")] {
            let assertion =
                Certificate::parse(&pem).unwrap().assertion("client", "audience").unwrap();
            let token = jsonwebtoken::decode::<serde_json::Value>(
                assertion.secret(),
                &verifier,
                &validation,
            );
            let thumbprint = URL_SAFE_NO_PAD.encode(Sha256::digest(certificate.der()));
            assert_eq!(token.unwrap().header.x5t_s256, Some(thumbprint));
        }
    }

    #[test]
    fn the_assertion_carries_the_whole_chain() {
        let keys =
            [KeyPair::generate_for(&PKCS_RSA_SHA256), KeyPair::generate()].map(Result::unwrap);
        let chain =
            keys.each_ref().map(|key| CertificateParams::default().self_signed(key).unwrap());
        let pem = [chain[0].pem(), chain[1].pem(), keys[0].serialize_pem()].concat();
        let assertion = Certificate::parse(&pem).unwrap().assertion("client", "audience").unwrap();
        let header = jsonwebtoken::decode_header(assertion.secret()).unwrap();
        assert_eq!(header.x5c_der().unwrap().unwrap(), chain.map(|it| it.der().to_vec()));
    }

    #[test]
    fn a_key_that_azure_would_not_take_is_refused() {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap();
        let parsed = Certificate::parse(&(certificate.pem() + &key.serialize_pem()));
        assert!(parsed.err().unwrap().contains("RSA"));
    }

    #[test]
    fn a_pkcs12_file_gets_the_command_that_converts_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"\x30\x82\x0a\x00\x02\x01\x03").unwrap();
        assert!(Certificate::read(file.path()).err().unwrap().0.contains("openssl pkcs12"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn noise_signs_nothing(noise in "[A-Za-z0-9+/=\n-]{0,60}") {
            let pem = ["CERTIFICATE", "PRIVATE KEY"]
                .map(|label| format!("-----BEGIN {label}-----\n{noise}\n-----END {label}-----\n"));
            let parsed = Certificate::parse(&pem.concat());
            prop_assert!(parsed.ok().is_none_or(|parsed| parsed.assertion("c", "a").is_err()));
        }
    }
}
