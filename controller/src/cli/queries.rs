//! Flags of the commands that look at a cluster once.

use std::path::PathBuf;
use std::time::Duration;

use berth_state::Mode;
use clap::Args;

use super::{ClusterFlags, LeaseFlags, RecoveryFlags, TargetFlags, values};
use crate::clouds::CloudFlags;

#[derive(Args, Debug)]
#[command(next_help_heading = "Query")]
pub(crate) struct QueryFlags {
    /// Only this namespace. For an object, its namespace; for check, the service account's
    #[arg(short, long, value_name = "NAMESPACE", value_parser = values::object_name)]
    namespace: Option<String>,

    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,

    /// Form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output: Output,

    /// The mode to assume [default: the one on Berth's Lease, or else controller]
    #[arg(long, value_parser = values::mode)]
    pub mode: Option<Mode>,

    /// Also fail if no Berth leads, a volume goes unchecked, or the object does not exist
    #[arg(long)]
    pub strict: bool,

    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    pub as_user: Option<String>,

    /// A group to impersonate. May be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,

    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub leases: LeaseFlags,
    #[command(flatten)]
    pub clouds: CloudFlags,
}

impl QueryFlags {
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Output {
    Text,
    Wide,
    Json,
    Yaml,
}

#[derive(Args, Debug)]
pub(crate) struct ObjectFlags {
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub query: QueryFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Status")]
pub(crate) struct StatusFlags {
    /// Only the volumes that wait or have a problem
    #[arg(long)]
    pub problems: bool,

    /// Only this node
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub node: Option<String>,

    /// Look again every five seconds, and print again when something has changed
    #[arg(short, long)]
    pub watch: bool,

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

#[derive(Args, Debug)]
#[command(next_help_heading = "Change")]
pub(crate) struct ChangeFlags {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the change to take effect
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    pub timeout: Duration,

    #[command(flatten)]
    pub object: ObjectFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Change")]
pub(crate) struct ForceDetachFlags {
    /// The node to detach from, if the volume is on several
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub node: Option<String>,

    #[command(flatten)]
    pub change: ChangeFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Report")]
pub(crate) struct ReportFlags {
    /// The archive to write [default: berth-report-TIME.tar.gz]
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,

    #[command(flatten)]
    pub check: CheckFlags,
}
