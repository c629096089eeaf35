//! What the clouds have said about machines: their power, and that their account can be seen.

use std::collections::HashMap;
use std::time::Duration;

use crate::*;

/// A reading counts for this long. A provider reads once more just before a forced detach.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// A request that took longer may have read the machine at its start.
const ASKED_WITHIN: Duration = Duration::from_secs(15);
const KEPT_FOR: Duration = Duration::from_secs(120);
const ACCOUNT_KNOWN_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct PowerBook {
    machines: HashMap<MachineId, Entry>,
    accounts_seen: HashMap<(DriverName, Box<str>), Time>,
}

struct Entry {
    power: Result<Power, Failure>,
    asked_at: Time,
    read_at: Time,
    missing_since: Option<Time>,
}

impl PowerBook {
    pub(crate) fn saw(&mut self, cloud: &dyn Dialect, machine: &MachineId, now: Time) {
        self.accounts_seen.insert((cloud.driver(), cloud.account(machine).into()), now);
    }

    /// Rule 6: "not found" means gone only where these credentials find the cluster's machines.
    pub(crate) fn believes_not_found(
        &self,
        cloud: &dyn Dialect,
        machine: &MachineId,
        now: Time,
    ) -> bool {
        let seen = self.accounts_seen.get(&(cloud.driver(), cloud.account(machine).into()));
        seen.is_some_and(|at| now < *at + ACCOUNT_KNOWN_FOR)
    }

    pub(crate) fn record(
        &mut self,
        cloud: &dyn Dialect,
        machine: &MachineId,
        reading: Reading<Power>,
        asked_at: Time,
        now: Time,
    ) {
        let mut missing_since = None;
        let power = match reading {
            Reading::Found(power) => Ok(power),
            Reading::Unknown(_) if self.fresh(machine, now) == Some(Power::Stopped) => return,
            Reading::Unknown(failure) => Err(failure),
            Reading::NotFound => {
                let since =
                    self.machines.get(machine).and_then(|entry| entry.missing_since).unwrap_or(now);
                missing_since = Some(since);
                if !self.believes_not_found(cloud, machine, now) {
                    Err(Failure::new(
                        "the cloud finds none of this cluster's machines in its account and region",
                    ))
                } else if now < since + cloud.pacing().read_lag {
                    // A machine that was just made is not found at first either.
                    Ok(Power::Changing)
                } else {
                    Ok(Power::Stopped)
                }
            }
        };
        self.machines
            .insert(machine.clone(), Entry { power, asked_at, read_at: now, missing_since });
    }

    pub(crate) fn forget(&mut self, machine: &MachineId) {
        self.machines.remove(machine);
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        self.machines.retain(|_, entry| now < entry.read_at + KEPT_FOR);
    }

    pub(crate) fn read_at(&self, machine: &MachineId) -> Option<Time> {
        Some(self.machines.get(machine)?.read_at)
    }

    pub(crate) fn fresh(&self, machine: &MachineId, now: Time) -> Option<Power> {
        let entry = self.machines.get(machine).filter(|entry| now < entry.read_at + FRESH_FOR)?;
        entry.power.clone().ok()
    }

    /// For a fence, which no provider checks with a read of its own.
    pub(crate) fn was_just_asked(&self, machine: &MachineId, now: Time) -> bool {
        self.machines.get(machine).is_some_and(|entry| now < entry.asked_at + ASKED_WITHIN)
    }

    /// `Ok` if the machine was just read to be stopped or gone.
    pub(crate) fn stopped(&self, machine: &MachineId, now: Time) -> Result<(), Holder> {
        Err(match self.machines.get(machine).map(|entry| &entry.power) {
            Some(Ok(Power::Stopped)) if self.fresh(machine, now).is_some() => return Ok(()),
            Some(Ok(Power::Stopped)) | None => Holder::Unread,
            Some(Ok(Power::Running)) => Holder::Running,
            Some(Ok(Power::Changing)) => Holder::Changing,
            Some(Ok(Power::Hibernated)) => Holder::Hibernated,
            Some(Err(failure)) => Holder::Unreadable(failure.clone()),
        })
    }
}
