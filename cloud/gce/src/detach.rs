//! Detaching one disk. Compute Engine has no forced detach.

use berth_provider::Rank;
use berth_state::{Batch, Detach, Failure, Outcome, Power};

use crate::api::{Api, Change, Error, Kind};
use crate::id::{DiskPath, InstancePath};

pub(crate) async fn detach(
    api: &Api,
    batch: &Batch,
    work: &Detach,
    rank: Rank,
) -> Result<Outcome, Error> {
    let path = InstancePath::parse(batch.machine.as_str())?;
    let disk = DiskPath::parse(work.disk.as_str())?;

    let turn = api.turn(&path, &disk, rank).await?;
    let Some(instance) = api.instance(&path, rank).await? else {
        return without_instance(api, &path, &disk, rank).await;
    };
    // The request names only a device, so the source must have been seen at that device.
    let Some(entry) = instance.data_disk(&disk)? else { return Ok(Outcome::Detached) };
    if work.only_if_stopped && instance.power() != Power::Stopped {
        return Ok(Outcome::NotStopped);
    }
    match turn.change(Change::Detach(entry.device_name.clone())).await {
        Ok(()) => Ok(Outcome::Detached),
        Err(error) if matches!(error.kind, Kind::NotAttached | Kind::NotFound) => {
            match api.instance(&path, rank).await? {
                None => without_instance(api, &path, &disk, rank).await,
                Some(instance) if instance.data_disk(&disk)?.is_none() => Ok(Outcome::Detached),
                Some(_) => Err(error),
            }
        }
        Err(error) => Err(error),
    }
}

/// Rule 6: only the disk can show that the instance is gone, and not just hidden from these
/// credentials.
async fn without_instance(
    api: &Api,
    path: &InstancePath,
    disk: &DiskPath,
    rank: Rank,
) -> Result<Outcome, Error> {
    Ok(match api.disk(disk, rank).await? {
        None => Outcome::MachineGone,
        Some(disk) if disk.holders().contains(&path.id()) => Outcome::Refused(Failure::new(
            "the instance is not found, but the disk still names it as a user",
        )),
        Some(_) => Outcome::Detached,
    })
}
