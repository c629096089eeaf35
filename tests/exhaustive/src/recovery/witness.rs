//! Rules 11 and 13, judged from what the reads really found and when. It never looks into Berth.

use std::time::Duration;

use berth_state::Time;
use berth_state::recovery::SHORTEST_SILENCE;

const ACT_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Hash)]
pub(super) struct Witness {
    pub has_seen_rash_failover: bool,
    pub has_seen_rash_power_off: bool,
    /// Whether the node has not been heard since its last fault.
    is_silent: bool,
    /// Since the last of: its renewal, an election, and a time when most nodes were silent.
    timed_since: Time,
    has_read_stopped: bool,
    /// When a live read last found the node silent, and when one did after the cloud said "stopped".
    read_silent_at: Option<Time>,
    read_dead_at: Option<Time>,
    has_asked_for_power_off: bool,
}

impl Witness {
    pub(super) fn on_renewal(&mut self, is_the_last: bool, now: Time) {
        (self.is_silent, self.timed_since) = (is_the_last, now);
        (self.has_read_stopped, self.has_asked_for_power_off) = (false, false);
    }

    pub(super) fn on_election(&mut self, now: Time) {
        (self.timed_since, self.has_read_stopped) = (now, false);
        (self.read_silent_at, self.read_dead_at) = (None, None);
    }

    pub(super) fn on_power_read(&mut self, is_stopped: bool) {
        self.has_read_stopped |= is_stopped;
    }

    pub(super) fn on_live_read(&mut self, now: Time) {
        self.read_silent_at = self.is_silent.then_some(now);
        self.read_dead_at = (self.is_silent && self.has_read_stopped).then_some(now);
    }

    /// A taint or a deletion, as it leaves Berth.
    pub(super) fn on_failover(&mut self, now: Time) {
        self.has_seen_rash_failover |= !is_recent(self.read_dead_at, now);
    }

    pub(super) fn on_power_off(&mut self, is_recorded: bool, are_most_heard: bool, now: Time) {
        // A renewal after the live read is one that Berth cannot know of.
        let is_due = !self.is_silent || now >= self.timed_since + SHORTEST_SILENCE;
        let is_first = !std::mem::replace(&mut self.has_asked_for_power_off, true);
        self.has_seen_rash_power_off |= !(is_recorded
            && are_most_heard
            && is_due
            && is_first
            && is_recent(self.read_silent_at, now));
    }
}

fn is_recent(read: Option<Time>, now: Time) -> bool {
    read.is_some_and(|at| now <= at + ACT_WITHIN)
}
