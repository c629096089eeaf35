//! What Berth knows of one volume on one node, beyond what the API objects say.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::time::Retry;
use crate::*;

/// There is one for every attached volume, so what is large and seldom set is boxed.
pub(crate) struct Pair {
    pub volume: Arc<Volume>,
    pub source: Option<Source>,
    /// The provider's ID for the handle, or else the unique name.
    pub named_disk: DiskId,
    /// The same, completed by the bound machine. Pairs that share either ID exclude each other.
    pub disk: DiskId,
    /// `None` for volumes that have no VolumeAttachment.
    pub attachment: Option<AttachmentName>,
    /// The VolumeAttachment that the beliefs below are about.
    pub attachment_uid: Option<Uid>,
    pub listing: Listing,
    /// Found in `volumesAttached` without a VolumeAttachment, and not yet contradicted.
    pub known_from_entry: bool,

    pub request: Option<Box<Pending>>,
    pub request_retry: Retry,
    pub request_failure: Option<Failure>,
    /// A request failed, so the VolumeAttachment must be read before anything is built on it.
    pub stale: bool,
    /// A create was sent, and may have made a VolumeAttachment that is not yet seen.
    pub creating: bool,
    /// Until then, a request to delete it, or to drop its finalizer, may still take effect.
    pub removal_may_land_until: Time,
    /// Rule 4: devices that a status write may have published unseen, or may until then.
    /// Set with no device for a write that records the machine on which the disk dangles.
    pub offered: Option<(BTreeSet<Device>, Time)>,

    /// The machine that the disk is, or will be, attached to (rule 1).
    pub binding: Option<Binding>,
    /// A binding that is being stored, and where the disk stands with regard to it.
    pub next_binding: Option<(MachineId, Presence)>,
    pub presence: Presence,
    pub operation: Option<Direction>,
    pub setback: Option<Box<Setback>>,
    /// Rule 5: until then, an operation whose end nobody saw may still take effect.
    pub attach_may_land_until: Time,
    pub detach_may_land_until: Time,
    /// For the record: the disk arrived while an earlier attach could still land.
    pub settles_at: Option<u64>,
    /// Rule 7: when the last operation ended.
    pub changed_at: Time,

    /// A verification disagreed; a fresh read will decide.
    pub suspect: bool,
    pub locate_after: Time,
    /// Another disk sits at the device that the VolumeAttachment shows.
    pub device_taken: bool,
    pub former_device: Option<Device>,
    pub repair_due: bool,
    pub repairs: Vec<u64>,
    /// When the first of the verifications that have missed the disk began.
    pub missing_since: Option<Time>,

    /// The Node whose `volumesInUse` speaks for this attachment.
    pub witness: Option<Witness>,
    /// The node's boot when the disk was attached, or first seen.
    pub boot: Option<BootId>,
    /// When the VolumeAttachment was first seen with a deletion timestamp.
    pub deleting_since: Option<Time>,
    pub unwanted_since: Option<Time>,
    pub timeout: Timeout,
    /// Rule 2 was met, and kubelet has had no way to mount since.
    pub unmounted: bool,

    pub progress: Progress,
}

/// One run of kubelet under one Node. Any other may be on another machine, or have yet to report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Witness {
    pub node: Uid,
    pub boot: Option<BootId>,
}

impl Witness {
    pub(crate) fn of(uid: &Uid, node: &Node) -> Self {
        Self { node: uid.clone(), boot: node.boot_id.clone() }
    }
}

/// What a pair needs of its node's `volumesAttached`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Show,
    Hide,
    Leave,
}

/// A request about the VolumeAttachment that is in flight.
pub(crate) struct Pending {
    /// What the cache held when it was sent.
    pub about: Option<Revision>,
    pub is_read: bool,
    pub sent: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    pub machine: MachineId,
    pub node_id: NodeId,
}

/// Whether the disk is on the bound machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Absent,
    /// Counts as attached (rule 1).
    Unknown,
    /// An inherited VolumeAttachment says so.
    Reported(Device),
    /// The cloud says so.
    Present(Device),
}

impl Presence {
    pub(crate) fn device(&self) -> Option<&Device> {
        match self {
            Self::Reported(device) | Self::Present(device) => Some(device),
            Self::Absent | Self::Unknown => None,
        }
    }
}

/// The last cloud operation did not succeed.
pub(crate) struct Setback {
    pub direction: Direction,
    pub cause: Wait,
    /// The cloud's own words, where the cause has no room for them.
    pub message: Option<Failure>,
    pub retry: Retry,
    /// A call that was only throttled, or had to wait for a holder, has not been tried yet.
    pub was_tried: bool,
}

impl Setback {
    pub(crate) fn makes_a_retry(&self, direction: Direction) -> bool {
        self.direction == direction && self.was_tried
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timeout {
    NotDue,
    /// Due, but too many nodes were forced of late.
    CappedUntil(Time),
    Granted,
}

/// How the pair's current piece of work is going, for events and metrics.
#[derive(Default)]
pub(crate) struct Progress {
    pub work: Option<(Direction, Time)>,
    pub wait: Option<(Wait, Time)>,
    pub told: Told,
    /// Whether this work has changed anything, and so is worth an event when it ends.
    pub acted: bool,
    pub forced: Option<Force>,
    /// In `attacher` mode: since when no pod has wanted it.
    pub abandoned_since: Option<Time>,
}

/// Keeps events from flooding: each kind is sent once, and again before it would expire.
#[derive(Default)]
pub(crate) struct Told(Vec<(&'static str, Time)>);

impl Told {
    const REMIND_AFTER: Duration = Duration::from_secs(30 * 60);

    /// Whether to tell now, and when to ask again.
    pub(crate) fn due(&mut self, kind: &'static str, now: Time) -> (bool, Time) {
        self.0.retain(|(_, at)| now < *at + Self::REMIND_AFTER);
        match self.0.iter().find(|(told, _)| *told == kind) {
            Some((_, at)) => (false, *at + Self::REMIND_AFTER),
            None => {
                self.0.push((kind, now));
                (true, now + Self::REMIND_AFTER)
            }
        }
    }

    pub(crate) fn forget(&mut self, kind: &'static str) {
        self.0.retain(|(told, _)| *told != kind);
    }

    pub(crate) fn forget_all_but(&mut self, kind: &'static str) {
        self.0.retain(|(told, _)| *told == kind);
    }
}

impl Pair {
    pub(crate) fn new(volume: Arc<Volume>, disk: DiskId, node: &NodeName) -> Self {
        Self {
            attachment: volume
                .csi
                .as_ref()
                .map(|csi| AttachmentName::of(&csi.handle, &csi.driver, node)),
            volume,
            source: None,
            named_disk: disk.clone(),
            disk,
            attachment_uid: None,
            listing: Listing::Leave,
            known_from_entry: false,
            request: None,
            request_retry: Retry::default(),
            request_failure: None,
            stale: false,
            creating: false,
            removal_may_land_until: Time::EPOCH,
            offered: None,
            binding: None,
            next_binding: None,
            presence: Presence::Absent,
            operation: None,
            setback: None,
            attach_may_land_until: Time::EPOCH,
            detach_may_land_until: Time::EPOCH,
            settles_at: None,
            changed_at: Time::EPOCH,
            suspect: false,
            locate_after: Time::EPOCH,
            device_taken: false,
            former_device: None,
            repair_due: false,
            repairs: Vec::new(),
            missing_since: None,
            witness: None,
            boot: None,
            deleting_since: None,
            unwanted_since: None,
            timeout: Timeout::NotDue,
            unmounted: false,
            progress: Progress::default(),
        }
    }

    /// The ID that the handle gives, and the complete one if that differs.
    pub(crate) fn disk_ids(&self) -> impl Iterator<Item = &DiskId> {
        [&self.named_disk].into_iter().chain((self.disk != self.named_disk).then_some(&self.disk))
    }

    pub(crate) fn machine(&self) -> Option<&MachineId> {
        self.binding.as_ref().map(|binding| &binding.machine)
    }

    pub(crate) fn pv(&self) -> Option<&PvName> {
        self.source.as_ref()?.pv()
    }

    /// Whether the machine has, or may soon have, the disk.
    pub(crate) fn may_hold(&self) -> bool {
        self.presence != Presence::Absent || self.operation.is_some()
    }

    pub(crate) fn offered_devices(&self) -> impl Iterator<Item = &Device> {
        self.offered.iter().flat_map(|(devices, _)| devices)
    }

    /// A write that failed may have queued until `now`, so its lifetime counts from then.
    pub(crate) fn prolong_write(&mut self, sent: Time, now: Time) {
        let offered_until = self.offered.as_mut().map(|(_, until)| until);
        for until in offered_until.into_iter().chain([&mut self.removal_may_land_until]) {
            if *until == sent + WRITE_LIFETIME {
                *until = now + WRITE_LIFETIME;
            }
        }
    }

    pub(crate) fn settled_at(&self) -> Time {
        self.attach_may_land_until.max(self.detach_may_land_until)
    }

    /// Rule 7: only a read that starts from then on may contradict what is believed.
    pub(crate) fn reads_count_from(&self, pacing: Pacing) -> Time {
        self.changed_at.max(self.settled_at()) + pacing.read_lag
    }

    /// The wait as people should read it: a full node with the cloud's word on which limit it is.
    pub(crate) fn in_full(&self, wait: Wait) -> Wait {
        match self.setback.as_ref().and_then(|last| last.message.as_ref()) {
            Some(message) if wait == Wait::NodeFull => {
                Wait::Refused(Failure::new(format!("{wait}: {message}")))
            }
            _ => wait,
        }
    }

    /// The name that people know it by.
    pub(crate) fn title(&self) -> String {
        self.pv().map_or_else(|| self.volume.name.to_string(), PvName::to_string)
    }
}
