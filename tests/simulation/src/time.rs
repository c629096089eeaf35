//! The fake clock, and values that remember their past.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use berth_state::Time;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    seconds(60 * count)
}

pub(crate) fn earlier_by(time: Time, span: Duration) -> Time {
    Time::EPOCH + time.since(Time::EPOCH).saturating_sub(span)
}

const START: Duration = seconds(1_800_000_000);

/// Clones show the same time.
#[derive(Clone, Default)]
pub(crate) struct Clock(Rc<Cell<Duration>>);

impl Clock {
    pub(crate) fn elapsed(&self) -> Duration {
        self.0.get()
    }

    pub(crate) fn now(&self) -> Time {
        self.ago(Duration::ZERO)
    }

    pub(crate) fn ago(&self, span: Duration) -> Time {
        Time::EPOCH + (START + self.elapsed() - span)
    }

    /// Timestamps in API objects have no fraction.
    pub(crate) fn timestamp(&self) -> Time {
        Time::from_unix_seconds(self.now().unix_seconds())
    }

    pub(crate) fn advance_to(&self, time: Time) {
        self.0.set(self.elapsed() + time.since(self.now()));
    }
}

/// Every value that something has had, for reads that lag and for checks that allow for the lag.
pub(crate) struct Timeline<T>(Vec<(Time, T)>);

impl<T: Default> Default for Timeline<T> {
    fn default() -> Self {
        Self(vec![(Time::EPOCH, T::default())])
    }
}

impl<T> Timeline<T> {
    pub(crate) fn set(&mut self, now: Time, value: T) {
        self.0.push((now, value));
    }

    pub(crate) fn current(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    pub(crate) fn at(&self, time: Time) -> &T {
        &self.0[self.index_at(time)].1
    }

    /// The value at `from`, and each later one up to `to`.
    pub(crate) fn between(&self, from: Time, to: Time) -> impl Iterator<Item = &T> {
        self.0[self.index_at(from)..=self.index_at(to)].iter().map(|(_, value)| value)
    }

    /// Each value, with the time from which it held.
    pub(crate) fn changes(&self) -> impl Iterator<Item = &(Time, T)> {
        self.0.iter()
    }

    fn index_at(&self, time: Time) -> usize {
        self.0.partition_point(|(since, _)| *since <= time) - 1
    }
}
