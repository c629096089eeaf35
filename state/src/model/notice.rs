//! What Berth tells people through Kubernetes events.

use std::fmt;

use crate::model::{AttachmentName, Device, MachineId, NodeName, PodRef, PvName, Uid, Wait};

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub subject: Subject,
    pub note: Note,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Pod(PodRef),
    Pv(PvName, Uid),
    Node(NodeName, Uid),
    Attachment(AttachmentName, Uid),
}

/// `volume` is the name that people know: the PersistentVolume's, or else the unique name.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Attached { volume: String },
    AttachWaits { volume: String, wait: Wait },
    DetachWaits { volume: String, wait: Wait },
    Disagreement { volume: String, drift: Drift },
    RestartNeeded { volume: String },
    Recovering { volume: String, holder: MachineId },
    Fenced,
    FenceHeld,
    Unfenced,
}

/// A confirmed disagreement between Kubernetes and the cloud.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Drift {
    NotAttached,
    Moved {
        published: Device,
        actual: Device,
    },
    MachineReplaced {
        former: MachineId,
    },
    /// On a machine of this cluster, with no VolumeAttachment.
    Dangling {
        holder: MachineId,
    },
}

impl Drift {
    /// So that their counters can start at 0.
    pub const LABELS: [&str; 4] = ["not-attached", "moved", "machine-replaced", "dangling"];

    pub fn label(&self) -> &'static str {
        match self {
            Self::NotAttached => "not-attached",
            Self::Moved { .. } => "moved",
            Self::MachineReplaced { .. } => "machine-replaced",
            Self::Dangling { .. } => "dangling",
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAttached => {
                write!(f, "the cloud shows that the disk is not attached to the node")
            }
            Self::Moved { published, actual } => {
                write!(f, "the cloud shows the disk at {actual}, not at the published {published}")
            }
            Self::MachineReplaced { former } => {
                write!(
                    f,
                    "the disk was attached to {former}, which is no longer the node's machine"
                )
            }
            Self::Dangling { holder } => {
                write!(f, "the cloud shows the disk on {holder}, which no VolumeAttachment records")
            }
        }
    }
}

impl Note {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Attached { .. } => "SuccessfulAttachVolume",
            Self::AttachWaits { .. } => "FailedAttachVolume",
            Self::DetachWaits { .. } => "DetachHeld",
            Self::Disagreement { drift, .. } => match drift {
                Drift::NotAttached | Drift::MachineReplaced { .. } => "VolumeNotAttached",
                Drift::Moved { .. } => "VolumeDeviceChanged",
                Drift::Dangling { .. } => "DanglingVolume",
            },
            Self::RestartNeeded { .. } => "PodRestartNeeded",
            Self::Recovering { .. } => "RecoveringDanglingVolume",
            Self::Fenced => "NodeFenced",
            Self::FenceHeld => "FenceHeld",
            Self::Unfenced => "NodeUnfenced",
        }
    }

    pub fn is_warning(&self) -> bool {
        !matches!(self, Self::Attached { .. } | Self::Unfenced)
    }
}

impl fmt::Display for Note {
    /// The attach messages start as the stock controller's do, since alerts match on them.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attached { volume } => {
                write!(f, "AttachVolume.Attach succeeded for volume {volume:?}")
            }
            // A pod's owner need not know where other tenants run, so this names no node.
            Self::AttachWaits { volume, wait: Wait::HeldByNode(_) } => write!(
                f,
                "Multi-Attach error for volume {volume:?} Volume is attached to one node and must be detached before another can use it"
            ),
            Self::AttachWaits { volume, wait } => {
                write!(f, "AttachVolume.Attach failed for volume {volume:?} : {wait}")
            }
            Self::DetachWaits { volume, wait } => {
                write!(f, "Volume {volume:?} is not yet detached: {wait}")
            }
            Self::Disagreement { volume, drift } => write!(f, "Volume {volume:?}: {drift}"),
            Self::RestartNeeded { volume } => write!(
                f,
                "The disk of volume {volume:?} went away while it may have been mounted. Such a mount does not recover, and a new pod on the node can inherit it. Cordon the node, delete this pod and any other that uses the volume, wait until the volume has left the node, and uncordon it"
            ),
            Self::Recovering { volume, holder } => {
                write!(
                    f,
                    "Detaching volume {volume:?} from {holder}, where no VolumeAttachment records it"
                )
            }
            Self::Fenced => write!(
                f,
                "Tainted out-of-service: the node is not Ready and its machine is stopped"
            ),
            Self::FenceHeld => write!(
                f,
                "Not fenced although its machine is stopped: --max-forced-nodes is reached"
            ),
            Self::Unfenced => write!(
                f,
                "Removed the out-of-service taint: the machine runs and its detaches have ended"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_disagreement_has_its_documented_label_and_names_what_differs() {
        for (drift, label, words) in [
            (Drift::NotAttached, "not-attached", "not attached"),
            (
                Drift::Moved { published: "0".into(), actual: "7".into() },
                "moved",
                "at 7, not at the published 0",
            ),
            (Drift::MachineReplaced { former: "i-old".into() }, "machine-replaced", "i-old"),
            (Drift::Dangling { holder: "i-other".into() }, "dangling", "i-other"),
        ] {
            assert_eq!(drift.label(), label);
            assert!(Drift::LABELS.contains(&label));
            assert!(drift.to_string().contains(words), "{drift}");
        }
    }

    #[test]
    fn a_wait_for_a_disk_names_the_machines_that_hold_it() {
        let text = |holders| {
            Note::AttachWaits { volume: "v".into(), wait: Wait::HeldElsewhere(holders) }.to_string()
        };
        assert!(text(vec!["i1".into(), "i2".into()]).ends_with("attached to i1, i2"));
        assert!(text(Vec::new()).ends_with("attached to another machine"));
    }
}
