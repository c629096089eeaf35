//! The history that outlasts events, which expire after an hour. It is kept on a Lease that nobody
//! holds, since Berth may create Leases already, and a right to create ConfigMaps is a wide one.

use std::collections::VecDeque;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_state::{LeaseName, NodeName};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Announcement, Names};
use crate::cluster::api::{Api, Error, Request, escape};
use crate::cluster::raw;
use crate::cluster::requests::Requests;
use crate::election::StoredOutage;

const ANNOTATION: &str = "berth/history";
/// An object's annotations may take 256 KiB.
const MAX_BYTES: usize = 200 << 10;
const MAX_NAMES: usize = 50;
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

/// A stored format: fields may be added with a default, never renamed or removed. Times are Unix
/// seconds.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Journal {
    /// What happened before this was never recorded, or has been dropped.
    pub since: u64,
    /// The oldest first.
    pub entries: VecDeque<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub at: u64,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    pub volumes: Vec<String>,
    pub claims: Vec<String>,
    pub pods: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<StoredOutage>,
}

impl Entry {
    pub(super) fn of(announcement: &Announcement) -> Self {
        let Names { volumes, claims, pods } = Names::of(&announcement.users);
        let [volumes, claims, pods] =
            [volumes, claims, pods].map(|it| it.into_iter().take(MAX_NAMES).collect());
        Self {
            at: announcement.at.map_or_else(now, |at| at.unix_seconds()),
            reason: announcement.reason.into(),
            message: announcement.message.clone(),
            node: announcement.node.clone(),
            volumes,
            claims,
            pods,
            outage: announcement.outage.clone().map(Into::into),
        }
    }

    fn size(&self) -> usize {
        json!(self).to_string().len() + 1
    }
}

impl Journal {
    pub(crate) fn name_for(main: &LeaseName) -> String {
        format!("{main}-history")
    }

    /// `None` if no leader has begun one, or it does not parse.
    pub(crate) async fn read(api: &Api, main: &LeaseName) -> Result<Option<Self>, Error> {
        let (collection, name) = place(main);
        Ok(Self::on(&raw::get(api, format!("{collection}/{}", escape(&name))).await?))
    }

    fn on(lease: &Value) -> Option<Self> {
        serde_json::from_str(lease["metadata"]["annotations"][ANNOTATION].as_str()?).ok()
    }

    fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            if !self.repeats(&entry) {
                self.entries.push_back(entry);
            }
        }
        let mut size: usize = self.entries.iter().map(Entry::size).sum();
        while size > MAX_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            size -= oldest.size();
            self.since = self.since.max(oldest.at.saturating_add(1));
        }
    }

    /// A lasting state is announced every half hour and by each new leader, and a write whose reply
    /// was lost is sent again.
    fn repeats(&self, entry: &Entry) -> bool {
        let mut earlier = self.entries.iter().rev();
        let last = earlier.find(|it| (&it.volumes, &it.node) == (&entry.volumes, &entry.node));
        last.is_some_and(|last| Entry { at: entry.at, ..last.clone() } == *entry)
            || self.entries.contains(entry)
    }
}

pub(super) async fn write(
    requests: Requests,
    main: LeaseName,
    mut queue: mpsc::Receiver<Option<Entry>>,
) {
    let (mut received, mut has_complained) = (Vec::new(), false);
    while queue.recv_many(&mut received, 1000).await > 0 {
        let entries: Vec<_> = received.drain(..).flatten().collect();
        let backoff = ExponentialBuilder::new().with_min_delay(BETWEEN_WRITES).with_max_times(6);
        let result = (|| append(&requests, &main, &entries)).retry(backoff).await;
        if let Err(error) = &result
            && !has_complained
        {
            let (lease, cause) = (Journal::name_for(&main), error.to_string());
            tracing::warn!(lease, cause, "cannot record the history; it needs get and update");
        }
        has_complained = result.is_err();
        tokio::time::sleep(BETWEEN_WRITES).await;
    }
}

async fn append(requests: &Requests, main: &LeaseName, entries: &[Entry]) -> Result<(), Error> {
    let (Requests { api, authority }, (collection, name)) = (requests, place(main));
    let path = format!("{collection}/{}", escape(&name));
    let mut lease = raw::get(api, path.clone()).await?;
    let stored = Journal::on(&lease);
    if stored.is_some() && entries.is_empty() {
        return Ok(());
    }
    let mut journal = stored.unwrap_or_else(|| Journal { since: now(), ..Journal::default() });
    journal.add(entries.iter().cloned());
    let (method, path) =
        if lease.is_object() { (Method::PUT, path) } else { (Method::POST, collection) };
    let mut object: k8s_openapi::api::coordination::v1::Lease =
        serde_json::from_value(lease.take()).unwrap_or_default();
    object.metadata.name = Some(name);
    let annotations = object.metadata.annotations.get_or_insert_default();
    annotations.insert(ANNOTATION.into(), json!(journal).to_string());
    let request = Request::json(method, path, json!(object));
    api.call_unhurried(request, || authority.is_leader()).await.map(drop)
}

/// The collection and the name.
fn place(main: &LeaseName) -> (String, String) {
    let full_name = Journal::name_for(main);
    let (namespace, name) = full_name.split_once('/').unwrap_or_default();
    (format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escape(namespace)), name.into())
}

fn now() -> u64 {
    jiff::Timestamp::now().as_second().try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(at: u64, message: &str) -> Entry {
        Entry { at, message: message.into(), volumes: vec!["pv".into()], ..Entry::default() }
    }

    #[test]
    fn the_stored_journal_opens_whole() {
        let stored = json!({"since": 1, "entries": [{
            "at": 9, "reason": "OutageEnded", "message": "text", "node": "n2", "volumes": ["pv"],
            "claims": ["db/data"], "pods": ["db/pg-0"],
            "outage": {"cause": "disk-lost", "node": "n1", "since": 2},
        }]});
        let lease = json!({"metadata": {"annotations": {ANNOTATION: stored.to_string()}}});
        assert_eq!(json!(Journal::on(&lease)), stored);
    }

    #[test]
    fn a_full_journal_drops_the_oldest_and_says_how_far_back_it_goes() {
        let mut journal = Journal::default();
        journal.add((1..=1000).map(|at| entry(at, &format!("{at} {}", "\"".repeat(500)))));
        assert!(json!(journal).to_string().len() < 256 << 10);
        assert_eq!(journal.entries.back().map(|it| it.at), Some(1000));
        assert_eq!(journal.entries.front().map(|it| it.at), Some(journal.since));
    }

    #[test]
    fn a_reminder_is_recorded_once_and_a_second_occurrence_again() {
        let mut journal = Journal::default();
        journal.add([entry(1, "paused"), entry(2, "paused"), entry(3, "resumed")]);
        journal.add([entry(1, "paused"), entry(4, "paused")]);
        assert_eq!(Vec::from_iter(journal.entries.iter().map(|it| it.at)), [1, 3, 4]);
    }
}
