//! Every decision: pure functions from the facts to what happens next for a pair or a node.

mod aliases;
mod decision;
mod delegated;
mod device_names;
mod devices;
mod exclusion;
mod forgotten;
mod limits;
mod node;
mod pacing;
mod permit;
mod reads;
mod reason;
mod record;
mod related;
mod requests;
mod served;
mod view;

use std::time::Duration;

pub(crate) use self::decision::{Decision, Step};
pub(crate) use self::node::{machine_behind, pairs_on, plan_node};
pub(crate) use self::permit::DetachPermit;
pub(crate) use self::reason::Reason;
pub(crate) use self::view::View;
use crate::clock::Clock;
use crate::model::{Direction, Wait};
use crate::pair::{Blocker, Entry, Goal};

/// Whatever a pair waits for, it is planned again after this long. That bounds the harm if the end
/// of its wait should go unnoticed.
const LONGEST_WAIT_UNSEEN: Duration = Duration::from_secs(30 * 60);

/// A step, or why there is none. This lets the rules be written as a list of `?`.
type Next = Result<Step, Reason>;

/// The engine carries the decision out as it is.
pub(crate) fn plan(view: View<'_>, clock: &Clock) -> Decision {
    let view = &view.timed_by(clock);
    let frozen = why_frozen(view);
    let (step, entry) = next_step(view);
    let (step, entry) = match (frozen.clone(), step) {
        (None, Step::Rest) => {
            (held_by_stock_controller(view).map_or(Step::Rest, Step::from), entry)
        }
        (None, step) => (step, entry),
        (Some(_), Step::Forget) => (Step::Forget, Entry::Leave),
        (Some(_), Step::Rest | Step::Annotate(_)) => (Step::Rest, Entry::Leave),
        (Some(why), _) => (why.into(), Entry::Leave),
    };
    let (step, blocker) = pacing::hold_back(view, step);
    let blocker = blocker.or_else(|| blocker_of(&step));
    let reads = reads::needed(view, &step, frozen.is_some());
    if let Step::Wait(_) = step {
        clock.before(view.world.now + LONGEST_WAIT_UNSEEN);
    }
    Decision {
        goal: goal(view, &step),
        step,
        entry,
        reads,
        blocker,
        wake_at: clock.next_deadline(),
    }
}

fn next_step(view: &View<'_>) -> (Step, Entry) {
    let (next, entry) = match view.serving_cloud() {
        Some(cloud) => (served::next(view, cloud), served::entry(view)),
        None if view.is_only_monitored() => (monitor(view), Entry::Leave),
        None => (delegated::next(view), delegated::entry(view)),
    };
    let write = &view.pair.write;
    let step = if write.in_flight().is_some() || view.before(write.retry_at()) {
        write.wait().into()
    } else if write.is_idle() {
        next.unwrap_or_else(Step::Wait)
    } else {
        Step::Read
    };
    (step, entry)
}

fn monitor(view: &View<'_>) -> Next {
    match view.drift() {
        Some(drift) => Err(Wait::Disagreement(drift).into()),
        None => delegated::left_to_others(view),
    }
}

/// The stock controller waits for the unmount, and tells nobody.
fn held_by_stock_controller(view: &View<'_>) -> Option<Wait> {
    let is_held = view.is_abandoned() && view.node.is_some() && view.is_in_use();
    view.stopped(view.pair.machine().filter(|_| is_held)?).err().map(Wait::StillMounted)
}

/// Why nothing about this pair may be changed.
fn why_frozen(view: &View<'_>) -> Option<Wait> {
    let world = view.world;
    let attachment_fault =
        view.pair.attachment_name().and_then(|name| world.attachments.fault(name));
    if !world.duties.attaches {
        None
    } else if let Some(fault) = attachment_fault.or(world.nodes.fault(&view.key.node)) {
        Some(Wait::Unreadable(fault.clone()))
    } else if view.is_paused() {
        Some(Wait::Paused)
    } else {
        (world.duties.controls && view.node.is_some_and(|node| !node.managed))
            .then_some(Wait::NodeUnmanaged)
    }
}

fn goal(view: &View<'_>, step: &Step) -> Goal {
    if matches!(step, Step::Rest | Step::Forget | Step::Annotate(_)) {
        Goal::Reached
    } else if matches!(step.wait(), Some(Wait::StillMounted(_))) && view.is_abandoned() {
        Goal::Unmount
    } else if view.direction() == Direction::Attach
        || (view.attachment.is_none() && view.pods_want())
    {
        Goal::Attach
    } else {
        Goal::Detach
    }
}

fn blocker_of(step: &Step) -> Option<Blocker> {
    match step.wait()? {
        Wait::HeldByNode(_) | Wait::OnFormerMachine(..) => Some(Blocker::OtherPair),
        Wait::HeldElsewhere(_) => Some(Blocker::OtherMachine),
        Wait::DeviceContested(_) => Some(Blocker::Device),
        _ => None,
    }
}
