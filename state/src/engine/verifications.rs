//! When to ask a cloud about many machines at once (`VerifyVolumesAreAttached`).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::{Item, WorkQueue};
use crate::clock::Clock;
use crate::model::{Action, CloudRequest, DriverName, MachineId, Scope, Time};
use crate::world::World;

const BETWEEN_TRIGGERED: Duration = Duration::from_secs(1);
const BETWEEN_HASTENED_SWEEPS: Duration = Duration::from_secs(10);
const SWEEPS_OFTEN_ENOUGH: Duration = Duration::from_secs(30);

#[derive(Clone, Default, Hash)]
pub(super) struct Verifications(BTreeMap<DriverName, Schedule>);

#[derive(Clone, Default, Hash)]
struct Schedule {
    sweep: Run,
    is_hastened: bool,
    found_nothing: bool,
    triggered: Run,
    triggered_machines: BTreeSet<MachineId>,
}

#[derive(Clone, Default, Hash)]
struct Run {
    started: Option<Time>,
    is_in_flight: bool,
}

impl Run {
    fn start_if_due(&mut self, period: Duration, clock: &Clock, now: Time) -> bool {
        let is_due = !self.is_in_flight && self.started.is_none_or(|it| !clock.before(it + period));
        if is_due {
            *self = Self { started: Some(now), is_in_flight: true };
        }
        is_due
    }
}

impl Verifications {
    pub(super) fn trigger(
        &mut self,
        world: &World,
        queue: &mut WorkQueue,
        driver: DriverName,
        machine: MachineId,
    ) {
        if period(world, &driver).is_some() {
            self.0.entry(driver.clone()).or_default().triggered_machines.insert(machine);
            queue.add(Item::Verification(driver));
        }
    }

    /// Looks for any machine of the cluster soon, to learn whether "not found" can be believed.
    pub(super) fn hasten_sweep(
        &mut self,
        world: &World,
        queue: &mut WorkQueue,
        driver: &DriverName,
    ) {
        let schedule = self.0.entry(driver.clone()).or_default();
        // With the wrong account, the periodic sweeps are enough.
        if !schedule.found_nothing
            || period(world, driver).is_none_or(|it| it > SWEEPS_OFTEN_ENOUGH)
        {
            schedule.is_hastened = true;
            queue.add(Item::Verification(driver.clone()));
        }
    }

    /// Returns when the next will be due.
    pub(super) fn start_due(
        &mut self,
        world: &mut World,
        driver: &DriverName,
        requests: &mut Vec<Action>,
    ) -> Option<Time> {
        let (schedule, clock) = (self.0.entry(driver.clone()).or_default(), Clock::at(world.now));
        let mut ask = |scope, machines| {
            requests.push(Action::Cloud(driver.clone(), CloudRequest::Verify { scope, machines }))
        };
        let hastened = schedule.is_hastened.then_some(BETWEEN_HASTENED_SWEEPS);
        let period = period(world, driver).into_iter().chain(hastened).min();
        if period.is_some_and(|period| schedule.sweep.start_if_due(period, &clock, world.now)) {
            schedule.is_hastened = false;
            let machines = world.machines(driver);
            world.absences.keep_only(driver, &machines);
            ask(Scope::Sweep, machines);
        }
        if !schedule.triggered_machines.is_empty()
            && schedule.triggered.start_if_due(BETWEEN_TRIGGERED, &clock, world.now)
        {
            ask(
                Scope::Triggered,
                std::mem::take(&mut schedule.triggered_machines).into_iter().collect(),
            );
        }
        clock.next_deadline()
    }

    /// Returns when the verification started.
    pub(super) fn on_ended(
        &mut self,
        driver: &DriverName,
        scope: Scope,
        found_nothing: bool,
    ) -> Option<Time> {
        let schedule = self.0.get_mut(driver)?;
        let run = match scope {
            Scope::Triggered => &mut schedule.triggered,
            Scope::Sweep => {
                schedule.found_nothing = found_nothing;
                &mut schedule.sweep
            }
        };
        run.is_in_flight = false;
        run.started
    }
}

fn period(world: &World, driver: &DriverName) -> Option<Duration> {
    world.policy.sync_period.filter(|_| world.verifies(driver))
}
