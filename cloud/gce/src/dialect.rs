//! How Kubernetes names Compute Engine's disks and instances, and what its node plugin expects.

use std::time::Duration;

use berth_state::{
    Attributes, Batching, Device, Dialect, DiskId, DriverName, MachineId, NodeId, Pacing,
    ProviderId, Unserved, VolumeAccess, VolumeHandle,
};

use crate::id::{Handle, InstancePath, Project};

const CACHE_SIZE: &str = "data-cache-size";
const CACHE_MODE: &str = "data-cache-mode";

#[derive(Debug)]
pub(crate) struct GceDialect {
    /// The project for handles that name none.
    pub(crate) project: Option<Project>,
    pub(crate) driver: Option<DriverName>,
}

impl Dialect for GceDialect {
    fn driver(&self) -> DriverName {
        self.driver.clone().unwrap_or_else(|| "pd.csi.storage.gke.io".into())
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        Ok(Handle::parse(handle.as_str())?.or_project(self.project.as_ref()).id())
    }

    fn disk_on(&self, disk: &DiskId, machine: &MachineId) -> DiskId {
        match (Handle::parse(disk.as_str()), InstancePath::parse(machine.as_str())) {
            (Ok(handle), Ok(instance)) => handle.on(&instance).id(),
            _ => disk.clone(),
        }
    }

    /// Rule 1: the name identifies the machine. A new instance can take it only once the old one is
    /// deleted, which releases all of its disks.
    fn machine(&self, node: &NodeId, _: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        self.stored_machine(node.as_str())
    }

    fn machine_of(&self, provider: &ProviderId) -> Option<MachineId> {
        let (project, rest) = provider.as_str().strip_prefix("gce://")?.split_once('/')?;
        let (zone, name) = rest.split_once('/')?;
        self.stored_machine(&format!("projects/{project}/zones/{zone}/instances/{name}")).ok()
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        InstancePath::parse(stored).map(|instance| instance.id())
    }

    fn account<'a>(&self, machine: &'a MachineId) -> &'a str {
        machine.as_str().split('/').nth(1).unwrap_or_default()
    }

    /// The node plugin mounts a file system read-only if it is told ReadOnlyMany, and kubelet
    /// tells it only the first mode.
    fn shares(&self, access: VolumeAccess) -> bool {
        if access.read_write_many {
            access.block
        } else {
            access.read_only_many && !access.read_write_once
        }
    }

    fn device_key(&self) -> Option<&'static str> {
        None
    }

    fn fixed_device(&self, disk: &DiskId) -> Option<Device> {
        Handle::parse(disk.as_str()).ok().map(|handle| handle.device())
    }

    /// Without these keys the node plugin mounts the volume with no cache, and says nothing.
    fn publish_context(&self, attributes: &Attributes) -> Attributes {
        let is_cached = attributes.get(CACHE_SIZE).is_some_and(|size| !size.is_empty());
        let keys = [CACHE_SIZE, CACHE_MODE].into_iter().filter(|_| is_cached);
        keys.map(|key| (key.into(), attributes.get(key).cloned().unwrap_or_default())).collect()
    }

    fn can_take_over(&self, disk: &DiskId, attributes: &Attributes) -> bool {
        attributes.get("force-attach").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            && Handle::parse(disk.as_str()).is_ok_and(|handle| handle.is_regional)
    }

    fn pacing(&self) -> Pacing {
        Pacing {
            // An accepted operation is listed until it ends, so only a request that is still in
            // transit can take effect unseen.
            settling_time: Duration::from_secs(60),
            read_lag: Duration::ZERO,
            batching: Batching::PerDisk,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONAL: &str = "projects/shop/zones/us-east1-b/disks/data";
    const REGIONAL: &str = "projects/shop/regions/us-east1/disks/data";
    const DIALECT: GceDialect = GceDialect { project: None, driver: None };

    fn attributes(pairs: &[(&str, &str)]) -> Attributes {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn the_configured_project_goes_before_the_nodes() {
        let dialect = GceDialect { project: "shop".parse().ok(), driver: None };
        let machine = "projects/other/zones/us-east1-b/instances/node".into();
        let disk = dialect.disk(&"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data".into());
        assert_eq!(dialect.disk_on(&disk.unwrap(), &machine).as_str(), ZONAL);
        assert_eq!(dialect.account(&machine), "other");
    }

    #[test]
    fn only_the_cache_keys_are_published() {
        let cache = [(CACHE_SIZE, "10"), (CACHE_MODE, "writethrough")];
        let all = attributes(&[cache[0], cache[1], ("partition", "1")]);
        assert_eq!(DIALECT.publish_context(&all), attributes(&cache));
        assert_eq!(DIALECT.publish_context(&attributes(&cache[1..])), Attributes::new());
    }

    #[test]
    fn only_a_regional_disk_that_asks_for_it_can_be_taken_over() {
        let can = |disk: &str, value| {
            DIALECT.can_take_over(&disk.into(), &attributes(&[("force-attach", value)]))
        };
        assert_eq!([can(REGIONAL, "True"), can(REGIONAL, "false")], [true, false]);
        assert!(!can(ZONAL, "true"));
    }
}
