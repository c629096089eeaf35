//! The errors of Compute Engine, which are worded one way at once and another in an operation.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    link::Link,
    spec::{OperationError, Permission},
};
use crate::SimError;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Invalid,
    InvalidUsage,
    InUse,
    TooManyDisks,
    Unsupported,
    NotReady,
    ConditionNotMet,
    Unauthenticated,
    Forbidden,
    RateLimit,
    OperationRate,
    NotFound,
    Internal,
    Unavailable,
    PoolExhausted,
}

impl Cause {
    /// The HTTP status, the reason in a reply, and the code in an operation.
    fn wording(self) -> (StatusCode, &'static str, &'static str) {
        let (bad, forbidden) = (StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN);
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        match self {
            Self::Invalid => (bad, "invalid", "INVALID_FIELD_VALUE"),
            Self::InvalidUsage => (bad, "invalid", "INVALID_USAGE"),
            Self::InUse => {
                (bad, "resourceInUseByAnotherResource", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE")
            }
            Self::TooManyDisks => (bad, "limitExceeded", "LIMIT_EXCEEDED"),
            Self::Unsupported => (bad, "badRequest", "UNSUPPORTED_OPERATION"),
            Self::NotReady => (bad, "resourceNotReady", "RESOURCE_NOT_READY"),
            Self::ConditionNotMet => {
                (StatusCode::PRECONDITION_FAILED, "conditionNotMet", "CONDITION_NOT_MET")
            }
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "authError", "UNAUTHENTICATED"),
            Self::Forbidden => (forbidden, "forbidden", "PERMISSIONS_ERROR"),
            Self::RateLimit => (forbidden, "rateLimitExceeded", "RATE_LIMIT_EXCEEDED"),
            Self::OperationRate => {
                (forbidden, "rateLimitExceeded", "RESOURCE_OPERATION_RATE_EXCEEDED")
            }
            Self::NotFound => (StatusCode::NOT_FOUND, "notFound", "RESOURCE_NOT_FOUND"),
            Self::Internal => {
                (StatusCode::INTERNAL_SERVER_ERROR, "internalError", "INTERNAL_ERROR")
            }
            Self::Unavailable => (unavailable, "backendError", "SERVICE_UNAVAILABLE"),
            Self::PoolExhausted => (unavailable, "backendError", "ZONE_RESOURCE_POOL_EXHAUSTED"),
        }
    }

    pub(super) fn saying(self, message: impl Into<String>) -> Error {
        Error { cause: self, message: message.into() }
    }
}

#[derive(Clone)]
pub(super) struct Error {
    cause: Cause,
    message: String,
}

impl Error {
    pub(super) fn invalid(field: &str, value: &str, why: &str) -> Self {
        Cause::Invalid.saying(format!("Invalid value for field '{field}': '{value}'. {why}"))
    }

    pub(super) fn not_found(path: &str) -> Self {
        Cause::NotFound.saying(format!("The resource '{path}' was not found"))
    }

    pub(super) fn in_use(disk: &Link, holder: &Link) -> Self {
        let (disk, holder) = (disk.path(), holder.path());
        Cause::InUse
            .saying(format!("The disk resource '{disk}' is already being used by '{holder}'"))
    }

    pub(super) fn forbidden(permission: Permission, path: &str) -> Self {
        Cause::Forbidden.saying(format!("Required '{}' permission for '{path}'", permission.name()))
    }

    pub(super) fn over_quota() -> Self {
        Cause::RateLimit.saying("Rate Limit Exceeded")
    }

    pub(super) fn zone_down(zone: &str) -> Self {
        Cause::Unavailable.saying(format!("The zone '{zone}' is unavailable."))
    }

    /// Marks an operation as failed.
    pub(super) fn write_into(&self, operation: &mut Value) {
        let (status, _, code) = self.cause.wording();
        operation["error"] = json!({ "errors": [{ "code": code, "message": self.message }] });
        operation["httpErrorStatusCode"] = status.as_u16().into();
        operation["httpErrorMessage"] = status.canonical_reason().map(str::to_uppercase).into();
    }
}

impl From<OperationError> for Error {
    fn from(error: OperationError) -> Self {
        let (cause, message) = match error {
            OperationError::Internal => (Cause::Internal, "Internal error. Please try again."),
            OperationError::PoolExhausted => {
                (Cause::PoolExhausted, "The zone is out of resources.")
            }
            OperationError::RateExceeded => (Cause::OperationRate, "Operation rate exceeded."),
            OperationError::NotReady => (Cause::NotReady, "The resource is not ready"),
            OperationError::Unsupported => {
                (Cause::Unsupported, "The disk type cannot be used by this machine type.")
            }
        };
        cause.saying(message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, reason, _) = self.cause.wording();
        let domain = if self.cause == Cause::RateLimit { "usageLimits" } else { "global" };
        let errors = json!([{ "message": self.message, "domain": domain, "reason": reason }]);
        let error = json!({ "code": status.as_u16(), "message": self.message, "errors": errors });
        (status, Json(json!({ "error": error }))).into_response()
    }
}

impl From<Error> for SimError {
    fn from(Error { cause, message }: Error) -> Self {
        Self { code: cause.wording().1, message }
    }
}
