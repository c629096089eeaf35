//! Power states, for a caller that asks more often than Azure allows.
//!
//! Between the reads that a quota permits, the last answer is repeated, but only if it kept the
//! disks where they are. "Stopped" and "not found" always come from a read made for that call.

use std::time::Duration;

use berth_provider::Urgency;
use berth_state::{MachineId, Power, Reading};
use futures::future::join_all;

use crate::arm::{Arm, ArmError, Listing, Lookup, reading};
use crate::groups::read_in_groups;
use crate::id::VmPath;
use crate::model::power_of;
use crate::recent::Recent;

/// Up to this many VMs are read one by one, which uses no quota that verification needs.
const FEW: usize = 8;
/// Longer than any default share of a quota takes to allow one more read.
const REMEMBERED_FOR: Duration = Duration::from_secs(15);

pub(crate) struct PowerReader {
    not_stopped: Recent<VmPath, Power>,
}

impl Default for PowerReader {
    fn default() -> Self {
        Self { not_stopped: Recent::new(REMEMBERED_FOR) }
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
        read_in_groups(machines, listing_of, |listing, vms| self.read_group(arm, listing, vms))
            .await
    }

    async fn read_group(
        &self,
        arm: &Arm,
        listing: Listing,
        vms: Vec<VmPath>,
    ) -> Vec<Reading<Power>> {
        let known = self.known_together(arm, &listing, &vms).await;
        let complete = async |(vm, known): (&VmPath, Option<Reading<Power>>)| match known {
            Some(reading) => reading,
            None => self.read_alone(arm, vm).await,
        };
        join_all(vms.iter().zip(known).map(complete)).await
    }

    /// What can be learnt of each VM without a call of its own.
    async fn known_together(
        &self,
        arm: &Arm,
        listing: &Listing,
        vms: &[VmPath],
    ) -> Vec<Option<Reading<Power>>> {
        if vms.len() <= FEW {
            return vec![None; vms.len()];
        }
        if !arm.may_list(listing) {
            let remembered: Vec<_> = vms.iter().map(|vm| self.recall(vm)).collect();
            if remembered.iter().filter(|power| power.is_none()).count() <= FEW {
                return remembered;
            }
        }
        match arm.list(listing, vms, power_of, Urgency::Shared).await {
            // A listing hides what the caller may not see, and can skip a VM when pages shift.
            // So only the VM's own address can say that it is gone.
            Ok(lookups) => {
                let listed =
                    |(vm, lookup): (_, Lookup<Power>)| Some(self.note(vm, Ok(Some(lookup.ok()??))));
                vms.iter().zip(lookups).map(listed).collect()
            }
            // A role that ends at the resource group may not list the subscription.
            Err(ArmError::Rejected(_)) => vec![None; vms.len()],
            Err(error) => vms.iter().map(|vm| Some(self.note(vm, Err(error.clone())))).collect(),
        }
    }

    async fn read_alone(&self, arm: &Arm, vm: &VmPath) -> Reading<Power> {
        if !arm.may_watch(vm) {
            let throttled = || reading(Err(ArmError::Throttled { retry_after: None }));
            return self.recall(vm).unwrap_or_else(throttled);
        }
        let lookup = arm.vm(vm, Urgency::Shared).await;
        self.note(vm, lookup.map(|found| found.map(|vm| vm.power)))
    }

    fn recall(&self, vm: &VmPath) -> Option<Reading<Power>> {
        self.not_stopped.get(vm).map(Reading::Found)
    }

    fn note(&self, vm: &VmPath, lookup: Lookup<Power>) -> Reading<Power> {
        match lookup {
            Ok(Some(power)) if power != Power::Stopped => {
                self.not_stopped.insert(vm.clone(), power)
            }
            _ => self.not_stopped.remove(vm),
        }
        reading(lookup)
    }
}
