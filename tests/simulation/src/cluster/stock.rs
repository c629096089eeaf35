//! The stock programs: the attach/detach controller, the attacher of a foreign driver, and the
//! cloud driver's attacher for as long as it has the lease.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_state::*;

use super::attachment_name;
use crate::cloud::{Actor, DEVICE_KEY, Operation, disk_of, may_share};
use crate::*;

const REACTION: Duration = millis(600);
const STOCK_TIMEOUT: Duration = minutes(6);

pub(crate) struct Stock {
    pub attacher_has_lease: bool,
    pub foreign_attacher_is_down: bool,
    controller_is_down: bool,
    /// The controller's actual state, and since when each pair is unwanted.
    pairs: BTreeMap<PairKey, (Arc<Volume>, Option<Time>)>,
    due: bool,
}

impl Stock {
    pub(crate) fn new(attacher_has_lease: bool) -> Self {
        Self {
            attacher_has_lease,
            foreign_attacher_is_down: false,
            controller_is_down: false,
            pairs: BTreeMap::new(),
            due: false,
        }
    }
}

impl World {
    pub(crate) fn stock_controller_knows(&self, node: &NodeName, volume: &VolumeName) -> bool {
        self.stock.pairs.contains_key(&PairKey { node: node.clone(), volume: volume.clone() })
    }

    /// The stock attacher is removed, and Berth gets its lease.
    pub fn retire_stock_attacher(&mut self) {
        self.stock.attacher_has_lease = false;
        self.take_driver_lease();
    }

    pub fn set_foreign_attacher_down(&mut self, down: bool) {
        self.stock.foreign_attacher_is_down = down;
        self.wake_stock();
    }

    pub fn stop_stock_controller(&mut self) {
        self.stock.controller_is_down = true;
    }

    pub(crate) fn wake_stock(&mut self) {
        if std::mem::replace(&mut self.stock.due, true) {
            return;
        }
        self.soon(REACTION, |world| {
            world.stock.due = false;
            world.run_attachers();
            if world.policy.mode != Mode::Controller && !world.stock.controller_is_down {
                world.run_stock_controller();
            }
        });
    }

    fn run_stock_controller(&mut self) {
        for (key, (volume, _)) in self.stock.pairs.clone() {
            if self.api.is_wanted(&key.node, &key.volume) {
                self.stock_attach(&key, &volume);
            } else {
                self.stock_detach(&key, &volume);
            }
        }
        for (node, volume) in
            self.api.wanted().map(|(a, b)| (a.clone(), b.clone())).collect::<Vec<_>>()
        {
            let held =
                self.stock.pairs.keys().any(|key| {
                    key.volume == volume.name && (key.node == node || !volume.multi_attach)
                });
            if !held && self.api.nodes.get(&node).is_some() {
                self.stock_attach(&PairKey { node, volume: volume.name.clone() }, &volume);
            }
        }
    }

    fn stock_attach(&mut self, key: &PairKey, volume: &Arc<Volume>) {
        self.stock.pairs.insert(key.clone(), (volume.clone(), None));
        let attachment = self.api.attachment_of(&key.node, &key.volume);
        match (attachment, volume.driver()) {
            (None, Some(driver)) => {
                let source = self.api.source_of(volume);
                let attachment = self.api.new_attachment(driver.clone(), key.node.clone(), source);
                let name = attachment_name(volume, &key.node).expect("a CSI volume");
                self.api.attachments.create(name, attachment);
                self.set_listed(key, false);
            }
            (Some(it), _) if !it.status.attached || it.deleted.is_some() => {}
            _ => self.set_listed(key, true),
        }
    }

    fn stock_detach(&mut self, key: &PairKey, volume: &Arc<Volume>) {
        let attachment = self.api.attachment_of(&key.node, &key.volume);
        let unfinished = attachment.is_some_and(|it| !it.status.attached && it.deleted.is_none());
        let berths = disk_of(volume).is_some() && !self.stock.attacher_has_lease;
        if unfinished && berths && self.strikes(Fault::ForgottenAttachment) {
            self.set_listed(key, false);
            return drop(self.stock.pairs.remove(key));
        }
        let now = self.now();
        let (_, since) = self.stock.pairs.get_mut(key).expect("a known pair");
        let timed_out = now >= *since.get_or_insert(now) + STOCK_TIMEOUT;
        if *since == Some(now) {
            self.after(STOCK_TIMEOUT, Self::wake_stock);
        }
        let released = self.api.nodes.get(&key.node).map_or(timed_out, |node| {
            let tainted =
                node.out_of_service || node.fenced || self.api.marks(&key.node).has_failover_taint;
            !node.in_use.contains(&key.volume) || tainted || (timed_out && !node.ready)
        });
        if !released {
            return;
        }
        self.set_listed(key, false);
        if self.api.attachment_of(&key.node, &key.volume).is_some() {
            self.api.delete_attachment(&attachment_name(volume, &key.node).expect("a CSI volume"));
        } else {
            self.stock.pairs.remove(key);
        }
    }

    fn set_listed(&mut self, key: &PairKey, listed: bool) {
        let nodes = &mut self.api.nodes;
        if nodes
            .get(&key.node)
            .is_some_and(|node| node.attached.contains_key(&key.volume) != listed)
        {
            nodes.edit(&key.node, |node| {
                node.attached.retain(|volume, _| *volume != key.volume);
                node.attached.extend(listed.then(|| (key.volume.clone(), "".into())));
            });
        }
    }

    fn run_attachers(&mut self) {
        let served = |it: &Attachment| match it.driver.as_str() {
            CLOUD_DRIVER => self.stock.attacher_has_lease,
            _ => !self.stock.foreign_attacher_is_down,
        };
        let work = self
            .api
            .attachments
            .iter()
            .filter(|(_, it)| served(it) && (it.deleted.is_some() || !it.status.attached));
        for (name, attachment) in
            work.map(|(name, it)| (name.clone(), it.clone())).collect::<Vec<_>>()
        {
            match disk_of(self.api.volume_behind(&attachment.source)) {
                Some(disk) => self.serve_cloud_attachment(&name, &attachment, disk),
                None if attachment.deleted.is_some() => self.api.release_attachment(&name),
                None if attachment.finalizer => {
                    self.api.attachments.edit(&name, |it| it.status.attached = true)
                }
                None => self.api.attachments.edit(&name, |it| it.finalizer = true),
            }
        }
    }

    /// Kinder than the real attacher, whose own faults are not under test: it keeps to the machine
    /// that it first chose and to rule 4, and knows two spellings of one disk.
    fn serve_cloud_attachment(
        &mut self,
        name: &AttachmentName,
        attachment: &Attachment,
        disk: DiskId,
    ) {
        let Some(machine) = attachment.node_id.as_ref().map(|id| MachineId::new(id.as_str()))
        else {
            let id = self
                .api
                .csi_nodes
                .get(&attachment.node)
                .and_then(|it| it.ids.get(CLOUD_DRIVER))
                .cloned();
            return self
                .api
                .attachments
                .edit(name, |it| (it.finalizer, it.node_id) = (id.is_some(), id));
        };
        if self.cloud.operations_on(&disk).next().is_some() {
            return;
        }
        let shared = may_share(self.api.volume_behind(&attachment.source));
        let respelt = self.api.attachments.iter().any(|(other, it)| {
            other != name
                && it.node_id == attachment.node_id
                && disk_of(self.api.volume_behind(&it.source)).as_ref() == Some(&disk)
        });
        if respelt && attachment.deleted.is_some() {
            return self.api.release_attachment(name);
        }
        let (direction, device) =
            match (attachment.deleted, self.cloud.device_of(&machine, &disk).cloned()) {
                (Some(_), None) => return self.api.release_attachment(name),
                (Some(_), Some(device)) => (Direction::Detach, device),
                (None, Some(device)) => {
                    let key = (self.cloud.flavor != Flavor::Fixed).then_some(DEVICE_KEY);
                    let metadata =
                        key.map(|key| (key.into(), device.to_string())).into_iter().collect();
                    let status = Status { attached: true, metadata, ..Status::default() };
                    return self.api.attachments.edit(name, |it| it.status = status);
                }
                (None, None) if self.cloud.refusal(&machine, &disk, shared).is_some() => return,
                (None, None) => {
                    let neighbours =
                        self.api.attachments.iter().filter(|(_, it)| it.node == attachment.node);
                    let shown: BTreeSet<_> =
                        neighbours.filter_map(|(_, it)| self.shown_device(it)).collect();
                    let Some(device) = self.cloud.free_device(&machine, &disk, &shown) else {
                        return;
                    };
                    (Direction::Attach, device)
                }
            };
        let (take_from, actor) = (Vec::new(), Actor::Stock);
        let operation = Operation { machine, disk, device, direction, shared, take_from, actor };
        self.submit(operation, Duration::ZERO, |_, _| {});
    }
}
