//! Token buckets, as the clouds publish them.

use std::time::{Duration, Instant};

pub(crate) struct Bucket {
    capacity: u32,
    /// The time that one token takes to come back.
    interval: Duration,
    full_at: Instant,
}

impl Bucket {
    pub(crate) fn per_second(capacity: u32, refill: u32) -> Self {
        Self::new(capacity, Duration::from_secs(1) / refill)
    }

    pub(crate) fn per_minute(capacity: u32, refill: u32) -> Self {
        Self::new(capacity, Duration::from_mins(1) / refill)
    }

    fn new(capacity: u32, interval: Duration) -> Self {
        Self {
            capacity,
            interval,
            full_at: Instant::now(),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full_at <= Instant::now()
    }

    /// Takes a token and says how many are left, or else how long the next one will be.
    pub(crate) fn take(&mut self) -> Result<u32, Duration> {
        let now = Instant::now();
        let debt = self.full_at.saturating_duration_since(now) + self.interval;
        let limit = self.interval * self.capacity;
        if debt > limit {
            return Err(debt - limit);
        }
        self.full_at = now + debt;
        Ok((limit - debt).div_duration_f64(self.interval) as u32)
    }
}
