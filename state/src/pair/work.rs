//! What the plan last decided for the pair, and since when.

use super::Inherited;
use crate::model::{Direction, Force, Time};

#[derive(Clone, Default, Hash)]
pub(crate) struct Work {
    task: Option<Task>,
    /// Why this task's detach does not wait for the unmount.
    forced: Option<Force>,
    entry: Entry,
    blocker: Option<Blocker>,
    /// Since when the stock controller has kept a VolumeAttachment that no pod wants.
    abandoned_since: Option<Time>,
}

/// An attach or a detach, from the moment that it became due.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Task {
    pub direction: Direction,
    pub since: Time,
}

/// What the pair is working towards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Reached,
    Attach,
    Detach,
    /// The attach is done and its pod has left. The stock controller waits for the unmount.
    Unmount,
}

/// What a pair needs of its node's `volumesAttached`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    List,
    Withdraw,
    #[default]
    Leave,
}

/// What must change elsewhere before the pair can go on.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Blocker {
    /// Another pair has the disk.
    OtherPair,
    /// A machine that no pair knows of has the disk, and is being polled.
    OtherMachine,
    /// Another VolumeAttachment on the node shows a wrong device.
    Device,
    /// The machine is busy with another call.
    Call,
    RetryLimit,
    AnnotationLimit,
}

impl Work {
    pub(crate) fn task(&self) -> Option<Task> {
        self.task
    }

    pub(crate) fn since(&self) -> Option<Time> {
        self.task.map(|task| task.since)
    }

    pub(crate) fn forced(&self) -> Option<Force> {
        self.forced
    }

    pub(crate) fn entry(&self) -> Entry {
        self.entry
    }

    pub(crate) fn blocker(&self) -> Option<Blocker> {
        self.blocker
    }

    pub(crate) fn abandoned_since(&self) -> Option<Time> {
        self.abandoned_since
    }

    pub(crate) fn set_abandoned(&mut self, is_abandoned: bool, now: Time) {
        self.abandoned_since = is_abandoned.then(|| self.abandoned_since.unwrap_or(now));
    }

    pub(crate) fn on_forced(&mut self, force: Force) {
        self.forced = Some(force);
    }

    pub(super) fn set_blocker(&mut self, blocker: Option<Blocker>) {
        self.blocker = blocker;
    }

    pub(super) fn is_ended_by(&self, goal: Goal) -> bool {
        let is_attaching = self.task.is_some_and(|task| task.direction == Direction::Attach);
        goal == Goal::Reached || (goal == Goal::Unmount && is_attaching)
    }

    pub(super) fn on_decision(&mut self, goal: Goal, entry: Entry, now: Time) -> Option<Task> {
        let ended = self.task.filter(|_| self.is_ended_by(goal));
        let direction = match goal {
            Goal::Reached => None,
            Goal::Attach => Some(Direction::Attach),
            Goal::Detach | Goal::Unmount => Some(Direction::Detach),
        };
        if direction != self.task.map(|task| task.direction) {
            (self.task, self.forced) =
                (direction.map(|direction| Task { direction, since: now }), None);
        }
        self.entry = entry;
        ended
    }

    pub(super) fn on_takeover(&mut self, found: &Inherited) {
        let Some((_, attachment)) = &found.attachment else { return };
        let detach = attachment.deleted.map(|since| Task { direction: Direction::Detach, since });
        let error = attachment.status.attach_error.as_ref();
        let attach = error.map(|error| Task { direction: Direction::Attach, since: error.time });
        self.task = self.task.or(detach).or(attach);
    }

    pub(super) fn assert_invariants(&self) {
        debug_assert!(self.forced.is_none() || self.task.is_some());
    }
}
