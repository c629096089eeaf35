//! Keeps attaches that were refused before from using up the calls that healthy volumes need.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock::Retry;
use crate::clouds::Cloud;
use crate::index::HashSet;
use crate::model::{DriverName, MachineId, PairKey, Text, Time};

/// For each account. Each retry that succeeds makes room for one more, so that the end of an outage
/// is not slow, and each that fails takes that room back.
const IN_FLIGHT: usize = 16;
const MOST_IN_FLIGHT: usize = 1024;

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Retries(BTreeMap<(DriverName, Text), Account>);

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
struct Account {
    in_flight: HashSet<PairKey>,
    extra_room: usize,
    /// Those that have failed least go first, and then those that have been due longest.
    waiting: BTreeSet<(u32, Time, PairKey)>,
}

impl Account {
    fn has_room(&self) -> bool {
        self.in_flight.len() < IN_FLIGHT + self.extra_room
    }
}

impl Retries {
    pub(crate) fn has_room(&self, cloud: &Cloud, machine: &MachineId) -> bool {
        self.0.get(&account_of(cloud, machine)).is_none_or(Account::has_room)
    }

    pub(crate) fn admit(&mut self, cloud: &Cloud, machine: &MachineId, key: &PairKey) {
        self.0.entry(account_of(cloud, machine)).or_default().in_flight.insert(key.clone());
    }

    pub(crate) fn wait(&mut self, cloud: &Cloud, machine: &MachineId, key: &PairKey, retry: Retry) {
        let account = self.0.entry(account_of(cloud, machine)).or_default();
        account.waiting.insert((retry.failures(), retry.at(), key.clone()));
    }

    /// Returns whether the call was a retry.
    pub(crate) fn on_call_ended(&mut self, key: &PairKey, succeeded: bool) -> bool {
        let Some(account) = self.0.values_mut().find(|it| it.in_flight.contains(key)) else {
            return false;
        };
        account.in_flight.remove(key);
        account.extra_room = match succeeded {
            true => (account.extra_room + 1).min(MOST_IN_FLIGHT - IN_FLIGHT),
            false => account.extra_room.saturating_sub(1),
        };
        true
    }

    /// One pair of each account that has room, since a pair may no longer need its turn.
    pub(crate) fn next_turns(&mut self) -> Vec<PairKey> {
        self.0.retain(|_, account| !account.in_flight.is_empty() || !account.waiting.is_empty());
        let with_room = self.0.values_mut().filter(|account| account.has_room());
        with_room.filter_map(|account| Some(account.waiting.pop_first()?.2)).collect()
    }
}

fn account_of(cloud: &Cloud, machine: &MachineId) -> (DriverName, Text) {
    (cloud.driver.clone(), cloud.account(machine).into())
}
