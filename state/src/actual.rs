//! Actual state: nodes, VolumeAttachments, and what Berth knows of each pair.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::dead_mount::DeadMount;
use crate::index::Index;
use crate::mirror::Mirror;
use crate::pair::{Binding, Pair, Told, Witness};
use crate::time::Retry;
use crate::*;

#[derive(Default)]
pub(crate) struct Actual {
    pub nodes: Mirror<NodeName, Node>,
    pub csi_nodes: Mirror<NodeName, CsiNode>,
    pub attachments: Mirror<AttachmentName, Attachment>,
    pub attachments_by_node: Index<NodeName, AttachmentName>,
    pub attachments_by_pv: Index<PvName, AttachmentName>,
    /// VolumeAttachments whose volume cannot be told. They are left alone (rule 6).
    pub strays: BTreeSet<AttachmentName>,

    pub records: HashMap<NodeName, NodeRecord>,
    pub nodes_by_machine: Index<MachineId, NodeName>,
    pub pairs_by_common_name: Index<Device, PairKey>,
    /// Until then, a `volumesAttached` that the last leader sent may land on any Node.
    pub inherited_lists_land_until: Time,

    pairs: HashMap<PairKey, Box<Pair>>,
    pairs_by_node: Index<NodeName, PairKey>,
    pairs_by_disk: Index<DiskId, PairKey>,
    pairs_by_machine: Index<MachineId, PairKey>,
    /// Pairs that wait for another holder of their disk.
    held_back: Index<DiskId, PairKey>,
    pair_by_attachment: HashMap<AttachmentName, PairKey>,
}

/// What is per node. It outlives the Node for as long as a pair needs it.
#[derive(Default)]
pub(crate) struct NodeRecord {
    /// The machine behind the node, for each driver that has a provider and is in its CSINode.
    pub machines: BTreeMap<DriverName, Result<Binding, Unserved>>,
    pub ready_since: Option<Time>,
    pub unready_since: Option<Time>,
    /// When a new boot was last seen. It may be another machine's, whose plugin has yet to say so.
    pub rebooted_at: Option<Time>,
    /// The boot that this name had last, also under an earlier Node.
    pub boot: Option<BootId>,
    /// When a watch that was in contact showed that change.
    pub booted_at: Option<Time>,
    pub dead_mounts: BTreeMap<VolumeName, DeadMount>,
    /// The last `volumesInUse` of a deleted Node, if its deletion was seen.
    pub last_in_use: Option<(Witness, BTreeSet<VolumeName>)>,

    pub request: Option<NodePending>,
    pub retry: Retry,
    pub failure: Option<Failure>,
    /// Lists that were sent and not confirmed may be stored. `Some` holds all that they name.
    pub maybe_listed: Option<BTreeSet<VolumeName>>,
    /// Entries of failed writes, which may land until then, even over a later list. Each stays
    /// until a list that was sent after its time is confirmed.
    pub listed_late: BTreeMap<VolumeName, Time>,
    /// Until then, the last list that failed may land.
    pub list_may_land_until: Time,
    /// When the newest answered request was sent: the cached Node is no older than that.
    pub fresh_as_of: Time,
    pub read_wanted: bool,

    pub fence_held: bool,
    pub told: Told,
}

pub(crate) struct NodePending {
    pub request: NodeRequest,
    pub about: Option<Uid>,
    pub sent: Time,
    /// Whether an earlier list was unconfirmed when it was sent.
    pub was_in_doubt: bool,
}

impl Actual {
    pub(crate) fn is_synced(&self) -> bool {
        self.nodes.is_synced() && self.csi_nodes.is_synced() && self.attachments.is_synced()
    }

    pub(crate) fn pair(&self, key: &PairKey) -> Option<&Pair> {
        self.pairs.get(key).map(Box::as_ref)
    }

    pub(crate) fn pair_mut(&mut self, key: &PairKey) -> Option<&mut Pair> {
        self.pairs.get_mut(key).map(Box::as_mut)
    }

    /// In no particular order.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&PairKey, &Pair)> {
        self.pairs.iter().map(|(key, pair)| (key, pair.as_ref()))
    }

    pub(crate) fn pairs_on_node<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a> {
        self.with_pairs(self.pairs_by_node.get(node))
    }

    pub(crate) fn pairs_of_disk<'a>(
        &'a self,
        disk: &DiskId,
    ) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a> {
        self.with_pairs(self.pairs_by_disk.get(disk))
    }

    /// The pairs of this pair's disk under either of its IDs, itself included, each once.
    pub(crate) fn pairs_sharing_disk<'a>(
        &'a self,
        pair: &'a Pair,
    ) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a> {
        let by_complete_id = pair.disk_ids().skip(1).flat_map(|disk| self.pairs_of_disk(disk));
        self.pairs_of_disk(&pair.named_disk)
            .chain(by_complete_id.filter(|(_, other)| other.named_disk != pair.named_disk))
    }

    pub(crate) fn pairs_on_machine<'a>(
        &'a self,
        machine: &MachineId,
    ) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a> {
        self.with_pairs(self.pairs_by_machine.get(machine))
    }

    fn with_pairs<'a, I: Iterator<Item = &'a PairKey>>(
        &'a self,
        keys: I,
    ) -> impl Iterator<Item = (&'a PairKey, &'a Pair)> + use<'a, I> {
        keys.filter_map(|key| Some((key, self.pair(key)?)))
    }

    /// In no particular order.
    pub(crate) fn bound_machines(&self) -> impl Iterator<Item = &MachineId> {
        self.pairs_by_machine.keys()
    }

    pub(crate) fn pair_of(&self, attachment: &AttachmentName) -> Option<&PairKey> {
        self.pair_by_attachment.get(attachment)
    }

    pub(crate) fn attachment_of(&self, pair: &Pair) -> Option<&Attachment> {
        self.attachments.get(pair.attachment.as_ref()?)
    }

    pub(crate) fn record_mut(&mut self, node: &NodeName) -> &mut NodeRecord {
        self.records.entry(node.clone()).or_default()
    }

    /// Whether the volume is in the node's `volumesAttached`, or a write may have put it there.
    pub(crate) fn may_be_listed(&self, key: &PairKey) -> bool {
        let Some(node) = self.nodes.get(&key.node) else { return false };
        let record = self.records.get(&key.node);
        let unconfirmed = record.and_then(|record| record.maybe_listed.as_ref());
        node.attached.contains_key(&key.volume)
            || unconfirmed.is_some_and(|names| names.contains(&key.volume))
            || record.is_some_and(|record| record.listed_late.contains_key(&key.volume))
    }

    /// If a list that was sent earlier may land on the Node, or has landed unseen: the time from
    /// which a read tells.
    pub(crate) fn list_unsettled_until(&self, node: &NodeName) -> Option<Time> {
        let record = self.nodes.get(node).and(self.records.get(node))?;
        let until = record.list_may_land_until.max(self.inherited_lists_land_until);
        (record.fresh_as_of < until).then_some(until)
    }

    /// Whether the pair may have an entry in `volumesAttached`, and no VolumeAttachment beside it.
    pub(crate) fn may_be_sole_record(&self, key: &PairKey, pair: &Pair) -> bool {
        let unseen = || pair.attachment.is_none() && self.list_unsettled_until(&key.node).is_some();
        self.attachment_of(pair).is_none() && (self.may_be_listed(key) || unseen())
    }

    pub(crate) fn insert_pair(&mut self, key: &PairKey, pair: Pair) {
        self.pairs_by_node.insert(&key.node, key);
        self.pairs_by_disk.insert(&pair.disk, key);
        if let Some(name) = &pair.attachment {
            self.strays.remove(name);
            self.pair_by_attachment.insert(name.clone(), key.clone());
        }
        self.pairs.insert(key.clone(), Box::new(pair));
    }

    pub(crate) fn set_held_back(&mut self, key: &PairKey, held: bool) {
        for disk in self.pairs.get(key).into_iter().flat_map(|pair| pair.disk_ids()) {
            self.held_back.relink(Some(disk), held.then_some(disk), key);
        }
    }

    pub(crate) fn held_back_from<'a>(
        &'a self,
        pair: &'a Pair,
    ) -> impl Iterator<Item = &'a PairKey> {
        pair.disk_ids().flat_map(|disk| self.held_back.get(disk))
    }

    pub(crate) fn remove_pair(&mut self, key: &PairKey) {
        self.set_held_back(key, false);
        let Some(pair) = self.pairs.remove(key) else { return };
        self.pairs_by_node.remove(&key.node, key);
        pair.disk_ids().for_each(|disk| self.pairs_by_disk.remove(disk, key));
        self.pairs_by_machine.relink(pair.machine(), None, key);
        if let Some(name) = &pair.attachment {
            self.pair_by_attachment.remove(name);
        }
    }

    pub(crate) fn bind(&mut self, key: &PairKey, binding: Option<Binding>, disk: DiskId) {
        self.set_held_back(key, false);
        let Some(pair) = self.pairs.get_mut(key) else { return };
        let machine = binding.as_ref().map(|binding| &binding.machine);
        self.pairs_by_machine.relink(pair.machine(), machine, key);
        let [old, new] = [&pair.disk, &disk].map(|id| (*id != pair.named_disk).then_some(id));
        self.pairs_by_disk.relink(old, new, key);
        (pair.binding, pair.disk) = (binding, disk);
    }
}
