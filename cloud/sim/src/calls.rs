//! The record of what was asked of a cloud.

use std::{collections::VecDeque, mem, time::Instant};

use crate::{Disk, Machine};

/// Counts calls and the disks that they name, since one call can name hundreds.
const MAX_WEIGHT: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// Includes an update that both attaches and detaches.
    Attach,
    Detach,
    /// Also a power-off, which [`Call::is_power_off`] tells apart.
    Read,
    /// A read of an operation. EC2 has no such object, so its polls are [`Read`](Self::Read)s.
    Poll,
    Token,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub kind: CallKind,
    /// The cloud's own name for the call.
    pub action: String,
    /// The HTTP status of the reply, even if that was then lost.
    pub status: u16,
    /// The machine that the call was about, if there is just one and it exists.
    pub machine: Option<Machine>,
    /// The disks that the call named or, for an update of a whole list, changed.
    pub disks: Vec<Disk>,
    pub force: bool,
    /// The key by which the cloud knows a resend, if it takes one and the call had one.
    pub request_id: Option<String>,
    /// When the request arrived.
    pub at: Instant,
}

impl Call {
    /// A call that has just arrived and has no status yet.
    pub(crate) fn arriving(kind: CallKind, action: &str) -> Self {
        Self {
            kind,
            action: action.to_owned(),
            status: 0,
            machine: None,
            disks: Vec::new(),
            force: false,
            request_id: None,
            at: Instant::now(),
        }
    }

    /// Whether this asked for an attach or a detach.
    pub fn is_mutation(&self) -> bool {
        matches!(self.kind, CallKind::Attach | CallKind::Detach)
    }

    /// Its `force` says whether it skips the guest's shutdown.
    pub fn is_power_off(&self) -> bool {
        matches!(self.action.as_str(), "StopInstances" | "PowerOff" | "instances.stop")
    }

    fn weight(&self) -> usize {
        1 + self.disks.len()
    }
}

#[derive(Default)]
pub(crate) struct CallLog {
    calls: VecDeque<Call>,
    weight: usize,
}

impl CallLog {
    pub(crate) fn push(&mut self, call: Call) {
        self.weight += call.weight();
        self.calls.push_back(call);
        while self.weight > MAX_WEIGHT
            && let Some(oldest) = self.calls.pop_front()
        {
            self.weight -= oldest.weight();
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<Call> {
        self.calls.iter().cloned().collect()
    }

    pub(crate) fn take(&mut self) -> Vec<Call> {
        mem::take(self).calls.into()
    }
}
