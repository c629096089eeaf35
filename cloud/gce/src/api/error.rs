//! Compute Engine's errors, sorted by what they mean for an attachment.

use std::fmt::Display;
use std::time::Duration;

use berth_provider::http::{HttpError, Reply};
use berth_provider::replies::AtMost;
use berth_provider::{Denied, TooManyPages, steady};
use berth_state::{ExplainedOutcome, Failure, Outcome, Unserved};
use serde::Deserialize;

const MAX_CAUSES: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    pub(crate) failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    NotFound,
    InUse,
    NotAttached,
    NodeFull,
    /// The project's quota is used up. The cloud may say for how long.
    Throttled(Option<Duration>),
    /// One instance's queue of operations is full.
    InstanceBusy,
    BadToken,
    Refused,
    /// A change may have been made, or may yet be.
    Unclear,
}

/// The `error` of a refused request, or of a failed operation.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Problem {
    message: String,
    errors: AtMost<Cause, MAX_CAUSES>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cause {
    /// A request has a `reason` such as `notFound`, an operation a `code` such as `RESOURCE_NOT_FOUND`.
    #[serde(alias = "code")]
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
struct Refusal {
    error: Problem,
}

impl Error {
    pub(super) fn from_reply(call: &str, reply: &Reply) -> Self {
        let refusal: Refusal = serde_json::from_slice(&reply.body).unwrap_or_default();
        let mut error = Self::from_problem(call, reply.status.as_u16(), &refusal.error);
        if let Kind::Throttled(retry_after) = &mut error.kind {
            *retry_after = reply.retry_after();
        }
        error
    }

    pub(super) fn from_problem(call: &str, status: u16, problem: &Problem) -> Self {
        let cause = problem.errors.entries.first();
        let reason = cause.map_or("", |cause| &cause.reason);
        let message = cause.map(|cause| &cause.message).filter(|message| !message.is_empty());
        let message = message.unwrap_or(&problem.message);
        let text = steady(&format!("Compute Engine {call}: {status} {reason}: {message}"));
        let failure = Failure::new(text.trim_end_matches([' ', ':']));
        Self { kind: classify(status, reason, message), failure }
    }

    pub(super) fn unreadable(call: &str) -> Self {
        Self::unclear(format!("Compute Engine {call}: the reply cannot be read"))
    }

    pub(super) fn unclear(text: impl Display) -> Self {
        Self { kind: Kind::Unclear, failure: Failure::new(text) }
    }

    /// However a read fails, it has changed nothing.
    pub(super) fn of_a_read(self) -> Self {
        if self.kind == Kind::Unclear { self.failure.into() } else { self }
    }
}

fn classify(status: u16, reason: &str, message: &str) -> Kind {
    let says = |words| message.to_ascii_lowercase().contains(words);
    match (status, reason) {
        (500.., _) | (_, "INTERNAL_ERROR") => Kind::Unclear,
        _ if says("too many pending operations") => Kind::InstanceBusy,
        (_, "RESOURCE_OPERATION_RATE_EXCEEDED") => Kind::InstanceBusy,
        (429, _) | (_, "rateLimitExceeded" | "userRateLimitExceeded" | "RATE_LIMIT_EXCEEDED") => {
            Kind::Throttled(None)
        }
        // Rule 6: a 404 without this reason may be a proxy's.
        (404, "notFound") | (_, "RESOURCE_NOT_FOUND") => Kind::NotFound,
        (_, "resourceInUseByAnotherResource" | "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE") => {
            Kind::InUse
        }
        _ if says("is already being used by") => Kind::InUse,
        _ if says("no attached disk found with device name") => Kind::NotAttached,
        _ if reason == "LIMIT_EXCEEDED" || says("maximum_persistent_disks") => Kind::NodeFull,
        (401, _) => Kind::BadToken,
        (408, _) => Kind::Unclear,
        _ => Kind::Refused,
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { kind: Kind::Refused, failure }
    }
}

impl From<Unserved> for Error {
    fn from(unserved: Unserved) -> Self {
        Failure::new(unserved).into()
    }
}

impl From<TooManyPages> for Error {
    fn from(error: TooManyPages) -> Self {
        Failure::new(format!("Compute Engine: {error}")).into()
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        let kind = match denied {
            Denied::QueuedTooLong => Kind::Throttled(None),
            Denied::NoLease => Kind::Refused,
        };
        Self { kind, failure: Failure::new(denied) }
    }
}

impl From<HttpError> for Error {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::NotSent(failure) => failure.into(),
            HttpError::NoReply(failure) => Self { kind: Kind::Unclear, failure },
        }
    }
}

/// The outcome of work that failed this way, where the caller knows nothing more.
impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error.kind {
            Kind::NodeFull => Self::NodeFull,
            Kind::Throttled(retry_after) => Self::Throttled { retry_after },
            Kind::InstanceBusy => Self::Throttled { retry_after: None },
            Kind::Unclear => Self::Unknown(error.failure),
            _ => Self::Refused(error.failure),
        }
    }
}

impl From<Error> for ExplainedOutcome {
    fn from(error: Error) -> Self {
        match error.kind {
            // The limit may also be on the disks' total size or throughput.
            Kind::NodeFull => Self::node_full(error.failure),
            _ => Outcome::from(error).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_403_is_throttling_only_if_its_reason_says_so() {
        assert_eq!(classify(403, "rateLimitExceeded", "Quota exceeded"), Kind::Throttled(None));
        let queue = "Too many pending operations on a resource.";
        assert_eq!(classify(403, "rateLimitExceeded", queue), Kind::InstanceBusy);
        assert_eq!(classify(403, "forbidden", "Required permission"), Kind::Refused);
    }

    #[test]
    fn only_compute_engines_own_404_means_not_found() {
        assert_eq!(classify(404, "notFound", ""), Kind::NotFound);
        assert_eq!(classify(404, "", ""), Kind::Refused);
    }
}
