//! Turns the disks' next steps into the next update.

use berth_state::{Batch, DiskId, Outcome};

use super::change::{Action, Change};
use super::luns::Luns;
use super::task::{Step, Task, Wish};
use crate::model::Vm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Removes what failed updates left behind. It goes first, since that could fail the rest.
    Clear,
    Work,
    /// This goes last, since any other successful update has the same effect.
    Reapply,
    /// Removes the entries of disks that were deleted, which block every other update.
    Remove,
}

impl Purpose {
    pub(super) fn needs_whole_list(self) -> bool {
        matches!(self, Self::Reapply | Self::Remove)
    }
}

pub(super) struct Plan {
    pub(super) purpose: Purpose,
    /// The disks whose outcome depends on this update.
    pub(super) carried: Vec<DiskId>,
    pub(super) changes: Vec<Change>,
}

/// Takes one step for each task. Gives the outcomes that are known, and the update to send now.
///
/// `limit` is how many disks the VM can hold, once Azure has said so.
pub(super) fn plan(
    steps: Vec<(&Task<'_>, Step)>,
    vm: &Vm,
    batch: &Batch,
    limit: Option<usize>,
) -> (Vec<(DiskId, Outcome)>, Option<Plan>) {
    let [mut clear, mut work, mut reapply] =
        [Purpose::Clear, Purpose::Work, Purpose::Reapply].map(Plan::new);
    let is_work = |step: &Step| matches!(step, Step::Attach(_) | Step::Detach { .. });
    let cohorts = steps.iter().filter(|(_, step)| is_work(step)).map(|(task, _)| task.cohort);
    let first_cohort = cohorts.min();
    let room_is_coming = steps.iter().any(|(task, step)| match step {
        Step::Detach { .. } => Some(task.cohort) == first_cohort,
        step => *step == Step::Clear,
    });
    let mut room = limit.map_or(usize::MAX, |limit| limit.saturating_sub(vm.data_disks.len()));
    let mut luns = Luns::new(vm, batch);
    let mut outcomes = Vec::new();

    for (task, step) in steps {
        match (step, task.wish) {
            (Step::Done(outcome), _) => outcomes.push((task.id().clone(), outcome)),
            (Step::Clear, _) => clear.carry(task, Action::Detach { force: false }),
            (Step::Reapply, _) => reapply.carried.push(task.id().clone()),
            _ if Some(task.cohort) != first_cohort => {}
            (Step::Detach { force }, _) => work.carry(task, Action::Detach { force }),
            (Step::Attach(options), Wish::Attach(attach)) => {
                match luns.take(attach).filter(|_| room > 0) {
                    Some(lun) => {
                        room -= 1;
                        work.carry(task, Action::Attach(lun, options));
                    }
                    None if room_is_coming => {}
                    None => outcomes.push((task.id().clone(), Outcome::NodeFull)),
                }
            }
            _ => {}
        }
    }
    let next = [clear, work, reapply].into_iter().find(|plan| !plan.carried.is_empty());
    (outcomes, next)
}

impl Plan {
    fn new(purpose: Purpose) -> Self {
        Self { purpose, carried: Vec::new(), changes: Vec::new() }
    }

    fn carry(&mut self, task: &Task<'_>, action: Action) {
        self.carried.push(task.id().clone());
        self.changes.push(Change { disk: task.path.clone(), action });
    }
}
