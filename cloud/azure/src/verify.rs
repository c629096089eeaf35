//! Where disks are: for many machines by listing, and for single disks by fresh reads.

use berth_provider::{Rank, Urgency, read_in_groups};
use berth_state::{DiskId, Failure, Location, MachineId, Reading, Slot};
use futures::future::join_all;

use crate::arm::{Arm, ArmError, Listing, Lookup, reading};
use crate::dialect::{disk_path, vm_path};
use crate::id::{Pool, VmPath};
use crate::model::{Disk, Vm};

/// Up to this many VMs of a pool are read one by one when somebody waits for the answer.
const FEW: usize = 3;

pub(crate) async fn verify(
    arm: &Arm,
    machines: &[MachineId],
    urgency: Urgency,
) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
    read_in_groups(
        machines,
        vm_path,
        |vm| vm.pool.clone(),
        |pool, vms| verify_pool(arm, pool, vms, urgency),
    )
    .await
}

async fn verify_pool(
    arm: &Arm,
    pool: Pool,
    vms: Vec<VmPath>,
    urgency: Urgency,
) -> Vec<Reading<Vec<Slot>>> {
    let listing = Listing::Pool(pool);
    let prefers_gets = urgency != Urgency::Background || !arm.may_list(&listing);
    if prefers_gets && vms.len() <= FEW && vms.iter().all(|vm| arm.may_watch(vm)) {
        let lookups = join_all(vms.iter().map(|vm| arm.vm(vm, urgency.into()))).await;
        return lookups.into_iter().map(|vm| reading(vm).map(|vm| vm.slots())).collect();
    }
    let slots = |json: &[u8]| Vm::parse(json).map(|vm| vm.slots());
    match arm.list(&listing, &vms, slots, urgency.into()).await {
        Ok(lookups) => lookups.into_iter().map(reading).collect(),
        Err(error) => vec![reading(Err(error)); vms.len()],
    }
}

/// Reads the disks first. The VM's own quota is small, so it is read only if they leave a doubt.
pub(crate) async fn locate(
    arm: &Arm,
    machine: &MachineId,
    disks: &[DiskId],
) -> Vec<(DiskId, Reading<Location>)> {
    let read_disk = async |disk: &DiskId| match disk_path(disk.as_str()) {
        Ok(path) => reading(arm.disk(&path, Rank::SHARED).await),
        Err(unserved) => Reading::Unknown(Failure::new(unserved)),
    };
    let records = join_all(disks.iter().map(read_disk)).await;
    let mut vm = None;
    let mut readings = Vec::new();
    for (disk, record) in disks.iter().zip(records) {
        let reading = match record {
            Reading::Found(record) if record.is_taken_by_others(machine) => {
                Reading::Found(Location::Elsewhere(record.holders.into_iter().collect()))
            }
            record => {
                let lookup = match &vm {
                    Some(lookup) => lookup,
                    None => vm.insert(read_vm(arm, machine).await),
                };
                match lookup {
                    Ok(vm) => location(machine, vm.as_ref(), disk, record),
                    Err(error) => Reading::Unknown(Failure::new(error)),
                }
            }
        };
        readings.push((disk.clone(), reading));
    }
    readings
}

/// Rule 6: if no VM has the node's name, the one that holds the disk may be the node's own.
pub(crate) async fn locate_from_guess(
    arm: &Arm,
    machine: &MachineId,
    disks: &[DiskId],
) -> Vec<(DiskId, Reading<Location>)> {
    let is_held = |reading: &Reading<Location>| matches!(reading, Reading::Found(Location::Elsewhere(holders)) if !holders.is_empty());
    let mut readings = locate(arm, machine, disks).await;
    if readings.iter().any(|(_, it)| is_held(it))
        && !matches!(read_vm(arm, machine).await, Ok(Some(_)))
    {
        for (_, reading) in readings.iter_mut().filter(|(_, it)| is_held(it)) {
            *reading = Reading::Unknown(Failure::new(
                "no VM of the node's name was found, and another VM holds the disk; set the node's providerID",
            ));
        }
    }
    readings
}

async fn read_vm(arm: &Arm, machine: &MachineId) -> Lookup<Vm> {
    let path = vm_path(machine.as_str()).map_err(|why| ArmError::NotSent(Failure::new(why)))?;
    if path.is_stand_in() {
        return Ok(None);
    }
    if !arm.may_locate(&path) {
        return Err(ArmError::Throttled { retry_after: None });
    }
    arm.vm(&path, Rank::SHARED).await
}

fn location(
    machine: &MachineId,
    vm: Option<&Vm>,
    disk: &DiskId,
    record: Reading<Disk>,
) -> Reading<Location> {
    if let Some(vm) = vm {
        if vm.boot_disk.as_ref() == Some(disk) {
            return Reading::Unknown(Failure::new("the disk is the VM's boot disk"));
        }
        match vm.entry(disk) {
            Some(entry) if vm.is_settled(entry) => {
                return Reading::Found(Location::Here(entry.lun.device()));
            }
            Some(_) => return Reading::Found(Location::Changing),
            None => {}
        }
    }
    record.map(|disk| {
        if disk.holders.contains(machine) {
            Location::Changing
        } else {
            Location::Elsewhere(disk.holders.into_iter().collect())
        }
    })
}
