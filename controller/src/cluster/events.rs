//! Writes Kubernetes events. Nothing waits for them, so they go one at a time behind a bounded queue.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_state::{Notice, Subject, Uid, recovery};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::api::{Request, escape};
use super::requests::{Requests, timestamp};
use crate::logging::{printable, shortened};

pub(crate) const QUEUE: usize = 10_000;
/// The stock controller's name, which dashboards and alerts select on.
const COMPONENT: &str = "attachdetach-controller";

/// One event, which is also a line of the log.
pub(crate) struct Entry {
    pub subject: Subject,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

impl Entry {
    pub(crate) fn of_engine(Notice { subject, note }: Notice, message: &str) -> Self {
        let message = printable(&shortened(message));
        Self { subject, reason: note.reason(), is_warning: note.is_warning(), message }
    }

    pub(crate) fn of_recovery(notice: &recovery::Notice) -> Self {
        let (note, node) = (&notice.note, &notice.node);
        // Kubelet's events have the node's name for a UID too.
        let uid = || notice.node_uid.clone().unwrap_or_else(|| Uid::new(node.as_str()));
        let subject =
            note.pod().cloned().map_or_else(|| Subject::Node(node.clone(), uid()), Subject::Pod);
        let message = printable(&shortened(notice));
        Self { subject, reason: note.reason(), is_warning: note.is_warning(), message }
    }
}

pub(crate) async fn run(Requests { api, authority }: Requests, mut entries: mpsc::Receiver<Entry>) {
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(4);
    let mut last_complaint = None;
    while let Some(entry) = entries.recv().await {
        let (namespace, event) = event_for(&entry);
        let path = format!("/api/v1/namespaces/{}/events", escape(namespace));
        let write = || {
            api.call(Request::json(Method::POST, path.clone(), event.clone()), || {
                authority.is_leader()
            })
        };
        let result = write
            .retry(backoff)
            .when(|error| {
                error.retry_after().is_some()
                    || error.status().is_none_or(|status| status.is_server_error())
            })
            .await;
        let complaint = result.err().and_then(|error| {
            error
                .status()
                .filter(|status| *status != last_complaint.unwrap_or_default())
                .map(|status| (status, error))
        });
        if let Some((status, error)) = complaint {
            tracing::warn!(cause = error.to_string(), "cannot write an event");
            last_complaint = Some(status);
        }
    }
}

fn event_for(Entry { subject, reason, is_warning, message }: &Entry) -> (&str, Value) {
    let (api_version, kind, namespace, name, uid) = match subject {
        Subject::Pod(pod) => ("v1", "Pod", Some(&*pod.name.namespace), &*pod.name.name, &pod.uid),
        Subject::Pv(name, uid) => ("v1", "PersistentVolume", None, name.as_str(), uid),
        Subject::Node(name, uid) => ("v1", "Node", None, name.as_str(), uid),
        Subject::Attachment(name, uid) => {
            ("storage.k8s.io/v1", "VolumeAttachment", None, name.as_str(), uid)
        }
    };
    let now = jiff::Timestamp::now();
    let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let event = json!({
        "metadata": {"name": format!("{stem}.{:x}", now.as_nanosecond())},
        "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
        "type": if *is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": COMPONENT},
        "reportingComponent": "berth",
        "count": 1,
        "firstTimestamp": timestamp(now.as_second()),
        "lastTimestamp": timestamp(now.as_second()),
    });
    (namespace.unwrap_or("default"), event)
}
