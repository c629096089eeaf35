//! Rule 6: when "not found" may be believed.
//!
//! The wrong credentials find nothing, and for a while a cloud may find nothing either. So it takes
//! three answers, each asked for after the last: not found, a machine of that account found, and
//! not found again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::clouds::Cloud;
use crate::index::HashSet;
use crate::model::{DiskId, DriverName, MachineId, Time};

/// The three answers must all come within this time.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(60);

/// A machine, or a disk that was asked about from that machine.
type Target = (MachineId, Option<DiskId>);

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Absences {
    misses: BTreeMap<DriverName, BTreeMap<Target, Miss>>,
    /// Only of machines whose ID does not tell their account.
    once_found: BTreeMap<DriverName, HashSet<MachineId>>,
}

#[derive(Clone, Hash)]
struct Miss {
    first_answered: Time,
    confirmed: bool,
    /// The latest request that did not find it.
    last: Span,
    /// From the start of such a request to the end of a later one that found the account.
    /// The newer may be too new for a request that is under way, so the one before is kept.
    account_seen: [Option<Span>; 2],
}

/// From a request to its answer.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Span {
    pub asked: Time,
    pub answered: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Absence {
    /// Since this time.
    Confirmed(Time),
    /// Finding another machine of the account would help.
    Unconfirmed,
    /// The machine may be in another account, where no other would tell.
    NeverFound,
}

impl Absences {
    pub(crate) fn not_found(
        &mut self,
        cloud: &Cloud,
        machine: &MachineId,
        disk: Option<&DiskId>,
        read: Span,
    ) -> Absence {
        let driver = cloud.driver.clone();
        let once_found = self.once_found.get(&driver).is_some_and(|it| it.contains(machine));
        if !cloud.names_account(machine) && !once_found {
            return Absence::NeverFound;
        }
        let miss = (self.misses.entry(driver).or_default())
            .entry((machine.clone(), disk.cloned()))
            .or_insert(Miss {
                first_answered: read.answered,
                confirmed: false,
                last: read,
                account_seen: [None; 2],
            });
        miss.last = read;
        let confirms = |earlier: Span| {
            earlier.answered <= read.asked && read.answered <= earlier.asked + CONFIRMED_WITHIN
        };
        miss.confirmed = miss.account_seen.into_iter().flatten().any(confirms);
        if miss.confirmed { Absence::Confirmed(miss.first_answered) } else { Absence::Unconfirmed }
    }

    pub(crate) fn found(&mut self, cloud: &Cloud, machine: &MachineId, disk: Option<&DiskId>) {
        if let Some(misses) = self.misses.get_mut(&cloud.driver) {
            misses.remove(&(machine.clone(), disk.cloned()));
        }
        if disk.is_none() && !cloud.names_account(machine) {
            self.once_found.entry(cloud.driver.clone()).or_default().insert(machine.clone());
        }
    }

    /// Takes the machines that one request found. Names the disks that are now worth asking about
    /// again.
    pub(crate) fn found_machines<'a>(
        &mut self,
        cloud: &Cloud,
        machines: impl Iterator<Item = &'a MachineId>,
        read: Span,
    ) -> Vec<(MachineId, DiskId)> {
        let mut accounts = BTreeSet::new();
        for machine in machines {
            self.found(cloud, machine, None);
            accounts.insert(cloud.account(machine));
        }
        let Some(misses) = self.misses.get_mut(&cloud.driver) else { return Vec::new() };
        misses.retain(|_, miss| read.answered < miss.last.answered + 2 * CONFIRMED_WITHIN);
        let mut disks = Vec::new();
        for ((machine, disk), miss) in misses {
            let is_new = miss.account_seen[0].is_none_or(|it| it.asked < miss.last.asked);
            if is_new
                && miss.last.answered <= read.asked
                && accounts.contains(cloud.account(machine))
            {
                miss.account_seen = [
                    Some(Span { asked: miss.last.asked, answered: read.answered }),
                    miss.account_seen[0],
                ];
                disks.extend(disk.clone().map(|disk| (machine.clone(), disk)));
            }
        }
        disks
    }

    /// Whether the last answer about the machine confirmed that it is gone.
    pub(crate) fn is_gone(&self, driver: &DriverName, machine: &MachineId) -> bool {
        let miss = self.misses.get(driver).and_then(|it| it.get(&(machine.clone(), None)));
        miss.is_some_and(|miss| miss.confirmed)
    }

    /// When the cloud stopped finding the machine.
    pub(crate) fn missing_since(&self, driver: &DriverName, machine: &MachineId) -> Option<Time> {
        Some(self.misses.get(driver)?.get(&(machine.clone(), None))?.first_answered)
    }

    /// Forgets the machines that the cluster no longer names. `machines` is sorted.
    pub(crate) fn keep_only(&mut self, driver: &DriverName, machines: &[MachineId]) {
        let is_named = |machine: &MachineId| machines.binary_search(machine).is_ok();
        if let Some(found) = self.once_found.get_mut(driver) {
            found.retain(is_named);
        }
        if let Some(misses) = self.misses.get_mut(driver) {
            // A disk may be asked about from a stand-in machine, which nothing names.
            misses.retain(|(machine, disk), _| disk.is_some() || is_named(machine));
        }
    }
}
