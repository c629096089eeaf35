//! Amazon EBS, through the official SDK.
//!
//! EC2 has no operation objects and its reads can go back in time. So the end of an operation is
//! polled for, and no single read is taken as proof of anything that an old read could also show.

mod api;
mod attach;
mod detach;
mod devices;
mod error;
mod ids;
mod keys;
mod lookup;
mod model;
mod setup;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use berth_provider::{
    Backlogs, Caveat, ExplainedReport, Host, PowerOff, Provider, Report, Urgency,
};
use berth_state::recovery::PowerOffOutcome;
use berth_state::{Batch, Dialect, DiskId, Failure, Location, MachineId, Power, Reading, Slot};
use futures::future::{join, join_all};

use crate::api::Api;
use crate::devices::DeviceAllocator;
use crate::lookup::Lookup;
use crate::model::{Instance, Volume};

pub use setup::{Args, connect};

/// How far back in time a describe may go.
const READ_LAG: Duration = Duration::from_secs(10);

pub struct Ebs {
    api: Arc<Api>,
    dialect: Arc<ids::EbsDialect>,
    instances: Lookup<MachineId, Instance>,
    volumes: Lookup<DiskId, Volume>,
    devices: DeviceAllocator,
    backlogs: Backlogs,
}

impl Ebs {
    /// Must be called within a tokio runtime.
    pub fn new(config: &SdkConfig, endpoint_url: Option<&str>, host: Arc<dyn Host>) -> Self {
        let driver = host.driver_name();
        let api = Arc::new(Api::new(config, endpoint_url, host));
        let (for_instances, for_volumes) = (api.clone(), api.clone());
        Self {
            instances: Lookup::spawn(move |ids| {
                let api = for_instances.clone();
                async move { api.instances(&ids, Urgency::Shared).await }
            }),
            volumes: Lookup::spawn(move |ids| {
                let api = for_volumes.clone();
                async move { api.volumes(&ids).await }
            }),
            devices: DeviceAllocator::default(),
            backlogs: Backlogs::default(),
            dialect: Arc::new(ids::EbsDialect {
                region: config.region().map(ToString::to_string).unwrap_or_default(),
                driver,
            }),
            api,
        }
    }
}

#[async_trait]
impl Provider for Ebs {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    async fn apply(&self, batch: &Batch, report: Report<'_>) {
        self.apply_explained(batch, &|disk, explained| report(disk, explained.outcome)).await;
    }

    async fn apply_explained(&self, batch: &Batch, report: ExplainedReport<'_>) {
        let in_progress = self.backlogs.begin(batch);
        let rank = in_progress.rank();
        let attaches = batch
            .attach
            .iter()
            .map(|work| async { report(&work.disk, self.attach(batch, work, rank).await) });
        let detaches = batch.detach.iter().map(|work| async {
            report(&work.disk, self.detach(&batch.machine, work, rank).await.into())
        });
        join(join_all(attaches), join_all(detaches)).await;
    }

    async fn verify_volumes_are_attached(
        &self,
        machines: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
        let instances = self.api.instances(machines, urgency).await;
        instances
            .into_iter()
            .map(|(id, reading)| (id, reading.map(|instance| instance.slots())))
            .collect()
    }

    async fn locate(
        &self,
        machine: &MachineId,
        disks: &[DiskId],
    ) -> Vec<(DiskId, Reading<Location>)> {
        let (instance, volumes) = join(
            self.instances.now(machine),
            join_all(disks.iter().map(|disk| self.volumes.now(disk))),
        )
        .await;
        let locate = |disk: &DiskId, volume: Reading<Volume>| match (
            &instance,
            volume.map(|volume| volume.location(machine)),
        ) {
            // Only the instance can tell a boot disk from a data disk.
            (Reading::Unknown(failure), Reading::Found(Location::Here(_))) => {
                Reading::Unknown(failure.clone())
            }
            (Reading::Found(instance), _) if instance.boots_from(disk) => {
                Reading::Unknown(error::boot_disk(disk))
            }
            (_, location) => location,
        };
        disks
            .iter()
            .zip(volumes)
            .map(|(disk, volume)| (disk.clone(), locate(disk, volume)))
            .collect()
    }

    async fn dry_run(&self, machine: &MachineId, disk: &DiskId) -> Option<Result<(), Failure>> {
        Some(self.api.dry_run(machine, disk).await.map_err(|error| error.failure))
    }

    async fn has_local_disks(&self, machine: &MachineId) -> Result<bool, Failure> {
        match self.instances.now(machine).await {
            Reading::Found(instance) => self.api.has_instance_store(&instance).await,
            Reading::NotFound => Err(Failure::new(format!("EC2 does not find {machine}"))),
            Reading::Unknown(failure) => Err(failure),
        }
    }

    async fn power_off(&self, request: &PowerOff) -> PowerOffOutcome {
        self.api.stop(request).await
    }

    async fn dry_run_power_off(&self, machine: &MachineId) -> Option<Result<(), Failure>> {
        Some(self.api.dry_run_stop(machine).await.map_err(|error| error.failure))
    }

    async fn caveats(&self, disks: &[DiskId]) -> Vec<Caveat> {
        keys::untested(&self.api, disks).await.into_iter().collect()
    }

    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
        let instances = self.api.instances(machines, Urgency::Shared).await;
        instances
            .into_iter()
            .map(|(id, reading)| (id, reading.map(|instance| instance.power)))
            .collect()
    }
}
