//! Azure Resource Manager and its token endpoints, as far as data disks go.
//!
//! As in Azure, a VM's `dataDisks` are a goal: an update changes them at once, and the guest sees
//! the change only when the update's operation ends.

mod api;
mod body;
mod draft;
mod error;
mod identity;
mod json;
mod key;
mod list;
mod model;
mod operation;
mod poll;
mod quirks;
mod quota;
mod request;
mod spec;
mod staging;
mod tenant;
mod update;

use std::{
    io,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use self::{
    api::Service,
    key::{Key, boot_disk_id},
    model::LUNS,
    tenant::Tenant,
};
pub use self::{
    identity::TokenRequest,
    quirks::Quirks,
    spec::{
        Caching, DataDisk, DeltaCall, DiskSettings, DiskSpec, Oddity, OperationFailure, Placement,
        PowerState, VmKind,
    },
};
use crate::{
    Cloud, Controls, Disk, Machine, MachineState, Power, SimError,
    cloud::environment,
    server::{Api, Server},
};

/// Stands for the device of a boot disk, which has no LUN.
const BOOT_DEVICE: &str = "osDisk";
const SHARES_OF_A_SHARED_DISK: usize = 10;

/// ARM, Entra ID and the managed-identity endpoint, on one loopback port. It stops when dropped.
pub struct Arm {
    service: Server<Service>,
    kind: VmKind,
}

impl Arm {
    pub const TENANT_ID: &str = "11111111-1111-4111-8111-111111111111";
    pub const CLIENT_ID: &str = "22222222-2222-4222-8222-222222222222";
    pub const CLIENT_SECRET: &str = "berth-simulated-client-secret";
    pub const SUBSCRIPTION: &str = "33333333-3333-4333-8333-333333333333";
    /// In mixed case, so that handles and provider IDs spell it differently.
    pub const GROUP: &str = "MC_Berth_Nodes";
    pub const LOCATION: &str = "westeurope";

    /// Starts a cloud whose [`add_machine`](Cloud::add_machine) makes VMs of this kind.
    pub async fn start(kind: VmKind) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { service: Server::start().await?, kind }))
    }

    fn tenant(&self) -> MutexGuard<'_, Tenant> {
        self.service.tenant()
    }
}

impl Cloud for Arm {
    fn driver(&self) -> &'static str {
        "disk.csi.azure.com"
    }

    fn device_key(&self) -> &'static str {
        "LUN"
    }

    fn endpoint(&self) -> String {
        self.service.endpoint()
    }

    fn berth_args(&self) -> Vec<String> {
        vec![
            "--cloud-provider=azure".to_owned(),
            format!("--azure-resource-manager-endpoint={}", self.endpoint()),
            format!("--azure-authority-host={}", self.endpoint()),
        ]
    }

    fn berth_env(&self) -> Vec<(String, String)> {
        environment([
            ("AZURE_TENANT_ID", Self::TENANT_ID),
            ("AZURE_CLIENT_ID", Self::CLIENT_ID),
            ("AZURE_CLIENT_SECRET", Self::CLIENT_SECRET),
        ])
    }

    fn add_machine(&self, name: &str, slots: usize) -> Machine {
        self.add_machine_at(name, slots, Placement::new(self.kind))
    }

    fn add_disk(&self) -> Disk {
        self.add_disk_with(DiskSpec::default())
    }

    fn add_shared_disk(&self) -> Disk {
        self.add_disk_with(DiskSpec { max_shares: SHARES_OF_A_SHARED_DISK, ..DiskSpec::default() })
    }

    fn boot_disk(&self, machine: &Machine) -> Disk {
        let handle = boot_disk_id(&machine.into());
        Disk { handle }
    }

    fn delete_disk(&self, disk: &Disk) {
        self.tenant().delete_disk(&disk.into());
    }

    fn delete_machine(&self, machine: &Machine) {
        self.tenant().delete_vm(&machine.into());
    }

    fn set_power(&self, machine: &Machine, power: Power) {
        self.set_power_state(machine, power.into());
    }

    fn add_local_disk(&self, machine: &Machine) {
        self.edit_vm(machine, |vm| vm.has_ephemeral_os_disk = true);
    }

    fn attach_by_hand(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
    ) -> Result<String, SimError> {
        let lun = device.map(str::parse).transpose().map_err(|_| SimError {
            code: "InvalidParameter",
            message: "A LUN is a decimal number.".to_owned(),
        })?;
        let lun = self.tenant().attach_at_once(&machine.into(), disk, lun)?;
        Ok(lun.to_string())
    }

    fn detach_by_hand(&self, machine: &Machine, disk: &Disk) {
        let disk = Key::from(disk);
        self.tenant().edit_entries(&machine.into(), |entries| {
            entries.retain(|entry| entry.disk != disk);
        });
    }

    fn devices(&self) -> Vec<String> {
        (0..LUNS).map(|lun| lun.to_string()).collect()
    }

    fn holders(&self, disk: &Disk) -> Vec<(Machine, String)> {
        let tenant = self.tenant();
        let Some(disk) = tenant.disks.get(&Key::from(disk)) else {
            return Vec::new();
        };
        let booted = disk.boots.as_ref().and_then(|vm| tenant.vms.get(vm));
        (tenant.listings(disk))
            .filter(|(_, entry)| entry.guest_sees_it())
            .map(|(vm, entry)| (vm.machine.clone(), entry.lun.to_string()))
            .chain(booted.map(|vm| (vm.machine.clone(), BOOT_DEVICE.to_owned())))
            .collect()
    }

    fn disk_at(&self, machine: &Machine, device: &str) -> Option<Disk> {
        let tenant = self.tenant();
        let vm = tenant.vms.get(&Key::from(machine))?;
        if device == BOOT_DEVICE {
            return Some(self.boot_disk(machine));
        }
        (vm.entries.iter())
            .find(|entry| entry.guest_sees_it() && device.parse() == Ok(entry.lun))
            .map(|entry| tenant.handle(&entry.spelling))
    }

    fn machine_state(&self, machine: &Machine) -> Option<MachineState> {
        let tenant = self.tenant();
        let vm = tenant.vms.get(&Key::from(machine))?;
        let disks = (vm.entries.iter().filter(|entry| entry.guest_sees_it()))
            .map(|entry| (entry.lun.to_string(), tenant.handle(&entry.spelling)))
            .collect();
        Some(MachineState { instance: vm.serial.to_string(), power: vm.power.into(), disks })
    }

    fn operations_pending(&self) -> usize {
        self.controls().delayed_mutations() + self.tenant().operations.in_progress()
    }

    fn set_operation_time(&self, time: Duration) {
        self.tenant().operations.schedule.set_operation_time(time);
    }

    fn hold_operations(&self, held: bool) {
        self.tenant().operations.schedule.hold(held);
    }

    fn controls(&self) -> &Controls {
        self.service.controls()
    }
}
