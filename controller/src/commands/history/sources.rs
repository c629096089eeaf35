//! Collects a timeline from Berth's own record, from events, and from the times on the objects.

use berth_state::{NamespacedName, NodeName, PvName};
use serde_json::Value;

use super::timestamp;
use crate::cluster::raw::{self, items, text};
use crate::commands::objects::Object;
use crate::commands::session::Session;
use crate::history::{Entry, Journal};

/// Of the events that Berth does not write.
const OTHERS_REASONS: [&str; 7] = [
    "NodeNotReady",
    "NodeReady",
    "Rebooted",
    "TaintManagerEviction",
    "FailedScheduling",
    "Scheduled",
    "FailedMount",
];

#[derive(Default)]
pub(super) struct Gathered {
    pub entries: Vec<Entry>,
    pub since: Option<u64>,
    pub notes: Vec<String>,
    /// Whether an object that was asked about exists now.
    pub exists: bool,
}

pub(super) async fn gather(session: &Session, asked: Vec<Object>) -> anyhow::Result<Gathered> {
    let mut gathered = Gathered::default();
    let journal = gathered.read_journal(session).await;
    // A pod's story is that of its claims too, and a claim's that of its volume and its pods.
    let mut objects = asked.clone();
    for object in &asked {
        let content = object.read(session).await?;
        gathered.exists |= content.is_some();
        if content.is_none() {
            gathered.notes.push(format!("There is no {object} now."));
        }
        add_new(&mut objects, content.iter().flat_map(|it| claims_behind(object, it)));
        if let Object::Pod(_) = object {
            let own = journal.iter().filter(|it| names(it, object) && it.claims.len() == 1);
            add_new(
                &mut objects,
                own.flat_map(|it| &it.claims).filter_map(|it| namespaced(it)).map(Object::Claim),
            );
        }
    }
    gathered.entries = selected(&journal, &objects);
    let outages = gathered.entries.iter().filter(|it| it.outage.is_some());
    let pods: Vec<_> = outages.flat_map(|it| &it.pods).filter_map(|it| namespaced(it)).collect();
    add_new(&mut objects, pods.into_iter().map(Object::Pod));

    for object in &objects {
        match object.events(session).await {
            Ok(events) => events.iter().for_each(|it| gathered.add_event(it)),
            Err(error) => {
                gathered.notes.push(format!("The events of {object} were not read: {error}"))
            }
        }
        let content = object.read(session).await.ok().flatten();
        gathered.entries.extend(content.and_then(|it| ready_entry(object, &it)));
    }
    Ok(gathered)
}

impl Gathered {
    async fn read_journal(&mut self, session: &Session) -> Vec<Entry> {
        const ONLY_EVENTS: &str = "This shows only events, which expire after about an hour";
        let (note, entries) = match Journal::read(&session.api, &session.lease).await {
            Ok(Some(Journal { since, entries })) => {
                self.since = Some(since);
                let since = timestamp(since);
                (
                    format!(
                        "Berth's record goes back to {since}, except for any time in which no Berth led."
                    ),
                    entries.into(),
                )
            }
            Ok(None) => (format!("{ONLY_EVENTS}: no Berth has kept a record here."), Vec::new()),
            Err(error) => {
                (format!("{ONLY_EVENTS}, since Berth's record cannot be read: {error}"), Vec::new())
            }
        };
        self.notes.push(note);
        entries
    }

    fn add_event(&mut self, event: &Value) {
        let (reason, message) = (text(&event["reason"]), text(&event["message"]));
        let is_about_volumes = event["source"]["component"] == "attachdetach-controller";
        let time = raw::time(&event["firstTimestamp"]).or_else(|| raw::time(&event["eventTime"]));
        let Some(at) = time.filter(|_| is_about_volumes || OTHERS_REASONS.contains(&reason)) else {
            return;
        };
        let is_known = |it: &Entry| {
            let is_recorded = event["reportingComponent"] == "berth"
                && self.since.is_some_and(|since| since <= at.unix_seconds());
            (it.reason == reason && it.message == message)
                && (is_recorded || it.at == at.unix_seconds())
        };
        if !self.entries.iter().any(is_known) {
            let (reason, message) = (reason.into(), message.into());
            self.entries.push(Entry { at: at.unix_seconds(), reason, message, ..Entry::default() });
        }
    }
}

/// The entries that name one of the objects, and those about a node while it kept one of them down.
fn selected(journal: &[Entry], objects: &[Object]) -> Vec<Entry> {
    let is_named = |entry: &Entry| objects.iter().any(|object| names(entry, object));
    let outages: Vec<_> = journal.iter().filter(|it| is_named(it) && it.outage.is_some()).collect();
    let is_during = |entry: &Entry, began: &Entry| {
        let end = outages.iter().find(|it| it.outage == began.outage && it.reason == "OutageEnded");
        // The power is read beside the recovery, so that entry can come a moment after the end.
        began
            .outage
            .as_ref()
            .is_some_and(|it| Some(&it.node) == entry.node.as_ref() && it.since <= entry.at)
            && end.is_none_or(|end| entry.at <= end.at.saturating_add(1))
    };
    let is_context =
        |entry: &Entry| entry.volumes.is_empty() && outages.iter().any(|it| is_during(entry, it));
    journal.iter().filter(|it| is_named(it) || is_context(it)).cloned().collect()
}

fn names(entry: &Entry, object: &Object) -> bool {
    match object {
        Object::Pod(name) => entry.pods.contains(&name.to_string()),
        Object::Claim(name) => entry.claims.contains(&name.to_string()),
        Object::Pv(name) => entry.volumes.iter().any(|it| PvName::new(it) == *name),
        Object::Node(name) => {
            let mut nodes = entry.node.iter().chain(entry.outage.iter().map(|it| &it.node));
            nodes.any(|it: &NodeName| it == name)
        }
    }
}

fn claims_behind(object: &Object, content: &Value) -> Vec<Object> {
    let claims = match (object, &content["spec"]["claimRef"]) {
        (Object::Pod(_), _) => Object::claims_of(content),
        (Object::Pv(_), claim) if claim.is_object() => {
            vec![NamespacedName::new(text(&claim["namespace"]), text(&claim["name"]))]
        }
        _ => Vec::new(),
    };
    claims.into_iter().map(Object::Claim).collect()
}

/// An object keeps only its last change of readiness.
fn ready_entry(object: &Object, content: &Value) -> Option<Entry> {
    let ready = items(&content["status"]["conditions"]).find(|it| it["type"] == "Ready")?;
    let is_ready = ready["status"] == "True";
    let (reason, pods) = match object {
        Object::Pod(name) => {
            (if is_ready { "PodReady" } else { "PodNotReady" }, vec![name.to_string()])
        }
        _ => (if is_ready { "NodeReady" } else { "NodeNotReady" }, Vec::new()),
    };
    let message =
        format!("The {object} has {}been Ready since", if is_ready { "" } else { "not " });
    let at = raw::time(&ready["lastTransitionTime"])?.unix_seconds();
    Some(Entry { at, reason: reason.into(), message: message + " then", pods, ..Entry::default() })
}

fn namespaced(text: &str) -> Option<NamespacedName> {
    text.split_once('/').map(|(namespace, name)| NamespacedName::new(namespace, name))
}

fn add_new(objects: &mut Vec<Object>, more: impl Iterator<Item = Object>) {
    for object in more {
        if !objects.contains(&object) {
            objects.push(object);
        }
    }
}
