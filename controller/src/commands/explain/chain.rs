//! From an object to its attachments. A missing link ends its branch, never the command.

use std::collections::{BTreeMap, BTreeSet};

use berth_state::{
    Backing, Inspection, NamespacedName, NodeName, Object, PairKey, PairReport, Pod, PodRef,
    PodVolume, PvName, Uid, Unresolved, Wait,
};

use super::advice;
use super::attachment::describe_node;
use super::link::Link;
use super::scope::Scope;
use crate::cli::Target;
use crate::cluster::raw::{self, text};
use crate::cluster::slim;
use crate::commands::ages::Ages;
use crate::commands::comparison::{Answer, Comparison, Extent, compare};
use crate::commands::session::Session;

pub(super) struct Chain<'a> {
    pub session: &'a Session,
    pub inspection: &'a Inspection,
    pub pairs: Vec<PairReport>,
    pub comparison: Comparison,
    pub ages: Ages,
    advice: Vec<Vec<String>>,
}

pub(super) struct Findings {
    pub tree: Link,
    pub advice: Vec<String>,
    /// Those in the tree.
    pub nodes: BTreeSet<NodeName>,
    pub answers: BTreeMap<PairKey, Answer>,
}

impl<'a> Chain<'a> {
    pub(super) async fn explain(
        session: &'a Session,
        inspection: &'a Inspection,
        target: &Target,
    ) -> anyhow::Result<Findings> {
        let mut chain = Self {
            session,
            inspection,
            pairs: inspection.pairs(),
            comparison: Comparison::default(),
            ages: Ages::gather(session, inspection).await,
            advice: Vec::new(),
        };
        let namespaced = |name| NamespacedName::new(&session.namespace, name);
        let tree = match target {
            Target::Pod(name) => chain.pod(&namespaced(name)).await?,
            Target::Claim(name) => {
                let claim = namespaced(name);
                chain.ask_cloud(Scope::of_claim(session, inspection, &claim).as_slice()).await?;
                let followed = inspection.follow(&PodVolume::Claim(claim.clone()), &Uid::new(""));
                chain.claim(&claim, followed.err(), &[]).await
            }
            Target::Pv(name) => {
                let pv = PvName::new(name);
                chain.ask_cloud(&[Scope::of_pv(session, inspection, &pv)]).await?;
                chain.pv(&pv).await
            }
            Target::Node(name) => {
                let node = NodeName::new(name);
                chain.ask_cloud(&[Scope::Node(node.clone())]).await?;
                chain.node(&node).await
            }
        };
        let mut nodes: BTreeSet<_> = chain.pairs.into_iter().map(|pair| pair.key.node).collect();
        if let Target::Node(name) = target {
            nodes.insert(NodeName::new(name));
        }
        let (advice, answers) = (chain.advice.concat(), chain.comparison.answers);
        Ok(Findings { tree, advice, nodes, answers })
    }

    /// Once for the whole tree: a disagreement costs a wait and a second list of the cluster.
    async fn ask_cloud(&mut self, scopes: &[Scope]) -> anyhow::Result<()> {
        self.pairs.retain(|pair| scopes.iter().any(|scope| scope.covers(pair)));
        self.comparison =
            compare(self.session, self.inspection, &self.pairs, Extent::Pairs).await?;
        Ok(())
    }

    pub(super) fn advise(&mut self, lines: Vec<String>) {
        if !self.advice.contains(&lines) {
            self.advice.push(lines);
        }
    }

    fn unresolved(&mut self, link: Link, cause: Unresolved, pods: &[PodRef]) -> Link {
        self.advise(vec![advice::for_unresolved(&cause)]);
        let wait = Wait::Unresolved(cause);
        link.stuck(wait.label(), wait, self.ages.of_pods(pods))
    }

    async fn pod(&mut self, name: &NamespacedName) -> anyhow::Result<Link> {
        let pods = raw::pods_in(&name.namespace);
        let Some(object) = raw::find(&self.session.api, &pods, &name.name).await? else {
            return Ok(Link::new("pod", name, "does not exist"));
        };
        let Ok(Object { revision, content: Ok(pod), .. }) =
            slim::parse::<Pod>(object.to_string().as_bytes())
        else {
            return Ok(Link::new("pod", name, "does not parse"));
        };
        let waiting = [PodRef { name: name.clone(), uid: revision.uid.clone() }];
        let (session, inspection) = (self.session, self.inspection);
        let scope_of = |volume| Scope::of_pod_volume(session, inspection, volume, &revision.uid);
        self.ask_cloud(&pod.volumes.iter().filter_map(scope_of).collect::<Vec<_>>()).await?;
        let mut children = Vec::new();
        for volume in &pod.volumes {
            let followed = self.inspection.follow(volume, &revision.uid);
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
        let is_down = |node: &&NodeName| !self.inspection.node(node).is_some_and(|node| node.ready);
        let deadline =
            raw::time(&object["metadata"]["deletionTimestamp"]).filter(|_| !pod.terminated);
        let (Some(deadline), Some(node)) = (deadline, pod.node.as_ref().filter(is_down)) else {
            return Ok(link);
        };
        self.advise(advice::for_pod_on_dead_node(node, self.inspection.node(node)));
        let overdue = self.ages.seconds_since(deadline);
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
        waiting: &[PodRef],
    ) -> Link {
        let claim = self.inspection.claim(name);
        let summary =
            claim.map_or("does not exist", |claim| if claim.bound { "Bound" } else { "not bound" });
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
        let scope = Scope::of_pv(self.session, self.inspection, name);
        Link::new("volume", name, summary).with(self.attachments(&scope).await)
    }

    async fn node(&mut self, name: &NodeName) -> Link {
        let mut children = self.attachments(&Scope::Node(name.clone())).await;
        for (pod, _, cause) in
            self.inspection.unresolved().into_iter().filter(|(_, node, _)| node == name)
        {
            let link = Link::new("pod", &pod.name, "has a volume that does not resolve");
            children.push(self.unresolved(link, cause, &[pod]));
        }
        Link::new("node", name, describe_node(self.inspection.node(name))).with(children)
    }
}
