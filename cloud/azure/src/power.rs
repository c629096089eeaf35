//! Power states, for a caller that asks more often than Azure allows.
//!
//! Between the reads that a quota permits, the last answer is repeated, but only if it kept the
//! disks where they are. "Stopped" and "not found" always come from a read made for that call.

use std::collections::HashSet;
use std::time::Duration;

use berth_provider::{Rank, read_power_in_groups};
use berth_state::{MachineId, Power, Reading};
use futures::future::join_all;
use tokio::time::Instant;

use crate::arm::{Arm, ArmError, Listing, Lookup, reading};
use crate::dialect::vm_path;
use crate::id::VmPath;
use crate::model::power_of;
use crate::recent::Recent;

/// Up to this many VMs are read one by one, for as long as their own quotas are ample.
const FEW: usize = 8;
/// Longer than any default share of a quota takes to allow one more read.
const REPEATED_FOR: Duration = Duration::from_secs(15);
/// A VM's last reads are reserved for the gaps between listings. This pace uses half of both
/// quotas.
const SPARING_PACE: Duration = Duration::from_secs(7);
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
const REST_AFTER_FRUITLESS_LISTING: Duration = Duration::from_secs(60);

pub(crate) struct PowerReader {
    last_seen: Recent<VmPath, (Instant, Power)>,
    /// How many pages each listing last needed.
    pages: Recent<Listing, u32>,
    /// The listings that showed none of the VMs, as when a role covers only the resource group.
    fruitless: Recent<Listing, ()>,
}

impl Default for PowerReader {
    fn default() -> Self {
        Self {
            last_seen: Recent::new(REMEMBERED_FOR),
            pages: Recent::new(REMEMBERED_FOR),
            fruitless: Recent::new(REST_AFTER_FRUITLESS_LISTING),
        }
    }
}

impl PowerReader {
    pub(crate) async fn read(
        &self,
        arm: &Arm,
        machines: &[MachineId],
    ) -> Vec<(MachineId, Reading<Power>)> {
        let listing_of = |vm: &VmPath| match vm.pool.scale_set {
            Some(_) => Listing::Pool(vm.pool.clone()),
            None => Listing::Statuses { subscription: vm.pool.group.subscription.clone() },
        };
        read_power_in_groups(machines, vm_path, listing_of, |listing, vms| {
            self.read_group(arm, listing, vms)
        })
        .await
    }

    async fn read_group(
        &self,
        arm: &Arm,
        listing: Listing,
        vms: Vec<VmPath>,
    ) -> Vec<Reading<Power>> {
        let listed = self.read_together(arm, &listing, &vms).await;
        // A listing hides what the caller may not see, and can skip a VM when pages shift. So only
        // a read of the VM itself can show that it is gone.
        let unlisted = vms.iter().zip(&listed).filter(|(_, power)| power.is_none());
        let claimed = self.claim_reads(arm, unlisted.map(|(vm, _)| vm).collect());
        let complete = async |(vm, listed): (&VmPath, Option<Power>)| match listed {
            Some(power) => self.note(vm, Ok(Some(power))),
            None if claimed.contains(vm) => {
                let lookup = arm.vm(vm, Rank::SHARED).await;
                self.note(vm, lookup.map(|found| found.map(|vm| vm.power)))
            }
            None => self.recall(vm),
        };
        join_all(vms.iter().zip(listed).map(complete)).await
    }

    /// What a listing shows of each VM, if one is worth its cost and no page has to wait.
    async fn read_together(
        &self,
        arm: &Arm,
        listing: &Listing,
        vms: &[VmPath],
    ) -> Vec<Option<Power>> {
        let is_needless = vms.len() <= FEW && vms.iter().all(|vm| arm.can_watch_freely(vm));
        if is_needless
            || self.fruitless.get(listing).is_some()
            || !arm.can_spare_pages(listing, self.pages.get(listing).unwrap_or(1))
        {
            return vec![None; vms.len()];
        }
        let glance = arm.glance(listing, vms, power_of).await;
        self.pages.insert(listing.clone(), glance.pages);
        if !glance.was_throttled && glance.found.iter().all(Option::is_none) {
            self.fruitless.insert(listing.clone(), ());
        }
        glance.found
    }

    /// The VMs to read alone. If the quotas do not allow all, those unseen for longest go first.
    fn claim_reads<'a>(&self, arm: &Arm, mut vms: Vec<&'a VmPath>) -> HashSet<&'a VmPath> {
        vms.sort_by_cached_key(|vm| self.last_seen.get(vm).map(|(at, _)| at));
        let claim = |vm: &&VmPath| match self.last_seen.get(vm) {
            Some((_, Power::Stopped | Power::Changing)) => arm.may_read_power(vm, true),
            Some((at, _)) if at.elapsed() < SPARING_PACE && !arm.can_watch_freely(vm) => false,
            _ => arm.may_read_power(vm, false),
        };
        vms.into_iter().filter(claim).collect()
    }

    fn recall(&self, vm: &VmPath) -> Reading<Power> {
        match self.last_seen.get(vm) {
            Some((at, power)) if power != Power::Stopped && at.elapsed() < REPEATED_FOR => {
                Reading::Found(power)
            }
            _ => reading(Err(ArmError::Throttled { retry_after: None })),
        }
    }

    fn note(&self, vm: &VmPath, lookup: Lookup<Power>) -> Reading<Power> {
        match lookup {
            Ok(Some(power)) => self.last_seen.insert(vm.clone(), (Instant::now(), power)),
            _ => self.last_seen.remove(vm),
        }
        reading(lookup)
    }
}
