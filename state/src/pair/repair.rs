//! The repair of a disk that somebody else removed or moved.

use super::Inherited;
use crate::model::Device;

#[derive(Clone, Default, Hash)]
pub(crate) struct Repair {
    /// Where the disk was. That device stays reserved until the repair is complete.
    former_device: Option<Device>,
    /// The disk is missing, and the limit on repairs has yet to allow its attach.
    is_held: bool,
    /// The Unix times of recent repairs, for the record.
    times: Box<[u64]>,
}

impl Repair {
    pub(crate) fn former_device(&self) -> Option<&Device> {
        self.former_device.as_ref()
    }

    pub(crate) fn is_held(&self) -> bool {
        self.is_held
    }

    pub(crate) fn times(&self) -> &[u64] {
        &self.times
    }

    pub(crate) fn on_displaced(&mut self, from: Device) {
        self.former_device = Some(from);
    }

    pub(crate) fn hold(&mut self) {
        self.is_held = true;
    }

    pub(crate) fn on_allowed(&mut self, times: Vec<u64>) {
        (self.is_held, self.times) = (false, times.into());
    }

    pub(super) fn on_found(&mut self) {
        self.is_held = false;
    }

    pub(super) fn on_complete(&mut self) {
        self.former_device = None;
    }

    pub(super) fn on_takeover(&mut self, found: &Inherited) {
        let Some((_, attachment)) = &found.attachment else { return };
        let is_clean = attachment.status.is_cleanly_attached();
        if attachment.was_taken_up() && !is_clean {
            // Rule 4: while `attached` is true, kubelet goes to a fixed device.
            let fixed = found.fixed_device.clone().filter(|_| attachment.status.attached);
            self.former_device = found.published_device.clone().or(fixed);
        }
        if let Some(record) = &found.record {
            (self.is_held, self.times) =
                (record.repair_held && !is_clean, record.repairs.as_slice().into());
        }
    }
}
