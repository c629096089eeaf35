//! Brings the facts that follow from other facts, or from the time, up to date ahead of a plan.

use std::sync::Arc;

use crate::clock::Clock;
use crate::model::{Drift, Measurement, NEW_NODE_PROBATION, PairKey, Source, Volume};
use crate::pair::Timeout;
use crate::plan::View;
use crate::report::Reporter;
use crate::world::World;

/// Each step sees what the one before has changed. `None` means that there is no such pair.
pub(super) fn pair(
    world: &mut World,
    reporter: &mut Reporter,
    key: &PairKey,
    clock: &Clock,
) -> Option<()> {
    let (volume, source) = volume_and_source(&View::new(world, key)?);
    world.pairs.update(key, |pair| {
        pair.set_source(volume, source);
        pair.write.on_time(clock);
    });
    binding(world, key);
    kubelet(world, key, clock);
    dead_mount(world, key);
    desire(world, key);
    timeout(world, key, clock);
    replaced_machine(world, reporter, key);
    repair(world, reporter, key, clock);
    Some(())
}

/// Rule 8: a PersistentVolume goes before a pod's inline volume.
fn volume_and_source(view: &View<'_>) -> (Arc<Volume>, Option<Source>) {
    let (pvs, name) = (view.world.desired.pvs(), &view.key.volume);
    let want = view.wants.iter().find(|want| want.source.pv().is_some()).or(view.wants.first());
    let from_pv = pvs
        .of_disk(view.pair.named_disk())
        .find_map(|pv| Some((pvs.get(pv)?.volume().filter(|it| it.name == *name)?, pv)));
    let stored = view.attachment.map(|it| &it.source);
    let volume = match (want, from_pv, stored) {
        (Some(want), ..) if want.source.pv().is_some() => &want.volume,
        (_, Some((volume, _)), _) => volume,
        (Some(want), ..) => &want.volume,
        (_, _, Some(Source::Inline(volume))) if volume.name == *name => volume,
        _ => view.pair.volume(),
    };
    let source = stored.or(want.map(|it| &it.source)).or(view.pair.source()).cloned();
    (volume.clone(), source.or_else(|| from_pv.map(|(_, pv)| Source::Pv(pv.clone()))))
}

pub(super) fn binding(world: &mut World, key: &PairKey) -> Option<()> {
    let view = View::new(world, key).filter(|it| it.pair.cloud.call().is_none())?;
    let stored = view.stored_binding().filter(|it| view.pair.binding() != Some(it))?;
    world.pairs.update(key, |pair| pair.on_machine_stored(&stored.machine, world.now));
    world.pairs.bind(key, Some(stored), &world.clouds);
    Some(())
}

/// Rule 1: a Node that was recreated, or has booted, is no evidence that the old machine unmounted.
/// Its report counts for a disk that is not there yet, or once it has been Ready on the same machine
/// for a while.
fn kubelet(world: &mut World, key: &PairKey, clock: &Clock) -> Option<()> {
    let view = View::new(world, key)?;
    // Once the Node is deleted, nothing else would say that its last report was another machine's.
    if view.knows_machine() && view.other_machine().is_some() && view.pair.may_hold() {
        world.pairs.update(key, |pair| pair.mount.set_reporter(None));
        return Some(());
    }
    let kubelet = view.kubelet().filter(|it| !view.pair.mount.is_reported_by(it))?;
    let is_named = view.target().is_ok();
    // Without a provider there is no machine to tell apart from the node's name.
    let is_same_machine = view.cloud().is_none() || (is_named && view.other_machine().is_none());
    let ready_since =
        view.node_state.and_then(|it| it.history.ready_since()).filter(|_| is_same_machine);
    if !view.pair.may_hold() {
        world.pairs.update(key, |pair| pair.mount.on_first_kubelet(kubelet));
    } else if !clock.before(ready_since? + NEW_NODE_PROBATION) {
        world.pairs.update(key, |pair| pair.mount.set_reporter(Some(kubelet)));
    }
    Some(())
}

/// For an unmount that no event showed, because it came before this process or its list.
fn dead_mount(world: &mut World, key: &PairKey) -> Option<()> {
    View::new(world, key).filter(|it| {
        // In the middle of a repair, a kubelet that restarts forgets to report the mount.
        let is_reliable = it.pair.cloud.device().is_some() || it.is_deleting();
        // While the record names another machine, no report counts as an unmount for the detach.
        let has_left = it.is_deleting() && it.node.is_some_and(|it| it.ready) && !it.is_in_use();
        it.has_dead_mount() && is_reliable && (has_left || !it.may_be_mounted())
    })?;
    world.node_states.entry(&key.node).dead_mounts.on_unmounted(&key.volume);
    Some(())
}

fn desire(world: &mut World, key: &PairKey) -> Option<()> {
    let view = View::new(world, key)?;
    // Rule 6: the timeout for an unmount does not run while a pod may want the volume.
    let is_wanted = view.is_wanted() || (world.duties.controls && view.surely_unwanted().is_err());
    let is_abandoned = view.is_abandoned();
    world.pairs.update(key, |pair| {
        pair.mount.set_wanted(is_wanted, world.now);
        pair.work.set_abandoned(is_abandoned, world.now);
    });
    Some(())
}

fn timeout(world: &mut World, key: &PairKey, clock: &Clock) -> Option<()> {
    let view = View::new(world, key)?.timed_by(clock);
    let timeout = view.timeout();
    if timeout == Timeout::Granted && view.pair.mount.timeout() != timeout {
        world.limits.timeouts.admit(&key.node, world.now);
    }
    world.pairs.update(key, |pair| pair.mount.set_timeout(timeout));
    Some(())
}

fn replaced_machine(world: &mut World, reporter: &mut Reporter, key: &PairKey) -> Option<()> {
    let view = View::new(world, key)
        .filter(|it| it.serving_cloud().is_some() && it.pair.repair.former_device().is_none())?;
    let (former, published) = (view.former_machine()?.clone(), view.published_device()?);
    reporter.on_drift(&view, Drift::MachineReplaced { former });
    world.pairs.update(key, |pair| {
        pair.repair.on_displaced(published);
        pair.check.suspect();
    });
    Some(())
}

fn repair(world: &mut World, reporter: &mut Reporter, key: &PairKey, clock: &Clock) -> Option<()> {
    let view = Some(View::new(world, key)?.timed_by(clock)).filter(View::may_start_repair)?;
    let (driver, disk) = (view.pair.driver()?.clone(), view.pair.named_disk().clone());
    let times = world.limits.repairs.admit(&disk, world.now);
    world.pairs.update(key, |pair| pair.on_repair_allowed(times));
    reporter.measure(Measurement::Repair { driver, pair: key.clone() });
    Some(())
}
