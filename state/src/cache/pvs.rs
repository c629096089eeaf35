//! The cache of PersistentVolumes, indexed by their disks.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::store::{Cache, Update};
use crate::clouds::Clouds;
use crate::index::Index;
use crate::model::{Device, DiskId, NamespacedName, PersistentVolume, PvName};

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct PersistentVolumes {
    cache: Cache<PvName, PersistentVolume>,
    by_disk: Index<DiskId, PvName>,
    by_device_name: Index<Device, PvName>,
    /// Those that are paused, or ask for a forced detach.
    overridden: BTreeSet<PvName>,
}

/// A PersistentVolume that changed, with what it named before and what it names now.
pub(crate) struct PvChange {
    pub name: PvName,
    pub disks: [Option<DiskId>; 2],
    pub device_names: [Option<Device>; 2],
}

impl PersistentVolumes {
    pub(super) fn update(
        &mut self,
        update: Update<PvName, PersistentVolume>,
        clouds: &Clouds,
    ) -> Vec<PvChange> {
        let mut changes = Vec::new();
        for delta in self.cache.update(update) {
            let volumes = [delta.old(), self.cache.get(&delta.key)].map(|pv| pv?.volume());
            let disks = volumes.map(|volume| Some(clouds.disk_of(volume?)));
            let device_names = volumes.map(|volume| clouds.device_name(volume?));
            self.by_disk.relink(disks[0].as_ref(), disks[1].as_ref(), &delta.key);
            self.by_device_name.relink(
                device_names[0].as_ref(),
                device_names[1].as_ref(),
                &delta.key,
            );
            if self
                .cache
                .get(&delta.key)
                .is_some_and(|pv| pv.paused || pv.force_detach_from.is_some())
            {
                self.overridden.insert(delta.key.clone());
            } else {
                self.overridden.remove(&delta.key);
            }
            changes.push(PvChange { name: delta.key, disks, device_names });
        }
        changes
    }

    pub(crate) fn of_disk<'a>(
        &'a self,
        disk: &DiskId,
    ) -> impl Iterator<Item = &'a PvName> + use<'a> {
        self.by_disk.get(disk)
    }

    pub(crate) fn with_device_name<'a>(
        &'a self,
        name: &Device,
    ) -> impl Iterator<Item = &'a PvName> + use<'a> {
        self.by_device_name.get(name)
    }

    pub(crate) fn overridden(&self) -> impl Iterator<Item = (&PvName, &PersistentVolume)> {
        self.overridden.iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    pub(super) fn is_bound_to(&self, pv: &PvName, claim: &NamespacedName) -> bool {
        self.get(pv).and_then(|pv| pv.claim.as_ref()).is_some_and(|it| it.name == *claim)
    }
}

impl Deref for PersistentVolumes {
    type Target = Cache<PvName, PersistentVolume>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}
