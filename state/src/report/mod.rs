//! Events, measurements and the summary. This module only reads the facts, and nothing that it
//! keeps is read by a decision.

mod advice;
mod dangling;
mod findings;
mod incidents;
pub(crate) mod overrides;
mod pairs;
mod pods;
mod summary;
mod throttle;

use std::collections::{BTreeMap, HashMap};

pub(crate) use self::advice::message;
pub use self::advice::remount_commands;
pub use self::summary::{CloudSummary, PartialSummary, Summary, WaitSummary};
pub(crate) use self::throttle::EventThrottle;
use crate::machine::finds_nothing;
use crate::model::{
    Action, Drift, DriverName, Failure, MachineId, Measurement, NamespacedName, NodeName, Note,
    Notice, PairKey, Reading, Subject, Time,
};
use crate::plan::View;
use crate::world::World;

#[derive(Clone, Default)]
pub(crate) struct Reporter {
    outbox: Vec<Action>,
    /// Only the pairs that are at work, or have a dead mount.
    pairs: HashMap<PairKey, pairs::Progress>,
    pods: HashMap<NamespacedName, pods::PodWait>,
    /// The nodes whose fence was ever held, and whether it is now.
    fences: HashMap<NodeName, (bool, EventThrottle)>,
    /// The changes of the taint that were sent, and that the Node does not show yet.
    sent_fences: HashMap<NodeName, bool>,
    sweeps: BTreeMap<DriverName, LastSweep>,
    dangling: BTreeMap<DriverName, dangling::Sightings>,
    /// `None` while nobody takes them.
    pub incidents: Option<incidents::Incidents>,
}

#[derive(Clone, Copy, Default)]
struct LastSweep {
    last_good: Option<Time>,
    unverified_machines: usize,
}

impl Reporter {
    pub(crate) fn take_reports(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.outbox)
    }

    pub(crate) fn measure(&mut self, measurement: Measurement) {
        self.outbox.push(Action::Measure(measurement));
    }

    pub(crate) fn notify_pods(&mut self, view: &View<'_>, note: &Note) {
        for want in view.wants {
            self.notify(Subject::Pod(want.pod.clone()), note.clone());
        }
    }

    fn notify(&mut self, subject: Subject, note: Note) {
        self.outbox.push(Action::Notify(Notice { subject, note }));
    }

    fn notify_node(&mut self, world: &World, node: &NodeName, note: Note) {
        if let Some(uid) = world.nodes.uid(node) {
            self.notify(Subject::Node(node.clone(), uid.clone()), note);
        }
    }

    pub(crate) fn on_drift(&mut self, view: &View<'_>, drift: Drift) {
        let Some(driver) = view.pair.driver().cloned() else { return };
        let note = Note::Disagreement { volume: view.pair.title(), drift: drift.clone() };
        let (node, disk) = (view.key.node.clone(), view.pair.disk().clone());
        self.measure(Measurement::Disagreement { driver, node, disk, drift });
        self.notify_pods(view, &note);
    }

    pub(crate) fn on_fence_sent(&mut self, node: &NodeName, fenced: bool) {
        self.sent_fences.insert(node.clone(), fenced);
    }

    /// The Node itself shows that the taint was changed, since the reply may be lost.
    pub(crate) fn on_node(&mut self, world: &World, node: &NodeName) {
        let fenced = world.nodes.get(node).is_some_and(|it| it.fenced);
        if self.sent_fences.get(node) == Some(&fenced) && world.nodes.get(node).is_some() {
            self.sent_fences.remove(node);
            self.measure(Measurement::Fence { node: node.clone(), fenced });
            self.notify_node(world, node, if fenced { Note::Fenced } else { Note::Unfenced });
        }
    }

    pub(crate) fn on_node_decision(&mut self, world: &World, node: &NodeName, is_fence_held: bool) {
        if is_fence_held || self.fences.contains_key(node) {
            let (is_held, throttle) = self.fences.entry(node.clone()).or_default();
            *is_held = is_fence_held;
            if is_fence_held && throttle.admit("fence-held", world.now).is_due {
                self.notify_node(world, node, Note::FenceHeld);
            }
        }
    }

    pub(crate) fn on_node_forgotten(&mut self, node: &NodeName) {
        self.fences.remove(node);
        self.sent_fences.remove(node);
    }

    pub(crate) fn on_sweep<T>(
        &mut self,
        world: &World,
        driver: &DriverName,
        readings: &[(MachineId, Reading<T>)],
        started: Time,
    ) {
        let mut failures = readings.iter().filter_map(|(_, reading)| match reading {
            Reading::Unknown(failure) => Some(failure.clone()),
            _ => None,
        });
        let (unverified_machines, failure) = if finds_nothing(readings) {
            let cause =
                "the cloud finds none of this cluster's machines; check the account and region";
            (readings.len(), Some(Failure::new(cause)))
        } else {
            (failures.clone().count(), failures.next())
        };
        let sweep = self.sweeps.entry(driver.clone()).or_default();
        let last_good = if failure.is_none() { Some(started) } else { sweep.last_good };
        *sweep = LastSweep { last_good, unverified_machines };
        let sightings = self.dangling.entry(driver.clone()).or_default();
        sightings.retain(|machine, _| world.node_states.on_machine(machine).next().is_some());
        self.measure(Measurement::Sweep {
            driver: driver.clone(),
            failure,
            took: world.now.since(started),
        });
    }
}
