//! The checker. It knows the safety rules and what is true in the models, and nothing of what the
//! engine believes.

mod alarms;
mod calls;
mod disturbances;
mod excuses;
mod facts;
mod forcing;
mod mounts;
mod obstacles;
mod recovery;
mod settled;
#[cfg(test)]
mod tests;
mod warnings;
mod writes;

use std::collections::BTreeMap;
use std::fmt::{self, Arguments};
use std::time::Duration;

use berth_state::recovery::PowerOffOutcome;
use berth_state::*;

pub use self::excuses::Excuse;
use crate::berth::is_change;
use crate::cloud::{Actor, Operation};
use crate::*;

/// Shorter than Berth's first backoff for a full node.
const BETWEEN_TRIES_WHEN_FULL: Duration = seconds(10);

/// A disk on a machine.
type Place = (MachineId, DiskId);

/// The safety rules, in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OneWriter = 1,
    DetachInOrder,
    PublishOnlyConfirmed,
    DeviceBelongsToDisk,
    IntentFirst,
    UnknownIsNotAbsent,
    OldNewsLoses,
    OnlyOurs,
    OneActor,
    Settles,
    SilenceProvesNothing,
    RestartMustHelp,
    PowerOffOnlyTheOddOne,
    EveryTaintEnds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} ({:?}): {}", self.rule as u8, self.rule, self.what)
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    violation: Option<Violation>,
    uses: excuses::Uses,
    disturbances: disturbances::Disturbances,
    obstacles: obstacles::Obstacles,
    forcing: forcing::Forcing,
    acts: recovery::Acts,
    tried_when_full: BTreeMap<Place, Vec<Time>>,
    /// When each watch that was cut began and ended its silence.
    watch_outages: Vec<(Time, Time)>,
    warnings: BTreeMap<AttachmentName, warnings::Warning>,
    pub changes: u64,
    pub attaches: u64,
    pub detaches: u64,
    pub take_overs: u64,
    pub fences: u64,
    pub timeouts: u64,
    pub force_deletes: u64,
    pub restarts: u64,
    pub power_offs: u64,
}

impl Checker {
    pub(crate) fn verdict(&self) -> Result<(), Violation> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn saw_watch_outage(&mut self, from: Time, to: Time) {
        self.watch_outages.push((from, to));
    }

    pub(crate) fn saw_restart(&mut self, now: Time) {
        self.obstacles.saw_restart(now);
        self.forcing.saw_restart(now);
        self.acts.saw_restart(now);
        // The next process has watches of its own.
        self.watch_outages.iter_mut().for_each(|(_, to)| *to = now.min(*to));
    }

    pub(crate) fn saw_power_off_end(&mut self, node: &NodeName, outcome: &PowerOffOutcome) {
        self.acts.saw_power_off_end(node, outcome);
    }

    pub(crate) fn saw_operation_end(&mut self, operation: &Operation) {
        self.disturbances.saw_operation_end(&(operation.machine.clone(), operation.disk.clone()));
        match (operation.actor, operation.direction) {
            (Actor::Berth, Direction::Attach) => self.attaches += 1,
            (Actor::Berth, Direction::Detach) => self.detaches += 1,
            (Actor::Stock, _) => {}
        }
    }
}

type Verdict = Result<(), Violation>;

fn ensure(holds: bool, rule: Rule, otherwise: Arguments<'_>) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { rule, what: otherwise.to_string() }) }
}

impl World {
    pub(crate) fn require(&mut self, holds: bool, rule: Rule, otherwise: Arguments<'_>) {
        self.record(ensure(holds, rule, otherwise));
    }

    fn record(&mut self, verdict: Verdict) {
        if let (Err(violation), None) = (verdict, &self.checker.violation) {
            self.trace.line("BROKEN", format_args!("{violation}"));
            self.checker.violation = Some(violation);
        }
    }

    /// Notes what Berth is told, as it enters the engine.
    pub(crate) fn note_input(&mut self, input: &Input) {
        self.note_obstacles_in_input(input);
        self.checker.forcing.saw_input(input);
    }

    /// Judges an action as it leaves the engine.
    pub(crate) fn check_action(&mut self, action: &Action) {
        self.note_obstacles_in_action(action);
        if is_change(action) {
            self.checker.changes += u64::from(!self.only_tries_a_full_machine(action));
            self.note_disks_given_up();
            self.record(self.judge_authority(action));
            self.record(self.judge_lost_watch(action));
            let verdict = self.judge_forcing(action);
            self.record(verdict);
        }
        self.record(match action {
            Action::Attachment(name, request) => self.judge_attachment_request(name, request),
            Action::Node(name, request) => self.judge_node_request(name, request),
            Action::Cloud(_, CloudRequest::Apply(batch)) => self.judge_batch(batch),
            Action::Measure(Measurement::Disagreement { node, disk, drift, .. }) => {
                self.judge_alarm(node, disk, drift)
            }
            _ => Ok(()),
        });
    }

    /// Such retries may go on for ever: a slot can come free without Berth's knowing.
    fn only_tries_a_full_machine(&mut self, action: &Action) -> bool {
        let Action::Cloud(_, CloudRequest::Apply(batch)) = action else { return false };
        if !batch.detach.is_empty() || self.cloud.slots(&batch.machine).len() < self.cloud.capacity
        {
            return false;
        }
        let (now, mut paced) = (self.now(), true);
        for disk in batch.disks() {
            let askers = self.records_of(&batch.machine, disk).count();
            let place = (batch.machine.clone(), disk.clone());
            let tries = self.checker.tried_when_full.entry(place).or_default();
            tries.retain(|at| now < *at + BETWEEN_TRIES_WHEN_FULL);
            tries.push(now);
            paced &= tries.len() <= askers;
        }
        self.excuse(Excuse::RetryOnFullMachine, paced)
    }

    fn judge_authority(&self, action: &Action) -> Verdict {
        use AttachmentRequest::{Create, Delete};
        let (mode, leased) = (self.policy.mode, self.process.holds_driver_lease);
        let allowed = match action {
            Action::Node(_, NodeRequest::SetFence { fenced: true, .. }) => self.policy.fence_nodes,
            Action::Node(node, NodeRequest::SetFence { at, .. }) => {
                let owner = self.api.marks(node).fenced_by;
                self.api.nodes.revision(node) != Some(at)
                    || owner.map_or(self.policy.fence_nodes, |it| it == self.recovery.lease)
            }
            Action::Node(..) | Action::Attachment(_, Create { record: None, .. }) => {
                mode == Mode::Controller
            }
            Action::Attachment(_, Create { .. }) => mode == Mode::Controller && leased,
            Action::Attachment(_, Delete { .. }) => mode == Mode::Controller || leased,
            _ => leased,
        };
        ensure(
            self.process.elected && allowed,
            Rule::OneActor,
            format_args!("no authority for {action:?}"),
        )
    }

    fn judge_lost_watch(&self, action: &Action) -> Verdict {
        let takes_away = match action {
            Action::Attachment(_, AttachmentRequest::Delete { .. })
            | Action::Node(_, NodeRequest::SetFence { fenced: true, .. }) => true,
            Action::Cloud(_, CloudRequest::Apply(batch)) => {
                !batch.detach.is_empty() || batch.attach.iter().any(|it| !it.take_from.is_empty())
            }
            _ => false,
        };
        ensure(
            !takes_away || self.process.lost_watches.is_empty(),
            Rule::UnknownIsNotAbsent,
            format_args!("{action:?} while a watch is out of contact"),
        )
    }
}
