//! What the clouds have said about the power of machines.

use std::collections::HashMap;
use std::time::Duration;

use crate::*;

/// A reading counts for this long. A provider reads once more just before a forced detach.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// A request that took longer may have read the machine at its start.
const ASKED_WITHIN: Duration = Duration::from_secs(15);
const KEPT_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct PowerBook {
    machines: HashMap<MachineId, Entry>,
}

struct Entry {
    power: Result<Power, Failure>,
    asked_at: Time,
    read_at: Time,
}

impl PowerBook {
    pub(crate) fn record(
        &mut self,
        machine: &MachineId,
        power: Result<Power, Failure>,
        asked_at: Time,
        now: Time,
    ) {
        if power.is_ok() || self.fresh(machine, now) != Some(Power::Stopped) {
            self.machines.insert(machine.clone(), Entry { power, asked_at, read_at: now });
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn stopped_at_epoch() -> (PowerBook, MachineId) {
        let (mut book, machine) = (PowerBook::default(), MachineId::new("a/1"));
        book.record(&machine, Ok(Power::Stopped), Time::EPOCH, Time::EPOCH);
        (book, machine)
    }

    #[test]
    fn a_failed_read_neither_undoes_nor_prolongs_the_word_that_a_machine_is_stopped() {
        let (mut book, machine) = stopped_at_epoch();
        let soon = Time::from_unix_seconds(1);
        book.record(&machine, Err(Failure::new("busy")), soon, soon);
        assert_eq!(book.stopped(&machine, soon), Ok(()));
        assert_eq!(book.stopped(&machine, Time::EPOCH + FRESH_FOR), Err(Holder::Unread));
    }

    #[test]
    fn old_readings_are_dropped() {
        let (mut book, machine) = stopped_at_epoch();
        book.forget_old(Time::EPOCH + KEPT_FOR);
        assert_eq!(book.read_at(&machine), None);
    }
}
