//! The environment as a value, so that nothing else reads the process's own.

use std::collections::HashMap;
use std::path::PathBuf;

const USUAL_CONFIG: &str = "/etc/kubernetes/azure.json";

/// Environment variables. Collect one from pairs of name and value.
#[derive(Default)]
pub struct Environment {
    variables: HashMap<String, String>,
    usual_config: Option<PathBuf>,
}

impl Environment {
    pub(crate) fn of_process() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            variables: variables.collect(),
            usual_config: Some(PathBuf::from(USUAL_CONFIG)).filter(|path| path.exists()),
        }
    }

    /// Templates leave variables empty, and Secrets made with `echo` end in a newline.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name)?.trim();
        (!value.is_empty()).then(|| value.to_owned())
    }

    pub(super) fn config_path(&self) -> Option<PathBuf> {
        let named = self.get("AZURE_CREDENTIAL_FILE").map(PathBuf::from);
        named.or_else(|| self.usual_config.clone())
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self { variables: pairs.map(|(n, v)| (n.into(), v.into())).collect(), usual_config: None }
    }
}
