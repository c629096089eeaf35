//! One state, what can happen next in it, and what that does. Host A has the disk, and fails.

mod serve;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use berth_state::recovery::{self, Lease, Record, Renewal, SHORTEST_SILENCE, Settings};
use berth_state::{Event, Time, Version, Watch};

use self::serve::{failure_of, is_write, object};
use super::Outage;
use super::process::{Input, Process, Request};
use super::witness::Witness;
use crate::api::Api;
use crate::clock;
use crate::cloud::Cloud;
use crate::kubelet::Kubelet;
use crate::messages::Call;
use crate::names::{Disk, Host};

/// Longer than the time within which an act must follow its reads.
const DELAY: Duration = Duration::from_secs(3);
const OVERDUE_AFTER: Duration = Duration::from_secs(11);
/// A node that is sound gets a Lease this long, so that its renewals need no steps.
const SOUND_LEASE: Duration = Duration::from_secs(3600);
/// Faults come for this long after Berth could first have acted.
const FAULTS_FOR: Duration = Duration::from_secs(4);
/// Time enough for a new leader to find the node silent, and for one failed read.
const SETTLES_WITHIN: Duration = Duration::from_secs(20);
/// So that more than half of the nodes are heard. Only recovery knows it.
const THIRD_NODE: &str = "c";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// The API server or the cloud carries out the request at this index.
    Serve(usize),
    Deliver(usize),
    JumpToDeadline,

    // Each of these is one fault.
    /// Berth is told that the request failed, and it has taken effect or never will.
    Lose {
        index: usize,
        takes_effect: bool,
    },
    /// Three seconds pass with every message where it is.
    Delay,
    /// The node is heard again, after a boot if its machine was off.
    Return,
    /// The same, and no watch shows it for three seconds.
    ReturnUnseen,
    /// The other nodes fall silent too.
    LoseZone,
    Crash,
    CrashAndTurnOff,
}

#[derive(Clone, Hash)]
enum Message {
    Request(Request),
    Reply(Input),
}

#[derive(Clone)]
pub(super) struct World {
    pub witness: Witness,
    pub faults_left: u8,
    process: Arc<Process>,
    settings: Settings,
    api: Api,
    cloud: Cloud,
    record: Option<Record>,
    /// Of A, B and the third node.
    leases: [(Version, Lease); 3],
    is_silent: bool,
    zone_lost_at: Option<Time>,
    /// What the watches have yet to show, and from when they will.
    unseen: Vec<Input>,
    stalled_until: Time,
    messages: Vec<Message>,
    now: Time,
    faults_until: Time,
    ends_at: Time,
}

impl World {
    pub(super) fn new(outage: Outage, faults_left: u8) -> Self {
        let (now, mut settings) = (clock::start(), Settings::default());
        settings.fast_failover = true;
        settings.power_off_after = (outage == Outage::Hang).then_some(SHORTEST_SILENCE);
        let faults_until = now + settings.power_off_after.unwrap_or(OVERDUE_AFTER) + FAULTS_FOR;
        let (witness, cloud, record, zone_lost_at, unseen, messages) = Default::default();
        let mut world = Self {
            process: Arc::new(Process::elected(settings.clone(), now)),
            api: Api::new(&[Disk::X]),
            leases: [1, 2, 3].map(|it| (Version(it), Lease::new(Renewal::new(0), SOUND_LEASE))),
            is_silent: false,
            stalled_until: now,
            ends_at: faults_until,
            witness,
            faults_left,
            settings,
            cloud,
            record,
            zone_lost_at,
            unseen,
            messages,
            now,
            faults_until,
        };
        Kubelet::default().report(Disk::X.route()[0], &mut world.api);
        world.elect();
        world.renew(0, true);
        if outage == Outage::Stop {
            world.cloud.power_off(Host::A);
        }
        world.run(None);
        world
    }

    pub(super) fn has_ended(&self) -> bool {
        self.steps().is_empty()
    }

    pub(super) fn has_moved(&self) -> bool {
        self.api.is_attached(Disk::X.route()[1])
    }

    pub(super) fn is_owed_a_failover(&self) -> bool {
        self.cloud.is_off(Host::A) && self.settings.fast_failover
    }

    pub(super) fn keeps_needless_record(&self) -> bool {
        self.record.is_some() && !(self.is_silent && self.settings.fast_failover)
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut faults = vec![Step::Delay, Step::Crash, Step::CrashAndTurnOff];
        for (index, message) in self.messages.iter().enumerate() {
            let Message::Request(request) = message else {
                steps.push(Step::Deliver(index));
                continue;
            };
            steps.push(Step::Serve(index));
            faults.push(Step::Lose { index, takes_effect: false });
            faults.extend(is_write(request).then_some(Step::Lose { index, takes_effect: true }));
        }
        if steps.is_empty() {
            return Vec::from_iter(self.next_deadline().map(|_| Step::JumpToDeadline));
        }
        faults.extend([Step::Return, Step::ReturnUnseen].into_iter().filter(|_| self.is_silent));
        let may_lose_zone = self.zone_lost_at.is_none() && self.settings.power_off_after.is_some();
        faults.extend(may_lose_zone.then_some(Step::LoseZone));
        // While a hang is being timed, one power read is like the next.
        let is_telling = self.now + 2 * FAULTS_FOR >= self.faults_until
            || self.now <= clock::start() + OVERDUE_AFTER + DELAY / 3;
        if self.faults_left > 0 && self.now < self.faults_until && is_telling {
            steps.extend(faults);
        }
        steps
    }

    fn next_deadline(&self) -> Option<Time> {
        let stall = (!self.unseen.is_empty()).then_some(self.stalled_until);
        self.process.next_deadline().into_iter().chain(stall).min().filter(|at| *at < self.ends_at)
    }

    pub(super) fn after(&self, step: Step) -> Self {
        let mut next = self.clone();
        let mut input = None;
        match step {
            Step::Serve(index) => {
                if let Message::Request(request) = self.messages[index].clone() {
                    next.messages[index] = Message::Reply(next.serve(request));
                }
            }
            Step::Deliver(index) => {
                if let Message::Reply(reply) = next.messages.remove(index) {
                    input = Some(reply);
                }
            }
            Step::JumpToDeadline => {
                next.now = self.now.max(self.next_deadline().unwrap_or(self.now))
            }
            Step::Lose { index, takes_effect } => {
                if let Message::Request(request) = next.messages.remove(index) {
                    input = Some(failure_of(&request));
                    takes_effect.then(|| next.serve(request));
                }
            }
            Step::Delay => next.now = self.now + DELAY,
            Step::Return | Step::ReturnUnseen => {
                next.stalled_until = if step == Step::Return { self.now } else { self.now + DELAY };
                if next.cloud.is_off(Host::A) {
                    next.cloud.power_on(Host::A);
                    next.api.nodes.edit(Host::A.node(), |it| it.boot_id = Some("again".into()));
                }
                next.renew(0, false);
            }
            Step::LoseZone => {
                next.zone_lost_at = Some(self.now);
                [1, 2].into_iter().for_each(|node| next.renew(node, true));
            }
            Step::Crash | Step::CrashAndTurnOff => {
                next.settings.fast_failover &= step == Step::Crash;
                next.elect();
            }
        }
        if !matches!(step, Step::Serve(_) | Step::Deliver(_) | Step::JumpToDeadline) {
            next.faults_left -= 1;
            next.ends_at = next.ends_at.max(next.now + SETTLES_WITHIN);
        }
        next.run(input);
        next
    }

    fn elect(&mut self) {
        self.process = Arc::new(Process::elected(self.settings.clone(), self.now));
        self.witness.on_election(self.now);
        (self.messages, self.unseen) = Default::default();
        for event in self.api.list(&[Disk::X]) {
            if let Event::Node(Watch::ListEnded(_)) = event {
                let third = object(THIRD_NODE.into(), Version(1), recovery::Node::default());
                self.unseen.push(Input::Recovery(recovery::Input::Node(Watch::Listed(third))));
            }
            self.announce(event);
        }
        let leases = (0..self.leases.len()).map(|node| Watch::Listed(self.lease(node)));
        let list = [Watch::ListStarted]
            .into_iter()
            .chain(leases)
            .chain([Watch::ListEnded(self.last_lease())]);
        let list: Vec<_> = list.map(|it| Input::Recovery(recovery::Input::Lease(it))).collect();
        self.unseen.extend(list);
        self.stalled_until = self.now;
        self.run(None);
    }

    /// The nodes' clocks run backwards, which must make no difference.
    fn renew(&mut self, node: usize, is_the_last: bool) {
        let version = Version(self.last_lease().0 + 1);
        let duration = if is_the_last { Lease::USUAL_DURATION } else { SOUND_LEASE };
        self.leases[node] = (version, Lease::new(Renewal::new(-version.0.cast_signed()), duration));
        self.unseen.push(Input::Recovery(recovery::Input::Lease(Watch::Applied(self.lease(node)))));
        if node == 0 {
            self.is_silent = is_the_last;
            self.witness.on_renewal(is_the_last, self.now);
        }
    }

    /// Gives Berth the input and what the watches show, until only recovery's requests are left.
    fn run(&mut self, input: Option<Input>) {
        let mut inputs = Vec::from_iter(input);
        loop {
            self.api.take_events().into_iter().for_each(|event| self.announce(event));
            if self.now >= self.stalled_until {
                inputs.append(&mut self.unseen);
            }
            if inputs.is_empty() && self.process.next_deadline().is_none_or(|at| at > self.now) {
                return;
            }
            for request in
                Arc::make_mut(&mut self.process).run(std::mem::take(&mut inputs), self.now)
            {
                match request {
                    Request::Engine(it) if it.call() != Call::Power => {
                        inputs.push(self.serve(Request::Engine(it)))
                    }
                    other => self.send(other),
                }
            }
        }
    }

    fn send(&mut self, request: Request) {
        let fails_over = |it: Option<&Record>| it.is_some_and(|it| it.failover.is_some());
        match &request {
            Request::Recovery(recovery::Request::ForceDelete { .. }) => {
                self.witness.on_failover(self.now)
            }
            Request::Recovery(recovery::Request::SetRecord { record, .. })
                if fails_over(record.as_ref()) && !fails_over(self.record.as_ref()) =>
            {
                self.witness.on_failover(self.now);
            }
            Request::Recovery(recovery::Request::PowerOff { .. }) => {
                let is_recorded = self.record.as_ref().is_some_and(|it| it.power_off.is_some());
                let are_most_heard =
                    self.zone_lost_at.is_none_or(|at| self.now < at + OVERDUE_AFTER);
                self.witness.on_power_off(is_recorded, are_most_heard, self.now);
            }
            _ => {}
        }
        self.messages.push(Message::Request(request));
    }

    fn fingerprint(&self) -> u64 {
        let Self {
            witness,
            faults_left,
            process,
            settings,
            api,
            cloud,
            record,
            leases,
            is_silent,
            zone_lost_at,
            unseen,
            stalled_until,
            messages,
            now,
            faults_until: _,
            ends_at,
        } = self;
        let mut hasher = DefaultHasher::new();
        (witness, faults_left, process, settings.fast_failover, api, cloud, record)
            .hash(&mut hasher);
        (leases, is_silent, zone_lost_at, unseen, stalled_until, messages, now, ends_at)
            .hash(&mut hasher);
        hasher.finish()
    }
}

impl Hash for World {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.fingerprint().hash(hasher);
    }
}

impl PartialEq for World {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}
