//! The few facts that Berth keeps of each kind of API object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    Attributes, BootId, DriverName, Failure, MachineId, NamespacedName, NodeId, NodeName,
    ProviderId, PvName, Time, Uid, VolumeHandle, VolumeName,
};

/// A `resourceVersion`. Those of one kind of object are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

/// One state of one object, as a precondition for a write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    pub uid: Uid,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Object<K, T> {
    pub key: K,
    pub revision: Revision,
    /// An object that does not parse is unknown, which is not the same as absent.
    pub content: Result<T, Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Pod {
    pub node: Option<NodeName>,
    pub terminated: bool,
    pub priority: i32,
    /// Only those that might need an attach.
    pub volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum PodVolume {
    Claim(NamespacedName),
    /// A generic ephemeral volume: a claim that this pod must own.
    OwnedClaim(NamespacedName),
    Inline(Backing),
}

impl PodVolume {
    pub(crate) fn claim(&self) -> Option<&NamespacedName> {
        match self {
            Self::Claim(name) | Self::OwnedClaim(name) => Some(name),
            Self::Inline(_) => None,
        }
    }
}

/// What stands behind a PersistentVolume or an inline volume.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Backing {
    Attachable(Arc<Volume>),
    /// NFS, local disks and the like.
    NeedsNoAttach,
    Flex,
    Invalid(Failure),
}

/// A volume that kubelet expects in `volumesAttached`. In-tree sources arrive translated to CSI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub name: VolumeName,
    /// Whether the access modes allow several nodes at once.
    pub multi_attach: bool,
    /// `None` for iSCSI and Fibre Channel, which have no VolumeAttachment.
    pub csi: Option<Csi>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Csi {
    pub driver: DriverName,
    pub handle: VolumeHandle,
    pub attributes: Arc<Attributes>,
    pub read_only: bool,
    pub fs_type: Option<Box<str>>,
    /// Translated from an in-tree source.
    pub migrated: bool,
}

impl Volume {
    /// All that a unique name tells, which is enough for a detach.
    pub fn named(name: VolumeName) -> Self {
        let csi = name.as_csi().map(|(driver, handle)| Csi {
            driver,
            handle,
            attributes: Arc::default(),
            read_only: false,
            fs_type: None,
            migrated: false,
        });
        Self { name, multi_attach: false, csi }
    }

    pub fn driver(&self) -> Option<&DriverName> {
        self.csi.as_ref().map(|csi| &csi.driver)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Claim {
    pub volume: Option<PvName>,
    pub bound: bool,
    /// The UID in its controller owner reference.
    pub controller: Option<Uid>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct PersistentVolume {
    pub backing: Backing,
    pub claim: Option<ClaimRef>,
    pub deleting: bool,
    /// Whether it has the stock attacher's finalizer for its driver.
    pub finalizer: bool,
    /// `berth/paused`
    pub paused: bool,
    /// `berth/force-detach`: a node's name, or that and a VolumeAttachment's UID after a slash.
    pub force_detach_from: Option<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ClaimRef {
    pub name: NamespacedName,
    pub uid: Option<Uid>,
}

impl PersistentVolume {
    /// A value with a UID serves once, since the next VolumeAttachment has another.
    pub fn forces_detach(&self, node: &NodeName, attachment: Option<&Uid>) -> bool {
        self.force_detach_from.as_ref().is_some_and(|value| match value.as_str().split_once('/') {
            Some((name, uid)) => {
                name == node.as_str() && attachment.is_some_and(|it| it.as_str() == uid)
            }
            None => value == node,
        })
    }

    pub fn volume(&self) -> Option<&Arc<Volume>> {
        match &self.backing {
            Backing::Attachable(volume) => Some(volume),
            _ => None,
        }
    }
}

/// `volumesAttached`: unique names with their `devicePath`, which Berth only passes on.
pub type AttachedVolumes = BTreeMap<VolumeName, Box<str>>;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Node {
    pub created: Time,
    /// Whether kubelet leaves attaching to a controller.
    pub managed: bool,
    pub ready: bool,
    /// `berth/paused`
    pub paused: bool,
    /// Someone else's out-of-service taint.
    pub out_of_service: bool,
    /// Berth's own out-of-service taint.
    pub fenced: bool,
    pub provider_id: Option<ProviderId>,
    pub boot_id: Option<BootId>,
    pub attached: AttachedVolumes,
    pub in_use: BTreeSet<VolumeName>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct CsiNode {
    pub ids: BTreeMap<DriverName, NodeId>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct CsiDriver {
    pub attach_required: bool,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Attachment {
    pub driver: DriverName,
    pub node: NodeName,
    pub source: Source,
    pub created: Time,
    pub deleted: Option<Time>,
    /// Whether it has the stock attacher's finalizer.
    pub finalizer: bool,
    /// The stock node-id annotation.
    pub node_id: Option<NodeId>,
    /// `None` also where the annotation does not parse.
    pub record: Option<Record>,
    pub status: Status,
}

impl Attachment {
    /// An attacher adds its finalizer before its first call to the cloud.
    pub(crate) fn was_taken_up(&self) -> bool {
        self.finalizer || self.status.attached
    }

    /// Whether Kubernetes holds the attach to be done and the detach not begun.
    pub(crate) fn is_finished(&self) -> bool {
        self.status.attached && self.deleted.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Pv(PvName),
    Inline(Arc<Volume>),
}

impl Source {
    pub fn pv(&self) -> Option<&PvName> {
        match self {
            Self::Pv(name) => Some(name),
            Self::Inline(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Status {
    pub attached: bool,
    pub metadata: Attributes,
    pub attach_error: Option<StatusError>,
    pub detach_error: Option<StatusError>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct StatusError {
    pub message: Box<str>,
    pub time: Time,
    /// gRPC's `ResourceExhausted`, on which kubelet fails the pod for good. Only for a full node.
    pub node_full: bool,
}

/// What Berth stores on a VolumeAttachment, so that a detach needs no other object.
///
/// This is a stored format: fields may be added with a default, never renamed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub handle: VolumeHandle,
    pub machine: MachineId,
    /// The stock annotation at the time of writing. Once that differs, the stock attacher has
    /// acted since, and `machine` is out of date.
    pub node_id: NodeId,
    /// Unix times of recent repairs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repair_held: bool,
    /// Not empty while the node may have a mount whose disk vanished or moved: the pods that had it
    /// then, and `boot:` with the node's boot ID.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub restart_pods: BTreeSet<Uid>,
    /// Unix time until which an earlier attach, whose outcome is unknown, may still take effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settles_at: Option<u64>,
    /// The node's boot when the disk was attached. A later one may be another machine's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<BootId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodRef {
    pub name: NamespacedName,
    pub uid: Uid,
}
