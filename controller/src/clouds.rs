//! Where clouds are registered. No other part of the controller names one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use berth_provider::{BudgetSettings, Host, Provider};
use berth_state::DriverName;

use crate::cli::{CsiFlags, values};

/// The provider of `--csi-address`, in messages and metrics.
const CSI: &str = "csi";

/// One line for each cloud: its name, which is also its cargo feature, its flags, and what
/// makes its provider from them.
macro_rules! register {
    ($($name:literal => $field:ident: $flags:ty, $connect:path;)*) => {
        const BUILT_IN: &[&str] = &[$(#[cfg(feature = $name)] $name,)*];

        #[derive(clap::Args, Debug)]
        struct ProviderFlags {
            $(#[cfg(feature = $name)] #[command(flatten)] $field: $flags,)*
        }

        impl ProviderFlags {
            async fn connect(&self, name: &str, host: Arc<dyn Host>) -> anyhow::Result<Arc<dyn Provider>> {
                $(#[cfg(feature = $name)]
                if name == $name {
                    return Ok($connect(&self.$field, host).await?);
                })*
                drop(host);
                bail!("this build does not have {name}")
            }
        }
    };
}

register! {
    "aws" => aws: berth_aws::Args, berth_aws::connect;
    "azure" => azure: berth_azure::Flags, berth_azure::Flags::connect;
    "gce" => gce: berth_gce::Args, berth_gce::connect;
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Clouds")]
pub(crate) struct CloudFlags {
    /// Clouds whose disks Berth attaches and verifies itself, separated by commas. May be empty
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true, value_parser = names)]
    cloud_provider: Names,

    /// Stay within a share of each cloud quota. False leaves only the cloud's own throttling
    #[arg(long, default_value_t = true)]
    cloud_call_budget: bool,

    /// The share of each read quota to use; the rest is left to autoscalers and others
    #[arg(long, value_name = "SHARE", default_value_t = BudgetSettings::default().read_share, value_parser = values::share)]
    cloud_read_share: f64,

    /// The share of each attach and detach quota to use
    #[arg(long, value_name = "SHARE", default_value_t = BudgetSettings::default().write_share, value_parser = values::share)]
    cloud_write_share: f64,

    /// The most requests in flight to one cloud account
    #[arg(long, value_name = "COUNT", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    cloud_max_calls_in_flight: u16,

    /// For a cloud's disk driver that is installed under another name. Several are separated by commas
    #[arg(long, value_name = "CLOUD=DRIVER", value_delimiter = ',', value_parser = renamed_driver)]
    cloud_driver_name: Vec<(&'static str, DriverName)>,

    #[command(flatten)]
    providers: ProviderFlags,

    #[command(flatten)]
    pub csi: CsiFlags,
}

fn renamed_driver(text: &str) -> Result<(&'static str, DriverName), String> {
    let (cloud, driver) = text.split_once('=').ok_or("expected CLOUD=DRIVER")?;
    let cloud = names(cloud)?.0.pop().ok_or("expected CLOUD=DRIVER")?;
    Ok((cloud, DriverName::new(values::object_name(driver.trim())?)))
}

#[derive(Clone, Debug, PartialEq)]
struct Names(Vec<&'static str>);

fn names(text: &str) -> Result<Names, String> {
    let given: Vec<_> = text
        .split(',')
        .map(|name| name.trim().to_ascii_lowercase())
        .filter(|name| !name.is_empty())
        .collect();
    match given.iter().find(|name| !BUILT_IN.contains(&name.as_str())) {
        Some(unknown) => Err(format!(
            "no provider is called {unknown:?}; this build has [{}]",
            BUILT_IN.join(", ")
        )),
        None => Ok(Names(
            BUILT_IN
                .iter()
                .copied()
                .filter(|name| given.iter().any(|given| given == name))
                .collect(),
        )),
    }
}

impl CloudFlags {
    /// The clouds, and then the CSI driver.
    pub(crate) fn enabled(&self) -> Vec<&'static str> {
        let csi = self.csi.csi_address.as_ref().map(|_| CSI);
        self.cloud_provider.0.iter().copied().chain(csi).collect()
    }

    pub(crate) fn has_cloud(&self) -> bool {
        !self.cloud_provider.0.is_empty()
    }

    pub(crate) fn driver_name(&self, cloud: &str) -> Option<DriverName> {
        self.cloud_driver_name.iter().rfind(|(it, _)| *it == cloud).map(|(_, name)| name.clone())
    }

    pub(crate) fn budget(&self) -> BudgetSettings {
        BudgetSettings {
            enabled: self.cloud_call_budget,
            read_share: self.cloud_read_share,
            write_share: self.cloud_write_share,
            max_in_flight: self.cloud_max_calls_in_flight.into(),
        }
    }

    /// A CSI driver that has yet to start is waited for, for as long as `patience`.
    pub(crate) async fn connect(
        &self,
        name: &str,
        host: Arc<dyn Host>,
        patience: Duration,
    ) -> anyhow::Result<Arc<dyn Provider>> {
        if name == CSI {
            return connect_csi(&self.csi, host, patience).await.context("--csi-address");
        }
        self.providers.connect(name, host).await.with_context(|| format!("--cloud-provider={name}"))
    }
}

#[cfg(feature = "csi")]
async fn connect_csi(
    flags: &CsiFlags,
    host: Arc<dyn Host>,
    patience: Duration,
) -> anyhow::Result<Arc<dyn Provider>> {
    let mut settings = berth_csi::Settings::new(flags.csi_address.as_deref().unwrap_or_default());
    (settings.start_timeout, settings.timeout) = (patience, flags.csi_timeout);
    settings.default_fs_type.clone_from(&flags.csi_default_fstype);
    settings.max_entries = flags.csi_max_entries;
    Ok(berth_csi::connect(settings, host).await?)
}

#[cfg(not(feature = "csi"))]
async fn connect_csi(
    _: &CsiFlags,
    _: Arc<dyn Host>,
    _: Duration,
) -> anyhow::Result<Arc<dyn Provider>> {
    bail!("this build does not have {CSI}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_names_read_in_any_case_and_may_be_empty() {
        assert_eq!(names(""), Ok(Names(Vec::new())));
        let twice = format!("{0}, {0},", BUILT_IN.join(" , ").to_uppercase());
        assert_eq!(names(&twice), Ok(Names(BUILT_IN.to_vec())));
        assert!(names("openstack").unwrap_err().contains("\"openstack\""));
    }
}
