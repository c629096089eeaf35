//! Amazon EC2, as far as EBS attachments go.

mod api;
mod describe;
mod error;
mod model;
mod mutate;
mod region;
mod request;
mod timeline;
mod xml;

use std::{
    io,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

pub use self::model::{InstanceState, Visibility};
use self::{
    api::{Service, disk},
    model::{Instance, Phase, Volume, data_devices},
    region::{Region, root_volume_id},
    request::Attach,
};
use crate::{
    Cloud, Controls, Disk, Machine, MachineState, Power, SimError,
    cloud::environment,
    server::{Api, Server},
};

/// An EC2 endpoint on loopback. It stops when dropped.
pub struct Ec2 {
    service: Server<Service>,
}

impl Ec2 {
    pub const REGION: &str = "us-east-1";
    /// Where machines and disks go unless they are placed elsewhere.
    pub const ZONE: &str = "us-east-1a";
    /// The only key that is accepted.
    pub const ACCESS_KEY_ID: &str = "BERTHSIMULATEDKEYID";
    pub const SECRET_ACCESS_KEY: &str = "berth-simulated-secret-access-key";

    pub async fn start() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { service: Server::start().await? }))
    }

    pub fn add_machine_in_zone(&self, name: &str, slots: usize, zone: &str) -> Machine {
        self.region().add_instance(name, slots, zone)
    }

    pub fn set_zone_of_disk(&self, disk: &Disk, zone: &str) {
        self.edit_volume(disk, |volume| volume.zone = zone.to_owned());
    }

    /// Fails every DescribeInstances that lists an instance in this zone, or lists none. A filter
    /// on `instance-id` does not count as a list.
    pub fn set_zone_outage(&self, zone: &str) {
        self.region().zones_down.insert(zone.to_owned());
    }

    pub fn end_zone_outage(&self, zone: &str) {
        self.region().zones_down.remove(zone);
    }

    /// Makes each describe action alternate between the present and the attachments and instance
    /// states of `lag` ago, though never of a time before the lag began. Zero ends it.
    pub fn set_read_lag(&self, lag: Duration) {
        self.region().read_lag = lag;
    }

    /// Cuts pages to `size` and puts an empty one between every two. Id lists are never paged.
    pub fn set_page_size(&self, size: usize) {
        self.region().page_size = Some(size.max(1));
    }

    /// Leaves any attach on this name `attaching` until it is detached.
    pub fn hang_device(&self, machine: &Machine, device: &str) {
        self.edit_instance(machine, |instance| instance.hung.extend([device.into()]));
    }

    /// Takes a name without showing it in any read, as an image's own mappings can.
    pub fn hide_mapping(&self, machine: &Machine, device: &str) {
        self.edit_instance(machine, |instance| instance.hidden.extend([device.into()]));
    }

    /// Leaves a detach in `busy` until this is cleared or the detach is forced.
    pub fn set_busy(&self, disk: &Disk, busy: bool) {
        self.region().set_busy(&disk.handle, busy);
    }

    /// Makes attaches be accepted and then drop back to `available`.
    pub fn deny_kms(&self, disk: &Disk) {
        self.edit_volume(disk, |volume| volume.kms_denied = true);
    }

    pub fn allow_kms(&self, disk: &Disk) {
        self.edit_volume(disk, |volume| volume.kms_denied = false);
    }

    pub fn set_kms_key(&self, disk: &Disk, arn: &str) {
        self.edit_volume(disk, |volume| volume.kms_key = Some(arn.to_owned()));
    }

    /// Refuses attaches at once, as EC2 does to a caller without `kms:CreateGrant` on the key.
    pub fn set_grant_denied(&self, disk: &Disk, denied: bool) {
        self.edit_volume(disk, |volume| volume.lacks_grant = denied);
    }

    pub fn set_machine_visibility(&self, machine: &Machine, visibility: Visibility) {
        self.edit_instance(machine, |instance| instance.visibility = visibility);
    }

    pub fn set_disk_visibility(&self, disk: &Disk, visibility: Visibility) {
        self.edit_volume(disk, |volume| volume.visibility = visibility);
    }

    /// Leaves the volume's attachments out of DescribeVolumes, as reads that lag by minutes do.
    pub fn set_attachments_hidden(&self, disk: &Disk, hidden: bool) {
        self.edit_volume(disk, |volume| volume.hides_attachments = hidden);
    }

    /// Gives the machine a Nitro type, on which `sdf` and `xvdf` are two devices. On every other
    /// type they are one, and no hypervisor is reported.
    pub fn set_nitro(&self, machine: &Machine) {
        self.edit_instance(machine, |instance| instance.is_nitro = true);
    }

    /// Gives the machine an instance type with this many EBS cards.
    pub fn set_cards(&self, machine: &Machine, cards: u32) {
        self.edit_instance(machine, |instance| instance.cards = cards.max(1));
    }

    /// The card that the disk is on. An attach that names none gets card 0 where there are
    /// several, and no card at all where there is one.
    pub fn card_of(&self, machine: &Machine, disk: &Disk) -> Option<u32> {
        let region = self.region();
        let instance = region.instances.get(&machine.node_id)?;
        instance.status.attachment(&disk.handle)?.card
    }

    pub fn set_disk_creating(&self, disk: &Disk, creating: bool) {
        self.edit_volume(disk, |volume| volume.creating = creating);
    }

    /// Sets what DescribeVolumeStatus says of the volume's initialization.
    pub fn set_initializing(&self, disk: &Disk, initializing: bool) {
        self.edit_volume(disk, |volume| volume.initializing = initializing);
    }

    pub fn set_instance_state(&self, machine: &Machine, state: InstanceState) {
        self.region().set_state(&machine.node_id, state);
    }

    /// Moves the attachment's `attachTime` back by `age`.
    pub fn backdate_attachment(&self, machine: &Machine, disk: &Disk, age: Duration) {
        if let Some(status) = self.region().edit(&machine.node_id, Instant::now())
            && let Some(attachment) = status.attachment_mut(&disk.handle)
            && let Ok(earlier) = attachment.since.checked_sub(age)
        {
            attachment.since = earlier;
        }
    }

    fn region(&self) -> MutexGuard<'_, Region> {
        self.service.region()
    }

    fn edit_instance(&self, machine: &Machine, edit: impl FnOnce(&mut Instance)) {
        if let Some(instance) = self.region().instances.get_mut(&machine.node_id) {
            edit(instance);
        }
    }

    fn edit_volume(&self, disk: &Disk, edit: impl FnOnce(&mut Volume)) {
        if let Some(volume) = self.region().volumes.get_mut(&disk.handle) {
            edit(volume);
        }
    }
}

impl Cloud for Ec2 {
    fn driver(&self) -> &'static str {
        "ebs.csi.aws.com"
    }

    fn device_key(&self) -> &'static str {
        "devicePath"
    }

    fn endpoint(&self) -> String {
        self.service.endpoint()
    }

    fn berth_args(&self) -> Vec<String> {
        vec![
            "--cloud-provider=aws".to_owned(),
            format!("--aws-region={}", Self::REGION),
            format!("--aws-endpoint-url={}", self.endpoint()),
        ]
    }

    fn berth_env(&self) -> Vec<(String, String)> {
        environment([
            ("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_ACCESS_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
    }

    fn add_machine(&self, name: &str, slots: usize) -> Machine {
        self.add_machine_in_zone(name, slots, Self::ZONE)
    }

    fn add_disk(&self) -> Disk {
        disk(&self.region().add_volume(Self::ZONE, false))
    }

    fn add_shared_disk(&self) -> Disk {
        disk(&self.region().add_volume(Self::ZONE, true))
    }

    fn boot_disk(&self, machine: &Machine) -> Disk {
        disk(&root_volume_id(&machine.node_id))
    }

    fn delete_disk(&self, disk: &Disk) {
        self.region().delete_volume(&disk.handle);
    }

    fn delete_machine(&self, machine: &Machine) {
        let mut region = self.region();
        region.set_state(&machine.node_id, InstanceState::Terminated);
        region.instances.remove(&machine.node_id);
    }

    fn set_power(&self, machine: &Machine, power: Power) {
        self.set_instance_state(machine, power.into());
    }

    fn add_local_disk(&self, machine: &Machine) {
        self.edit_instance(machine, |instance| instance.has_instance_store = true);
    }

    fn attach_by_hand(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
    ) -> Result<String, SimError> {
        let mut region = self.region();
        let instance = region.instance(&machine.node_id)?;
        let first_free = || data_devices().find(|name| !instance.uses_device(name));
        let request = Attach {
            instance: machine.node_id.clone(),
            volume: disk.handle.clone(),
            device: (device.map(str::to_owned).or_else(first_free)).unwrap_or_default(),
            card: None,
        };
        Ok(region.attach(request, Phase::Attached)?.device)
    }

    fn detach_by_hand(&self, machine: &Machine, disk: &Disk) {
        self.region().release(&machine.node_id, &disk.handle, Instant::now());
    }

    fn devices(&self) -> Vec<String> {
        data_devices().collect()
    }

    fn holders(&self, disk: &Disk) -> Vec<(Machine, String)> {
        let region = self.region();
        (region.attachments(&disk.handle, None).into_iter())
            .filter(|held| held.guest_sees_it())
            .filter_map(|held| {
                let instance = region.instances.get(&held.instance)?;
                Some((instance.machine.clone(), held.device.clone()))
            })
            .collect()
    }

    fn disk_at(&self, machine: &Machine, device: &str) -> Option<Disk> {
        let region = self.region();
        let instance = region.instances.get(&machine.node_id)?;
        (instance.status.attachments.iter())
            .find(|held| held.guest_sees_it() && instance.is_same_device(&held.device, device))
            .map(|held| disk(&held.volume))
    }

    fn machine_state(&self, machine: &Machine) -> Option<MachineState> {
        let region = self.region();
        let status = &region.instances.get(&machine.node_id)?.status;
        let disks = (status.attachments.iter())
            .filter(|held| held.guest_sees_it() && !held.is_root())
            .map(|held| (held.device.clone(), disk(&held.volume)))
            .collect();
        Some(MachineState { instance: machine.node_id.clone(), power: status.state.power(), disks })
    }

    fn operations_pending(&self) -> usize {
        self.controls().delayed_mutations() + self.region().operations_pending()
    }

    fn set_operation_time(&self, time: Duration) {
        self.region().schedule.set_operation_time(time);
    }

    fn hold_operations(&self, held: bool) {
        self.region().schedule.hold(held);
    }

    fn controls(&self) -> &Controls {
        self.service.controls()
    }
}
