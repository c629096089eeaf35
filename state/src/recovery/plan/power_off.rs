//! `--power-off-unresponsive-after`. Rule 13: only the odd one out, and only to rescue a pod.
//! Fast failover does the rest once the cloud shows the machine stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use super::pods::User;
use super::view::{ACT_WITHIN, RECHECK_AFTER, may_trigger_recovery};
use super::{Halt, Planned, Step, View};
use crate::model::{NodeName, Power, Time};
use crate::plan::View as PairView;
use crate::recovery::work::PowerOff;
use crate::recovery::{CloudMachine, Node, Note, Part, Request, SHORTEST_SILENCE, Silence, Wait};

/// A request that the cloud did not refuse has taken effect by then, or never will.
const UNKNOWN_FOR: Duration = Duration::from_secs(5 * 60);
const AGAIN_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// The read of the placement lists every Node and PersistentVolume, which can take a while.
const PLACEMENT_HOLDS_FOR: Duration = Duration::from_secs(60);

pub(super) fn plan(view: &View<'_>, steps: &mut Vec<Step>) -> Planned {
    let intent = view.record().and_then(|record| record.power_off.as_ref());
    let is_unsent = matches!(view.work.power_off(), PowerOff::Recorded(own) if Some(own) == intent);
    let allowed = machine_to_stop(view, intent.filter(|_| !is_unsent));

    // An intent that led to no request must not use up the cap.
    let is_pointless = match (view.work.power_off(), &allowed) {
        (PowerOff::Refused(..), _) => true,
        (_, Ok(Some(_)) | Err(Halt::Read(_) | Halt::Wait(Wait::InProgress))) => false,
        _ => is_unsent,
    };
    let is_over = |it| !view.facts.settings.is_on(Part::PowerOff) || view.is_heard_since(it);
    if intent.is_some_and(|intent| is_pointless || is_over(intent)) {
        steps.push(view.write(Vec::new(), |record| record.power_off = None)?);
        return Ok(());
    }

    let Some((machine, until)) = allowed? else { return Ok(()) };
    if is_unsent {
        let notes = vec![Note::PoweredOff(view.evidence(&machine))];
        let may_lose_local_data = view.node().is_some_and(|node| node.may_lose_local_data);
        steps.push(Step::Send(Request::PowerOff { machine, may_lose_local_data, until }, notes));
    } else {
        let intent = view.silence(&machine);
        let write = view.write(Vec::new(), |record| record.power_off = Some(intent.clone()))?;
        steps.extend([write, Step::IntendPowerOff(intent)]);
    }
    Ok(())
}

/// With the time until which the request may be sent. `None` if there is nothing to rescue.
fn machine_to_stop(
    view: &View<'_>,
    earlier: Option<&Silence>,
) -> Planned<Option<(CloudMachine, Time)>> {
    let settings = &view.facts.settings;
    let (Some(node), Some(after)) = (view.node(), settings.power_off_after) else {
        return Ok(None);
    };
    let is_needed = || view.attached().any(|volume| is_held_from_a_pod(&volume));
    if !settings.fast_failover || !view.is_silent() || !is_needed() {
        return Ok(None);
    }
    // Fast failover reads the power, and says so if it cannot.
    let Ok(machine) = view.machine() else { return Ok(None) };
    let Some(read) = view.world.power.last_read(&machine.id) else { return Ok(None) };
    match view.world.power.fresh(&machine.id, read.answered) {
        Some(Power::Running) => {}
        Some(Power::Changing) if earlier.is_some() => return Err(Wait::Stopping.into()),
        _ => return Ok(None),
    }
    is_first_request(view, earlier)?;
    view.may_act()?;
    is_odd_one_out(view, after.max(SHORTEST_SILENCE))?;
    view.is_machine_certain()?;
    is_within_limits(view, node)?;

    let users = view.holders()?;
    users.iter().try_for_each(User::is_not_paused)?;
    let waiting = users.iter().filter(|user| user.volumes.iter().any(is_held_from_a_pod));
    let movable: Vec<_> = waiting.filter(|user| view.may_move(user).is_ok()).collect();
    if movable.is_empty() {
        users.iter().try_for_each(|user| view.may_move(user))?;
        return Ok(None);
    }
    does_more_good_than_harm(view, node, &machine, &movable)?;

    // A renewal or a boot that this read finds ends the silence, and so this plan.
    view.world.power.fresh(&machine.id, view.now()).ok_or(Wait::InProgress)?;
    let (_, asked) = view.pods_read(view.is_within(ACT_WITHIN))?;
    Ok(Some((machine, asked + ACT_WITHIN)))
}

/// A VolumeAttachment that never attached keeps no disk from anybody.
fn is_held_from_a_pod(volume: &PairView<'_>) -> bool {
    let is_attached = volume.is_listed() || volume.attachment.is_some_and(|it| it.status.attached);
    is_attached && volume.pods_want() && may_trigger_recovery(volume)
}

fn is_first_request(view: &View<'_>, earlier: Option<&Silence>) -> Result<(), Wait> {
    match (view.work.power_off(), earlier) {
        (PowerOff::Sent(_), _) => Err(Wait::Stopping),
        (PowerOff::Refused(failure, at), _) if view.now() < *at + AGAIN_AFTER_REFUSAL => {
            Err(Wait::PowerOffRefused(failure.clone()))
        }
        (_, Some(intent)) if view.now() < view.recorded_at(intent.at) + UNKNOWN_FOR => {
            Err(Wait::Stopping)
        }
        _ => Ok(()),
    }
}

fn is_odd_one_out(view: &View<'_>, after: Duration) -> Result<(), Wait> {
    let facts = view.facts;
    let since = facts.has_overview_since.ok_or(match facts.sees_leases() {
        true => Wait::MostNodesSilent,
        false => Wait::WatchLost,
    })?;
    let silent_since = since.max(view.heard_at().unwrap_or(since)).max(view.work.not_running_at());
    if view.clock.before(silent_since + after) { Err(Wait::NotSilentLongEnough) } else { Ok(()) }
}

fn is_within_limits(view: &View<'_>, node: &Node) -> Result<(), Wait> {
    let (facts, settings) = (view.facts, &view.facts.settings);
    // Another installation may no longer be there to end its record.
    let others = facts.other_records(view.name).filter(|(name, record)| {
        record.power_off.is_some()
            && (record.lease == settings.lease || !facts.heartbeats.is_heard(name))
    });
    let powered_off: BTreeSet<_> = others.map(|(name, _)| name).collect();
    let is_control_plane = |name| facts.nodes.get(name).is_some_and(|it| it.is_control_plane);
    if settings.own_node.as_ref() == Some(view.name) {
        return Err(Wait::OwnNode);
    }
    if node.is_control_plane {
        settings.power_off_node_selector.as_ref().ok_or(Wait::NotSelected)?;
        if let Some(other) = powered_off.iter().copied().find(|other| is_control_plane(other)) {
            return Err(Wait::OtherControlPlaneNode(other.clone()));
        }
    }
    if powered_off.len() >= settings.max_powered_off_nodes {
        return Err(Wait::PowerOffLimit(powered_off.into_iter().cloned().collect()));
    }
    view.has_fence_room()
}

fn does_more_good_than_harm(
    view: &View<'_>,
    node: &Node,
    machine: &CloudMachine,
    movable: &[&User<'_>],
) -> Planned {
    if !node.may_lose_local_data {
        let request = || Request::LocalDisks(machine.clone());
        if *view
            .read(
                &view.work.local_disks,
                view.is_within(RECHECK_AFTER + PLACEMENT_HOLDS_FOR),
                request,
            )?
            .0
        {
            return Err(Wait::LocalDisks.into());
        }
    }
    let with_pvs = |user: &&User<'_>| {
        (user.id.clone(), user.volumes.iter().filter_map(|it| it.pair.pv().cloned()).collect())
    };
    let request = || Request::Placement(movable.iter().map(with_pvs).collect());
    let (placement, _) =
        view.read(&view.work.placement, view.is_within(PLACEMENT_HOLDS_FOR), request)?;
    if !placement.is_selected {
        return Err(Wait::NotSelected.into());
    }
    if let Some(pv) = placement.local_volume.as_ref().filter(|_| !node.may_lose_local_data) {
        return Err(Wait::LocalVolume(pv.clone()).into());
    }
    let can_go = |user: &&User<'_>| {
        let mut others = placement.other_nodes.get(&user.id.uid).into_iter().flatten();
        others.any(|other| can_take(view, other, user))
    };
    if movable.iter().any(can_go) { Ok(()) } else { Err(Wait::NowhereToGo.into()) }
}

fn can_take(view: &View<'_>, other: &NodeName, user: &User<'_>) -> bool {
    let has_driver =
        |driver| view.world.csi_nodes.get(other).is_some_and(|it| it.ids.contains_key(driver));
    view.facts.heartbeats.is_heard(other)
        && user.volumes.iter().filter_map(|volume| volume.pair.driver()).all(has_driver)
}
