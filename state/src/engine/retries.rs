//! Keeps volumes that are stuck from using up the calls that healthy ones need.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use super::{Engine, Item};
use crate::plan::{Step, View};
use crate::{Direction, DriverName, PairKey, Time, Wait};

/// For each account. Each retry that succeeds makes room for one more, so that the end of an outage
/// is not slow, and each that fails takes that room back.
const RETRIES_IN_FLIGHT: usize = 16;
const MOST_RETRIES_IN_FLIGHT: usize = 1024;
/// Each volume that waits for another machine's disk slows the polls of all by this much.
const PER_POLLED_HOLDER: Duration = Duration::from_millis(250);

type Account = (DriverName, Box<str>);

#[derive(Default)]
pub(super) struct Retries {
    accounts: BTreeMap<Account, Turns>,
    polling: HashSet<PairKey>,
}

#[derive(Default)]
struct Turns {
    in_flight: HashSet<PairKey>,
    extra_room: usize,
    /// Those that have failed least go first, and then those that have been due longest.
    waiting: BTreeSet<(u32, Time, PairKey)>,
}

impl Turns {
    fn has_room(&self) -> bool {
        self.in_flight.len() < RETRIES_IN_FLIGHT + self.extra_room
    }
}

impl Engine {
    /// Holds back an attach that has been refused before, while enough others are being tried.
    pub(super) fn pace_retry(&mut self, key: &PairKey, step: Step) -> Step {
        if matches!(step, Step::Wait(Wait::HeldElsewhere(_))) {
            self.retries.polling.insert(key.clone());
        } else {
            self.retries.polling.remove(key);
        }
        let view = View::new(&self.world, key).filter(|_| step == Step::Attach);
        let Some((view, account)) = view.and_then(|it| account_of(&it).map(|of| (it, of))) else {
            return step;
        };
        // An attach whose outcome is unknown may be under way, and has to be followed.
        let Some(last) = view.pair.setback.as_ref().filter(|last| {
            last.makes_a_retry(Direction::Attach) && !matches!(last.cause, Wait::OutcomeUnknown(_))
        }) else {
            return step;
        };
        let turns = self.retries.accounts.entry(account).or_default();
        if turns.has_room() {
            turns.in_flight.insert(key.clone());
            return step;
        }
        turns.waiting.insert((last.retry.failures(), last.retry.at, key.clone()));
        Step::Wait(last.cause.clone())
    }

    pub(super) fn retry_ended(&mut self, key: &PairKey, succeeded: bool) {
        for turns in self.retries.accounts.values_mut() {
            if turns.in_flight.remove(key) {
                turns.extra_room = match succeeded {
                    true => (turns.extra_room + 1).min(MOST_RETRIES_IN_FLIGHT - RETRIES_IN_FLIGHT),
                    false => turns.extra_room.saturating_sub(1),
                };
                self.agenda.mark(Item::Retries);
            }
        }
    }

    /// One for each account, since a pair may no longer need its turn.
    pub(super) fn next_retries(&mut self) {
        let accounts = &mut self.retries.accounts;
        accounts.retain(|_, turns| !turns.in_flight.is_empty() || !turns.waiting.is_empty());
        for turns in accounts.values_mut().filter(|turns| turns.has_room()) {
            if let Some((.., key)) = turns.waiting.pop_first() {
                self.agenda.mark_pair(&key);
                self.agenda.mark(Item::Retries);
            }
        }
    }

    /// How much longer than usual a pair waits before it asks again who holds its disk.
    pub(super) fn holder_poll_delay(&self, key: &PairKey) -> Duration {
        let polling = &self.retries.polling;
        let others = if polling.contains(key) { polling.len() - 1 } else { 0 };
        PER_POLLED_HOLDER.saturating_mul(others.try_into().unwrap_or(u32::MAX))
    }
}

fn account_of(view: &View<'_>) -> Option<Account> {
    let cloud = view.cloud()?;
    Some((cloud.driver(), cloud.account(view.pair.machine()?).into()))
}
