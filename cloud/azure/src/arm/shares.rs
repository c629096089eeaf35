//! Reads of a VM on which no attach or detach depends. They never wait, and get only a share of
//! the quotas, so that they cannot hold up an attach or a detach.

use super::Arm;
use super::pacer::Meter;
use crate::id::VmPath;

impl Arm {
    /// Claims one read for a caller that only watches the VM.
    pub(crate) fn may_watch(&self, vm: &VmPath) -> bool {
        self.claim(Meter::Watch, vm)
    }

    /// Claims one read for a caller that looks for a disk.
    pub(crate) fn may_locate(&self, vm: &VmPath) -> bool {
        self.claim(Meter::Locate, vm)
    }

    /// Claims one read of the power state. If it `is_pressing`, it may exceed the share for
    /// watching, as long as enough is left for a detach.
    pub(crate) fn may_read_power(&self, vm: &VmPath, is_pressing: bool) -> bool {
        let all = (Meter::PowerReads, vm.pool.group.subscription.clone());
        let beyond = || is_pressing && self.pacer.can_spare(&(Meter::Get, vm.to_string()), 1);
        self.pacer.is_ready(&all) && (self.may_watch(vm) || beyond()) && self.pacer.try_take(&all)
    }

    /// Whether most of the share for watching is still unused. Claims nothing.
    pub(crate) fn can_watch_freely(&self, vm: &VmPath) -> bool {
        self.pacer.is_ready(&(Meter::Get, vm.to_string()))
            && self.pacer.can_spare(&(Meter::Watch, vm.to_string()), 1)
    }

    fn claim(&self, share: Meter, vm: &VmPath) -> bool {
        self.pacer.is_ready(&(Meter::Get, vm.to_string()))
            && self.pacer.try_take(&(share, vm.to_string()))
    }
}
