//! Operations, which each resource works off in turn.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Instant,
};

use jiff::Timestamp;

use super::{
    error::{Cause, Error, Result},
    estate::Estate,
    link::Link,
    spec::OperationError,
    work::Work,
};
use crate::{CallKind, Change, schedule::Schedule};

const MAX_QUEUED: usize = 32;
const MAX_FINISHED: usize = 20_000;

/// Both the id of an operation and the end of its name.
type OperationId = u64;

pub(super) enum Progress {
    Pending,
    Running,
    Done(Result<()>),
}

pub(super) struct Operation {
    pub(super) id: OperationId,
    pub(super) link: Link,
    pub(super) target: Link,
    pub(super) target_id: u64,
    pub(super) work: Work,
    pub(super) request_id: Option<String>,
    pub(super) inserted: Timestamp,
    pub(super) progress: Progress,
    doom: Option<OperationError>,
}

impl Operation {
    pub(super) fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done(_))
    }

    pub(super) fn status(&self) -> &'static str {
        match self.progress {
            Progress::Pending => "PENDING",
            Progress::Running => "RUNNING",
            Progress::Done(_) => "DONE",
        }
    }

    fn finish(&mut self, estate: &mut Estate) {
        // An instance made again under its name does not inherit the old one's work.
        let target_lives = estate.target_id(&self.target, &self.work).ok() == Some(self.target_id);
        self.progress = Progress::Done(match self.doom {
            Some(error) => Err(error.into()),
            None if target_lives => estate.carry_out(&self.target, &self.work),
            None => Err(Error::not_found(self.target.path())),
        });
    }
}

#[derive(Default)]
pub(super) struct Operations {
    pub(super) all: BTreeMap<Link, Operation>,
    /// Holds the id of each target whose first operation runs.
    pub(super) schedule: Schedule<u64>,
    pub(super) next_failure: Option<OperationError>,
    pub(super) refuses_late: bool,
    /// How many each zone is taken to have from before the test. A filter is charged for them.
    pub(super) finished_before: u32,
    /// By the target's id.
    queues: HashMap<u64, VecDeque<Link>>,
    by_request_id: HashMap<String, Link>,
    finished: VecDeque<Link>,
}

impl Operations {
    pub(super) fn get(&self, link: &Link) -> Result<&Operation> {
        self.all.get(link).ok_or_else(|| Error::not_found(link.path()))
    }

    pub(super) fn unfinished(&self) -> usize {
        self.all.len() - self.finished.len()
    }

    /// Queues the work, or finds the operation that an earlier send of this request began.
    pub(super) fn accept(
        &mut self,
        estate: &mut Estate,
        target: &Link,
        work: &Work,
        request_id: Option<&str>,
        changes: &mut Vec<Change>,
    ) -> Result<&Operation> {
        if let Some(earlier) = request_id.and_then(|id| self.by_request_id.get(id)) {
            return self.get(earlier);
        }
        let target_id = estate.target_id(target, work)?;
        if !self.refuses_late {
            estate.check(target, work)?;
        }
        let queue = self.queues.entry(target_id).or_default();
        if queue.len() >= MAX_QUEUED {
            return Err(Cause::RateLimit.saying("Too many pending operations on a resource."));
        }
        let id = estate.next_id();
        let name = format!("operation-{id}");
        let link = Link::zonal(target.project(), target.location(), "operations", &name);
        if queue.is_empty() {
            self.schedule.add(target_id);
        }
        queue.push_back(link.clone());
        self.by_request_id.extend(request_id.map(|id| (id.to_owned(), link.clone())));
        changes.extend(change(estate, target, work));
        Ok(self.all.entry(link.clone()).or_insert(Operation {
            id,
            link,
            target: target.clone(),
            target_id,
            work: work.clone(),
            request_id: request_id.map(str::to_owned),
            inserted: Timestamp::now(),
            progress: Progress::Pending,
            doom: self.next_failure.take(),
        }))
    }

    /// Shows the first operation of a target as running. The reply that accepts it does not.
    pub(super) fn begin_first(&mut self, target_id: u64) {
        let first = self.queues.get(&target_id).and_then(VecDeque::front);
        if let Some(operation) = first.and_then(|link| self.all.get_mut(link)) {
            operation.progress = Progress::Running;
        }
    }

    /// Ends each operation whose time has come.
    pub(super) fn advance(&mut self, estate: &mut Estate) {
        while let Some((ended, target_id)) = self.schedule.pop_due() {
            let link = self.dequeue(target_id, ended);
            if let Some(operation) = link.and_then(|link| self.all.get_mut(&link)) {
                operation.finish(estate);
                self.finished.push_back(operation.link.clone());
            }
            self.forget_oldest();
        }
    }

    /// Takes a target's first operation, and starts the next.
    fn dequeue(&mut self, target_id: u64, now: Instant) -> Option<Link> {
        let queue = self.queues.get_mut(&target_id)?;
        let first = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&target_id);
        } else {
            self.schedule.add_from(now, target_id);
            self.begin_first(target_id);
        }
        first
    }

    fn forget_oldest(&mut self) {
        if self.finished.len() > MAX_FINISHED
            && let Some(link) = self.finished.pop_front()
            && let Some(request_id) = self.all.remove(&link).and_then(|old| old.request_id)
        {
            self.by_request_id.remove(&request_id);
        }
    }
}

fn change(estate: &Estate, target: &Link, work: &Work) -> Option<Change> {
    let kind = match work {
        Work::Attach(_) => CallKind::Attach,
        Work::Detach { .. } => CallKind::Detach,
        Work::SetAccessMode(_) => return None,
    };
    Some(Change {
        kind,
        machine: target.to_machine(),
        disk: estate.disk_touched(target, work)?.to_disk(),
        power: estate.instances.get(target)?.status.power(),
    })
}
