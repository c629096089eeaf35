//! VolumeAttachments: which pair each belongs to, and the requests about them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Engine, Item};
use crate::mirror::Delta;
use crate::pair::{Pending, Presence};
use crate::plan::View;
use crate::time::{Backoff, Retry};
use crate::*;

/// Writes that go together cost far less processor time than as many that each wake the process.
const ANNOTATIONS_PER_ROUND: usize = 10;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

/// Inherited attachments that wait for their record.
#[derive(Default)]
pub(super) struct AnnotationQueue {
    waiting: BTreeSet<PairKey>,
    next_round: Time,
    left_in_round: usize,
}

impl Engine {
    pub(super) fn on_attachment(&mut self, change: Watch<AttachmentName, Attachment>) {
        let live = matches!(change, Watch::Applied(_) | Watch::Deleted(_));
        for delta in self.world.actual.attachments.watch(change) {
            if live && self.is_foreign_change(&delta) {
                self.saw_foreign_change(format!("VolumeAttachment {}", delta.key));
            }
            self.attachment_changed(delta);
        }
    }

    fn is_foreign_change(&self, delta: &Delta<AttachmentName, Attachment>) -> bool {
        let actual = &self.world.actual;
        let pair = actual.pair_of(&delta.key).and_then(|key| actual.pair(key));
        if pair.is_some_and(|pair| pair.request.is_some() || pair.stale) {
            return false;
        }
        let (old, new) = (delta.old(), actual.attachments.get(&delta.key));
        let Some(either) = old.or(new) else { return false };
        let lives = |it: Option<&Attachment>| it.is_some_and(|it| it.deleted.is_none());
        // Failover tools delete VolumeAttachments too, but only a controller makes them.
        let by_controller = !lives(old) && lives(new);
        let by_attacher = old.is_some_and(|old| match new {
            None => old.finalizer,
            Some(new) => {
                old.finalizer != new.finalizer
                    || old.status.attached != new.status.attached
                    || old.status.metadata != new.status.metadata
            }
        });
        (by_controller && self.world.policy.mode == Mode::Controller)
            || (by_attacher && self.world.serves(&either.driver))
    }

    fn attachment_changed(&mut self, delta: Delta<AttachmentName, Attachment>) {
        let (name, actual) = (&delta.key, &mut self.world.actual);
        let (old, new) = (delta.old(), actual.attachments.get(name));
        let (old_pv, new_pv) =
            (old.and_then(|it| it.source.pv()), new.and_then(|it| it.source.pv()));
        actual.attachments_by_node.relink(old.map(|it| &it.node), new.map(|it| &it.node), name);
        actual.attachments_by_pv.relink(old_pv, new_pv, name);
        for pv in old_pv.into_iter().chain(new_pv) {
            self.agenda.mark(Item::Pv(pv.clone()));
        }
        let status_changed =
            old.map(|it| (&it.status, it.deleted)) != new.map(|it| (&it.status, it.deleted));
        let node = old.or(new).map(|it| it.node.clone());

        let Some(key) = actual.pair_of(name).cloned() else {
            // A stray may have stood in the way of a device.
            if actual.strays.remove(name)
                && let Some(node) = node
            {
                self.mark_node_and_pairs(&node);
            }
            return self.agenda.mark(Item::Attachment(delta.key));
        };
        self.track_attachment(&key, status_changed);
        self.mark_around(&key);
    }

    /// Finds the pair of a VolumeAttachment. Rule 8: a handle counts only if it hashes to the name.
    pub(super) fn identify_attachment(&mut self, name: &AttachmentName) {
        let actual = &self.world.actual;
        let Some(attachment) =
            actual.attachments.get(name).filter(|_| actual.pair_of(name).is_none())
        else {
            return;
        };
        let volume = match &attachment.source {
            Source::Pv(pv) => self.world.desired.pvs.get(pv).and_then(PersistentVolume::volume),
            Source::Inline(volume) => Some(volume),
        };
        let stored = attachment.record.as_ref().map(|record| &record.handle);
        let current = volume.and_then(|volume| volume.csi.as_ref()).map(|csi| &csi.handle);
        // The handle of an in-tree volume changes with its labels. The Node still has the old one.
        let node = actual.nodes.get(&attachment.node).filter(|_| current.is_some());
        let former = (node.into_iter().flat_map(|it| it.attached.keys().chain(&it.in_use)))
            .filter_map(|name| Some(name.as_csi()?.1));
        let mut handles = stored.into_iter().chain(current).cloned().chain(former);
        let found = handles.find(|handle| {
            AttachmentName::of(handle, &attachment.driver, &attachment.node) == *name
        });
        drop(handles);
        match found {
            Some(handle) => {
                let key = PairKey {
                    node: attachment.node.clone(),
                    volume: VolumeName::csi(&attachment.driver, &handle),
                };
                self.ensure_pair(&key);
            }
            None => drop(self.world.actual.strays.insert(name.clone())),
        }
    }

    pub(super) fn send_attachment_request(&mut self, key: &PairKey, request: AttachmentRequest) {
        let actual = &mut self.world.actual;
        let Some(name) = actual.pair(key).and_then(|pair| pair.attachment.clone()) else { return };
        let about = actual.attachments.revision(&name).cloned();
        let Some(pair) = actual.pair_mut(key) else { return };
        if matches!(
            request,
            AttachmentRequest::Delete { .. } | AttachmentRequest::RemoveFinalizer { .. }
        ) {
            pair.removal_may_land_until = self.world.now + WRITE_LIFETIME;
        }
        if let AttachmentRequest::SetStatus { status, .. } = &request
            && let Some(cloud) = pair.volume.driver().and_then(|it| self.world.clouds.get(it))
            && let Some(device) = status.device(cloud.as_ref(), Some(&pair.disk))
        {
            let (devices, until) = pair.offered.get_or_insert_default();
            devices.insert(device);
            *until = self.world.now + WRITE_LIFETIME;
        }
        let is_read = request == AttachmentRequest::Read;
        pair.request = Some(Box::new(Pending { about, is_read, sent: self.world.now }));
        self.actions.push(Action::Attachment(name, request));
    }

    pub(super) fn on_attachment_reply(
        &mut self,
        name: &AttachmentName,
        reply: Reply<AttachmentName, Attachment>,
    ) {
        let Some(key) = self.world.actual.pair_of(name).cloned() else { return };
        let Some(pending) = self.world.actual.pair_mut(&key).and_then(|pair| pair.request.take())
        else {
            return;
        };
        let attachments = &mut self.world.actual.attachments;
        let (answered, failure, delta) = match reply {
            Reply::Done(object) => (true, None, attachments.replied(object)),
            Reply::Gone => (
                true,
                None,
                pending.about.as_ref().and_then(|at| attachments.vanished(name, &at.uid)),
            ),
            Reply::Conflict => (false, None, None),
            Reply::Failed(failure) => (false, Some(failure), None),
        };
        // A write that changed nothing would be sent again at once, so it backs off like a failure.
        let caught_up = self.world.actual.attachments.revision(name) != pending.about.as_ref();
        if let Some(delta) = delta {
            self.attachment_changed(delta);
        }
        let Some(pair) = self.world.actual.pair_mut(&key) else { return };
        pair.stale = !answered;
        if failure.is_some() {
            pair.prolong_write(pending.sent, self.world.now);
        }
        if answered {
            pair.creating = false;
            pair.next_binding = None;
            // A write that went through makes the precondition of every earlier one fail.
            pair.offered.take_if(|(_, until)| !pending.is_read || pending.sent >= *until);
        } else {
            // The write may not have happened, and then kubelet could be shown the volume again.
            pair.unmounted &= pair.deleting_since.is_some();
            pair.request_failure = failure.or(pair.request_failure.take());
        }
        if !answered || !(pending.is_read || caught_up) {
            pair.request_retry.fail(Backoff::API, self.world.now, &mut self.jitter);
        } else if !pending.is_read {
            (pair.request_retry, pair.request_failure) = (Retry::default(), None);
        }
        self.mark_around(&key);
    }

    /// Whether it is this pair's turn for a write that nothing waits for.
    pub(super) fn may_annotate(&mut self, key: &PairKey) -> bool {
        let (queue, now) = (&mut self.annotations, self.world.now);
        if now >= queue.next_round {
            (queue.next_round, queue.left_in_round) = (now + BETWEEN_ROUNDS, ANNOTATIONS_PER_ROUND);
        }
        let turn = queue.left_in_round > 0;
        if turn {
            queue.left_in_round -= 1;
        } else {
            queue.waiting.insert(key.clone());
            self.agenda.mark_at(Item::Annotations, queue.next_round);
        }
        turn
    }

    pub(super) fn next_annotations(&mut self) {
        let waiting = &mut self.annotations.waiting;
        for key in std::iter::from_fn(|| waiting.pop_first()).take(ANNOTATIONS_PER_ROUND) {
            self.agenda.mark_pair(&key);
        }
        if !waiting.is_empty() {
            self.agenda.mark_at(Item::Annotations, self.world.now + BETWEEN_ROUNDS);
        }
    }

    /// Keeps a pair's beliefs about the right object when its VolumeAttachment changes.
    fn track_attachment(&mut self, key: &PairKey, status_changed: bool) {
        let actual = &self.world.actual;
        let Some(pair) = actual.pair(key) else { return };
        let attachment = actual.attachment_of(pair);
        let uid = attachment
            .and(pair.attachment.as_ref())
            .and_then(|name| actual.attachments.uid(name))
            .cloned();
        let replaced = uid != pair.attachment_uid;
        let untouched =
            attachment.is_some_and(|it| it.status == Status::default() && it.deleted.is_none());
        let attached = attachment.is_some_and(|it| it.status.attached);
        let deleting = attachment.is_some_and(|it| it.deleted.is_some());
        let decided = attachment.is_some_and(|it| it.status != Status::default());
        let watching = !pair.volume.driver().is_some_and(|driver| self.world.serves(driver));
        let inherit = uid.is_some()
            && ((replaced && !(pair.creating && untouched)) || (watching && status_changed));

        let others_acted = watching || !self.standing.is_leading();

        // Berth may have let it go with the disk in place, and cannot record that without the lease.
        let only_listed = replaced
            && uid.is_none()
            && watching
            && self.world.policy.mode == Mode::Controller
            && View::new(&self.world, key).is_some_and(|it| it.cloud().is_some() && it.is_listed());

        let now = self.world.now;
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.known_from_entry = (pair.known_from_entry || only_listed) && !decided;
        // Whoever ended the VolumeAttachment has probably detached the disk.
        if replaced && others_acted && pair.presence.device().is_some() {
            (pair.presence, pair.changed_at) = (Presence::Unknown, now);
        }
        // Rule 3: the next VolumeAttachment gets the cloud's word, not what the last one showed.
        if replaced
            && pair.attachment_uid.is_some()
            && let Presence::Present(device) = &pair.presence
        {
            pair.presence = Presence::Reported(device.clone());
        }
        if replaced {
            pair.attachment_uid = uid;
            pair.removal_may_land_until = Time::EPOCH;
            (pair.deleting_since, pair.unmounted, pair.device_taken) = (None, false, false);
        }
        if deleting && pair.deleting_since.is_none() {
            (pair.deleting_since, pair.removal_may_land_until) = (Some(now), Time::EPOCH);
        }
        // Someone else has begun to say that it is attached, and may know better.
        if attached
            && !pair.may_hold()
            && pair.former_device.is_none()
            && status_changed
            && !deleting
        {
            pair.presence = Presence::Unknown;
        }
        if inherit {
            self.inherit(key);
        }
    }
}
