//! The engine's time: the wall clock once, and a monotonic clock from then on.

use std::time::SystemTime;

use berth_state::Time;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    origin: Instant,
    origin_time: Time,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            origin: Instant::now(),
            origin_time: Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.origin_time + self.origin.elapsed()
    }

    pub(crate) fn instant_of(&self, time: Time) -> Instant {
        self.origin + time.since(self.origin_time)
    }

    pub(crate) async fn reach(&self, deadline: Option<Time>) {
        match deadline {
            Some(time) => tokio::time::sleep_until(self.instant_of(time)).await,
            None => std::future::pending().await,
        }
    }
}
