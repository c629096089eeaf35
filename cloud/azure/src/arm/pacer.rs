//! The quotas that Azure keeps for each VM and scale set, and Berth's shares of them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use berth_provider::{BudgetSettings, lock};
use tokio::time::{Instant, sleep};

use super::ArmError;

const LONGEST_WAIT: Duration = Duration::from_secs(65);
const LONGEST_HOLD: Duration = Duration::from_secs(1800);
const SMALLEST_SWEEP: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Meter {
    Update,
    Poll,
    Get,
    /// The part of [`Self::Get`] that reads may use when no attach or detach depends on them.
    Watch,
    /// Another part, so that looking for a disk cannot hide a power-off.
    Locate,
    /// The part of a subscription's reads that may go to the power of single VMs.
    PowerReads,
    ListScaleSet,
    /// The part of a subscription's listings that may go to power states.
    ListStatuses,
}

/// One quota of the resource with this ID.
pub(super) type Key = (Meter, String);

pub(super) struct Pacer {
    settings: BudgetSettings,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// A quota that is full again needs no entry.
    usage: HashMap<Key, Usage>,
    sweep_at_len: usize,
}

struct Usage {
    full_at: Instant,
    held_until: Instant,
}

impl Pacer {
    pub(super) fn new(settings: BudgetSettings) -> Self {
        Self { settings, ledger: Mutex::default() }
    }

    pub(super) async fn take(&self, key: &Key) -> Result<(), ArmError> {
        match self.reserve_token(key, LONGEST_WAIT) {
            Ok(Duration::ZERO) => {}
            Ok(wait) => sleep(wait).await,
            Err(wait) => {
                return Err(ArmError::Throttled { retry_after: Some(wait) });
            }
        }
        Ok(())
    }

    pub(super) fn try_take(&self, key: &Key) -> bool {
        self.reserve_token(key, Duration::ZERO).is_ok()
    }

    pub(super) fn is_ready(&self, key: &Key) -> bool {
        let ledger = lock(&self.ledger);
        ledger.usage.get(key).is_none_or(|usage| self.wait(key.0, usage).is_zero())
    }

    /// Whether this many tokens could be taken at once, and still leave a third of the burst.
    pub(super) fn can_spare(&self, key: &Key, tokens: u32) -> bool {
        let (per_token, spare_tokens) = self.rate(key.0);
        let burst = spare_tokens + 1;
        let mut ledger = lock(&self.ledger);
        let usage = ledger.usage_of(key);
        let now = Instant::now();
        let debt = usage.full_at.saturating_duration_since(now) + per_token * tokens;
        let fits = !self.settings.enabled || debt <= per_token * (burst - burst / 3);
        fits && usage.held_until <= now
    }

    /// Azure says that the quota is used up, which others may have done.
    pub(super) fn hold(&self, key: &Key, retry_after: Option<Duration>) {
        let pause = retry_after.unwrap_or(self.rate(key.0).0).min(LONGEST_HOLD);
        let mut ledger = lock(&self.ledger);
        let usage = ledger.usage_of(key);
        usage.held_until = usage.held_until.max(Instant::now() + pause);
    }

    /// Takes a token unless the wait for it is too long. Either way, says how long that is.
    fn reserve_token(&self, key: &Key, longest: Duration) -> Result<Duration, Duration> {
        let mut ledger = lock(&self.ledger);
        let usage = ledger.usage_of(key);
        let wait = self.wait(key.0, usage);
        if wait > longest {
            return Err(wait);
        }
        if self.settings.enabled {
            usage.full_at = usage.full_at.max(Instant::now() + wait) + self.rate(key.0).0;
        }
        Ok(wait)
    }

    fn wait(&self, meter: Meter, usage: &Usage) -> Duration {
        let (per_token, spare_tokens) = self.rate(meter);
        let now = Instant::now();
        let debt = usage.full_at.saturating_duration_since(now);
        let held = usage.held_until.saturating_duration_since(now);
        debt.saturating_sub(per_token * spare_tokens).max(held)
    }

    /// The time that one token takes, and how many more may be taken at once.
    fn rate(&self, meter: Meter) -> (Duration, u32) {
        let (capacity, per_minute, share) = match meter {
            Meter::Update => (12.0, 4.0, self.settings.write_share),
            Meter::Poll => (45.0, 15.0, 1.0),
            Meter::Get => (36.0, 12.0, 1.0),
            Meter::Watch => (36.0, 12.0, self.settings.read_share),
            Meter::Locate => (36.0, 12.0, self.settings.read_share / 2.0),
            Meter::PowerReads => (250.0, 1500.0, self.settings.read_share / 2.0),
            Meter::ListScaleSet => (30.0, 10.0, self.settings.read_share),
            Meter::ListStatuses => (900.0, 300.0, self.settings.read_share / 2.0),
        };
        let per_token = Duration::try_from_secs_f64(60.0 / (per_minute * share));
        // One token is left over, since requests do not arrive as evenly as they leave.
        let burst = (capacity * share).min(capacity - 1.0) as u32;
        (per_token.map_or(LONGEST_HOLD, |time| time.min(LONGEST_HOLD)), burst.saturating_sub(1))
    }
}

impl Ledger {
    fn usage_of(&mut self, key: &Key) -> &mut Usage {
        let now = Instant::now();
        if self.usage.len() >= self.sweep_at_len {
            self.usage.retain(|_, usage| usage.full_at.max(usage.held_until) > now);
            self.sweep_at_len = (self.usage.len() * 2).max(SMALLEST_SWEEP);
        }
        self.usage.entry(key.clone()).or_insert(Usage { full_at: now, held_until: now })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn updates(vm: impl ToString) -> Key {
        (Meter::Update, vm.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_vm_never_gets_more_updates_than_its_quota() {
        let (pacer, start) = (Pacer::new(BudgetSettings::default()), Instant::now());
        for sent in 1..=40 {
            pacer.take(&updates("a")).await.unwrap();
            assert!(sent <= 12 + start.elapsed().as_secs() / 15);
        }
        assert!(!pacer.try_take(&updates("a")));
        assert!(pacer.try_take(&updates("b")));
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_budget_only_azures_throttling_delays_a_call() {
        let pacer = Pacer::new(BudgetSettings { enabled: false, ..BudgetSettings::default() });
        assert!((0..100).all(|_| pacer.try_take(&updates("a"))));

        let pause = Duration::from_secs(600);
        pacer.hold(&updates("a"), Some(pause));
        let taken = pacer.take(&updates("a")).await;
        assert!(
            matches!(taken, Err(ArmError::Throttled { retry_after }) if retry_after == Some(pause))
        );
        sleep(pause).await;
        assert!(pacer.is_ready(&updates("a")));
    }

    #[tokio::test(start_paused = true)]
    async fn machines_that_come_and_go_are_forgotten() {
        let pacer = Pacer::new(BudgetSettings::default());
        for vm in 0..10 * SMALLEST_SWEEP {
            assert!(pacer.try_take(&updates(vm)));
            sleep(Duration::from_secs(1)).await;
        }
        assert!(lock(&pacer.ledger).usage.len() <= SMALLEST_SWEEP);
    }
}
