//! What the clouds have said about the power of machines.

use std::time::Duration;

use super::{Absence, Absences, Span, accounts_in};
use crate::clouds::Cloud;
use crate::index::HashMap;
use crate::model::{Failure, Holder, MachineId, Power, Reading, Time};

/// A reading counts for this long. A provider reads once more just before a forced detach.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// A request that took longer may have read the machine at its start.
const ASKED_WITHIN: Duration = Duration::from_secs(15);
const KEPT_FOR: Duration = Duration::from_secs(120);
const UNCONFIRMED: &str = "the cloud does not find it, and has yet to find another of this cluster's machines in its account and region";
const NEVER_FOUND: &str = "the cloud does not find it, and never has with these credentials; it may be in another account";

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct PowerStates {
    machines: HashMap<MachineId, Entry>,
}

#[derive(Clone, Hash)]
struct Entry {
    power: Result<Power, Failure>,
    read: Span,
}

impl PowerStates {
    /// Rule 6: a machine that is not found counts as stopped only once `absences` confirms it.
    /// Returns whether a sweep would help to tell if the account is the right one.
    pub(crate) fn on_read(
        &mut self,
        cloud: &Cloud,
        absences: &mut Absences,
        readings: &[(MachineId, Reading<Power>)],
        read: Span,
    ) -> bool {
        self.machines.retain(|_, entry| read.answered < entry.read.answered + KEPT_FOR);
        let mut is_account_in_doubt = false;
        self.record_all(cloud, readings, read, |machine, is_account_seen| {
            let is_missing_again = absences.missing_since(&cloud.driver, machine).is_some();
            let absence = absences.not_found(cloud, machine, None, read);
            is_account_in_doubt |=
                absence == Absence::NeverFound || (is_missing_again && !is_account_seen);
            match absence {
                Absence::NeverFound => Err(NEVER_FOUND),
                _ if !is_account_seen => Err(UNCONFIRMED),
                // A machine that was just made is not found at first either.
                Absence::Confirmed(since) if read.answered >= since + cloud.pacing.read_lag => {
                    Ok(Power::Stopped)
                }
                Absence::Confirmed(_) | Absence::Unconfirmed => Ok(Power::Changing),
            }
        });
        is_account_in_doubt
    }

    /// For a command, which reads once and acts on nothing. So one machine that is found is enough.
    pub(crate) fn on_only_read(
        &mut self,
        cloud: &Cloud,
        readings: &[(MachineId, Reading<Power>)],
        now: Time,
    ) {
        self.record_all(
            cloud,
            readings,
            Span { asked: now, answered: now },
            |machine, is_account_seen| match (is_account_seen, cloud.names_account(machine)) {
                (false, _) => Err(UNCONFIRMED),
                (true, true) => Ok(Power::Stopped),
                (true, false) => {
                    Err("the cloud does not find it; it is gone, or in another account")
                }
            },
        );
    }

    fn record_all(
        &mut self,
        cloud: &Cloud,
        readings: &[(MachineId, Reading<Power>)],
        read: Span,
        mut if_not_found: impl FnMut(&MachineId, bool) -> Result<Power, &'static str>,
    ) {
        let accounts = accounts_in(cloud, readings);
        for (machine, reading) in readings {
            let power = match reading {
                Reading::Found(power) => Ok(*power),
                Reading::Unknown(failure) => Err(failure.clone()),
                Reading::NotFound => {
                    if_not_found(machine, accounts.contains(cloud.account(machine)))
                        .map_err(Failure::new)
                }
            };
            self.record(machine, power, read);
        }
    }

    fn record(&mut self, machine: &MachineId, power: Result<Power, Failure>, read: Span) {
        if power.is_ok() || self.fresh(machine, read.answered) != Some(Power::Stopped) {
            self.machines.insert(machine.clone(), Entry { power, read });
        }
    }

    /// A provider has just found the machine running.
    pub(crate) fn forget(&mut self, machine: &MachineId) {
        self.machines.remove(machine);
    }

    pub(crate) fn last_read(&self, machine: &MachineId) -> Option<Span> {
        Some(self.machines.get(machine)?.read)
    }

    pub(crate) fn fresh(&self, machine: &MachineId, now: Time) -> Option<Power> {
        let entry =
            self.machines.get(machine).filter(|entry| now < entry.read.answered + FRESH_FOR)?;
        entry.power.clone().ok()
    }

    /// For a fence, which no provider checks with a read of its own.
    pub(crate) fn was_just_asked(&self, machine: &MachineId, now: Time) -> bool {
        self.machines.get(machine).is_some_and(|entry| now < entry.read.asked + ASKED_WITHIN)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_read_neither_undoes_nor_prolongs_the_reading_that_a_machine_is_stopped() {
        let (mut states, machine) = (PowerStates::default(), MachineId::new("a/1"));
        let [first, soon] = [0, 1].map(Time::from_unix_seconds);
        states.record(&machine, Ok(Power::Stopped), Span { asked: first, answered: first });
        states.record(&machine, Err(Failure::new("busy")), Span { asked: soon, answered: soon });
        assert_eq!(states.stopped(&machine, soon), Ok(()));
        assert_eq!(states.stopped(&machine, first + FRESH_FOR), Err(Holder::Unread));
    }
}
