//! What Berth knows of one volume on one node, beyond what the API objects say.
//!
//! Each part owns its facts, and changes them only through its own methods. [`Pairs::update`] is
//! how the engine calls those, and checks the invariants afterwards.

mod check;
mod cloud;
mod mount;
mod repair;
mod table;
mod transitions;
mod work;
mod write;

use std::sync::Arc;

pub(crate) use self::check::ReadAge;
pub(crate) use self::cloud::DiskState;
pub(crate) use self::mount::Timeout;
pub(crate) use self::table::Pairs;
pub(crate) use self::work::{Blocker, Entry, Goal, Task};
use self::{
    check::Check, cloud::CloudState, mount::Mount, repair::Repair, work::Work, write::ApiWrite,
};
use crate::machine::Binding;
use crate::model::{
    Attachment, AttachmentName, BootId, Device, DiskId, DriverName, MachineId, PvName, Record,
    Source, Time, Uid, Volume,
};
use crate::node::KubeletRun;

/// There is one for every attached volume, so what is large and seldom set is boxed.
#[derive(Clone, Hash)]
pub(crate) struct Pair {
    volume: Arc<Volume>,
    source: Option<Source>,
    named_disk: DiskId,
    disk: DiskId,
    attachment: Option<AttachmentName>,
    binding: Option<Binding>,

    pub cloud: CloudState,
    pub check: Check,
    pub write: ApiWrite,
    pub mount: Mount,
    pub repair: Repair,
    pub work: Work,
}

/// What the API objects say of a pair that another process has worked on.
pub(crate) struct Inherited {
    pub attachment: Option<(Uid, Attachment)>,
    /// Berth's record on it, if that is valid.
    pub record: Option<Record>,
    /// Another volume's record has replaced this one's.
    pub is_record_lost: bool,
    pub published_device: Option<Device>,
    pub fixed_device: Option<Device>,
    /// Nothing but the entry in `volumesAttached` says that the disk is attached.
    pub is_only_listed: bool,
    /// The other process may have asked to delete the VolumeAttachment, or to drop its finalizer.
    pub may_be_removed: bool,
    /// Until then, the other process's last cloud call may still take effect (rule 5).
    pub calls_end_at: Time,
    pub boot: Option<BootId>,
    pub reporter: Option<KubeletRun>,
}

impl Pair {
    pub(crate) fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    pub(crate) fn driver(&self) -> Option<&DriverName> {
        self.volume.driver()
    }

    pub(crate) fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    pub(crate) fn pv(&self) -> Option<&PvName> {
        self.source.as_ref()?.pv()
    }

    /// The name that people know it by.
    pub(crate) fn title(&self) -> String {
        self.pv().map_or_else(|| self.volume.name.to_string(), PvName::to_string)
    }

    /// The ID that the handle gives, which may leave the account or zone open.
    pub(crate) fn named_disk(&self) -> &DiskId {
        &self.named_disk
    }

    /// The ID as the bound machine completes it.
    pub(crate) fn disk(&self) -> &DiskId {
        &self.disk
    }

    /// Both IDs, if they differ. Pairs that share either have the same disk.
    pub(crate) fn disk_ids(&self) -> impl Iterator<Item = &DiskId> {
        [&self.named_disk].into_iter().chain((self.disk != self.named_disk).then_some(&self.disk))
    }

    /// `None` for the kinds of volume that have no VolumeAttachment.
    pub(crate) fn attachment_name(&self) -> Option<&AttachmentName> {
        self.attachment.as_ref()
    }

    /// The machine that the disk is, or will be, attached to (rule 1).
    pub(crate) fn binding(&self) -> Option<&Binding> {
        self.binding.as_ref()
    }

    pub(crate) fn machine(&self) -> Option<&MachineId> {
        self.binding.as_ref().map(|binding| &binding.machine)
    }

    /// Whether the machine has, or may soon have, the disk.
    pub(crate) fn may_hold(&self) -> bool {
        *self.cloud.disk() != DiskState::Absent || self.cloud.call().is_some()
    }

    pub(crate) fn set_source(&mut self, volume: Arc<Volume>, source: Option<Source>) {
        (self.volume, self.source) = (volume, source);
    }

    fn assert_invariants(&self) {
        debug_assert!(self.disk == self.named_disk || self.binding.is_some());
        debug_assert_eq!(self.attachment.is_some(), self.volume.csi.is_some());
        if self.attachment.is_none() {
            debug_assert!(self.write.uid().is_none() && self.write.is_idle());
            debug_assert!(self.cloud.call().is_none() && self.cloud.device().is_none());
        }
        self.write.assert_invariants();
        self.mount.assert_invariants();
        self.work.assert_invariants();
    }
}
