//! The [`Provider`] itself.

use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{Backlogs, ExplainedReport, Provider, Report, Urgency};
use berth_state::{Batch, Dialect, DiskId, Location, MachineId, Power, Reading, Slot};

use crate::apply::{self, Fallbacks};
use crate::arm::Arm;
use crate::dialect::AzureDialect;
use crate::power::PowerReader;
use crate::verify;

pub(crate) struct Azure {
    arm: Arm,
    dialect: Arc<AzureDialect>,
    backlogs: Backlogs,
    fallbacks: Fallbacks,
    power: PowerReader,
}

impl Azure {
    pub(crate) fn new(arm: Arm, dialect: AzureDialect, fallbacks: Fallbacks) -> Self {
        Self {
            arm,
            dialect: Arc::new(dialect),
            backlogs: Backlogs::default(),
            fallbacks,
            power: PowerReader::default(),
        }
    }
}

#[async_trait]
impl Provider for Azure {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    async fn apply(&self, batch: &Batch, report: Report<'_>) {
        self.apply_explained(batch, &|disk, explained| report(disk, explained.outcome)).await;
    }

    async fn apply_explained(&self, batch: &Batch, report: ExplainedReport<'_>) {
        let in_progress = self.backlogs.begin(batch);
        apply::apply(&self.arm, &self.fallbacks, batch, in_progress.rank(), report).await;
    }

    async fn verify_volumes_are_attached(
        &self,
        machines: &[MachineId],
        urgency: Urgency,
    ) -> Vec<(MachineId, Reading<Vec<Slot>>)> {
        verify::verify(&self.arm, machines, urgency).await
    }

    async fn locate(
        &self,
        machine: &MachineId,
        disks: &[DiskId],
    ) -> Vec<(DiskId, Reading<Location>)> {
        if self.dialect.node_names.is_guess(machine) {
            verify::locate_from_guess(&self.arm, machine, disks).await
        } else {
            verify::locate(&self.arm, machine, disks).await
        }
    }

    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
        self.power.read(&self.arm, machines).await
    }
}
