//! What goes into the engine, beyond the fixed set of [`Event`]s.

use std::fmt;

use crate::model::{DiskId, Event, ExplainedOutcome, MachineId};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every input is an event")]
pub enum Input {
    Event(Event),
    /// The cache of this kind may be far behind. Until it is back, the engine starts no
    /// withdrawal, detach or fence (rule 6).
    WatchLost(ObjectKind),
    /// The cache has caught up. Send this after the events that it had missed.
    WatchBack(ObjectKind),
    /// As [`Event::Outcome`], with the cloud's own message.
    Outcome {
        machine: MachineId,
        disk: DiskId,
        outcome: ExplainedOutcome,
    },
}

impl From<Event> for Input {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

/// The kinds of object that Berth watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    Pod,
    Claim,
    Pv,
    Node,
    CsiNode,
    CsiDriver,
    Attachment,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pod => "Pod",
            Self::Claim => "PersistentVolumeClaim",
            Self::Pv => "PersistentVolume",
            Self::Node => "Node",
            Self::CsiNode => "CSINode",
            Self::CsiDriver => "CSIDriver",
            Self::Attachment => "VolumeAttachment",
        })
    }
}
