//! How a call to ARM can go wrong, sorted by what may be concluded from it.

use std::fmt;
use std::time::Duration;

use berth_provider::http::{HttpError, Reply};
use berth_provider::{Denied, steady};
use berth_state::{DiskId, Failure, Outcome, Reading};
use reqwest::StatusCode;
use serde::Deserialize;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ArmError {
    #[error(transparent)]
    NotSent(Failure),
    #[error("Azure's request quota is used up")]
    Throttled { retry_after: Option<Duration> },
    /// ARM said no, and did nothing.
    #[error("{0}")]
    Rejected(Rejection),
    /// A change may have been made.
    #[error(transparent)]
    Unclear(Failure),
}

impl ArmError {
    pub(super) fn of(reply: &Reply) -> Self {
        let status = reply.status;
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Self::Throttled { retry_after: reply.retry_after() };
        }
        let rejection = Rejection::parse(status, &reply.body);
        let is_unclear = status == StatusCode::REQUEST_TIMEOUT
            || status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
        if is_unclear { Self::Unclear(Failure::new(rejection)) } else { Self::Rejected(rejection) }
    }

    /// Leaves the parser's own text out, since it may quote the reply.
    pub(super) fn unreadable(what: &str) -> Self {
        Self::Unclear(Failure::new(format!("Azure's description of {what} cannot be read")))
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Rejected(rejection) if rejection.is_not_found())
    }

    /// The outcome of work that cannot go on for this error, and has sent nothing.
    pub(crate) fn outcome(&self) -> Outcome {
        match *self {
            Self::Throttled { retry_after } => Outcome::Throttled { retry_after },
            _ => Outcome::Refused(Failure::new(self)),
        }
    }
}

impl From<Denied> for ArmError {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::QueuedTooLong => Self::Throttled { retry_after: None },
            Denied::NoLease => Self::NotSent(Failure::new(denied)),
        }
    }
}

impl From<HttpError> for ArmError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::NotSent(failure) => Self::NotSent(failure),
            HttpError::NoReply(failure) => Self::Unclear(failure),
        }
    }
}

/// The answer about one resource. `Ok(None)` means that ARM says it does not exist.
pub(crate) type Lookup<T> = Result<Option<T>, ArmError>;

pub(crate) fn reading<T>(lookup: Lookup<T>) -> Reading<T> {
    match lookup {
        Ok(Some(value)) => Reading::Found(value),
        Ok(None) => Reading::NotFound,
        Err(error) => Reading::Unknown(Failure::new(error)),
    }
}

/// An ARM error, from a reply or from a failed operation.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Rejection {
    #[serde(skip)]
    status: Option<StatusCode>,
    code: Option<String>,
    message: Option<String>,
    target: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// This identity may not make this call.
    Forbidden,
    /// The call does not exist here, unless the error [names](Rejection::names) a disk.
    NotOffered,
    /// The VM takes no change from anybody.
    Frozen,
    /// Somebody else changed the VM meanwhile.
    Contention,
    Full {
        limit: Option<usize>,
    },
    HeldElsewhere,
    Other,
}

impl Rejection {
    pub(crate) fn parse(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Body {
            error: Rejection,
        }
        let error = serde_json::from_slice(body).map(|body: Body| body.error);
        Self { status: Some(status), ..error.unwrap_or_default() }
    }

    /// For an operation that was cancelled without a reason.
    pub(super) fn preempted() -> Self {
        Self { code: Some("OperationPreempted".into()), ..Self::default() }
    }

    pub(crate) fn cause(&self) -> Cause {
        let message = self.message().to_lowercase();
        if let Some((_, rest)) = message.split_once("attached to a vm of this size is") {
            let limit = rest.trim_start().split(|c: char| !c.is_ascii_digit()).next();
            return Cause::Full { limit: limit.and_then(|digits| digits.parse().ok()) };
        }
        match (self.status.map(|status| status.as_u16()), self.code()) {
            // That error is about a disk or its encryption set, not about the call.
            (_, "LinkedAuthorizationFailed") => Cause::Other,
            (Some(403), _) => Cause::Forbidden,
            (Some(401), _) | (_, "ScopeLocked") => Cause::Frozen,
            _ if message.contains("marked for deletion") => Cause::Frozen,
            _ if message.contains("not supported") || message.contains("not enabled") => {
                Cause::NotOffered
            }
            (Some(404 | 405 | 501), _)
            | (_, "InvalidResourceType" | "NoRegisteredProviderFound" | "UnsupportedAction") => {
                Cause::NotOffered
            }
            (Some(412), _) | (_, "Conflict" | "OperationPreempted" | "DataDisksForceDetached") => {
                Cause::Contention
            }
            _ if message.contains("a disk at lun") => Cause::Contention,
            (_, "ConflictingUserInput") if message.contains("already") => Cause::HeldElsewhere,
            _ => Cause::Other,
        }
    }

    /// Whether a right is missing, be it for the call or for something that the call links to.
    pub(crate) fn lacks_a_right(&self) -> bool {
        self.status == Some(StatusCode::FORBIDDEN)
    }

    /// Whether something that the call needs does not exist. That may be any disk of the VM.
    pub(crate) fn misses_something(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND) || self.code().ends_with("NotFound")
    }

    /// Whether the error mentions this disk, by its name alone or within an ID.
    pub(crate) fn names(&self, disk: &DiskId) -> bool {
        let name = disk.as_str().rsplit('/').next().unwrap_or_default();
        let text = format!("{} {}", self.message(), self.target.as_deref().unwrap_or_default());
        let text = text.to_lowercase();
        let mut words = text.split(|c: char| !(c.is_alphanumeric() || "-_.".contains(c)));
        words.any(|word| word.trim_end_matches('.') == name)
    }

    /// A bare 404 may come from a proxy, and `SubscriptionNotFound` from the wrong tenant.
    fn is_not_found(&self) -> bool {
        match self.status {
            Some(StatusCode::NOT_FOUND) => matches!(
                self.code(),
                "NotFound"
                    | "ResourceNotFound"
                    | "ParentResourceNotFound"
                    | "ResourceGroupNotFound"
            ),
            Some(StatusCode::BAD_REQUEST) => {
                self.code() == "InvalidParameter" && self.target.as_deref() == Some("instanceIds")
                    || self
                        .message()
                        .contains("not an active Virtual Machine Scale Set VM instanceId")
            }
            _ => false,
        }
    }

    fn code(&self) -> &str {
        self.code.as_deref().unwrap_or_default()
    }

    fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.code, &self.message, self.status) {
            (Some(code), Some(message), _) => f.write_str(&steady(&format!("{code}: {message}"))),
            (Some(text), None, _) | (None, Some(text), _) => f.write_str(&steady(text)),
            (None, None, Some(status)) => write!(f, "Azure answered HTTP {status}"),
            (None, None, None) => f.write_str("the operation failed without a reason"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{disk_id, seeded};

    fn rejection(status: u16, code: &str, message: &str) -> Rejection {
        let body = json!({"error": {"code": code, "message": message}}).to_string();
        Rejection::parse(StatusCode::from_u16(status).unwrap(), body.as_bytes())
    }

    #[test]
    fn a_full_vm_tells_its_limit() {
        let message = "The most disks that may be attached to a VM of this size is 16.";
        let cause = rejection(409, "OperationNotAllowed", message).cause();
        assert_eq!(cause, Cause::Full { limit: Some(16) });
    }

    #[test]
    fn only_arms_own_error_code_makes_a_resource_missing() {
        assert!(rejection(404, "ResourceNotFound", "").is_not_found());
        assert!(!rejection(404, "SubscriptionNotFound", "").is_not_found());
        assert!(!rejection(403, "NotFound", "").is_not_found());
        assert!(!Rejection::parse(StatusCode::NOT_FOUND, b"<html>").is_not_found());
    }

    #[test]
    fn a_disk_is_named_by_its_whole_name() {
        let rejection = rejection(400, "BadRequest", "Cannot attach /disks/PVC-10.");
        assert!(rejection.names(&disk_id("pvc-10")));
        assert!(!rejection.names(&disk_id("pvc-1")));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_body_gives_a_reason_and_proves_no_absence(status in 300_u16..600, body: Vec<u8>) {
            let rejection = Rejection::parse(StatusCode::from_u16(status).unwrap(), &body);
            prop_assert!(!rejection.to_string().is_empty());
            prop_assert!(!rejection.is_not_found());
        }
    }
}
