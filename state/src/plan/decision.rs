//! What the plan decides for a pair.

use super::permit::DetachPermit;
use super::reason::Reason;
use crate::machine::Binding;
use crate::model::{Force, MachineId, NodeName, Source, Status, Time, Wait};
use crate::pair::{Blocker, Entry, Goal};

pub(crate) struct Decision {
    pub step: Step,
    pub entry: Entry,
    pub goal: Goal,
    /// The answers that can change this decision.
    pub reads: Reads,
    /// What else can change it, besides the pair's own objects.
    pub blocker: Option<Blocker>,
    /// When the passing of time can change it.
    pub wake_at: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// All is as it should be.
    Rest,
    /// Nothing is wanted and nothing is left.
    Forget,
    Wait(Reason),
    Read,
    Create(Source, Option<Binding>),
    Bind(Binding),
    /// Add the record to a working attachment. Nothing waits for that, so it is done at a low rate.
    Annotate(Binding),
    SetStatus(Status),
    Delete(DetachPermit),
    RemoveFinalizer,
    Attach,
    Detach(DetachPermit),
    /// Leave the disk on the machine, where another pair has it under another name.
    HandOver,
}

pub(crate) struct Reads {
    pub node: Option<NodeName>,
    pub power: Vec<MachineId>,
    /// The machine from which to ask where the disk is.
    pub location: Option<MachineId>,
}

impl Step {
    pub(crate) fn permit(&self) -> Option<DetachPermit> {
        if let Self::Delete(permit) | Self::Detach(permit) = self { Some(*permit) } else { None }
    }

    pub(crate) fn force(&self) -> Option<Force> {
        if let DetachPermit::Forced(force) = self.permit()? { Some(force) } else { None }
    }

    pub(crate) fn wait(&self) -> Option<&Wait> {
        if let Self::Wait(Reason::Public(wait)) = self { Some(wait) } else { None }
    }
}

impl From<Wait> for Step {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait.into())
    }
}
