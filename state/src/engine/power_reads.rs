//! Reads the power of the machines that something waits for, all of a cloud's in one request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Engine, Item};
use crate::absence::{Absence, Span};
use crate::plan::{Clearance, View};
use crate::time::poll_interval;
use crate::*;

/// The least time between two requests. Machines that fall due within it share one.
const SPACING: Duration = Duration::from_secs(1);
/// A machine that has just gone missing is read as often as possible for this long.
const HURRY_FOR: Duration = Duration::from_secs(5);
/// Later on, still often enough for the answers to confirm each other.
const MISSING_READ_EVERY: Duration = Duration::from_secs(15);
const UNCONFIRMED: &str = "the cloud does not find it, and has yet to find another of this cluster's machines in its account and region";
const NEVER_FOUND: &str = "the cloud does not find it, and never has with these credentials; it may be in another account";

#[derive(Default)]
pub(super) struct PowerReads {
    watches: BTreeMap<MachineId, PowerWatch>,
    in_flight: bool,
    asked_at: Time,
    /// Counts the requests, to take turns among the machines that are read for comparison.
    requests: usize,
}

/// Lasts for one reading. Whoever still waits after it asks again.
struct PowerWatch {
    due: Time,
    watchers: BTreeSet<Item>,
}

impl Engine {
    pub(super) fn watch_power(
        &mut self,
        driver: &DriverName,
        machine: MachineId,
        watcher: Item,
        since: Time,
    ) {
        let Some(reads) = self.power_reads.get_mut(driver) else { return };
        let now = self.world.now;
        let interval = match self.world.absences.missing_since(driver, &machine) {
            Some(missing) if now < missing + HURRY_FOR => SPACING,
            Some(_) => poll_interval(now.since(since)).min(MISSING_READ_EVERY),
            None => poll_interval(now.since(since)),
        };
        let due = self.world.power.read_at(&machine).map_or(now, |read| read + interval);
        let watch =
            reads.watches.entry(machine).or_insert(PowerWatch { due, watchers: BTreeSet::new() });
        watch.due = watch.due.min(due);
        watch.watchers.insert(watcher);
        self.agenda.mark(Item::Power(driver.clone()));
    }

    /// Rule 2, for a disk that passes to another spelling with no provider to read the power again:
    /// the machine may have started and mounted it, unless it was asked about after the deletion.
    pub(super) fn rests_on_old_stop(&self, view: &View<'_>) -> bool {
        let pair = view.pair;
        let reads = pair.volume.driver().and_then(|driver| self.power_reads.get(driver));
        let (Some(reads), Some(machine), Some(deleted)) =
            (reads, pair.machine(), pair.deleting_since)
        else {
            return false;
        };
        let is_new =
            deleted <= reads.asked_at && self.world.power.read_at(machine) > Some(reads.asked_at);
        !is_new && view.clearance() == Ok(Clearance::Forced(Force::MachineStopped))
    }

    pub(super) fn read_power(&mut self, driver: &DriverName) {
        let now = self.world.now;
        let Some(reads) = self.power_reads.get_mut(driver).filter(|reads| !reads.in_flight) else {
            return;
        };
        let Some(first) = reads.watches.values().map(|watch| watch.due).min() else { return };
        let due = first.max(reads.asked_at + SPACING);
        if now < due {
            return self.agenda.mark_at(Item::Power(driver.clone()), due);
        }
        let soon = reads.watches.iter().filter(|(_, watch)| watch.due <= now + SPACING);
        let mut machines: Vec<_> = soon.map(|(machine, _)| machine.clone()).collect();
        reads.in_flight = true;
        reads.asked_at = now;
        reads.requests = reads.requests.wrapping_add(1);
        let turn = reads.requests;
        machines.extend(self.machines_to_compare(driver, &machines, turn));
        self.actions.push(Action::Cloud(driver.clone(), CloudRequest::Power { machines }));
    }

    /// Rule 6: for each account in which one of `asked` is missing, a machine that should be found.
    fn machines_to_compare(
        &self,
        driver: &DriverName,
        asked: &[MachineId],
        turn: usize,
    ) -> Vec<MachineId> {
        let Some(cloud) = self.world.clouds.get(driver) else { return Vec::new() };
        let is_missing = |it: &MachineId| self.world.absences.missing_since(driver, it).is_some();
        let accounts: BTreeSet<_> =
            asked.iter().filter(|it| is_missing(it)).map(|it| cloud.account(it)).collect();
        if accounts.is_empty() {
            return Vec::new();
        }
        let mut others = self.world.machines(driver);
        others.retain(|it| asked.binary_search(it).is_err());
        let choose = |account| {
            let (missing, found): (Vec<_>, Vec<_>) = others
                .iter()
                .filter(|it| cloud.account(it) == account)
                .partition(|it| is_missing(it));
            let choice = if found.is_empty() { missing } else { found };
            choice.get(turn.checked_rem(choice.len())?).copied().cloned()
        };
        accounts.into_iter().filter_map(choose).collect()
    }

    pub(super) fn on_power_read(
        &mut self,
        driver: &DriverName,
        machines: Vec<(MachineId, Reading<Power>)>,
    ) {
        let now = self.world.now;
        let (Some(reads), Some(cloud)) =
            (self.power_reads.get_mut(driver), self.world.clouds.get(driver).cloned())
        else {
            return;
        };
        reads.in_flight = false;
        let (cloud, read) = (cloud.as_ref(), Span { asked: reads.asked_at, heard: now });
        self.world.power.forget_old(now);
        let found = found_in(&machines);
        let accounts: BTreeSet<_> = found.iter().map(|it| cloud.account(it)).collect();
        self.found_machines(cloud, &found, read);
        let mut account_in_doubt = false;
        for (machine, reading) in machines {
            let power = match reading {
                Reading::Found(power) => Ok(power),
                Reading::Unknown(failure) => Err(failure),
                Reading::NotFound => {
                    let is_alone = !accounts.contains(cloud.account(&machine));
                    let absences = &mut self.world.absences;
                    let again = absences.missing_since(driver, &machine).is_some();
                    let absence = absences.not_found(cloud, &machine, None, read);
                    account_in_doubt |= absence == Absence::NeverFound || (again && is_alone);
                    match absence {
                        Absence::NeverFound => Err(Failure::new(NEVER_FOUND)),
                        _ if is_alone => Err(Failure::new(UNCONFIRMED)),
                        // A machine that was just made is not found at first either.
                        Absence::Confirmed(since) if now >= since + cloud.pacing().read_lag => {
                            Ok(Power::Stopped)
                        }
                        Absence::Confirmed(_) | Absence::Unconfirmed => Ok(Power::Changing),
                    }
                }
            };
            self.world.power.record(&machine, power, read.asked, now);
            let watch = self.power_reads.get_mut(driver).and_then(|it| it.watches.remove(&machine));
            for watcher in watch.into_iter().flat_map(|watch| watch.watchers) {
                self.agenda.mark(watcher);
            }
        }
        self.agenda.mark(Item::Power(driver.clone()));
        if account_in_doubt {
            self.hasten_sweep(driver);
        }
    }

    /// For a command, which reads once and acts on nothing. One machine found vouches for the rest.
    pub(super) fn assume_power(
        &mut self,
        driver: &DriverName,
        machines: Vec<(MachineId, Reading<Power>)>,
    ) {
        let Some(cloud) = self.world.clouds.get(driver) else { return };
        let (found, now) = (found_in(&machines), self.world.now);
        let accounts: BTreeSet<_> = found.iter().map(|it| cloud.account(it)).collect();
        for (machine, reading) in machines {
            let power = match reading {
                Reading::Found(power) => Ok(power),
                Reading::Unknown(failure) => Err(failure),
                Reading::NotFound if !accounts.contains(cloud.account(&machine)) => {
                    Err(Failure::new(UNCONFIRMED))
                }
                Reading::NotFound if cloud.names_account(&machine) => Ok(Power::Stopped),
                Reading::NotFound => Err(Failure::new(
                    "the cloud does not find it; it is gone, or in another account",
                )),
            };
            self.world.power.record(&machine, power, now, now);
        }
    }

    /// A disk that was not found before these machines were is read once more.
    pub(super) fn found_machines(&mut self, cloud: &dyn Dialect, found: &[MachineId], read: Span) {
        for (machine, disk) in self.world.absences.found_machines(cloud, found.iter(), read) {
            for key in self.pairs_that_ask(&machine, &disk) {
                if let Some(pair) = self.world.actual.pair_mut(&key) {
                    pair.suspect |= pair.may_hold();
                }
                self.agenda.mark_pair(&key);
            }
        }
    }
}

pub(super) fn found_in<T>(readings: &[(MachineId, Reading<T>)]) -> Vec<MachineId> {
    let found = readings.iter().filter(|(_, reading)| matches!(reading, Reading::Found(_)));
    found.map(|(machine, _)| machine.clone()).collect()
}
