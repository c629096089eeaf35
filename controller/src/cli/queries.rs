//! Flags of the commands that look at a cluster once.

use berth_state::Mode;
use clap::Args;

use super::{ClusterFlags, LeaseFlags, RecoveryFlags, values};
use crate::clouds::CloudFlags;

#[derive(Args, Debug)]
#[command(next_help_heading = "Query")]
pub(crate) struct QueryFlags {
    /// Only this namespace. For explain, the object's; for check, the service account's
    #[arg(short, long, value_name = "NAMESPACE", value_parser = values::object_name)]
    pub namespace: Option<String>,

    /// Form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output: Output,

    /// The mode to assume [default: the one on Berth's Lease, or else controller]
    #[arg(long, value_parser = values::mode)]
    pub mode: Option<Mode>,

    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub leases: LeaseFlags,
    #[command(flatten)]
    pub clouds: CloudFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

#[derive(Args, Debug)]
pub(crate) struct ExplainFlags {
    /// pod/NAME, pvc/NAME, pv/NAME or node/NAME
    #[arg(value_name = "KIND/NAME", value_parser = target)]
    pub target: Target,

    #[command(flatten)]
    pub query: QueryFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Check")]
pub(crate) struct CheckFlags {
    /// Instead, list what an uninstall would leave behind
    #[arg(long)]
    pub leaving: bool,

    /// Check the rights of this service account, in place of your own
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub service_account: Option<String>,

    /// Also check the rights that fencing needs
    #[arg(long)]
    pub fence_nodes: bool,

    #[command(flatten)]
    pub recovery: RecoveryFlags,
    #[command(flatten)]
    pub query: QueryFlags,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Pod(String),
    Claim(String),
    Pv(String),
    Node(String),
}

fn target(text: &str) -> Result<Target, String> {
    let expected = || "expected pod/NAME, pvc/NAME, pv/NAME or node/NAME".to_owned();
    let (kind, name) =
        text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or_else(expected)?;
    let target = match kind.to_ascii_lowercase().trim_end_matches('s') {
        "pod" | "po" => Target::Pod,
        "pvc" | "persistentvolumeclaim" => Target::Claim,
        "pv" | "persistentvolume" => Target::Pv,
        "node" | "no" => Target::Node,
        _ => return Err(expected()),
    };
    Ok(target(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_reads_as_kubectl_prints_it() {
        assert_eq!(target("persistentvolumeclaims/data"), Ok(Target::Claim("data".into())));
        assert_eq!(target("Pod/db"), Ok(Target::Pod("db".into())));
        assert!(["db", "pod/", "service/db"].into_iter().all(|text| target(text).is_err()));
    }
}
