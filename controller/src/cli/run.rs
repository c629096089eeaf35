//! Flags of `berth run`.

use std::net::SocketAddr;
use std::time::Duration;

use berth_state::{Mode, Policy};
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::{ClusterFlags, LeaseFlags, values};
use crate::clouds::CloudFlags;
use crate::logging;

#[derive(Args, Debug)]
pub(crate) struct RunFlags {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub behaviour: BehaviourFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub clouds: CloudFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Behaviour")]
pub(crate) struct BehaviourFlags {
    /// controller replaces the stock attach/detach controller and attacher; attacher replaces only
    /// the attacher; monitor only verifies and reports
    #[arg(long, default_value = "controller", value_parser = values::mode)]
    pub mode: Mode,

    /// Time between two checks of every attachment against the cloud
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::period)]
    attach_detach_reconcile_sync_period: Duration,

    /// Do not check attachments against the cloud
    #[arg(long)]
    disable_attach_detach_reconcile_sync: bool,

    /// Never detach because an unmount has taken six minutes on a node that is not Ready
    #[arg(long)]
    disable_force_detach_on_timeout: bool,

    /// Apply that timeout also where the cloud says that the machine still runs. Can corrupt data
    #[arg(long)]
    force_detach_running: bool,

    /// Taint a node out-of-service when it is not Ready and its machine is stopped
    #[arg(long)]
    fence_nodes: bool,

    /// Take a wanted disk from a running node where no VolumeAttachment records it. Corrupts a
    /// disk that was mounted there by hand
    #[arg(long)]
    recover_dangling: bool,

    /// The most nodes to fence in ten minutes, and separately the most to detach from on a timeout
    #[arg(long, value_name = "COUNT", default_value_t = Policy::default().max_forced_nodes)]
    max_forced_nodes: usize,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct ElectionFlags {
    /// Act only while holding a Lease. False takes no lease at all, not even the attacher's
    #[arg(long, default_value_t = true)]
    pub leader_elect: bool,

    /// How long a standby waits after the last renewal that it saw
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::period)]
    pub leader_elect_lease_duration: Duration,

    /// How long the leader acts without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub leader_elect_renew_deadline: Duration,

    /// Time between two renewals; at least 100ms
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = values::retry_period)]
    pub leader_elect_retry_period: Duration,

    #[command(flatten)]
    pub leases: LeaseFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Process")]
pub(crate) struct ProcessFlags {
    /// Address for /healthz, /readyz and /metrics, such as :8080 [default: none]
    #[arg(long, value_name = "ADDRESS", default_value = "", hide_default_value = true, value_parser = values::address)]
    // The full path keeps clap from wrapping the parser's own `Option` in another.
    pub http_endpoint: std::option::Option<SocketAddr>,

    /// Form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: logging::Format,

    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    /// Log a failed start and try again, instead of exiting. For a sidecar, whose exit would make
    /// its whole pod unready
    #[arg(long)]
    pub keep_trying: bool,
}

impl RunFlags {
    /// Finds contradictions between flags that are each valid alone.
    pub(super) fn contradiction(&self) -> Option<&'static str> {
        let (behaviour, election) = (&self.behaviour, &self.election);
        let has_cloud = !self.clouds.enabled().is_empty();
        let rules = [
            (
                election.leader_elect_renew_deadline < election.leader_elect_lease_duration,
                "--leader-elect-renew-deadline must be shorter than --leader-elect-lease-duration",
            ),
            (
                election.leader_elect_retry_period < election.leader_elect_renew_deadline,
                "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline",
            ),
            (
                has_cloud || behaviour.mode == Mode::Controller,
                "--mode=attacher and --mode=monitor have nothing to do without --cloud-provider",
            ),
            (
                has_cloud || !behaviour.fence_nodes,
                "--fence-nodes needs a --cloud-provider to ask whether a machine is stopped",
            ),
            (
                !(behaviour.force_detach_running && behaviour.disable_force_detach_on_timeout),
                "--force-detach-running and --disable-force-detach-on-timeout contradict each other",
            ),
        ];
        rules.into_iter().find_map(|(holds, message)| (!holds).then_some(message))
    }
}

impl BehaviourFlags {
    pub(crate) fn policy(&self) -> Policy {
        Policy {
            mode: self.mode,
            sync_period: (!self.disable_attach_detach_reconcile_sync)
                .then_some(self.attach_detach_reconcile_sync_period),
            force_detach_on_timeout: !self.disable_force_detach_on_timeout,
            force_detach_running: self.force_detach_running,
            fence_nodes: self.fence_nodes,
            recover_dangling: self.recover_dangling,
            max_forced_nodes: self.max_forced_nodes,
        }
    }
}
