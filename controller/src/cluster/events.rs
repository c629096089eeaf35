//! Writes Kubernetes events. Nothing waits for them, so they go one at a time behind a bounded queue.

use std::fmt;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_state::{ClaimRef, NamespacedName, NodeName, Subject, Text, Uid};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::api::{Request, escape};
use super::requests::{Requests, timestamp};

pub(crate) const QUEUE: usize = 10_000;
/// The stock controller's name, which dashboards and alerts select on.
const COMPONENT: &str = "attachdetach-controller";
const ATTACHMENT: &str = "VolumeAttachment";

/// The object that an event is on.
#[derive(Clone)]
pub(crate) struct Involved {
    kind: &'static str,
    namespace: Option<Text>,
    name: Text,
    uid: Option<Uid>,
}

pub(crate) struct Event {
    pub on: Involved,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

impl Involved {
    pub(crate) fn claim(ClaimRef { name, uid }: &ClaimRef) -> Self {
        Self::namespaced("PersistentVolumeClaim", name, uid.clone())
    }

    /// Kubelet's events have the node's name for a UID too.
    pub(crate) fn node(name: &NodeName, uid: Option<&Uid>) -> Self {
        let uid = uid.cloned().unwrap_or_else(|| Uid::new(name.as_str()));
        Self::of(&Subject::Node(name.clone(), uid))
    }

    pub(crate) fn of(subject: &Subject) -> Self {
        let (kind, name, uid) = match subject {
            Subject::Pod(pod) => return Self::namespaced("Pod", &pod.name, Some(pod.uid.clone())),
            Subject::Pv(name, uid) => ("PersistentVolume", name.as_str(), uid),
            Subject::Node(name, uid) => ("Node", name.as_str(), uid),
            Subject::Attachment(name, uid) => (ATTACHMENT, name.as_str(), uid),
        };
        Self { kind, namespace: None, name: name.into(), uid: Some(uid.clone()) }
    }

    fn namespaced(kind: &'static str, name: &NamespacedName, uid: Option<Uid>) -> Self {
        Self { kind, namespace: Some(name.namespace.clone()), name: name.name.clone(), uid }
    }
}

impl fmt::Display for Involved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            "PersistentVolume" => "pv".into(),
            "PersistentVolumeClaim" => "pvc".into(),
            kind => kind.to_ascii_lowercase(),
        };
        match &self.namespace {
            Some(namespace) => write!(f, "{kind}/{namespace}/{}", self.name),
            None => write!(f, "{kind}/{}", self.name),
        }
    }
}

pub(crate) async fn run(Requests { api, authority }: Requests, mut entries: mpsc::Receiver<Event>) {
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

fn event_for(Event { on, reason, is_warning, message }: &Event) -> (&str, Value) {
    let (kind, namespace, name, uid) = (on.kind, on.namespace.as_deref(), &*on.name, &on.uid);
    let api_version = if kind == ATTACHMENT { "storage.k8s.io/v1" } else { "v1" };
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
