//! An operation, and following it to its end.

use std::time::Duration;

use berth_provider::Rank;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::error::Problem;
use super::{Api, Error, Kind, request_id};
use crate::id::{DiskPath, InstancePath, Scope, is_name};

pub(super) const FIELDS: &str =
    "name,status,operationType,targetLink,clientOperationId,httpErrorStatusCode,error";
/// Short, so that a stuck operation shows its reason soon. The next attempt finds it again.
const FOLLOW_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operation {
    name: String,
    status: String,
    #[serde(default)]
    operation_type: String,
    #[serde(default)]
    target_link: String,
    #[serde(default)]
    client_operation_id: String,
    http_error_status_code: Option<u16>,
    error: Option<Problem>,
}

impl Operation {
    pub(crate) fn may_concern(&self, disk: &DiskPath) -> bool {
        !request_id::rules_out(&self.client_operation_id, &disk.device())
    }

    /// The instance on which this is an attach or a detach that has yet to end.
    pub(super) fn unfinished_on(&self) -> Option<InstancePath> {
        let moves_a_disk = matches!(self.operation_type.as_str(), "attachDisk" | "detachDisk");
        InstancePath::from_link(&self.target_link).filter(|_| moves_a_disk && !self.is_done())
    }

    /// How an operation that has ended went.
    pub(super) fn result(&self, call: &str) -> Result<(), Error> {
        let status = self.http_error_status_code.unwrap_or(400);
        self.error.as_ref().map_or(Ok(()), |it| Err(Error::from_problem(call, status, it)))
    }

    fn is_done(&self) -> bool {
        self.status == "DONE"
    }
}

impl Api {
    /// Polls until the operation has ended, also through polls that fail. The API's own `wait`
    /// would take up one of the calls in flight for as long.
    pub(super) async fn follow(
        &self,
        zone: &Scope,
        mut operation: Operation,
        since: Instant,
        rank: Rank,
    ) -> Result<Operation, Error> {
        if !is_name(&operation.name) {
            return Err(Error::unreadable("zoneOperations.get"));
        }
        let path = format!("{zone}/operations/{}", operation.name);
        let mut under_way_at = Duration::ZERO;
        while !operation.is_done() {
            let poll = self.read("zoneOperations.get", zone, self.get(&path, FIELDS), rank);
            let is_late = || since.elapsed() >= FOLLOW_FOR;
            match poll.await {
                Ok(polled) => operation = polled,
                Err(error) if error.kind == Kind::NotFound => {
                    return Err(Error::unclear("Compute Engine no longer knows the operation"));
                }
                Err(error) if is_late() => return Err(Error::unclear(error.failure)),
                Err(_) => {}
            }
            match (operation.is_done(), is_late()) {
                (true, _) => self.poll_times.record(under_way_at),
                (false, true) => {
                    return Err(Error::unclear(
                        "an attach or detach on the instance has not ended",
                    ));
                }
                (false, false) => {
                    under_way_at = since.elapsed();
                    sleep(self.poll_times.pause_at(under_way_at)).await;
                }
            }
        }
        Ok(operation)
    }
}
