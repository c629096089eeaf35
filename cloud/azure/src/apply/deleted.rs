//! Entries for disks that were deleted. Azure refuses a VM's updates for as long as it lists one.
//!
//! Removing the entry of a disk that does exist would detach it. So an update must have been refused
//! for a missing disk, the VM must not say that it holds the disk, and a read of the disk, made after
//! that of the VM, must not find it.

use std::collections::BTreeSet;

use berth_provider::Rank;
use berth_state::DiskId;
use futures::future::join_all;

use super::change::{Action, Change};
use super::plan::{Plan, Purpose};
use crate::arm::{Arm, Rejection};
use crate::id::DiskPath;
use crate::model::{DataDisk, Provisioning, Vm};

/// The listed disks that Azure has called missing during one batch.
#[derive(Default)]
pub(super) struct Suspects {
    named: BTreeSet<DiskId>,
    /// Reads confirmed none of them.
    are_cleared: bool,
}

impl Suspects {
    /// Whether the rejection calls a listed disk missing, for the first time.
    pub(super) fn learn_from(&mut self, rejection: &Rejection, vm: &Vm) -> bool {
        let before = self.named.len();
        if rejection.misses_something() {
            let listed = vm.data_disks.iter().filter_map(|entry| entry.disk.as_ref());
            self.named.extend(listed.filter(|disk| rejection.names(disk)).cloned());
        }
        let is_news = self.named.len() > before;
        self.are_cleared &= !is_news;
        is_news
    }

    pub(super) fn may_block(&self, vm: &Vm) -> bool {
        !self.are_cleared && vm.is_idle() && self.named.iter().any(|disk| vm.entry(disk).is_some())
    }

    /// The update that removes those that are really gone, if any is.
    pub(super) async fn removal(&mut self, arm: &Arm, vm: &Vm, rank: Rank) -> Option<Plan> {
        let suspects = vm.data_disks.iter().filter_map(|entry| self.suspect(entry));
        let reads = suspects.map(async |disk| {
            let is_gone = matches!(arm.disk(&disk, rank).await, Ok(None));
            is_gone.then_some(Change { disk, action: Action::Remove })
        });
        let changes: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
        self.are_cleared = changes.is_empty();
        (!self.are_cleared).then_some(Plan {
            purpose: Purpose::Remove,
            carried: Vec::new(),
            changes,
        })
    }

    /// Azure names one disk at a time, so every other whose attach has failed is read too.
    fn suspect(&self, entry: &DataDisk) -> Option<DiskPath> {
        let disk = entry.disk.as_ref().filter(|disk| match entry.provisioning {
            Some(provisioning) => provisioning == Provisioning::Failed,
            None => self.named.contains(*disk),
        })?;
        DiskPath::parse(disk.as_str())
    }
}
