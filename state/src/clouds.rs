//! How the clouds differ, and which volume handles mean one disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use crate::model::{
    Attributes, Capabilities, Device, Dialect, DiskId, DriverName, MachineId, Pacing, ProviderId,
    Status, Unserved, Volume,
};

/// A provider's dialect, with what follows from it for the reconciler.
#[derive(Clone)]
pub(crate) struct Cloud {
    dialect: Arc<dyn Dialect>,
    pub driver: DriverName,
    pub pacing: Pacing,
    pub can: Capabilities,
    devices: Devices,
}

/// How the node plugin finds a disk.
#[derive(Clone, Copy, PartialEq)]
enum Devices {
    /// At the device that this key of `attachmentMetadata` gives.
    Keyed(&'static str),
    NamedAfterDisk,
}

impl Cloud {
    /// The device that a status sends kubelet to. Kubelet uses one in the metadata whatever
    /// `attached` says. A fixed device cannot be cleared, so it counts only while there is no error.
    pub(crate) fn published_device(
        &self,
        status: &Status,
        disk: Option<&DiskId>,
    ) -> Option<Device> {
        match self.devices {
            Devices::Keyed(key) => status.metadata.get(key).map(Device::new),
            Devices::NamedAfterDisk => {
                self.fixed_device(disk.filter(|_| status.is_cleanly_attached())?)
            }
        }
    }

    /// The `attachmentMetadata` that publishes a device.
    pub(crate) fn metadata(&self, attributes: &Attributes, device: &Device) -> Attributes {
        let mut metadata = self.publish_context(attributes);
        if let Devices::Keyed(key) = self.devices {
            metadata.extend([(key.into(), device.to_string())]);
        }
        metadata
    }
}

impl Deref for Cloud {
    type Target = dyn Dialect;

    fn deref(&self) -> &Self::Target {
        self.dialect.as_ref()
    }
}

#[derive(Clone)]
pub(crate) struct Clouds {
    attaching: BTreeMap<DriverName, Cloud>,
    /// The drivers that have nothing to attach. Their volumes count as having no provider.
    others: BTreeSet<DriverName>,
}

impl Clouds {
    pub(crate) fn new(dialects: impl IntoIterator<Item = Arc<dyn Dialect>>) -> Self {
        let clouds = dialects.into_iter().map(|dialect| Cloud {
            driver: dialect.driver(),
            pacing: dialect.pacing(),
            can: dialect.capabilities(),
            devices: dialect.device_key().map_or(Devices::NamedAfterDisk, Devices::Keyed),
            dialect,
        });
        let (attaching, others): (Vec<_>, Vec<_>) = clouds.partition(|cloud| cloud.can.attaches);
        Self {
            attaching: attaching.into_iter().map(|cloud| (cloud.driver.clone(), cloud)).collect(),
            others: others.into_iter().map(|cloud| cloud.driver).collect(),
        }
    }

    pub(crate) fn drivers(&self) -> impl Iterator<Item = &DriverName> {
        self.attaching.keys()
    }

    pub(crate) fn get(&self, driver: &DriverName) -> Option<&Cloud> {
        self.attaching.get(driver)
    }

    pub(crate) fn has_nothing_to_attach(&self, driver: &DriverName) -> bool {
        self.others.contains(driver)
    }

    pub(crate) fn knows_machines(&self, driver: &DriverName) -> bool {
        self.get(driver).is_some_and(|cloud| cloud.can.knows_machines)
    }

    pub(crate) fn of(&self, volume: &Volume) -> Option<&Cloud> {
        self.get(volume.driver()?)
    }

    pub(crate) fn machine_of(&self, provider: &ProviderId) -> Option<(DriverName, MachineId)> {
        let mut clouds = self.attaching.values();
        clouds.find_map(|cloud| Some((cloud.driver.clone(), cloud.machine_of(provider)?)))
    }

    /// `None` for a volume that has no provider.
    pub(crate) fn parse_handle(&self, volume: &Volume) -> Option<Result<DiskId, Unserved>> {
        Some(self.of(volume)?.disk(&volume.csi.as_ref()?.handle))
    }

    /// The provider's ID for the handle, which all its aliases share, or else the unique name.
    pub(crate) fn disk_of(&self, volume: &Volume) -> DiskId {
        let parsed = self.parse_handle(volume).and_then(Result::ok);
        parsed.unwrap_or_else(|| DiskId::new(volume.name.as_str()))
    }

    /// Where devices are named after disks, that name. It links a handle that leaves its project
    /// or zone open to the complete handles of the same disk.
    pub(crate) fn device_name(&self, volume: &Volume) -> Option<Device> {
        let cloud = self
            .of(volume)
            .filter(|cloud| cloud.devices == Devices::NamedAfterDisk && cloud.can.knows_machines)?;
        cloud.fixed_device(&self.disk_of(volume))
    }
}
