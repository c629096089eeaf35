//! `azure.json` in the Secret where the disk driver looks for it.

use std::time::Duration;

use berth_provider::{Environment, Host, SecretKey, SetupError, text};
use tokio::time::timeout;

use super::{Config, Sources, file, file_path};
use crate::Flags;

const USUAL: (&str, &str) = ("kube-system", "azure-cloud-provider");
const KEY: &str = "cloud-config";
const LONGEST_READ: Duration = Duration::from_secs(10);

impl Config {
    /// Like [`Self::load`]. A Secret that is named replaces the file, and the usual one stands in
    /// for a file that is neither named nor found.
    pub(crate) async fn load_with_secret(
        flags: &Flags,
        environment: &Environment,
        host: &dyn Host,
    ) -> Result<Self, SetupError> {
        let args = &flags.args;
        if flags.azure_cli_login {
            return Self::of(
                args,
                &Sources { uses_cli: true, ..Sources::without_file(environment) },
            );
        }
        let read = async |secret: &SecretKey| {
            let sources = read(environment, host, secret).await?;
            let is_overridden =
                args.azure_resource_manager_endpoint.as_ref().is_some_and(|it| !it.is_empty());
            let names_endpoint =
                sources.file.get(file::RESOURCE_MANAGER).is_some_and(|it| !it.is_empty());
            if names_endpoint && !is_overridden && !host.may_take_endpoint_from_cluster() {
                return Err(SetupError(format!(
                    "the Secret {secret} names an endpoint, which a command does not take from the cluster; give it with --azure-resource-manager-endpoint"
                )));
            }
            Ok(sources)
        };
        match flags.azure_config_secret.as_deref().map(str::trim) {
            None if file_path(args, environment).is_none() => {
                let usual = SecretKey::new(USUAL.0, USUAL.1, KEY);
                let with_secret = read(&usual).await.and_then(|sources| {
                    Self::of(args, &Sources { prefers_environment: true, ..sources })
                });
                with_secret.or_else(|cause| {
                    tracing::info!(%cause, "configuring Azure from the environment alone");
                    Self::load(args, environment).map_err(|it| SetupError(format!("{it}; {cause}")))
                })
            }
            None | Some("") => Self::load(args, environment),
            Some(_) if args.azure_config.as_ref().is_some_and(|it| !it.as_os_str().is_empty()) => {
                Err(SetupError("give --azure-config or --azure-config-secret, not both".into()))
            }
            Some(name) => Self::of(args, &read(&parse(name)?).await?),
        }
    }
}

fn parse(text: &str) -> Result<SecretKey, SetupError> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok(SecretKey::new(namespace, name, KEY))
        }
        _ => Err(SetupError("--azure-config-secret must be NAMESPACE/NAME, or empty".into())),
    }
}

async fn read<'a>(
    environment: &'a Environment,
    host: &dyn Host,
    secret: &SecretKey,
) -> Result<Sources<'a>, SetupError> {
    let origin = format!("the Secret {secret}");
    let unreadable = |cause: &str| SetupError(format!("cannot read {origin}: {cause}"));
    let bytes = timeout(LONGEST_READ, host.read_secret(secret))
        .await
        .map_err(|_| unreadable("the API server did not answer"))?
        .map_err(|failure| unreadable(&failure.0))?
        .ok_or_else(|| unreadable(&format!("it does not exist, or has no key {KEY}")))?;
    let text = text::decode(&bytes).ok_or_else(|| unreadable(&format!("{KEY} is not text")))?;
    Sources::parse(environment, origin, &text)
}
