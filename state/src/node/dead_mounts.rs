//! Mounts whose disk went away. Kubelet gives such a mount to the next pod that wants the volume,
//! so it ends only when the volume has left `volumesInUse`, or the node has booted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{BootId, Node, Time, Uid, VolumeName};

/// Starts the entry of `restartPods` that names the boot. Readers that look for pods pass over it.
const BOOT_ENTRY: &str = "boot:";
/// A boot triggers a verification. A disk that this one misses was gone before kubelet could mount.
const VERIFIED_AFTER_BOOT: Duration = Duration::from_secs(5);

#[derive(Clone, Default, Hash)]
pub(crate) struct DeadMounts(BTreeMap<VolumeName, DeadMount>);

#[derive(Clone, Hash)]
pub(crate) struct DeadMount {
    boot: Option<BootId>,
    /// Those that wanted the volume when its disk went away.
    pods: BTreeSet<Uid>,
    /// `Some` until a fresh read of the Node has shown that there may be a mount.
    suspicion: Option<Suspicion>,
}

#[derive(Clone, Copy, Hash)]
struct Suspicion {
    noticed: Time,
    /// From then on kubelet could not mount the disk, if it is off the machine.
    missing_since: Option<Time>,
}

impl DeadMount {
    pub(crate) fn is_confirmed(&self) -> bool {
        self.suspicion.is_none()
    }

    /// For the record's `restartPods`.
    pub(crate) fn stored(&self) -> BTreeSet<Uid> {
        let boot = self.boot.as_ref().map_or("", BootId::as_str);
        self.pods.iter().cloned().chain([Uid::new(format!("{BOOT_ENTRY}{boot}"))]).collect()
    }
}

impl DeadMounts {
    pub(crate) fn get(&self, volume: &VolumeName) -> Option<&DeadMount> {
        self.0.get(volume)
    }

    pub(crate) fn need_a_read(&self) -> bool {
        !self.0.values().all(DeadMount::is_confirmed)
    }

    /// The cached Node may be too old to say whether the disk was mounted.
    pub(crate) fn suspect(
        &mut self,
        volume: &VolumeName,
        node: &Node,
        pods: BTreeSet<Uid>,
        missing_since: Option<Time>,
        now: Time,
    ) {
        let suspicion = Some(Suspicion { noticed: now, missing_since });
        self.0.insert(volume.clone(), DeadMount { boot: node.boot_id.clone(), pods, suspicion });
    }

    /// A record that names no boot is taken to be about the present one.
    pub(crate) fn restore(
        &mut self,
        volume: &VolumeName,
        stored: &BTreeSet<Uid>,
        present: Option<&BootId>,
    ) {
        let boot_in = |entry: &Uid| entry.as_str().strip_prefix(BOOT_ENTRY).map(BootId::new);
        let boot = stored.iter().filter_map(boot_in).find(|boot| !boot.as_str().is_empty());
        self.0.entry(volume.clone()).or_insert_with(|| DeadMount {
            boot: boot.or_else(|| present.cloned()),
            pods: stored.iter().filter(|entry| boot_in(entry).is_none()).cloned().collect(),
            suspicion: None,
        });
    }

    pub(crate) fn on_unmounted(&mut self, volume: &VolumeName) {
        self.0.remove(volume);
    }

    pub(super) fn review(
        &mut self,
        node: &Node,
        before: Option<&Node>,
        fresh_as_of: Time,
        booted_at: Option<Time>,
    ) {
        self.0.retain(|volume, mount| {
            let is_in_use = node.in_use.contains(volume);
            let Some(Suspicion { noticed, missing_since }) = mount.suspicion else {
                let has_booted = node.boot_id.is_some() && node.boot_id != mount.boot;
                // A recreated Node starts with an empty list, which tells nothing.
                let was_unmounted =
                    !is_in_use && before.is_some_and(|it| it.in_use.contains(volume));
                return !has_booted && !was_unmounted;
            };
            if fresh_as_of < noticed {
                return true;
            }
            (mount.suspicion, mount.boot) = (None, node.boot_id.clone());
            let since_boot = |(missing, booted)| missing <= booted + VERIFIED_AFTER_BOOT;
            is_in_use && !missing_since.zip(booted_at).is_some_and(since_boot)
        });
    }
}
