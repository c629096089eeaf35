//! Google Compute Engine and its token endpoints, as far as attaching disks goes.
//!
//! An attach or a detach shows in no instance or disk until its operation ends: until then only the
//! operation tells of it. The rules are checked on acceptance and again at the end.

mod api;
mod credentials;
mod error;
mod estate;
mod fields;
mod filter;
mod identity;
mod json;
mod labels;
mod link;
mod list;
mod operation;
mod quota;
mod request;
mod spec;
mod staging;
mod work;

use std::{
    io,
    sync::{Arc, MutexGuard},
    time::Duration,
};

pub use self::spec::{
    AccessMode, AttachMode, InstanceStatus, OperationError, PdSpec, PdType, Permission, QuotaGroup,
    Replication,
};
use self::{
    api::{Service, World},
    credentials::CredentialsFile,
    link::Link,
    work::default_device,
};
use crate::{
    Cloud, Controls, Disk, Machine, MachineState, Power, SimError,
    cloud::environment,
    server::{Api, Server},
};

const MAX_DATA_DISKS: usize = 127;

/// Compute Engine, OAuth's token endpoint and the metadata server, on one loopback port. It stops
/// when dropped.
///
/// A [`Call`](crate::Call)'s action is the API's method, such as `instances.attachDisk`. A
/// `disks.update` or `disks.setLabels` counts as an attach, since that is what it prepares.
pub struct Gce {
    service: Server<Service>,
    credentials: CredentialsFile,
}

impl Gce {
    pub const PROJECT: &str = "berth-simulated";
    /// Stands for [`PROJECT`](Self::PROJECT) in a URL. No reply has it.
    pub const PROJECT_NUMBER: &str = "123456789012";
    pub const REGION: &str = "us-central1";
    /// Where machines and disks go unless they are placed elsewhere.
    pub const ZONE: &str = Self::ZONES[0];
    pub const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];

    pub async fn start() -> io::Result<Arc<Self>> {
        let service = Server::<Service>::start().await?;
        let credentials = CredentialsFile::write(&service.endpoint())?;
        Ok(Arc::new(Self { service, credentials }))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.service.world()
    }
}

impl Cloud for Gce {
    fn driver(&self) -> &'static str {
        "pd.csi.storage.gke.io"
    }

    fn device_key(&self) -> &'static str {
        "deviceName"
    }

    fn endpoint(&self) -> String {
        self.service.endpoint()
    }

    fn berth_args(&self) -> Vec<String> {
        vec![
            "--cloud-provider=gce".to_owned(),
            format!("--gce-project={}", Self::PROJECT),
            format!("--gce-endpoint={}", self.endpoint()),
        ]
    }

    fn berth_env(&self) -> Vec<(String, String)> {
        environment([
            ("GOOGLE_APPLICATION_CREDENTIALS", &self.credentials_file().to_string_lossy()),
            ("GCE_METADATA_HOST", self.endpoint().trim_start_matches("http://")),
        ])
    }

    fn add_machine(&self, name: &str, slots: usize) -> Machine {
        self.add_machine_in(Self::PROJECT, Self::ZONE, name, slots)
    }

    fn add_disk(&self) -> Disk {
        self.add_disk_with(PdSpec::default())
    }

    fn add_shared_disk(&self) -> Disk {
        let kind = PdType::HyperdiskBalanced(AccessMode::ReadWriteMany);
        self.add_disk_with(PdSpec { kind, ..PdSpec::default() })
    }

    fn boot_disk(&self, machine: &Machine) -> Disk {
        Link::from(machine).namesake("disks").to_disk()
    }

    fn delete_disk(&self, disk: &Disk) {
        self.world().estate.delete_disk(&disk.into());
    }

    fn delete_machine(&self, machine: &Machine) {
        self.world().estate.delete_instance(&machine.into());
    }

    fn set_power(&self, machine: &Machine, power: Power) {
        self.set_status(machine, power.into());
    }

    fn add_local_disk(&self, machine: &Machine) {
        self.world()
            .estate
            .instances
            .entry(machine.into())
            .and_modify(|it| it.has_local_ssd = true);
    }

    fn attach_by_hand(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
    ) -> Result<String, SimError> {
        self.attach_by_hand_as(machine, disk, device, AttachMode::ReadWrite)
    }

    fn detach_by_hand(&self, machine: &Machine, disk: &Disk) {
        self.world().estate.disconnect(&machine.into(), &disk.into());
    }

    fn devices(&self) -> Vec<String> {
        (1..=MAX_DATA_DISKS).map(default_device).collect()
    }

    fn fixed_device(&self, disk: &Disk) -> Option<String> {
        Some(Link::from(disk).device_name())
    }

    fn has_forced_detach(&self) -> bool {
        false
    }

    fn holders(&self, disk: &Disk) -> Vec<(Machine, String)> {
        let (disk, estate) = (Link::from(disk), &self.world().estate);
        let users = estate.disks.get(&disk).into_iter().flat_map(|disk| &disk.users);
        users
            .filter_map(|user| {
                Some((user.to_machine(), estate.attachment(user, &disk)?.device.clone()))
            })
            .collect()
    }

    fn disk_at(&self, machine: &Machine, device: &str) -> Option<Disk> {
        Some(self.world().estate.instances.get(&machine.into())?.at(device)?.disk.to_disk())
    }

    fn machine_state(&self, machine: &Machine) -> Option<MachineState> {
        let world = self.world();
        let vm = world.estate.instances.get(&machine.into())?;
        let disks = (vm.attachments.iter().filter(|held| !held.boot))
            .map(|held| (held.device.clone(), held.disk.to_disk()))
            .collect();
        Some(MachineState { instance: vm.id.to_string(), power: vm.status.power(), disks })
    }

    fn operations_pending(&self) -> usize {
        self.controls().delayed_mutations() + self.world().operations.unfinished()
    }

    fn set_operation_time(&self, time: Duration) {
        self.world().operations.schedule.set_operation_time(time);
    }

    fn hold_operations(&self, held: bool) {
        self.world().operations.schedule.hold(held);
    }

    fn controls(&self) -> &Controls {
        self.service.controls()
    }
}
