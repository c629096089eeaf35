//! Sends a batch's updates, and learns from those that fail.

use std::time::Duration;

use berth_provider::Rank;
use berth_state::{DiskId, ExplainedOutcome, Failure, Outcome};
use tokio::time::Instant;

use super::change;
use super::deleted::Suspects;
use super::plan::{Plan, Purpose};
use super::task::{Progress, Task, Wish};
use crate::arm::{Arm, ArmError, Cause, Ending, Rejection, Turn};
use crate::id::{Pool, VmPath};
use crate::model::Vm;
use crate::recent::Recent;

/// Enough to find one bad disk among 64 by bisection, and to clean up after each try.
const MAX_UPDATES: u32 = 24;
const MAX_CONTENTIONS: u32 = 3;
const LONGEST_BATCH: Duration = Duration::from_secs(900);
/// How soon a permission that was granted meanwhile is noticed.
const FALLBACK_LIFETIME: Duration = Duration::from_secs(600);

/// Where whole-list updates take the place of `attachDetachDataDisks`.
pub(crate) struct Fallbacks {
    everywhere: bool,
    /// The pools in which that call was refused and a whole-list update was not.
    pools: Recent<Pool, ()>,
}

impl Fallbacks {
    pub(crate) fn new(everywhere: bool) -> Self {
        Self { everywhere, pools: Recent::new(FALLBACK_LIFETIME) }
    }
}

enum Route {
    Delta,
    /// This batch found whole-list updates forbidden.
    DeltaOnly,
    WholeList {
        /// Why `attachDetachDataDisks` was refused, if that happened in this batch.
        delta_refusal: Option<Rejection>,
    },
}

pub(super) struct Sender<'a> {
    arm: &'a Arm,
    fallbacks: &'a Fallbacks,
    vm: &'a VmPath,
    rank: Rank,
    route: Route,
    limit: Option<usize>,
    /// Azure's message when it reported the VM as full.
    why_full: Option<Failure>,
    pub(super) suspects: Suspects,
    started: Instant,
    updates: u32,
    contentions: u32,
}

impl<'a> Sender<'a> {
    pub(super) fn new(arm: &'a Arm, fallbacks: &'a Fallbacks, vm: &'a VmPath, rank: Rank) -> Self {
        let route = if fallbacks.everywhere || fallbacks.pools.get(&vm.pool).is_some() {
            Route::WholeList { delta_refusal: None }
        } else {
            Route::Delta
        };
        Self {
            arm,
            fallbacks,
            vm,
            rank,
            route,
            limit: None,
            why_full: None,
            suspects: Suspects::default(),
            started: Instant::now(),
            updates: 0,
            contentions: 0,
        }
    }

    /// How many disks the VM can hold, if Azure has said so.
    pub(super) fn limit(&self) -> Option<usize> {
        self.limit
    }

    pub(super) fn explain(&self, outcome: Outcome) -> ExplainedOutcome {
        if outcome != Outcome::NodeFull {
            return outcome.into();
        }
        let message = self.why_full.clone().unwrap_or_else(|| Failure::new("no LUN is free"));
        ExplainedOutcome::node_full(message)
    }

    pub(super) fn check_bounds(&self) -> Result<(), Outcome> {
        if self.updates < MAX_UPDATES && self.started.elapsed() < LONGEST_BATCH {
            return Ok(());
        }
        Err(Outcome::Refused(Failure::new("the VM's other updates kept failing or took too long")))
    }

    /// Sends the plan and records its end in the tasks. Gives the outcomes that no further read
    /// could improve, or an error that ends the batch.
    pub(super) async fn send(
        &mut self,
        turn: Turn,
        vm: &Vm,
        plan: &Plan,
        tasks: &mut [Task<'_>],
    ) -> Result<Vec<(DiskId, Outcome)>, Outcome> {
        let is_delta = matches!(self.route, Route::Delta | Route::DeltaOnly)
            && !plan.purpose.needs_whole_list();
        let update = if is_delta {
            change::delta(self.vm, &plan.changes)
        } else {
            change::whole_list(self.vm, vm, &plan.changes).map_err(Outcome::Refused)?
        };
        self.updates += 1;
        let sent = self.arm.update(turn, self.vm, update, self.rank).await;
        let mut carried: Vec<_> =
            tasks.iter_mut().filter(|task| plan.carried.contains(task.id())).collect();
        let ending = match sent {
            Ok(ending) => {
                self.note_sent(plan.purpose, &mut carried);
                ending
            }
            Err(ArmError::Rejected(rejection)) => match self.reroute(rejection, vm, plan) {
                Some(rejection) => Ending::Failed(rejection),
                None => return Ok(Vec::new()),
            },
            Err(error) => return Err(error.outcome()),
        };

        let progress = match (ending, plan.purpose) {
            // The update may have changed its disks, so for them this becomes `Unknown`.
            (Ending::Pending, _) => return Err(Outcome::Refused(Failure::new(super::BUSY))),
            (Ending::Succeeded, Purpose::Clear | Purpose::Remove) => return Ok(Vec::new()),
            (Ending::Succeeded, _) => Progress::Succeeded,
            (Ending::Failed(rejection), _) if self.is_worth_a_retry(&rejection, vm) => {
                return Ok(Vec::new());
            }
            (Ending::Failed(rejection), Purpose::Work) => {
                self.blame(&rejection, vm, &mut carried);
                return Ok(Vec::new());
            }
            (Ending::Unseen(failure), Purpose::Work) => Progress::Unseen(failure),
            (Ending::Failed(rejection), Purpose::Remove) => return Err(blocked(plan, &rejection)),
            (Ending::Unseen(failure), Purpose::Remove) => return Err(blocked(plan, &failure)),
            (Ending::Failed(rejection), _) => return Ok(failed_cleanup(plan, &rejection)),
            (Ending::Unseen(failure), _) => return Ok(failed_cleanup(plan, &failure)),
        };
        carried.iter_mut().for_each(|task| task.progress = progress.clone());
        Ok(Vec::new())
    }

    /// Switches to the other kind of update if an immediate refusal calls for that. Returns the
    /// refusal to act on, or none if the same work is to be sent as the other kind.
    fn reroute(&mut self, rejection: Rejection, vm: &Vm, plan: &Plan) -> Option<Rejection> {
        let names_a_disk = plan.carried.iter().any(|disk| rejection.names(disk));
        let rules_out_the_call = match rejection.cause() {
            Cause::Forbidden => true,
            Cause::NotOffered => !names_a_disk && !names_a_listed_disk(&rejection, vm),
            _ => false,
        };
        match &mut self.route {
            _ if plan.purpose.needs_whole_list() => Some(rejection),
            Route::Delta if rules_out_the_call => {
                self.route = Route::WholeList { delta_refusal: Some(rejection) };
                None
            }
            // The first refusal may be about one disk, or name the narrower right to ask for.
            Route::WholeList { delta_refusal: first @ Some(_) }
                if rejection.lacks_a_right() && !names_a_disk =>
            {
                tracing::warn!(vm = %self.vm, %rejection, "attachDetachDataDisks was refused, and a whole-list update is forbidden");
                let first = first.take();
                self.route = Route::DeltaOnly;
                first
            }
            _ => Some(rejection),
        }
    }

    fn note_sent(&mut self, purpose: Purpose, carried: &mut [&mut Task<'_>]) {
        for task in carried {
            task.in_doubt = true;
            task.made_entry |= purpose == Purpose::Work && task.is_attach();
        }
        if let Route::WholeList { delta_refusal } = &mut self.route
            && let Some(refusal) = delta_refusal.take()
        {
            tracing::info!(pool = %self.vm.pool, %refusal, "updating whole disk lists instead of attachDetachDataDisks");
            self.fallbacks.pools.insert(self.vm.pool.clone(), ());
        }
    }

    /// Whether a fresh read, or the details of this rejection, can lead to a better update.
    fn is_worth_a_retry(&mut self, rejection: &Rejection, vm: &Vm) -> bool {
        match rejection.cause() {
            Cause::Full { limit } => {
                self.why_full = Some(Failure::new(rejection));
                limit.is_some_and(|limit| self.limit.replace(limit) != Some(limit))
            }
            Cause::Contention => {
                self.contentions += 1;
                self.contentions <= MAX_CONTENTIONS
            }
            _ => self.suspects.learn_from(rejection, vm),
        }
    }

    /// Fails the disks that are at fault and leaves the others to try again. If Azure does not
    /// say which they are, the disks go on in two halves.
    fn blame(&self, rejection: &Rejection, vm: &Vm, carried: &mut [&mut Task<'_>]) {
        let cause = rejection.cause();
        let is_named = |task: &Task<'_>| rejection.names(task.id());
        let names_none = !carried.iter().any(|task| is_named(task));
        let names_a_bystander = names_none && names_a_listed_disk(rejection, vm);
        let blames_all = carried.len() == 1
            || names_a_bystander
            || cause == Cause::Contention
            || names_none && matches!(cause, Cause::Forbidden | Cause::Frozen);
        let is_at_fault = |task: &Task<'_>| blames_all || is_named(task);
        if !carried.iter().any(|task| is_at_fault(task)) {
            let (first, second) = carried.split_at_mut(carried.len() / 2);
            first.iter_mut().for_each(|task| task.cohort = 2 * self.updates);
            second.iter_mut().for_each(|task| task.cohort = 2 * self.updates + 1);
            return;
        }
        let failure = Failure::new(rejection);
        for task in carried.iter_mut().filter(|task| is_at_fault(task)) {
            task.progress = Progress::Failed(match (cause, task.wish) {
                (Cause::Full { .. }, Wish::Attach(_)) => Outcome::NodeFull,
                // Two VMs that attach a shared disk at once get this too, and need only try again.
                (Cause::HeldElsewhere, Wish::Attach(attach))
                    if !attach.shared && !names_a_bystander =>
                {
                    Outcome::HeldElsewhere(Vec::new())
                }
                _ => Outcome::Refused(failure.clone()),
            });
        }
    }
}

fn names_a_listed_disk(rejection: &Rejection, vm: &Vm) -> bool {
    vm.data_disks.iter().filter_map(|entry| entry.disk.as_ref()).any(|disk| rejection.names(disk))
}

fn blocked(plan: &Plan, cause: &dyn std::fmt::Display) -> Outcome {
    let names: Vec<_> = plan.changes.iter().map(|change| change.disk.name.as_str()).collect();
    Outcome::Refused(Failure::new(format!(
        "Azure refuses the VM's updates because it lists deleted disks ({}); remove those entries \
         from the VM by hand, since Berth's attempt failed: {cause}",
        names.join(", ")
    )))
}

fn failed_cleanup(plan: &Plan, cause: &dyn std::fmt::Display) -> Vec<(DiskId, Outcome)> {
    let failure = Failure::new(format!("a failed update left the disk in the VM's model: {cause}"));
    let outcome = |disk: &DiskId| (disk.clone(), Outcome::Unknown(failure.clone()));
    plan.carried.iter().map(outcome).collect()
}
