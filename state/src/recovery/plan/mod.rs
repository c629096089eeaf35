//! Every decision of recovery: pure functions from the facts to the next steps on one node.

mod failover;
mod mounts;
mod pods;
mod power_off;
mod restart;
mod view;

use std::collections::BTreeSet;

pub(super) use self::view::View;
use super::{CloudMachine, Note, Part, Record, Request, Silence, Wait};
use crate::model::{DiskId, Time, Uid};

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// With what to say once it has taken effect.
    Send(Request, Vec<Note>),
    /// Keep reading the machine's power, less often the longer ago that time is.
    WatchPower(CloudMachine, Time),
    /// Rule 11 is met until then, with these pods on the node.
    TrustStop(Time, BTreeSet<Uid>),
    CountFence,
    /// The record that is being sent announces this process's power-off.
    IntendPowerOff(Silence),
    CountRestart(Vec<DiskId>),
}

/// Why a plan ends early. This lets the rules be written as a list of `?`.
enum Halt {
    Read(Request),
    Wait(Wait),
}

impl From<Wait> for Halt {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

type Planned<T = ()> = Result<T, Halt>;

#[derive(Default)]
pub(super) struct Decision {
    pub steps: Vec<Step>,
    pub wait: Option<Wait>,
}

pub(super) fn plan(view: &View<'_>, part: Part) -> Decision {
    let mut steps = Vec::new();
    let planned = match part {
        Part::Failover => failover::plan(view, &mut steps),
        Part::PowerOff => power_off::plan(view, &mut steps),
        Part::Restart => restart::plan(view, &mut steps),
    };
    let wait = planned.err().map(|halt| match halt {
        Halt::Wait(wait) => wait,
        Halt::Read(request) => {
            steps.push(Step::Send(request, Vec::new()));
            view.work.wait()
        }
    });
    Decision { steps, wait }
}

impl View<'_> {
    /// The step that stores the node's record with this change, and the taints that go with it.
    fn write(&self, notes: Vec<Note>, change: impl FnOnce(&mut Record)) -> Planned<Step> {
        self.may_touch_node()?;
        if self.work.is_writing() {
            return Err(self.work.wait().into());
        }
        self.work.may_send(self.now())?;
        if let Some(failed_at) = self.work.write_failed_at {
            self.pods_read(|asked| asked > failed_at)?;
        }
        let at = self.facts.nodes.revision(self.name).ok_or(Wait::InProgress)?.clone();
        let lease = &self.facts.settings.lease;
        let mut record = self.record().cloned().unwrap_or_else(|| Record::new(lease.clone()));
        change(&mut record);
        let record = Some(record).filter(|record| !record.is_empty());
        Ok(Step::Send(Request::SetRecord { at, record }, notes))
    }
}
