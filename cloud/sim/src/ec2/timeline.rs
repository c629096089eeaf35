//! A value that remembers what it was, for reads that go back in time.

use std::{collections::VecDeque, ops::Deref, time::Instant};

/// Enough to fill and empty the largest instance within one lag.
const MAX_VERSIONS: usize = 512;

pub(super) struct Timeline<T> {
    present: T,
    /// Oldest first, each with the instant at which it stopped being true.
    past: VecDeque<(Instant, T)>,
}

impl<T: Clone> Timeline<T> {
    pub(super) fn new(present: T) -> Self {
        let past = VecDeque::new();
        Self { present, past }
    }

    /// Opens the value for a change made `at` that instant. Reads reach back as far as `horizon`,
    /// or not at all.
    pub(super) fn edit(&mut self, at: Instant, horizon: Option<Instant>) -> &mut T {
        match horizon {
            None => self.past.clear(),
            Some(horizon) => {
                let expired = self.past.partition_point(|(until, _)| *until <= horizon);
                let excess = self.past.len().saturating_sub(MAX_VERSIONS - 1);
                self.past.drain(..expired.max(excess));
                self.past.push_back((at, self.present.clone()));
            }
        }
        &mut self.present
    }

    /// The value as it was then, or as it is if no instant is given.
    pub(super) fn as_of(&self, then: Option<Instant>) -> &T {
        then.and_then(|then| self.past.iter().find(|(until, _)| *until > then))
            .map_or(&self.present, |(_, value)| value)
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &T> {
        let past = self.past.iter().map(|(_, value)| value);
        past.chain([&self.present])
    }
}

impl<T> Deref for Timeline<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.present
    }
}
