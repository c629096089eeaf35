//! Disks of PersistentVolumes on machines where no VolumeAttachment records them.

use std::collections::BTreeMap;

use berth_state::{DiskId, DriverName, Inspection, MachineId, NodeName, PvName, Reading, Slot};

pub(crate) struct Dangling {
    pub driver: DriverName,
    pub pv: PvName,
    pub node: NodeName,
    pub machine: MachineId,
    pub disk: DiskId,
}

/// These are not yet confirmed by a fresh read.
pub(super) fn suspects(
    inspection: &Inspection,
    driver: &DriverName,
    readings: &BTreeMap<MachineId, Reading<Vec<Slot>>>,
) -> Vec<Dangling> {
    let mut sightings = Vec::new();
    for (machine, reading) in readings {
        let Reading::Found(slots) = reading else { continue };
        sightings.extend(slots.iter().filter(|slot| slot.settled).filter_map(
            |Slot { disk, .. }| {
                let (node, pv) = inspection.dangling(machine, disk)?;
                Some(Dangling {
                    driver: driver.clone(),
                    pv: pv.clone(),
                    node: node.clone(),
                    machine: machine.clone(),
                    disk: disk.clone(),
                })
            },
        ));
    }
    sightings
}
