//! Application Default Credentials: where they are, and what kind they are.

use std::fmt;
use std::path::{Path, PathBuf};

use berth_provider::{Environment, SetupError, text};
use google_cloud_auth::credentials::{
    Credentials, external_account, external_account_authorized_user, impersonated, mds,
    service_account, user_account,
};
use serde_json::Value;

const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";

pub(crate) enum Source {
    File(PathBuf),
    /// Workload Identity, or the instance's own service account.
    MetadataServer {
        host: Option<String>,
    },
}

impl Source {
    /// In the order of Google's own libraries.
    pub(crate) fn find(environment: &Environment) -> Self {
        let named = environment.get("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
        let gclouds = || {
            Some(Path::new(&environment.get("HOME")?).join(GCLOUD_FILE)).filter(|it| it.exists())
        };
        match named.or_else(gclouds) {
            Some(path) => Self::File(path),
            None => Self::MetadataServer { host: environment.get("GCE_METADATA_HOST") },
        }
    }

    /// The domain of the Google cloud that a file's credentials are for, if it says. A file that
    /// cannot be read is reported by [`Self::load`].
    pub(crate) fn universe_domain(&self) -> Option<String> {
        let Self::File(path) = self else { return None };
        let json: Value = serde_json::from_str(&text::read(path).ok()?).ok()?;
        let domain = |it: &Value| it["universe_domain"].as_str().map(str::to_owned);
        domain(&json).or_else(|| domain(&json["source_credentials"])).filter(|it| !it.is_empty())
    }

    /// Reads a file anew each time, so that a replaced key is found.
    pub(super) fn load(&self) -> Result<Credentials, SetupError> {
        let built = match self {
            Self::File(path) => return from_file(path),
            Self::MetadataServer { host: None } => mds::Builder::default().build(),
            Self::MetadataServer { host: Some(host) } => {
                mds::Builder::default().with_endpoint(format!("http://{host}")).build()
            }
        };
        built.map_err(|error| SetupError(format!("cannot use {self}: {error}")))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the credentials in {}", path.display()),
            Self::MetadataServer { .. } => f.write_str("the metadata server"),
        }
    }
}

/// No error quotes the file, which holds a secret.
fn from_file(path: &Path) -> Result<Credentials, SetupError> {
    let unusable = |cause: &str| SetupError(format!("{} {cause}", path.display()));
    let text = text::read(path).map_err(|error| SetupError(error.to_string()))?;
    let json: Value = serde_json::from_str(&text).map_err(|error| {
        unusable(&format!("is not JSON: see line {}, column {}", error.line(), error.column()))
    })?;
    let kind = json["type"].as_str().unwrap_or_default().to_owned();
    let built = match kind.as_str() {
        "service_account" => service_account::Builder::new(json)
            .with_access_specifier(service_account::AccessSpecifier::from_scopes(SCOPES))
            .build(),
        "authorized_user" => user_account::Builder::new(json).build(),
        "external_account" => external_account::Builder::new(json).with_scopes(SCOPES).build(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(json).build()
        }
        "impersonated_service_account" => {
            impersonated::Builder::new(json).with_scopes(SCOPES).build()
        }
        _ => {
            return Err(unusable(
                "holds no Google credentials: expected a \"type\" such as service_account or \
                 external_account",
            ));
        }
    };
    built.map_err(|error| {
        let text = error.to_string();
        let missing = text.split_once("missing field `").and_then(|(_, rest)| rest.split_once('`'));
        unusable(&match missing {
            Some((field, _)) => format!("lacks the field {field}"),
            None => format!("has a field that does not suit its type, {kind}"),
        })
    })
}
