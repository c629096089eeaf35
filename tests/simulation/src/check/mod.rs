//! The checker. It knows the safety rules and what is true in the models, and nothing of what the
//! engine believes.

mod calls;
mod facts;
mod mounts;
mod settled;
mod warnings;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Arguments};

use berth_state::*;

use crate::berth::is_change;
use crate::cloud::{Actor, Operation};
use crate::*;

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
    /// A person was the last to change whether, or where, the machine has the disk.
    by_hand: BTreeSet<(MachineId, DiskId)>,
    ever_by_hand: BTreeSet<(MachineId, DiskId)>,
    /// Where and when a person took the disk away, unless Berth has had an outcome for it since.
    taken_from: BTreeMap<(MachineId, DiskId), (Device, Time)>,
    /// Kept for a returning pod, with no VolumeAttachment.
    left_attached: BTreeSet<(MachineId, DiskId)>,
    ever_left: BTreeSet<(MachineId, DiskId)>,
    /// When each watch that was cut began and ended its silence.
    watch_outages: Vec<(Time, Time)>,
    warnings: BTreeMap<AttachmentName, warnings::Warning>,
    pub changes: u64,
    pub attaches: u64,
    pub detaches: u64,
}

impl Checker {
    pub(crate) fn verdict(&self) -> Result<(), Violation> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn saw_watch_outage(&mut self, from: Time, to: Time) {
        self.watch_outages.push((from, to));
    }

    pub(crate) fn saw_meddling(&mut self, machine: &MachineId, disk: &DiskId) {
        self.by_hand.insert((machine.clone(), disk.clone()));
        self.ever_by_hand.insert((machine.clone(), disk.clone()));
    }

    pub(crate) fn saw_taking(
        &mut self,
        machine: &MachineId,
        disk: &DiskId,
        from: Device,
        now: Time,
    ) {
        self.taken_from.insert((machine.clone(), disk.clone()), (from, now));
    }

    pub(crate) fn saw_outcome(&mut self, machine: &MachineId, disk: &DiskId) {
        self.taken_from.remove(&(machine.clone(), disk.clone()));
    }

    pub(crate) fn saw_operation_end(&mut self, operation: &Operation) {
        let place = (operation.machine.clone(), operation.disk.clone());
        self.by_hand.remove(&place);
        self.left_attached.remove(&place);
        match (operation.actor, operation.direction) {
            (Actor::Berth, Direction::Attach) => self.attaches += 1,
            (Actor::Berth, Direction::Detach) => self.detaches += 1,
            (Actor::Stock, _) => {}
        }
    }

    fn is_by_hand(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.by_hand.contains(&(machine.clone(), disk.clone()))
    }

    fn was_ever_meddled_with(&self, disk: &DiskId) -> bool {
        self.ever_by_hand.iter().any(|(_, meddled)| meddled == disk)
    }

    /// Whether the disk may be on the machine with nothing to record it.
    fn may_dangle(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.is_by_hand(machine, disk)
            || self.left_attached.contains(&(machine.clone(), disk.clone()))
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

    /// Judges an action as it leaves the engine.
    pub(crate) fn check_action(&mut self, action: &Action) {
        if is_change(action) {
            self.checker.changes += u64::from(!self.only_tries_a_full_machine(action));
            self.record(self.judge_authority(action));
            self.record(self.judge_lost_watch(action));
        }
        self.record(match action {
            Action::Attachment(name, request) => self.judge_attachment_request(name, request),
            Action::Node(name, request) => self.judge_node_request(name, request),
            Action::Cloud(_, CloudRequest::Apply(batch)) => self.judge_batch(batch),
            Action::Measure(Measurement::Disagreement { node, disk, drift, .. }) => {
                self.judge_disagreement(node, disk, drift)
            }
            _ => Ok(()),
        });
    }

    /// Such retries may go on for ever: a slot can come free without Berth's knowing.
    fn only_tries_a_full_machine(&self, action: &Action) -> bool {
        let Action::Cloud(_, CloudRequest::Apply(batch)) = action else { return false };
        batch.detach.is_empty() && self.cloud.slots(&batch.machine).len() >= self.cloud.capacity
    }

    fn judge_authority(&self, action: &Action) -> Verdict {
        use AttachmentRequest::{Create, Delete};
        let (mode, leased) = (self.policy.mode, self.process.holds_driver_lease);
        let allowed = match action {
            Action::Node(_, NodeRequest::SetFence { .. }) => self.policy.fence_nodes,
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
            Action::Cloud(_, CloudRequest::Apply(batch)) => !batch.detach.is_empty(),
            _ => false,
        };
        ensure(
            !takes_away || self.process.lost_watches.is_empty(),
            Rule::UnknownIsNotAbsent,
            format_args!("{action:?} while a watch is out of contact"),
        )
    }

    /// Where nobody has meddled, only an old read can disagree.
    fn judge_disagreement(&self, node: &NodeName, disk: &DiskId, drift: &Drift) -> Verdict {
        if let Drift::MachineReplaced { former } = drift {
            let ours = self.kubelets.contains_key(former);
            ensure(ours, Rule::OnlyOurs, format_args!("a forged record ties {disk} to {former}"))?;
        }
        let mut machines = self.machines_ever_behind(node);
        let has_cause = self.checker.was_ever_meddled_with(disk)
            || machines.clone().count() > 1
            || machines.any(|it| self.cloud.power(it).is_none())
            || matches!(drift, Drift::Dangling { holder } if self.checker.ever_left.contains(&(holder.clone(), disk.clone())));
        let rule = if self.finds_nothing() { Rule::UnknownIsNotAbsent } else { Rule::OldNewsLoses };
        ensure(has_cause, rule, format_args!("a false alarm about {disk} on {node}: {drift}"))
    }
}
