//! How Kubernetes names Azure's disks and machines.

use std::time::Duration;

use berth_state::{
    Batching, Dialect, DiskId, DriverName, MachineId, NodeId, Pacing, ProviderId, Unserved,
    VolumeAccess, VolumeHandle,
};

use crate::id::{DiskPath, VmPath};
use crate::node_names::NodeNames;

const COMPUTE: &str = "/subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Compute";

#[derive(Debug, Default)]
pub(crate) struct AzureDialect {
    pub(crate) node_names: NodeNames,
    pub(crate) driver: Option<DriverName>,
}

impl Dialect for AzureDialect {
    fn driver(&self) -> DriverName {
        self.driver.clone().unwrap_or_else(|| "disk.csi.azure.com".into())
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        disk_path(handle.as_str()).map(|disk| disk.id())
    }

    /// The driver's node ID is only the node's name, which says neither where the VM is nor,
    /// in a scale set, what it is called. So the providerID goes first.
    fn machine(&self, node: &NodeId, provider: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        match provider.and_then(resource_id) {
            Some(id) => self.stored_machine(id).inspect(|it| self.node_names.confirm(node, it)),
            None => self.node_names.guess(node),
        }
    }

    fn machine_of(&self, provider: &ProviderId) -> Option<MachineId> {
        self.stored_machine(resource_id(provider)?).ok()
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        vm_path(stored).map(|vm| vm.id())
    }

    fn account<'a>(&self, machine: &'a MachineId) -> &'a str {
        machine.as_str().split('/').nth(2).unwrap_or_default()
    }

    /// Rule 6: if a VM that was guessed is not found, the node may be running on another.
    fn names_account(&self, machine: &MachineId) -> bool {
        !self.node_names.is_guess(machine)
    }

    fn stand_in_machine(&self, disk: &DiskId, node: &NodeId) -> Option<MachineId> {
        Some(VmPath::stand_in(&DiskPath::parse(disk.as_str())?.group, node.as_str())?.id())
    }

    /// The driver shares no file system, since Azure has no read-only attach.
    fn shares(&self, access: VolumeAccess) -> bool {
        access.block && (access.read_write_many || access.read_only_many && !access.read_write_once)
    }

    fn device_key(&self) -> Option<&'static str> {
        Some("LUN")
    }

    fn pacing(&self) -> Pacing {
        Pacing {
            // An accepted update shows in the VM at once, so only a request that is still in
            // transit can take effect unseen. ARM gives up on those after a minute.
            settling_time: Duration::from_secs(90),
            read_lag: Duration::ZERO,
            batching: Batching::PerMachine,
        }
    }
}

fn resource_id(provider: &ProviderId) -> Option<&str> {
    let (scheme, id) = provider.as_str().split_once("://")?;
    scheme.eq_ignore_ascii_case("azure").then_some(id)
}

pub(crate) fn disk_path(id: &str) -> Result<DiskPath, Unserved> {
    DiskPath::parse(id).ok_or_else(|| {
        Unserved(format!(
            "the volume handle is not that of a managed disk: expected {COMPUTE}/disks/NAME"
        ))
    })
}

pub(crate) fn vm_path(id: &str) -> Result<VmPath, Unserved> {
    VmPath::parse(id).ok_or_else(|| {
        Unserved(format!(
            "the machine is not an Azure VM: expected {COMPUTE}, then /virtualMachines/NAME or \
             /virtualMachineScaleSets/NAME/virtualMachines/NUMBER"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::COMPUTE;

    fn machine(provider_id: Option<&str>) -> Result<MachineId, Unserved> {
        AzureDialect::default().machine(&"node".into(), provider_id.map(ProviderId::new).as_ref())
    }

    #[test]
    fn the_provider_id_names_the_machine_and_its_account() {
        let id = machine(Some(&format!("azure://{COMPUTE}/virtualMachines/VM"))).unwrap();
        assert_eq!(AzureDialect::default().stored_machine(id.as_str()), Ok(id.clone()));
        assert_eq!(AzureDialect::default().account(&id), "00000000-0000-0000-0000-00000000000a");
    }

    #[test]
    fn a_machine_is_not_guessed_without_a_resource_group() {
        for provider_id in [None, Some(""), Some("aws:///zone/i-1"), Some("azure://node")] {
            assert!(machine(provider_id).is_err(), "{provider_id:?}");
        }
    }

    #[test]
    fn an_unmanaged_disk_is_not_served() {
        let handle = "https://account.blob.core.windows.net/vhds/disk.vhd".into();
        assert!(AzureDialect::default().disk(&handle).unwrap_err().0.contains("managed disk"));
    }
}
