//! Time stands still while messages flow, and then jumps to a deadline.

use std::time::Duration;

use berth_state::Time;

pub(crate) const START_SECONDS: u64 = 1_800_000_000;
/// A nearer deadline is that of a retry, and can come while a message is on its way.
pub(crate) const SHORT_WAIT: Duration = Duration::from_millis(900);
/// Any longer wait takes at least this long. Otherwise a poll every two seconds would meet every
/// other deadline in many phases.
pub(crate) const TICK: Duration = Duration::from_secs(5);

pub(crate) fn start() -> Time {
    Time::from_unix_seconds(START_SECONDS)
}

/// Zero for a short wait.
pub(crate) fn ticks_until(deadline: Time, now: Time) -> u128 {
    deadline.since(now + SHORT_WAIT).as_nanos().div_ceil(TICK.as_nanos())
}

pub(crate) fn jump(now: Time, deadline: Time) -> Time {
    deadline.max(if ticks_until(deadline, now) == 0 { now } else { now + TICK })
}
