//! Why a pair has no next step. The variants of the public [`Wait`] are fixed, so a new reason goes
//! here, with the public one under which it is shown.

use thiserror::Error;

use crate::model::{Device, DiskId, Failure, ObjectKind, REPAIRING, Unresolved, Wait};

#[derive(Clone, Debug, PartialEq, Error)]
pub(crate) enum Reason {
    #[error(transparent)]
    Public(#[from] Wait),
    #[error("Berth's watch of {0}s is out of contact with the API server")]
    WatchLost(ObjectKind),
    #[error("{0} is the same disk, and is wanted on the same machine")]
    WantedByAlias(String),
    #[error("no pod on the node wants the volume, and a pod on another node does")]
    WantedElsewhere,
    #[error(
        "the device name {device} belongs to {owner}; two disks of one name cannot share a node"
    )]
    DeviceNameTaken { device: Device, owner: DiskId },
    #[error(
        "the disk is attached as {actual}, but the node plugin looks for {expected}; detach it in the cloud"
    )]
    AtWrongDevice { actual: Device, expected: Device },
    #[error("{REPAIRING}")]
    Repairing,
    #[error("the node has another machine now; moving the disk to it")]
    MachineReplaced,
}

impl Reason {
    pub(crate) fn to_wait(&self) -> Wait {
        match self {
            Self::Public(wait) => wait.clone(),
            Self::WatchLost(_) | Self::WantedByAlias(_) => {
                Wait::PossiblyWanted(Unresolved::Invalid(Failure::new(self)))
            }
            Self::WantedElsewhere
            | Self::DeviceNameTaken { .. }
            | Self::AtWrongDevice { .. }
            | Self::Repairing
            | Self::MachineReplaced => Wait::Refused(Failure::new(self)),
        }
    }

    /// Whether the VolumeAttachment should show this as its `attachError` or `detachError`.
    pub(super) fn is_error(&self) -> bool {
        matches!(
            self.to_wait(),
            Wait::CsiNodeMissing(_)
                | Wait::Unserved(_)
                | Wait::PvDeleting
                | Wait::HeldElsewhere(_)
                | Wait::NodeFull
                | Wait::MachineGone
                | Wait::VolumeGone
                | Wait::Throttled
                | Wait::Refused(_)
                | Wait::OutcomeUnknown(_)
                | Wait::RepairLimit
        )
    }
}
