//! Azure managed disks, on standalone VMs and on uniform and flexible scale sets.
//!
//! Azure's node plugin mounts whatever it finds at the published LUN, and a VM's `dataDisks` is
//! only a goal until the update has ended. So every LUN that leaves this crate was read from the
//! VM after that end.
//!
//! ```text
//! provider ─▶ apply, verify, power ─▶ arm (requests, quotas, operations)
//!                      │                └─▶ auth ◀─ config
//!                      └─▶ model, id
//! ```

mod apply;
mod arm;
mod auth;
mod config;
mod dialect;
mod id;
mod model;
mod node_names;
mod power;
mod provider;
mod recent;
#[cfg(test)]
mod testing;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use berth_provider::{Environment, Host, Provider, SetupError};

use crate::apply::Fallbacks;
use crate::config::Config;
use crate::dialect::AzureDialect;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Azure")]
#[group(id = "azure")]
pub struct Args {
    /// The cloud configuration, in JSON or YAML [default: $AZURE_CREDENTIAL_FILE, then
    /// /etc/kubernetes/azure.json if it exists]
    #[arg(long, value_name = "FILE")]
    pub azure_config: Option<PathBuf>,

    /// Where Azure Resource Manager is [default: that of the configured cloud]
    #[arg(long, value_name = "URL")]
    pub azure_resource_manager_endpoint: Option<String>,

    /// Where to log in [default: $AZURE_AUTHORITY_HOST, then that of the configured cloud]
    #[arg(long, value_name = "URL")]
    pub azure_authority_host: Option<String>,
}

/// [`Args`], and the rest of Azure's flags.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Azure")]
#[group(id = "all-of-azure")]
#[non_exhaustive]
pub struct Flags {
    #[command(flatten)]
    pub args: Args,

    /// The Secret whose key cloud-config holds the cloud configuration. Empty reads none
    /// [default: kube-system/azure-cloud-provider, if there is no file]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub azure_config_secret: Option<String>,

    /// Replace a VM's whole list of disks, as the disk driver does, and never call
    /// attachDetachDataDisks
    #[arg(long, default_value_t = false)]
    pub azure_whole_list_updates: bool,

    /// Use the identity of `az login`, and read no cloud configuration. For a command on your own
    /// machine
    #[arg(long, default_value_t = false)]
    pub azure_cli_login: bool,
}

impl From<Args> for Flags {
    fn from(args: Args) -> Self {
        Self { args, ..Self::default() }
    }
}

impl Flags {
    /// Sets the provider up from flags, environment, files and the host's Secret. Does not call
    /// Azure.
    pub async fn connect(&self, host: Arc<dyn Host>) -> Result<Arc<dyn Provider>, SetupError> {
        self.connect_in(&Environment::of_process(), host).await
    }

    /// Like [`Self::connect`], in an environment other than the process's own.
    pub async fn connect_in(
        &self,
        environment: &Environment,
        host: Arc<dyn Host>,
    ) -> Result<Arc<dyn Provider>, SetupError> {
        let config = Config::load_with_secret(self, environment, host.as_ref()).await?;
        start(config, Fallbacks::new(self.azure_whole_list_updates), host)
    }
}

/// [`Flags::connect`], with the other flags at their defaults.
pub async fn connect(args: &Args, host: Arc<dyn Host>) -> Result<Arc<dyn Provider>, SetupError> {
    Flags::from(args.clone()).connect(host).await
}

/// Like [`connect`], in an environment other than the process's own. It reads no Secret.
pub fn connect_in(
    environment: &Environment,
    args: &Args,
    host: Arc<dyn Host>,
) -> Result<Arc<dyn Provider>, SetupError> {
    start(Config::load(args, environment)?, Fallbacks::new(false), host)
}

fn start(
    config: Config,
    fallbacks: Fallbacks,
    host: Arc<dyn Host>,
) -> Result<Arc<dyn Provider>, SetupError> {
    tracing::info!(
        endpoint = %config.resource_manager,
        login = %config.login,
        "using Azure"
    );
    let tokens = auth::Tokens::new(config.login, config.scope)?;
    let dialect = AzureDialect { node_names: config.node_names, driver: host.driver_name() };
    let arm = arm::Arm::new(config.resource_manager, tokens, host)?;
    Ok(Arc::new(provider::Azure::new(arm, dialect, fallbacks)))
}
