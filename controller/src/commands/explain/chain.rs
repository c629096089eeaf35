//! From an object to its attachments. A missing link ends its branch, never the command.

use berth_state::{
    Backing, Inspection, NamespacedName, NodeName, PairReport, Pod, PodRef, PodVolume, PvName, Uid,
    Unresolved, Wait,
};
use serde_json::Value;

use super::Explanation;
use super::attachment::describe_node;
use super::link::{Link, MISSING};
use super::scope::Scope;
use crate::cluster::raw::{self, text};
use crate::cluster::slim;
use crate::commands::ages::Ages;
use crate::commands::comparison::{Extent, compare};
use crate::commands::diagnosis::Facts;
use crate::commands::objects::{Found, Object};
use crate::commands::overrides::{Overrides, Shown};
use crate::commands::power::PowerStates;
use crate::commands::session::{Marks, Session};
use crate::commands::{outlook, remedies};

pub(super) struct Chain<'a> {
    pub facts: Facts<'a>,
    pub pairs: &'a [PairReport],
    advice: Vec<Vec<String>>,
    /// Those in the tree, attached or not.
    volumes: Vec<String>,
}

pub(super) async fn explain(
    session: &Session,
    mut inspection: Inspection,
    marks: &Marks,
    found: &Found,
) -> anyhow::Result<Explanation> {
    let mut objects = Vec::new();
    for object in found.objects() {
        let pod = if let Object::Pod(_) = object { object.read(session).await? } else { None };
        objects.push((object, pod));
    }
    let scopes: Vec<_> = objects
        .iter()
        .flat_map(|(it, pod)| Scope::of(session, &inspection, it, pod.as_ref()))
        .collect();
    let is_shown = |pair: &PairReport| scopes.iter().any(|scope| scope.covers(pair));
    let power = PowerStates::gather(session, &mut inspection, is_shown).await;
    let pairs: Vec<_> = inspection.pairs().into_iter().filter(is_shown).collect();
    // Once for the whole tree: a disagreement costs a wait and a second list of the cluster.
    let comparison = compare(session, &inspection, &pairs, Extent::Pairs).await?;
    let ages = Ages::gather(session, &inspection).await;

    let facts = Facts {
        session,
        inspection: &inspection,
        comparison: &comparison,
        power: &power,
        ages: &ages,
    };
    let mut chain = Chain { facts, pairs: &pairs, advice: Vec::new(), volumes: Vec::new() };
    let (mut links, mut nodes) = (Vec::new(), Vec::new());
    for (object, pod) in &objects {
        links.push(match object {
            Object::Pod(name) => chain.pod(name, pod.as_ref()).await,
            Object::Claim(name) => {
                let followed = inspection.follow(&PodVolume::Claim(name.clone()), &Uid::new(""));
                let problem =
                    followed.err().filter(|it| !matches!(it, Unresolved::ClaimMissing(_)));
                chain.claim(name, problem, &[]).await
            }
            Object::Pv(name) => chain.pv(name).await,
            Object::Node(name) => {
                nodes.push(name.clone());
                chain.node(name).await
            }
        });
    }
    let Chain { advice, volumes, .. } = chain;
    let shown = Shown::Only { pairs: &pairs, nodes: &nodes, volumes: &volumes };
    let overrides = Overrides::gather(session, &inspection, marks, &shown).await;
    let has_node =
        |node: &NodeName| nodes.contains(node) || pairs.iter().any(|it| it.key.node == *node);
    let recovery =
        outlook::on_nodes(session, &mut inspection, &comparison.answers, has_node).await?;
    let skipped = session.skipped(&pairs, &comparison);
    let advice = advice.concat();
    Ok(Explanation {
        advice,
        recovery,
        overrides,
        skipped,
        ..Explanation::of(session, found, links)
    })
}

impl Chain<'_> {
    pub(super) fn advise(&mut self, lines: Vec<String>) {
        if !self.advice.contains(&lines) {
            self.advice.push(lines);
        }
    }

    fn unresolved(&mut self, link: Link, cause: Unresolved, pods: &[PodRef]) -> Link {
        self.advise(vec![remedies::for_unresolved(&cause)]);
        let wait = Wait::Unresolved(cause);
        link.stuck(wait.label(), wait, self.facts.ages.of_pods(pods))
    }

    async fn pod(&mut self, name: &NamespacedName, object: Option<&Value>) -> Link {
        let Some(object) = object else { return Link::new("pod", name, MISSING) };
        let Ok(berth_state::Object { revision, content: Ok(pod), .. }) =
            slim::parse::<Pod>(&object.into())
        else {
            return Link::new("pod", name, "does not parse");
        };
        let waiting = [PodRef { name: name.clone(), uid: revision.uid.clone() }];
        let Facts { session, inspection, .. } = self.facts;
        let mut children = Vec::new();
        for volume in &pod.volumes {
            let followed = self.facts.inspection.follow(volume, &revision.uid);
            children.push(match (volume, followed) {
                (PodVolume::Claim(claim) | PodVolume::OwnedClaim(claim), followed) => {
                    self.claim(claim, followed.err(), &waiting).await
                }
                (_, Ok(Some(volume))) => {
                    let scope = Scope::of_volume(session, inspection, None, Some(&volume));
                    Link::new("volume", &volume.name, "inline").with(self.attachments(&scope).await)
                }
                (_, Ok(None)) => Link::new("volume", "(inline)", "needs no attach"),
                (_, Err(cause)) => self.unresolved(
                    Link::new("volume", "(inline)", "cannot be served"),
                    cause,
                    &waiting,
                ),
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
        let is_down =
            |node: &&NodeName| !self.facts.inspection.node(node).is_some_and(|node| node.ready);
        let deadline =
            raw::time(&object["metadata"]["deletionTimestamp"]).filter(|_| !pod.terminated);
        let (Some(deadline), Some(node)) = (deadline, pod.node.as_ref().filter(is_down)) else {
            return link;
        };
        let message = format!(
            "it is being deleted, and keeps its volumes until node {node} reports that it has ended"
        );
        link.stuck("pod-terminating", message, Some(self.facts.ages.seconds_since(deadline)))
    }

    async fn claim(
        &mut self,
        name: &NamespacedName,
        problem: Option<Unresolved>,
        waiting: &[PodRef],
    ) -> Link {
        let claim = self.facts.inspection.claim(name);
        let summary =
            claim.map_or(MISSING, |claim| if claim.bound { "Bound" } else { "not bound" });
        let mut link = Link::new("claim", name, summary);
        if let Some(pv) = claim.and_then(|claim| claim.volume.as_ref()) {
            link = link.with(vec![self.pv(pv).await]);
        }
        match problem {
            Some(cause) => self.unresolved(link, cause, waiting),
            None => link,
        }
    }

    async fn pv(&mut self, name: &PvName) -> Link {
        self.volumes.push(name.to_string());
        let pv = self.facts.inspection.pv(name);
        let summary = match pv.map(|pv| &pv.backing) {
            None => MISSING.into(),
            Some(Backing::NeedsNoAttach) => "needs no attach".into(),
            Some(Backing::Flex) => "FlexVolume".into(),
            Some(Backing::Invalid(fault)) => fault.to_string(),
            Some(Backing::Attachable(volume)) => volume.csi.as_ref().map_or_else(
                || volume.name.to_string(),
                |csi| format!("{} {}", csi.driver, csi.handle),
            ),
        };
        let scope = Scope::of_pv(self.facts.session, self.facts.inspection, name);
        Link::new("volume", name, summary).with(self.attachments(&scope).await)
    }

    async fn node(&mut self, name: &NodeName) -> Link {
        let mut children = self.attachments(&Scope::Node(name.clone())).await;
        for (pod, _, cause) in
            self.facts.inspection.unresolved().into_iter().filter(|(_, node, _)| node == name)
        {
            let link = Link::new("pod", &pod.name, "has a volume that does not resolve");
            children.push(self.unresolved(link, cause, &[pod]));
        }
        Link::new("node", name, describe_node(self.facts.inspection.node(name))).with(children)
    }
}
