//! The [`Provider`] itself.

use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{Provider, Report, Urgency};
use berth_state::{Batch, Dialect, DiskId, Location, MachineId, Power, Reading, Slot};

use crate::apply::{self, Fallbacks};
use crate::arm::Arm;
use crate::dialect::AzureDialect;
use crate::power::PowerReader;
use crate::verify;

pub(crate) struct Azure {
    arm: Arm,
    fallbacks: Fallbacks,
    power: PowerReader,
}

impl Azure {
    pub(crate) fn new(arm: Arm) -> Self {
        Self { arm, fallbacks: Fallbacks::default(), power: PowerReader::default() }
    }
}

#[async_trait]
impl Provider for Azure {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(AzureDialect)
    }

    async fn apply(&self, batch: &Batch, report: Report<'_>) {
        apply::apply(&self.arm, &self.fallbacks, batch, report).await;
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
        verify::locate(&self.arm, machine, disks).await
    }

    async fn power(&self, machines: &[MachineId]) -> Vec<(MachineId, Reading<Power>)> {
        self.power.read(&self.arm, machines).await
    }
}
