//! EC2's errors, sorted by what they mean for an attachment.

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use berth_provider::{Denied, TooManyPages, steady, with_causes};
use berth_state::{DiskId, ExplainedOutcome, Failure, Outcome};

pub(crate) const KMS_ADVICE: &str =
    "check that the volume's KMS key is enabled, and that Berth has kms:CreateGrant on it";

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub kind: Kind,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    VolumeInUse,
    DeviceInUse,
    AttachmentLimit,
    /// The volume is not on that instance.
    NotAttached,
    /// The volume or the instance is in a state that does not allow the call yet.
    WrongState,
    VolumeNotFound,
    InstanceNotFound,
    DryRun,
    Throttled,
    Refused,
    /// A change may have been made all the same.
    ServerError,
    /// No usable answer. A change may have been made.
    Ambiguous,
}

impl Error {
    pub(crate) fn from_sdk<E>(action: &str, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let (Some(code), Some(status)) = (error.code(), status) else {
            let cause = match (error, status) {
                (SdkError::ServiceError(_), Some(status)) => {
                    format!("an unreadable reply with status {status}")
                }
                _ => with_causes(error),
            };
            return Self {
                kind: Kind::Ambiguous,
                failure: Failure::new(format!("EC2 {action} failed: {cause}")),
            };
        };
        let message = error.message().unwrap_or_default();
        // The encoded authorization message is long, and different each time.
        let message =
            message.split(" Encoded authorization failure message").next().unwrap_or(message);
        let text = steady(&format!("EC2 {action}: {code}: {message}"));
        let text = match code {
            // The key may not have been revoked: EC2 also says this when a permission is missing.
            "CustomerKeyHasBeenRevoked" => format!("{text} ({KMS_ADVICE})"),
            _ => text,
        };
        Self { kind: classify(status, code, message), failure: Failure::new(text) }
    }
}

impl From<TooManyPages> for Error {
    fn from(error: TooManyPages) -> Self {
        Self { kind: Kind::Ambiguous, failure: Failure::new(format!("EC2: {error}")) }
    }
}

fn classify(status: u16, code: &str, message: &str) -> Kind {
    match code {
        "DryRunOperation" => Kind::DryRun,
        "VolumeInUse" => Kind::VolumeInUse,
        "InvalidParameterValue" if message.contains("already in use") => Kind::DeviceInUse,
        "AttachmentLimitExceeded" => Kind::AttachmentLimit,
        "InvalidAttachment.NotFound" => Kind::NotAttached,
        "IncorrectState" if message.contains("in the 'available' state") => Kind::NotAttached,
        "IncorrectState" | "IncorrectInstanceState" => Kind::WrongState,
        "InvalidVolume.NotFound" => Kind::VolumeNotFound,
        "InvalidInstanceID.NotFound" => Kind::InstanceNotFound,
        "RequestLimitExceeded" | "Throttling" => Kind::Throttled,
        _ => match status {
            429 => Kind::Throttled,
            400..500 => Kind::Refused,
            _ => Kind::ServerError,
        },
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        let kind = if denied == Denied::QueuedTooLong { Kind::Throttled } else { Kind::Refused };
        Self { kind, failure: Failure::new(denied) }
    }
}

/// The outcome of a change that failed this way, where the caller knows nothing more.
impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error.kind {
            Kind::AttachmentLimit => Self::NodeFull,
            Kind::VolumeNotFound => Self::VolumeGone,
            Kind::InstanceNotFound => Self::MachineGone,
            Kind::Throttled => Self::Throttled { retry_after: None },
            Kind::ServerError | Kind::Ambiguous => Self::Unknown(error.failure),
            _ => Self::Refused(error.failure),
        }
    }
}

impl From<Error> for ExplainedOutcome {
    fn from(error: Error) -> Self {
        match error.kind {
            Kind::AttachmentLimit => Self::node_full(error.failure),
            _ => Outcome::from(error).into(),
        }
    }
}

pub(crate) fn boot_disk(disk: &DiskId) -> Failure {
    Failure::new(format!("{disk} is the instance's root volume, which Berth never touches"))
}
