//! The end of the chain: one volume on one node, as VolumeAttachment, Node and cloud see it.

use berth_state::{Direction, MachineId, Node, PairReport, PersistentVolume, Verdict};

use super::advice;
use super::chain::Chain;
use super::link::Link;
use super::scope::Scope;
use crate::cluster::affinity;
use crate::cluster::raw;
use crate::cluster::slim::Kind;
use crate::commands::broken_mount::BrokenMount;
use crate::commands::comparison::Answer;

impl Chain<'_> {
    pub(super) async fn attachments(&mut self, scope: &Scope) -> Vec<Link> {
        let mut pairs: Vec<_> =
            self.pairs.iter().filter(|pair| scope.covers(pair)).cloned().collect();
        pairs.sort_by_key(|pair| pair.direction != Direction::Attach);
        let mut links = Vec::new();
        for pair in &pairs {
            let answer = self.comparison.answers.get(&pair.key).cloned();
            links.push(self.attachment(pair, answer.as_ref()).await);
        }
        links
    }

    async fn attachment(&mut self, pair: &PairReport, answer: Option<&Answer>) -> Link {
        let pods: Vec<_> = pair.pods.iter().map(|pod| pod.name.to_string()).collect();
        let summary = if pods.is_empty() {
            "no pod wants it".into()
        } else {
            format!("wanted by {}", pods.join(", "))
        };
        let children =
            vec![describe_attachment(pair), self.node_of(pair).await, self.cloud_of(pair, answer)];
        let link = Link::new("attachment", format!("{} on {}", pair.title, pair.key.node), summary)
            .with(children);
        let (reason, message, advice) = match &pair.verdict {
            Verdict::Settled => {
                let Some(broken) = BrokenMount::of(pair) else { return link };
                self.advise(advice::for_broken_mount(&broken));
                return link.stuck(BrokenMount::REASON, broken, None);
            }
            Verdict::Waiting(wait) => (
                wait.label(),
                wait.to_string(),
                advice::for_wait(
                    wait,
                    pair,
                    self.session.policy.mode,
                    self.inspection.node(&pair.key.node),
                ),
            ),
            Verdict::Due(step) => (
                "due",
                format!("the controller has yet to {step}"),
                vec![advice::CHECK_THE_CONTROLLER.into()],
            ),
        };
        self.advise(advice);
        link.stuck(reason, message, self.ages.of_pair(pair))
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
        let api = &self.session.api;
        match tokio::try_join!(
            raw::find(api, PersistentVolume::PATH, pv_name.as_str()),
            raw::find(api, Node::PATH, name.as_str())
        ) {
            Ok((Some(pv), Some(node))) if !affinity::admits(&pv, &node) => {
                self.advise(vec![format!(
                    "Run the pod on a node that the volume admits: kubectl describe pv {pv_name}"
                )]);
                link.stuck(
                    "node-affinity",
                    format!("the node affinity of volume {pv_name} excludes node {name}"),
                    self.ages.of_pods(&pair.pods),
                )
            }
            _ => link,
        }
    }

    fn cloud_of(&mut self, pair: &PairReport, answer: Option<&Answer>) -> Link {
        let missing = pair.machine.as_ref().and_then(|it| self.comparison.missing.get(it)).copied();
        let link = |summary: &str| {
            let summary =
                missing.map_or(summary.into(), |missing| format!("the machine {missing}"));
            Link::new("cloud", pair.machine.as_ref().map_or("machine", MachineId::as_str), summary)
        };
        let has_provider =
            pair.driver.as_ref().is_some_and(|driver| self.session.providers.contains_key(driver));
        match answer {
            Some(Answer::Agrees) => link("has the disk where it is published"),
            Some(Answer::InFlux) => {
                link("nothing to compare while an attach or detach is unfinished")
            }
            Some(Answer::Unknown(failure)) => link(&format!("cannot be asked: {failure}")),
            Some(Answer::Differs(drift)) => {
                self.advise(vec![advice::for_drift(drift)]);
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

pub(super) fn describe_node(node: Option<&Node>) -> String {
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
