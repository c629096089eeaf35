//! Decides which states count as one. Without it, the clock alone would make every state new.
//!
//! A [`Hasher`] sees no types. But this crate chooses every time and version, so the size of a
//! `u64` tells which it is.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use berth_state::{ObjectKind, Time, Version};

use crate::clock::{START_SECONDS, ticks_until};

const VERSIONS_PER_KIND: u64 = 1_000_000;
const VERSIONS: Range<u64> = VERSIONS_PER_KIND..START_SECONDS;
/// Berth's record stores whole seconds. Anything larger is a [`Time`], in nanoseconds.
const UNIX_SECONDS: Range<u64> = START_SECONDS..2 * START_SECONDS;
/// Five minutes. Later deadlines count as one, or a wait would count each of them down tick by tick.
const MOST_TICKS: u128 = 60;

pub(crate) fn first_version(kind: ObjectKind) -> Version {
    Version(VERSIONS.start + VERSIONS_PER_KIND * kind as u64)
}

/// The hash of a value, with its times and versions set aside.
pub(crate) struct Digest {
    rest: u64,
    times: Vec<Time>,
    versions: Vec<u64>,
}

impl Digest {
    pub(crate) fn of(value: &impl Hash) -> Self {
        let (bytes, times, versions) = (Vec::with_capacity(8192), Vec::new(), Vec::new());
        let mut sorter = Sorter { bytes, times, versions };
        value.hash(&mut sorter);
        Self { rest: sorter.finish(), times: sorter.times, versions: sorter.versions }
    }
}

/// A version counts by its rank, and a deadline by the ticks that are left. A past time counts by
/// its rank among `sent`, the times at which the calls that are under way were sent.
pub(crate) fn fingerprint(parts: &[&Digest], sent: &[Time], now: Time) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.iter().for_each(|part| part.rest.hash(&mut hasher));
    for &time in parts.iter().flat_map(|part| &part.times) {
        let rank = sent.iter().filter(|sent| **sent < time).count();
        (rank, (time > now).then(|| ticks_until(time, now).min(MOST_TICKS))).hash(&mut hasher);
    }
    let versions = || parts.iter().flat_map(|part| &part.versions);
    // The ranges of two kinds never overlap, so one ranking serves all.
    let mut order: Vec<_> = versions().collect();
    order.sort_unstable();
    order.dedup();
    versions().for_each(|it| order.partition_point(|other| *other < it).hash(&mut hasher));
    hasher.finish()
}

struct Sorter {
    bytes: Vec<u8>,
    times: Vec<Time>,
    versions: Vec<u64>,
}

impl Hasher for Sorter {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn write_u64(&mut self, number: u64) {
        let placeholder = if VERSIONS.contains(&number) {
            self.versions.push(number);
            VERSIONS.start
        } else if UNIX_SECONDS.contains(&number) {
            self.times.push(Time::from_unix_seconds(number));
            UNIX_SECONDS.start
        } else if number >= UNIX_SECONDS.end {
            self.times.push(Time::EPOCH + Duration::from_nanos(number));
            UNIX_SECONDS.end
        } else {
            number
        };
        self.write(&placeholder.to_le_bytes());
    }

    fn finish(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.bytes);
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::from_unix_seconds(START_SECONDS + seconds)
    }

    fn of_time(time: u64, sent: u64, now: u64) -> u64 {
        fingerprint(&[&Digest::of(&at(time))], &[at(sent)], at(now))
    }

    #[test]
    fn a_past_time_counts_by_whether_a_call_under_way_was_sent_before_it() {
        assert_eq!(of_time(1, 2, 3), of_time(10, 50, 90));
        assert_ne!(of_time(1, 2, 3), of_time(2, 1, 3));
    }

    #[test]
    fn a_deadline_counts_by_the_ticks_that_are_left() {
        assert_eq!(of_time(11, 0, 1), of_time(60, 0, 50));
        assert_ne!(of_time(11, 0, 1), of_time(11, 0, 6));
        assert_eq!(of_time(1800, 0, 1), of_time(1800, 0, 6));
        assert_ne!(of_time(11, 0, 10), of_time(11, 0, 11));
    }

    #[test]
    fn versions_are_ranked_across_the_engine_and_its_surroundings() {
        let of_versions = |versions: [u64; 2]| {
            let first = first_version(ObjectKind::Node).0;
            let [cached, stored] = versions.map(|it| Digest::of(&Version(first + it)));
            fingerprint(&[&cached, &stored], &[], at(0))
        };
        assert_eq!(of_versions([1, 2]), of_versions([5, 9]));
        assert_ne!(of_versions([1, 2]), of_versions([2, 2]));
    }
}
