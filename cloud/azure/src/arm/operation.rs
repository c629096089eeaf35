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

/// When to poll after the first, which is immediate, in milliseconds since acceptance. A typical
/// operation uses a quarter of the VM's burst; after these, polls come as fast as that quota refills.
const EARLY_POLLS: [u64; 11] = [200, 700, 1400, 2200, 3200, 4400, 5800, 7400, 9200, 11_500, 14_500];
const STEADY_POLL: Duration = Duration::from_secs(4);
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
        let (mut due, mut failed_polls) = (Duration::ZERO, 0);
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
                Ok(Some(ending)) => return ending,
                Ok(None) if start.elapsed() >= FOLLOWED_FOR => return Ending::Pending,
                Ok(None) => failed_polls = 0,
                Err(ArmError::Rejected(rejection)) => return monitor.rejected(rejection),
                Err(error) if failed_polls + 1 == MAX_FAILED_POLLS => {
                    return Ending::Unseen(Failure::new(error));
                }
                Err(_) => failed_polls += 1,
            }
            due = pause_at(start.elapsed());
        }
    }
}

/// Polls that were missed in a queue are not made up for.
fn pause_at(elapsed: Duration) -> Duration {
    let mut times = EARLY_POLLS.into_iter().map(Duration::from_millis);
    times.find(|time| *time > elapsed).map_or(STEADY_POLL, |time| time - elapsed)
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

    fn poll_times() -> impl Iterator<Item = Duration> {
        let next = |&time: &Duration| Some(time + pause_at(time));
        std::iter::successors(Some(Duration::ZERO), next)
    }

    #[test]
    fn short_operations_are_seen_soon() {
        for (takes, seen_by) in [(0, 0), (3000, 3300), (8600, 9500)] {
            let seen = poll_times().find(|time| time.as_millis() >= takes).unwrap();
            assert!(seen.as_millis() <= seen_by, "{takes} ms is seen after {seen:?}");
        }
    }

    #[test]
    fn the_schedule_fits_the_poll_quota() {
        for (earlier, time) in (0..).zip(poll_times().take(200)) {
            assert!(earlier < 45 + time.as_secs() / 4);
        }
    }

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
