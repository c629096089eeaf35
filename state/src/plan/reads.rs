//! The reads that can end a pair's wait.

use std::time::Duration;

use super::decision::Reads;
use super::{Reason, Step, View};
use crate::model::{MachineId, NodeName, Wait};
use crate::pair::{Blocker, DiskState};

/// Each volume that waits for another machine's disk slows the polls of all by this much.
const PER_POLLED_HOLDER: Duration = Duration::from_millis(250);

pub(super) fn needed(view: &View<'_>, step: &Step, is_frozen: bool) -> Reads {
    let power = if is_frozen || !view.knows_machine() { Vec::new() } else { power(view, step) };
    Reads { node: node(view, step), power, location: location(view, step) }
}

fn node(view: &View<'_>, step: &Step) -> Option<NodeName> {
    let (Wait::NodeStatus | Wait::ApiFailure(_)) = step.wait()? else { return None };
    let unsettled = view.unsettled_list().or_else(|| view.list_that_delays_deletion());
    let unsettled = unsettled.filter(|(_, until)| !view.before(*until));
    unsettled.map(|(node, _)| node).or_else(|| view.node_to_read()).cloned()
}

/// The machines whose power-off would change the plan.
fn power(view: &View<'_>, step: &Step) -> Vec<MachineId> {
    let bound = || view.pair.machine().cloned().into_iter().collect();
    match step.wait() {
        Some(Wait::StillMounted(_) | Wait::OnFormerMachine(..) | Wait::ForcedLimit) => bound(),
        Some(Wait::HeldElsewhere(holders)) => {
            holders.iter().filter(|it| view.world.node_on(it).is_some()).cloned().collect()
        }
        _ if view.is_abandoned() => bound(),
        _ => Vec::new(),
    }
}

fn location(view: &View<'_>, step: &Step) -> Option<MachineId> {
    let pair = view.pair;
    if !view.knows_machine() && !pair.check.is_suspect() {
        return None;
    }
    let due = if pair.binding().is_some() && waits_for_location(view, step) {
        pair.check.next_read().max(pair.cloud.changed_at()) + poll_delay(view, step)
    } else if pair.binding().is_none() || pair.check.is_suspect() {
        pair.check.next_read().max(pair.cloud.reads_are_current_from(view.cloud()?.pacing))
    } else {
        return None;
    };
    let machine = view.machine_to_ask().filter(|_| view.is_verified())?;
    let is_busy = pair.cloud.call().is_some() || view.world.calls.is_reading(&machine, pair.disk());
    (!is_busy && !view.before(due)).then_some(machine)
}

fn waits_for_location(view: &View<'_>, step: &Step) -> bool {
    let Step::Wait(reason) = step else { return false };
    match reason {
        Reason::Public(Wait::Confirming | Wait::HeldElsewhere(_)) => true,
        // Two pairs that may each have the disk, or the device, would wait for each other.
        Reason::Public(Wait::HeldByNode(_)) | Reason::DeviceNameTaken { .. } => {
            *view.pair.cloud.disk() == DiskState::Unknown
        }
        // The disk may have left, and without verification nothing else would tell.
        Reason::Public(Wait::OnFormerMachine(..)) => view.world.policy.sync_period.is_none(),
        _ => false,
    }
}

fn poll_delay(view: &View<'_>, step: &Step) -> Duration {
    let Some(Wait::HeldElsewhere(_)) = step.wait() else { return Duration::ZERO };
    let is_counted = view.pair.work.blocker() == Some(Blocker::OtherMachine);
    let others = view.world.pairs.polling() - usize::from(is_counted);
    PER_POLLED_HOLDER.saturating_mul(others.try_into().unwrap_or(u32::MAX))
}
