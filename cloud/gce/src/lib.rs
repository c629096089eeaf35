//! Google Compute Engine persistent disks, zonal and regional, over plain REST.
//!
//! An instance queues its operations, and shows nothing of one that waits. So whatever this crate
//! concludes about a disk, it reads the zone's unfinished operations first and the instance after.
//!
//! ```text
//! provider ─▶ attach, detach, read ─▶ api (requests, quotas, operations) ─▶ auth
//!                      └─▶ model, id
//! ```

mod ambiguous_zone;
mod api;
mod attach;
mod auth;
mod cleanup_label;
mod detach;
mod dialect;
mod id;
mod model;
mod project_number;
mod provider;
mod read;

use std::sync::Arc;

use berth_provider::http::{Endpoint, Http};
use berth_provider::{Backlogs, Environment, Host, Provider, SetupError};

pub use id::Project;

const PUBLIC_DOMAIN: &str = "googleapis.com";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Google Compute Engine")]
#[group(id = "gce")]
pub struct Args {
    /// The project of disks whose handle says UNSPECIFIED [default: that of the disk's node]
    #[arg(long, value_name = "ID")]
    pub gce_project: Option<Project>,

    /// Where the Compute Engine API is [default: https://compute.googleapis.com, or that of the
    /// credentials' universe domain]
    #[arg(long, value_name = "URL")]
    pub gce_endpoint: Option<String>,
}

/// Sets the provider up with Application Default Credentials. Waits for no network call.
pub async fn connect(args: &Args, host: Arc<dyn Host>) -> Result<Arc<dyn Provider>, SetupError> {
    connect_in(&Environment::of_process(), args, host)
}

/// Like [`connect`], in an environment other than the process's own. Needs a tokio runtime.
pub fn connect_in(
    environment: &Environment,
    args: &Args,
    host: Arc<dyn Host>,
) -> Result<Arc<dyn Provider>, SetupError> {
    let source = auth::Source::find(environment);
    let endpoint = match &args.gce_endpoint {
        Some(text) => endpoint(text)?,
        None => usual_endpoint(environment, &source)?,
    };
    tracing::info!(%endpoint, credentials = %source, "using Compute Engine");
    // First: this reports an unusable trust store, over which Google's library would panic.
    let http = Http::new(endpoint)?;
    let (project, driver) = (args.gce_project.clone(), host.driver_name());
    let dialect = dialect::GceDialect { project, driver };
    let api = api::Api::new(http, auth::Tokens::new(source)?, host);
    Ok(Arc::new(provider::Gce { api, dialect: Arc::new(dialect), backlogs: Backlogs::default() }))
}

/// A sovereign cloud has a domain of its own, and its tokens must not go to the public one.
fn usual_endpoint(
    environment: &Environment,
    source: &auth::Source,
) -> Result<Endpoint, SetupError> {
    let domain =
        source.universe_domain().or_else(|| environment.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN"));
    let host = format!("compute.{}", domain.as_deref().unwrap_or(PUBLIC_DOMAIN));
    Endpoint::parse(&format!("https://{host}")).map_err(|_| {
        SetupError(
            "the universe domain is not a domain name; correct it, or set --gce-endpoint".into(),
        )
    })
}

/// Google's own tools write an endpoint with the API's path at its end.
fn endpoint(text: &str) -> Result<Endpoint, SetupError> {
    let origin = text.trim().trim_end_matches('/').trim_end_matches("/compute/v1");
    Endpoint::parse(origin).map_err(|fault| SetupError(format!("--gce-endpoint {fault}")))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No request is sent.
    #[test]
    fn the_usual_endpoint_is_in_the_credentials_universe() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let usual = |json: &str, variable: &str| {
            std::fs::write(&file, json).unwrap();
            let environment = [("GOOGLE_CLOUD_UNIVERSE_DOMAIN", variable)].into_iter().collect();
            let endpoint = usual_endpoint(&environment, &auth::Source::File(file.path().into()));
            endpoint.map(|endpoint| endpoint.to_string()).map_err(|error| error.0)
        };
        assert_eq!(usual("{}", "").unwrap(), "https://compute.googleapis.com");
        assert_eq!(usual("{}", "b.invalid").unwrap(), "https://compute.b.invalid");
        let own = r#"{"universe_domain": "a.invalid"}"#;
        assert_eq!(usual(own, "b.invalid").unwrap(), "https://compute.a.invalid");
        assert!(usual("{}", "a@b.invalid/c").unwrap_err().contains("universe domain"));
    }

    #[test]
    fn an_endpoint_may_name_the_api_but_must_be_safe_for_a_token() {
        let full = endpoint("https://compute.invalid/compute/v1/").unwrap();
        assert_eq!(full, endpoint("compute.invalid").unwrap());
        assert!(endpoint("http://compute.invalid").unwrap_err().0.contains("https"));
        assert!(endpoint("https://compute.invalid/compute/beta").unwrap_err().0.contains("path"));
    }
}
