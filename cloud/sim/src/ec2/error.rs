//! The errors that EC2 answers with.

use axum::http::StatusCode;

use crate::{SimError, server::Refusal};

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) struct Error {
    pub(super) status: StatusCode,
    pub(super) code: &'static str,
    pub(super) message: String,
}

impl Error {
    fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, code, message }
    }

    pub(super) fn client(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub(super) fn invalid_value(message: impl Into<String>) -> Self {
        Self::client("InvalidParameterValue", message)
    }

    pub(super) fn missing(parameter: &str) -> Self {
        let message = format!("The request must contain the parameter {parameter}");
        Self::client("MissingParameter", message)
    }

    pub(super) fn auth_failure() -> Self {
        let message = "AWS was not able to validate the provided access credentials";
        Self::new(StatusCode::UNAUTHORIZED, "AuthFailure", message)
    }

    pub(super) fn dry_run() -> Self {
        let message = "Request would have succeeded, but DryRun flag is set.";
        Self::new(StatusCode::PRECONDITION_FAILED, "DryRunOperation", message)
    }

    pub(super) fn unavailable() -> Self {
        let message = "The service is unavailable. Please try again shortly.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden => Self::new(
                StatusCode::FORBIDDEN,
                "UnauthorizedOperation",
                "You are not authorized to perform this operation.",
            ),
            Refusal::ServerError => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "InternalError",
                "An internal error has occurred",
            ),
            Refusal::Throttled => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "RequestLimitExceeded",
                "Request limit exceeded.",
            ),
        }
    }
}

impl From<Error> for SimError {
    fn from(Error { code, message, .. }: Error) -> Self {
        Self { code, message }
    }
}

/// A kind of resource, which decides the form of its ids and the errors about them.
#[derive(Clone, Copy)]
pub(super) enum Resource {
    Instance,
    Volume,
}

impl Resource {
    pub(super) fn check_id(self, id: &str) -> Result<()> {
        let (prefix, code) = match self {
            Self::Instance => ("i-", "InvalidInstanceID.Malformed"),
            Self::Volume => ("vol-", "InvalidVolumeID.Malformed"),
        };
        let is_hex = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
        match id.strip_prefix(prefix) {
            Some(digits) if matches!(digits.len(), 8 | 17) && digits.bytes().all(is_hex) => Ok(()),
            _ => Err(Error::client(code, format!("Invalid id: \"{id}\""))),
        }
    }

    pub(super) fn not_found(self, ids: &[&str]) -> Error {
        let (code, noun, stop) = match self {
            Self::Instance => ("InvalidInstanceID.NotFound", "instance ID", ""),
            Self::Volume => ("InvalidVolume.NotFound", "volume", "."),
        };
        let message = match ids {
            [id] => format!("The {noun} '{id}' does not exist{stop}"),
            _ => format!("The {noun}s '{}' do not exist{stop}", ids.join(", ")),
        };
        Error::client(code, message)
    }
}
