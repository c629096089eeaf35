//! Resource ids, which ARM compares without case.

use std::{borrow::Borrow, fmt};

use crate::{Disk, Machine};

/// A resource id in lower case.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key(String);

impl Key {
    pub(super) fn new(id: &str) -> Self {
        Self(id.to_ascii_lowercase())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn subscription(&self) -> &str {
        self.first_segments(2)
    }

    /// The id of the resource group, if this lies in one.
    pub(super) fn group(&self) -> Option<&str> {
        Some(self.first_segments(4)).filter(|group| group.contains("/resourcegroups/"))
    }

    /// The id of the uniform scale set, if this lies in one.
    pub(super) fn scale_set(&self) -> Option<&str> {
        Some(self.first_segments(8)).filter(|set| set.contains("/virtualmachinescalesets/"))
    }

    fn first_segments(&self, count: usize) -> &str {
        let end = self.0.match_indices('/').nth(count);
        end.map_or(&self.0, |(end, _)| &self.0[..end])
    }
}

impl From<&Machine> for Key {
    fn from(machine: &Machine) -> Self {
        Self::new(machine.provider_id.trim_start_matches("azure://"))
    }
}

impl From<&Disk> for Key {
    fn from(disk: &Disk) -> Self {
        Self::new(&disk.handle)
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What the id of every Compute resource in a group begins with.
pub(super) fn compute_path(subscription: &str, group: &str) -> String {
    format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute")
}

pub(super) fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// The same id with its resource group in another case.
pub(super) fn respell_group(id: &str, respell: fn(&str) -> String) -> String {
    let mut segments: Vec<_> = id.split('/').map(str::to_owned).collect();
    if let Some(group) = segments.get_mut(4) {
        *group = respell(group);
    }
    segments.join("/")
}

/// Follows from the VM's id, so it can be named after the VM is gone.
pub(super) fn boot_disk_id(vm: &Key) -> String {
    let group = vm.group().unwrap_or_default();
    let group = compute_path(last_segment(vm.subscription()), last_segment(group));
    let name = last_segment(vm.as_str());
    match vm.scale_set().map(last_segment) {
        Some(scale_set) => format!("{group}/disks/{scale_set}_{name}_OsDisk"),
        None => format!("{group}/disks/{name}_OsDisk"),
    }
}

pub(super) fn guid(serial: u64) -> String {
    format!("00000000-0000-4000-8000-{serial:012x}")
}

/// The inverse of [`guid`].
pub(super) fn serial_of(guid: &str) -> Option<u64> {
    u64::from_str_radix(guid.rsplit('-').next()?, 16).ok()
}
