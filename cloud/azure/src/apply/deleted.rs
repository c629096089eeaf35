//! Entries for disks that were deleted. Azure refuses a VM's updates for as long as it lists one.
//!
//! Removing the entry of a disk that does exist would detach it. So an update must have been refused
//! for a missing disk, neither the VM nor Kubernetes may say that the disk is attached, and a read of
//! the disk, made after that of the VM, must not find it.

use std::collections::BTreeSet;

use berth_provider::Rank;
use berth_state::{Batch, DiskId};
use futures::future::join_all;

use super::change::{Action, Change};
use super::plan::{Plan, Purpose};
use super::task::Task;
use crate::arm::{Arm, Rejection};
use crate::id::DiskPath;
use crate::model::{DataDisk, Lun, Provisioning, Vm};

/// The disks in the VM's list that Azure has reported as missing during one batch.
#[derive(Default)]
pub(super) struct Suspects {
    named: BTreeSet<DiskId>,
    /// None of them may be removed, so the work goes on until Azure names another.
    are_cleared: bool,
}

impl Suspects {
    /// Whether the rejection is the first to report some listed disk as missing.
    pub(super) fn learn_from(&mut self, rejection: &Rejection, vm: &Vm) -> bool {
        let before = self.named.len();
        if rejection.misses_something() {
            let listed = vm.data_disks.iter().filter_map(|entry| entry.disk.as_ref());
            self.named.extend(listed.filter(|disk| rejection.names(disk)).cloned());
        }
        let is_new_disk = self.named.len() > before;
        self.are_cleared &= !is_new_disk;
        is_new_disk
    }

    pub(super) fn may_block(&self, vm: &Vm) -> bool {
        !self.are_cleared && vm.is_idle() && self.named.iter().any(|disk| vm.entry(disk).is_some())
    }

    /// The update that removes the entries of the disks that are really gone, if there are any.
    pub(super) async fn removal(
        &mut self,
        arm: &Arm,
        vm: &Vm,
        batch: &Batch,
        tasks: &[Task<'_>],
        rank: Rank,
    ) -> Option<Plan> {
        let unused = vm.data_disks.iter().filter(|entry| !may_be_mounted(entry, batch, tasks));
        let suspects = unused.filter_map(|entry| self.suspect(vm, entry));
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
    fn suspect(&self, vm: &Vm, entry: &DataDisk) -> Option<DiskPath> {
        let disk = entry.disk.as_ref().filter(|disk| match entry.provisioning {
            Some(provisioning) => provisioning == Provisioning::Failed,
            None => self.named.contains(*disk) && !vm.confirms_attached(entry),
        })?;
        DiskPath::parse(disk.as_str())
    }
}

/// Rule 6: one outage can fail both the update and the read. So an entry whose LUN Kubernetes shows
/// stays, unless this batch detaches its disk or retries its failed attach.
fn may_be_mounted(entry: &DataDisk, batch: &Batch, tasks: &[Task<'_>]) -> bool {
    let is_published = batch.reserved.iter().any(|device| Lun::of(device) == Some(entry.lun));
    let own_task = tasks.iter().find(|task| entry.disk.as_ref() == Some(task.id()));
    let has_failed = entry.provisioning == Some(Provisioning::Failed);
    is_published && own_task.is_none_or(|task| task.is_attach() && !has_failed)
}
