//! The reconciler: one pure function from the facts to a pair's next step, or to the reason why it
//! has none.

mod aliases;
mod clearance;
mod delegated;
mod devices;
mod forgotten;
mod kept;
mod namesakes;
mod served;
mod spellings;
mod view;

use crate::pair::{Binding, Listing, Presence};
use crate::*;

pub(crate) use clearance::Clearance;
pub(crate) use view::View;

pub(crate) struct Plan {
    pub step: Step,
    pub listing: Listing,
    /// Machines whose power-off would change this plan.
    pub watch_power: Vec<MachineId>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// All is as it should be.
    Rest,
    /// Nothing is wanted and nothing is left.
    Forget,
    Wait(Wait),
    Read,
    Create(Source, Option<Binding>),
    Bind(Binding),
    /// Add the record to a working attachment. Nothing waits for it, so it is done at a low rate.
    Annotate(Binding),
    SetStatus(Status),
    Delete(Clearance),
    RemoveFinalizer,
    Attach,
    Detach(Clearance),
    /// The disk stays on the machine for another pair that spells its handle differently.
    Disown,
}

/// A step, or why there is none. Lets the rules be written as a list of `?`.
type Next = Result<Step, Wait>;

pub(crate) fn plan(view: &View<'_>) -> Plan {
    if view.mode() == Mode::Monitor {
        let step = awaiting_request(view).unwrap_or_else(|| monitor(view));
        return Plan { step, listing: Listing::Leave, watch_power: Vec::new() };
    }
    let (next, listing) = match view.serving_cloud() {
        Some(cloud) => (served::next(view, cloud), served::listing(view)),
        None => (delegated::next(view), delegated::listing(view)),
    };
    let step = awaiting_request(view).unwrap_or_else(|| next.unwrap_or_else(Step::Wait));
    match frozen(view) {
        None => {
            let step = match step {
                Step::Rest => stock_hold(view).map_or(Step::Rest, Step::Wait),
                step => step,
            };
            Plan { watch_power: power_to_watch(view, &step), step, listing }
        }
        Some(why) => {
            let step = match step {
                Step::Forget | Step::Rest => step,
                Step::Annotate(_) => Step::Rest,
                _ => Step::Wait(why),
            };
            Plan { step, listing: Listing::Leave, watch_power: Vec::new() }
        }
    }
}

fn awaiting_request(view: &View<'_>) -> Option<Step> {
    let pair = view.pair;
    if pair.request.is_some() || view.now() < pair.request_retry.at {
        return Some(Step::Wait(
            pair.request_failure.clone().map_or(Wait::Writing, Wait::ApiFailure),
        ));
    }
    pair.stale.then_some(Step::Read)
}

/// In `attacher` mode the stock controller waits for the unmount, and tells nobody.
fn stock_hold(view: &View<'_>) -> Option<Wait> {
    let held = view.is_abandoned() && view.node.is_some() && view.is_in_use();
    let machine = view.pair.machine().filter(|_| held)?;
    view.world.power.stopped(machine, view.now()).err().map(Wait::StillMounted)
}

/// Why nothing about this pair may be changed.
fn frozen(view: &View<'_>) -> Option<Wait> {
    let actual = &view.world.actual;
    let attachment_fault =
        view.pair.attachment.as_ref().and_then(|name| actual.attachments.fault(name));
    if let Some(fault) = attachment_fault.or(actual.nodes.fault(&view.key.node)) {
        Some(Wait::Unreadable(fault.clone()))
    } else if view.is_paused() {
        Some(Wait::Paused)
    } else if view.mode() == Mode::Controller && view.node.is_some_and(|node| !node.managed) {
        Some(Wait::NodeUnmanaged)
    } else {
        None
    }
}

fn power_to_watch(view: &View<'_>, step: &Step) -> Vec<MachineId> {
    let bound = || view.pair.machine().cloned().into_iter().collect();
    match step {
        Step::Wait(Wait::StillMounted(_) | Wait::OnFormerMachine(..) | Wait::ForcedLimit) => {
            bound()
        }
        Step::Wait(Wait::HeldElsewhere(holders)) => {
            let ours = holders.iter().filter(|holder| view.node_on(holder).is_some());
            ours.cloned().collect()
        }
        _ if view.is_abandoned() => bound(),
        _ => Vec::new(),
    }
}

/// Only finished attachments are judged, so the stock programs' work in flight is never reported.
fn monitor(view: &View<'_>) -> Step {
    let Some(attachment) = view.attachment else {
        return if view.wants.is_empty() { Step::Forget } else { Step::Rest };
    };
    if !attachment.status.attached || attachment.deleted.is_some() {
        return Step::Rest;
    }
    let drift = match (view.former_machine(), &view.pair.presence, view.shown()) {
        (Some(former), ..) => Drift::MachineReplaced { former: former.clone() },
        (_, Presence::Absent, _) => Drift::NotAttached,
        (_, Presence::Present(actual), Some(published)) if *actual != published => {
            Drift::Moved { published, actual: actual.clone() }
        }
        _ => return Step::Rest,
    };
    Step::Wait(drift.into())
}
