//! What recovery may ask of the engine, node by node.

use std::collections::BTreeSet;

use super::{Engine, Item};
use crate::model::{AttachmentName, DriverName, MachineId, NodeName, Time, Uid, VolumeName};
use crate::world::World;

impl Engine {
    pub(crate) fn world(&self) -> &World {
        &self.world
    }

    /// From now on, somebody calls [`Self::take_changed_nodes`].
    pub(crate) fn note_changed_nodes(&mut self) {
        self.changed_nodes.get_or_insert_default();
    }

    /// The nodes that were planned, or that have a pair that was, since the last call.
    pub(crate) fn take_changed_nodes(&mut self) -> BTreeSet<NodeName> {
        self.changed_nodes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The node counts as changed once the machine has been read.
    pub(crate) fn watch_power(
        &mut self,
        node: &NodeName,
        machine: (&DriverName, &MachineId),
        since: Time,
    ) {
        self.power_polls.watch(
            &self.world,
            &mut self.queue,
            machine,
            Item::Node(node.clone()),
            since,
        );
    }

    pub(crate) fn verify_node(&mut self, node: &NodeName) {
        let machines = self.world.node_states.machines_of(node);
        let machines: Vec<_> = machines.map(|(driver, it)| (driver.clone(), it.clone())).collect();
        self.verify_soon(machines);
    }

    /// Until then the node counts as stopped, also where the engine knows no machine.
    pub(crate) fn trust_stop(&mut self, node: &NodeName, until: Time) {
        if self.world.node_states.entry(node).history.on_stopped(until) {
            self.queue.add_for_node(&self.world, node);
        }
    }

    /// If the VolumeAttachment has lost Berth's record, only the Node's still tells of the dead mount.
    pub(crate) fn recall_dead_mount(
        &mut self,
        node: &NodeName,
        volume: &VolumeName,
        attachment: Option<&Uid>,
        pods: &BTreeSet<Uid>,
    ) -> Option<()> {
        let (world, (driver, handle)) = (&mut self.world, volume.as_csi()?);
        let name = AttachmentName::of(&handle, &driver, node);
        let record = &world.attachments.get(&name)?.record;
        let is_lost = record.as_ref().is_none_or(|record| record.handle != handle);
        if is_lost && world.duties.attaches && world.attachments.uid(&name) == attachment {
            let boot = world.nodes.get(node)?.boot_id.as_ref();
            world.node_states.entry(node).dead_mounts.restore(volume, pods, boot);
            self.queue.add_for_node(world, node);
        }
        Some(())
    }

    pub(crate) fn count_fence(&mut self, node: &NodeName) {
        self.world.limits.fences.admit(node, self.world.now);
    }

    /// Whether the node's fence is this installation's, if the Node says whose it is.
    pub(crate) fn set_fence_owner(&mut self, node: &NodeName, is_own: Option<bool>) {
        let known = self.world.node_states.get(node).and_then(|state| state.is_fence_own());
        if known != is_own {
            self.world.node_states.entry(node).on_fence_owner(is_own);
            self.queue.add(Item::Node(node.clone()));
        }
    }
}
