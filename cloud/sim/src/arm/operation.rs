//! Long-running operations: their records, and what happens when one ends.

use std::collections::{HashMap, VecDeque};

use axum::http::StatusCode;
use jiff::Timestamp;

use super::{
    error::{Error, Result},
    key::Key,
    model::{Departure, Entry, Link},
    tenant::Tenant,
};
use crate::schedule::{Schedule, Ticket};

/// How many ended operations can still be polled. Those in progress are one per VM at most.
const MAX_ENDED: usize = 16_384;

pub(super) const PREEMPTED: &str = "OperationPreempted";

pub(super) struct Operation {
    pub(super) vm: Key,
    pub(super) started: Timestamp,
    pub(super) ended: Option<Timestamp>,
    /// Kept from the client until the operation has ended.
    pub(super) outcome: Result<()>,
    ticket: Ticket,
}

#[derive(Default)]
pub(super) struct Operations {
    pub(super) schedule: Schedule<u64>,
    records: HashMap<u64, Operation>,
    ended: VecDeque<u64>,
    started: u64,
}

impl Operations {
    pub(super) fn get(&self, serial: u64) -> Option<&Operation> {
        self.records.get(&serial)
    }

    pub(super) fn in_progress(&self) -> usize {
        self.records.len() - self.ended.len()
    }

    pub(super) fn start(&mut self, vm: Key, outcome: Result<()>) -> u64 {
        self.started += 1;
        let operation = Operation {
            vm,
            started: Timestamp::now(),
            ended: None,
            outcome,
            ticket: self.schedule.add(self.started),
        };
        self.records.insert(self.started, operation);
        self.started
    }

    pub(super) fn preempt(&mut self, serial: Option<u64>) {
        if let Some(serial) = serial {
            let message = "Operation execution has been preempted by a more recent operation.";
            self.end(serial, Some(Error::conflict(PREEMPTED, message)));
        }
    }

    fn end(&mut self, serial: u64, error: Option<Error>) {
        let Some(operation) = self.records.get_mut(&serial) else {
            return;
        };
        self.schedule.cancel(operation.ticket);
        operation.ended = Some(Timestamp::now());
        if let Some(error) = error {
            operation.outcome = Err(error);
        }
        self.ended.push_back(serial);
        if self.ended.len() > MAX_ENDED
            && let Some(oldest) = self.ended.pop_front()
        {
            self.records.remove(&oldest);
        }
    }
}

impl Tenant {
    /// Ends the operations whose time has come.
    pub(super) fn advance(&mut self) {
        while let Some((_, serial)) = self.operations.schedule.pop_due() {
            let vm = self.operations.get(serial).map(|due| due.vm.clone());
            let error = vm.and_then(|vm| self.reach_goal(&vm));
            self.operations.end(serial, error);
        }
    }

    /// Does what the VM's entries ask for, which includes the work of any operation that was
    /// preempted, and says what went wrong.
    fn reach_goal(&mut self, key: &Key) -> Option<Error> {
        let vm = self.vms.get_mut(key)?;
        let failure = vm.troubles.next_failure.take();
        let lands = failure.as_ref().is_none_or(|failure| failure.lands);
        let is_stuck = |entry: &Entry| {
            entry.leaving == Some(Departure::Graceful)
                && entry.guest_sees_it()
                && self.disks.get(&entry.disk).is_some_and(|disk| disk.busy)
        };
        let mut entries = vm.entries.clone();
        entries.retain_mut(|entry| match (entry.link, entry.leaving) {
            (_, Some(_)) if lands => is_stuck(entry),
            (Link::Attaching, _) if lands => {
                entry.link = Link::Attached;
                true
            }
            (Link::Attaching, _) => {
                entry.link = Link::Failed;
                self.quirks.failed_attach_leaves_entry
            }
            (Link::Attached | Link::Failed, _) => true,
        });
        let stuck = entries.iter().find(|entry| is_stuck(entry)).map(|entry| {
            let message = format!("The detach of disk '{}' failed.", entry.spelling);
            ("InternalDiskManagementError", message)
        });
        let breakdown = (failure.map(|failure| (failure.code, failure.message))).or(stuck);
        vm.operation = None;
        vm.troubles.failed = breakdown.is_some();
        self.edit_entries(key, |old| *old = entries);
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        breakdown.map(|(code, message)| Error::new(status, code, message))
    }
}
