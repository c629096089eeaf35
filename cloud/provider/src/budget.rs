//! The call budget of one cloud account: a share of each quota, a bound on calls in flight, and
//! a pause when the cloud throttles.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use berth_state::{DriverName, Failure, Outcome};
use governor::RateLimiter;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::queue::{Queue, Rank, Urgency};
use crate::{PowerOff, SecretKey, lock};

const LONGEST_QUEUEING: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_GUESSED_PAUSE: Duration = Duration::from_secs(16);
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(1800);

/// What a provider needs from the program that hosts it.
#[async_trait]
pub trait Host: Send + Sync {
    fn budget_settings(&self) -> BudgetSettings;

    /// Whether this process holds, right now, the leases that let it change this cloud.
    fn may_change_cloud(&self) -> bool;

    /// Whether this process may power a machine off right now. That takes no driver's lease.
    fn may_power_off(&self) -> bool {
        false
    }

    /// Counts one finished request.
    fn record_call(&self, call: &'static str, result: CallResult);

    /// False on a person's own machine, whose credentials must not go wherever a Secret says.
    fn may_take_endpoint_from_cluster(&self) -> bool {
        true
    }

    /// Times one finished gRPC call, as the stock sidecars do.
    fn record_csi_call(&self, _driver: &DriverName, _method: &str, _code: &str, _took: Duration) {}

    /// The name that the cloud's disk driver is installed under, if it is not the usual one.
    fn driver_name(&self) -> Option<DriverName> {
        None
    }

    /// The decoded value of one key of a Secret, or `None` if the Secret or the key does not exist.
    async fn read_secret(&self, _key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetSettings {
    /// False leaves only the cloud's own throttling.
    pub enabled: bool,
    /// The part of each read quota to use, above 0 and at most 1.
    pub read_share: f64,
    pub write_share: f64,
    pub max_in_flight: usize,
}

impl Default for BudgetSettings {
    fn default() -> Self {
        Self { enabled: true, read_share: 0.5, write_share: 1.0, max_in_flight: 64 }
    }
}

/// A token bucket as the cloud publishes it.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub access: Access,
    pub capacity: u32,
    pub refill_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Succeeded,
    Failed,
    /// A quota of the account is used up. Its bucket says which calls pause.
    Throttled {
        retry_after: Option<Duration>,
    },
    /// One resource's own quota is used up. Calls about others go on.
    ResourceThrottled,
}

/// Why a call was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("the call waited too long for its turn in the call budget")]
    QueuedTooLong,
    #[error("this replica does not hold the lease")]
    NoLease,
}

impl From<Denied> for Outcome {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::QueuedTooLong => Self::Throttled { retry_after: None },
            Denied::NoLease => Self::Refused(Failure::new(denied)),
        }
    }
}

#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    host: Arc<dyn Host>,
    in_flight: Arc<Semaphore>,
    pause: Arc<Mutex<Pause>>,
}

struct Pause {
    until: Instant,
    next_guess: Duration,
}

impl Pause {
    fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { until: Instant::now(), next_guess: FIRST_PAUSE }))
    }

    fn note(&mut self, result: CallResult) {
        let now = Instant::now();
        match result {
            CallResult::Throttled { retry_after: Some(requested) } => {
                self.until = self.until.max(now + requested.min(LONGEST_REQUESTED_PAUSE));
            }
            // Calls that were already in flight report the same throttling, and do not add to it.
            CallResult::Throttled { retry_after: None } if self.until <= now => {
                self.until = now + self.next_guess;
                self.next_guess = (self.next_guess * 2).min(LONGEST_GUESSED_PAUSE);
            }
            CallResult::Succeeded if self.until <= now => self.next_guess = FIRST_PAUSE,
            _ => {}
        }
    }
}

impl Budget {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self(Arc::new(Account {
            in_flight: Arc::new(Semaphore::new(host.budget_settings().max_in_flight)),
            pause: Pause::new(),
            host,
        }))
    }

    /// A bucket whose throttling pauses the whole account.
    pub fn bucket(&self, quota: Quota) -> Bucket {
        let settings = self.0.host.budget_settings();
        let share = match quota.access {
            Access::Read => settings.read_share,
            Access::Write => settings.write_share,
        };
        Bucket {
            account: self.0.clone(),
            access: quota.access,
            queue: Queue::default(),
            rate: share_of(quota, share).filter(|_| settings.enabled),
            pause: self.0.pause.clone(),
        }
    }

    /// A bucket for a quota that the cloud counts by itself. Its throttling pauses no other.
    pub fn separate_bucket(&self, quota: Quota) -> Bucket {
        Bucket { pause: Pause::new(), ..self.bucket(quota) }
    }
}

/// Lets tests skip the waiting.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

type Rate = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>;

/// Berth's share of a quota, or `None` if it refills at once.
fn share_of(quota: Quota, share: f64) -> Option<Rate> {
    let per_token = Duration::try_from_secs_f64(1.0 / (quota.refill_per_second * share))
        .map_or(LONGEST_QUEUEING, |time| time.min(LONGEST_QUEUEING));
    let burst = NonZeroU32::new((f64::from(quota.capacity) * share) as u32);
    let rate =
        governor::Quota::with_period(per_token)?.allow_burst(burst.unwrap_or(NonZeroU32::MIN));
    Some(Rate::direct_with_clock(rate, TokioClock))
}

/// One of an account's quotas. Calls that wait for it go in order of [`Rank`].
pub struct Bucket {
    account: Arc<Account>,
    access: Access,
    queue: Queue,
    rate: Option<Rate>,
    pause: Arc<Mutex<Pause>>,
}

impl Bucket {
    /// Waits until one request may be sent.
    pub async fn admit(&self, urgency: Urgency) -> Result<Admission, Denied> {
        self.reserve(urgency).await?;
        self.admit_reserved().await
    }

    /// The first half of [`Self::admit`], where the queueing is. Between the halves a provider can
    /// make the read on which the request depends, and know that it is fresh.
    pub async fn reserve(&self, urgency: Urgency) -> Result<(), Denied> {
        self.reserve_ranked(urgency.into()).await
    }

    /// Like [`Self::reserve`], for a call whose machine may have other work waiting.
    pub async fn reserve_ranked(&self, rank: Rank) -> Result<(), Denied> {
        let queued = async {
            let _turn = self.queue.turn(rank).await?;
            self.wait_out_pause().await;
            while let Some(Err(empty)) = self.rate.as_ref().map(Rate::check) {
                sleep_until(empty.earliest_possible().into()).await;
            }
            // Keep the turn until there is room, so that urgency also orders this wait.
            self.account.in_flight.acquire().await.ok().map(drop)
        };
        let reserved = timeout(LONGEST_QUEUEING, queued).await;
        reserved.ok().flatten().ok_or(Denied::QueuedTooLong)
    }

    /// The second half of [`Self::admit`].
    pub async fn admit_reserved(&self) -> Result<Admission, Denied> {
        let admission = self.room().await?;
        if self.access == Access::Write && !self.account.host.may_change_cloud() {
            return Err(Denied::NoLease);
        }
        Ok(admission)
    }

    /// Like [`Self::admit`], but only until the request's deadline.
    pub async fn admit_power_off(&self, request: &PowerOff) -> Result<Admission, Denied> {
        let queued = async {
            self.reserve(Urgency::Shared).await?;
            self.room().await
        };
        match timeout_at(request.until, queued).await {
            _ if !self.account.host.may_power_off() => Err(Denied::NoLease),
            Ok(admission) if Instant::now() < request.until => admission,
            _ => Err(Denied::QueuedTooLong),
        }
    }

    async fn room(&self) -> Result<Admission, Denied> {
        let room = timeout(LONGEST_QUEUEING, self.account.in_flight.clone().acquire_owned()).await;
        let permit = room.ok().and_then(Result::ok).ok_or(Denied::QueuedTooLong)?;
        Ok(Admission { account: self.account.clone(), pause: self.pause.clone(), _permit: permit })
    }

    async fn wait_out_pause(&self) {
        loop {
            let own = lock(&self.pause).until;
            let until = own.max(lock(&self.account.pause).until);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }
}

/// Permission to send one request now. It counts as in flight until it is finished or dropped.
pub struct Admission {
    account: Arc<Account>,
    pause: Arc<Mutex<Pause>>,
    _permit: OwnedSemaphorePermit,
}

impl Admission {
    /// For a change that has waited for something else since it was admitted.
    pub fn check_lease(&self) -> Result<(), Denied> {
        if self.account.host.may_change_cloud() { Ok(()) } else { Err(Denied::NoLease) }
    }

    pub fn finish(self, call: &'static str, result: CallResult) {
        self.account.host.record_call(call, result);
        lock(&self.pause).note(result);
        if result == CallResult::Succeeded {
            lock(&self.account.pause).note(result);
        }
    }

    /// Like [`Self::finish`], but throttling pauses the whole account even from a separate bucket.
    pub fn finish_for_account(mut self, call: &'static str, result: CallResult) {
        if result != CallResult::Succeeded {
            self.pause = self.account.pause.clone();
        }
        self.finish(call, result);
    }
}

#[cfg(test)]
mod tests;
