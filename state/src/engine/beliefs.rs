//! Where a pair's beliefs come from when no cloud has spoken: the API objects and the clock.

use std::sync::Arc;

use super::Engine;
use crate::pair::{Binding, Pair, Presence, Timeout};
use crate::plan::View;
use crate::*;

impl Engine {
    /// Makes the pair, if it is new, with what the API objects say of it.
    pub(super) fn ensure_pair(&mut self, key: &PairKey) {
        if self.world.actual.pair(key).is_some() {
            return;
        }
        let wanted = self.world.desired.wants(key).first().map(|want| want.volume.clone());
        let volume = wanted.unwrap_or_else(|| Arc::new(Volume::named(key.volume.clone())));
        let mut pair = Pair::new(volume.clone(), self.world.disk_of(&volume), &key.node);
        // Rule 7: an earlier pair of this disk may have ended just now.
        pair.changed_at = self.world.now;
        self.world.actual.insert_pair(key, pair);
        self.inherit(key);
        self.agenda.mark_pair(key);

        // A stray on another node may turn out to be this volume's, and then it holds the disk.
        let (actual, Some(csi)) = (&self.world.actual, &volume.csi) else { return };
        let nodes = actual.strays.iter().filter_map(|name| {
            let stray = actual.attachments.get(name)?;
            (AttachmentName::of(&csi.handle, &csi.driver, &stray.node) == *name)
                .then(|| stray.node.clone())
        });
        for node in nodes.collect::<Vec<_>>() {
            self.ensure_pair(&PairKey { node, volume: key.volume.clone() });
        }
    }

    /// Believes what another process left behind, and assumes that its last call may still land.
    pub(super) fn inherit(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key) else { return };
        let (attachment, shown) = (view.attachment.cloned(), view.shown());
        let actual = &self.world.actual;
        let uid = view
            .attachment
            .and(view.pair.attachment.as_ref())
            .and_then(|name| actual.attachments.uid(name))
            .cloned();
        let listed = view.is_listed() && view.mode() == Mode::Controller;
        let landing_until =
            view.serving_cloud().map_or(Time::EPOCH, |cloud| now + cloud.pacing().settling_time);
        let older_node =
            view.node.filter(|node| view.attachment.is_none_or(|it| node.created <= it.created));
        let record = valid_record(&view).cloned();
        let record_lost = view.attachment.and_then(|it| it.record.as_ref()).is_some_and(|it| {
            view.pair.volume.csi.as_ref().is_some_and(|csi| csi.handle != it.handle)
        });
        // A VolumeAttachment that no attacher has taken up says less than the entry does.
        let only_listed = listed
            && view.attachment.is_none_or(|it| {
                view.cloud().is_some() && !it.finalizer && it.status == Status::default()
            });
        let current_boot = || view.node.and_then(|node| node.boot_id.clone());
        let boot = record.as_ref().map_or_else(current_boot, |record| record.boot.clone());
        let witness = older_node.and(view.speaker()).filter(|it| boot.is_none() || it.boot == boot);

        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.witness = pair.witness.take().or(witness);
        // The last process withdraws before it deletes, and lists a disk that it leaves attached.
        let leaving = attachment.as_ref().is_some_and(|it| match it.deleted {
            None => it.status.attached && !listed && self.world.policy.mode == Mode::Controller,
            Some(_) => listed || self.world.policy.mode == Mode::Attacher,
        });
        if leaving && pair.attachment_uid != uid {
            pair.removal_may_land_until = now + WRITE_LIFETIME;
        }
        pair.attachment_uid = uid;
        pair.boot = boot;
        if only_listed && !pair.may_hold() {
            (pair.presence, pair.grandfathered, pair.changed_at) = (Presence::Unknown, true, now);
        }
        let Some(attachment) = attachment else { return };
        // Rule 5: the record that was overwritten may have told of an attach that can still land.
        if record_lost && now < landing_until {
            pair.attach_may_land_until = pair.attach_may_land_until.max(landing_until);
            pair.settles_at = Some(pair.attach_may_land_until.unix_seconds() + 1);
        }
        if attachment.deleted.is_some() {
            pair.deleting_since.get_or_insert(now);
        }
        // An attacher adds its finalizer before its first call.
        if attachment.finalizer || attachment.status.attached {
            let clean = attachment.status.is_cleanly_attached();
            if !clean {
                pair.attach_may_land_until = pair.attach_may_land_until.max(landing_until);
                pair.former_device = shown.clone();
            }
            if attachment.deleted.is_some() {
                pair.detach_may_land_until = pair.detach_may_land_until.max(landing_until);
            }
            let reported = shown.filter(|_| clean && attachment.deleted.is_none());
            pair.presence = reported.map_or(Presence::Unknown, Presence::Reported);
            pair.changed_at = now;
        }
        let work = match (attachment.deleted, &attachment.status.attach_error) {
            (Some(deleted), _) => Some((Direction::Detach, deleted)),
            (None, error) => error.as_ref().map(|error| (Direction::Attach, error.time)),
        };
        pair.progress.work = pair.progress.work.or(work);
        if let Some(record) = record {
            pair.settles_at = record.settles_at;
            let settles_at = Time::from_unix_seconds(record.settles_at.unwrap_or_default());
            pair.attach_may_land_until =
                pair.attach_may_land_until.max(settles_at.min(landing_until));
            let repairs = record.repairs.iter().rev().take(MAX_REPAIRS).rev();
            let times = repairs.map(|seconds| Time::from_unix_seconds(*seconds).min(now));
            self.repairs.entry(pair.disk.clone()).or_insert_with(|| times.collect());
            pair.repair_due = record.repair_held && !attachment.status.is_cleanly_attached();
            (pair.repairs, pair.restart_pods) = (record.repairs, record.restart_pods);
        }
    }

    /// Brings the beliefs that follow from other facts up to date, ahead of a plan.
    pub(super) fn refresh(&mut self, key: &PairKey) {
        self.refresh_removal(key);
        self.refresh_offer(key);
        self.refresh_volume(key);
        self.refresh_binding(key);
        self.refresh_witness(key);
        self.refresh_timeout(key);
        self.notice_replaced_machine(key);
        self.grant_repair(key);
    }

    /// Only a read shows whether a removal did land in the end: the watch may lag.
    fn refresh_removal(&mut self, key: &PairKey) {
        let now = self.world.now;
        if let Some(pair) = self.world.actual.pair_mut(key)
            && pair.removal_may_land_until != Time::EPOCH
            && now >= pair.removal_may_land_until
            && pair.request.is_none()
        {
            (pair.removal_may_land_until, pair.stale) = (Time::EPOCH, true);
        }
    }

    /// The same goes for a device that a failed write may have published.
    fn refresh_offer(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(pair) = self.world.actual.pair_mut(key).filter(|pair| pair.request.is_none())
        else {
            return;
        };
        let Some((_, until)) = pair.offered else { return };
        pair.stale |= now >= until;
        self.wake_pair_at(key, until);
    }

    /// Rule 8: a PersistentVolume's word goes before that of a pod's inline volume.
    fn refresh_volume(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        let desired = &self.world.desired;
        let want = view.wants.iter().find(|want| want.source.pv().is_some()).or(view.wants.first());
        let from_pv = desired.pvs_by_disk.get(&view.pair.disk).find_map(|name| {
            let volume =
                desired.pvs.get(name)?.volume().filter(|volume| volume.name == key.volume)?;
            Some((volume, name))
        });
        let volume = match (want, from_pv, view.attachment.map(|it| &it.source)) {
            (Some(want), ..) if want.source.pv().is_some() => &want.volume,
            (_, Some((volume, _)), _) => volume,
            (Some(want), ..) => &want.volume,
            (_, _, Some(Source::Inline(volume))) if volume.name == key.volume => volume,
            _ => &view.pair.volume,
        };
        let source = (view.attachment.map(|it| it.source.clone()))
            .or_else(|| want.map(|want| want.source.clone()))
            .or_else(|| view.pair.source.clone())
            .or_else(|| from_pv.map(|(_, name)| Source::Pv(name.clone())));
        let volume = volume.clone();
        let restart_pods = view
            .pair
            .restart_pods
            .iter()
            .filter(|uid| view.wants.iter().any(|want| want.pod.uid == **uid));
        let restart_pods = restart_pods.cloned().collect();
        if let Some(pair) = self.world.actual.pair_mut(key) {
            (pair.volume, pair.source, pair.restart_pods) = (volume, source, restart_pods);
        }
    }

    fn refresh_binding(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key).filter(|view| view.pair.operation.is_none())
        else {
            return;
        };
        let Some(binding) =
            stored_binding(&view).filter(|stored| view.pair.binding.as_ref() != Some(stored))
        else {
            return;
        };
        let now = self.world.now;
        if let Some(pair) = self.world.actual.pair_mut(key)
            && pair.machine().is_some_and(|machine| *machine != binding.machine)
        {
            let intended =
                pair.next_binding.take().filter(|(machine, _)| *machine == binding.machine);
            pair.presence = intended.map_or(Presence::Unknown, |(_, presence)| presence);
            (pair.setback, pair.changed_at, pair.device_taken) = (None, now, false);
        }
        self.world.actual.bind(key, Some(binding));
    }

    /// Rule 1: a Node made again, or booted again, is no evidence that the old machine unmounted.
    /// It speaks for a disk that is not there yet, or once it has been Ready on the same machine
    /// for a while.
    fn refresh_witness(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        let Some(speaker) = view.speaker().filter(|it| view.pair.witness.as_ref() != Some(it))
        else {
            return;
        };
        let named = view.target().is_ok() && self.world.actual.csi_nodes.fault(&key.node).is_none();
        // Without a provider there is no machine to tell apart from the node's name.
        let same_machine = view.cloud().is_none() || (named && view.former_machine().is_none());
        let proven_at = view
            .record
            .and_then(|record| record.ready_since)
            .filter(|_| same_machine)
            .map(|since| since + NEW_NODE_PROBATION);
        let (held, now) = (view.pair.may_hold(), view.now());
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        if !held {
            pair.boot.clone_from(&speaker.boot);
        }
        if !held || proven_at.is_some_and(|at| now >= at) {
            pair.witness = Some(speaker);
        } else if let Some(at) = proven_at {
            self.wake_pair_at(key, at);
        }
    }

    fn refresh_timeout(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(wanted) = View::new(&self.world, key).map(|view| view.is_wanted()) else { return };
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.unwanted_since = (!wanted).then(|| pair.unwanted_since.unwrap_or(now));
        }
        let Some(view) = View::new(&self.world, key) else { return };
        let needed = view.mode() != Mode::Monitor && view.claims_disk();
        let timeout = match view.timeout_due_at().filter(|_| needed) {
            None => Timeout::NotDue,
            Some(_) if view.pair.timeout == Timeout::Granted => Timeout::Granted,
            // A detach that may go ahead anyway must not use up the cap.
            Some(due) if now >= due && view.clearance().is_err() && !view.is_paused() => self
                .timeouts
                .admit(&key.node, now)
                .map_or_else(Timeout::CappedUntil, |()| Timeout::Granted),
            Some(due) => {
                self.wake_pair_at(key, due);
                Timeout::NotDue
            }
        };
        if let Timeout::CappedUntil(room) = timeout {
            self.wake_pair_at(key, room);
        }
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.timeout = timeout;
        }
    }

    fn notice_replaced_machine(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key).filter(|view| view.serving_cloud().is_some())
        else {
            return;
        };
        let (Some(former), Some(shown), None) =
            (view.former_machine(), view.shown(), &view.pair.former_device)
        else {
            return;
        };
        let drift = Drift::MachineReplaced { former: former.clone() };
        if let Some(pair) = self.world.actual.pair_mut(key) {
            (pair.former_device, pair.suspect) = (Some(shown), true);
        }
        self.report_drift(key, drift);
    }

    /// Berth does not fight a person: a disk that keeps being removed stays out for a while.
    fn grant_repair(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key)
            .filter(|view| view.pair.repair_due && view.is_wanted() && !view.is_paused())
        else {
            return;
        };
        let Some(driver) = view.pair.volume.driver().cloned() else { return };
        let recent = self.repairs.entry(view.pair.disk.clone()).or_default();
        recent.retain(|at| now < *at + REPAIR_WINDOW);
        if let Some(oldest) = recent.first().copied().filter(|_| recent.len() >= MAX_REPAIRS) {
            return self.wake_pair_at(key, oldest + REPAIR_WINDOW);
        }
        recent.push(now);
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.repair_due = false;
            pair.repairs = recent.iter().map(|at| at.unix_seconds()).collect();
        }
        self.measure(Measurement::Repair { driver, pair: key.clone() });
    }
}

fn valid_record<'a>(view: &View<'a>) -> Option<&'a Record> {
    let (attachment, csi) = (view.attachment?, view.pair.volume.csi.as_ref()?);
    attachment.record.as_ref().filter(|record| {
        record.handle == csi.handle && attachment.node_id.as_ref() == Some(&record.node_id)
    })
}

/// The machine that the VolumeAttachment names, by Berth's record or else the stock annotation.
fn stored_binding(view: &View<'_>) -> Option<Binding> {
    let (attachment, cloud) = (view.attachment?, view.cloud()?);
    if let Some(record) = valid_record(view)
        && let Ok(machine) = cloud.stored_machine(record.machine.as_str())
    {
        return Some(Binding { machine, node_id: record.node_id.clone() });
    }
    let known = view.pair.binding.as_ref();
    match &attachment.node_id {
        // The providerID may have changed since, so a machine once found is kept.
        Some(node_id) if known.is_none_or(|known| known.node_id != *node_id) => {
            let provider_id = view.node.and_then(|node| node.provider_id.as_ref());
            Some(Binding {
                machine: cloud.machine(node_id, provider_id).ok()?,
                node_id: node_id.clone(),
            })
        }
        None if known.is_none() && view.pair.may_hold() => view.target().ok().cloned(),
        _ => None,
    }
}
