//! When to read the power of the machines that something waits for, all of a cloud's in one request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::{Item, WorkQueue};
use crate::clock::poll_interval;
use crate::model::{Action, CloudRequest, DriverName, MachineId, Power, Reading, Time};
use crate::world::World;

/// The least time between two requests. Machines that fall due within it share one.
const SPACING: Duration = Duration::from_secs(1);
/// A machine that has just gone missing is read as often as possible for this long.
const HURRY_FOR: Duration = Duration::from_secs(5);
/// Later on, this is still often enough for the answers to confirm each other.
const MISSING_READ_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Default, Hash)]
pub(super) struct PowerPolls(BTreeMap<DriverName, Schedule>);

#[derive(Clone, Default, Hash)]
struct Schedule {
    /// When each machine is due, and who waits for it. Whoever still waits after a reading asks again.
    watches: BTreeMap<MachineId, (Time, BTreeSet<Item>)>,
    is_in_flight: bool,
    asked_at: Time,
    /// Counts the requests that had a missing machine, to take turns among the others.
    turn: usize,
}

impl PowerPolls {
    /// The longer the watcher has waited `since`, the less often the machine is read.
    pub(super) fn watch(
        &mut self,
        world: &World,
        queue: &mut WorkQueue,
        (driver, machine): (&DriverName, &MachineId),
        watcher: Item,
        since: Time,
    ) {
        let usual = poll_interval(world.now.since(since));
        let interval = match world.absences.missing_since(driver, machine) {
            Some(missing) if world.now < missing + HURRY_FOR => SPACING,
            Some(_) => usual.min(MISSING_READ_EVERY),
            None => usual,
        };
        let due = world.power.last_read(machine).map_or(world.now, |read| read.answered + interval);
        let watches = &mut self.0.entry(driver.clone()).or_default().watches;
        let (earliest, watchers) = watches.entry(machine.clone()).or_insert((due, BTreeSet::new()));
        *earliest = due.min(*earliest);
        watchers.insert(watcher);
        queue.add(Item::Power(driver.clone()));
    }

    /// Returns when the next will be due.
    pub(super) fn start_due(
        &mut self,
        world: &World,
        driver: &DriverName,
        requests: &mut Vec<Action>,
    ) -> Option<Time> {
        let schedule = self.0.get_mut(driver).filter(|it| !it.is_in_flight)?;
        let due =
            schedule.watches.values().map(|(due, _)| *due).min()?.max(schedule.asked_at + SPACING);
        if world.now < due {
            return Some(due);
        }
        let soon = schedule.watches.iter().filter(|(_, (due, _))| *due <= world.now + SPACING);
        let mut machines: Vec<_> = soon.map(|(machine, _)| machine.clone()).collect();
        let others = machines_to_compare(world, driver, &machines, schedule.turn)?;
        schedule.turn = schedule.turn.wrapping_add(usize::from(!others.is_empty()));
        (schedule.is_in_flight, schedule.asked_at) = (true, world.now);
        machines.extend(others);
        requests.push(Action::Cloud(driver.clone(), CloudRequest::Power { machines }));
        None
    }

    /// Queues whoever waited for these machines, and returns when they were asked about.
    pub(super) fn on_read(
        &mut self,
        queue: &mut WorkQueue,
        driver: &DriverName,
        readings: &[(MachineId, Reading<Power>)],
    ) -> Time {
        let schedule = self.0.entry(driver.clone()).or_default();
        schedule.is_in_flight = false;
        let watches = readings.iter().filter_map(|(machine, _)| schedule.watches.remove(machine));
        watches.flat_map(|(_, watchers)| watchers).for_each(|watcher| queue.add(watcher));
        queue.add(Item::Power(driver.clone()));
        schedule.asked_at
    }
}

/// Rule 6: for each account in which one of `asked` is missing, a machine that should be found.
fn machines_to_compare(
    world: &World,
    driver: &DriverName,
    asked: &[MachineId],
    turn: usize,
) -> Option<Vec<MachineId>> {
    let cloud = world.clouds.get(driver)?;
    let is_missing = |it: &MachineId| world.absences.missing_since(driver, it).is_some();
    let accounts: BTreeSet<_> =
        asked.iter().filter(|it| is_missing(it)).map(|it| cloud.account(it)).collect();
    let mut others = if accounts.is_empty() { Vec::new() } else { world.machines(driver) };
    others.retain(|it| asked.binary_search(it).is_err());
    let choose = |account| {
        let (missing, found): (Vec<_>, Vec<_>) =
            others.iter().filter(|it| cloud.account(it) == account).partition(|it| is_missing(it));
        let choice = if found.is_empty() { missing } else { found };
        choice.get(turn.checked_rem(choice.len())?).copied().cloned()
    };
    Some(accounts.into_iter().filter_map(choose).collect())
}
