//! What verification suspects about the disk, until a fresh read decides.

use crate::model::Time;

#[derive(Clone, Default, Hash)]
pub(crate) struct Check {
    is_suspect: bool,
    next_read: Time,
    /// Another disk sits at the device that the VolumeAttachment shows.
    is_device_taken: bool,
    /// When the first of the verifications that have missed the disk began.
    missing_since: Option<Time>,
}

/// Rule 7: how a read stands to the last call about the disk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadAge {
    /// A call was under way after it began, so it tells nothing.
    Overtaken,
    /// It may show the time before the call. It can agree, and cannot contradict.
    MayBeOld,
    Current,
}

impl Check {
    pub(crate) fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub(crate) fn next_read(&self) -> Time {
        self.next_read
    }

    pub(crate) fn is_device_taken(&self) -> bool {
        self.is_device_taken
    }

    pub(crate) fn missing_since(&self) -> Option<Time> {
        self.missing_since
    }

    pub(crate) fn suspect(&mut self) {
        self.is_suspect = true;
    }

    /// A verification that began at `started` has listed the machine's disks.
    pub(crate) fn on_listing(&mut self, is_missing: bool, is_device_taken: bool, started: Time) {
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or(started));
        self.is_device_taken = is_device_taken;
    }

    /// After a read that failed, the next verification raises the suspicion again.
    pub(crate) fn on_read(&mut self, ends_suspicion: bool, next_read: Time) {
        self.is_suspect &= !ends_suspicion;
        self.next_read = next_read;
    }

    pub(super) fn on_found(&mut self) {
        (self.is_device_taken, self.missing_since) = (false, None);
    }

    pub(super) fn on_device_released(&mut self) {
        self.is_device_taken = false;
    }
}
