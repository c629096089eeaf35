//! Ends the outage of a pod whose machine or disk has failed, as a pure state machine beside the
//! [`Engine`].
//!
//! The engine moves disks once pods have let go of them. This makes the pods let go: it taints
//! nodes, deletes pods and powers machines off, under rules 11 to 14. It reads the engine's facts,
//! and has the engine make its power reads.

// Each group imports only from the groups above it.
mod model;

mod heartbeats;
mod reads;
mod work;

mod facts;

mod plan;
mod report;

#[cfg(feature = "fingerprint")]
mod fingerprint;
mod preview;

use std::collections::BTreeSet;
use std::time::Duration;

use self::facts::Facts;
pub use self::model::*;
use self::plan::{Step, View, plan};
pub use self::preview::{Outlook, Preview, Prospect};
use self::report::Reporter;
use crate::cache::{Cache, Update};
use crate::clock::{Clock, Timers};
use crate::engine::Engine;
use crate::model::{NamespacedName, NodeName, Reply, Role, Time, Watch};

/// A node that waits is planned again after this long, since what it waits for may be another's.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// Call [`Recovery::handle`] for each input, and [`Recovery::poll`] after each poll of the engine.
/// Poll both again at the earlier of their deadlines.
#[derive(Clone)]
pub struct Recovery {
    facts: Facts,
    pods: Cache<NamespacedName, PodHealth>,
    due: BTreeSet<NodeName>,
    timers: Timers<NodeName>,
    is_leading: bool,
    jitter: fastrand::Rng,
    reporter: Reporter,
}

impl Recovery {
    pub fn new(settings: Settings, engine: &mut Engine, seed: u64) -> Self {
        engine.note_changed_nodes();
        Self {
            facts: Facts::new(settings, &engine.world().policy),
            pods: Cache::ignoring(|pod| pod.node.is_none()),
            due: BTreeSet::new(),
            timers: Timers::default(),
            is_leading: false,
            jitter: fastrand::Rng::with_seed(seed),
            reporter: Reporter::default(),
        }
    }

    pub fn handle(&mut self, input: Input, engine: &mut Engine, now: Time) {
        let now = engine.advance(now);
        match input {
            Input::Node(change) => self.on_node(Update::Watch(change), engine),
            Input::Lease(change) => {
                if change == Watch::ListStarted {
                    self.facts.has_overview_since = None;
                }
                self.due.extend(self.facts.on_lease(Update::Watch(change), now));
            }
            Input::LeaseWatchLost => self.facts.is_lease_watch_lost = true,
            Input::LeaseWatchBack => self.facts.is_lease_watch_lost = false,
            Input::Pod(change) => self.on_pod(change, engine),
            Input::RestartedEarlier(Restarts { nodes, disks }) => {
                self.facts.restarted_nodes.restore(nodes, now);
                disks
                    .iter()
                    .for_each(|(disk, times)| self.facts.restarted_disks.restore(disk, times, now));
            }
            Input::Answer(node, answer) => self.on_answer(node, answer, engine),
        }
    }

    pub fn poll(&mut self, engine: &mut Engine, now: Time) -> Vec<Action> {
        let now = engine.advance(now);
        self.due.extend(self.facts.heartbeats.on_time(now));
        self.due.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
        if !self.is_leading && *engine.role() == Role::Leading {
            self.recall_dead_mounts(engine);
        }
        self.update_role(engine);
        let mut requests = Vec::new();
        // Half of a takeover or of a burst would be a false picture.
        if !engine.has_work_left() {
            self.due.extend(engine.take_changed_nodes());
            for node in std::mem::take(&mut self.due)
                .into_iter()
                .filter(|_| self.is_leading)
                .collect::<Vec<_>>()
            {
                self.reconcile(&node, engine, &mut requests);
            }
        }
        let mut actions = self.reporter.take_reports();
        actions.extend(requests);
        actions
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next().into_iter().chain(self.facts.heartbeats.next_deadline()).min()
    }

    /// Whether it has a complete list of the Leases, if it needs them.
    pub fn is_synced(&self) -> bool {
        !self.facts.settings.fast_failover || self.facts.leases.is_synced()
    }

    /// The restarts that count against their limits now.
    pub fn restarts(&self, now: Time) -> Restarts {
        let Facts { restarted_nodes, restarted_disks, .. } = &self.facts;
        Restarts { nodes: restarted_nodes.stored(now), disks: restarted_disks.stored(now) }
    }

    pub fn summary(&self) -> Summary {
        self.reporter.summary(&self.facts)
    }

    fn on_node(&mut self, update: Update<NodeName, Node>, engine: &mut Engine) {
        for name in self.facts.on_node(update, engine.world().now) {
            let (node, own) = (self.facts.nodes.get(&name), &self.facts.settings.lease);
            engine.set_fence_owner(&name, node.and_then(|it| Some(it.fenced_by.as_ref()? == own)));
            let record = node.and_then(|node| node.record.as_deref());
            let is_given_up =
                record.is_some_and(|it| it.failover.is_some() || it.power_off.is_some());
            let heard_at =
                self.facts.heartbeats.get(&name).map_or(engine.world().now, |it| it.heard_at);
            engine.report_silence(&name, is_given_up.then_some(heard_at));
            let notes = self.facts.work.get_mut(&name).map(|work| work.on_record(record));
            for note in notes.into_iter().flatten() {
                self.reporter.notify(&self.facts, &name, note);
            }
            self.due.insert(name);
        }
    }

    /// A pod that restarts or turns unready may have lost its disk.
    fn on_pod(&mut self, change: Watch<NamespacedName, PodHealth>, engine: &mut Engine) {
        for delta in self.pods.watch(change) {
            if let (Some((uid, old)), Some(new)) = (&delta.before, self.pods.get(&delta.key))
                && self.pods.uid(&delta.key) == Some(uid)
                && (new.restarts > old.restarts || (old.is_ready && !new.is_ready))
                && let Some(node) = &new.node
            {
                engine.verify_node(node);
            }
        }
    }

    fn on_answer(&mut self, node: NodeName, mut answer: Answer, engine: &mut Engine) {
        let now = engine.world().now;
        if let Answer::Snapshot(Ok(snapshot)) = &answer {
            let lease_failure = snapshot.lease.as_ref().and_then(Reply::failure);
            if let Some(failure) = snapshot.node.failure().or(lease_failure) {
                answer = Answer::Snapshot(Err(failure));
            }
        }
        // Only the watch says that an object is gone: by now its name may be another's.
        match &answer {
            Answer::Snapshot(Ok(snapshot)) => {
                let is_gone = snapshot.node == Reply::Gone && self.facts.nodes.uid(&node).is_some();
                self.on_node(Update::Reply(node.clone(), None, snapshot.node.clone()), engine);
                if let Some(lease) = snapshot.lease.clone() {
                    self.facts.on_lease(Update::Reply(node.clone(), None, lease), now);
                }
                if is_gone {
                    answer = Answer::Snapshot(Err(crate::Failure::new(
                        "the Node has just been deleted",
                    )));
                }
            }
            Answer::RecordSet(reply) => {
                self.on_node(Update::Reply(node.clone(), None, reply.clone()), engine);
            }
            _ => {}
        }
        let work = self.facts.work.get_mut(&node);
        if let Some(note) = work.and_then(|work| work.on_answer(answer, now, &mut self.jitter)) {
            self.reporter.notify(&self.facts, &node, note);
        }
        self.due.insert(node);
    }

    fn recall_dead_mounts(&self, engine: &mut Engine) {
        for node in self.facts.marked.keys() {
            let record = self.facts.nodes.get(node).and_then(|it| it.record.as_deref());
            for (volume, restart) in record.into_iter().flat_map(Record::restarts) {
                let pods = restart.pods.keys().cloned().collect();
                engine.recall_dead_mount(node, volume, restart.attachment.as_ref(), &pods);
            }
        }
    }

    fn update_role(&mut self, engine: &Engine) {
        let (facts, world) = (&mut self.facts, engine.world());
        let is_leading = *engine.role() == Role::Leading;
        if std::mem::replace(&mut self.is_leading, is_leading) != is_leading {
            self.reporter.forget_waits();
            self.due.extend(facts.marked.keys().chain(facts.work.keys()).cloned());
            self.due.extend(facts.heartbeats.silent().iter().cloned());
        }
        let has_overview = is_leading
            && world.sees_cluster()
            && facts.sees_leases()
            && facts.heartbeats.are_most_heard();
        facts.has_overview_since =
            has_overview.then(|| facts.has_overview_since.unwrap_or(world.now));
    }

    fn reconcile(&mut self, node: &NodeName, engine: &mut Engine, requests: &mut Vec<Action>) {
        let (now, settings) = (engine.world().now, &self.facts.settings);
        if !settings.fast_failover
            && !settings.restart_broken_pods
            && !self.facts.marked.contains_key(node)
        {
            self.facts.work.remove(node);
            return Part::ALL.into_iter().for_each(|part| {
                self.reporter.on_decision(&self.facts, (node.clone(), part), None, now)
            });
        }
        let (clock, differing, mut is_idle) = (Clock::at(now), BTreeSet::new(), true);
        self.facts.work.entry(node.clone()).or_default();
        for part in Part::ALL {
            let Some(work) = self.facts.work.get(node) else { return };
            let (world, facts) = (engine.world(), &self.facts);
            let view =
                View { world, facts, name: node, work, clock: &clock, differing: &differing };
            let decision = plan(&view, part);
            is_idle &= decision.steps.is_empty() && decision.wait.is_none();
            self.reporter.on_decision(&self.facts, (node.clone(), part), decision.wait, now);
            for step in decision.steps {
                requests.extend(self.take_step(node, step, engine));
            }
        }
        let Some(work) = self.facts.work.get(node) else { return };
        if is_idle && !work.awaits_an_answer() && !self.facts.marked.contains_key(node) {
            self.facts.work.remove(node);
        } else {
            clock.before(work.retry_at());
            clock.before(now + LOOK_AGAIN_AFTER);
        }
        self.timers.set(node.clone(), clock.next_deadline());
    }

    fn take_step(&mut self, node: &NodeName, step: Step, engine: &mut Engine) -> Option<Action> {
        let (facts, now) = (&mut self.facts, engine.world().now);
        let work = facts.work.get_mut(node)?;
        match step {
            Step::Send(request, notes) => {
                work.on_sent(&request, notes, now);
                return Some(Action::Request(node.clone(), request));
            }
            Step::WatchPower(CloudMachine { driver, id }, since) => {
                let power = &engine.world().power;
                if let Some(read) = power.last_read(&id) {
                    work.on_power_read(power.fresh(&id, read.answered), read.answered);
                }
                engine.watch_power(node, (&driver, &id), since);
            }
            Step::TrustStop(until, pods) => {
                work.on_stopped(pods);
                engine.trust_stop(node, until);
            }
            Step::CountFence => engine.count_fence(node),
            Step::IntendPowerOff(intent) => work.on_power_off_recorded(intent),
            Step::CountRestart(disks) => {
                facts.restarted_nodes.admit(node, now);
                facts.restarted_disks.forget_old(now);
                // A write that is sent again is the same restart.
                if work.write_failed_at.is_none() {
                    disks.iter().for_each(|disk| drop(facts.restarted_disks.admit(disk, now)));
                }
            }
        }
        None
    }
}
