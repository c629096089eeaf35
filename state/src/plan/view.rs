//! One pair with the objects around it, and the questions that every rule asks of them.

use crate::actual::NodeRecord;
use crate::dead_mount::DeadMount;
use crate::desired::Want;
use crate::pair::{Binding, Listing, Pair, Witness};
use crate::world::World;
use crate::*;

pub(crate) struct View<'a> {
    pub world: &'a World,
    pub key: &'a PairKey,
    pub pair: &'a Pair,
    pub attachment: Option<&'a Attachment>,
    pub node: Option<&'a Node>,
    pub record: Option<&'a NodeRecord>,
    pub wants: &'a [Want],
}

impl<'a> View<'a> {
    pub(crate) fn new(world: &'a World, key: &'a PairKey) -> Option<Self> {
        let pair = world.actual.pair(key)?;
        Some(Self {
            world,
            key,
            pair,
            attachment: world.actual.attachment_of(pair),
            node: world.actual.nodes.get(&key.node),
            record: world.actual.records.get(&key.node),
            wants: world.desired.wants(key),
        })
    }

    pub(crate) fn now(&self) -> Time {
        self.world.now
    }

    pub(crate) fn mode(&self) -> Mode {
        self.world.policy.mode
    }

    pub(crate) fn cloud(&self) -> Option<&'a dyn Dialect> {
        self.world.cloud_of(&self.pair.volume).map(AsRef::as_ref)
    }

    /// The disk that this volume's handle means on a machine.
    pub(crate) fn disk_on(&self, machine: &MachineId) -> DiskId {
        self.complete(&self.pair.named_disk, machine)
    }

    pub(super) fn complete(&self, disk: &DiskId, machine: &MachineId) -> DiskId {
        self.cloud().map_or_else(|| disk.clone(), |cloud| cloud.disk_on(disk, machine))
    }

    /// The cloud, if Berth itself attaches this volume.
    pub(crate) fn serving_cloud(&self) -> Option<&'a dyn Dialect> {
        let driver = self.pair.volume.driver()?;
        self.cloud().filter(|_| self.world.serves(driver))
    }

    /// Whether the cloud's word is held against this pair. `monitor` judges only finished work.
    pub(crate) fn is_verified(&self) -> bool {
        let parses = |(csi, cloud): (&Csi, &dyn Dialect)| {
            self.world.verifies(&csi.driver) && cloud.disk(&csi.handle).is_ok()
        };
        let finished = self.attachment.is_some_and(|attachment| attachment.status.attached)
            && !self.is_deleting();
        self.pair.volume.csi.as_ref().zip(self.cloud()).is_some_and(parses)
            && (finished || self.mode() != Mode::Monitor)
    }

    pub(crate) fn pods_want(&self) -> bool {
        !self.wants.is_empty() && self.world.desired.attach_required(&self.pair.volume)
    }

    /// Whether the mode's source of desire asks for this attachment.
    pub(crate) fn is_wanted(&self) -> bool {
        match self.mode() {
            Mode::Controller => self.pods_want(),
            Mode::Attacher | Mode::Monitor => self.attachment.is_some() && !self.is_deleting(),
        }
    }

    /// Rule 6: a pod on the node has a volume that does not resolve, and it might be this one.
    pub(crate) fn possibly_wanted(&self) -> Result<(), Wait> {
        self.world.sees_cluster()?;
        let (desired, node) = (&self.world.desired, &self.key.node);
        let might_want = |disk| desired.might_want(node, disk, self.pair.pv(), self.is_in_use());
        match self.pair.disk_ids().find_map(might_want) {
            Some(cause) => Err(Wait::PossiblyWanted(cause.clone())),
            None => Ok(()),
        }
    }

    /// In `attacher` mode: no pod wants it, but the stock controller is waiting for an unmount.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.mode() == Mode::Attacher
            && self.serving_cloud().is_some()
            && self.is_wanted()
            && self.wants.is_empty()
            && self.former_machine().is_none()
            && self.possibly_wanted().is_ok()
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.attachment.is_some_and(|attachment| attachment.deleted.is_some())
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.node.is_some_and(|node| node.attached.contains_key(&self.key.volume))
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.node.is_none_or(|node| node.in_use.contains(&self.key.volume))
    }

    pub(crate) fn dead_mount(&self) -> Option<&'a DeadMount> {
        let mount = self.record?.dead_mounts.get(&self.key.volume)?;
        (mount.unconfirmed.is_none() || self.is_in_use()).then_some(mount)
    }

    pub(crate) fn pods_on_dead_mount(&self) -> &'a [Want] {
        if self.dead_mount().is_some_and(|it| it.unconfirmed.is_none()) { self.wants } else { &[] }
    }

    /// Who writes the Node's `volumesInUse` now.
    pub(crate) fn speaker(&self) -> Option<Witness> {
        Some(Witness::of(self.world.actual.nodes.uid(&self.key.node)?, self.node?))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.node.is_some_and(|node| node.paused) || self.pvs().any(|pv| pv.paused)
    }

    /// Whether several nodes may have the disk. Every PersistentVolume for it must agree.
    pub(crate) fn is_shared(&self) -> bool {
        let allows = |volume: &Volume| {
            let access = volume.csi.as_ref().and_then(|csi| csi.attributes.access());
            volume.multi_attach
                && self.cloud().zip(access).is_none_or(|(cloud, access)| cloud.shares(access))
        };
        allows(&self.pair.volume)
            && self.pvs().filter_map(PersistentVolume::volume).all(|volume| allows(volume))
    }

    /// The wait for the node's status, with the cause if its writes fail.
    pub(crate) fn node_status(&self) -> Wait {
        self.record
            .and_then(|record| record.failure.clone())
            .map_or(Wait::NodeStatus, Wait::ApiFailure)
    }

    /// The machine that is behind the node now.
    pub(crate) fn target(&self) -> Result<&'a Binding, Wait> {
        let driver = self.pair.volume.driver().ok_or(Wait::NodeMissing)?;
        self.node.ok_or(Wait::NodeMissing)?;
        match self.record.and_then(|record| record.machines.get(driver)) {
            Some(Ok(binding)) => Ok(binding),
            Some(Err(unserved)) => Err(Wait::Unserved(unserved.clone())),
            None => Err(Wait::CsiNodeMissing(driver.clone())),
        }
    }

    pub(crate) fn stock_node_id(&self) -> NodeId {
        let annotated = self.attachment.and_then(|it| it.node_id.clone());
        annotated.unwrap_or_else(|| NodeId::new(self.key.node.as_str()))
    }

    /// For a VolumeAttachment that has outlived its Node, and whose machine was never told.
    pub(crate) fn stand_in_machine(&self) -> Option<MachineId> {
        let orphaned =
            self.pair.binding.is_none() && self.attachment.is_some() && self.node.is_none();
        self.cloud().filter(|_| orphaned)?.stand_in_machine(&self.pair.disk, &self.stock_node_id())
    }

    /// The machine from which to ask where the disk is.
    pub(crate) fn machine_to_ask(&self) -> Option<MachineId> {
        let stand_in =
            || self.serving_cloud().filter(|_| self.pair.may_hold()).and(self.stand_in_machine());
        self.pair.machine().cloned().or_else(stand_in)
    }

    /// The bound machine, if another one is known to be behind the node.
    pub(crate) fn former_machine(&self) -> Option<&'a MachineId> {
        let target = self.target().ok()?;
        self.pair.machine().filter(|machine| **machine != target.machine)
    }

    /// The machine that had the disk while the present kubelet ran on it.
    pub(crate) fn witnessed_machine(&self) -> Option<(DriverName, MachineId)> {
        let (pair, cloud, node) = (self.pair, self.cloud()?, self.node?);
        let Binding { machine, node_id } = pair.binding.as_ref()?;
        // The recovery of a dangling disk binds a pair to another node's machine.
        let own = cloud.machine(node_id, node.provider_id.as_ref()).is_ok_and(|it| it == *machine)
            && self.node_on(machine).is_none();
        let witnessed = pair.presence.device().is_some() && pair.witness == self.speaker();
        (own && witnessed).then(|| (cloud.driver(), machine.clone()))
    }

    /// The node of this cluster that runs on a machine.
    pub(crate) fn node_on(&self, machine: &MachineId) -> Option<(&'a NodeName, &'a Node)> {
        let actual = &self.world.actual;
        actual.nodes_by_machine.get(machine).find_map(|name| Some((name, actual.nodes.get(name)?)))
    }

    /// The other pairs of this disk.
    pub(crate) fn siblings(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        self.others(self.world.actual.pairs_sharing_disk(self.pair))
    }

    /// A shared volume can be on every node, and only this node and machine need be looked at.
    pub(crate) fn siblings_that_matter(
        &self,
        shared: bool,
    ) -> impl Iterator<Item = View<'a>> + use<'a> {
        let (actual, pair, node) = (&self.world.actual, self.pair, &self.key.node);
        let visitors = (pair.machine().into_iter())
            .flat_map(|machine| actual.pairs_on_machine(machine))
            .filter(move |(key, _)| key.node != *node);
        let nearby = actual.pairs_on_node(node).chain(visitors).filter(move |(_, other)| {
            other.disk_ids().any(|theirs| pair.disk_ids().any(|own| own == theirs))
        });
        let (nearby, all) = (shared.then_some(nearby), (!shared).then(|| self.siblings()));
        self.others(nearby.into_iter().flatten()).chain(all.into_iter().flatten())
    }

    /// The other pairs of this disk on this machine: another spelling of its handle, or the
    /// recovery of a disk that dangles.
    pub(crate) fn twins(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        let machine = self.pair.machine();
        let own_node = self.former_machine().is_none().then_some(&self.key.node);
        self.siblings_that_matter(self.pair.volume.multi_attach).filter(move |other| {
            match other.pair.machine() {
                // Rule 6: an entry with no VolumeAttachment names no machine, so it may be this one.
                None if other.pair.may_hold() && Some(&other.key.node) == own_node => true,
                theirs => theirs == machine,
            }
        })
    }

    /// The other pairs of this node.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        self.others(self.world.actual.pairs_on_node(&self.key.node))
    }

    pub(super) fn others<I: Iterator<Item = (&'a PairKey, &'a Pair)>>(
        &self,
        pairs: I,
    ) -> impl Iterator<Item = View<'a>> + use<'a, I> {
        let (world, own) = (self.world, self.key);
        pairs.filter(move |(key, _)| *key != own).filter_map(move |(key, _)| View::new(world, key))
    }

    /// Whether this pair has, or has a claim on, its disk.
    pub(crate) fn claims_disk(&self) -> bool {
        let recorded = self.attachment.is_some() || self.pair.creating;
        let listed =
            self.pair.listing == Listing::Show || self.world.actual.may_be_listed(self.key);
        if self.serving_cloud().is_some() {
            self.pair.may_hold() || (recorded && !self.is_deleting())
        } else if self.pair.attachment.is_some() {
            recorded || listed || self.pair.known_from_entry
        } else {
            listed || self.pair.may_hold()
        }
    }

    /// Rule 1: no sibling for which `blocks` is true may stand in the way of a new attach.
    pub(crate) fn exclusive(&self, blocks: impl Fn(&View<'a>) -> bool) -> Result<(), Wait> {
        let shared = self.is_shared();
        let shareable = |other: &View<'_>| other.key.node != self.key.node && shared;
        let yields = |other: &View<'_>| {
            shareable(other) || self.is_alias_of(other) || self.may_take_from(other)
        };
        match self.siblings_that_matter(shared).find(|other| blocks(other) && !yields(other)) {
            Some(other) => Err(Wait::HeldByNode(other.key.node.clone())),
            None => Ok(()),
        }
    }

    /// Rule 8: the stored record, if it is this volume's and no other attacher has acted since.
    pub(crate) fn valid_record(&self) -> Option<&'a Record> {
        let (attachment, csi) = (self.attachment?, self.pair.volume.csi.as_ref()?);
        attachment.record.as_ref().filter(|record| {
            record.handle == csi.handle && attachment.node_id.as_ref() == Some(&record.node_id)
        })
    }

    /// The record that the VolumeAttachment should carry.
    pub(crate) fn record_for(&self, binding: &Binding) -> Option<Record> {
        Some(Record {
            handle: self.pair.volume.csi.as_ref()?.handle.clone(),
            machine: binding.machine.clone(),
            node_id: binding.node_id.clone(),
            repairs: self.pair.repairs.clone(),
            repair_held: self.pair.repair_due,
            restart_pods: self.dead_mount().map(DeadMount::stored).unwrap_or_default(),
            settles_at: self.pair.settles_at,
            boot: self.pair.boot.clone(),
        })
    }
}
