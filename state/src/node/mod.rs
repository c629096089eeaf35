//! What Berth knows of each node, beyond what its Node says. It outlives the Node for as long as a
//! pair needs it.

mod dead_mounts;
mod history;
mod write;

use std::collections::BTreeMap;

pub(crate) use self::dead_mounts::DeadMount;
pub(crate) use self::history::KubeletRun;
use self::{dead_mounts::DeadMounts, history::History, write::StatusWrite};
use crate::clouds::Clouds;
use crate::index::{HashMap, Index};
use crate::machine::Binding;
use crate::model::{
    CsiNode, DriverName, MachineId, Node, NodeName, ProviderId, Time, Unserved, WRITE_LIFETIME,
};

#[derive(Clone, Default, Hash)]
pub(crate) struct NodeState {
    /// The machine behind the node, for each driver that has a provider and is in its CSINode.
    machines: BTreeMap<DriverName, Result<Binding, Unserved>>,
    pub history: History,
    pub write: StatusWrite,
    pub dead_mounts: DeadMounts,
    is_fence_own: Option<bool>,
}

impl NodeState {
    /// Whether Berth's fence is this installation's. `None` if the Node does not say.
    pub(crate) fn is_fence_own(&self) -> Option<bool> {
        self.is_fence_own
    }

    pub(crate) fn on_fence_owner(&mut self, is_own: Option<bool>) {
        self.is_fence_own = is_own;
    }

    /// `None` if the CSINode lacks the driver.
    pub(crate) fn machine(&self, driver: &DriverName) -> Option<&Result<Binding, Unserved>> {
        self.machines.get(driver)
    }

    /// The drivers of its CSINode that have a provider.
    pub(crate) fn drivers(&self) -> impl Iterator<Item = &DriverName> {
        self.machines.keys()
    }

    /// `before` is the last state of the same Node, if it has just changed.
    pub(crate) fn review_dead_mounts(&mut self, node: Option<&Node>, before: Option<&Node>) {
        if let Some(node) = node {
            self.dead_mounts.review(
                node,
                before,
                self.write.fresh_as_of(),
                self.history.boot_seen_at(),
            );
        }
    }
}

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct NodeStates {
    states: HashMap<NodeName, NodeState>,
    by_machine: Index<MachineId, NodeName>,
    /// Until then, a `volumesAttached` that the last leader sent may take effect on any Node.
    inherited_lists_until: Time,
}

impl NodeStates {
    pub(crate) fn get(&self, node: &NodeName) -> Option<&NodeState> {
        self.states.get(node)
    }

    pub(crate) fn entry(&mut self, node: &NodeName) -> &mut NodeState {
        self.states.entry(node.clone()).or_default()
    }

    pub(crate) fn remove(&mut self, node: &NodeName) {
        debug_assert_eq!(self.machines_of(node).count(), 0);
        self.states.remove(node);
    }

    pub(crate) fn on_machine<'a>(
        &'a self,
        machine: &MachineId,
    ) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        self.by_machine.get(machine)
    }

    pub(crate) fn machines_of<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = (&'a DriverName, &'a MachineId)> + use<'a> {
        let machines = self.get(node).into_iter().flat_map(|state| &state.machines);
        machines.filter_map(|(driver, binding)| Some((driver, &binding.as_ref().ok()?.machine)))
    }

    /// In no particular order.
    pub(crate) fn machines<'a>(
        &'a self,
        driver: &'a DriverName,
    ) -> impl Iterator<Item = &'a MachineId> {
        self.states.values().filter_map(|it| Some(&it.machine(driver)?.as_ref().ok()?.machine))
    }

    /// Finds the machines behind a node, and returns those that have replaced another.
    pub(crate) fn find_machines(
        &mut self,
        name: &NodeName,
        objects: Option<(&CsiNode, Option<&ProviderId>)>,
        clouds: &Clouds,
    ) -> Vec<(DriverName, MachineId)> {
        let mut machines = BTreeMap::new();
        if let Some((csi_node, provider_id)) = objects {
            for (driver, node_id) in &csi_node.ids {
                let Some(cloud) = clouds.get(driver) else { continue };
                let machine = cloud.machine(node_id, provider_id);
                machines.insert(
                    driver.clone(),
                    machine.map(|machine| Binding { machine, node_id: node_id.clone() }),
                );
            }
        }
        let before = std::mem::replace(&mut self.entry(name).machines, machines.clone());
        before.values().flatten().for_each(|old| self.by_machine.remove(&old.machine, name));
        machines.values().flatten().for_each(|new| self.by_machine.insert(&new.machine, name));
        let replaced = self.machines_of(name).filter(
            |(driver, new)| matches!(before.get(*driver), Some(Ok(old)) if old.machine != **new),
        );
        replaced.map(|(driver, machine)| (driver.clone(), machine.clone())).collect()
    }

    pub(crate) fn on_takeover(&mut self, now: Time) {
        self.inherited_lists_until = now + WRITE_LIFETIME;
    }

    /// If an earlier write of `volumesAttached` may yet take effect, or has done so unseen: the
    /// time from which a read of the Node tells.
    pub(crate) fn list_unsettled_until(&self, node: &NodeName) -> Option<Time> {
        let write = &self.get(node)?.write;
        let until = write.late_list_until().max(self.inherited_lists_until);
        (write.fresh_as_of() < until).then_some(until)
    }
}
