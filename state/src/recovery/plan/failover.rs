//! `--fast-failover`: a silent node whose machine is stopped is tainted, and loses the pods that
//! hold volumes. Rule 11: the silence only prompts the reads, and proves nothing.

use std::time::Duration;

use super::view::{ACT_WITHIN, may_trigger_recovery};
use super::{Planned, Step, View};
use crate::model::{Holder, Power, Time};
use crate::recovery::{CloudMachine, Note, Part, Request, Wait};

/// A power read that took longer may show the machine as it was at its start.
const LONGEST_POWER_READ: Duration = Duration::from_secs(5);

pub(super) fn plan(view: &View<'_>, steps: &mut Vec<Step>) -> Planned {
    let started = view.record().and_then(|record| record.failover.as_ref());
    if must_lift_taint(view) {
        let notes = vec![Note::Untainted(Part::Failover)];
        steps.push(view.write(notes, |record| record.failover = None)?);
        return Ok(());
    }
    // A node with no volume can wait for the ordinary fence, and leave the cap to those that have one.
    let has_volumes = view.attached().any(|volume| may_trigger_recovery(&volume));
    if !view.facts.settings.fast_failover
        || !view.is_silent()
        || !(has_volumes || started.is_some())
    {
        return Ok(());
    }
    // Also on a paused node: a start that goes unseen there would not time the silence anew.
    let machine = view.machine();
    if let Ok(machine) = &machine {
        let last_act = view.record().and_then(|record| record.power_off.as_ref().or(started));
        let since = view.heard_at().max(last_act.map(|act| view.recorded_at(act.at)));
        let deleted_at = || view.world.node_states.get(view.name)?.history.unready_since();
        let since = since.or_else(deleted_at).unwrap_or(view.now());
        steps.push(Step::WatchPower(machine.clone(), since));
    }
    view.may_touch_node()?;
    let machine = machine?;

    let stopped_at = read_as_stopped(view, &machine)?;
    view.may_act()?;
    view.is_machine_certain()?;
    if started.is_none() {
        view.has_fence_room()?;
    }
    let users = view.holders()?;
    let left = users.iter().try_for_each(|user| view.may_move(user));
    let movable: Vec<_> = users.iter().filter(|user| view.may_move(user).is_ok()).collect();

    // A boot or a renewal that this read finds ends the silence, and so this plan.
    let until = stopped_at + ACT_WITHIN;
    if view.now() >= until {
        return Err(Wait::InProgress.into());
    }
    let (pods, _) = view.pods_read(|asked| asked > stopped_at)?;
    let evidence = view.evidence(&machine);
    if started.is_none() && view.node().is_some() {
        let (notes, silence) = (vec![Note::Tainted(evidence)], view.silence(&machine));
        steps.extend([view.write(notes, |it| it.failover = Some(silence))?, Step::CountFence]);
        return Ok(());
    }
    // The engine cannot read the power itself for a volume, or a node, that has no cloud's driver.
    steps.push(Step::TrustStop(until, pods.keys().cloned().collect()));
    view.work.may_send(view.now())?;
    steps.extend((started.is_none() && !movable.is_empty()).then_some(Step::CountFence));
    steps.extend(movable.into_iter().map(|user| {
        let note = Note::ForceDeleted(user.id.clone(), evidence.clone());
        Step::Send(Request::ForceDelete { pod: user.revision(), until }, vec![note])
    }));
    Ok(left?)
}

/// While the taint is on a node that runs, the stock controller waits for no unmount there.
fn must_lift_taint(view: &View<'_>) -> bool {
    let Some(silence) = view.record().and_then(|record| record.failover.as_ref()) else {
        return view.owns_taints() && view.node().is_some_and(|node| node.has_failover_taint);
    };
    !view.facts.settings.fast_failover
        || view.is_heard_since(silence)
        || view.world.power.fresh(&silence.machine, view.now()) == Some(Power::Running)
}

/// Returns when the cloud's answer came.
fn read_as_stopped(view: &View<'_>, machine: &CloudMachine) -> Result<Time, Wait> {
    let read = view.world.power.last_read(&machine.id).ok_or(Wait::NotStopped(Holder::Unread))?;
    view.world.power.stopped(&machine.id, read.answered).map_err(Wait::NotStopped)?;
    let is_after_last_renewal = view.heard_at().is_none_or(|heard_at| heard_at < read.asked);
    if is_after_last_renewal && read.answered <= read.asked + LONGEST_POWER_READ {
        Ok(read.answered)
    } else {
        Err(Wait::NotStopped(Holder::Unread))
    }
}
