//! The stock external-attacher's command line, which Berth takes when it is given no command.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

use super::values;

const NAME: &str = "csi-attacher";
const OWN_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// At this level of klog, the stock attacher logs each call.
const VERBOSE_FROM: u8 = 5;
/// The most that `berth run` takes, and more than any API server answers.
const HIGHEST_RATE: f64 = 1e6;

/// `docs/compatibility.md` says why each is ignored.
const IGNORED_VALUES: &[&str] = &[
    "feature-gates",
    "leader-election-labels",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "max-grpc-log-length",
    "resync",
    "retry-interval-max",
    "retry-interval-start",
    "stderrthreshold",
    "vmodule",
];
const IGNORED_SWITCHES: &[&str] = &[
    "add_dir_header",
    "alsologtostderr",
    "automaxprocs",
    "log-json-split-stream",
    "log-text-split-stream",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];

/// Berth in place of the external-attacher, in a CSI driver's own pod. See docs/csi.md.
#[derive(Debug, Parser)]
#[command(name = NAME, version, max_term_width = 100, args_override_self = true)]
struct AttacherFlags {
    /// The driver's socket
    #[arg(long, value_name = "SOCKET", default_value = "/run/csi/socket")]
    csi_address: String,
    /// Time limit of each call to the driver
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    timeout: String,
    /// The most calls to the driver at once
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    worker_threads: u16,
    /// Time between two checks of every attachment against the driver's list
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    reconcile_sync: String,
    /// The most volumes on a page of that list
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    max_entries: u32,
    /// File system of a volume that names none
    #[arg(long, value_name = "TYPE")]
    default_fstype: Option<String>,

    /// Kubeconfig file [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Requests per second to the API server. A negative rate lifts the limit [default: 500]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// Requests that may go at once, above that rate [default: 1000]
    #[arg(long, value_name = "COUNT")]
    kube_api_burst: Option<String>,

    /// Act only while holding the driver's Lease
    #[arg(long)]
    leader_election: bool,
    /// Namespace of that Lease [default: POD_NAMESPACE, then the pod's]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,
    /// How long a standby waits after the last renewal that it saw
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    leader_election_lease_duration: String,
    /// How long the leader acts without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    leader_election_renew_deadline: String,
    /// Time between two renewals
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    leader_election_retry_period: String,

    /// Address for metrics and /healthz/leader-election
    #[arg(long, value_name = "ADDRESS", alias = "metrics-address")]
    http_endpoint: Option<String>,
    /// Route of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics", value_parser = route)]
    metrics_path: String,
    /// text or json
    #[arg(long, value_name = "FORMAT")]
    logging_format: Option<String>,
    /// 5 or more logs each request
    #[arg(long, value_name = "LEVEL", default_value_t = 0)]
    v: u8,
}

/// What sets this apart from `berth run --mode=attacher`.
#[derive(Clone, Debug)]
pub(crate) struct DropIn {
    pub metrics_path: String,
}

/// `--help` and `--version` are Berth's own, unless it is run under the attacher's name.
pub(super) fn is_meant(words: &[OsString]) -> bool {
    let program = words.first().and_then(|word| Path::new(word).file_name());
    match words.get(1).map(|word| word.to_string_lossy()) {
        Some(first) if !first.starts_with('-') => false,
        Some(first) if !["-h", "--help", "-V", "--version"].contains(&&*first) => true,
        _ => program == Some(OsStr::new(NAME)),
    }
}

/// Returns the command line of `berth run` that does the same.
pub(super) fn translate(words: &[OsString]) -> Result<(Vec<String>, DropIn), clap::Error> {
    let matches = command().try_get_matches_from(words.iter().map(with_two_dashes))?;
    let flags = AttacherFlags::from_arg_matches(&matches)?;
    let namespace = flags.leader_election_namespace.filter(|it| !it.is_empty());
    let values = [
        ("mode", Some("attacher".into())),
        ("csi-address", Some(flags.csi_address)),
        ("csi-timeout", Some(flags.timeout)),
        ("csi-max-entries", Some(flags.max_entries.min(u16::MAX.into()).to_string())),
        ("csi-default-fstype", flags.default_fstype),
        ("cloud-max-calls-in-flight", Some(flags.worker_threads.to_string())),
        ("attach-detach-reconcile-sync-period", Some(flags.reconcile_sync)),
        ("kubeconfig", flags.kubeconfig),
        ("kube-api-qps", flags.kube_api_qps.and_then(rate)),
        ("kube-api-burst", flags.kube_api_burst),
        ("leader-elect", Some(flags.leader_election.to_string())),
        ("attacher-lease-namespace", Some(namespace.unwrap_or_else(own_namespace))),
        ("leader-elect-lease-duration", Some(flags.leader_election_lease_duration)),
        ("leader-elect-renew-deadline", Some(flags.leader_election_renew_deadline)),
        ("leader-elect-retry-period", Some(flags.leader_election_retry_period)),
        ("http-endpoint", flags.http_endpoint),
        ("log-format", flags.logging_format),
        ("log-level", (flags.v >= VERBOSE_FROM).then(|| "debug".into())),
    ];
    let given = values.into_iter().filter_map(|(name, value)| {
        Some(format!("--{name}={}", value.filter(|value| !value.is_empty())?))
    });
    let run = ["berth", "run", "--cloud-provider="].map(String::from).into_iter().chain(given);
    Ok((run.collect(), DropIn { metrics_path: flags.metrics_path }))
}

fn command() -> clap::Command {
    let ignored = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
    AttacherFlags::command()
        .args(IGNORED_VALUES.iter().map(|name| ignored(name).allow_negative_numbers(true)))
        .args(IGNORED_SWITCHES.iter().map(|name| ignored(name).action(ArgAction::SetTrue)))
        .mut_args(super::with_value_if_switch)
}

/// Go takes `-flag` for `--flag`.
fn with_two_dashes(word: &OsString) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-'));
    match name.filter(|name| name.starts_with(char::is_alphabetic) && *name != "h") {
        Some(name) => format!("--{name}").into(),
        None => word.clone(),
    }
}

/// Go's client takes 0 for its default, and a negative rate for no limit.
fn rate(given: f64) -> Option<String> {
    (given != 0.0).then(|| if given < 0.0 { HIGHEST_RATE } else { given }.to_string())
}

fn own_namespace() -> String {
    let named =
        [std::env::var("POD_NAMESPACE").ok(), std::fs::read_to_string(OWN_NAMESPACE_FILE).ok()];
    let mut named = named.iter().flatten().map(|name| name.trim());
    named.find(|name| !name.is_empty()).unwrap_or("default").into()
}

/// Checked here, so that the error names the flag as it was given.
fn duration(text: &str) -> Result<String, String> {
    values::duration(text).map(|_| text.into())
}

fn route(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
    let is_taken = text.starts_with("/healthz") || text == "/readyz";
    if text.starts_with('/') && text.chars().all(is_allowed) && !is_taken {
        Ok(text.into())
    } else {
        Err("expected a path such as /metrics".into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_state::Mode;

    use super::*;
    use crate::cli::{Command, RunFlags, parse_from};

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    fn parse(flags: &str) -> Result<RunFlags, clap::Error> {
        let Command::Run(flags) = parse_from(&words(&format!("berth {flags}")))? else { panic!() };
        Ok(flags)
    }

    #[test]
    fn gos_forms_are_all_taken() {
        let flags = parse(
            "-v=5 -csi-address /csi/csi.sock --timeout=1m30s -leader-election --leader-election-namespace db \
             --kube-api-qps=20.5 --feature-gates=A=true,B=false -max-grpc-log-length -1 -logtostderr=true",
        );
        let flags = flags.unwrap();
        assert_eq!(flags.clouds.csi.csi_address.as_deref(), Some("/csi/csi.sock"));
        assert_eq!(flags.clouds.csi.csi_timeout, Duration::from_secs(90));
        assert_eq!(flags.election.leases.namespace_of(&"any".into()), "db");
        assert!(flags.election.leader_elect && flags.cluster.kube_api_qps == 20.5);
    }

    #[test]
    fn the_defaults_are_the_stock_attachers() {
        let flags = parse("--v=2").unwrap();
        let policy = flags.policy();
        assert_eq!(
            (policy.mode, policy.sync_period),
            (Mode::Attacher, Some(Duration::from_secs(60)))
        );
        assert_eq!(flags.clouds.csi.csi_address.as_deref(), Some("/run/csi/socket"));
        assert!(!flags.election.leader_elect && flags.clouds.budget().max_in_flight == 10);
    }

    #[test]
    fn a_negative_rate_lifts_the_limit_and_a_rate_of_zero_is_the_default() {
        let rate = |flag| parse(flag).unwrap().cluster.kube_api_qps;
        assert_eq!(["--kube-api-qps=-1", "-kube-api-qps -1"].map(rate), [HIGHEST_RATE; 2]);
        assert_eq!(rate("--kube-api-qps=0"), rate("--v=2"));
    }

    #[test]
    fn a_page_size_above_berths_highest_is_lowered() {
        assert_eq!(parse("--max-entries=100000").unwrap().clouds.csi.csi_max_entries, u16::MAX);
    }

    #[test]
    fn a_bad_value_is_named_by_the_attachers_flag() {
        for wrong in ["--timeout=30", "--worker-threads=0", "--metrics-path=/{a", "--no-such-flag"]
        {
            let name = wrong.split('=').next().unwrap();
            assert!(parse(wrong).unwrap_err().to_string().contains(name), "{wrong}");
        }
    }

    #[test]
    fn berths_own_commands_and_help_stay_its_own() {
        for own in
            ["berth", "berth --help", "berth --version", "berth run -h", "/csi-attacher status"]
        {
            assert!(!is_meant(&words(own)), "{own}");
        }
        for meant in ["/csi-attacher", "/csi-attacher --help", "berth -v=5"] {
            assert!(is_meant(&words(meant)), "{meant}");
        }
    }

    #[test]
    fn the_compatibility_page_lists_every_flag() {
        let page = include_str!("../../../docs/compatibility.md");
        for name in command().get_arguments().filter_map(Arg::get_long) {
            assert!(page.contains(&format!("`--{name}`")), "docs/compatibility.md lacks --{name}");
        }
    }
}
