//! The controller service of a CSI driver, on a Unix socket.

mod driver;
mod messages;
mod socket;
mod storage;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use self::driver::Driver;
pub use self::messages::{CsiCapability, CsiMode, PublishRequest, UnpublishRequest};
pub use self::storage::Listed;
use crate::{CallKind, Cloud, Controls, Disk, Machine, Power, SimError, lock};

pub struct CsiDriver {
    driver: Arc<Driver>,
    folder: TempDir,
    server: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl CsiDriver {
    /// One that attaches, and lists where its volumes are.
    pub fn start() -> io::Result<Self> {
        use CsiCapability::{ListVolumes, ListVolumesPublishedNodes, PublishUnpublishVolume};
        Self::start_with(Some(&[PublishUnpublishVolume, ListVolumes, ListVolumesPublishedNodes]))
    }

    /// `None` gives one that has no controller service.
    pub fn start_with(capabilities: Option<&[CsiCapability]>) -> io::Result<Self> {
        let capabilities = capabilities.map(|all| all.iter().copied().collect());
        let driver = Arc::new(Driver::new("disk.csi.example.com", capabilities));
        let csi = Self { driver, folder: tempfile::tempdir()?, server: Mutex::default() };
        csi.listen().map(|()| csi)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("csi.sock")
    }

    /// Ends the connections and removes the socket. Operations that are under way go on.
    pub fn stop(&self) -> io::Result<()> {
        lock(&self.server).take();
        fs::remove_file(self.socket())
    }

    pub fn listen(&self) -> io::Result<()> {
        let serving = socket::serve(UnixListener::bind(self.socket())?, self.driver.clone());
        *lock(&self.server) = Some(AbortOnDropHandle::new(tokio::spawn(serving)));
        Ok(())
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.driver.state().is_ready = is_ready;
    }

    /// For a machine that is added later, and that a cloud knows too.
    pub fn set_provider_id(&self, node: &str, provider_id: &str) {
        self.driver.state().storage.provider_ids.insert(node.into(), provider_id.into());
    }

    pub fn rename(&self, name: &'static str) {
        self.driver.state().name = name;
    }

    /// From now on a publish or an unpublish needs this secret, and no other.
    pub fn require_secret(&self, key: &str, value: &str) {
        self.driver.state().required_secrets = [(key.into(), value.into())].into();
    }

    /// The next call of this kind gets this gRPC code, and has no effect.
    pub fn fail_next(&self, kind: CallKind, code: i32) {
        self.driver.state().next_errors.push_back((kind, Code::from_i32(code)));
    }

    pub fn list_as(&self, disk: &Disk, listed: Listed) {
        if let Some(volume) = self.driver.state().storage.volumes.get_mut(&disk.handle) {
            volume.listed = listed;
        }
    }

    /// The most recent ones, as they arrived.
    pub fn publishes(&self) -> Vec<PublishRequest> {
        self.driver.state().publishes.clone().into()
    }

    pub fn unpublishes(&self) -> Vec<UnpublishRequest> {
        self.driver.state().unpublishes.clone().into()
    }
}

impl Cloud for CsiDriver {
    fn driver(&self) -> &'static str {
        self.driver.state().name
    }

    fn device_key(&self) -> &'static str {
        storage::DEVICE_KEY
    }

    fn endpoint(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    fn berth_args(&self) -> Vec<String> {
        vec![format!("--csi-address={}", self.socket().display())]
    }

    fn berth_env(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn add_machine(&self, name: &str, slots: usize) -> Machine {
        self.driver.state().storage.add_node(name, slots)
    }

    fn add_disk(&self) -> Disk {
        self.driver.state().storage.add_volume(false)
    }

    fn add_shared_disk(&self) -> Disk {
        self.driver.state().storage.add_volume(true)
    }

    /// The driver knows nothing of it.
    fn boot_disk(&self, machine: &Machine) -> Disk {
        Disk { handle: format!("boot-{}", machine.node_id) }
    }

    fn delete_disk(&self, disk: &Disk) {
        let storage = &mut self.driver.state().storage;
        storage.detach(&disk.handle, "");
        storage.volumes.remove(&disk.handle);
    }

    fn delete_machine(&self, machine: &Machine) {
        let storage = &mut self.driver.state().storage;
        let disks = storage.nodes.remove(&machine.node_id).into_iter().flat_map(|it| it.disks);
        disks.for_each(|(_, handle)| storage.detach(&handle, &machine.node_id));
    }

    fn set_power(&self, machine: &Machine, power: Power) {
        if let Some(node) = self.driver.state().storage.nodes.get_mut(&machine.node_id) {
            node.power = power;
        }
    }

    fn attach_by_hand(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
    ) -> Result<String, SimError> {
        let attached = self.driver.state().storage.attach(&disk.handle, &machine.node_id, device);
        attached
            .map_err(|it| SimError { code: it.code().description(), message: it.message().into() })
    }

    fn detach_by_hand(&self, machine: &Machine, disk: &Disk) {
        self.driver.state().storage.detach(&disk.handle, &machine.node_id);
    }

    fn devices(&self) -> Vec<String> {
        (0..8).map(storage::device).collect()
    }

    fn has_forced_detach(&self) -> bool {
        false
    }

    fn holders(&self, disk: &Disk) -> Vec<(Machine, String)> {
        self.driver.state().storage.holders(&disk.handle)
    }

    fn disk_at(&self, machine: &Machine, device: &str) -> Option<Disk> {
        let storage = &self.driver.state().storage;
        Some(Disk { handle: storage.nodes.get(&machine.node_id)?.disks.get(device)?.clone() })
    }

    fn operations_pending(&self) -> usize {
        self.driver.controls.delayed_mutations() + self.driver.state().busy.len()
    }

    fn set_operation_time(&self, time: Duration) {
        self.driver.state().operation_time = time;
    }

    fn hold_operations(&self, held: bool) {
        self.driver.is_held.send_replace(held);
    }

    fn controls(&self) -> &Controls {
        &self.driver.controls
    }
}
