//! What the reconciler asks of a cloud and what it hears back, in terms that fit every cloud.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Attributes, Device, DiskId, DriverName, MachineId, NodeId, ProviderId, VolumeHandle,
};

/// How one cloud writes its identifiers and paces its operations. Pure: no method does I/O.
pub trait Dialect: fmt::Debug + Send + Sync {
    /// The CSI driver whose volumes this cloud holds.
    fn driver(&self) -> DriverName;

    /// Parses a volume handle, which is untrusted.
    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved>;

    /// Completes the ID of a handle that leaves its account or zone to the machine.
    /// A provider is only asked about complete IDs.
    fn disk_on(&self, disk: &DiskId, _machine: &MachineId) -> DiskId {
        disk.clone()
    }

    /// The machine behind a node.
    fn machine(&self, node: &NodeId, provider: Option<&ProviderId>) -> Result<MachineId, Unserved>;

    /// The machine behind a node that lacks this cloud's driver. `None` for another cloud's node.
    fn machine_of(&self, _provider: &ProviderId) -> Option<MachineId> {
        None
    }

    /// Parses a [`MachineId`] read back from an annotation, which is untrusted.
    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved>;

    /// The account that a machine lives in, for a provider that reaches several.
    /// "Not found" is believed only in an account where another machine was found.
    fn account<'a>(&self, _machine: &'a MachineId) -> &'a str {
        ""
    }

    /// Whether a machine's ID tells its account. If not, other machines vouch for nothing, and
    /// "not found" is believed only of a machine that was once found.
    fn names_account(&self, _machine: &MachineId) -> bool {
        true
    }

    /// For a node whose machine [`Self::machine`] cannot tell: the ID of no real machine, in the
    /// disk's account, from which a provider can be asked who holds the disk.
    fn stand_in_machine(&self, _disk: &DiskId, _node: &NodeId) -> Option<MachineId> {
        None
    }

    /// Whether the driver would attach a volume with this access to several machines at once.
    fn shares(&self, access: VolumeAccess) -> bool {
        access.read_write_many || access.read_only_many
    }

    /// The key of `attachmentMetadata` in which the node plugin looks for the device, if it does.
    fn device_key(&self) -> Option<&'static str>;

    /// The one device at which a node plugin that reads no key looks for this disk.
    fn fixed_device(&self, _disk: &DiskId) -> Option<Device> {
        None
    }

    /// What the node plugin needs in `attachmentMetadata` besides the device.
    fn publish_context(&self, _attributes: &Attributes) -> Attributes {
        Attributes::new()
    }

    /// Whether the volume allows an attach that takes it from its holder, and the cloud then cuts
    /// that holder off.
    fn can_take_over(&self, _disk: &DiskId, _attributes: &Attributes) -> bool {
        false
    }

    fn pacing(&self) -> Pacing;

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }
}

/// What a provider can do. A cloud's can do it all, which is the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// If not, its VolumeAttachments are only marked as attached.
    pub attaches: bool,
    /// It lists the disks of each machine, so they can be verified.
    pub lists: bool,
    /// It reads a machine's power, and its word on where a disk is counts as proof. If not, only an
    /// attach shows that a disk is there, with its publish context, and only a detach that it is not.
    pub knows_machines: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { attaches: true, lists: true, knows_machines: true }
    }
}

/// How a PersistentVolume may be used: its access modes, volume mode and `readOnly`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct VolumeAccess {
    /// ReadWriteOnce or ReadWriteOncePod.
    pub read_write_once: bool,
    /// ReadWriteOncePod.
    pub single_pod: bool,
    pub read_write_many: bool,
    pub read_only_many: bool,
    pub block: bool,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pacing {
    /// How long an operation whose outcome is unknown may still take effect.
    pub settling_time: Duration,
    /// How far back in time a read may go.
    pub read_lag: Duration,
    pub batching: Batching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Each [`Batch`] holds one disk, and a machine may have many in flight.
    PerDisk,
    /// A machine has one [`Batch`] in flight; the next carries all the work that waited for it.
    PerMachine,
}

/// An identifier that a provider does not serve. The text names the form and the cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Unserved(pub String);

/// Work for one machine. No disk appears twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    pub machine: MachineId,
    pub attach: Vec<Attach>,
    pub detach: Vec<Detach>,
    /// Devices that Kubernetes shows for this machine. Each may go only to the disk that asks for
    /// it in [`Attach::former_device`], even if the cloud says that it is free.
    pub reserved: BTreeSet<Device>,
    /// The highest priority among the pods that wait for this work. Work that has failed before
    /// counts as [`Self::RETRY_PRIORITY`].
    pub priority: i32,
}

impl Batch {
    /// Below that of every pod, so that first attempts go before retries.
    pub const RETRY_PRIORITY: i32 = i32::MIN;

    pub fn disks(&self) -> impl Iterator<Item = &DiskId> {
        let attached = self.attach.iter().map(|attach| &attach.disk);
        attached.chain(self.detach.iter().map(|detach| &detach.disk))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attach {
    pub disk: DiskId,
    /// The ID before [`Dialect::disk_on`] completed it. If it fits another disk too, the attach
    /// must be refused: the volume's data may be on that one.
    pub named_disk: DiskId,
    pub attributes: Arc<Attributes>,
    pub read_only: bool,
    /// Whether other machines may hold the disk too. If not, a holder means
    /// [`Outcome::HeldElsewhere`] even where the cloud would allow the attach.
    pub shared: bool,
    /// A device that this disk may have even if it is reserved: where it was before it was lost, or
    /// its fixed device. No other VolumeAttachment shows it.
    pub former_device: Option<Device>,
    /// Holders that a person has forced off the disk, and that fail to detach. The attach may take
    /// it from these and from no other. Empty unless [`Dialect::can_take_over`].
    pub take_from: Vec<MachineId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Detach {
    pub disk: DiskId,
    /// Send the cloud's own force option.
    pub force: bool,
    /// The disk may be mounted. Read the power state after any queueing, just before the call,
    /// and answer [`Outcome::NotStopped`] unless it is [`Power::Stopped`].
    pub only_if_stopped: bool,
}

/// How the work on one disk ended.
///
/// Every class but `Unknown` promises that nothing sent for this disk can still take effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The operation has ended and the cloud shows the disk at this device.
    Attached(Device),
    /// The cloud shows that the disk is not on the machine.
    Detached,
    /// Other machines hold the disk. The list is empty if the cloud would not say which.
    HeldElsewhere(Vec<MachineId>),
    NodeFull,
    /// The machine was not found, and nothing else shows where the disk is.
    MachineGone,
    /// The disk was not found, and nothing else shows that it is off the machine.
    VolumeGone,
    /// See [`Detach::only_if_stopped`].
    NotStopped,
    Throttled {
        retry_after: Option<Duration>,
    },
    /// Not done, and nothing is learnt about where the disk is.
    Refused(Failure),
    /// The change may have happened, or may yet happen.
    Unknown(Failure),
}

/// An outcome, with the cloud's own message where the outcome has no room for one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExplainedOutcome {
    pub outcome: Outcome,
    /// Shown beside [`Outcome::NodeFull`], as it names the limit that was reached, and for
    /// [`Outcome::VolumeGone`], as it names what was not found.
    pub message: Option<Failure>,
    /// The whole `attachmentMetadata`, from a provider that does not know machines.
    pub publish_context: Option<Attributes>,
    /// From such a provider, only this shows that a failure has changed nothing.
    pub is_unsent: bool,
}

impl ExplainedOutcome {
    pub fn node_full(message: Failure) -> Self {
        Self { message: Some(message), ..Outcome::NodeFull.into() }
    }

    pub fn volume_gone(message: Failure) -> Self {
        Self { message: Some(message), ..Outcome::VolumeGone.into() }
    }

    pub fn unsent(outcome: Outcome) -> Self {
        Self { is_unsent: true, ..outcome.into() }
    }

    pub fn published(device: Device, context: Attributes) -> Self {
        Self { publish_context: Some(context), ..Outcome::Attached(device).into() }
    }
}

impl From<Outcome> for ExplainedOutcome {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, message: None, publish_context: None, is_unsent: false }
    }
}

/// Why a call failed, for people. It holds no secret, and nothing that differs between two
/// attempts that failed alike, since each new text is a write to the API server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub Arc<str>);

impl Failure {
    pub fn new(text: impl fmt::Display) -> Self {
        Self(text.to_string().into())
    }
}

/// The answer to a read about one machine or disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reading<T> {
    Found(T),
    /// A complete answer did not hold it. That may also mean the wrong account or region.
    NotFound,
    Unknown(Failure),
}

impl<T> Reading<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Reading<U> {
        match self {
            Self::Found(value) => Reading::Found(convert(value)),
            Self::NotFound => Reading::NotFound,
            Self::Unknown(failure) => Reading::Unknown(failure),
        }
    }
}

/// A data disk in a machine's list. Boot disks are never listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub disk: DiskId,
    pub device: Device,
    /// False while the disk is arriving or leaving, or the cloud cannot vouch for it.
    pub settled: bool,
}

/// Where a disk is, seen from the machine that was asked about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// A data disk of that machine, with no operation under way.
    Here(Device),
    /// Arriving at or leaving that machine.
    Changing,
    /// Not on that machine. These others hold it; none, if it is free.
    Elsewhere(Vec<MachineId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Running,
    /// Starting or stopping, or the cloud gives no state.
    Changing,
    /// Looks stopped, but may wake with its file systems mounted.
    Hibernated,
    /// Powered off or terminated.
    Stopped,
}
