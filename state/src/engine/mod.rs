//! The state machine around the plan: it stores what events say, marks what they touch, and turns
//! the plans of those few items into actions.

mod agenda;
mod attachments;
mod batches;
mod beliefs;
mod dead_mounts;
mod fencing;
mod inheritance;
mod inspection;
mod locating;
mod node_requests;
mod nodes;
mod observe;
mod pairs;
mod power_reads;
mod progress;
mod pv_finalizers;
mod retries;
mod role;
mod summary;
#[cfg(test)]
mod tests;
mod verification;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::agenda::{Agenda, Item};
use crate::time::Cap;
use crate::world::World;
use crate::*;

pub use inspection::{Inspection, PairReport, Verdict};
pub use role::Role;
pub use summary::{CloudSummary, Summary, WaitSummary};

/// Call [`Engine::handle`] for each event, then [`Engine::poll`]. Poll again at
/// [`Engine::next_deadline`].
pub struct Engine {
    world: World,
    agenda: Agenda,
    work_left: bool,
    actions: Vec<Action>,
    jitter: fastrand::Rng,

    standing: role::Standing,
    changed_pods: BTreeSet<NamespacedName>,
    pod_waits: HashMap<NamespacedName, progress::PodWait>,
    annotations: attachments::AnnotationQueue,
    pv_writes: HashMap<PvName, pv_finalizers::PvWrite>,
    batches: batches::Batches,
    retries: retries::Retries,
    locates: locating::Locates,
    verifiers: BTreeMap<DriverName, verification::Verifier>,
    power_reads: BTreeMap<DriverName, power_reads::PowerReads>,
    /// Recent repairs of each disk. They outlive a pair, which ends with every pod restart.
    repairs: HashMap<DiskId, Vec<Time>>,
    timeouts: Cap<NodeName>,
    fences: Cap<NodeName>,
}

impl Engine {
    pub fn new(
        policy: Policy,
        clouds: impl IntoIterator<Item = Arc<dyn Dialect>>,
        seed: u64,
    ) -> Self {
        let clouds: BTreeMap<_, _> =
            clouds.into_iter().map(|cloud| (cloud.driver(), cloud)).collect();
        Self {
            agenda: Agenda::default(),
            work_left: false,
            actions: Vec::new(),
            jitter: fastrand::Rng::with_seed(seed),
            standing: role::Standing::default(),
            changed_pods: BTreeSet::new(),
            pod_waits: HashMap::new(),
            annotations: attachments::AnnotationQueue::default(),
            pv_writes: HashMap::new(),
            batches: batches::Batches::default(),
            retries: retries::Retries::default(),
            locates: locating::Locates::default(),
            verifiers: clouds.keys().map(|driver| (driver.clone(), Default::default())).collect(),
            power_reads: clouds.keys().map(|driver| (driver.clone(), Default::default())).collect(),
            repairs: HashMap::new(),
            timeouts: Cap::new(policy.max_forced_nodes, FORCED_NODES_WINDOW),
            fences: Cap::new(policy.max_forced_nodes, FORCED_NODES_WINDOW),
            world: World {
                policy,
                clouds,
                leased: BTreeSet::new(),
                lost_watches: BTreeSet::new(),
                desired: Default::default(),
                actual: Default::default(),
                power: Default::default(),
                absences: Default::default(),
                now: Time::EPOCH,
            },
        }
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.handle_input(event.into(), now);
    }

    pub fn handle_input(&mut self, input: Input, now: Time) {
        self.advance(now);
        match input {
            Input::Event(event) => self.on_event(event),
            Input::WatchLost(kind) => self.on_watch_contact(kind, false),
            Input::WatchBack(kind) => self.on_watch_contact(kind, true),
            Input::Outcome { machine, disk, outcome } => self.on_outcome(&machine, &disk, outcome),
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Pod(change) => self.on_pod(change),
            Event::Claim(change) => self.on_claim(change),
            Event::Pv(change) => self.on_pv(change),
            Event::Node(change) => self.on_node(change),
            Event::CsiNode(change) => self.on_csi_node(change),
            Event::CsiDriver(change) => self.on_csi_driver(change),
            Event::Attachment(change) => self.on_attachment(change),
            Event::ForcedEarlier(nodes) => {
                self.fences.restore(nodes.fenced, self.world.now);
                self.timeouts.restore(nodes.timed_out, self.world.now);
            }
            Event::Elected => self.on_elected(),
            Event::DriverLease { driver, held } => self.on_driver_lease(driver, held),
            Event::AttachmentReply(name, reply) => self.on_attachment_reply(&name, reply),
            Event::NodeReply(name, reply) => self.on_node_reply(&name, reply),
            Event::PvReply(name, reply) => self.on_pv_reply(&name, reply),
            Event::Outcome { machine, disk, outcome } => {
                self.on_outcome(&machine, &disk, outcome.into())
            }
            Event::Verified { driver, scope, machines } => {
                self.on_verified(&driver, scope, machines)
            }
            Event::Located { machine, disks } => self.on_located(&machine, disks),
            Event::PowerRead { driver, machines } => self.on_power_read(&driver, machines),
        }
    }

    /// Reconciles what the events and the passing of time have touched.
    pub fn poll(&mut self, now: Time) -> Vec<Action> {
        self.poll_at_most(usize::MAX, now)
    }

    /// As [`Self::poll`], but stops after looking at `steps` objects, so that the caller can renew
    /// its lease in between. The next poll goes on from there, and events may come before it.
    pub fn poll_at_most(&mut self, steps: usize, now: Time) -> Vec<Action> {
        self.advance(now);
        self.agenda.ring_timers(self.world.now);
        let steps = steps.max(1);
        // No plan is made while a pod is left to resolve, as that uses up all the steps.
        let steps = steps - self.resolve_pods(steps);
        self.update_role();
        let leading = self.standing.is_leading();
        for _ in 0..steps {
            let Some(item) = self.agenda.pop() else { break };
            match item {
                Item::Node(name) if !leading => self.forget_node_if_unused(&name),
                // Taking the lead marks everything, so nothing is lost here.
                _ if !leading => {}
                Item::Inheritance(key) => self.inherit(&key),
                Item::Listed(name) => self.adopt_listed(&name),
                Item::Wanted(key) if self.world.desired.wants(&key).is_empty() => {}
                Item::Wanted(key) => self.ensure_pair(&key),
                Item::Attachment(name) => self.identify_attachment(&name),
                Item::Annotations => self.next_annotations(),
                Item::Pair(key) => self.reconcile_pair(&key),
                Item::Retries => self.next_retries(),
                Item::Pod(name) => self.report_unresolved(&name),
                Item::Pv(name) => self.reconcile_pv(&name),
                Item::Node(name) => self.reconcile_node(&name),
                Item::Verification(driver) => self.verify(&driver),
                Item::Power(driver) => self.read_power(&driver),
            }
        }
        self.send_batches();
        self.send_locates();
        self.work_left = self.agenda.has_due() || self.has_pods_to_resolve();
        std::mem::take(&mut self.actions)
    }

    /// Whether the last poll ran out of steps. The next deadline has then passed already.
    pub fn has_work_left(&self) -> bool {
        self.work_left
    }

    pub fn next_deadline(&self) -> Option<Time> {
        if self.work_left {
            return Some(self.world.now);
        }
        self.agenda.next_deadline().into_iter().chain(self.standing.resumes_at()).min()
    }

    /// The nodes that count against `max_forced_nodes` now.
    pub fn forced_nodes(&self) -> ForcedNodes {
        ForcedNodes {
            fenced: self.fences.recent(self.world.now),
            timed_out: self.timeouts.recent(self.world.now),
        }
    }

    /// Whether every cache holds a complete list.
    pub fn is_synced(&self) -> bool {
        self.world.is_synced()
    }

    /// No two calls share an instant, so comparing times also tells what came first.
    fn advance(&mut self, now: Time) {
        self.world.now = now.max(self.world.now + Duration::from_nanos(1));
    }

    fn notify(&mut self, subject: Subject, note: Note) {
        self.actions.push(Action::Notify(Notice { subject, note }));
    }

    fn notify_pods(&mut self, key: &PairKey, note: &Note) {
        for want in self.world.desired.wants(key) {
            let subject = Subject::Pod(want.pod.clone());
            self.actions.push(Action::Notify(Notice { subject, note: note.clone() }));
        }
    }

    fn measure(&mut self, measurement: Measurement) {
        self.actions.push(Action::Measure(measurement));
    }
}
