//! The requests about the VolumeAttachment, and those of them that may still take effect.

use std::collections::BTreeSet;

use super::Inherited;
use crate::clock::{Backoff, Clock, Retry};
use crate::model::{AttachmentRequest, Device, Failure, Revision, Time, Uid, WRITE_LIFETIME, Wait};

#[derive(Clone, Default, Hash)]
pub(crate) struct ApiWrite {
    /// The VolumeAttachment that the pair's facts are about.
    uid: Option<Uid>,
    /// When it was first seen with a deletion timestamp.
    deleting_since: Option<Time>,
    phase: Phase,
    retry: Retry,
    failure: Option<Failure>,
    /// A create was sent, and may have made a VolumeAttachment that is not yet seen.
    is_creating: bool,
    /// Until then, a request to delete it or to drop its finalizer may still take effect.
    late_removal: Option<Time>,
    /// Until then, a write that publishes these devices (rule 4), or that records another machine
    /// (rule 5), may still take effect.
    late_update: Option<Box<(BTreeSet<Device>, Time)>>,
}

#[derive(Clone, Default, Hash)]
enum Phase {
    #[default]
    Idle,
    InFlight(Box<Request>),
    /// The cache may lack a change, so the VolumeAttachment is read before anything builds on it.
    MustRead,
}

#[derive(Clone, Hash)]
pub(crate) struct Request {
    /// What the cache held when it was sent.
    pub about: Option<Revision>,
    is_read: bool,
    sent: Time,
}

impl ApiWrite {
    pub(crate) fn uid(&self) -> Option<&Uid> {
        self.uid.as_ref()
    }

    pub(crate) fn deleting_since(&self) -> Option<Time> {
        self.deleting_since
    }

    pub(crate) fn in_flight(&self) -> Option<&Request> {
        if let Phase::InFlight(request) = &self.phase { Some(request) } else { None }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub(crate) fn is_creating(&self) -> bool {
        self.is_creating
    }

    pub(crate) fn retry_at(&self) -> Time {
        self.retry.at()
    }

    /// The wait for a request, with the cause if the last one failed.
    pub(crate) fn wait(&self) -> Wait {
        self.failure.clone().map_or(Wait::Writing, Wait::ApiFailure)
    }

    pub(crate) fn may_be_removed_late(&self) -> bool {
        self.late_removal.is_some()
    }

    pub(crate) fn may_be_updated_late(&self) -> bool {
        self.late_update.is_some()
    }

    pub(crate) fn maybe_published(&self) -> impl Iterator<Item = &Device> {
        self.late_update.iter().flat_map(|late| &late.0)
    }

    /// `device` is the one that the request would publish.
    pub(crate) fn on_sent(
        &mut self,
        request: &AttachmentRequest,
        about: Option<Revision>,
        device: Option<Device>,
        now: Time,
    ) {
        debug_assert!(self.in_flight().is_none());
        match request {
            AttachmentRequest::Create { .. } => self.is_creating = true,
            AttachmentRequest::Delete { .. } | AttachmentRequest::RemoveFinalizer { .. } => {
                self.late_removal = Some(now + WRITE_LIFETIME);
            }
            _ => {}
        }
        if device.is_some() {
            self.expect_late_update(device, now);
        }
        let is_read = *request == AttachmentRequest::Read;
        self.phase = Phase::InFlight(Box::new(Request { about, is_read, sent: now }));
    }

    pub(crate) fn expect_late_update(&mut self, device: Option<Device>, now: Time) {
        let late = self.late_update.get_or_insert_default();
        late.0.extend(device);
        late.1 = now + WRITE_LIFETIME;
    }

    /// The API server has answered, with the object or with its absence. `has_changed` says
    /// that the object is no longer as it was when the request was sent.
    pub(crate) fn on_answered(&mut self, has_changed: bool, now: Time, jitter: &mut fastrand::Rng) {
        let Phase::InFlight(request) = std::mem::take(&mut self.phase) else { return };
        self.is_creating = false;
        // A write that went through makes the precondition of every earlier one fail.
        self.late_update.take_if(|late| !request.is_read || request.sent >= late.1);
        match (request.is_read, has_changed) {
            (true, _) => {}
            (false, true) => (self.retry, self.failure) = (Retry::default(), None),
            // A write that changed nothing would be sent again at once.
            (false, false) => self.retry.fail(Backoff::API, now, jitter),
        }
    }

    /// `failure` is `None` for a conflict, which has no late effect.
    pub(crate) fn on_failed(
        &mut self,
        failure: Option<Failure>,
        now: Time,
        jitter: &mut fastrand::Rng,
    ) {
        let Phase::InFlight(request) = std::mem::replace(&mut self.phase, Phase::MustRead) else {
            return;
        };
        self.retry.fail(Backoff::API, now, jitter);
        if failure.is_some() {
            self.failure = failure;
            // The write may have queued until now, so its lifetime counts from now.
            let devices_until = self.late_update.as_mut().map(|late| &mut late.1);
            for until in devices_until.into_iter().chain(&mut self.late_removal) {
                if *until == request.sent + WRITE_LIFETIME {
                    *until = now + WRITE_LIFETIME;
                }
            }
        }
    }

    /// Only a read shows whether a late write took effect in the end, since the watch may lag.
    pub(crate) fn on_time(&mut self, clock: &Clock) {
        if self.in_flight().is_none() {
            let removal_ended = self.late_removal.take_if(|until| !clock.before(*until)).is_some();
            if self.late_update.as_ref().is_some_and(|late| !clock.before(late.1)) || removal_ended
            {
                self.require_read();
            }
        }
    }

    pub(crate) fn require_read(&mut self) {
        if self.is_idle() {
            self.phase = Phase::MustRead;
        }
    }

    pub(super) fn on_attachment_replaced(&mut self, uid: Option<Uid>) {
        (self.uid, self.deleting_since, self.late_removal) = (uid, None, None);
    }

    pub(crate) fn on_deleting(&mut self, now: Time) {
        if self.deleting_since.is_none() {
            (self.deleting_since, self.late_removal) = (Some(now), None);
        }
    }

    pub(super) fn on_takeover(&mut self, found: &Inherited, now: Time) {
        let uid = found.attachment.as_ref().map(|(uid, _)| uid.clone());
        if found.may_be_removed && self.uid != uid {
            self.late_removal = Some(now + WRITE_LIFETIME);
        }
        self.uid = uid;
        if found.attachment.as_ref().is_some_and(|(_, it)| it.deleted.is_some()) {
            self.deleting_since.get_or_insert(now);
        }
    }

    pub(super) fn assert_invariants(&self) {
        debug_assert!(self.uid.is_some() || self.deleting_since.is_none());
        debug_assert!(!self.is_creating || !self.is_idle());
    }
}
