//! The process around the engine: its life, its leases, and the way of its actions.

mod recovery;
mod requests;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_state::recovery::{Recovery, Restarts, Settings};
use berth_state::*;

pub(crate) use self::watches::Kind;
use self::watches::{Source, Stream};
use crate::*;

/// How often the leader renews its Lease, and so stores the nodes that it has forced.
pub(crate) const LEASE_RENEWAL: Duration = seconds(2);

/// Counts the processes. What was meant for an earlier one is dropped.
pub(crate) type Term = u64;

/// What the leader stores on its Lease.
pub(crate) type Counted = (ForcedNodes, Restarts);

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most messages are of the large kind")]
pub(crate) enum Message {
    Engine(Input),
    Recovery(berth_state::recovery::Input),
}

impl From<Input> for Message {
    fn from(input: Input) -> Self {
        Self::Engine(input)
    }
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Engine(event.into())
    }
}

impl From<berth_state::recovery::Input> for Message {
    fn from(input: berth_state::recovery::Input) -> Self {
        Self::Recovery(input)
    }
}

pub(crate) struct Process {
    pub term: Term,
    pub engine: Engine,
    pub recovery: Recovery,
    pub started: Time,
    pub elected: bool,
    pub elected_at: Time,
    pub holds_driver_lease: bool,
    /// Its credentials are for the wrong account.
    pub blind: bool,
    /// The kinds whose watches it has been told are out of contact.
    pub lost_watches: BTreeSet<ObjectKind>,
    pub has_lost_lease_watch: bool,
    pub next_turn: Option<Time>,
    polls: usize,
    frozen_until: Time,
    inbox: Vec<Message>,
    /// One for each kind, and one for the Leases.
    streams: [Stream; Kind::ALL.len() + 1],
}

impl Process {
    pub(crate) fn new(
        term: Term,
        policy: &Policy,
        settings: &Settings,
        (flavor, is_drop_in): (Flavor, bool),
        now: Time,
    ) -> Self {
        let new = if is_drop_in { Engine::drop_in_attacher } else { Engine::new };
        let mut engine = new(policy.clone(), [Arc::new(flavor) as Arc<dyn Dialect>], term);
        engine.note_incidents();
        Self {
            term,
            recovery: Recovery::new(settings.clone(), &mut engine, term),
            engine,
            started: now,
            elected: false,
            elected_at: now,
            has_lost_lease_watch: false,
            holds_driver_lease: false,
            blind: false,
            lost_watches: BTreeSet::new(),
            next_turn: None,
            polls: 0,
            frozen_until: now,
            inbox: Vec::new(),
            streams: Default::default(),
        }
    }

    fn counted(&self, now: Time) -> Counted {
        (self.engine.forced_nodes(), self.recovery.restarts(now))
    }
}

impl World {
    /// Kills Berth. Its successor fills its caches at once, and is elected after `downtime`.
    pub fn restart(&mut self, downtime: Duration) {
        let stored = self.counted.at(self.clock.ago(LEASE_RENEWAL)).clone();
        self.replace_process(downtime, stored);
    }

    /// Stops Berth in good order, so that its Lease has all the nodes that it has forced.
    pub fn hand_over(&mut self) {
        self.replace_process(seconds(1), self.counted.current().clone());
    }

    /// Hands over to a Berth with other flags of recovery.
    pub fn change_flags(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.recovery);
        self.policy.fence_nodes = self.recovery.fast_failover;
        self.flags_changed_at = self.now();
        self.hand_over();
    }

    fn replace_process(&mut self, downtime: Duration, stored: Counted) {
        self.trace.line("berth", format_args!("is killed"));
        let (term, now) = (self.process.term + 1, self.now());
        self.checker.saw_restart(now);
        self.counted.set(now, stored);
        let kind = (self.cloud.flavor, self.is_drop_in);
        self.process = Process::new(term, &self.policy, &self.recovery, kind, now);
        self.start_process(downtime);
    }

    /// Restarts Berth with credentials that find no machine and no disk, until the next restart.
    pub fn restart_in_wrong_account(&mut self) {
        self.restart(Duration::ZERO);
        self.process.blind = true;
    }

    pub(crate) fn start_process(&mut self, downtime: Duration) {
        let leases = self.recovery.fast_failover.then_some(Source::Leases);
        for source in Kind::ALL.map(Source::Kind).into_iter().chain(leases) {
            self.relist(source, millis(20));
        }
        let term = self.process.term;
        self.after(downtime, move |world| {
            if world.process.term == term {
                (world.process.elected, world.process.elected_at) = (true, world.now());
                let (forced, restarts) = world.counted.current().clone();
                world.tell(Event::ForcedEarlier(forced));
                world.tell(berth_state::recovery::Input::RestartedEarlier(restarts));
                world.tell(Event::Elected);
                world.take_driver_lease();
            }
        });
    }

    /// Other things happen between two polls.
    pub fn set_steps_per_poll(&mut self, steps: usize) {
        self.steps_per_poll = steps;
    }

    pub fn polls(&self) -> usize {
        self.process.polls
    }

    /// Nothing is handled for a while, and then all at once.
    pub(crate) fn freeze(&mut self, span: Duration) {
        let until = self.now() + span;
        self.process.frozen_until = until;
        self.process.next_turn = Some(until);
    }

    pub fn take_driver_lease(&mut self) {
        if self.process.elected && !self.stock.attacher_has_lease {
            self.set_driver_lease(true);
        }
    }

    pub fn lose_driver_lease(&mut self) {
        self.set_driver_lease(false);
    }

    fn set_driver_lease(&mut self, held: bool) {
        self.process.holds_driver_lease = held;
        self.tell(Event::DriverLease { driver: CLOUD_DRIVER.into(), held });
    }

    /// Hands the event to the process that asked, if it still lives by then.
    pub(crate) fn answer(&mut self, term: Term, delay: Duration, event: impl Into<Message>) {
        let event = event.into();
        self.after(delay, move |world| {
            if world.process.term == term {
                world.tell(event);
            }
        });
    }

    fn tell(&mut self, event: impl Into<Message>) {
        let turn = (self.now() + millis(1)).max(self.process.frozen_until);
        let process = &mut self.process;
        process.inbox.push(event.into());
        process.next_turn = Some(process.next_turn.map_or(turn, |next| next.min(turn)));
    }

    pub(crate) fn give_engine_a_turn(&mut self) {
        let now = self.now();
        for message in std::mem::take(&mut self.process.inbox) {
            self.hand_in(message);
        }
        let process = &mut self.process;
        process.polls += 1;
        let actions = process.engine.poll_at_most(self.steps_per_poll, now);
        let acts = process.recovery.poll(&mut process.engine, now);
        let incidents = process.engine.take_incidents();
        self.incidents.extend(incidents.into_iter().filter(|_| self.trace.is_enabled()));
        let deadlines =
            process.engine.next_deadline().into_iter().chain(process.recovery.next_deadline());
        process.next_turn = deadlines.min().map(|at| at.max(now + millis(1)));
        let counted = process.counted(now);
        if process.elected && counted != *self.counted.current() {
            self.counted.set(now, counted);
        }
        for action in actions {
            self.trace.line("berth >", format_args!("{action:?}"));
            if self.trace.is_enabled() {
                self.journal.push(action.clone());
            }
            self.check_action(&action);
            let changes_something = is_change(&action);
            self.perform(action);
            if changes_something && self.crashes_after_request() {
                return;
            }
        }
        for action in acts {
            self.trace.line("berth >", format_args!("{action:?}"));
            if self.trace.is_enabled() {
                self.recovery_journal.push(action.clone());
            }
            if let berth_state::recovery::Action::Request(node, request) = action {
                self.check_recovery_request(&node, &request);
                self.send_recovery_request(node, request);
                if self.crashes_after_request() {
                    return;
                }
            }
        }
    }

    fn hand_in(&mut self, message: Message) {
        use berth_state::recovery::Input::{LeaseWatchBack, LeaseWatchLost, Node, Pod};
        match &message {
            Message::Engine(Input::Event(event)) => self.trace.event("berth <", event),
            Message::Recovery(Node(_) | Pod(_)) => {}
            other => self.trace.line("berth <", format_args!("{other:?}")),
        }
        if let Message::Engine(input) = &message {
            self.note_input(input);
        }
        let (now, process) = (self.clock.now(), &mut self.process);
        match &message {
            Message::Engine(Input::WatchLost(kind)) => drop(process.lost_watches.insert(*kind)),
            Message::Engine(Input::WatchBack(kind)) => drop(process.lost_watches.remove(kind)),
            Message::Recovery(LeaseWatchLost) => process.has_lost_lease_watch = true,
            Message::Recovery(LeaseWatchBack) => process.has_lost_lease_watch = false,
            _ => {}
        }
        match message {
            Message::Engine(input) => process.engine.handle_input(input, now),
            Message::Recovery(input) => process.recovery.handle(input, &mut process.engine, now),
        }
    }

    /// Either before the rest of this turn's actions, or while they are under way.
    fn crashes_after_request(&mut self) -> bool {
        if !self.strikes(Fault::CrashAfterRequest) {
            return false;
        }
        let is_at_once = self.rng.bool();
        if is_at_once {
            self.crash()
        } else {
            self.soon(millis(100), Self::crash)
        }
        is_at_once
    }

    /// A restart in place takes no time; a standby has to wait for the lease.
    pub(crate) fn crash(&mut self) {
        let longest = if self.rng.bool() { millis(500) } else { seconds(17) };
        let downtime = self.up_to(longest);
        self.restart(downtime);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Attachment(name, request) => self.send_attachment_request(name, request),
            Action::Node(name, request) => self.send_node_request(name, request),
            Action::PvFinalizer { pv, uid, present, .. } => self.send_pv_request(pv, uid, present),
            Action::Cloud(_, request) => self.call_provider(request),
            Action::Relist => {
                self.relist(Source::Kind(Kind::Node), millis(20));
                self.relist(Source::Kind(Kind::Attachment), millis(20));
            }
            Action::Notify(_) | Action::Measure(_) => {}
        }
    }
}

/// Whether the action writes to the API server, other than an event, or changes the cloud.
pub(crate) fn is_change(action: &Action) -> bool {
    match action {
        Action::Attachment(_, request) => *request != AttachmentRequest::Read,
        Action::Node(_, request) => *request != NodeRequest::Read,
        Action::PvFinalizer { .. } | Action::Cloud(_, CloudRequest::Apply(_)) => true,
        Action::Cloud(..) | Action::Relist | Action::Notify(_) | Action::Measure(_) => false,
    }
}
