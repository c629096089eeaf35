//! Time as an argument.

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
