//! Stopping an instance, and what that would erase.

use aws_sdk_ec2::operation::stop_instances::builders::StopInstancesFluentBuilder;
use berth_provider::{PowerOff, Urgency};
use berth_state::recovery::PowerOffOutcome;
use berth_state::{Failure, MachineId};

use super::{Api, call};
use crate::error::{Error, Kind};
use crate::model::Instance;

impl Api {
    pub(crate) async fn stop(&self, request: &PowerOff) -> PowerOffOutcome {
        let stop = async {
            let admission = self.stop.admit_power_off(request).await?;
            call("StopInstances", admission, self.stop_request(&request.machine).send()).await
        };
        match stop.await {
            Ok(_) => PowerOffOutcome::Accepted,
            Err(Error { kind: Kind::ServerError | Kind::Ambiguous, failure }) => {
                PowerOffOutcome::Unknown(failure)
            }
            Err(error) => PowerOffOutcome::Refused(error.failure),
        }
    }

    pub(crate) async fn dry_run_stop(&self, machine: &MachineId) -> Result<(), Error> {
        let (admission, request) =
            (self.dry_runs.admit(Urgency::Shared).await?, self.stop_request(machine));
        match call("StopInstances", admission, request.dry_run(true).send()).await {
            Err(error) if error.kind != Kind::DryRun => Err(error),
            _ => Ok(()),
        }
    }

    /// No listing of instances shows their instance store, so the type has to tell.
    pub(crate) async fn has_instance_store(&self, instance: &Instance) -> Result<bool, Failure> {
        let unknown =
            || Failure::new("EC2 does not say whether the instance has an instance store");
        let kind = instance.kind.as_ref().ok_or_else(unknown)?;
        let info = self.instance_type(kind).await.map_err(|error| error.failure)?;
        info.and_then(|info| info.instance_storage_supported()).ok_or_else(unknown)
    }

    /// `Force` alone would first wait for a guest that has hung to shut down.
    fn stop_request(&self, machine: &MachineId) -> StopInstancesFluentBuilder {
        self.client
            .stop_instances()
            .instance_ids(machine.as_str())
            .force(true)
            .skip_os_shutdown(true)
    }
}
