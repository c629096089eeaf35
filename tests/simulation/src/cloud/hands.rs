//! What people do in the cloud's console, behind Kubernetes' back.

use berth_state::*;

use crate::World;

impl World {
    pub fn detach_by_hand(&mut self, machine: &str, disk: &str) {
        self.change_by_hand(&machine.into(), &disk.into(), None);
    }

    /// A disk that the machine has already moves to the new device.
    pub fn attach_by_hand(&mut self, machine: &str, disk: &str, device: &str) {
        self.change_by_hand(&machine.into(), &disk.into(), Some(device.into()));
    }

    /// The disk starts to move to the device, and never gets there.
    pub fn strand_by_hand(&mut self, machine: &str, disk: &str, device: &str) {
        self.attach_by_hand(machine, disk, device);
        self.cloud.put(&machine.into(), &disk.into(), Some((device.into(), false)));
    }

    pub fn delete_disk_by_hand(&mut self, machine: &str, disk: &str) {
        self.detach_by_hand(machine, disk);
        self.cloud.deleted_disks.insert(disk.into());
    }

    pub fn restore_disk(&mut self, disk: &str) {
        self.cloud.deleted_disks.remove(disk);
    }

    pub fn swap_by_hand(&mut self, machine: &str, one: &str, other: &str) {
        let device = |disk| self.device(machine, disk).expect("an attached disk").to_owned();
        let devices = (device(one), device(other));
        self.attach_by_hand(machine, one, &devices.1);
        self.attach_by_hand(machine, other, &devices.0);
    }

    fn change_by_hand(&mut self, machine: &MachineId, disk: &DiskId, device: Option<Device>) {
        self.trace.line("person", format_args!("puts {disk} on {machine} at {device:?}"));
        self.saw_change_by_hand(machine, disk);
        self.place(machine, disk, device);
    }
}
