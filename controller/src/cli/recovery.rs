//! Flags of recovery, which `run` and `check` share.

use std::time::Duration;

use berth_state::recovery::{SHORTEST_SILENCE, Settings};
use berth_state::{LabelSelector, LeaseName, NodeName};
use clap::Args;

use super::values;

#[derive(Args, Debug)]
#[command(next_help_heading = "Recovery")]
pub(crate) struct RecoveryFlags {
    /// When a node's Lease is overdue and its machine is stopped, taint it and force-delete its
    /// pods that hold volumes. Includes --fence-nodes
    #[arg(long)]
    pub fast_failover: bool,

    /// Replace the pods whose mounted disk vanished or moved, so that they get a new mount
    #[arg(long)]
    pub restart_broken_pods: bool,

    /// Power off a machine that runs, has been silent for this long (30s at least), and holds a
    /// disk that a pod needs. Needs --fast-failover [default: never]
    #[arg(long, value_name = "DURATION", value_parser = silence)]
    pub power_off_unresponsive_after: Option<Duration>,

    /// Power off only nodes with these labels [default: every node outside the control plane]
    #[arg(long, value_name = "SELECTOR")]
    power_off_node_selector: Option<String>,

    /// The most machines that may be powered off at a time. One counts until its node is heard
    /// again or deleted
    #[arg(long, value_name = "COUNT", default_value_t = Settings::default().max_powered_off_nodes)]
    max_powered_off_nodes: usize,

    /// Delete pods only in these namespaces, separated by commas [default: all]
    #[arg(long, value_name = "NAMESPACES", default_value = "", hide_default_value = true, value_parser = namespaces)]
    // The full path keeps clap from taking each use of the flag for one element.
    recovery_namespaces: std::vec::Vec<String>,

    /// Delete only pods with these labels [default: all]
    #[arg(long, value_name = "SELECTOR")]
    recovery_pod_selector: Option<String>,

    /// The node that this process runs on, which it never powers off
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub node_name: Option<String>,
}

impl RecoveryFlags {
    pub(crate) fn settings(&self, lease: LeaseName) -> Settings {
        let selector = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(LabelSelector::new)
        };
        let mut settings = Settings::default();
        settings.lease = lease;
        settings.fast_failover = self.fast_failover;
        settings.restart_broken_pods = self.restart_broken_pods;
        settings.power_off_after = self.power_off_unresponsive_after;
        settings.power_off_node_selector = selector(&self.power_off_node_selector);
        settings.max_powered_off_nodes = self.max_powered_off_nodes;
        settings.namespaces =
            self.recovery_namespaces.iter().map(|it| it.as_str().into()).collect();
        settings.pod_selector = selector(&self.recovery_pod_selector);
        settings.own_node = self.node_name.as_ref().map(NodeName::new);
        settings
    }
}

fn silence(text: &str) -> Result<Duration, String> {
    Some(values::duration(text)?)
        .filter(|silence| *silence >= SHORTEST_SILENCE)
        .ok_or_else(|| format!("expected at least {}s", SHORTEST_SILENCE.as_secs()))
}

fn namespaces(text: &str) -> Result<Vec<String>, String> {
    text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(values::object_name).collect()
}
