//! How a request to the API server fails.

use std::time::Duration;

use berth_provider::with_causes;
use berth_state::Failure;
use http::StatusCode;
use prost::Message;
use serde::Deserialize;

use crate::cluster::encoding::DecodeError;

const LONGEST_RETRY_AFTER_SECONDS: u64 = 30;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the API server answered {status}: {message}")]
    Status { status: StatusCode, message: String, retry_after: Option<Duration> },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot reach the API server: no answer in time")]
    TimedOut,
    #[error("a reply of the API server is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the reply is not what an API server sends: {0}")]
    Malformed(String),
    #[error("this replica does not hold the lease")]
    NoLease,
}

impl Error {
    pub(crate) fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// A proxy's 404 says nothing about the object; the API server's names it.
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::NOT_FOUND, message, .. } if message.ends_with("\" not found"))
    }

    /// How long a server that is overloaded, or not ready, asks to be left alone.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(with_causes(error))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// The API server's `Status` object.
#[derive(Deserialize, Message)]
#[serde(default)]
pub(crate) struct StatusReply {
    #[prost(string, tag = 3)]
    message: String,
    #[prost(message, required, tag = 5)]
    details: Details,
    #[prost(uint32, tag = 6)]
    code: u32,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    #[prost(uint64, tag = 5)]
    retry_after_seconds: u64,
}

impl StatusReply {
    /// For an error in the middle of a watch, which has no HTTP status of its own.
    pub(crate) fn into_watch_error(self) -> Error {
        let status = self.code.try_into().ok().and_then(|code| StatusCode::from_u16(code).ok());
        self.into_error(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), None)
    }

    /// `header` is the reply's `Retry-After`, in seconds.
    pub(crate) fn into_error(self, status: StatusCode, header: Option<u64>) -> Error {
        let in_body = Some(self.details.retry_after_seconds).filter(|seconds| *seconds > 0);
        let seconds = match header.or(in_body) {
            seconds if status == StatusCode::TOO_MANY_REQUESTS => seconds.or(Some(1)),
            seconds => seconds.filter(|_| status.is_server_error()),
        };
        let retry_after = seconds
            .map(|seconds| Duration::from_secs(seconds.clamp(1, LONGEST_RETRY_AFTER_SECONDS)));
        Error::Status { status, message: self.message, retry_after }
    }
}
