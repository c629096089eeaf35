//! Watch events of what Berth only reads: each updates its indexes and marks what it touches.

use super::dead_mounts::RESTART_NEEDED;
use super::{Engine, Item};
use crate::mirror::Delta;
use crate::plan::View;
use crate::*;

impl Engine {
    pub(super) fn on_pod(&mut self, change: Watch<NamespacedName, Pod>) {
        let desired = &mut self.world.desired;
        for delta in desired.pods.watch(change) {
            for claim in delta.old().into_iter().flat_map(claims_of) {
                desired.pods_by_claim.remove(claim, &delta.key);
            }
            for claim in desired.pods.get(&delta.key).into_iter().flat_map(claims_of) {
                desired.pods_by_claim.insert(claim, &delta.key);
            }
            self.changed_pods.insert(delta.key);
        }
    }

    pub(super) fn on_claim(&mut self, change: Watch<NamespacedName, Claim>) {
        let desired = &mut self.world.desired;
        for delta in desired.claims.watch(change) {
            let old = delta.old().and_then(|claim| claim.volume.as_ref());
            let new = desired.claims.get(&delta.key).and_then(|claim| claim.volume.as_ref());
            desired.claims_by_pv.relink(old, new, &delta.key);
            self.changed_pods.extend(desired.pods_by_claim.get(&delta.key).cloned());
        }
    }

    pub(super) fn on_pv(&mut self, change: Watch<PvName, PersistentVolume>) {
        for delta in self.world.desired.pvs.watch(change) {
            self.pv_changed(delta);
        }
    }

    pub(super) fn pv_changed(&mut self, delta: Delta<PvName, PersistentVolume>) {
        let name = &delta.key;
        let disk_of = |pv: Option<&PersistentVolume>| Some(self.world.disk_of(pv?.volume()?));
        let (old, new) = (disk_of(delta.old()), disk_of(self.world.desired.pvs.get(name)));
        let name_of = |pv: Option<&PersistentVolume>| self.world.common_name(pv?.volume()?);
        let (old_name, new_name) =
            (name_of(delta.old()), name_of(self.world.desired.pvs.get(name)));
        let (desired, actual) = (&mut self.world.desired, &self.world.actual);
        desired.pvs_by_disk.relink(old.as_ref(), new.as_ref(), name);
        desired.pvs_by_common_name.relink(old_name.as_ref(), new_name.as_ref(), name);

        let pods =
            desired.claims_by_pv.get(name).flat_map(|claim| desired.pods_by_claim.get(claim));
        self.changed_pods.extend(pods.cloned());
        for (key, _) in old.iter().chain(&new).flat_map(|disk| actual.pairs_of_disk(disk)) {
            self.agenda.mark_pair(key);
        }
        for key in
            old_name.iter().chain(&new_name).flat_map(|it| actual.pairs_by_common_name.get(it))
        {
            self.agenda.mark_pair(key);
        }
        for attachment in actual.attachments_by_pv.get(name) {
            self.agenda.mark(Item::Attachment(attachment.clone()));
        }
        self.agenda.mark(Item::Pv(delta.key));
    }

    pub(super) fn on_csi_node(&mut self, change: Watch<NodeName, CsiNode>) {
        for delta in self.world.actual.csi_nodes.watch(change) {
            self.find_machines(&delta.key);
            self.mark_node_and_pairs(&delta.key);
        }
    }

    pub(super) fn on_csi_driver(&mut self, change: Watch<DriverName, CsiDriver>) {
        for delta in self.world.desired.drivers.watch(change) {
            let pairs = self.world.actual.pairs();
            for (key, _) in pairs.filter(|(_, pair)| pair.volume.driver() == Some(&delta.key)) {
                self.agenda.mark_pair(key);
            }
        }
    }

    pub(super) fn on_watch_contact(&mut self, kind: ObjectKind, in_contact: bool) {
        let lost = &mut self.world.lost_watches;
        let changed = if in_contact { lost.remove(&kind) } else { lost.insert(kind) };
        if changed {
            let actual = &self.world.actual;
            actual.pairs().for_each(|(key, _)| self.agenda.mark_pair(key));
            actual.nodes.keys().for_each(|name| self.agenda.mark(Item::Node(name.clone())));
        }
    }

    /// Pods are followed to their volumes once there is nothing left to list.
    pub(super) fn has_pods_to_resolve(&self) -> bool {
        self.world.desired.is_synced() && !self.changed_pods.is_empty()
    }

    /// Says how many it resolved.
    pub(super) fn resolve_pods(&mut self, most: usize) -> usize {
        let count = if self.has_pods_to_resolve() { most.min(self.changed_pods.len()) } else { 0 };
        for _ in 0..count {
            let Some(pod) = self.changed_pods.pop_first() else { break };
            let touched = self.world.desired.resolve(&pod);
            for key in &touched.joined {
                self.agenda.mark(Item::Wanted(key.clone()));
                // The new pod may inherit a dead mount, and has not been told.
                if let Some(pair) = self.world.actual.pair_mut(key) {
                    pair.progress.told.forget(RESTART_NEEDED);
                }
                // Kubelet will mount by the published device, so check that it is still true.
                let pair =
                    self.world.actual.pair(key).filter(|pair| pair.presence.device().is_some());
                if let Some((driver, machine)) =
                    pair.and_then(|pair| pair.volume.driver().cloned().zip(pair.machine().cloned()))
                {
                    self.trigger_verification(&driver, machine);
                }
            }
            for key in &touched.pairs {
                self.agenda.mark_pair(key);
            }
            for node in &touched.nodes {
                self.mark_node_and_pairs(node);
                self.agenda.mark(Item::Pod(pod.clone()));
            }
        }
        count
    }

    pub(super) fn mark_node_and_pairs(&mut self, node: &NodeName) {
        let keys = self.world.actual.pairs_on_node(node).map(|(key, _)| key.clone());
        for key in keys.collect::<Vec<_>>() {
            self.mark_with_siblings(&key);
        }
        let actual = &self.world.actual;
        // A disk that dangles here is recovered by a pair of another node.
        for (_, machine) in self.machines_of(node) {
            actual.pairs_on_machine(&machine).for_each(|(key, _)| self.agenda.mark_pair(key));
        }
        self.agenda.mark(Item::Node(node.clone()));
    }

    /// Of a shared volume's pairs on other nodes, only those that wait for a holder can care.
    fn mark_with_siblings(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        self.agenda.mark_pair(key);
        for sibling in view.siblings_that_matter(view.is_shared()) {
            self.agenda.mark_pair(sibling.key);
        }
        for held in self.world.actual.held_back_from(view.pair) {
            self.agenda.mark_pair(held);
        }
    }

    /// Marks a pair that changed, and those that may be waiting for that.
    pub(super) fn mark_around(&mut self, key: &PairKey) {
        self.mark_with_siblings(key);
        let Some(view) = View::new(&self.world, key) else { return };
        let actual = &self.world.actual;
        let contested = actual.pairs_on_node(&key.node).filter(|(_, other)| {
            matches!(other.progress.wait, Some((Wait::DeviceContested(_), _)))
        });
        for (key, _) in contested {
            self.agenda.mark_pair(key);
        }
        for namesake in view.namesakes() {
            self.agenda.mark_pair(namesake.key);
        }
    }
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = &NamespacedName> {
    pod.volumes.iter().filter_map(PodVolume::claim)
}
