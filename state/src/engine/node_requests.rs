//! The one request that each Node may have in flight: a read, its `volumesAttached`, or a fence.

use super::{Engine, Item};
use crate::actual::NodePending;
use crate::pair::Listing;
use crate::time::{Backoff, Retry};
use crate::*;

impl Engine {
    pub(super) fn reconcile_node(&mut self, name: &NodeName) {
        let now = self.world.now;
        let Some(record) = self.world.actual.records.get(name) else { return };
        if record.request.is_some() {
            return;
        }
        if now < record.retry.at {
            return self.agenda.mark_at(Item::Node(name.clone()), record.retry.at);
        }
        if let Some(until) = record.listed_late.values().filter(|until| now < **until).min() {
            self.agenda.mark_at(Item::Node(name.clone()), *until);
        }
        let unconfirmed = (self.world.actual.nodes.get(name).is_some())
            && record.dead_mounts.values().any(|mount| mount.unconfirmed.is_some());
        let read = (record.read_wanted || unconfirmed).then_some(NodeRequest::Read);
        // Fencing is asked even when another request goes first, as it also keeps a power watch.
        let fence = self.fence_request(name);
        let Some(request) = read.or_else(|| self.listing_request(name)).or(fence) else {
            return self.forget_node_if_unused(name);
        };
        let about = self.world.actual.nodes.uid(name).cloned();
        let record = self.world.actual.record_mut(name);
        record.read_wanted = false;
        let was_in_doubt = record.maybe_listed.is_some();
        if let NodeRequest::SetAttached { volumes, .. } = &request {
            record.maybe_listed.get_or_insert_default().extend(volumes.keys().cloned());
        }
        record.request =
            Some(NodePending { request: request.clone(), about, sent: now, was_in_doubt });
        self.actions.push(Action::Node(name.clone(), request));
    }

    /// The list is atomic in the API, so the whole of it is sent.
    fn listing_request(&self, name: &NodeName) -> Option<NodeRequest> {
        let actual = &self.world.actual;
        let node = actual.nodes.get(name).filter(|node| node.managed && !node.paused)?;
        if self.world.policy.mode != Mode::Controller || actual.nodes.fault(name).is_some() {
            return None;
        }
        let mut volumes = node.attached.clone();
        let mut sole_records = Vec::new();
        for (key, pair) in actual.pairs_on_node(name) {
            let is_sole_record = actual.may_be_sole_record(key, pair);
            match pair.listing {
                Listing::Show => drop(volumes.entry(key.volume.clone()).or_default()),
                Listing::Hide if !is_sole_record => drop(volumes.remove(&key.volume)),
                Listing::Hide | Listing::Leave => {}
            }
            sole_records.extend(is_sole_record.then_some((&key.volume, pair.listing)));
        }
        // Rule 1: kubelet may have mounted since the cached Node, and after a crash nothing would
        // tell. So a sole record goes only from that very version. Other changes are sent first,
        // with no such condition, so that no heartbeat is in their way.
        if volumes == node.attached {
            volumes.retain(|volume, _| !sole_records.contains(&(volume, Listing::Hide)));
        }
        let drops_a_record = sole_records.iter().any(|(volume, _)| !volumes.contains_key(*volume));
        let record = actual.records.get(name)?;
        let in_doubt = record.maybe_listed.is_some()
            || record.listed_late.values().any(|until| self.world.now >= *until);
        let Revision { uid, version } = actual.nodes.revision(name)?.clone();
        let version = drops_a_record.then_some(version);
        (in_doubt || volumes != node.attached).then_some(NodeRequest::SetAttached {
            uid,
            version,
            volumes,
        })
    }

    pub(super) fn on_node_reply(&mut self, name: &NodeName, reply: Reply<NodeName, Node>) {
        let now = self.world.now;
        let record = self.world.actual.record_mut(name);
        let Some(pending) = record.request.take() else { return };
        let mut delta = None;
        match reply {
            // The read comes after the pause, so the next write is one round trip behind it.
            Reply::Conflict => {
                record.retry.fail(Backoff::API, now, &mut self.jitter);
                record.read_wanted = true;
                record.maybe_listed.take_if(|_| !pending.was_in_doubt);
            }
            Reply::Failed(ref failure) => {
                record.retry.fail(Backoff::API, now, &mut self.jitter);
                record.failure = Some(failure.clone());
                if let NodeRequest::SetAttached { volumes, .. } = &pending.request {
                    // It may have queued until just now.
                    let until = now + WRITE_LIFETIME;
                    record.list_may_land_until = until;
                    record.listed_late.extend(volumes.keys().map(|it| (it.clone(), until)));
                }
            }
            Reply::Done(_) | Reply::Gone => {
                record.fresh_as_of = pending.sent;
                if pending.request != NodeRequest::Read || record.maybe_listed.is_none() {
                    (record.retry, record.failure) = (Retry::default(), None);
                }
                if matches!(pending.request, NodeRequest::SetAttached { .. }) {
                    record.maybe_listed = None;
                    record.listed_late.retain(|_, until| pending.sent < *until);
                }
            }
        }
        let nodes = &mut self.world.actual.nodes;
        match reply {
            Reply::Done(object) => {
                delta = nodes.replied(object);
                if let NodeRequest::SetFence { fenced, .. } = pending.request {
                    self.fence_changed(name, fenced);
                }
            }
            Reply::Gone => delta = pending.about.and_then(|uid| nodes.vanished(name, &uid)),
            Reply::Conflict | Reply::Failed(_) => {}
        }
        match delta {
            Some(delta) => self.node_changed(delta),
            None => {
                self.review_dead_mounts(name, None);
                self.mark_node_and_pairs(name);
            }
        }
    }
}
