//! What recovery would do now with every part on, for commands that look at a cluster once. The
//! answer comes from the same plan that the controller follows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::facts::Facts;
use super::plan::{Decision, Step, View, plan};
use super::{Answer, CloudMachine, Node, Part, Request, SHORTEST_SILENCE, Settings, Wait};
use crate::cache::Update;
use crate::clock::Clock;
use crate::engine::Inspection;
use crate::model::{NodeName, PairKey, Time, Watch};

/// Read the power of [`Self::machines`] into the inspection. Then answer [`Self::reads`] until there
/// are none, and ask for [`Self::outlooks`].
pub struct Preview {
    facts: Facts,
    differing: BTreeSet<PairKey>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outlook {
    pub node: NodeName,
    pub part: Part,
    pub prospect: Prospect,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prospect {
    /// The act, as the rest of a sentence that starts with "Berth would".
    Act(&'static str),
    Wait(Wait),
}

impl fmt::Display for Prospect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Act(act) => f.write_str(act),
            Self::Wait(wait) => wait.fmt(f),
        }
    }
}

impl Preview {
    /// `nodes` is one list. `differing` are the pairs that the command has found to differ from the cloud.
    pub fn new(
        inspection: &Inspection,
        mut settings: Settings,
        nodes: impl IntoIterator<Item = Watch<NodeName, Node>>,
        heard_at: &BTreeMap<NodeName, Time>,
        differing: BTreeSet<PairKey>,
    ) -> Self {
        let world = inspection.world();
        (settings.fast_failover, settings.restart_broken_pods) = (true, true);
        settings.power_off_after.get_or_insert(SHORTEST_SILENCE);
        let mut facts = Facts::new(settings, &world.policy);
        for change in nodes {
            facts.on_node(Update::Watch(change), world.now);
        }
        for (node, at) in heard_at.iter().filter(|(node, _)| world.nodes.get(node).is_some()) {
            facts.heartbeats.hear(node, None, *at);
        }
        facts.heartbeats.on_time(world.now);
        facts.leases.watch(Watch::ListStarted);
        facts.leases.watch(Watch::ListEnded(Default::default()));
        facts.has_overview_since = facts.heartbeats.are_most_heard().then_some(Time::EPOCH);
        let names = world.pairs.iter().map(|(key, _)| &key.node).chain(facts.marked.keys());
        facts.work = names.map(|name| (name.clone(), Default::default())).collect();
        Self { facts, differing }
    }

    pub fn retain_nodes(&mut self, keep: impl Fn(&NodeName) -> bool) {
        self.facts.work.retain(|node, _| keep(node));
    }

    /// Those whose power decides.
    pub fn machines(&self, inspection: &Inspection) -> Vec<CloudMachine> {
        let steps = self.decisions(inspection).into_iter().flat_map(|(_, _, it)| it.steps);
        steps
            .filter_map(|step| if let Step::WatchPower(it, _) = step { Some(it) } else { None })
            .collect()
    }

    /// Each must be answered. None changes anything.
    pub fn reads(&mut self, inspection: &Inspection) -> Vec<(NodeName, Request)> {
        let mut reads = BTreeMap::new();
        for (node, _, decision) in self.decisions(inspection) {
            let read = decision.steps.into_iter().find_map(|step| match step {
                // The caller has said when each node was heard.
                Step::Send(Request::Snapshot { pods, .. }, _) => {
                    Some(Request::Snapshot { pods, with_lease: false })
                }
                Step::Send(request, _) if act_of(&request, Part::Failover).is_none() => {
                    Some(request)
                }
                _ => None,
            });
            if let Some(read) = read {
                reads.entry(node).or_insert(read);
            }
        }
        // The plan wants a read that follows the power's, and here no time passes.
        let asked = inspection.world().now + std::time::Duration::from_nanos(1);
        for (node, read) in &reads {
            self.facts.work.entry(node.clone()).or_default().on_sent(read, Vec::new(), asked);
        }
        reads.into_iter().collect()
    }

    pub fn answer(&mut self, inspection: &Inspection, node: NodeName, answer: Answer) {
        let (now, mut jitter) = (inspection.world().now, fastrand::Rng::with_seed(0));
        self.facts.work.entry(node).or_default().on_answer(answer, now, &mut jitter);
    }

    pub fn outlooks(&self, inspection: &Inspection) -> Vec<Outlook> {
        let outlook = |(node, part, Decision { steps, wait }): (NodeName, Part, Decision)| {
            let act = steps.iter().find_map(|step| match step {
                Step::Send(request, _) => act_of(request, part),
                _ => None,
            });
            let prospect = act.map(Prospect::Act).or(wait.map(Prospect::Wait))?;
            Some(Outlook { node, part, prospect })
        };
        self.decisions(inspection).into_iter().filter_map(outlook).collect()
    }

    fn decisions(&self, inspection: &Inspection) -> Vec<(NodeName, Part, Decision)> {
        let (world, facts, differing) = (inspection.world(), &self.facts, &self.differing);
        let clock = &Clock::at(world.now);
        let views = facts.work.iter().map(|(name, work)| View {
            world,
            facts,
            name,
            work,
            clock,
            differing,
        });
        views
            .flat_map(|view| Part::ALL.map(|part| (view.name.clone(), part, plan(&view, part))))
            .collect()
    }
}

/// `None` for a read.
fn act_of(request: &Request, part: Part) -> Option<&'static str> {
    const FAIL_OVER: &str =
        "force-delete the pods there that hold volumes, as the machine is stopped";
    const RESTART: &str = "restart the pods there whose disk vanished or moved";
    Some(match (request, part) {
        (Request::SetRecord { record: Some(it), .. }, Part::Failover) if it.failover.is_some() => {
            "taint the node and force-delete its pods that hold volumes, as its machine is stopped"
        }
        (Request::SetRecord { record: Some(it), .. }, Part::PowerOff) if it.power_off.is_some() => {
            "power the machine off, as it runs and stays silent"
        }
        (Request::SetRecord { record: Some(it), .. }, Part::Restart) if it.restart.is_some() => {
            RESTART
        }
        (Request::SetRecord { .. } | Request::PowerOff { .. }, _) => "end its work on the node",
        (Request::ForceDelete { .. }, _) => FAIL_OVER,
        (Request::Delete(_), _) => RESTART,
        _ => return None,
    })
}
