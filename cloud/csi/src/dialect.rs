//! Handles and node IDs are the driver's own, and opaque. A prefix keeps them apart from a cloud's.

use std::time::Duration;

use berth_state::{
    Batching, Capabilities, Device, Dialect, DiskId, DriverName, MachineId, NodeId, Pacing,
    ProviderId, Unserved, VolumeHandle,
};

use crate::identity::Identity;

const PREFIX: &str = "csi:";
/// CSI allows 128 and 256 bytes, and drivers exceed that.
const MAX_ID_BYTES: usize = 4096;
/// CSI gives no bound. A driver must refuse an unpublish while the publish still runs, so this only
/// has to cover a request that the driver has yet to read.
const SETTLING_TIME: Duration = Duration::from_secs(15);
/// Drivers pass on what their own cloud lists, with its delay.
const READ_LAG: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct CsiDialect(pub Identity);

impl Dialect for CsiDialect {
    fn driver(&self) -> DriverName {
        self.0.name.clone()
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        disk_id(handle.as_str())
    }

    fn machine(&self, node: &NodeId, _: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        machine_id(node.as_str())
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        machine_id(drivers_own(stored, "node ID")?)
    }

    fn device_key(&self) -> Option<&'static str> {
        None
    }

    fn fixed_device(&self, disk: &DiskId) -> Option<Device> {
        Some(device_of(disk))
    }

    fn pacing(&self) -> Pacing {
        Pacing { settling_time: SETTLING_TIME, read_lag: READ_LAG, batching: Batching::PerDisk }
    }

    fn capabilities(&self) -> Capabilities {
        let mut can = Capabilities::default();
        (can.attaches, can.lists, can.knows_machines) =
            (self.0.publishes, self.0.lists_nodes, false);
        can
    }
}

/// The publish context is opaque, so rule 4 is the driver's to keep. No two volumes share this.
pub(crate) fn device_of(disk: &DiskId) -> Device {
    Device::new(disk.as_str())
}

pub(crate) fn disk_id(handle: &str) -> Result<DiskId, Unserved> {
    Ok(DiskId::new(format!("{PREFIX}{}", checked(handle, "volume handle")?)))
}

pub(crate) fn machine_id(node_id: &str) -> Result<MachineId, Unserved> {
    Ok(MachineId::new(format!("{PREFIX}{}", checked(node_id, "node ID")?)))
}

/// The ID as the driver knows it.
pub(crate) fn drivers_own<'a>(id: &'a str, kind: &str) -> Result<&'a str, Unserved> {
    let own = id.strip_prefix(PREFIX);
    checked(own.ok_or_else(|| Unserved(format!("the {kind} is not a CSI driver's")))?, kind)
}

/// An unpublish with an empty node ID would detach the volume from every node.
fn checked<'a>(id: &'a str, kind: &str) -> Result<&'a str, Unserved> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES {
        Err(Unserved(format!("the {kind} is empty, or longer than {MAX_ID_BYTES} bytes")))
    } else {
        Ok(id)
    }
}
