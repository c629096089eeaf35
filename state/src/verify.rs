//! Compares where a disk should be with what the cloud shows. The controller and the commands both
//! use this, and each decides for itself which reads are recent enough.

use crate::model::{Device, DiskId, Drift, Location, Slot};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The disk is on the machine at this device, which is the expected one if there is any.
    Attached(Device),
    /// The disk is arriving or leaving. This confirms nothing and contradicts nothing.
    Changing,
    Differs(Drift),
}

/// Compares with a machine's list of disks. A difference only raises a suspicion, which
/// [`compare_location`] must confirm.
pub fn compare_listing(disk: &DiskId, expected: Option<&Device>, slots: &[Slot]) -> Finding {
    let Some(slot) = slots.iter().find(|slot| slot.disk == *disk) else {
        return Finding::Differs(Drift::NotAttached);
    };
    match compare_device(expected, &slot.device) {
        Finding::Attached(_) if !slot.settled => Finding::Changing,
        finding => finding,
    }
}

/// Compares with a fresh read of the disk.
pub fn compare_location(expected: Option<&Device>, location: &Location) -> Finding {
    match location {
        Location::Here(device) => compare_device(expected, device),
        Location::Changing => Finding::Changing,
        Location::Elsewhere(_) => Finding::Differs(Drift::NotAttached),
    }
}

fn compare_device(expected: Option<&Device>, actual: &Device) -> Finding {
    match expected.filter(|expected| *expected != actual).cloned() {
        Some(published) => Finding::Differs(Drift::Moved { published, actual: actual.clone() }),
        None => Finding::Attached(actual.clone()),
    }
}
