//! The errors that ARM answers with.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::quirks::Quirks;
use crate::SimError;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub(super) struct Error {
    pub(super) status: StatusCode,
    pub(super) code: &'static str,
    message: String,
    target: Option<&'static str>,
    detail: Option<&'static str>,
}

impl Error {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            target: None,
            detail: None,
        }
    }

    pub(super) fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub(super) fn invalid_parameter(target: &'static str, message: impl Into<String>) -> Self {
        Self {
            target: Some(target),
            ..Self::bad_request("InvalidParameter", message)
        }
    }

    pub(super) fn conflict(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, code, message)
    }

    pub(super) fn concurrent_request() -> Self {
        let message = "The request failed due to conflict with a concurrent request.";
        Self::conflict("Conflict", message)
    }

    pub(super) fn not_found(code: &'static str, id: &str) -> Self {
        let message = format!("The resource '{id}' was not found.");
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    pub(super) fn forbidden(code: &'static str, what: &str) -> Self {
        let message = format!("The client does not have authorization to perform {what}.");
        Self::new(StatusCode::FORBIDDEN, code, message)
    }

    pub(super) fn not_offered() -> Self {
        let message = "The requested operation is not supported on this resource.";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub(super) fn internal() -> Self {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Self::new(status, "InternalServerError", "An internal error occurred.")
    }

    pub(super) fn throttled(quirks: Quirks) -> Self {
        let message = "The server rejected the request because too many have been received.";
        let plain = Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message);
        if !quirks.throttles_as_operation_not_allowed {
            return plain;
        }
        Self {
            code: "OperationNotAllowed",
            detail: Some(plain.code),
            ..plain
        }
    }

    /// The `error` member of a reply or of an operation.
    pub(super) fn to_json(&self) -> Value {
        let mut error = json!({ "code": self.code, "message": self.message });
        if let Some(target) = self.target {
            error["target"] = target.into();
        }
        if let Some(code) = self.detail {
            error["details"] = json!([{ "code": code, "message": self.message }]);
        }
        error
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.to_json() }))).into_response()
    }
}

impl From<Error> for SimError {
    fn from(Error { code, message, .. }: Error) -> Self {
        Self { code, message }
    }
}
