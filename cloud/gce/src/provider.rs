//! The [`Provider`] itself.

use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{Backlogs, Caveat, ExplainedReport, Provider, Report, Urgency};
use berth_state::{Batch, Dialect, DiskId, Location, MachineId, Outcome, Power, Reading, Slot};
use futures::future::{join, join_all};

use crate::api::Api;
use crate::attach::attach;
use crate::detach::detach;
use crate::dialect::GceDialect;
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
}
