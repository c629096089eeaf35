//! The process around the engine: its life, its leases, and the way of its actions.

mod requests;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_state::*;

pub(crate) use self::watches::Kind;
use self::watches::Stream;
use crate::*;

/// How often the leader renews its Lease, and so stores the nodes that it has forced.
pub(crate) const LEASE_RENEWAL: Duration = seconds(2);

/// Counts the processes. What was meant for an earlier one is dropped.
pub(crate) type Term = u64;

pub(crate) struct Process {
    pub term: Term,
    pub engine: Engine,
    pub started: Time,
    pub elected: bool,
    pub holds_driver_lease: bool,
    /// Its credentials are for the wrong account.
    pub blind: bool,
    /// The kinds whose watches it has been told are out of contact.
    pub lost_watches: BTreeSet<ObjectKind>,
    pub next_turn: Option<Time>,
    polls: usize,
    frozen_until: Time,
    inbox: Vec<Input>,
    streams: [Stream; Kind::ALL.len()],
}

impl Process {
    pub(crate) fn new(term: Term, policy: &Policy, flavor: Flavor, now: Time) -> Self {
        Self {
            term,
            engine: Engine::new(policy.clone(), [Arc::new(flavor) as Arc<dyn Dialect>], term),
            started: now,
            elected: false,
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
}

impl World {
    /// Kills Berth. Its successor fills its caches at once, and is elected after `downtime`.
    pub fn restart(&mut self, downtime: Duration) {
        let stored = self.forced_nodes.at(self.clock.ago(LEASE_RENEWAL)).clone();
        self.replace_process(downtime, stored);
    }

    /// Stops Berth in good order, so that its Lease has all the nodes that it has forced.
    pub fn hand_over(&mut self) {
        self.replace_process(seconds(1), self.process.engine.forced_nodes());
    }

    fn replace_process(&mut self, downtime: Duration, stored: ForcedNodes) {
        self.trace.line("berth", format_args!("is killed"));
        let (term, now) = (self.process.term + 1, self.now());
        self.checker.saw_restart(now);
        self.forced_nodes.set(now, stored);
        self.process = Process::new(term, &self.policy, self.cloud.flavor, now);
        self.start_process(downtime);
    }

    /// Restarts Berth with credentials that find no machine and no disk, until the next restart.
    pub fn restart_in_wrong_account(&mut self) {
        self.restart(Duration::ZERO);
        self.process.blind = true;
    }

    pub(crate) fn start_process(&mut self, downtime: Duration) {
        for kind in Kind::ALL {
            self.relist(kind, millis(20));
        }
        let term = self.process.term;
        self.after(downtime, move |world| {
            if world.process.term == term {
                world.process.elected = true;
                world.tell(Event::ForcedEarlier(world.forced_nodes.current().clone()));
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
    pub(crate) fn answer(&mut self, term: Term, delay: Duration, event: impl Into<Input>) {
        let event = event.into();
        self.after(delay, move |world| {
            if world.process.term == term {
                world.tell(event);
            }
        });
    }

    fn tell(&mut self, event: impl Into<Input>) {
        let turn = (self.now() + millis(1)).max(self.process.frozen_until);
        let process = &mut self.process;
        process.inbox.push(event.into());
        process.next_turn = Some(process.next_turn.map_or(turn, |next| next.min(turn)));
    }

    pub(crate) fn give_engine_a_turn(&mut self) {
        let inputs = std::mem::take(&mut self.process.inbox);
        inputs.iter().for_each(|input| self.note_input(input));
        let (now, process) = (self.clock.now(), &mut self.process);
        for input in inputs {
            match &input {
                Input::Event(event) => self.trace.event("berth <", event),
                other => self.trace.line("berth <", format_args!("{other:?}")),
            }
            match input {
                Input::WatchLost(kind) => drop(process.lost_watches.insert(kind)),
                Input::WatchBack(kind) => drop(process.lost_watches.remove(&kind)),
                _ => {}
            }
            process.engine.handle_input(input, now);
        }
        process.polls += 1;
        let actions = process.engine.poll_at_most(self.steps_per_poll, now);
        process.next_turn = process.engine.next_deadline().map(|at| at.max(now + millis(1)));
        let forced = process.engine.forced_nodes();
        if process.elected && forced != *self.forced_nodes.current() {
            self.forced_nodes.set(now, forced);
        }
        for action in actions {
            self.trace.line("berth >", format_args!("{action:?}"));
            if self.trace.is_enabled() {
                self.journal.push(action.clone());
            }
            self.check_action(&action);
            let changes_something = is_change(&action);
            self.perform(action);
            if changes_something && self.strikes(Fault::CrashAfterRequest) {
                // Either before the rest of this turn's actions, or while they are under way.
                if self.rng.bool() {
                    return self.crash();
                }
                self.soon(millis(100), Self::crash);
            }
        }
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
                self.relist(Kind::Node, millis(20));
                self.relist(Kind::Attachment, millis(20));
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
