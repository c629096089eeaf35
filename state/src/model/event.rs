//! What goes into the engine.

use crate::model::{
    Attachment, AttachmentName, Claim, CsiDriver, CsiNode, DiskId, DriverName, Failure,
    ForcedNodes, Location, MachineId, NamespacedName, Node, NodeName, Object, Outcome,
    PersistentVolume, Pod, Power, PvName, Reading, Scope, Slot, Version,
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Event {
    Pod(Watch<NamespacedName, Pod>),
    Claim(Watch<NamespacedName, Claim>),
    Pv(Watch<PvName, PersistentVolume>),
    Node(Watch<NodeName, Node>),
    CsiNode(Watch<NodeName, CsiNode>),
    CsiDriver(Watch<DriverName, CsiDriver>),
    Attachment(Watch<AttachmentName, Attachment>),

    /// This process holds the main lease. One that loses it drops its engine.
    Elected,
    /// What earlier leaders forced, so that a new one does not start the caps afresh.
    ForcedEarlier(ForcedNodes),
    /// This process gained or lost a driver's stock attacher lease.
    DriverLease {
        driver: DriverName,
        held: bool,
    },

    /// Answers [`Action::Attachment`].
    AttachmentReply(AttachmentName, Reply<AttachmentName, Attachment>),
    /// Answers [`Action::Node`].
    NodeReply(NodeName, Reply<NodeName, Node>),
    /// Answers [`Action::PvFinalizer`].
    PvReply(PvName, Reply<PvName, PersistentVolume>),

    /// Answers [`CloudRequest::Apply`], once for each disk.
    Outcome {
        machine: MachineId,
        disk: DiskId,
        outcome: Outcome,
    },
    /// Answers [`CloudRequest::Verify`].
    Verified {
        driver: DriverName,
        scope: Scope,
        machines: Vec<(MachineId, Reading<Vec<Slot>>)>,
    },
    /// Answers [`CloudRequest::Locate`], with one reading for each disk.
    Located {
        machine: MachineId,
        disks: Vec<(DiskId, Reading<Location>)>,
    },
    /// Answers [`CloudRequest::Power`], with one reading for each machine.
    PowerRead {
        driver: DriverName,
        machines: Vec<(MachineId, Reading<Power>)>,
    },
}

/// One step of listing and watching a kind of object.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Watch<K, T> {
    /// Sent before a consistent list is requested, so the list is newer than all earlier events.
    ListStarted,
    Listed(Object<K, T>),
    ListEnded(Version),
    Applied(Object<K, T>),
    /// With the object's final state.
    Deleted(Object<K, T>),
}

/// How a request to the API server ended.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Reply<K, T> {
    /// The object after the request.
    Done(Object<K, T>),
    /// The object does not exist, or no longer.
    Gone,
    /// A precondition failed, or the name is taken.
    Conflict,
    /// The request may or may not have taken effect.
    Failed(Failure),
}

impl<K, T> Reply<K, T> {
    /// Why the reply to a read tells nothing about the object.
    pub(crate) fn failure(&self) -> Option<Failure> {
        match self {
            Self::Done(object) => object.content.as_ref().err().cloned(),
            Self::Gone => None,
            Self::Conflict => Some(Failure::new("the API server answered a read with a conflict")),
            Self::Failed(failure) => Some(failure.clone()),
        }
    }
}
