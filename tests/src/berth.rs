//! The real `berth` binary.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::{ControlPlane, Process, built_program, eventually, free_port};

/// Dropping it is `kill -9`.
pub struct Berth {
    process: Process,
    client: reqwest::Client,
    pub address: String,
}

impl Berth {
    /// The binary that was built beside the running test or demo, with no cloud credentials in
    /// its environment.
    pub fn command() -> Command {
        let mut command = Command::new(built_program("berth"));
        command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        // Google's library has no such switch, so it is sent to a closed port.
        command.env("GCE_METADATA_HOST", "127.0.0.1:1");
        command
    }

    /// `command` is from [`Self::command`], with `run` and its flags.
    pub fn spawn(mut command: Command, plane: &ControlPlane, kubeconfig: &Path) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let address = format!("127.0.0.1:{}", free_port());
        command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--http-endpoint={address}"));
        let log = plane.path(&format!("berth-{}.log", STARTED.fetch_add(1, Ordering::Relaxed)));
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .expect("a client can be built");
        Self { process: Process::spawn(&mut command, &log), client, address }
    }

    pub async fn ready(mut self) -> Self {
        eventually("berth is ready", async || {
            assert!(self.process.exit_status().is_none(), "berth exited");
            self.get("readyz").await.is_some_and(|(status, _)| status == 200)
        })
        .await;
        self
    }

    pub async fn get(&self, route: &str) -> Option<(u16, String)> {
        let response =
            self.client.get(format!("http://{}/{route}", self.address)).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    }

    /// The sum of the series of a metric whose labels hold `labels`. A family with no series is left
    /// out of a scrape and counts as 0, so only the reference can tell that its name is right.
    pub async fn metric(&self, name: &str, labels: &str) -> f64 {
        self.scraped(name, labels).await.expect("the scrape succeeds")
    }

    async fn scraped(&self, name: &str, labels: &str) -> Option<f64> {
        assert!(is_in_reference(name), "docs/reference.md lists no metric {name}");
        let (_, text) = self.get("metrics").await.filter(|(status, _)| *status == 200)?;
        let series = text
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels));
        series.map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    /// Also waits for a Berth that does not listen yet.
    pub async fn metric_reaches(&self, name: &str, labels: &str, least: u32) {
        eventually(&format!("{name} {labels} is {least}"), async || {
            self.scraped(name, labels).await.is_some_and(|value| value >= least.into())
        })
        .await;
    }

    pub async fn waits_because(&self, reason: &str) {
        self.metric_reaches("berth_waiting_volumes", &format!("reason=\"{reason}\""), 1).await;
    }

    /// Lets Berth finish this many more verifications: a clock for tests of what must not happen.
    pub async fn verifies(&self, times: u32) {
        let target = self.sweeps().await + f64::from(times);
        eventually("berth has verified", async || self.sweeps().await >= target).await;
    }

    pub async fn sweeps(&self) -> f64 {
        self.metric("storage_operation_duration_seconds_count", "verify_volumes_are_attached").await
    }

    /// It releases its Lease, as in a rollout.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exited().await.success());
    }

    pub async fn logs(&self, words: &str) {
        eventually(&format!("berth logs {words:?}"), async || self.log().contains(words)).await;
    }
}

fn is_in_reference(name: &str) -> bool {
    let reference = include_str!("../../docs/reference.md");
    let section = reference.split("\n## ").find(|section| section.starts_with("Metrics"));
    let histogram = ["_seconds_count", "_seconds_sum", "_seconds_bucket"]
        .iter()
        .find_map(|suffix| Some(format!("{}_seconds", name.strip_suffix(suffix)?)));
    let row = format!("\n| `{}` |", histogram.as_deref().unwrap_or(name));
    section.is_some_and(|section| section.contains(&row))
}

impl Deref for Berth {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Berth {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
