//! What it means for a pair, and for those around it, that the cloud shows where its disk is.

use super::queue::{Item, WorkQueue};
use crate::model::{Device, Force, PairKey, Time, Wait};
use crate::pair::{DiskState, Pair};
use crate::plan::View;
use crate::world::World;

pub(super) fn found_at(world: &mut World, queue: &mut WorkQueue, key: &PairKey, device: Device) {
    let Some(view) = View::new(world, key) else { return };
    let now = world.now;
    // Whoever else claims that device is in doubt.
    let rivals = keys(view.same_node().filter(|other| {
        (other.published_device().as_ref() == Some(&device)
            || other.pair.cloud.device() == Some(&device))
            && other.pair.disk() != view.pair.disk()
            && other.pair.machine() == view.pair.machine()
    }));
    world.pairs.update_all(&rivals, Pair::on_other_disk_at_device);
    queue.add_pairs(&rivals);
    // An alias that was refused need wait no longer for a holder or a slot.
    update_same_disk_and_machine(world, queue, key, |alias| alias.cloud.on_room_freed(now));
    world.pairs.update(key, |pair| pair.on_found(device, now));
}

/// The disk is off its machine, which ends the waits for the disk and for a slot.
pub(super) fn found_absent(world: &mut World, queue: &mut WorkQueue, key: &PairKey) {
    let Some(pair) = world.pairs.get(key) else { return };
    let (was_there, forced) = (*pair.cloud.disk() != DiskState::Absent, pair.work.forced());
    let (disk, deleting_since) = (pair.disk().clone(), pair.write.deleting_since());
    world.pairs.update(key, |pair| pair.cloud.on_absent());
    if !was_there {
        return;
    }
    let failed_for = |pair: &Pair| pair.cloud.last_failure().map(|it| it.cause.clone());
    let for_slot =
        world.pairs.on_node(&key.node).filter(|(_, it)| failed_for(it) == Some(Wait::NodeFull));
    let for_disk = world
        .pairs
        .of_disk(&disk)
        .filter(|(_, it)| matches!(failed_for(it), Some(Wait::HeldElsewhere(_))));
    let waiting: Vec<_> =
        for_slot.chain(for_disk).map(|(it, _)| it.clone()).filter(|it| it != key).collect();
    world.pairs.update_all(&waiting, |pair| pair.cloud.on_room_freed(world.now));
    queue.add_pairs(&waiting);
    // A pod that comes back to the node would be given what is left of the mount. Kubelet has
    // made no new one since the deletion, so a boot after that leaves nothing.
    if forced.is_some_and(|force| force != Force::MachineStopped) {
        suspect_dead_mount(world, queue, key, deleting_since);
    }
}

/// The disk went away or moved. A fresh read of the Node will show whether it was mounted.
pub(super) fn suspect_dead_mount(
    world: &mut World,
    queue: &mut WorkQueue,
    key: &PairKey,
    missing_since: Option<Time>,
) {
    // A detach can take so long that the Node shows the volume in use for the next pod.
    let is_unmounted = world.pairs.get(key).is_some_and(|pair| pair.mount.is_released());
    if let Some(node) = world.nodes.get(&key.node).filter(|_| !is_unmounted) {
        let pods = world.desired.wants(key).iter().map(|want| want.pod.uid.clone()).collect();
        world.node_states.entry(&key.node).dead_mounts.suspect(
            &key.volume,
            node,
            pods,
            missing_since,
            world.now,
        );
        queue.add(Item::Node(key.node.clone()));
    }
}

pub(super) fn update_same_disk_and_machine(
    world: &mut World,
    queue: &mut WorkQueue,
    key: &PairKey,
    change: impl Fn(&mut Pair),
) {
    let others = keys(View::new(world, key).into_iter().flat_map(|it| it.same_disk_and_machine()));
    world.pairs.update_all(&others, change);
    queue.add_pairs(&others);
}

/// Lets go of the views, so that their pairs can be changed.
pub(super) fn keys<'a>(views: impl Iterator<Item = View<'a>>) -> Vec<PairKey> {
    views.map(|view| view.key.clone()).collect()
}
