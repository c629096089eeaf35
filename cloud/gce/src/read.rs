//! Verification, power, and the fresh read of single disks.

use std::collections::HashMap;
use std::time::Duration;

use berth_provider::{Rank, read_in_groups, read_power_in_groups};
use berth_state::{DiskId, Location, MachineId, Power, Reading, Slot};
use futures::future::join_all;
use tokio::time::timeout;

use crate::api::{Api, Error, Operation};
use crate::id::{DiskPath, InstancePath};
use crate::model::Instance;

/// Up to this many instances of a zone are read one by one, since a listing also holds every
/// other instance of the project there.
const MAX_SINGLE_READS: usize = 2;
/// A zone with thousands of instances takes longer to list than a power read may last. After this
/// long, the instances are read one by one.
const LONGEST_POWER_LISTING: Duration = Duration::from_secs(4);
/// That many reads after each such wait take half of the default read budget.
const MAX_READS_AFTER_SLOW_LISTING: usize = 20;

pub(crate) async fn slots(
    api: &Api,
    machines: &[MachineId],
    rank: Rank,
) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
    let read = |_, paths: Vec<InstancePath>| async move {
        let instances = in_zone(api, &paths, rank).await;
        instances.into_iter().map(|it| it.map(|instance| instance.slots())).collect()
    };
    read_in_groups(machines, InstancePath::parse, |path| path.zone.clone(), read).await
}

pub(crate) async fn power(api: &Api, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
    let read = |_, paths: Vec<InstancePath>| async move {
        let was_listed = paths.len() > MAX_SINGLE_READS;
        let listing = in_zone(api, &paths, Rank::SHARED);
        let instances = if was_listed && paths.len() <= MAX_READS_AFTER_SLOW_LISTING {
            let listed = timeout(LONGEST_POWER_LISTING, listing).await;
            // Each instance that the listing has not shown is read below.
            listed.unwrap_or_else(|_| vec![Reading::NotFound; paths.len()])
        } else {
            listing.await
        };
        // A missing instance may be fenced, so its absence from a listing is not enough.
        let confirmed = paths.iter().zip(instances).map(|(path, instance)| async move {
            match instance {
                Reading::NotFound if was_listed => reading(api.instance(path, Rank::SHARED).await),
                instance => instance,
            }
        });
        let instances = join_all(confirmed).await;
        instances.into_iter().map(|it| it.map(|instance| instance.power())).collect()
    };
    read_power_in_groups(machines, InstancePath::parse, |path| path.zone.clone(), read).await
}

/// One reading for each of `paths`, which share a zone.
async fn in_zone(api: &Api, paths: &[InstancePath], rank: Rank) -> Vec<Reading<Instance>> {
    let Some(first) = paths.first().filter(|_| paths.len() > MAX_SINGLE_READS) else {
        let reads = paths.iter().map(|path| api.instance(path, rank));
        return join_all(reads).await.into_iter().map(reading).collect();
    };
    match api.instances(&first.zone, rank).await {
        Ok(all) => {
            let by_name: HashMap<_, _> = all.iter().map(|it| (it.name.as_str(), it)).collect();
            let find = |path: &InstancePath| by_name.get(path.name.as_str()).copied().cloned();
            paths.iter().map(|path| reading(Ok(find(path)))).collect()
        }
        Err(error) => vec![Reading::Unknown(error.failure); paths.len()],
    }
}

/// One reading for each of `disks`, in their order.
pub(crate) async fn locate(
    api: &Api,
    machine: &MachineId,
    disks: &[DiskId],
) -> Vec<Reading<Location>> {
    match Sighting::take(api, machine).await {
        Ok(sighting) => {
            let located = disks.iter().map(|disk| sighting.locate(api, disk));
            join_all(located).await.into_iter().map(reading).collect()
        }
        Err(error) => vec![Reading::Unknown(error.failure); disks.len()],
    }
}

/// An instance, and what was under way on it just before.
struct Sighting {
    path: InstancePath,
    unfinished: Vec<Operation>,
    instance: Option<Instance>,
}

impl Sighting {
    async fn take(api: &Api, machine: &MachineId) -> Result<Self, Error> {
        let path = InstancePath::parse(machine.as_str())?;
        let unfinished = api.unfinished_operations(&path).await?;
        let instance = api.instance(&path, Rank::SHARED).await?;
        Ok(Self { path, unfinished, instance })
    }

    async fn locate(&self, api: &Api, disk: &DiskId) -> Result<Option<Location>, Error> {
        let disk = DiskPath::parse(disk.as_str())?;
        if self.unfinished.iter().any(|operation| operation.may_concern(&disk)) {
            return Ok(Some(Location::Changing));
        }
        if let Some(instance) = &self.instance
            && let Some(entry) = instance.data_disk(&disk)?
        {
            return Ok(Some(Location::Here(entry.device_name.clone())));
        }
        let holders = api.disk(&disk, Rank::SHARED).await?.map(|disk| disk.holders());
        let is_disputed = |holders: &[MachineId]| holders.contains(&self.path.id());
        Ok(holders
            .map(|it| if is_disputed(&it) { Location::Changing } else { Location::Elsewhere(it) }))
    }
}

fn reading<T>(lookup: Result<Option<T>, Error>) -> Reading<T> {
    match lookup {
        Ok(Some(value)) => Reading::Found(value),
        Ok(None) => Reading::NotFound,
        Err(error) => Reading::Unknown(error.failure),
    }
}
