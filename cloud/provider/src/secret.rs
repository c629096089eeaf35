//! A Kubernetes Secret that a provider asks its host for.

use std::fmt;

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
