//! How long something has waited. Only the leader timed it, so a command uses the timestamps on API
//! objects, and gives no age if there are none or it may not read them.

use std::collections::BTreeMap;

use berth_state::{
    AttachmentName, Direction, Inspection, PairKey, PairReport, Pod, PodRef, Time, Uid, Verdict,
    Wait,
};
use serde_json::Value;

use super::session::Session;
use super::terminal::with_progress;
use crate::cluster::raw::{self, Selector, items, text};
use crate::cluster::slim::Kind;

/// Events about objects that have no namespace are kept here.
const EVENTS: &str = "/api/v1/namespaces/default/events";

#[derive(Default)]
pub(super) struct Ages {
    now: Time,
    /// When each pod that has yet to start was scheduled.
    pending_pods: BTreeMap<Uid, Time>,
    /// When the leader reported a held detach, as far as its events have not expired.
    holds: BTreeMap<AttachmentName, Vec<Time>>,
    /// For nodes that are down: since when a pod elsewhere has waited for the volume. On a Ready
    /// node, a pod may have been using the volume for most of that time.
    wanted_elsewhere: BTreeMap<PairKey, Time>,
}

impl Ages {
    pub(super) async fn gather(session: &Session, inspection: &Inspection) -> Self {
        let pod = |pod: Value| Some((Uid::new(text(&pod["metadata"]["uid"])), scheduled_at(&pod)?));
        let hold = |event: Value| {
            let name = AttachmentName::new(text(&event["involvedObject"]["name"]));
            Some((name, raw::time(&event["firstTimestamp"])?))
        };
        let lists = async {
            tokio::join!(
                raw::list(&session.api, Pod::PATH, Selector::Fields("status.phase=Pending"), pod),
                raw::list(&session.api, EVENTS, Selector::Fields("reason=DetachHeld"), hold),
            )
        };
        let (pods, holds) = with_progress("Listing what waits", lists).await;
        let mut ages = Self { now: session.clock.now(), ..Self::default() };
        ages.pending_pods.extend(pods.into_iter().flatten());
        for (name, time) in holds.into_iter().flatten() {
            ages.holds.entry(name).or_default().push(time);
        }
        for pair in inspection.pairs() {
            if let Verdict::Waiting(Wait::HeldByNode(holder)) = &pair.verdict
                && !inspection.node(holder).is_some_and(|node| node.ready)
                && let Some(since) = ages.first_pending(&pair.pods)
            {
                let held = PairKey { node: holder.clone(), volume: pair.key.volume.clone() };
                ages.wanted_elsewhere.insert(held, since);
            }
        }
        ages
    }

    pub(super) fn seconds_since(&self, time: Time) -> u64 {
        self.now.since(time).as_secs()
    }

    /// The wait of the pod that has waited longest to start.
    pub(super) fn of_pods(&self, pods: &[PodRef]) -> Option<u64> {
        self.first_pending(pods).map(|since| self.seconds_since(since))
    }

    /// The age of the attach or detach that the pair has not finished.
    pub(super) fn of_pair(&self, pair: &PairReport) -> Option<u64> {
        let since = match pair.direction {
            Direction::Attach => attach_began(pair).or_else(|| self.first_pending(&pair.pods)),
            Direction::Detach => self.detach_began(pair),
        };
        since.map(|since| self.seconds_since(since))
    }

    fn first_pending(&self, pods: &[PodRef]) -> Option<Time> {
        pods.iter().filter_map(|pod| self.pending_pods.get(&pod.uid)).min().copied()
    }

    fn detach_began(&self, pair: &PairReport) -> Option<Time> {
        let traces = pair.attachment.iter().flat_map(|(name, attachment)| {
            // An earlier VolumeAttachment had the same name.
            let events = self.holds.get(name).into_iter().flatten().copied();
            events.filter(|time| *time >= attachment.created).chain(attachment.deleted)
        });
        traces.chain(self.wanted_elsewhere.get(&pair.key).copied()).min()
    }
}

fn attach_began(pair: &PairReport) -> Option<Time> {
    let (_, attachment) = pair.attachment.as_ref()?;
    let failed = attachment.status.attach_error.as_ref().map(|error| error.time);
    failed.or((!attachment.status.attached).then_some(attachment.created))
}

/// A pod that was made with its node's name may lack the condition.
fn scheduled_at(pod: &Value) -> Option<Time> {
    let scheduled = items(&pod["status"]["conditions"]).find(|it| it["type"] == "PodScheduled");
    scheduled
        .and_then(|condition| raw::time(&condition["lastTransitionTime"]))
        .or_else(|| raw::time(&pod["metadata"]["creationTimestamp"]))
}
