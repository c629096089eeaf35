//! The end of the chain: one volume on one node, as VolumeAttachment, Node and cloud see it.

use berth_state::{Direction, MachineId, Node, PairReport, PersistentVolume};

use super::chain::Chain;
use super::link::{Link, MISSING};
use super::scope::Scope;
use crate::cluster::affinity;
use crate::cluster::raw;
use crate::cluster::slim::Kind;
use crate::commands::comparison::Answer;
use crate::commands::diagnosis::Problem;
use crate::commands::terminal::{age, place};
use crate::election::PowerState;

impl Chain<'_> {
    pub(super) async fn attachments(&mut self, scope: &Scope) -> Vec<Link> {
        let mut pairs: Vec<_> =
            self.pairs.iter().filter(|pair| scope.covers(pair)).cloned().collect();
        pairs.sort_by_key(|pair| pair.direction != Direction::Attach);
        let mut links = Vec::new();
        for pair in &pairs {
            links.push(self.attachment(pair).await);
        }
        links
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
        let problem = self.facts.problem(pair);
        self.with_problem(link, problem)
    }

    fn with_problem(&mut self, link: Link, problem: Option<Problem>) -> Link {
        let Some(Problem { reason, message, seconds, remedy }) = problem else { return link };
        self.advise(remedy);
        link.stuck(reason, message, seconds)
    }

    async fn node_of(&mut self, pair: &PairReport) -> Link {
        let (name, node) = (&pair.key.node, self.facts.inspection.node(&pair.key.node));
        let is = |yes: bool| if yes { "in" } else { "not in" };
        let lists = node.map(|_| {
            format!("; {} volumesAttached, {} volumesInUse", is(pair.listed), is(pair.in_use))
        });
        let link = Link::new("node", name, describe_node(node) + &lists.unwrap_or_default());
        let Some(pv_name) = pair.pv.as_ref().filter(|_| node.is_some() && !pair.pods.is_empty())
        else {
            return link;
        };
        let api = &self.facts.session.api;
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
                    self.facts.ages.of_pods(&pair.pods),
                )
            }
            _ => link,
        }
    }

    fn cloud_of(&mut self, pair: &PairReport) -> Link {
        let (session, comparison) = (self.facts.session, self.facts.comparison);
        let (driver, power) = (pair.driver.as_ref(), self.facts.power.of(pair));
        let disagreement = self.facts.disagreement(pair);
        let verified = driver.and_then(|it| session.leader_verified(it));
        let disk = match (comparison.answers.get(&pair.key), verified) {
            (Some(Answer::Differs(_)), _) => "differs".into(),
            (Some(Answer::Agrees), _) => pair
                .device
                .as_ref()
                .map_or("disk attached".into(), |it| format!("disk at {}", place(it))),
            (Some(Answer::Unknown(failure)), _) => format!("cannot be asked: {failure}"),
            (Some(Answer::InFlux), _) => {
                "disk not compared while an attach or detach is unfinished".into()
            }
            (None, _) if disagreement.is_some() => "differs, as the leader found".into(),
            (None, _) if driver.is_some_and(|it| session.providers.contains_key(it)) => {
                "nothing to compare yet".into()
            }
            (None, Some(seconds)) if pair.is_finished() => {
                format!("the leader found no difference {} ago", age(seconds))
            }
            (None, _) => "not asked".to_owned(),
        };
        let missing = pair.machine.as_ref().and_then(|it| comparison.missing.get(it));
        let summary = match (missing, power) {
            (Some(missing), _) => format!("the machine {missing}"),
            (None, Some(power)) if power.state == PowerState::Unreadable => {
                format!("power state unknown; {disk}")
            }
            (None, Some(power)) => format!("{}; {disk}", self.facts.power.describe(power)),
            (None, None) => format!("power state not read; {disk}"),
        };
        let machine = pair.machine.as_ref().or(power.map(|it| &it.machine));
        let link = Link::new("cloud", machine.map_or("machine", MachineId::as_str), summary);
        self.with_problem(link, disagreement)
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
        (None, true, Some(device)) => format!("attached at {}", place(device)),
        (None, true, None) => "attached".into(),
        (None, false, _) => "not attached".to_owned(),
    };
    Link::new("VolumeAttachment", name, state)
}

pub(super) fn describe_node(node: Option<&Node>) -> String {
    let Some(node) = node else { return MISSING.into() };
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
