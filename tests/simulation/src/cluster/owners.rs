//! What follows when Berth deletes a pod: its end, its owner's replacement, and the scheduler.

use std::time::Duration;

use berth_state::recovery::Owner;
use berth_state::{NamespacedName, NodeName, Pod, Uid};

use super::traits::REPLACEMENT;
use crate::{World, millis, seconds};

const LONGEST_TERMINATION: Duration = seconds(5);
/// The scheduler binds a pod up to this long after it has looked at the node.
const BINDING: Duration = millis(200);

impl World {
    /// As a Deployment does, and unlike a StatefulSet.
    pub fn replace_pods_before_they_are_gone(&mut self) {
        self.replaces_pods_at_once = true;
    }

    pub(crate) fn force_delete_pod(&mut self, name: &NamespacedName) {
        if let Some(pod) = self.api.pods.get(name).cloned() {
            self.api.pods.remove(name);
            self.replace_pod(name.clone(), pod);
        }
    }

    pub(crate) fn delete_pod_gracefully(&mut self, name: &NamespacedName, uid: &Uid) {
        let Some(pod) = self.api.pods.get(name).cloned() else { return };
        if !self.api.deleting_pods.insert(uid.clone()) {
            return;
        }
        self.api.pods.touch(name);
        if self.replaces_pods_at_once {
            let other = match name.name.strip_suffix(REPLACEMENT) {
                Some(first) => first.to_owned(),
                None => format!("{}{REPLACEMENT}", name.name),
            };
            self.replace_pod(NamespacedName::new(&name.namespace, &other), pod);
        }
        self.terminate_pod(name.clone(), uid.clone());
    }

    /// Only a kubelet that is heard can report the end.
    fn terminate_pod(&mut self, name: NamespacedName, uid: Uid) {
        self.soon(LONGEST_TERMINATION, move |world| {
            let is_same = world.api.pods.revision(&name).is_some_and(|it| it.uid == uid);
            let Some(pod) = world.api.pods.get(&name).filter(|_| is_same) else { return };
            let mut kubelets = world.kubelets.iter();
            if !kubelets.any(|(id, it)| Some(&it.node) == pod.node.as_ref() && world.is_heard(id)) {
                world.terminate_pod(name, uid);
            } else if world.replaces_pods_at_once {
                world.api.pods.remove(&name);
            } else {
                world.force_delete_pod(&name);
            }
        });
    }

    fn replace_pod(&mut self, name: NamespacedName, pod: Pod) {
        let traits = self.api.traits_of_pod(&name);
        if traits.owner == Owner::None || self.api.pods.get(&name).is_some() {
            return;
        }
        let is_pinned = traits.is_pinned || matches!(traits.owner, Owner::DaemonSet(_));
        let nodes = self.pick(|world| {
            let nodes =
                world.api.nodes.names().filter(|it| !is_pinned || pod.node.as_ref() == Some(it));
            nodes.filter(|node| world.admits(node, &name)).cloned().collect()
        });
        let Some(node) = nodes else {
            return self.after(seconds(1), move |world| world.replace_pod(name, pod));
        };
        self.soon(BINDING, move |world| {
            if world.api.pods.get(&name).is_none() {
                world.api.pods.create(name, Pod { node: Some(node), terminated: false, ..pod });
            }
        });
    }

    pub(crate) fn admits(&self, node: &NodeName, pod: &NamespacedName) -> bool {
        let (marks, pod) = (self.api.marks(node), self.api.traits_of_pod(pod));
        self.api.nodes.get(node).is_some_and(|it| it.ready && !it.fenced && !it.out_of_service)
            && !self.api.traits_of_node(node).is_cordoned
            && (!marks.has_failover_taint || pod.tolerates_failover_taint)
            && (!marks.has_restart_taint || pod.tolerates_restart_taint)
    }
}
