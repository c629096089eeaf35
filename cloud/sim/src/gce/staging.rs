//! What a test can do only to Compute Engine.

use std::{collections::BTreeMap, path::Path, time::Duration};

use super::{
    Gce,
    identity::new_token,
    link::Link,
    spec::{
        AccessMode, AttachMode, InstanceStatus, OperationError, PdSpec, Permission, QuotaGroup,
    },
    work::{Attach, Work},
};
use crate::{Disk, Machine, SimError};

/// Machines and disks.
impl Gce {
    /// Replaces any instance of that name there. The project and zone exist from now on.
    pub fn add_machine_in(&self, project: &str, zone: &str, name: &str, slots: usize) -> Machine {
        let link = Link::zonal(project, zone, "instances", name);
        self.world().estate.add_instance(&link, slots);
        link.to_machine()
    }

    /// Adds `{prefix}-0` and onwards, in each of [`ZONES`](Self::ZONES) in turn.
    pub fn add_spread_machines(&self, prefix: &str, count: usize, slots: usize) -> Vec<Machine> {
        let add = |(index, zone)| {
            self.add_machine_in(Self::PROJECT, zone, &format!("{prefix}-{index}"), slots)
        };
        Self::ZONES.into_iter().cycle().take(count).enumerate().map(add).collect()
    }

    /// Replaces any disk of that name there. The project and zones exist from now on.
    pub fn add_disk_with(&self, spec: PdSpec<'_>) -> Disk {
        self.world().estate.add_disk(spec).to_disk()
    }

    /// Adds a plain disk in the machine's project and zone.
    pub fn add_disk_beside(&self, machine: &Machine) -> Disk {
        let (machine, estate) = (Link::from(machine), &mut self.world().estate);
        let (zone, name) = (machine.location(), estate.new_disk_name());
        let link = Link::zonal(machine.project(), zone, "disks", &name);
        estate.put_disk(&link, &[zone], PdSpec::default());
        link.to_disk()
    }

    /// All that tells an instance from an earlier one of its name.
    pub fn instance_id(&self, machine: &Machine) -> Option<u64> {
        Some(self.world().estate.instances.get(&machine.into())?.id)
    }

    pub fn set_status(&self, machine: &Machine, status: InstanceStatus) {
        self.world().estate.instances.entry(machine.into()).and_modify(|it| it.status = status);
    }

    /// Like [`attach_by_hand`](crate::Cloud::attach_by_hand), in either mode.
    pub fn attach_by_hand_as(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
        mode: AttachMode,
    ) -> Result<String, SimError> {
        let disk = Link::from(disk);
        let device = device.map_or_else(|| disk.device_name(), str::to_owned);
        let attach = Attach { disk, device: Some(device.clone()), mode, force: false };
        self.world().estate.carry_out(&machine.into(), &Work::Attach(attach))?;
        Ok(device)
    }

    pub fn mode_of(&self, machine: &Machine, disk: &Disk) -> Option<AttachMode> {
        Some(self.world().estate.attachment(&machine.into(), &disk.into())?.mode)
    }

    pub fn set_label(&self, disk: &Disk, key: &str, value: &str) {
        self.world().estate.disks.entry(disk.into()).and_modify(|it| it.labels.insert(key, value));
    }

    pub fn labels_of(&self, disk: &Disk) -> BTreeMap<String, String> {
        let estate = &self.world().estate;
        estate.disks.get(&disk.into()).map(|it| it.labels.values.clone()).unwrap_or_default()
    }

    /// Only a Hyperdisk has one.
    pub fn access_mode_of(&self, disk: &Disk) -> Option<AccessMode> {
        self.world().estate.disks.get(&disk.into())?.kind.access_mode()
    }
}

/// Faults and limits.
impl Gce {
    /// Answers 503 to every call in the zone, and to an aggregated list unless it allows partial
    /// success. Regional disks can still be read.
    pub fn set_zone_outage(&self, zone: &str) {
        self.world().estate.zones_down.insert(zone.to_owned());
    }

    pub fn end_zone_outage(&self, zone: &str) {
        self.world().estate.zones_down.remove(zone);
    }

    /// Cuts pages to `size`, whatever `maxResults` asks for.
    pub fn set_page_size(&self, size: usize) {
        self.world().estate.page_size = Some(size.max(1));
    }

    /// Makes the next operation that is accepted end with this error and no effect.
    pub fn fail_next_operation(&self, error: OperationError) {
        self.world().operations.next_failure = Some(error);
    }

    /// Accepts any change to a target that exists, so that only its operation tells of a refusal.
    pub fn set_late_refusals(&self, late: bool) {
        self.world().operations.refuses_late = late;
    }

    /// Makes an operation's `wait` return after this long, done or not. Until this is set it waits
    /// for two minutes, or only a moment while operations are held.
    pub fn set_wait_limit(&self, limit: Duration) {
        self.world().wait_limit = Some(limit);
    }

    pub fn set_quota(&self, group: QuotaGroup, calls_per_minute: u32) {
        self.world().quotas.limits.insert(group, calls_per_minute);
    }

    /// Charges each filtered list of operations as if its zone had this many finished ones. Past
    /// 10,000 they count against 750,000 a minute.
    pub fn set_finished_operations(&self, count: u32) {
        self.world().operations.finished_before = count;
    }

    /// Ends the quotas' minute now, which gives them all back.
    pub fn end_quota_minute(&self) {
        self.world().quotas.end_minute();
    }
}

/// Credentials and permissions.
impl Gce {
    /// An `authorized_user` file whose `token_uri` is this simulator.
    pub fn credentials_file(&self) -> &Path {
        &self.credentials.path
    }

    /// A bearer token that the API accepts.
    pub fn issue_token(&self) -> String {
        self.world().identity.token.clone()
    }

    /// Answers 401 to every token issued so far.
    pub fn revoke_tokens(&self) {
        self.world().identity.token = new_token();
    }

    pub fn deny(&self, permission: Permission) {
        self.world().identity.denied.insert(permission);
    }

    /// Takes away `compute.disks.setLabels`.
    pub fn deny_setting_labels(&self) {
        self.world().identity.may_set_labels = false;
    }

    /// Takes away every permission in one project.
    pub fn deny_project(&self, project: &str) {
        self.world().identity.denied_projects.insert(project.to_owned());
    }

    /// Undoes every denial.
    pub fn allow_all(&self) {
        let identity = &mut self.world().identity;
        identity.denied.clear();
        identity.denied_projects.clear();
        identity.may_set_labels = true;
    }
}
