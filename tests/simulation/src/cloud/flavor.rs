//! The three kinds of cloud and a CSI driver, and how they spell things.

use std::time::Duration;

use berth_state::*;

use crate::seconds;

pub const CLOUD_DRIVER: &str = "cloud";
/// Allows a forced attach, which takes the disk from its holder.
pub const TAKE_OVER_ATTRIBUTE: &str = "take-over";
pub(crate) const DEVICE_KEY: &str = "device";
/// Starts the ID of a disk in another project than the machines'.
const OTHER_PROJECT: &str = "other-";
/// Starts a handle that leaves its project to the machine.
const OPEN_PROJECT: &str = "open-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavor {
    /// As EC2: one call for each disk, device names that rotate, reads that go back in time.
    #[default]
    Names,
    /// As Azure: one update at a time for each machine, the lowest free LUN, and a machine that
    /// only its Node can tell.
    Luns,
    /// As Compute Engine: the disk's name is its device, and a detach names only that. `other-v` is
    /// a second disk named `v`, and the handle `open-v` means the `v` of the machine's project.
    Fixed,
    /// As a CSI driver: it reads no power, its publish context names a device that follows from the
    /// disk, and its errors and lists prove little.
    Csi { lists: bool },
}

impl Flavor {
    /// Where the node plugin looks for the disk, if the VolumeAttachment has no say in that.
    pub(crate) fn device_named_after(self, disk: &DiskId) -> Option<Device> {
        (self == Self::Fixed || self.is_csi()).then(|| name_in(disk.as_str()).into())
    }

    pub(crate) fn is_csi(self) -> bool {
        matches!(self, Self::Csi { .. })
    }
}

impl Dialect for Flavor {
    fn driver(&self) -> DriverName {
        CLOUD_DRIVER.into()
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        parse_handle(handle).ok_or_else(|| Unserved(format!("{handle:?} is not a disk ID")))
    }

    fn disk_on(&self, disk: &DiskId, _: &MachineId) -> DiskId {
        completed(disk)
    }

    fn machine(&self, node: &NodeId, provider: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        if *self == Self::Luns && provider.is_none() {
            return Err(Unserved("the Node has no providerID".into()));
        }
        self.stored_machine(node.as_str())
    }

    fn names_account(&self, _: &MachineId) -> bool {
        *self != Self::Names
    }

    fn stand_in_machine(&self, _: &DiskId, _: &NodeId) -> Option<MachineId> {
        (*self == Self::Luns).then(|| "none".into())
    }

    fn shares(&self, access: VolumeAccess) -> bool {
        access.block && access.read_write_many
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        let machine = stored.starts_with('i').then(|| stored.into());
        machine.ok_or_else(|| Unserved(format!("{stored:?} is not a machine ID")))
    }

    fn device_key(&self) -> Option<&'static str> {
        matches!(self, Self::Names | Self::Luns).then_some(DEVICE_KEY)
    }

    fn fixed_device(&self, disk: &DiskId) -> Option<Device> {
        self.device_named_after(disk)
    }

    fn can_take_over(&self, _: &DiskId, attributes: &Attributes) -> bool {
        attributes.contains_key(TAKE_OVER_ATTRIBUTE)
    }

    fn pacing(&self) -> Pacing {
        let (settling_time, read_lag, batching) = match self {
            Self::Names => (seconds(30), seconds(10), Batching::PerDisk),
            Self::Luns => (seconds(90), Duration::ZERO, Batching::PerMachine),
            Self::Fixed => (seconds(60), Duration::ZERO, Batching::PerDisk),
            Self::Csi { .. } => (seconds(15), seconds(10), Batching::PerDisk),
        };
        Pacing { settling_time, read_lag, batching }
    }

    fn capabilities(&self) -> Capabilities {
        let mut can = Capabilities::default();
        if let Self::Csi { lists } = *self {
            (can.lists, can.knows_machines) = (lists, false);
        }
        can
    }
}

/// Handles compare without case.
fn parse_handle(handle: &VolumeHandle) -> Option<DiskId> {
    let handle = handle.as_str();
    name_in(handle)
        .bytes()
        .all(|it| it.is_ascii_alphanumeric())
        .then(|| DiskId::new(handle.to_ascii_lowercase()))
}

fn name_in(id: &str) -> &str {
    id.strip_prefix(OTHER_PROJECT).or(id.strip_prefix(OPEN_PROJECT)).unwrap_or(id)
}

/// All machines are in one project.
fn completed(disk: &DiskId) -> DiskId {
    disk.as_str().strip_prefix(OPEN_PROJECT).map_or_else(|| disk.clone(), DiskId::new)
}

/// `None` for a volume that is not this cloud's.
pub(crate) fn disk_of(volume: &Volume) -> Option<DiskId> {
    let csi = volume.csi.as_ref().filter(|csi| csi.driver.as_str() == CLOUD_DRIVER)?;
    parse_handle(&csi.handle).as_ref().map(completed)
}

/// The cloud's driver shares no file system, whatever its access modes say.
pub(crate) fn may_share(volume: &Volume) -> bool {
    let access = disk_of(volume).and(volume.csi.as_ref()).and_then(|csi| csi.attributes.access());
    volume.multi_attach && access.is_none_or(|access| access.block)
}
