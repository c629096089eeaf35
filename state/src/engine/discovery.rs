//! Makes pairs for what the API objects name, and takes over what another process left of them.

use std::sync::Arc;

use super::queue::WorkQueue;
use super::{findings, refresh};
use crate::model::{
    Attachment, AttachmentName, NodeName, PairKey, PersistentVolume, Source, Time, Volume,
    VolumeName,
};
use crate::plan::View;
use crate::world::World;

pub(super) fn ensure_wanted_pair(world: &mut World, queue: &mut WorkQueue, key: &PairKey) {
    if !world.desired.wants(key).is_empty() {
        ensure_pair(world, queue, key);
    }
}

/// Every entry of `volumesAttached` is Berth's to keep or remove, so each needs a pair.
pub(super) fn adopt_listed(world: &mut World, queue: &mut WorkQueue, name: &NodeName) {
    let node = world.nodes.get(name).filter(|node| node.managed && world.duties.controls);
    let volumes: Vec<_> = node.into_iter().flat_map(|node| node.attached.keys().cloned()).collect();
    for volume in volumes {
        ensure_pair(world, queue, &PairKey { node: name.clone(), volume });
    }
}

/// Finds the pair of a VolumeAttachment. Rule 8: a handle counts only if it hashes to the name.
pub(super) fn identify_attachment(world: &mut World, queue: &mut WorkQueue, name: &AttachmentName) {
    let attachment =
        world.attachments.get(name).filter(|_| world.pairs.of_attachment(name).is_none());
    let Some(Attachment { driver, node, source, record, .. }) = attachment else { return };
    let volume = match source {
        Source::Pv(pv) => world.desired.pvs().get(pv).and_then(PersistentVolume::volume),
        Source::Inline(volume) => Some(volume),
    };
    let current = volume.and_then(|volume| volume.csi.as_ref()).map(|csi| &csi.handle);
    // The handle of an in-tree volume changes with its labels. The Node still has the old one.
    let status = world.nodes.get(node).filter(|_| current.is_some()).into_iter();
    let former = status
        .flat_map(|it| it.attached.keys().chain(&it.in_use))
        .filter_map(|it| Some(it.as_csi()?.1));
    let handle = (record.iter().map(|it| &it.handle).chain(current).cloned().chain(former))
        .find(|handle| AttachmentName::of(handle, driver, node) == *name);
    match handle
        .map(|handle| PairKey { node: node.clone(), volume: VolumeName::csi(driver, &handle) })
    {
        Some(key) => ensure_pair(world, queue, &key),
        None => drop(world.attachments.set_unidentified(name, true)),
    }
}

fn ensure_pair(world: &mut World, queue: &mut WorkQueue, key: &PairKey) {
    if world.pairs.get(key).is_some() {
        return;
    }
    let wanted = world.desired.wants(key).first().map(|want| want.volume.clone());
    let volume = wanted.unwrap_or_else(|| Arc::new(Volume::named(key.volume.clone())));
    if let Some(name) = world.pairs.insert(key, volume.clone(), &world.clouds, world.now) {
        world.attachments.set_unidentified(&name, false);
    }
    take_over(world, key);
    restore_dead_mount(world, queue, key);
    queue.add_pairs([key]);

    // A VolumeAttachment on another node may turn out to be this volume's, and then it holds the disk.
    let Some(csi) = &volume.csi else { return };
    let others = world
        .attachments
        .unidentified()
        .filter(|(name, it)| AttachmentName::of(&csi.handle, &csi.driver, &it.node) == **name);
    for node in others.map(|(_, it)| it.node.clone()).collect::<Vec<_>>() {
        ensure_pair(world, queue, &PairKey { node, volume: key.volume.clone() });
    }
}

pub(super) fn take_over(world: &mut World, key: &PairKey) {
    let Some(view) = View::new(world, key) else { return };
    let (found, disk, now) = (view.inherited(), view.pair.named_disk().clone(), world.now);
    world.pairs.update(key, |pair| pair.on_takeover(&found, now));
    if let Some(record) = &found.record {
        world.limits.repairs.restore(&disk, &record.repairs, now);
    }
    // Another pair of the disk may be planned first, and must see which machine this one is on.
    refresh::binding(world, key);
}

/// Only for a VolumeAttachment that is new to this process. Later on, its record may still tell of a
/// mount that this process has seen end.
pub(super) fn restore_dead_mount(world: &mut World, queue: &mut WorkQueue, key: &PairKey) {
    let view = View::new(world, key).filter(|it| it.duties().attaches);
    let stored =
        view.and_then(|it| Some((it.attachment?.status.clone(), it.valid_record()?.clone())));
    let Some((status, record)) = stored else { return };
    let node = world.nodes.get(&key.node);
    let boot = node.and_then(|node| node.boot_id.as_ref());
    // A repair shows in the status first, and its process may have ended before the record.
    let is_unrecorded = |started: Time| {
        let is_counted = record.repairs.last().is_some_and(|at| *at >= started.unix_seconds());
        !is_counted && !record.repair_held && record.boot.as_ref() == boot
    };
    if !record.restart_pods.is_empty() {
        let state = world.node_states.entry(&key.node);
        state.dead_mounts.restore(&key.volume, &record.restart_pods, boot);
        state.review_dead_mounts(node, None);
    } else if status.repair_started().is_some_and(is_unrecorded)
        && View::new(world, key).is_some_and(|it| it.cloud().is_none() || it.knows_machine())
    {
        findings::suspect_dead_mount(world, queue, key, None);
    }
}
