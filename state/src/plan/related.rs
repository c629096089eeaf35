//! The other pairs, and the PersistentVolumes, that have to do with a pair.

use super::View;
use crate::model::{PairKey, PersistentVolume, PvName};
use crate::pair::Pair;

impl<'a> View<'a> {
    pub(crate) fn same_node(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        self.others(self.world.pairs.on_node(&self.key.node))
    }

    /// The other pairs of this disk, under either of its IDs.
    pub(crate) fn same_disk(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        let (pairs, pair) = (&self.world.pairs, self.pair);
        let by_complete_id = pair.disk_ids().skip(1).flat_map(|disk| pairs.of_disk(disk));
        let only_by_complete_id =
            by_complete_id.filter(|(_, it)| it.named_disk() != pair.named_disk());
        self.others(pairs.of_disk(pair.named_disk()).chain(only_by_complete_id))
    }

    /// The other pairs of this disk that can be in this one's way.
    pub(crate) fn competitors(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        self.same_disk_within(self.is_shared())
    }

    /// The other pairs of this disk on this machine: an alias, or the recovery of a dangling disk.
    pub(crate) fn same_disk_and_machine(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        let machine = self.pair.machine();
        let own_node = self.former_machine().is_none().then_some(&self.key.node);
        self.same_disk_within(self.pair.volume().multi_attach).filter(move |other| {
            match other.pair.machine() {
                // Rule 6: an entry with no VolumeAttachment names no machine, so it may be this one.
                None if other.pair.may_hold() && Some(&other.key.node) == own_node => true,
                theirs => theirs == machine,
            }
        })
    }

    /// The pairs of other disks, on this node or machine, that need this disk's fixed device.
    pub(crate) fn same_device_name(&self) -> Vec<View<'a>> {
        let Some(device) = self.fixed_device() else { return Vec::new() };
        let needs_it = |other: &View<'_>| {
            other.pair.driver() == self.pair.driver()
                && other.pair.disk() != self.pair.disk()
                && other.fixed_device().as_ref() == Some(&device)
        };
        self.others(self.on_node_or_machine()).filter(needs_it).collect()
    }

    /// A shared volume can be on every node, so `only_nearby` keeps to this node and machine.
    fn same_disk_within(&self, only_nearby: bool) -> impl Iterator<Item = View<'a>> + use<'a> {
        let pair = self.pair;
        let nearby = only_nearby.then(|| self.on_node_or_machine()).into_iter().flatten();
        let nearby = nearby
            .filter(|(_, other)| other.disk_ids().any(|id| pair.disk_ids().any(|own| own == id)));
        self.others(nearby).chain((!only_nearby).then(|| self.same_disk()).into_iter().flatten())
    }

    fn on_node_or_machine(&self) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a> {
        let (pairs, node) = (&self.world.pairs, &self.key.node);
        let on_machine = self.pair.machine().into_iter().flat_map(|it| pairs.on_machine(it));
        pairs.on_node(node).chain(on_machine.filter(move |(key, _)| key.node != *node))
    }

    /// The PersistentVolumes of this disk. One that no longer parses counts as it was last read.
    pub(super) fn pvs(&self) -> impl Iterator<Item = &'a PersistentVolume> + use<'a> {
        let pvs = self.world.desired.pvs();
        self.pv_names().filter_map(|name| pvs.get(name))
    }

    pub(crate) fn pv_names(&self) -> impl Iterator<Item = &'a PvName> + use<'a> {
        let pvs = self.world.desired.pvs();
        self.pair
            .disk_ids()
            .flat_map(|disk| pvs.of_disk(disk))
            .chain(self.pvs_by_completed_handle())
    }

    /// Those that mean this disk only once the machine has completed a handle.
    fn pvs_by_completed_handle(&self) -> Vec<&'a PvName> {
        let (clouds, pvs) = (&self.world.clouds, self.world.desired.pvs());
        let Some(device_name) = clouds.device_name(self.pair.volume()) else { return Vec::new() };
        let Ok(binding) = self.binding() else { return Vec::new() };
        let means_this_disk = |name: &&PvName| {
            let Some(volume) = pvs.get(name).and_then(PersistentVolume::volume) else {
                return false;
            };
            let named = clouds.disk_of(volume);
            self.pair.disk_ids().all(|own| *own != named)
                && self.complete(&named, &binding.machine) == self.disk_on(&binding.machine)
        };
        pvs.with_device_name(&device_name).filter(means_this_disk).collect()
    }
}
