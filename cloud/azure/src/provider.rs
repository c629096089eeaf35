//! The [`Provider`] itself.

use std::sync::Arc;

use async_trait::async_trait;
use berth_provider::{Backlogs, ExplainedReport, PowerOff, Provider, Rank, Report, Urgency};
use berth_state::recovery::PowerOffOutcome;
use berth_state::{Batch, Dialect, DiskId, Failure, Location, MachineId, Power, Reading, Slot};

use crate::apply::{self, Fallbacks};
use crate::arm::{Arm, ArmError};
use crate::dialect::{AzureDialect, vm_path};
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

    /// A VM that is powered off keeps its host, and so its temporary and NVMe disks. For an
    /// ephemeral OS disk Azure promises nothing.
    async fn has_local_disks(&self, machine: &MachineId) -> Result<bool, Failure> {
        let path = vm_path(machine.as_str()).map_err(Failure::new)?;
        let vm = self.arm.vm(&path, Rank::SHARED).await.map_err(Failure::new)?;
        Ok(vm.ok_or_else(|| Failure::new("Azure does not find the VM"))?.has_ephemeral_boot_disk)
    }

    async fn power_off(&self, request: &PowerOff) -> PowerOffOutcome {
        let path = match vm_path(request.machine.as_str()) {
            Ok(_) if self.dialect.node_names.is_guess(&request.machine) => {
                let cause = "the Node has no providerID, so its VM is only guessed from its name";
                return PowerOffOutcome::Refused(Failure::new(cause));
            }
            Ok(path) => path,
            Err(cause) => return PowerOffOutcome::Refused(Failure::new(cause)),
        };
        match self.arm.power_off(&path, request).await {
            Ok(()) => PowerOffOutcome::Accepted,
            Err(ArmError::Unclear(failure)) => PowerOffOutcome::Unknown(failure),
            Err(error) => PowerOffOutcome::Refused(Failure::new(error)),
        }
    }
}
