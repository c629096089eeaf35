//! The choice of LUNs.

use std::collections::BTreeSet;

use berth_state::{Attach, Batch};

use crate::model::{Lun, Vm};

pub(super) struct Luns {
    /// In the VM's list, leaving disks included, or just handed out.
    taken: BTreeSet<Lun>,
    /// Shown in Kubernetes, where a kubelet may still act on them.
    reserved: BTreeSet<Lun>,
}

impl Luns {
    pub(super) fn new(vm: &Vm, batch: &Batch) -> Self {
        let former = batch.attach.iter().filter_map(|attach| attach.former_device.as_ref());
        Self {
            taken: vm.data_disks.iter().map(|entry| entry.lun).collect(),
            reserved: batch.reserved.iter().chain(former).filter_map(Lun::of).collect(),
        }
    }

    /// The disk's former LUN if that is free, or else the lowest that belongs to nobody.
    pub(super) fn take(&mut self, attach: &Attach) -> Option<Lun> {
        let former = attach.former_device.as_ref().and_then(Lun::of);
        let unreserved = Lun::all().filter(|lun| !self.reserved.contains(lun));
        former.into_iter().chain(unreserved).find(|&lun| self.taken.insert(lun))
    }
}

#[cfg(test)]
mod tests {
    use berth_state::Device;
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{attach, entry, seeded, vm};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_lun_goes_to_one_disk_and_a_reserved_one_only_to_its_owner(
            on_vm in btree_set(0_u8..64, 0..40),
            reserved in btree_set(0_u8..70, 0..40),
            former in vec(prop::option::of(0_u8..70), 0..30),
        ) {
            let device = |lun: u8| Device::new(format!("{lun:02}"));
            let entries: Vec<_> = on_vm.iter().map(|&lun| entry("other", lun)).collect();
            let batch = Batch {
                machine: "vm".into(),
                attach: former.iter().map(|lun| Attach { former_device: lun.map(device), ..attach("a") }).collect(),
                detach: Vec::new(),
                reserved: reserved.iter().copied().map(device).collect(),
                priority: 0,
            };
            let mut luns = Luns::new(&vm("Succeeded", &entries, &[]), &batch);

            let mut used = on_vm;
            for (attach, own) in batch.attach.iter().zip(&former) {
                let is_fresh = |lun| !used.contains(&lun) && !reserved.contains(&lun) && !former.contains(&Some(lun));
                let own = own.filter(|lun| *lun < 64 && !used.contains(lun));
                let expected = own.or_else(|| (0..64).find(|&lun| is_fresh(lun)));
                prop_assert_eq!(luns.take(attach).map(i32::from), expected.map(i32::from));
                used.extend(expected);
            }
        }
    }
}
