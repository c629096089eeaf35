//! What a new pair, or a new leader, believes on the word of the API objects.

use std::sync::Arc;

use super::Engine;
use crate::pair::{Pair, Presence};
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
        self.world.insert_pair(key, pair);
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
        self.inherit_beliefs(key);
        self.inherit_dead_mount(key);
        // Another pair of the disk may be planned first, and must see which machine this one is on.
        self.refresh_binding(key);
    }

    fn inherit_beliefs(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key) else { return };
        let (attachment, shown) = (view.attachment.cloned(), view.shown());
        let fixed_device = view.fixed_device();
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
        let record = view.valid_record().cloned();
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
            (pair.presence, pair.known_from_entry, pair.changed_at) =
                (Presence::Unknown, true, now);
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
                // Rule 4: while `attached` is true, kubelet goes to a fixed device.
                let visited = fixed_device.filter(|_| attachment.status.attached);
                pair.former_device = shown.clone().or(visited);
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
            self.repairs.entry(pair.named_disk.clone()).or_insert_with(|| times.collect());
            pair.repair_due = record.repair_held && !attachment.status.is_cleanly_attached();
            pair.repairs = record.repairs;
        }
    }
}
