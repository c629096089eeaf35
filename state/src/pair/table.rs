//! All pairs, with the indexes that find them.

use std::sync::Arc;

use super::{Blocker, Pair};
use crate::clouds::Clouds;
use crate::index::{HashMap, Index};
use crate::machine::Binding;
use crate::model::{AttachmentName, Device, DiskId, MachineId, NodeName, PairKey, Time, Volume};

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Pairs {
    pairs: HashMap<PairKey, Box<Pair>>,
    by_node: Index<NodeName, PairKey>,
    by_disk: Index<DiskId, PairKey>,
    by_machine: Index<MachineId, PairKey>,
    by_device_name: Index<Device, PairKey>,
    by_attachment: HashMap<AttachmentName, PairKey>,
    waiting_for_disk: Index<DiskId, PairKey>,
    /// How many are blocked by [`Blocker::OtherMachine`].
    polling: usize,
}

type Found<'a> = (&'a PairKey, &'a Pair);

impl Pairs {
    pub(crate) fn get(&self, key: &PairKey) -> Option<&Pair> {
        self.pairs.get(key).map(Box::as_ref)
    }

    /// In no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Found<'_>> {
        self.pairs.iter().map(|(key, pair)| (key, pair.as_ref()))
    }

    pub(crate) fn on_node<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = Found<'a>> + use<'a> {
        self.by_node.get(node).filter_map(|key| self.find(key))
    }

    pub(crate) fn of_disk<'a>(
        &'a self,
        disk: &DiskId,
    ) -> impl Iterator<Item = Found<'a>> + use<'a> {
        self.by_disk.get(disk).filter_map(|key| self.find(key))
    }

    pub(crate) fn on_machine<'a>(
        &'a self,
        machine: &MachineId,
    ) -> impl Iterator<Item = Found<'a>> + use<'a> {
        self.by_machine.get(machine).filter_map(|key| self.find(key))
    }

    pub(crate) fn of_attachment(&self, name: &AttachmentName) -> Option<Found<'_>> {
        self.find(self.by_attachment.get(name)?)
    }

    pub(crate) fn with_device_name<'a>(
        &'a self,
        name: &Device,
    ) -> impl Iterator<Item = &'a PairKey> + use<'a> {
        self.by_device_name.get(name)
    }

    pub(crate) fn waiting_for<'a>(&'a self, pair: &'a Pair) -> impl Iterator<Item = &'a PairKey> {
        pair.disk_ids().flat_map(|disk| self.waiting_for_disk.get(disk))
    }

    /// How many pairs poll the machine that holds their disk.
    pub(crate) fn polling(&self) -> usize {
        self.polling
    }

    /// In no particular order.
    pub(crate) fn machines(&self) -> impl Iterator<Item = &MachineId> {
        self.by_machine.keys()
    }

    /// In no particular order.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.by_node.keys()
    }

    fn find<'a>(&'a self, key: &'a PairKey) -> Option<Found<'a>> {
        Some((key, self.get(key)?))
    }

    /// Changes a pair that exists.
    pub(crate) fn update<T: Default>(
        &mut self,
        key: &PairKey,
        change: impl FnOnce(&mut Pair) -> T,
    ) -> T {
        debug_assert!(self.pairs.contains_key(key), "{key} has no pair");
        self.pairs.get_mut(key).map_or_else(T::default, |pair| {
            let result = change(pair);
            pair.assert_invariants();
            result
        })
    }

    pub(crate) fn update_all(&mut self, keys: &[PairKey], change: impl Fn(&mut Pair)) {
        keys.iter().for_each(|key| self.update(key, &change));
    }

    /// Returns the name of the pair's VolumeAttachment.
    pub(crate) fn insert(
        &mut self,
        key: &PairKey,
        volume: Arc<Volume>,
        clouds: &Clouds,
        now: Time,
    ) -> Option<AttachmentName> {
        let disk = clouds.disk_of(&volume);
        let attachment =
            volume.csi.as_ref().map(|csi| AttachmentName::of(&csi.handle, &csi.driver, &key.node));
        self.by_node.insert(&key.node, key);
        self.by_disk.insert(&disk, key);
        self.by_device_name.relink(None, clouds.device_name(&volume).as_ref(), key);
        self.by_attachment.extend(attachment.clone().map(|name| (name, key.clone())));
        let (cloud, check, write, mount, repair, work) = Default::default();
        let (source, binding, named_disk) = (None, None, disk.clone());
        let mut pair = Pair {
            volume,
            source,
            named_disk,
            disk,
            attachment,
            binding,
            cloud,
            check,
            write,
            mount,
            repair,
            work,
        };
        // Rule 7: an earlier pair of this disk may have ended just now.
        pair.cloud.on_other_call_ended(now);
        self.pairs.entry(key.clone()).or_insert(Box::new(pair)).attachment.clone()
    }

    pub(crate) fn remove(&mut self, key: &PairKey, clouds: &Clouds) {
        self.set_blocker(key, None);
        let Some(pair) = self.pairs.remove(key) else { return };
        self.by_node.remove(&key.node, key);
        pair.disk_ids().for_each(|disk| self.by_disk.remove(disk, key));
        self.by_machine.relink(pair.machine(), None, key);
        self.by_device_name.relink(clouds.device_name(&pair.volume).as_ref(), None, key);
        if let Some(name) = &pair.attachment {
            self.by_attachment.remove(name);
        }
    }

    /// Binds a pair to a machine, which also completes the ID of its disk.
    pub(crate) fn bind(&mut self, key: &PairKey, binding: Option<Binding>, clouds: &Clouds) {
        self.set_blocker(key, None);
        let Some(pair) = self.pairs.get_mut(key) else { return };
        let machine = binding.as_ref().map(|binding| &binding.machine);
        let disk = match clouds.of(&pair.volume).zip(machine) {
            Some((cloud, machine)) => cloud.disk_on(&pair.named_disk, machine),
            None => pair.named_disk.clone(),
        };
        self.by_machine.relink(pair.machine(), machine, key);
        let [old, new] = [&pair.disk, &disk].map(|id| (*id != pair.named_disk).then_some(id));
        self.by_disk.relink(old, new, key);
        (pair.binding, pair.disk) = (binding, disk);
    }

    pub(crate) fn set_blocker(&mut self, key: &PairKey, blocker: Option<Blocker>) {
        let Some(pair) = self.pairs.get_mut(key).filter(|it| it.work.blocker() != blocker) else {
            return;
        };
        self.polling -= usize::from(pair.work.blocker() == Some(Blocker::OtherMachine));
        self.polling += usize::from(blocker == Some(Blocker::OtherMachine));
        pair.work.set_blocker(blocker);
        let waits = matches!(blocker, Some(Blocker::OtherPair | Blocker::OtherMachine));
        for disk in pair.disk_ids() {
            self.waiting_for_disk.relink(Some(disk), waits.then_some(disk), key);
        }
    }
}
