//! The life of nodes and their machines, with the controllers that notice a death.

use std::time::Duration;

use berth_state::*;

use super::kubelet::{Kubelet, boot_id};
use crate::*;

const NOT_READY_AFTER: Duration = seconds(40);
const ORPHANED_PODS_GO_AFTER: Duration = seconds(50);
/// How long after kubelet the node plugin registers.
const PLUGIN_START: Duration = seconds(15);

impl World {
    /// Starts a machine whose kubelet registers under this name, keeping any Node that exists.
    pub fn add_node(&mut self, node: &str, machine: &str) {
        let machine = MachineId::new(machine);
        self.cloud.set_power(&machine, Some(Power::Running));
        self.kubelets.insert(machine.clone(), Kubelet::new(node.into(), self.now()));
        if self.api.nodes.names().any(|known| known.as_str() == node) {
            self.register(machine.as_str());
        } else {
            self.create_node(&machine);
            self.register_plugin(&machine);
            self.start_renewing(&machine);
        }
    }

    /// What kubelet does when it starts.
    pub fn register(&mut self, machine: &str) {
        let machine = MachineId::new(machine);
        if self.is_heard(&machine) {
            if self.api.nodes.get(&self.kubelets[&machine].node).is_none() {
                self.create_node(&machine);
            }
            self.start_renewing(&machine);
            self.wake_kubelet(machine.clone());
            self.soon(PLUGIN_START, move |world| world.register_plugin(&machine));
        }
    }

    fn create_node(&mut self, machine: &MachineId) {
        self.kubelet(machine).start_over();
        let kubelet = &self.kubelets[machine];
        let node = Node {
            created: self.clock.timestamp(),
            managed: true,
            ready: true,
            provider_id: Some("cloud".into()),
            boot_id: Some(boot_id(machine, kubelet)),
            ..Node::default()
        };
        self.api.nodes.create(kubelet.node.clone(), node);
    }

    fn register_plugin(&mut self, machine: &MachineId) {
        let node = self.kubelets[machine].node.clone();
        if !self.is_heard(machine) || self.api.nodes.get(&node).is_none() {
            return;
        }
        let ids = [(CLOUD_DRIVER.into(), NodeId::new(machine.as_str()))].into();
        match self.api.csi_nodes.get(&node) {
            Some(_) => self.api.csi_nodes.edit(&node, |it| it.ids = ids),
            None => self.api.csi_nodes.create(node, CsiNode { ids }),
        }
    }

    pub fn delete_node(&mut self, node: &str) {
        self.api.nodes.remove(&node.into());
        self.api.csi_nodes.remove(&node.into());
        self.api.leases.remove(&node.into());
    }

    pub fn set_power(&mut self, machine: &str, power: Power) {
        self.change_power(&machine.into(), Some(power));
    }

    /// The cloud no longer finds the machine, and its disks are free.
    pub fn destroy(&mut self, machine: &str) {
        self.change_power(&machine.into(), None);
    }

    fn change_power(&mut self, machine: &MachineId, power: Option<Power>) {
        self.trace.line("cloud", format_args!("{machine} is {power:?}"));
        self.cloud.set_power(machine, power);
        if let Some(kubelet) = self.kubelets.get_mut(machine) {
            if matches!(power, None | Some(Power::Stopped)) {
                kubelet.lose_memory();
            }
            self.contact_changed(machine);
        }
    }

    /// A machine that is cut off keeps running, and keeps its mounts.
    pub fn set_partitioned(&mut self, machine: &str, partitioned: bool) {
        self.trace.line("kubelet", format_args!("{machine} is cut off: {partitioned}"));
        self.kubelet(&machine.into()).partitioned = partitioned;
        self.contact_changed(&machine.into());
    }

    pub fn set_unmounts_stuck(&mut self, machine: &str, stuck: bool) {
        self.kubelet(&machine.into()).cannot_unmount = stuck;
        self.wake_kubelet(machine.into());
    }

    fn contact_changed(&mut self, machine: &MachineId) {
        if self.is_heard(machine) {
            return self.register(machine.as_str());
        }
        let node = self.kubelets[machine].node.clone();
        self.after(NOT_READY_AFTER, move |world| {
            if !world
                .kubelets
                .iter()
                .any(|(machine, it)| it.node == node && world.is_heard(machine))
            {
                world.api.nodes.edit(&node, |node| node.ready = false);
            }
        });
    }

    /// Taint eviction and the pod garbage collector.
    pub(super) fn evict_if_out_of_service(&mut self, name: &NodeName) {
        let grace = |world: &Self, name: &NodeName| match world.api.nodes.get(name) {
            None => Some(ORPHANED_PODS_GO_AFTER),
            Some(node) => {
                ((node.fenced || node.out_of_service) && !node.ready).then_some(seconds(2))
            }
        };
        let (Some(delay), name) = (grace(self, name), name.clone()) else { return };
        self.after(delay, move |world| {
            if grace(world, &name).is_some() {
                let pods =
                    world.api.pods.iter().filter(|(_, pod)| pod.node.as_ref() == Some(&name));
                for pod in pods.map(|(pod, _)| pod.clone()).collect::<Vec<_>>() {
                    world.api.pods.remove(&pod);
                }
            }
        });
    }
}
