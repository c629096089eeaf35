//! The [`Provider`] itself.

use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{
    Backlogs, Caveat, ExplainedReport, PowerOff, Provider, Rank, Report, Urgency,
};
use berth_state::recovery::PowerOffOutcome;
use berth_state::{
    Batch, Dialect, DiskId, Failure, Location, MachineId, Outcome, Power, Reading, Slot,
};
use futures::future::{join, join_all};

use crate::api::{Api, Error, Kind};
use crate::attach::attach;
use crate::detach::detach;
use crate::dialect::GceDialect;
use crate::id::InstancePath;
use crate::{cleanup_label, read};

pub(crate) struct Gce {
    pub(crate) api: Api,
    pub(crate) dialect: Arc<GceDialect>,
    pub(crate) backlogs: Backlogs,
}

#[async_trait]
impl Provider for Gce {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    async fn apply(&self, batch: &Batch, report: Report<'_>) {
        self.apply_explained(batch, &|disk, explained| report(disk, explained.outcome)).await;
    }

    async fn apply_explained(&self, batch: &Batch, report: ExplainedReport<'_>) {
        let in_progress = self.backlogs.begin(batch);
        let (api, rank) = (&self.api, in_progress.rank());
        let attaches = batch.attach.iter().map(|work| async {
            let attached = attach(api, batch, work, rank).await;
            report(&work.disk, attached.map_or_else(Into::into, Into::into));
        });
        let detaches = batch.detach.iter().map(|work| async {
            let outcome = detach(api, batch, work, rank).await.unwrap_or_else(Outcome::from);
            let is_detached = outcome == Outcome::Detached;
            report(&work.disk, outcome.into());
            if is_detached {
                cleanup_label::replace_after_use(api, &work.disk).await;
            }
        });
        join(join_all(attaches), join_all(detaches)).await;
    }

    async fn verify_volumes_are_attached(
        &self,
        machines: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
        read::slots(&self.api, machines, urgency.into()).await
    }

    async fn locate(
        &self,
        machine: &MachineId,
        disks: &[DiskId],
    ) -> Vec<(DiskId, Reading<Location>)> {
        disks.iter().cloned().zip(read::locate(&self.api, machine, disks).await).collect()
    }

    async fn caveats(&self, disks: &[DiskId]) -> Vec<Caveat> {
        cleanup_label::caveat(&self.api, disks).await.into_iter().collect()
    }

    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
        read::power(&self.api, machines).await
    }

    async fn has_local_disks(&self, machine: &MachineId) -> Result<bool, Failure> {
        let path = InstancePath::parse(machine.as_str()).map_err(Failure::new)?;
        let instance = self.api.instance(&path, Rank::SHARED).await.map_err(|it| it.failure)?;
        Ok(instance.ok_or_else(|| Failure::new(format!("{path} is not found")))?.has_local_ssd())
    }

    async fn power_off(&self, request: &PowerOff) -> PowerOffOutcome {
        let stop =
            async { self.api.stop(&InstancePath::parse(request.machine.as_str())?, request).await };
        match stop.await {
            Ok(()) => PowerOffOutcome::Accepted,
            Err(Error { kind: Kind::Unclear, failure }) => PowerOffOutcome::Unknown(failure),
            Err(error) => PowerOffOutcome::Refused(error.failure),
        }
    }
}
