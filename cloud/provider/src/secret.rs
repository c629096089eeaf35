//! The Kubernetes Secrets that a provider asks its host for.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use berth_state::Failure;

/// One key of a Secret. It prints as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecretKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl SecretKey {
    pub fn new(namespace: &str, name: &str, key: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), key: key.into() }
    }
}

impl fmt::Display for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Every key of a volume's Secret. It cannot be printed.
#[derive(Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn new(values: BTreeMap<String, String>) -> Self {
        Self(values)
    }

    pub fn expose(self) -> BTreeMap<String, String> {
        self.0
    }
}

/// Reads a volume's Secret, so that a provider can do so just before its call.
#[async_trait]
pub trait SecretSource: Send + Sync {
    async fn read(&self) -> Result<Secrets, Failure>;
}

#[derive(Default)]
#[non_exhaustive]
pub struct NoSecrets;

#[async_trait]
impl SecretSource for NoSecrets {
    async fn read(&self) -> Result<Secrets, Failure> {
        Ok(Secrets::default())
    }
}
