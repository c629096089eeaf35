//! Where clouds are registered. No other part of the controller names one.

use std::sync::Arc;

use anyhow::{Context, bail};
use berth_provider::{BudgetSettings, Host, Provider};

use crate::cli::values;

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

    #[command(flatten)]
    providers: ProviderFlags,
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
    pub(crate) fn enabled(&self) -> &[&'static str] {
        &self.cloud_provider.0
    }

    pub(crate) fn budget(&self) -> BudgetSettings {
        BudgetSettings {
            enabled: self.cloud_call_budget,
            read_share: self.cloud_read_share,
            write_share: self.cloud_write_share,
            max_in_flight: self.cloud_max_calls_in_flight.into(),
        }
    }

    pub(crate) async fn connect(
        &self,
        name: &str,
        host: Arc<dyn Host>,
    ) -> anyhow::Result<Arc<dyn Provider>> {
        self.providers.connect(name, host).await.with_context(|| format!("--cloud-provider={name}"))
    }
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
