//! The interface between Berth and a cloud.
//!
//! A cloud's crate implements [`Provider`] and [`Dialect`], and sends every request through a
//! [`Bucket`] of its account's [`Budget`].

mod accounts;
mod backlog;
mod budget;
mod environment;
#[cfg(feature = "http")]
pub mod http;
mod polls;
mod power_off;
mod queue;
mod readings;
pub mod replies;
mod secret;
pub mod text;
mod wording;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use berth_state::recovery::PowerOffOutcome;
use berth_state::{
    Batch, Dialect, DiskId, ExplainedOutcome, Failure, Location, MachineId, Outcome, Power,
    Reading, Slot,
};

pub use accounts::Accounts;
pub use backlog::{Backlogs, InProgress};
pub use budget::{
    Access, Admission, Bucket, Budget, BudgetSettings, CallResult, Denied, Host, Quota,
};
pub use environment::Environment;
pub use polls::PollTimes;
pub use power_off::PowerOff;
pub use queue::{Rank, Urgency};
pub use readings::{Page, TooManyPages, all_pages, read_in_groups, read_power_in_groups};
pub use secret::{NoSecrets, SecretKey, SecretSource, Secrets};
pub use wording::steady;

/// Takes each disk's outcome as soon as it is known, so that a slow disk delays no other.
pub type Report<'a> = &'a (dyn Fn(&DiskId, Outcome) + Send + Sync);

/// A [`Report`] that also takes the cloud's message about a limit.
pub type ExplainedReport<'a> = &'a (dyn Fn(&DiskId, ExplainedOutcome) + Send + Sync);

/// One cloud. Every method has its own time limit, and none retries for long. The reconciler does
/// the retrying, and shows the reason to the user.
#[async_trait]
pub trait Provider: Send + Sync {
    fn dialect(&self) -> Arc<dyn Dialect>;

    /// Attaches and detaches disks of one machine, and reports once on each.
    ///
    /// - Work that is already done is reported as done.
    /// - An operation that is visibly under way is awaited, not sent again.
    /// - An accepted operation is followed to its end, also through failing polls.
    /// - A boot disk is refused.
    async fn apply(&self, batch: &Batch, report: Report<'_>);

    /// Like [`Self::apply`], with the cloud's own message where an outcome has no room for it.
    async fn apply_explained(&self, batch: &Batch, report: ExplainedReport<'_>) {
        self.apply(batch, &|disk, outcome| report(disk, outcome.into())).await;
    }

    /// Like [`Self::apply_explained`], for a provider that sends the Secret of the batch's volume.
    async fn apply_with_secrets(
        &self,
        batch: &Batch,
        _secrets: &dyn SecretSource,
        report: ExplainedReport<'_>,
    ) {
        self.apply_explained(batch, report).await;
    }

    /// `VerifyVolumesAreAttached`: the data disks of many machines, one reading for each.
    /// The number of calls follows the number of pages, never of disks.
    async fn verify_volumes_are_attached(
        &self,
        machines: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Vec<Slot>>)>;

    /// A fresh read of single disks, which confirms what a verification suspects.
    /// The machine need not exist. [`Reading::NotFound`] is about the disk.
    async fn locate(
        &self,
        machine: &MachineId,
        disks: &[DiskId],
    ) -> Vec<(DiskId, Reading<Location>)>;

    /// The power state of many machines, one reading for each, in as few calls as possible.
    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)>;

    /// Asks whether an attach and a detach would be permitted, and changes nothing.
    /// `None` if the cloud has no dry run.
    async fn dry_run(&self, _machine: &MachineId, _disk: &DiskId) -> Option<Result<(), Failure>> {
        None
    }

    /// Whether a power-off would erase disks that are part of the machine.
    async fn has_local_disks(&self, _machine: &MachineId) -> Result<bool, Failure> {
        Err(cannot_power_off())
    }

    /// Cuts a machine's power without waiting for its guest. It sends one request, through
    /// [`Bucket::admit_power_off`], and never terminates the machine.
    async fn power_off(&self, _request: &PowerOff) -> PowerOffOutcome {
        PowerOffOutcome::Refused(cannot_power_off())
    }

    /// As [`Self::dry_run`], for a power-off.
    async fn dry_run_power_off(&self, _machine: &MachineId) -> Option<Result<(), Failure>> {
        None
    }

    /// What an operator should know about these disks before Berth attaches them, such as rights
    /// that no dry run tests. It changes nothing.
    async fn caveats(&self, _disks: &[DiskId]) -> Vec<Caveat> {
        Vec::new()
    }
}

fn cannot_power_off() -> Failure {
    Failure::new("this provider cannot power a machine off")
}

/// A warning for `berth check`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caveat {
    pub finding: String,
    /// What to do about it, in whole sentences.
    pub advice: String,
}

impl Caveat {
    pub fn new(finding: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { finding: finding.into(), advice: advice.into() }
    }
}

/// Why a provider cannot start: one sentence that names the cause and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);

/// An error with its causes on one line. HTTP clients keep the useful part at the bottom.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Ignores lock poisoning, so use it only for locks that guard one simple step.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
