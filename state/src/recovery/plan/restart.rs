//! `--restart-broken-pods`. Kubelet gives a dead mount to the next pod that wants the volume, so a
//! taint keeps new pods away until the old ones have gone and the volume has left the node.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pods::User;
use super::view::ACT_WITHIN;
use super::{Halt, Planned, Step, View};
use crate::model::{Uid, VolumeName};
use crate::plan::View as PairView;
use crate::recovery::{Note, Part, Request, Restart, Wait};

/// An unmount can hang, and the node must not stay tainted for that.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10 * 60);

type Restarts = BTreeMap<VolumeName, Restart>;

pub(super) fn plan(view: &View<'_>, steps: &mut Vec<Step>) -> Planned {
    let Some(node) = view.node() else { return Ok(()) };
    let recorded = view.record().and_then(|record| record.restart.as_ref());
    let is_on = view.facts.settings.restart_broken_pods;
    // A person may have removed the taint, or the record.
    let is_whole = recorded.is_some() == node.has_restart_taint;
    if view.owns_taints() && (!is_whole || (!is_on && recorded.is_some())) {
        return lift_taint(view, Vec::new(), steps);
    }
    if !is_on {
        return Ok(());
    }
    let Some(recorded) = recorded else { return start(view, &Restarts::new(), steps) };

    let mut open = recorded.clone();
    open.retain(|volume, restart| !view.has_left(volume, restart));
    let waiting = open.len();
    open.retain(|_, restart| view.now() < view.recorded_at(restart.at) + GIVE_UP_AFTER);
    let notes = Vec::from_iter((open.len() < waiting).then_some(Note::RestartTimedOut));
    let wrong = view.pairs().find(PairView::publishes_wrong_device);
    if open.is_empty() && wrong.is_none() {
        return lift_taint(view, notes, steps);
    }
    if open != *recorded {
        steps.push(view.write(notes, |record| record.restart = Some(open))?);
        return Ok(());
    }
    delete_pods(view, &open, steps)?;
    let started = start(view, &open, steps);
    match wrong.filter(|volume| !open.contains_key(&volume.key.volume)) {
        Some(volume) if !matches!(started, Err(Halt::Read(_))) => {
            Err(Wait::WrongDevice(volume.pair.title()).into())
        }
        _ => started.and(Err(Wait::Unmounting.into())),
    }
}

fn lift_taint(view: &View<'_>, mut notes: Vec<Note>, steps: &mut Vec<Step>) -> Planned {
    notes.push(Note::Untainted(Part::Restart));
    steps.push(view.write(notes, |record| record.restart = None)?);
    Ok(())
}

/// Records the broken volumes whose pods may be restarted, and taints the node with that.
fn start<'a>(view: &View<'a>, open: &Restarts, steps: &mut Vec<Step>) -> Planned {
    let broken: Vec<_> = view.broken().filter(|it| !open.contains_key(&it.key.volume)).collect();
    if broken.is_empty() {
        return Ok(());
    }
    may_restart_on_node(view)?;
    if view.facts.restarted_nodes.full_until(view.name, view.now()).is_some() {
        return Err(Wait::ForcedLimit.into());
    }
    let (mut restarts, mut chosen, mut held) = (open.clone(), Vec::new(), Ok(()));
    for volume in broken {
        match restart_of(view, &volume, &restarts) {
            Ok(restart) => {
                restarts.insert(volume.key.volume.clone(), restart);
                chosen.push(volume);
            }
            // A pod may have two of these volumes, so they start together.
            Err(halt @ (Halt::Read(_) | Halt::Wait(Wait::InProgress))) => return Err(halt),
            Err(halt) => held = held.and(Err(halt)),
        }
    }
    if !chosen.is_empty() {
        view.pods_read(view.is_within(ACT_WITHIN))?;
        let notes = vec![Note::RestartStarted(chosen.iter().map(|it| it.pair.title()).collect())];
        let disks = chosen.iter().map(|it| it.pair.named_disk().clone()).collect();
        let write = view.write(notes, |record| record.restart = Some(restarts))?;
        steps.extend([write, Step::CountRestart(disks)]);
    }
    held
}

fn may_restart_on_node(view: &View<'_>) -> Result<(), Wait> {
    view.may_act()?;
    let is_ready = view.world.nodes.get(view.name).is_some_and(|node| node.ready);
    if is_ready { Ok(()) } else { Err(Wait::NodeNotReady) }
}

/// A replacement starts only with all its disks.
fn can_be_replaced<'a>(view: &View<'a>, users: &[User<'a>]) -> Planned {
    users.iter().try_for_each(|user| view.may_restart(user))?;
    let mut needed = users.iter().flat_map(|user| &user.volumes);
    needed.try_for_each(|volume| view.is_there_for_a_new_pod(volume))
}

/// Rule 12.
fn restart_of<'a>(view: &View<'a>, volume: &PairView<'a>, on_node: &Restarts) -> Planned<Restart> {
    let full_until = view.facts.restarted_disks.full_until(volume.pair.named_disk());
    if full_until.is_some_and(|until| view.now() < until) {
        return Err(Wait::RepairLimit(volume.pair.title()).into());
    }
    view.is_available(volume)?;
    let users = view.users_to_restart([*volume].into_iter())?;
    can_be_replaced(view, &users)?;

    let elsewhere = view.facts.other_records(view.name).flat_map(|(_, record)| record.restarts());
    let busy: Vec<_> = elsewhere.chain(on_node).flat_map(|(_, restart)| &restart.pods).collect();
    let has_busy_owner = |user: &&User<'_>| {
        busy.iter().any(|(pod, owner)| **pod != user.id.uid && Some(*owner) == user.owner())
    };
    if let Some(user) = users.iter().find(has_busy_owner) {
        return Err(Wait::OwnerBusy(user.id.name.clone()).into());
    }
    let pods: BTreeMap<Uid, Uid> = users
        .iter()
        .filter_map(|user| Some((user.id.uid.clone(), user.owner()?.clone())))
        .collect();
    if pods.is_empty() {
        return Err(Wait::Unmounting.into());
    }
    let attachment = volume.revision().map(|revision| revision.uid.clone());
    Ok(Restart { at: view.now().unix_seconds(), attachment, pods })
}

/// Also those that the scheduler placed just ahead of the taint. One pod that stays keeps the mount,
/// so then none is deleted.
fn delete_pods(view: &View<'_>, open: &Restarts, steps: &mut Vec<Step>) -> Planned {
    let mut users =
        view.users_to_restart(view.pairs().filter(|it| open.contains_key(&it.key.volume)))?;
    users.retain(|user| !user.pod.is_deleting);
    if users.is_empty() {
        return Ok(());
    }
    // The record may be minutes old.
    may_restart_on_node(view)?;
    can_be_replaced(view, &users)?;
    view.pods_read(view.is_within(ACT_WITHIN))?;
    view.work.may_send(view.now())?;
    steps.extend(users.iter().map(|user| {
        Step::Send(Request::Delete(user.revision()), vec![Note::Restarted(user.id.clone())])
    }));
    Ok(())
}
