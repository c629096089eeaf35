//! The explanation for a user who may read only one namespace: the pod, its claims, and their events.

use berth_state::{NamespacedName, Unresolved, Wait};
use serde_json::Value;

use super::Explanation;
use super::link::{Link, MISSING};
use crate::cluster::raw::{self, text};
use crate::commands::objects::{Found, Object};
use crate::commands::remedies;
use crate::commands::session::Session;

/// The reasons of the events that tell of a problem, each with those that end it.
const PROBLEMS: [(&str, &[&str]); 6] = [
    ("OutageBegan", &["OutageEnded"]),
    ("FailedAttachVolume", &["SuccessfulAttachVolume"]),
    ("PodRestartNeeded", &[]),
    ("VolumeNotAttached", &["SuccessfulAttachVolume"]),
    ("VolumeDeviceChanged", &["SuccessfulAttachVolume"]),
    ("OverrideSet", &["OverrideRemoved"]),
];

struct Reader<'a> {
    session: &'a Session,
    advice: Vec<String>,
    skipped: Vec<String>,
}

pub(super) fn can_explain(found: &Found) -> bool {
    !matches!(found, Found::One(Object::Pv(_) | Object::Node(_)))
}

pub(super) async fn explain(session: &Session, found: &Found) -> anyhow::Result<Explanation> {
    let skipped = "The PersistentVolumes, VolumeAttachments, Nodes and the cloud, since you may not list them in the whole cluster. Events stand in for them, and expire after about an hour.";
    let mut reader = Reader { session, advice: Vec::new(), skipped: vec![skipped.into()] };
    let mut links = Vec::new();
    for object in found.objects() {
        links.push(match &object {
            Object::Pod(name) => reader.pod(name).await?,
            Object::Claim(name) => reader.claim(name).await?,
            Object::Pv(_) | Object::Node(_) => continue,
        });
    }
    let Reader { advice, skipped, .. } = reader;
    Ok(Explanation { advice, skipped, ..Explanation::of(session, found, links) })
}

impl Reader<'_> {
    async fn pod(&mut self, name: &NamespacedName) -> anyhow::Result<Link> {
        let object = Object::Pod(name.clone());
        let Some(pod) = object.read(self.session).await? else {
            return Ok(Link::new("pod", name, MISSING));
        };
        let mut claims = Vec::new();
        for claim in Object::claims_of(&pod) {
            claims.push(self.claim(&claim).await?);
        }
        let node = pod["spec"]["nodeName"].as_str().unwrap_or("no node");
        let summary = format!("{} on {node}", text(&pod["status"]["phase"]));
        Ok(self.with_events(Link::new("pod", name, summary).with(claims), &object, &pod).await)
    }

    async fn claim(&mut self, name: &NamespacedName) -> anyhow::Result<Link> {
        let object = Object::Claim(name.clone());
        let (summary, cause) = match object.read(self.session).await? {
            Some(claim) if claim["status"]["phase"] == "Bound" => {
                let summary = format!("Bound to {}", text(&claim["spec"]["volumeName"]));
                return Ok(self
                    .with_events(Link::new("claim", name, summary), &object, &claim)
                    .await);
            }
            Some(_) => ("not bound", Unresolved::ClaimUnbound(name.clone())),
            None => (MISSING, Unresolved::ClaimMissing(name.clone())),
        };
        self.advise(remedies::for_unresolved(&cause));
        let wait = Wait::Unresolved(cause);
        Ok(Link::new("claim", name, summary).stuck(wait.label(), wait, None))
    }

    async fn with_events(&mut self, link: Link, object: &Object, content: &Value) -> Link {
        let mut events = match object.events(self.session).await {
            Ok(events) => events,
            Err(error) => {
                self.skipped.push(format!("The events of {object}: {error}"));
                return link;
            }
        };
        events.retain(|it| it["involvedObject"]["uid"] == content["metadata"]["uid"]);
        // Times are whole seconds, and the names of Berth's events end in a finer time.
        events.sort_by_key(|it| (raw::time(&it["lastTimestamp"]), raw::name_of(it).to_owned()));
        let lasts = |(index, event): &(usize, &Value)| {
            let ends = PROBLEMS.iter().find(|(reason, _)| event["reason"] == *reason);
            ends.is_some_and(|(_, ends)| {
                !events[*index..].iter().any(|it| ends.contains(&text(&it["reason"])))
            })
        };
        let Some((_, event)) = events.iter().enumerate().rfind(lasts) else { return link };
        self.advise("Show this to the cluster's administrator. For them, the same command names the remedy.".into());
        let seconds =
            raw::time(&event["firstTimestamp"]).map(|it| self.session.age_of(it.unix_seconds()));
        link.stuck("event", text(&event["message"]), seconds)
    }

    fn advise(&mut self, line: String) {
        if !self.advice.contains(&line) {
            self.advice.push(line);
        }
    }
}
