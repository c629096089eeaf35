//! Keeps a pair's beliefs in step with the API objects and the clock.

use super::Engine;
use crate::pair::{Binding, Presence, Timeout};
use crate::plan::View;
use crate::*;

impl Engine {
    /// Brings the beliefs that follow from other facts up to date, ahead of a plan.
    pub(super) fn refresh(&mut self, key: &PairKey) {
        self.refresh_removal(key);
        self.refresh_offer(key);
        self.refresh_volume(key);
        self.refresh_binding(key);
        self.refresh_witness(key);
        self.refresh_dead_mount(key);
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
        let from_pv = desired.pvs_by_disk.get(&view.pair.named_disk).find_map(|name| {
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
        if let Some(pair) = self.world.actual.pair_mut(key) {
            (pair.volume, pair.source) = (volume, source);
        }
    }

    pub(super) fn refresh_binding(&mut self, key: &PairKey) {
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
        self.world.bind(key, Some(binding));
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
        let Some(view) = View::new(&self.world, key) else { return };
        // Rule 6: the timeout does not run while a pod may want the volume.
        let wanted = view.is_wanted()
            || (view.mode() == Mode::Controller && view.possibly_wanted().is_err());
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.unwanted_since = (!wanted).then(|| pair.unwanted_since.unwrap_or(now));
        }
        let Some(view) = View::new(&self.world, key) else { return };
        let needed =
            view.mode() != Mode::Monitor && view.claims_disk() && self.world.sees_cluster().is_ok();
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
        let recent = self.repairs.entry(view.pair.named_disk.clone()).or_default();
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

/// The machine that the VolumeAttachment names, by Berth's record or else the stock annotation.
fn stored_binding(view: &View<'_>) -> Option<Binding> {
    let (attachment, cloud) = (view.attachment?, view.cloud()?);
    if let Some(record) = view.valid_record()
        && let Ok(machine) = cloud.stored_machine(record.machine.as_str())
    {
        return Some(Binding { machine, node_id: record.node_id.clone() });
    }
    if view.stand_in_machine().is_some() {
        return None;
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
