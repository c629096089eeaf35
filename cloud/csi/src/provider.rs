//! The [`Provider`] over a driver.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{
    Admission, ExplainedReport, NoSecrets, Provider, Report, SecretSource, Secrets, Urgency,
};
use berth_state::{
    Attach, Batch, Detach, Dialect, DiskId, ExplainedOutcome, Failure, Location, MachineId,
    Outcome, Power, Reading, Slot,
};

use crate::connection::Connection;
use crate::dialect::{CsiDialect, device_of};
use crate::driver::Driver;
use crate::hidden::Hidden;
use crate::listing::{Lister, Listing};
use crate::turns::Turns;
use crate::{outcome, requests};

pub(crate) struct Csi {
    driver: Driver,
    dialect: Arc<CsiDialect>,
    turns: Turns,
    lister: Lister,
}

/// `Err` for work that ended before anything was sent.
type Done = Result<ExplainedOutcome, Outcome>;

impl Csi {
    pub(crate) fn new(driver: Driver) -> Self {
        let dialect = Arc::new(CsiDialect(driver.identity.clone()));
        Self { driver, dialect, turns: Turns::default(), lister: Lister::default() }
    }

    async fn attach(&self, batch: &Batch, attach: &Attach, secrets: &dyn SecretSource) -> Done {
        let _turn = self.turns.wait(&attach.disk).await?;
        let (connection, secrets, admission) = self.prepare(batch, secrets).await?;
        let request = requests::publish(&self.driver, &batch.machine, attach, secrets);
        let request = request.map_err(Outcome::Refused)?;
        let hidden = Hidden::of(&request.secrets, Some(attach));
        Ok(match self.driver.call(&connection, admission, request).await {
            Ok(it) => {
                ExplainedOutcome::published(device_of(&attach.disk), it.publish_context.into())
            }
            Err(status) => outcome::of_publish(&status, &hidden),
        })
    }

    async fn detach(&self, batch: &Batch, detach: &Detach, secrets: &dyn SecretSource) -> Done {
        if detach.only_if_stopped {
            return Err(Outcome::NotStopped);
        }
        let _turn = self.turns.wait(&detach.disk).await?;
        let (connection, secrets, admission) = self.prepare(batch, secrets).await?;
        let request = requests::unpublish(&batch.machine, &detach.disk, secrets);
        let request = request.map_err(Outcome::Refused)?;
        let hidden = Hidden::of(&request.secrets, None);
        Ok(match self.driver.call(&connection, admission, request).await {
            Ok(_) => Outcome::Detached.into(),
            Err(status) => outcome::of_unpublish(&status, &hidden),
        })
    }

    /// The secrets are read after the queueing, and the lease is checked after all else.
    async fn prepare(
        &self,
        batch: &Batch,
        secrets: &dyn SecretSource,
    ) -> Result<(Arc<Connection>, Secrets, Admission), Outcome> {
        let connection = self.driver.connection().await.map_err(Outcome::Refused)?;
        let admission = self.driver.writes.admit(Urgency::Pod(batch.priority)).await?;
        let secrets = secrets.read().await.map_err(Outcome::Refused)?;
        admission.check_lease()?;
        Ok((connection, secrets, admission))
    }
}

#[async_trait]
impl Provider for Csi {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    async fn apply(&self, batch: &Batch, report: Report<'_>) {
        self.apply_explained(batch, &|disk, explained| report(disk, explained.outcome)).await;
    }

    async fn apply_explained(&self, batch: &Batch, report: ExplainedReport<'_>) {
        self.apply_with_secrets(batch, &NoSecrets::default(), report).await;
    }

    async fn apply_with_secrets(
        &self,
        batch: &Batch,
        secrets: &dyn SecretSource,
        report: ExplainedReport<'_>,
    ) {
        for detach in &batch.detach {
            report(
                &detach.disk,
                self.detach(batch, detach, secrets).await.unwrap_or_else(ExplainedOutcome::unsent),
            );
        }
        for attach in &batch.attach {
            report(
                &attach.disk,
                self.attach(batch, attach, secrets).await.unwrap_or_else(ExplainedOutcome::unsent),
            );
        }
    }

    async fn verify_volumes_are_attached(
        &self,
        machines: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
        let listing = match self.lister.fresh(&self.driver, urgency).await {
            Ok(listing) => listing,
            Err(failure) => return all_unknown(machines, &failure),
        };
        let mut slots: HashMap<_, _> = machines.iter().map(|it| (it, Vec::new())).collect();
        for (disk, holders) in listing.iter() {
            for holder in holders {
                let slot = || Slot { disk: disk.clone(), device: device_of(disk), settled: true };
                slots.entry(holder).and_modify(|slots| slots.push(slot()));
            }
        }
        slots.into_iter().map(|(machine, it)| (machine.clone(), Reading::Found(it))).collect()
    }

    async fn locate(
        &self,
        machine: &MachineId,
        disks: &[DiskId],
    ) -> Vec<(DiskId, Reading<Location>)> {
        // What the last list lacked is not worth another.
        let last = self.lister.last().await;
        let listing = match last.filter(|last| !disks.iter().any(|it| last.contains_key(it))) {
            Some(last) => Ok(last),
            None => self.lister.fresh(&self.driver, Urgency::Shared).await,
        };
        match listing {
            Ok(listing) => {
                disks.iter().map(|it| (it.clone(), location(&listing, machine, it))).collect()
            }
            Err(failure) => all_unknown(disks, &failure),
        }
    }

    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
        all_unknown(machines, &Failure::new("a CSI driver cannot tell whether a machine runs"))
    }
}

fn location(listing: &Listing, machine: &MachineId, disk: &DiskId) -> Reading<Location> {
    match listing.get(disk) {
        Some(holders) if holders.contains(machine) => {
            Reading::Found(Location::Here(device_of(disk)))
        }
        Some(holders) => Reading::Found(Location::Elsewhere(holders.to_vec())),
        None => Reading::Unknown(Failure::new("the CSI driver's list lacks the volume")),
    }
}

fn all_unknown<K: Clone, T>(keys: &[K], failure: &Failure) -> Vec<(K, Reading<T>)> {
    keys.iter().map(|key| (key.clone(), Reading::Unknown(failure.clone()))).collect()
}
