//! The one request that a Node may have in flight, and the writes that may still take effect.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock::{Backoff, Clock, Retry};
use crate::model::{
    Failure, Node, NodeName, NodeRequest, Reply, Time, Uid, VolumeName, WRITE_LIFETIME, Wait,
};

#[derive(Clone, Default, Hash)]
pub(crate) struct StatusWrite {
    request: Option<Request>,
    retry: Retry,
    failure: Option<Failure>,
    is_read_wanted: bool,
    /// When the newest answered request was sent. The cached Node is no older than that.
    fresh_as_of: Time,
    /// `Some` while a list that was sent is unconfirmed. It holds every entry of such lists.
    unconfirmed: Option<BTreeSet<VolumeName>>,
    /// The entries of failed writes, which may take effect until then, even over a later list.
    /// Each stays until a list that was sent after its time is confirmed.
    late_entries: BTreeMap<VolumeName, Time>,
    late_list_until: Time,
}

#[derive(Clone, Hash)]
pub(crate) struct Request {
    request: NodeRequest,
    pub about: Option<Uid>,
    sent: Time,
    /// Whether an earlier list was unconfirmed when it was sent.
    was_in_doubt: bool,
}

impl StatusWrite {
    pub(crate) fn in_flight(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    pub(crate) fn retry_at(&self) -> Time {
        self.retry.at()
    }

    /// The wait for a request, with the cause if the last one failed.
    pub(crate) fn wait(&self) -> Wait {
        self.failure.clone().map_or(Wait::NodeStatus, Wait::ApiFailure)
    }

    pub(crate) fn is_read_wanted(&self) -> bool {
        self.is_read_wanted
    }

    pub(crate) fn fresh_as_of(&self) -> Time {
        self.fresh_as_of
    }

    pub(super) fn late_list_until(&self) -> Time {
        self.late_list_until
    }

    pub(crate) fn may_have_listed(&self, volume: &VolumeName) -> bool {
        self.unconfirmed.as_ref().is_some_and(|it| it.contains(volume))
            || self.late_entries.contains_key(volume)
    }

    pub(crate) fn may_have_changed_list(&self) -> bool {
        self.unconfirmed.is_some() || !self.late_entries.is_empty()
    }

    /// Whether the list must be written even if the cached Node has the right one.
    pub(crate) fn must_confirm_list(&self, clock: &Clock) -> bool {
        // Every deadline must reach the clock, so this does not stop at the first that has passed.
        let expired = self.late_entries.values().filter(|until| !clock.before(**until));
        expired.count() > 0 || self.unconfirmed.is_some()
    }

    /// For a command, whose list of Nodes is as new as all else that it knows.
    pub(crate) fn assume_fresh(&mut self, now: Time) {
        self.fresh_as_of = now;
    }

    /// A request that is in flight refreshes the cache anyway.
    pub(crate) fn want_read(&mut self) {
        self.is_read_wanted |= self.request.is_none();
    }

    pub(crate) fn on_sent(&mut self, request: NodeRequest, about: Option<Uid>, now: Time) {
        debug_assert!(self.request.is_none());
        let was_in_doubt = self.unconfirmed.is_some();
        if let NodeRequest::SetAttached { volumes, .. } = &request {
            self.unconfirmed.get_or_insert_default().extend(volumes.keys().cloned());
        }
        (self.request, self.is_read_wanted) =
            (Some(Request { request, about, sent: now, was_in_doubt }), false);
    }

    /// Returns the request that this answers, or `None` for a duplicate reply.
    pub(crate) fn on_reply(
        &mut self,
        reply: &Reply<NodeName, Node>,
        now: Time,
        jitter: &mut fastrand::Rng,
    ) -> Option<Request> {
        let sent = self.request.take()?;
        match reply {
            // The read comes after the pause, so the next write is one round trip behind it.
            Reply::Conflict => {
                self.retry.fail(Backoff::API, now, jitter);
                self.is_read_wanted = true;
                self.unconfirmed.take_if(|_| !sent.was_in_doubt);
            }
            Reply::Failed(failure) => {
                self.retry.fail(Backoff::API, now, jitter);
                self.failure = Some(failure.clone());
                if let NodeRequest::SetAttached { volumes, .. } = &sent.request {
                    // It may have queued until just now.
                    self.late_list_until = now + WRITE_LIFETIME;
                    self.late_entries
                        .extend(volumes.keys().map(|it| (it.clone(), self.late_list_until)));
                }
            }
            Reply::Done(_) | Reply::Gone => {
                self.fresh_as_of = sent.sent;
                if sent.request != NodeRequest::Read || self.unconfirmed.is_none() {
                    (self.retry, self.failure) = (Retry::default(), None);
                }
                if matches!(sent.request, NodeRequest::SetAttached { .. }) {
                    self.unconfirmed = None;
                    self.late_entries.retain(|_, until| sent.sent < *until);
                }
            }
        }
        Some(sent)
    }
}
