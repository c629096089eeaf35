//! VMs, disks and what joins them.

use std::{collections::BTreeSet, time::Instant};

use serde_json::Value;

use super::{
    error::Error,
    key::{Key, last_segment},
    spec::{DiskSettings, DiskSpec, Oddity, OperationFailure, Placement, PowerState, VmKind},
};
use crate::{Disk, Machine};

pub(super) const LUNS: u8 = 64;

pub(super) struct Vm {
    pub(super) machine: Machine,
    pub(super) id: String,
    pub(super) placement: Placement,
    /// Tells this VM from an earlier one with the same id.
    pub(super) serial: u64,
    pub(super) slots: usize,
    pub(super) power: PowerState,
    pub(super) has_ephemeral_os_disk: bool,
    pub(super) revision: u64,
    pub(super) entries: Vec<Entry>,
    /// The writable members that have nothing to do with disks.
    pub(super) other_fields: Value,
    pub(super) operation: Option<u64>,
    pub(super) troubles: Troubles,
}

#[derive(Default)]
pub(super) struct Troubles {
    /// The last operation broke down. The next one that does not clears this.
    pub(super) failed: bool,
    pub(super) deleting: bool,
    pub(super) oddity: Option<Oddity>,
    pub(super) next_failure: Option<OperationFailure>,
    /// A disk, and perhaps a LUN, that another writer attaches just ahead of the next update.
    pub(super) rival_attach: Option<(Disk, Option<u8>)>,
}

impl Vm {
    pub(super) fn name(&self) -> String {
        let last = last_segment(&self.id);
        match self.placement.kind {
            VmKind::Uniform => format!("{}_{last}", self.placement.scale_set),
            VmKind::Standalone | VmKind::Flexible => last.to_owned(),
        }
    }

    pub(super) fn etag(&self) -> String {
        format!("\"{}\"", self.revision)
    }

    pub(super) fn entry(&self, disk: &Key) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.disk == *disk)
    }

    pub(super) fn provisioning_state(&self) -> &'static str {
        if self.troubles.deleting {
            "Deleting"
        } else if self.operation.is_some() {
            "Updating"
        } else if self.troubles.failed || self.entries.iter().any(Entry::is_leftover) {
            "Failed"
        } else {
            "Succeeded"
        }
    }
}

/// One of a VM's `dataDisks`.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) disk: Key,
    /// The disk's id as its writer spelled it, which is how ARM repeats it.
    pub(super) spelling: String,
    pub(super) lun: u8,
    pub(super) settings: DiskSettings,
    pub(super) link: Link,
    pub(super) leaving: Option<Departure>,
}

impl Entry {
    pub(super) fn is_leftover(&self) -> bool {
        self.link == Link::Failed
    }

    pub(super) fn guest_sees_it(&self) -> bool {
        self.link == Link::Attached
    }
}

/// What stands behind an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Attaching,
    Attached,
    /// Nothing: the VM lists the disk, but does not hold it.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Departure {
    Graceful,
    Forced,
}

pub(super) struct ManagedDisk {
    pub(super) id: String,
    pub(super) spec: DiskSpec,
    /// The VMs that have an entry for it.
    pub(super) listed_on: BTreeSet<Key>,
    pub(super) boots: Option<Key>,
    /// The id of a deleted VM that `managedBy` may still name, and when it was deleted.
    pub(super) orphaned_by: Option<(String, Instant)>,
    pub(super) forbidden: bool,
    pub(super) unfindable: bool,
    /// The answer to every attach.
    pub(super) refusal: Option<Error>,
    pub(super) busy: bool,
}

impl ManagedDisk {
    pub(super) fn new(id: String, spec: DiskSpec) -> Self {
        Self {
            id,
            spec,
            listed_on: BTreeSet::new(),
            boots: None,
            orphaned_by: None,
            forbidden: false,
            unfindable: false,
            refusal: None,
            busy: false,
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.spec.max_shares > 1
    }
}
