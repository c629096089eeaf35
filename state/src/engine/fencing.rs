//! `--fence-nodes`: the out-of-service taint on a node whose machine is stopped.

use super::{Engine, Item};
use crate::plan::View;
use crate::*;

impl Engine {
    pub(super) fn fence_request(&mut self, name: &NodeName) -> Option<NodeRequest> {
        let now = self.world.now;
        self.world.actual.record_mut(name).fence_held = false;
        let actual = &self.world.actual;
        let node = actual
            .nodes
            .get(name)
            .filter(|node| !node.paused && actual.nodes.fault(name).is_none())?;
        let (fenced, ready) = (node.fenced, node.ready);
        let concerned = fenced || !(ready || node.out_of_service);
        if !self.world.policy.fence_nodes || !concerned {
            return None;
        }
        let at = actual.nodes.revision(name)?.clone();
        let since = actual.records.get(name)?.unready_since.unwrap_or(now);
        let mut power = None;
        if !ready && let Some((driver, machine)) = self.machine_to_fence(name) {
            let book = &self.world.power;
            power = book
                .fresh(&machine, now)
                .filter(|it| *it != Power::Stopped || book.was_just_asked(&machine, now));
            self.watch_power(&driver, machine, Item::Node(name.clone()), since);
        }

        if fenced {
            let runs = ready || power == Some(Power::Running);
            return (runs && !self.has_detaches_left(name))
                .then_some(NodeRequest::SetFence { at, fenced: false });
        }
        if power != Some(Power::Stopped) || self.world.sees_cluster().is_err() {
            return None;
        }
        if self.fences.admit(name, now).is_ok() {
            return Some(NodeRequest::SetFence { at, fenced: true });
        }
        let record = self.world.actual.record_mut(name);
        record.fence_held = true;
        if record.told.due("fence-held", now).0 {
            self.notify(Subject::Node(name.clone(), at.uid), Note::FenceHeld);
        }
        None
    }

    /// A node plugin may deregister as its machine shuts down. Then the disks that were attached
    /// under this very Node and boot still tell the machine, if they agree.
    fn machine_to_fence(&self, name: &NodeName) -> Option<(DriverName, MachineId)> {
        let actual = &self.world.actual;
        if !actual.records.get(name)?.machines.is_empty() {
            return self.machines_of(name).into_iter().next();
        }
        let mut machines = actual
            .pairs_on_node(name)
            .filter_map(|(key, _)| View::new(&self.world, key)?.witnessed_machine());
        let first = machines.next()?;
        machines.all(|other| other == first).then_some(first)
    }

    fn has_detaches_left(&self, node: &NodeName) -> bool {
        let mut views = self
            .world
            .actual
            .pairs_on_node(node)
            .filter_map(|(key, _)| View::new(&self.world, key));
        views.any(|view| view.attachment.is_some() && (view.is_deleting() || !view.pods_want()))
    }

    pub(super) fn fence_changed(&mut self, name: &NodeName, fenced: bool) {
        self.measure(Measurement::Fence { node: name.clone(), fenced });
        if let Some(uid) = self.world.actual.nodes.uid(name).cloned() {
            self.notify(
                Subject::Node(name.clone(), uid),
                if fenced { Note::Fenced } else { Note::Unfenced },
            );
        }
    }
}
