//! A disk's labels, which are replaced whole and only by a caller that has read them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::error::{Cause, Result};

#[derive(Default)]
pub(super) struct Labels {
    pub(super) values: BTreeMap<String, String>,
    revision: u64,
}

/// The body of `setLabels`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Replacement {
    #[serde(default)]
    labels: BTreeMap<String, String>,
    label_fingerprint: String,
}

impl Labels {
    pub(super) fn fingerprint(&self) -> String {
        format!("{:011}=", self.revision)
    }

    pub(super) fn insert(&mut self, key: &str, value: &str) {
        self.values.insert(key.to_owned(), value.to_owned());
        self.revision += 1;
    }

    pub(super) fn replace(&mut self, replacement: Replacement) -> Result<()> {
        if replacement.label_fingerprint != self.fingerprint() {
            return Err(
                Cause::ConditionNotMet.saying("The labels have changed since they were read.")
            );
        }
        *self = Self { values: replacement.labels, revision: self.revision + 1 };
        Ok(())
    }
}
