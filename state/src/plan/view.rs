//! One pair with the objects around it, and the questions that every rule asks of them.

use super::Reason;
use crate::cache::Want;
use crate::clock::Clock;
use crate::clouds::Cloud;
use crate::duties::Duties;
use crate::machine::Binding;
use crate::model::{
    Attachment, Direction, DiskId, Holder, MachineId, Node, PairKey, Revision, Time, Volume,
    VolumeName, Wait,
};
use crate::node::{DeadMount, KubeletRun, NodeState};
use crate::pair::{DiskState, Entry, Pair};
use crate::world::World;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub world: &'a World,
    pub key: &'a PairKey,
    pub pair: &'a Pair,
    pub attachment: Option<&'a Attachment>,
    pub node: Option<&'a Node>,
    pub node_state: Option<&'a NodeState>,
    pub wants: &'a [Want],
    clock: Option<&'a Clock>,
}

impl<'a> View<'a> {
    pub(crate) fn new(world: &'a World, key: &'a PairKey) -> Option<Self> {
        Some(Self::of(world, (key, world.pairs.get(key)?)))
    }

    pub(crate) fn of(world: &'a World, (key, pair): (&'a PairKey, &'a Pair)) -> Self {
        Self {
            world,
            key,
            pair,
            attachment: world.attachment_of(pair),
            node: world.nodes.get(&key.node),
            node_state: world.node_states.get(&key.node),
            wants: world.desired.wants(key),
            clock: None,
        }
    }

    /// The deadlines that this view and those made from it look at are noted on `clock`.
    pub(crate) fn timed_by(self, clock: &'a Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// The views of these pairs, without this one.
    pub(super) fn others<I: Iterator<Item = (&'a PairKey, &'a Pair)>>(
        &self,
        pairs: I,
    ) -> impl Iterator<Item = View<'a>> + use<'a, I> {
        let Self { world, key: own, clock, .. } = *self;
        pairs
            .filter(move |(key, _)| *key != own)
            .map(move |found| Self { clock, ..Self::of(world, found) })
    }

    pub(crate) fn before(&self, deadline: Time) -> bool {
        self.clock.unwrap_or(&Clock::at(self.world.now)).before(deadline)
    }

    /// `Ok` if the machine was just read to be stopped. That needs no deadline: when the reading
    /// expires, nothing new becomes possible.
    pub(super) fn stopped(&self, machine: &MachineId) -> Result<(), Holder> {
        if self.knows_machine() {
            self.world.power.stopped(machine, self.world.now)
        } else {
            self.is_node_stopped()
        }
    }

    /// For a volume that has no provider which reads the power: recovery has asked the node's cloud.
    pub(super) fn is_node_stopped(&self) -> Result<(), Holder> {
        let is_stopped = self.node_state.is_some_and(|it| it.history.is_stopped(self.world.now));
        if is_stopped && !self.knows_machine() && self.other_machine().is_none() {
            Ok(())
        } else {
            Err(Holder::NoProvider)
        }
    }

    /// Whether the volume has a provider that can read its machine, and prove where the disk is.
    pub(crate) fn knows_machine(&self) -> bool {
        self.cloud().is_some_and(|cloud| cloud.can.knows_machines)
    }

    /// Rule 3. What a CSI driver published is all that it can confirm.
    pub(super) fn is_confirmed(&self) -> bool {
        matches!(self.pair.cloud.disk(), DiskState::Confirmed(_))
            || (!self.knows_machine() && self.pair.cloud.device().is_some())
    }

    /// As far as Berth may know.
    pub(super) fn has_node(&self) -> bool {
        self.node.is_some() || !self.duties().sees_nodes
    }

    pub(crate) fn duties(&self) -> Duties {
        self.world.duties
    }

    pub(crate) fn cloud(&self) -> Option<&'a Cloud> {
        self.world.clouds.of(self.pair.volume())
    }

    /// The cloud, if Berth itself attaches this volume.
    pub(crate) fn serving_cloud(&self) -> Option<&'a Cloud> {
        self.cloud().filter(|cloud| self.world.serves(&cloud.driver))
    }

    pub(super) fn handle_parses(&self) -> Result<(), Wait> {
        self.world
            .clouds
            .parse_handle(self.pair.volume())
            .transpose()
            .map(drop)
            .map_err(Wait::Unserved)
    }

    /// Whether Berth reports what the cloud shows of this volume, and leaves the rest to others.
    pub(crate) fn is_only_monitored(&self) -> bool {
        !self.duties().attaches || self.pair.driver().is_some_and(|it| self.world.monitors(it))
    }

    /// Whether this pair is compared with the cloud. Others' work is judged only once it is finished.
    pub(crate) fn is_verified(&self) -> bool {
        self.pair.driver().is_some_and(|driver| self.world.verifies(driver))
            && self.handle_parses().is_ok()
            && (!self.is_only_monitored() || self.attachment.is_some_and(Attachment::is_finished))
    }

    pub(crate) fn pods_want(&self) -> bool {
        !self.wants.is_empty() && self.world.desired.attach_required(self.pair.volume())
    }

    /// Whether the pods, or else the stock controller, ask for this attachment.
    pub(crate) fn is_wanted(&self) -> bool {
        if self.duties().controls {
            self.pods_want()
        } else {
            self.attachment.is_some() && !self.is_deleting()
        }
    }

    pub(crate) fn direction(&self) -> Direction {
        if self.is_wanted() && !self.is_deleting() { Direction::Attach } else { Direction::Detach }
    }

    pub(super) fn sees_cluster(&self) -> Result<(), Reason> {
        self.world.lost_watches.first().map_or(Ok(()), |kind| Err(Reason::WatchLost(kind)))
    }

    /// Rule 6: fails if a pod on the node has a volume that does not resolve and might be this one.
    pub(crate) fn surely_unwanted(&self) -> Result<(), Reason> {
        self.sees_cluster()?;
        let (desired, node) = (&self.world.desired, &self.key.node);
        let might_want = |disk| desired.might_want(node, disk, self.pair.pv(), self.is_in_use());
        match self.pair.disk_ids().find_map(might_want) {
            Some(cause) => Err(Wait::PossiblyWanted(cause.clone()).into()),
            None => Ok(()),
        }
    }

    /// Whether no pod wants it, while the stock controller keeps its VolumeAttachment.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.duties().serves_stock_controller()
            && self.duties().sees_nodes
            && self.serving_cloud().is_some()
            && self.is_wanted()
            && self.wants.is_empty()
            && self.former_machine().is_none()
            && self.surely_unwanted().is_ok()
    }

    /// The revision of the VolumeAttachment.
    pub(crate) fn revision(&self) -> Option<&'a Revision> {
        self.world.attachments.revision(self.pair.attachment_name()?)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.attachment.is_some_and(|attachment| attachment.deleted.is_some())
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.node.is_some_and(|node| node.attached.contains_key(&self.key.volume))
    }

    /// Whether the Node's `volumesAttached` differs from what the last decision asked for.
    pub(crate) fn must_write_entry(&self) -> bool {
        let opposite = if self.is_listed() { Entry::Withdraw } else { Entry::List };
        self.node.is_some() && self.pair.work.entry() == opposite
    }

    pub(crate) fn may_be_listed(&self) -> bool {
        self.world.may_be_listed(self.key)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.node.is_none_or(|node| node.in_use.contains(&self.key.volume))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.node.is_some_and(|node| node.paused) || self.pvs().any(|pv| pv.paused)
    }

    pub(super) fn dead_mount(&self) -> Option<&'a DeadMount> {
        self.node_state?
            .dead_mounts
            .get(&self.key.volume)
            .filter(|it| it.is_confirmed() || self.is_in_use())
    }

    pub(crate) fn has_dead_mount(&self) -> bool {
        self.dead_mount().is_some_and(DeadMount::is_confirmed)
    }

    /// Who writes the Node's `volumesInUse` now.
    pub(crate) fn kubelet(&self) -> Option<KubeletRun> {
        Some(KubeletRun::of(self.world.nodes.uid(&self.key.node)?, self.node?))
    }

    /// The wait for the node's status, with the cause if its writes fail.
    pub(super) fn node_status(&self) -> Wait {
        self.node_state.map_or(Wait::NodeStatus, |state| state.write.wait())
    }

    /// The machine that is behind the node now.
    pub(crate) fn target(&self) -> Result<&'a Binding, Wait> {
        let driver = self.pair.driver().filter(|_| self.has_node()).ok_or(Wait::NodeMissing)?;
        match self.node_state.and_then(|state| state.machine(driver)) {
            Some(Ok(binding)) => Ok(binding),
            Some(Err(unserved)) => Err(Wait::Unserved(unserved.clone())),
            None => Err(Wait::CsiNodeMissing(driver.clone())),
        }
    }

    /// The bound machine, or else the one behind the node.
    pub(crate) fn binding(&self) -> Result<&'a Binding, Wait> {
        self.pair.binding().map_or_else(|| self.target(), Ok)
    }

    /// The bound machine, if another one is known to be behind the node.
    pub(crate) fn other_machine(&self) -> Option<&'a MachineId> {
        let target = self.target().ok()?;
        self.pair.machine().filter(|machine| **machine != target.machine)
    }

    /// That machine, if the disk is to leave it for the node's. An upgrade of a CSI driver can rename
    /// a machine, so there a volume that may be mounted stays.
    pub(crate) fn former_machine(&self) -> Option<&'a MachineId> {
        let was_offered =
            || self.is_listed() || self.attachment.is_none_or(|it| it.status.attached);
        self.other_machine().filter(|_| self.knows_machine() || !was_offered())
    }

    /// The disk that this volume's handle means on a machine.
    pub(crate) fn disk_on(&self, machine: &MachineId) -> DiskId {
        self.complete(self.pair.named_disk(), machine)
    }

    pub(super) fn complete(&self, disk: &DiskId, machine: &MachineId) -> DiskId {
        self.cloud().map_or_else(|| disk.clone(), |cloud| cloud.disk_on(disk, machine))
    }

    /// Whether a name in a Node's status means this disk on that machine.
    pub(super) fn is_meant_by(&self, name: &VolumeName, machine: &MachineId) -> bool {
        self.complete(&self.world.clouds.disk_of(&Volume::named(name.clone())), machine)
            == *self.pair.disk()
    }
}
