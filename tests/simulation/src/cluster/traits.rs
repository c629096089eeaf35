//! What recovery reads of Nodes and Pods, beyond what the engine does.

use berth_state::recovery::{self, Owner, PodHealth, Record};
use berth_state::{LeaseName, NamespacedName, Node, NodeName, Object, Pod, Uid, Watch};

use crate::{Api, World, claim_name};

/// What its administrator made of a node. It goes with the name.
#[derive(Clone, Debug, Default)]
pub struct NodeTraits {
    pub is_control_plane: bool,
    pub is_unselected: bool,
    pub is_cordoned: bool,
    pub has_local_disks: bool,
    pub has_local_volume: bool,
    pub may_lose_local_data: bool,
}

/// What Berth wrote on a Node. It goes with the UID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    pub record: Option<Record>,
    pub has_failover_taint: bool,
    pub has_restart_taint: bool,
    pub fenced_by: Option<LeaseName>,
}

/// The end of the name that a Deployment gives to every other replacement.
pub(super) const REPLACEMENT: char = '\'';

impl Api {
    pub fn marks(&self, node: &NodeName) -> Marks {
        let marks = self.nodes.revision(node).and_then(|it| self.marks.get(&it.uid));
        marks.cloned().unwrap_or_default()
    }

    pub fn edit_marks(&mut self, node: &NodeName, change: impl FnOnce(&mut Marks)) {
        if let Some(revision) = self.nodes.revision(node) {
            change(self.marks.entry(revision.uid.clone()).or_default());
            self.nodes.touch(node);
        }
    }

    pub(crate) fn set_fence(&mut self, node: &NodeName, by: Option<LeaseName>) {
        self.nodes.edit(node, |it| it.fenced = by.is_some());
        if let Some(revision) = self.nodes.revision(node) {
            self.marks.entry(revision.uid.clone()).or_default().fenced_by = by;
        }
    }

    pub(crate) fn traits_of_node(&self, node: &NodeName) -> NodeTraits {
        self.node_traits.get(node).cloned().unwrap_or_default()
    }

    /// Unless a test says otherwise, each pod has a controller of its own.
    pub(crate) fn traits_of_pod(&self, name: &NamespacedName) -> recovery::Pod {
        let template = name.name.trim_end_matches(REPLACEMENT);
        let mut pod = self.pod_traits.get(template).cloned().unwrap_or_else(|| {
            let mut pod = recovery::Pod::default();
            pod.owner = Owner::Controller(Uid::new(template));
            pod
        });
        if let Some(revision) = self.pods.revision(name) {
            pod.version = revision.version;
            pod.is_deleting = self.deleting_pods.contains(&revision.uid);
        }
        pod
    }

    pub(crate) fn node_for_recovery(&self, object: &Object<NodeName, Node>) -> recovery::Node {
        let (traits, mut node) = (self.traits_of_node(&object.key), recovery::Node::default());
        let marks = self.marks.get(&object.revision.uid).cloned().unwrap_or_default();
        if let Ok(Node { boot_id, paused, fenced, .. }) = &object.content {
            (node.boot, node.is_paused) = (boot_id.clone(), *paused);
            node.fenced_by = marks.fenced_by.filter(|_| *fenced);
        }
        node.is_control_plane = traits.is_control_plane;
        node.may_lose_local_data = traits.may_lose_local_data;
        node.record = marks.record.map(Box::new);
        node.has_failover_taint = marks.has_failover_taint;
        node.has_restart_taint = marks.has_restart_taint;
        node
    }

    pub(crate) fn health_of(&self, object: &Object<NamespacedName, Pod>) -> PodHealth {
        let mut health = PodHealth::default();
        health.node = object.content.as_ref().ok().and_then(|pod| pod.node.clone());
        health.restarts = self.container_restarts.get(&object.revision.uid).copied().unwrap_or(0);
        health
    }
}

impl World {
    pub fn edit_node_traits(&mut self, node: &str, change: impl FnOnce(&mut NodeTraits)) {
        change(self.api.node_traits.entry(node.into()).or_default());
        self.api.nodes.touch(&node.into());
    }

    pub fn edit_pod_traits(&mut self, pod: &str, change: impl FnOnce(&mut recovery::Pod)) {
        let mut traits = self.api.traits_of_pod(&claim_name(pod));
        change(&mut traits);
        self.api.pod_traits.insert(pod.into(), traits);
        self.api.pods.touch(&claim_name(pod));
    }

    pub fn restart_container(&mut self, pod: &str) {
        if let Some(revision) = self.api.pods.revision(&claim_name(pod)) {
            *self.api.container_restarts.entry(revision.uid.clone()).or_default() += 1;
            self.api.pods.touch(&claim_name(pod));
        }
    }
}

/// The same object with other content.
pub(crate) fn with_content<K: Clone, T, U>(object: &Object<K, T>, content: U) -> Object<K, U> {
    let content = object.content.as_ref().map(|_| content).map_err(Clone::clone);
    Object { key: object.key.clone(), revision: object.revision.clone(), content }
}

pub(crate) fn map_change<K: Clone, T, U>(
    change: &Watch<K, T>,
    content: impl Fn(&Object<K, T>) -> U,
) -> Watch<K, U> {
    match change {
        Watch::ListStarted => Watch::ListStarted,
        Watch::ListEnded(version) => Watch::ListEnded(*version),
        Watch::Listed(it) => Watch::Listed(with_content(it, content(it))),
        Watch::Applied(it) => Watch::Applied(with_content(it, content(it))),
        Watch::Deleted(it) => Watch::Deleted(with_content(it, content(it))),
    }
}
