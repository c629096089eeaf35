//! Carries out one VM's batch.
//!
//! The work goes in rounds: read the VM, report what that settles, send one update, follow it.
//! An outcome thus always comes from a read made after the update, never from the update's reply.

mod change;
mod deleted;
mod luns;
mod plan;
mod send;
mod task;
#[cfg(test)]
mod tests;

use std::time::Duration;

use berth_provider::{ExplainedReport, Rank};
use berth_state::{Batch, DiskId, Failure, Outcome};
use futures::future::{join, join_all};
use tokio::time::{Instant, sleep};

use self::plan::Plan;
pub(crate) use self::send::Fallbacks;
use self::send::Sender;
use self::task::{Progress, Scene, Step, Task, Wish};
use crate::arm::{Arm, Lookup, Turn};
use crate::dialect::{disk_path, vm_path};
use crate::id::VmPath;
use crate::model::{Provisioning, Vm};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The pace at which a VM's read quota refills.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The wait for a VM that is visibly busy, while more urgent work queues behind this batch. It is
/// longer than [`PATIENCE`], so that one read falls between the two.
const LONGEST_WAIT: Duration = Duration::from_secs(70);
/// The wait for a VM that cannot be read, where no other batch would get further.
const LONGEST_BLIND_WAIT: Duration = Duration::from_secs(300);
/// An extension can keep a VM updating for an hour. If no disk has moved after this long, Berth
/// goes ahead, at the price of preempting that update.
const PATIENCE: Duration = Duration::from_secs(60);
/// After queueing for longer than this, the VM and the disks are read again.
const STALE_AFTER: Duration = Duration::from_secs(2);
const BUSY: &str = "the VM is still busy with an operation";

pub(crate) async fn apply(
    arm: &Arm,
    fallbacks: &Fallbacks,
    batch: &Batch,
    rank: Rank,
    report: ExplainedReport<'_>,
) {
    let refuse = |disk, why| report(disk, Outcome::Refused(Failure::new(why)).into());
    let vm = match vm_path(batch.machine.as_str()) {
        Ok(vm) => vm,
        Err(unserved) => {
            return batch.disks().for_each(|disk| refuse(disk, unserved.clone()));
        }
    };
    // Detaches come first, so that they make room when a batch has to be split.
    let wishes = batch.detach.iter().map(Wish::Detach).chain(batch.attach.iter().map(Wish::Attach));
    let mut tasks = Vec::new();
    for wish in wishes {
        match disk_path(wish.disk().as_str()) {
            Ok(path) => tasks.push(Task::new(wish, path)),
            Err(unserved) => refuse(wish.disk(), unserved),
        }
    }
    let mut job = Job {
        arm,
        batch,
        vm: &vm,
        report,
        rank,
        tasks,
        sender: Sender::new(arm, fallbacks, &vm, rank),
        turn: None,
        waiting_since: None,
    };
    while !job.tasks.is_empty() {
        if let Err(outcome) = job.round().await {
            job.finish_all(&outcome);
        }
    }
}

struct Job<'a> {
    arm: &'a Arm,
    batch: &'a Batch,
    vm: &'a VmPath,
    report: ExplainedReport<'a>,
    rank: Rank,
    /// The tasks whose outcome has not been reported yet.
    tasks: Vec<Task<'a>>,
    sender: Sender<'a>,
    turn: Option<Turn>,
    waiting_since: Option<Instant>,
}

impl Job<'_> {
    /// Each round finishes a task, sends one of a bounded number of updates, checks the disks that
    /// an update called missing, or is part of a bounded wait. An error is the outcome of every task
    /// that is left.
    async fn round(&mut self) -> Result<(), Outcome> {
        let vm = match self.look().await {
            Ok(Some(vm)) => vm,
            Ok(None) => return self.round_without_vm().await,
            Err(error) if self.tasks.iter().any(|task| task.in_doubt) => {
                return self.pause(LONGEST_BLIND_WAIT, error).await;
            }
            Err(error) => return Err(error.outcome()),
        };
        let before = self.tasks.len();
        let (plan, had_to_read) = self.decide(&vm).await;
        match plan {
            Some(_) if self.sender.suspects.may_block(&vm) => {
                let suspects = &mut self.sender.suspects;
                match suspects.removal(self.arm, &vm, self.batch, &self.tasks, self.rank).await {
                    Some(removal) => self.send(&vm, removal).await,
                    None => Ok(()),
                }
            }
            // The disks have been read, so the next round reads the power state last.
            Some(_) if had_to_read && self.is_guarded() => Ok(()),
            Some(plan) => self.send(&vm, plan).await,
            None if self.tasks.len() < before => Ok(()),
            None => self.pause(LONGEST_WAIT, BUSY).await,
        }
    }

    async fn round_without_vm(&mut self) -> Result<(), Outcome> {
        let machine = &self.batch.machine;
        let step = |task: &Task<'_>| task.step_without_vm(machine);
        // A disk that was read in parallel with the VM may have been read before it.
        self.forget_disks();
        read_disks(self.arm, &mut self.tasks, self.rank, |task| step(task) == Step::ReadDisk).await;
        let mut outcomes = Vec::new();
        for task in &mut self.tasks {
            match step(task) {
                Step::Done(outcome) => {
                    // A disk that could not be read settles nothing.
                    task.in_doubt &= matches!(task.disk, Some(Err(_)));
                    outcomes.push((task.id().clone(), outcome));
                }
                _ => task.in_doubt = true,
            }
        }
        self.finish(outcomes);
        self.pause(LONGEST_WAIT, "the VM is gone, but the disk still names it as its holder").await
    }

    /// Reads the VM and, to save a round trip, the disks that are about to be attached.
    async fn look(&mut self) -> Lookup<Vm> {
        let is_waiting = self.waiting_since.is_some();
        let is_guarded = self.is_guarded();
        let disks = read_disks(self.arm, &mut self.tasks, self.rank, |task| {
            !is_waiting && task.is_attach() && matches!(task.progress, Progress::Open)
        });
        let vm = self.arm.vm(self.vm, self.rank);
        if is_guarded {
            // The power state must not go stale while the other reads finish.
            disks.await;
            vm.await
        } else {
            join(vm, disks).await.0
        }
    }

    /// Reports on the tasks that have ended, and plans an update for the others. Also says
    /// whether disks had to be read for that.
    async fn decide(&mut self, vm: &Vm) -> (Option<Plan>, bool) {
        let is_out_of_patience =
            self.waiting_since.is_some_and(|since| since.elapsed() >= PATIENCE)
                && vm.provisioning == Provisioning::UnderWay
                && !vm.may_be_moving_disks();
        let scene =
            Scene { machine: &self.batch.machine, vm, at_rest: vm.is_idle() || is_out_of_patience };
        self.tasks.iter_mut().for_each(|task| task.observe(vm));
        let needs_disk = |task: &Task<'_>| task.step(&scene) == Step::ReadDisk;
        let had_to_read = self.tasks.iter().any(needs_disk);
        read_disks(self.arm, &mut self.tasks, self.rank, needs_disk).await;
        let steps = self.tasks.iter().map(|task| (task, task.step(&scene))).collect();
        let (outcomes, plan) = plan::plan(steps, vm, self.batch, self.sender.limit());
        self.finish(outcomes);
        (plan, had_to_read)
    }

    async fn send(&mut self, vm: &Vm, plan: Plan) -> Result<(), Outcome> {
        self.sender.check_bounds()?;
        let turn = match self.turn.take() {
            Some(turn) => turn,
            None => {
                let queued = Instant::now();
                let turn =
                    self.arm.turn(self.vm, self.rank).await.map_err(|error| error.outcome())?;
                let is_stale = queued.elapsed() > STALE_AFTER;
                if is_stale {
                    self.forget_disks();
                }
                if is_stale || self.is_guarded() {
                    self.turn = Some(turn);
                    return Ok(());
                }
                turn
            }
        };
        let outcomes = self.sender.send(turn, vm, &plan, &mut self.tasks).await?;
        self.finish(outcomes);
        self.waiting_since = None;
        self.forget_disks();
        Ok(())
    }

    /// Waits before the next read, for longer as the wait goes on.
    async fn pause(
        &mut self,
        longest: Duration,
        reason: impl std::fmt::Display,
    ) -> Result<(), Outcome> {
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        if waited >= longest {
            return Err(Outcome::Refused(Failure::new(reason)));
        }
        if !self.tasks.is_empty() {
            sleep(waited.clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
            self.forget_disks();
        }
        Ok(())
    }

    /// Whether an update depends on a power state read just before it.
    fn is_guarded(&self) -> bool {
        self.tasks.iter().any(Task::needs_stopped_vm)
    }

    fn forget_disks(&mut self) {
        self.tasks.iter_mut().for_each(|task| task.disk = None);
    }

    fn finish(&mut self, outcomes: Vec<(DiskId, Outcome)>) {
        for (disk, outcome) in outcomes {
            for task in self.tasks.extract_if(.., |task| *task.id() == disk) {
                (self.report)(
                    &disk,
                    self.sender.explain(task.unknown_if_in_doubt(outcome.clone())),
                );
            }
        }
    }

    fn finish_all(&mut self, outcome: &Outcome) {
        for task in self.tasks.drain(..) {
            (self.report)(
                task.id(),
                self.sender.explain(task.unknown_if_in_doubt(outcome.clone())),
            );
        }
    }
}

async fn read_disks(
    arm: &Arm,
    tasks: &mut [Task<'_>],
    rank: Rank,
    is_wanted: impl Fn(&Task<'_>) -> bool,
) {
    let mut reads = Vec::new();
    for task in tasks {
        if task.disk.is_none() && is_wanted(task) {
            reads.push(async { task.disk = Some(arm.disk(&task.path, rank).await) });
        }
    }
    join_all(reads).await;
}
