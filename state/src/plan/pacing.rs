//! Steps that are right, and must wait for their turn.

use super::{DetachPermit, Step, View};
use crate::model::{Direction, Force, Holder, Wait};
use crate::pair::Blocker;

pub(super) fn hold_back(view: &View<'_>, step: Step) -> (Step, Option<Blocker>) {
    let (world, pair) = (view.world, view.pair);
    let place = view.cloud().zip(pair.machine());
    let may_call = || {
        place.is_some_and(|(cloud, machine)| world.calls.may_change(cloud, machine, pair.disk()))
    };
    let may_retry =
        || place.is_some_and(|(cloud, machine)| world.limits.retries.has_room(cloud, machine));
    match step {
        Step::Attach | Step::Detach(_) if !may_call() => {
            (Wait::MachineBusy.into(), Some(Blocker::Call))
        }
        Step::Attach if let Some(cause) = view.last_refusal().filter(|_| !may_retry()) => {
            (cause.clone().into(), Some(Blocker::RetryLimit))
        }
        Step::Annotate(_) if !world.limits.annotations.has_room(world.now) => {
            (Step::Rest, Some(Blocker::AnnotationLimit))
        }
        Step::HandOver if relies_on_old_power_read(view) => {
            (Wait::StillMounted(Holder::Unread).into(), None)
        }
        step => (step, None),
    }
}

/// Rule 2: no provider reads the power again before a handover. The machine may have started and
/// mounted the disk, unless it was asked about after the deletion.
fn relies_on_old_power_read(view: &View<'_>) -> bool {
    let read = view.pair.machine().and_then(|machine| view.world.power.last_read(machine));
    read.zip(view.pair.write.deleting_since()).is_some_and(|(read, deleted)| read.asked < deleted)
        && view.detach_permit() == Ok(DetachPermit::Forced(Force::MachineStopped))
}

impl<'a> View<'a> {
    /// Why the last attach failed, if the next counts against the limit on retries. One whose
    /// outcome is unknown does not, because it may be under way and has to be followed.
    pub(crate) fn last_refusal(&self) -> Option<&'a Wait> {
        let failure = self.pair.cloud.failed(Direction::Attach).filter(|it| it.was_tried)?;
        Some(&failure.cause).filter(|cause| !matches!(cause, Wait::OutcomeUnknown(_)))
    }
}
