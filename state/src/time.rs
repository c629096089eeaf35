//! Time as an argument, and the few things that count it.

use std::collections::BTreeMap;
use std::ops::Add;
use std::time::Duration;

/// Nanoseconds since the Unix epoch.
///
/// The caller reads the wall clock once and adds a monotonic clock to it, so that times never jump
/// and can still be stored for the next process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    pub const EPOCH: Self = Self(0);

    pub fn from_unix_seconds(seconds: u64) -> Self {
        Self::EPOCH + Duration::from_secs(seconds)
    }

    pub fn unix_seconds(self) -> u64 {
        self.since(Self::EPOCH).as_secs()
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Short, so that work resumes soon after the API server returns.
    pub(crate) const API: Self = Self::new(100, 5_000);
    pub(crate) const CLOUD: Self = Self::new(500, 30_000);
    /// Where a machine allows few updates, a bad disk must not use up those of the others.
    pub(crate) const MACHINE_UPDATE: Self = Self::new(500, 120_000);
    /// A detach from the node ends this wait early.
    pub(crate) const NODE_FULL: Self = Self::new(15_000, 120_000);

    const fn new(first_ms: u64, longest_ms: u64) -> Self {
        Self { first: Duration::from_millis(first_ms), longest: Duration::from_millis(longest_ms) }
    }
}

/// When something that failed may be tried again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retry {
    failures: u32,
    pub at: Time,
}

impl Retry {
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn fail(&mut self, backoff: Backoff, now: Time, jitter: &mut fastrand::Rng) {
        let delay = backoff.first.saturating_mul(1 << self.failures.min(16));
        self.failures = self.failures.saturating_add(1);
        self.at = now + delay.min(backoff.longest).mul_f64(1.0 - jitter.f64() / 4.0);
    }
}

/// The time between two reads on behalf of a wait: short at first, longer as the wait ages.
pub(crate) fn poll_interval(age: Duration) -> Duration {
    (age / 200).clamp(Duration::from_secs(2), Duration::from_secs(30))
}

/// Admits at most a number of different keys in a sliding window.
pub(crate) struct Cap<K> {
    limit: usize,
    window: Duration,
    admitted: BTreeMap<K, Time>,
}

impl<K: Ord + Clone> Cap<K> {
    pub(crate) fn new(limit: usize, window: Duration) -> Self {
        Self { limit, window, admitted: BTreeMap::new() }
    }

    /// With the Unix time of each admission.
    pub(crate) fn recent(&self, now: Time) -> BTreeMap<K, u64> {
        let recent = self.admitted.iter().filter(|(_, at)| now < **at + self.window);
        recent.map(|(key, at)| (key.clone(), at.unix_seconds())).collect()
    }

    pub(crate) fn restore(&mut self, earlier: BTreeMap<K, u64>, now: Time) {
        let times =
            earlier.into_iter().map(|(key, at)| (key, Time::from_unix_seconds(at).min(now)));
        self.admitted.extend(times);
    }

    /// Admits the key, or says when there may be room.
    pub(crate) fn admit(&mut self, key: &K, now: Time) -> Result<(), Time> {
        self.admitted.retain(|_, at| now < *at + self.window);
        if self.admitted.len() >= self.limit && !self.admitted.contains_key(key) {
            return Err(self.admitted.values().min().copied().unwrap_or(now) + self.window);
        }
        self.admitted.insert(key.clone(), now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_never_exceeds_its_longest() {
        let (mut retry, mut jitter) = (Retry::default(), fastrand::Rng::with_seed(0));
        for _ in 0..100 {
            retry.fail(Backoff::API, Time::EPOCH, &mut jitter);
            assert!(retry.at <= Time::EPOCH + Backoff::API.longest);
        }
    }
}
