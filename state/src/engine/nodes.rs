//! Nodes: what their changes mean, and which machines are behind them.

use std::collections::BTreeMap;

use super::Engine;
use crate::mirror::Delta;
use crate::pair::{Binding, Presence, Witness};
use crate::*;

impl Engine {
    pub(super) fn on_node(&mut self, change: Watch<NodeName, Node>) {
        let live = matches!(change, Watch::Applied(_));
        for delta in self.world.actual.nodes.watch(change) {
            if live && self.is_foreign_listing(&delta) {
                self.saw_foreign_change(format!("volumesAttached of Node {}", delta.key));
            }
            self.node_changed(delta);
        }
    }

    fn is_foreign_listing(&self, delta: &Delta<NodeName, Node>) -> bool {
        let actual = &self.world.actual;
        let (Some((uid, old)), Some(new)) = (&delta.before, actual.nodes.get(&delta.key)) else {
            return false;
        };
        self.world.policy.mode == Mode::Controller
            && new.managed
            && actual.nodes.uid(&delta.key) == Some(uid)
            && !old.attached.keys().eq(new.attached.keys())
            && actual.records.get(&delta.key).is_some_and(|record| {
                record.maybe_listed.is_none() && record.listed_late.is_empty()
            })
    }

    pub(super) fn node_changed(&mut self, delta: Delta<NodeName, Node>) {
        let (name, now) = (&delta.key, self.world.now);
        let actual = &mut self.world.actual;
        let (node, uid) = (actual.nodes.get(name), actual.nodes.uid(name));
        let same = delta.before.as_ref().filter(|(old, _)| Some(old) == uid).map(|(_, old)| old);
        let ready = node.is_some_and(|node| node.ready);
        let shaken = match (same, node) {
            (Some(old), Some(new)) => old.boot_id != new.boot_id || (old.ready && !new.ready),
            (None, new) => new.is_some() && actual.pairs_on_node(name).next().is_some(),
            (Some(_), None) => false,
        };
        let is_same = same.is_some();
        let rebooted = same.zip(node).is_some_and(|(old, new)| old.boot_id != new.boot_id);
        let boot = node.and_then(|node| node.boot_id.clone());

        let record = actual.record_mut(name);
        if let Some(boot) = boot
            && record.boot.replace(boot.clone()).is_some_and(|last| last != boot)
        {
            record.booted_at =
                (!self.world.lost_watches.contains(&ObjectKind::Node)).then_some(now);
        }
        if !is_same {
            record.last_in_use =
                delta.last_words.map(|(uid, node)| (Witness::of(&uid, &node), node.in_use));
            (record.ready_since, record.unready_since) = (None, None);
            self.doubt_pairs_on(name);
        }
        let record = self.world.actual.record_mut(name);
        record.ready_since = ready.then(|| record.ready_since.filter(|_| !rebooted).unwrap_or(now));
        record.rebooted_at = rebooted.then_some(now).or(record.rebooted_at);
        record.unready_since = (!ready).then(|| record.unready_since.unwrap_or(now));

        self.review_dead_mounts(name, same);
        self.find_machines(name);
        if shaken {
            for (driver, machine) in self.machines_of(name) {
                self.trigger_verification(&driver, machine);
            }
        }
        if self.standing.is_leading() {
            self.adopt_listed(name);
        }
        self.mark_node_and_pairs(name);
    }

    /// What was confirmed for an earlier Node is confirmed again before a new one is told of it.
    fn doubt_pairs_on(&mut self, node: &NodeName) {
        let actual = &mut self.world.actual;
        let keys: Vec<_> = actual.pairs_on_node(node).map(|(key, _)| key.clone()).collect();
        for key in keys {
            let published = actual
                .pair(&key)
                .and_then(|pair| actual.attachment_of(pair))
                .is_some_and(|it| it.status.is_cleanly_attached());
            if let Some(pair) = actual.pair_mut(&key).filter(|_| published)
                && let Presence::Present(device) = &pair.presence
            {
                pair.presence = Presence::Reported(device.clone());
            }
        }
    }

    pub(super) fn find_machines(&mut self, name: &NodeName) {
        let actual = &self.world.actual;
        let mut machines = BTreeMap::new();
        if let (Some(node), Some(csi_node)) = (actual.nodes.get(name), actual.csi_nodes.get(name)) {
            for (driver, node_id) in &csi_node.ids {
                let Some(cloud) = self.world.clouds.get(driver) else { continue };
                let machine = cloud.machine(node_id, node.provider_id.as_ref());
                machines.insert(
                    driver.clone(),
                    machine.map(|machine| Binding { machine, node_id: node_id.clone() }),
                );
            }
        }
        let before = self.machines_of(name);
        self.world.actual.record_mut(name).machines = machines;
        let after = self.machines_of(name);
        for (_, machine) in &before {
            self.world.actual.nodes_by_machine.remove(machine, name);
        }
        for (driver, machine) in after {
            self.world.actual.nodes_by_machine.insert(&machine, name);
            if before.iter().any(|(old_driver, old)| *old_driver == driver && *old != machine) {
                self.trigger_verification(&driver, machine);
            }
        }
    }

    pub(super) fn machines_of(&self, node: &NodeName) -> Vec<(DriverName, MachineId)> {
        let machines =
            self.world.actual.records.get(node).into_iter().flat_map(|record| &record.machines);
        machines
            .filter_map(|(driver, binding)| {
                Some((driver.clone(), binding.as_ref().ok()?.machine.clone()))
            })
            .collect()
    }

    /// Every entry of `volumesAttached` is Berth's to keep or remove, so each needs a pair.
    pub(super) fn adopt_listed(&mut self, name: &NodeName) {
        let actual = &self.world.actual;
        let Some(node) = actual
            .nodes
            .get(name)
            .filter(|node| node.managed && self.world.policy.mode == Mode::Controller)
        else {
            return;
        };
        let keys = node
            .attached
            .keys()
            .map(|volume| PairKey { node: name.clone(), volume: volume.clone() });
        for key in keys.filter(|key| actual.pair(key).is_none()).collect::<Vec<_>>() {
            self.ensure_pair(&key);
        }
    }

    pub(super) fn forget_node_if_unused(&mut self, name: &NodeName) {
        let actual = &mut self.world.actual;
        let unused = actual.nodes.uid(name).is_none()
            && actual.pairs_on_node(name).next().is_none()
            && actual.records.get(name).is_some_and(|record| record.request.is_none());
        if unused {
            actual.records.remove(name);
        }
    }
}
