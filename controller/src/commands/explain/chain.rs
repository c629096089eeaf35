//! Follows the chain from an object to the cloud. A missing link ends its branch, never the command.

use std::collections::BTreeMap;

use berth_state::*;
use serde_json::Value;

use super::{Link, advice, affinity};
use crate::cli::Target;
use crate::cluster::api::escape;
use crate::cluster::slim::{self, Kind};
use crate::commands::comparison::{Answer, compare};
use crate::commands::session::{Session, items, text, work_started};

pub(super) struct Chain<'a> {
    session: &'a Session,
    inspection: &'a Inspection,
    pairs: Vec<PairReport>,
    /// Filled in for a branch before it is drawn.
    answers: BTreeMap<PairKey, Answer>,
    advice: Vec<Vec<String>>,
}

impl<'a> Chain<'a> {
    pub(super) async fn explain(
        session: &'a Session,
        inspection: &'a Inspection,
        target: &Target,
    ) -> anyhow::Result<(Link, Vec<String>)> {
        let mut chain = Self {
            session,
            inspection,
            pairs: inspection.pairs(),
            answers: BTreeMap::new(),
            advice: Vec::new(),
        };
        let namespaced = |name| NamespacedName::new(&session.namespace, name);
        let tree = match target {
            Target::Pod(name) => chain.pod(&namespaced(name)).await?,
            Target::Claim(name) => chain.claim(&namespaced(name), None).await?,
            Target::Pv(name) => chain.pv(&PvName::new(name)).await?,
            Target::Node(name) => chain.node(&NodeName::new(name)).await?,
        };
        Ok((tree, chain.advice.concat()))
    }

    fn advise(&mut self, lines: Vec<String>) {
        if !self.advice.contains(&lines) {
            self.advice.push(lines);
        }
    }

    fn unresolved(&mut self, link: Link, cause: Unresolved) -> Link {
        self.advise(vec![advice::for_unresolved(&cause)]);
        let wait = Wait::Unresolved(cause);
        link.stuck(wait.label(), wait, None)
    }

    async fn pod(&mut self, name: &NamespacedName) -> anyhow::Result<Link> {
        let object = self.session.get(pod_path(name)).await?;
        let Ok(Object { revision, content: Ok(pod), .. }) =
            slim::parse::<Pod>(object.to_string().as_bytes())
        else {
            return Ok(Link::new(
                "pod",
                name,
                if object.is_null() { "does not exist" } else { "does not parse" },
            ));
        };
        let mut children = Vec::new();
        for volume in &pod.volumes {
            let followed = self.inspection.follow(volume, &revision.uid);
            children.push(match (volume, followed) {
                (PodVolume::Claim(claim) | PodVolume::OwnedClaim(claim), followed) => {
                    self.claim(claim, followed.err()).await?
                }
                (_, Ok(Some(volume))) => Link::new("volume", &volume.name, "inline")
                    .with(self.attachments(|pair| pair.key.volume == volume.name).await?),
                (_, Ok(None)) => Link::new("volume", "(inline)", "needs no attach"),
                (_, Err(cause)) => {
                    self.unresolved(Link::new("volume", "(inline)", "cannot be served"), cause)
                }
            });
        }
        let phase = text(&object["status"]["phase"]);
        let summary = match &pod.node {
            None => format!("{phase}, not scheduled, so nothing is attached for it"),
            Some(node) if pod.terminated => {
                format!("{phase} on {node}; it has ended, and wants no volume")
            }
            Some(node) if children.is_empty() => {
                format!("{phase} on {node}, with no volume to attach")
            }
            Some(node) => format!("{phase} on {node}"),
        };
        let link = Link::new("pod", name, summary).with(children);
        let is_down = |node: &&NodeName| !self.inspection.node(node).is_some_and(|node| node.ready);
        let deadline =
            time_of(&object["metadata"]["deletionTimestamp"]).filter(|_| !pod.terminated);
        let (Some(deadline), Some(node)) = (deadline, pod.node.as_ref().filter(is_down)) else {
            return Ok(link);
        };
        self.advise(advice::for_pod_on_dead_node(node));
        let overdue = self.session.clock.now().since(deadline).as_secs();
        Ok(link.stuck(
            "pod-terminating",
            "it is being deleted, and keeps its volumes until its node reports that it has ended",
            Some(overdue),
        ))
    }

    async fn claim(
        &mut self,
        name: &NamespacedName,
        problem: Option<Unresolved>,
    ) -> anyhow::Result<Link> {
        let claim = self.inspection.claim(name);
        let summary =
            claim.map_or("does not exist", |claim| if claim.bound { "Bound" } else { "not bound" });
        let mut link = Link::new("claim", name, summary);
        if let Some(pv) = claim.and_then(|claim| claim.volume.as_ref()) {
            link = link.with(vec![self.pv(pv).await?]);
        }
        let problem = problem.or_else(|| {
            self.inspection.follow(&PodVolume::Claim(name.clone()), &Uid::new("")).err()
        });
        Ok(match problem {
            Some(cause) => self.unresolved(link, cause),
            None => link,
        })
    }

    async fn pv(&mut self, name: &PvName) -> anyhow::Result<Link> {
        let pv = self.inspection.pv(name);
        let summary = match pv.map(|pv| &pv.backing) {
            None => "does not exist".into(),
            Some(Backing::NeedsNoAttach) => "needs no attach".into(),
            Some(Backing::Flex) => "FlexVolume".into(),
            Some(Backing::Invalid(fault)) => fault.to_string(),
            Some(Backing::Attachable(volume)) => volume.csi.as_ref().map_or_else(
                || volume.name.to_string(),
                |csi| format!("{} {}", csi.driver, csi.handle),
            ),
        };
        let volume = pv.and_then(PersistentVolume::volume).map(|volume| &volume.name);
        let children = self
            .attachments(|pair| pair.pv.as_ref() == Some(name) || Some(&pair.key.volume) == volume)
            .await?;
        Ok(Link::new("volume", name, summary).with(children))
    }

    async fn node(&mut self, name: &NodeName) -> anyhow::Result<Link> {
        let mut children = self.attachments(|pair| pair.key.node == *name).await?;
        for (pod, _, cause) in
            self.inspection.unresolved().into_iter().filter(|(_, node, _)| node == name)
        {
            children.push(self.unresolved(
                Link::new("pod", pod.name, "has a volume that does not resolve"),
                cause,
            ));
        }
        Ok(Link::new("node", name, describe_node(self.inspection.node(name))).with(children))
    }

    async fn attachments(
        &mut self,
        chosen: impl Fn(&PairReport) -> bool,
    ) -> anyhow::Result<Vec<Link>> {
        let mut pairs: Vec<_> = self.pairs.iter().filter(|pair| chosen(pair)).cloned().collect();
        pairs.sort_by_key(|pair| pair.direction != Direction::Attach);
        self.answers.extend(compare(self.session, self.inspection, &pairs, false).await?.answers);
        let mut links = Vec::new();
        for pair in &pairs {
            links.push(self.attachment(pair).await);
        }
        Ok(links)
    }

    async fn attachment(&mut self, pair: &PairReport) -> Link {
        let pods: Vec<_> = pair.pods.iter().map(|pod| pod.name.to_string()).collect();
        let summary = if pods.is_empty() {
            "no pod wants it".into()
        } else {
            format!("wanted by {}", pods.join(", "))
        };
        let children =
            vec![describe_attachment(pair), self.node_of(pair).await, self.cloud_of(pair)];
        let link = Link::new("attachment", format!("{} on {}", pair.title, pair.key.node), summary)
            .with(children);
        let (reason, message, advice) = match &pair.verdict {
            Verdict::Settled => return link,
            Verdict::Waiting(wait) => (
                wait.label(),
                wait.to_string(),
                advice::for_wait(
                    wait,
                    pair,
                    self.inspection.node(&pair.key.node).is_some_and(|node| node.ready),
                ),
            ),
            Verdict::Due(step) => (
                "due",
                format!("the controller has yet to {step}"),
                vec![advice::CHECK_THE_CONTROLLER.into()],
            ),
        };
        self.advise(advice);
        let seconds = self
            .waiting_since(pair)
            .await
            .map(|since| self.session.clock.now().since(since).as_secs());
        link.stuck(reason, message, seconds)
    }

    /// From the VolumeAttachment; else from the waiting pod, or the leader's first event on a hold.
    async fn waiting_since(&self, pair: &PairReport) -> Option<Time> {
        if let Some(started) = work_started(pair) {
            return Some(started);
        }
        if let Some(pod) = pair.pods.first() {
            return time_of(
                &self.session.get(pod_path(&pod.name)).await.ok()?["metadata"]["creationTimestamp"],
            );
        }
        let (name, attachment) = pair.attachment.as_ref()?;
        let selector = escape(&format!("involvedObject.name={name},reason=DetachHeld"));
        let events = self
            .session
            .get(format!("/api/v1/namespaces/default/events?fieldSelector={selector}"))
            .await
            .ok()?;
        items(&events["items"])
            .filter_map(|event| time_of(&event["firstTimestamp"]))
            .filter(|time| *time >= attachment.created)
            .min()
    }

    async fn node_of(&mut self, pair: &PairReport) -> Link {
        let (name, node) = (&pair.key.node, self.inspection.node(&pair.key.node));
        let is = |yes: bool| if yes { "in" } else { "not in" };
        let lists = node.map(|_| {
            format!("; {} volumesAttached, {} volumesInUse", is(pair.listed), is(pair.in_use))
        });
        let link = Link::new("node", name, describe_node(node) + &lists.unwrap_or_default());
        let Some(pv_name) = pair.pv.as_ref().filter(|_| node.is_some() && !pair.pods.is_empty())
        else {
            return link;
        };
        let get = |path: &str, name: &str| self.session.get(format!("{path}/{}", escape(name)));
        match tokio::try_join!(
            get(PersistentVolume::PATH, pv_name.as_str()),
            get(Node::PATH, name.as_str())
        ) {
            Ok((pv, node)) if !affinity::admits(&pv, &node) => {
                self.advise(vec![format!(
                    "Run the pod on a node that the volume admits: kubectl describe pv {pv_name}"
                )]);
                link.stuck(
                    "node-affinity",
                    format!("the node affinity of volume {pv_name} excludes node {name}"),
                    None,
                )
            }
            _ => link,
        }
    }

    fn cloud_of(&mut self, pair: &PairReport) -> Link {
        let link = |summary: &str| {
            Link::new("cloud", pair.machine.as_ref().map_or("machine", MachineId::as_str), summary)
        };
        let has_provider =
            pair.driver.as_ref().is_some_and(|driver| self.session.providers.contains_key(driver));
        match self.answers.get(&pair.key).cloned() {
            Some(Answer::Agrees) => link("has the disk where it is published"),
            Some(Answer::InFlux) => {
                link("nothing to compare while an attach or detach is unfinished")
            }
            Some(Answer::Unknown(failure)) => link(&format!("cannot be asked: {failure}")),
            Some(Answer::Differs(drift)) => {
                self.advise(vec![advice::for_drift(&drift)]);
                link("differs").stuck("disagreement", drift, None)
            }
            None if has_provider => link("nothing to compare yet"),
            None if self.session.unusable_clouds.is_empty() => {
                link("not asked; no --cloud-provider serves this volume")
            }
            None => link(&format!("cannot be asked: {}", self.session.unusable_clouds.join("; "))),
        }
    }
}

fn describe_attachment(pair: &PairReport) -> Link {
    let Some((name, attachment)) = &pair.attachment else {
        return Link::new(
            "VolumeAttachment",
            "(none)",
            if pair.driver.is_some() { "not made" } else { "this kind of volume has none" },
        );
    };
    let state = match (attachment.deleted, attachment.status.attached, &pair.device) {
        (Some(_), ..) => "being deleted".into(),
        (None, true, Some(device)) => format!("attached at {device}"),
        (None, true, None) => "attached".into(),
        (None, false, _) => "not attached".to_owned(),
    };
    Link::new("VolumeAttachment", name, state)
}

fn describe_node(node: Option<&Node>) -> String {
    let Some(node) = node else { return "does not exist".into() };
    let marks = [
        (node.ready, "Ready"),
        (!node.ready, "not Ready"),
        (node.fenced, "fenced by Berth"),
        (node.out_of_service, "out of service"),
        (node.paused, "paused"),
    ];
    marks
        .into_iter()
        .filter_map(|(applies, mark)| applies.then_some(mark))
        .collect::<Vec<_>>()
        .join(", ")
}

fn pod_path(name: &NamespacedName) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escape(&name.namespace), escape(&name.name))
}

fn time_of(value: &Value) -> Option<Time> {
    let seconds = text(value).parse::<jiff::Timestamp>().ok()?.as_second();
    Some(Time::from_unix_seconds(seconds.try_into().ok()?))
}
