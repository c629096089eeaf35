//! What a test can do to Azure alone.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::Value;

use super::{
    Arm, DataDisk, DeltaCall, DiskSpec, Oddity, OperationFailure, Placement, PowerState, Quirks,
    TokenRequest,
    error::Error,
    key::Key,
    model::{Entry, ManagedDisk, Vm},
};
use crate::{Cloud, Disk, Machine, SimError};

/// Resources.
impl Arm {
    /// Adds a VM of any kind, anywhere. A standalone VM whose name has been used in that group
    /// goes to another group, where it is a different machine.
    pub fn add_machine_at(&self, name: &str, slots: usize, placement: Placement) -> Machine {
        self.tenant().add_vm(name, slots, placement)
    }

    pub fn add_disk_with(&self, spec: DiskSpec) -> Disk {
        self.tenant().add_disk(spec)
    }

    /// Replaces the VM with one that has the same id, another `vmId` and no data disks.
    pub fn recreate_machine(&self, machine: &Machine) {
        self.tenant().recreate_vm(&machine.into());
    }

    pub fn set_power_state(&self, machine: &Machine, state: PowerState) {
        self.edit_vm(machine, |vm| vm.power = state);
    }

    pub fn encrypt_boot_disk(&self, machine: &Machine, encryption_set: &str) {
        self.edit_disk(&self.boot_disk(machine), |disk| {
            disk.spec.encryption_set = Some(encryption_set.to_owned());
        });
    }

    /// The VM's `dataDisks`, including entries that its guest cannot see.
    pub fn data_disks(&self, machine: &Machine) -> Vec<DataDisk> {
        let tenant = self.tenant();
        let show = |entry: &Entry| DataDisk {
            disk: tenant.handle(&entry.spelling),
            lun: entry.lun,
            settings: entry.settings.clone(),
            to_be_detached: entry.leaving.is_some(),
        };
        let vm = tenant.vms.get(&Key::from(machine));
        vm.iter().flat_map(|vm| &vm.entries).map(show).collect()
    }

    /// The VM's tags, identity and profiles, which no update of its disks should change.
    pub fn other_fields(&self, machine: &Machine) -> Option<Value> {
        let tenant = self.tenant();
        Some(tenant.vms.get(&Key::from(machine))?.other_fields.clone())
    }

    pub(super) fn edit_vm(&self, machine: &Machine, edit: impl FnOnce(&mut Vm)) {
        if let Some(vm) = self.tenant().vms.get_mut(&Key::from(machine)) {
            edit(vm);
        }
    }

    fn edit_disk(&self, disk: &Disk, edit: impl FnOnce(&mut ManagedDisk)) {
        if let Some(disk) = self.tenant().disks.get_mut(&Key::from(disk)) {
            edit(disk);
        }
    }
}

/// Troubles.
impl Arm {
    pub fn set_quirks(&self, quirks: Quirks) {
        self.tenant().quirks = quirks;
    }

    pub fn set_delta_call(&self, answer: DeltaCall) {
        self.tenant().delta_call = answer;
    }

    /// Words a [`DeltaCall::Refused`].
    pub fn set_delta_refusal_message(&self, message: &'static str) {
        self.tenant().delta_refusal = Some(message);
    }

    /// The default is 50.
    pub fn set_page_size(&self, size: usize) {
        self.tenant().page_size = Some(size.max(1));
    }

    /// Makes this page of every list a 500. The first page is 1.
    pub fn set_failing_page(&self, number: Option<usize>) {
        self.tenant().failing_page = number;
    }

    /// Makes `nextLink`s and operation URLs point at another server, such as a second simulator.
    pub fn set_link_base(&self, endpoint: Option<&str>) {
        self.tenant().link_base = endpoint.map(str::to_owned);
    }

    pub fn set_oddity(&self, machine: &Machine, oddity: Option<Oddity>) {
        self.edit_vm(machine, |vm| vm.troubles.oddity = oddity);
    }

    /// Makes the VM `Failed`, listing a disk that it does not hold. Returns the entry's LUN.
    pub fn leave_failed_entry(&self, machine: &Machine, disk: &Disk) -> Result<u8, SimError> {
        Ok(self.tenant().leave_failed_entry(&machine.into(), disk)?)
    }

    /// Makes the VM `Failed`, listing a disk that has been deleted since its attach failed. An update
    /// that names the disk gets a 404. With `leftover_breaks_updates`, so does every other, save a
    /// whole list that leaves the disk out.
    pub fn leave_deleted_entry(&self, machine: &Machine) -> Result<Disk, SimError> {
        let disk = self.add_disk();
        self.leave_failed_entry(machine, &disk)?;
        self.tenant().disks.remove(&Key::from(&disk));
        Ok(disk)
    }

    /// Makes reads of the disk answer that it does not exist. It stays where it is.
    pub fn set_disk_unfindable(&self, disk: &Disk, unfindable: bool) {
        self.edit_disk(disk, |disk| disk.unfindable = unfindable);
    }

    /// Fails the next operation to end on this VM, which then reads `Failed` until one succeeds.
    pub fn fail_next_operation(&self, machine: &Machine, failure: OperationFailure) {
        self.edit_vm(machine, |vm| vm.troubles.next_failure = Some(failure));
    }

    /// Has another writer attach a disk, at `lun` or the lowest free one, between whatever a client
    /// has read and its next update.
    pub fn attach_before_next_update(&self, machine: &Machine, disk: &Disk, lun: Option<u8>) {
        let rival_attach = Some((disk.clone(), lun));
        self.edit_vm(machine, |vm| vm.troubles.rival_attach = rival_attach);
    }

    /// Refuses every update from now on. The VM keeps its disks until it is deleted.
    pub fn mark_for_deletion(&self, machine: &Machine) {
        self.edit_vm(machine, |vm| vm.troubles.deleting = true);
    }

    /// How long a deleted VM goes on being named in `managedBy`, and blocking its disks.
    pub fn set_release_lag(&self, lag: Duration) {
        self.tenant().release_lag = lag;
    }

    /// Makes detaches that are not forced fail, and leave the disk attached but `toBeDetached`.
    pub fn set_busy(&self, disk: &Disk, busy: bool) {
        self.edit_disk(disk, |disk| disk.busy = busy);
    }

    /// Refuses every update that attaches this disk.
    pub fn refuse_disk(&self, disk: &Disk, status: u16, code: &'static str, message: &str) {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        self.edit_disk(disk, |disk| disk.refusal = Some(Error::new(status, code, message)));
    }

    /// Takes away the rights to read the disk and to attach it.
    pub fn set_disk_forbidden(&self, disk: &Disk, forbidden: bool) {
        self.edit_disk(disk, |disk| disk.forbidden = forbidden);
    }
}

/// Credentials.
impl Arm {
    /// Applies to tokens issued from now on. The default is an hour.
    pub fn set_token_lifetime(&self, lifetime: Duration) {
        self.service.identity().lifetime = lifetime;
    }

    /// Ends every token issued so far, sooner than its holder was told.
    pub fn expire_tokens(&self) {
        self.service.identity().expire_all();
    }

    /// Accepts only this client assertion from now on. Until then any will do.
    pub fn require_assertion(&self, assertion: &str) {
        self.service.identity().required_assertion = Some(assertion.to_owned());
    }

    /// A good token, for a client that does not log in.
    pub fn issue_token(&self) -> String {
        self.service.identity().issue()
    }

    pub fn tokens_issued(&self) -> Vec<String> {
        let tokens = &self.service.identity().tokens;
        tokens.iter().map(|token| token.secret.clone()).collect()
    }

    /// Those that reached the token endpoint, which leaves out any that an injected fault refused.
    pub fn token_requests(&self) -> Vec<TokenRequest> {
        self.service.identity().requests.clone().into()
    }
}
