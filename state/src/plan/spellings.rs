//! The PersistentVolumes of a disk, whether their handles are complete or leave a part open.

use super::View;
use crate::*;

impl<'a> View<'a> {
    /// One that no longer parses counts as it was last read.
    pub(crate) fn pvs(&self) -> impl Iterator<Item = &'a PersistentVolume> + use<'a> {
        let pvs = &self.world.desired.pvs;
        self.pv_names().filter_map(|name| pvs.get(name))
    }

    /// Rule 6: one that no longer parses may have lost its annotation, so it forces nothing.
    pub(crate) fn is_forced_by_hand(&self) -> bool {
        let pvs = &self.world.desired.pvs;
        let readable = self.pv_names().filter(|name| pvs.fault(name).is_none());
        let mut from = readable.filter_map(|name| pvs.get(name)?.force_detach_from.as_ref());
        from.any(|node| *node == self.key.node)
    }

    fn pv_names(&self) -> impl Iterator<Item = &'a PvName> + use<'a> {
        let index = &self.world.desired.pvs_by_disk;
        self.pair.disk_ids().flat_map(|disk| index.get(disk)).chain(self.respelt_pvs())
    }

    /// Those that mean this disk only once the machine has completed a handle.
    fn respelt_pvs(&self) -> Vec<&'a PvName> {
        let (world, pair) = (self.world, self.pair);
        let Some(common_name) = world.common_name(&pair.volume) else { return Vec::new() };
        let machine = pair.machine().or_else(|| Some(&self.target().ok()?.machine));
        let Some(machine) = machine else { return Vec::new() };
        let is_respelt = |name: &&PvName| {
            let volume = world.desired.pvs.get(name).and_then(PersistentVolume::volume);
            volume.map(|it| world.disk_of(it)).is_some_and(|named| {
                pair.disk_ids().all(|own| *own != named)
                    && self.complete(&named, machine) == self.disk_on(machine)
            })
        };
        world.desired.pvs_by_common_name.get(&common_name).filter(is_respelt).collect()
    }
}
