//! Whether the disk is on the bound machine, and which calls may still change that.

use std::time::Duration;

use super::{Inherited, ReadAge};
use crate::clock::{Backoff, Retry};
use crate::model::{
    Attributes, Batching, Device, Direction, ExplainedOutcome, Failure, Holder, Location, Outcome,
    Pacing, Time, Wait,
};

/// A disk's holder is polled, and a retry follows its release. This delay is only the last resort.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Even after a long attempt, this leaves time to write down why it failed.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// These facts are independent: a disk can be attached while a lost attach may still take effect.
#[derive(Clone, Default, Hash)]
pub(crate) struct CloudState {
    disk: DiskState,
    call: Option<Direction>,
    last_failure: Option<Box<LastFailure>>,
    /// Rule 7: when the last call ended.
    changed_at: Time,
    /// Rule 3: when the cloud last gave the disk's device.
    confirmed_at: Time,
    /// What a CSI driver's attach returned, until it is published.
    publish_context: Option<Box<Attributes>>,
    late: LateEffects,
    /// The entry in `volumesAttached` is the only record of the disk.
    is_only_listed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum DiskState {
    #[default]
    Absent,
    /// This counts as attached (rule 1).
    Unknown,
    /// A VolumeAttachment shows it at this device.
    Recorded(Device),
    /// The cloud shows it at this device.
    Confirmed(Device),
}

/// Rule 5: until these times, a call whose outcome is unknown may still take effect.
#[derive(Clone, Default, Hash)]
struct LateEffects {
    attach: Time,
    detach: Time,
    /// The first of them as the record holds it, once the status no longer implies it.
    stored_attach: Option<u64>,
}

#[derive(Clone, Hash)]
pub(crate) struct LastFailure {
    pub direction: Direction,
    pub cause: Wait,
    /// The cloud's own message, where the cause has no room for it.
    pub message: Option<Failure>,
    pub retry: Retry,
    /// A call that was only throttled, or had to wait for a holder, has not been tried yet.
    pub was_tried: bool,
}

impl CloudState {
    pub(crate) fn disk(&self) -> &DiskState {
        &self.disk
    }

    pub(crate) fn device(&self) -> Option<&Device> {
        match &self.disk {
            DiskState::Recorded(device) | DiskState::Confirmed(device) => Some(device),
            DiskState::Absent | DiskState::Unknown => None,
        }
    }

    pub(crate) fn call(&self) -> Option<Direction> {
        self.call
    }

    pub(crate) fn last_failure(&self) -> Option<&LastFailure> {
        self.last_failure.as_deref()
    }

    pub(crate) fn failed(&self, direction: Direction) -> Option<&LastFailure> {
        self.last_failure().filter(|failure| failure.direction == direction)
    }

    pub(crate) fn changed_at(&self) -> Time {
        self.changed_at
    }

    pub(crate) fn confirmed_at(&self) -> Time {
        self.confirmed_at
    }

    pub(crate) fn publish_context(&self) -> Option<&Attributes> {
        self.publish_context.as_deref()
    }

    pub(crate) fn set_publish_context(&mut self, context: Option<Attributes>) {
        self.publish_context = context.map(Box::new);
    }

    pub(crate) fn late_attach_until(&self) -> Time {
        self.late.attach
    }

    pub(crate) fn late_detach_until(&self) -> Time {
        self.late.detach
    }

    pub(crate) fn stored_late_attach(&self) -> Option<u64> {
        self.late.stored_attach
    }

    pub(crate) fn settles_at(&self) -> Time {
        self.late.attach.max(self.late.detach)
    }

    pub(crate) fn is_only_listed(&self) -> bool {
        self.is_only_listed
    }

    /// Rule 7: what a read that began at `started` can tell.
    pub(crate) fn age_of_read(&self, started: Time, pacing: Pacing) -> ReadAge {
        if self.call.is_some() || started < self.changed_at {
            ReadAge::Overtaken
        } else if started < self.reads_are_current_from(pacing) {
            ReadAge::MayBeOld
        } else {
            ReadAge::Current
        }
    }

    pub(crate) fn reads_are_current_from(&self, pacing: Pacing) -> Time {
        self.changed_at.max(self.settles_at()) + pacing.read_lag
    }

    /// The wait as people should read it, with the cloud's own message if there is one.
    pub(crate) fn explain(&self, wait: Wait) -> Wait {
        match self.last_failure().and_then(|failure| failure.message.as_ref()) {
            Some(message) if wait == Wait::NodeFull => {
                Wait::Refused(Failure::new(format!("{wait}: {message}")))
            }
            Some(message) if wait == Wait::VolumeGone => Wait::Refused(message.clone()),
            _ => wait,
        }
    }

    pub(crate) fn on_call_started(&mut self, direction: Direction) {
        debug_assert_eq!(self.call, None);
        (self.call, self.publish_context) = (Some(direction), None);
    }

    pub(crate) fn on_call_succeeded(&mut self, now: Time) {
        (self.call, self.changed_at) = (None, now);
    }

    pub(crate) fn on_call_failed(
        &mut self,
        ExplainedOutcome { outcome, message, .. }: ExplainedOutcome,
        pacing: Pacing,
        (started, now): (Time, Time),
        jitter: &mut fastrand::Rng,
    ) {
        let Some(direction) = self.call.take() else { return };
        self.changed_at = now;
        let pause = match &outcome {
            Outcome::HeldElsewhere(_) => LONGEST_PAUSE,
            Outcome::Throttled { retry_after: Some(delay) } => {
                (*delay).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            }
            _ => SHORTEST_PAUSE,
        };
        let cause = cause_of(outcome);
        match (&cause, direction) {
            // Such a refusal shows that the disk is not here, unless an earlier attach may bring it.
            (Wait::HeldElsewhere(_) | Wait::NodeFull, Direction::Attach)
                if started >= self.late.attach =>
            {
                self.on_left()
            }
            (Wait::OutcomeUnknown(_), Direction::Attach) => {
                (self.disk, self.late.attach) = (DiskState::Unknown, now + pacing.settling_time);
            }
            (Wait::OutcomeUnknown(_), Direction::Detach) => {
                (self.disk, self.late.detach) = (DiskState::Unknown, now + pacing.settling_time);
            }
            _ => {}
        }
        let (backoff, was_tried) = match (&cause, pacing.batching) {
            (Wait::NodeFull, _) => (Backoff::NODE_FULL, true),
            (Wait::Refused(_), Batching::PerMachine) => (Backoff::MACHINE_UPDATE, true),
            (Wait::Throttled, _) => {
                (Backoff::CLOUD, self.failed(direction).is_some_and(|it| it.was_tried))
            }
            (Wait::HeldElsewhere(_) | Wait::StillMounted(_), _) => (Backoff::CLOUD, false),
            _ => (Backoff::CLOUD, true),
        };
        let mut retry = self.failed(direction).map_or_else(Retry::default, |earlier| earlier.retry);
        // The delay counts from the start, so that a slow operation is followed without a gap.
        retry.fail(backoff, started, jitter);
        retry.move_to(retry.at().max(now + pause));
        self.last_failure =
            Some(Box::new(LastFailure { direction, cause, message, retry, was_tried }));
    }

    /// A call about the same disk and machine has ended for another pair, or may have.
    pub(crate) fn on_other_call_ended(&mut self, now: Time) {
        self.changed_at = now;
    }

    pub(super) fn on_found(&mut self, device: Device, now: Time) {
        if now < self.late.attach && self.device().is_none() {
            self.late.store_attach();
        }
        self.on_listed(device, now);
        self.last_failure.take_if(|failure| failure.direction == Direction::Attach);
    }

    /// The machine's list of disks has it at this device.
    pub(crate) fn on_listed(&mut self, device: Device, at: Time) {
        (self.disk, self.confirmed_at) = (DiskState::Confirmed(device), at);
    }

    /// The cloud shows that the disk is off the machine.
    pub(crate) fn on_absent(&mut self) {
        self.on_left();
        self.last_failure.take_if(|failure| failure.direction == Direction::Detach);
    }

    /// The disk is no longer this pair's: another has taken it over, or has detached it.
    pub(crate) fn on_left(&mut self) {
        self.disk = DiskState::Absent;
    }

    pub(crate) fn doubt_location(&mut self) {
        self.disk = DiskState::Unknown;
    }

    /// As [`Self::doubt_location`], and no read that is under way may end the doubt.
    pub(crate) fn forget_location(&mut self, now: Time) {
        (self.disk, self.changed_at) = (DiskState::Unknown, now);
    }

    pub(crate) fn require_confirmation(&mut self) {
        if let DiskState::Confirmed(device) = &self.disk {
            self.disk = DiskState::Recorded(device.clone());
        }
    }

    /// An attach that was refused because of a holder, or a full node, may work now.
    pub(crate) fn on_room_freed(&mut self, now: Time) {
        if let Some(failure) = &mut self.last_failure
            && matches!(failure.cause, Wait::HeldElsewhere(_) | Wait::NodeFull)
        {
            failure.retry.move_to(now);
        }
    }

    /// A read shows who holds the disk, which an attach may be waiting for.
    pub(crate) fn on_holders_read(&mut self, location: &Location, now: Time) {
        if let Some(failure) = &mut self.last_failure
            && let Wait::HeldElsewhere(holders) = &mut failure.cause
        {
            match location {
                Location::Elsewhere(current) if !current.is_empty() => holders.clone_from(current),
                _ => failure.retry.move_to(now),
            }
        }
    }

    pub(super) fn on_machine_changed(&mut self, now: Time) {
        self.forget_location(now);
        self.last_failure = None;
    }

    pub(super) fn on_only_listed(&mut self, now: Time) {
        self.forget_location(now);
        self.set_only_listed(true);
    }

    pub(crate) fn set_only_listed(&mut self, is_only_listed: bool) {
        self.is_only_listed = is_only_listed;
    }

    pub(super) fn on_takeover(&mut self, found: &Inherited, now: Time) {
        let Some((_, attachment)) = &found.attachment else { return };
        let (late, until) = (&mut self.late, found.calls_end_at);
        // The record that was replaced may have told of an attach that can still take effect.
        if found.is_record_lost && now < until {
            late.attach = late.attach.max(until);
            late.store_attach();
        }
        if let Some(record) = &found.record {
            let stored = Time::from_unix_seconds(record.settles_at.unwrap_or_default());
            (late.attach, late.stored_attach) =
                (late.attach.max(stored.min(until)), record.settles_at);
        }
        if attachment.was_taken_up() {
            let (is_clean, is_deleting) =
                (attachment.status.is_cleanly_attached(), attachment.deleted.is_some());
            if !is_clean {
                late.attach = late.attach.max(until);
            }
            if is_deleting {
                late.detach = late.detach.max(until);
            }
            let recorded = found.published_device.clone().filter(|_| is_clean && !is_deleting);
            (self.disk, self.changed_at) =
                (recorded.map_or(DiskState::Unknown, DiskState::Recorded), now);
        }
    }

    /// For a command, which reasons as the running controller does and not as a new one would.
    pub(crate) fn trust_record(&mut self) {
        (self.late.attach, self.late.detach) = (Time::EPOCH, Time::EPOCH);
        if let DiskState::Recorded(device) = &self.disk {
            self.on_listed(device.clone(), self.changed_at);
        }
    }
}

impl LateEffects {
    fn store_attach(&mut self) {
        self.stored_attach = Some(self.attach.unix_seconds() + 1);
    }
}

fn cause_of(outcome: Outcome) -> Wait {
    match outcome {
        Outcome::MachineGone => Wait::MachineGone,
        Outcome::VolumeGone => Wait::VolumeGone,
        Outcome::HeldElsewhere(holders) => Wait::HeldElsewhere(holders),
        Outcome::NodeFull => Wait::NodeFull,
        Outcome::NotStopped => Wait::StillMounted(Holder::Running),
        Outcome::Throttled { .. } => Wait::Throttled,
        Outcome::Refused(failure) => Wait::Refused(failure),
        Outcome::Unknown(failure) => Wait::OutcomeUnknown(failure),
        Outcome::Attached(_) | Outcome::Detached => Wait::OutcomeUnknown(Failure::new(
            "the provider reported an attach for a detach request, or the reverse",
        )),
    }
}
