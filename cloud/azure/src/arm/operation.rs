//! Follows a long-running operation to its end, or for a minute.

use std::time::Duration;

use berth_provider::Rank;
use berth_provider::http::Reply;
use berth_state::Failure;
use reqwest::StatusCode;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::pacer::Meter;
use super::request::Draft;
use super::{Arm, ArmError, Call, Cause, Rejection};
use crate::id::VmPath;

const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(60);
/// A VM has one batch at a time, so more urgent work waits for as long as this one is followed.
const FOLLOWED_FOR: Duration = Duration::from_secs(60);
/// After this many failed polls in a row, Berth reads the VM instead.
const MAX_FAILED_POLLS: u32 = 6;

#[derive(Debug)]
pub(crate) enum Ending {
    Succeeded,
    Failed(Rejection),
    /// Azure says that it is still under way.
    Pending,
    /// The operation may be running, may have ended, or may never have begun.
    Unseen(Failure),
}

/// ARM's two ways of showing an operation.
#[derive(Clone, Copy)]
enum Monitor {
    /// Always 200, with a status in the body.
    AsyncOperation,
    /// 202 until the end, then the reply that the request would have had.
    Location,
}

impl Arm {
    pub(super) async fn follow(&self, vm: &VmPath, accepted: &Reply, rank: Rank) -> Ending {
        let unseen =
            |why| Ending::Unseen(Failure::new(format!("Azure accepted the update, but {why}")));
        let (monitor, link) =
            match (accepted.header("azure-asyncoperation"), accepted.header("location")) {
                (Some(link), _) => (Monitor::AsyncOperation, link),
                (None, Some(link)) => (Monitor::Location, link),
                (None, None) => return unseen("named no operation"),
            };
        let Some(url) = self.http.endpoint().own_link(link) else {
            return unseen("its operation is at another host");
        };
        let call = Call { name: "GetOperation", quota: Some((Meter::Poll, vm.to_string())) };
        let start = Instant::now();
        let mut requested = accepted.retry_after();
        let (mut due, mut under_way_at, mut failed_polls) = (Duration::ZERO, Duration::ZERO, 0);
        loop {
            let requested_pause = requested.take().unwrap_or_default().min(LONGEST_REQUESTED_PAUSE);
            match due.max(requested_pause) {
                // Even a sleep of no length waits for the timer's next tick.
                Duration::ZERO => {}
                pause => sleep(pause).await,
            }
            let reply =
                self.read(&vm.pool.group.subscription, &call, Draft::get(url.clone()), rank);
            let polled = reply.await.and_then(|reply| {
                requested = reply.retry_after();
                monitor.ending(&reply)
            });
            match polled {
                Ok(Some(ending)) => {
                    self.poll_times.record(under_way_at);
                    return ending;
                }
                Ok(None) if start.elapsed() >= FOLLOWED_FOR => return Ending::Pending,
                Ok(None) => (under_way_at, failed_polls) = (start.elapsed(), 0),
                Err(ArmError::Rejected(rejection)) => return monitor.rejected(rejection),
                Err(error) if failed_polls + 1 == MAX_FAILED_POLLS => {
                    return Ending::Unseen(Failure::new(error));
                }
                Err(_) => failed_polls += 1,
            }
            due = self.poll_times.pause_at(start.elapsed());
        }
    }
}

impl Monitor {
    /// Behind a `Location`, a failed operation and a refused poll differ only in their cause.
    fn rejected(self, rejection: Rejection) -> Ending {
        match (self, rejection.cause()) {
            (Self::AsyncOperation, _) | (_, Cause::Forbidden | Cause::Frozen) => {
                Ending::Unseen(Failure::new(rejection))
            }
            (Self::Location, _) => Ending::Failed(rejection),
        }
    }

    fn ending(self, reply: &Reply) -> Result<Option<Ending>, ArmError> {
        #[derive(Deserialize)]
        struct Operation {
            status: String,
            error: Option<Rejection>,
        }
        let Operation { status, error } = match (serde_json::from_slice(&reply.body), self) {
            _ if reply.status == StatusCode::ACCEPTED => return Ok(None),
            (Ok(operation), _) => operation,
            (Err(_), Self::Location) => return Ok(Some(Ending::Succeeded)),
            (Err(_), Self::AsyncOperation) => return Err(ArmError::unreadable("the operation")),
        };
        Ok(match status.to_ascii_lowercase().as_str() {
            "succeeded" => Some(Ending::Succeeded),
            "failed" => Some(Ending::Failed(error.unwrap_or_default())),
            "canceled" | "cancelled" => {
                Some(Ending::Failed(error.unwrap_or_else(Rejection::preempted)))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_the_word_succeeded_is_success(status in "Succeeded|InProgress|Failed|\\PC{0,9}", cut in 0_usize..40) {
            let mut body = serde_json::json!({"status": status}).to_string().into_bytes();
            let is_whole = cut >= body.len();
            body.truncate(cut);
            let reply = Reply { status: StatusCode::OK, headers: Default::default(), body: body.into() };
            let succeeded = matches!(Monitor::AsyncOperation.ending(&reply), Ok(Some(Ending::Succeeded)));
            prop_assert_eq!(succeeded, is_whole && status == "Succeeded");
        }
    }
}
