//! What each gRPC code means for an attach or a detach. Whatever it is, the reconciler takes the
//! volume for attached until an unpublish has succeeded.

use std::error::Error;

use berth_provider::steady;
use berth_state::{ExplainedOutcome, Failure, Outcome};
use tonic::{Code, Status};

use crate::hidden::Hidden;
use crate::messages::{Call, Publish, Unpublish};

pub(crate) fn of_publish(status: &Status, hidden: &Hidden) -> ExplainedOutcome {
    let failure = Failure::new(describe::<Publish>(status, hidden));
    // Kubelet fails a pod for good on this code, so it must be the driver's own.
    if status.code() == Code::ResourceExhausted && status.source().is_none() {
        ExplainedOutcome::node_full(failure)
    } else {
        refused_or_unknown(status, failure).into()
    }
}

pub(crate) fn of_unpublish(status: &Status, hidden: &Hidden) -> ExplainedOutcome {
    let failure = Failure::new(describe::<Unpublish>(status, hidden));
    // Only the driver's message tells whether it lacks the volume or the node.
    if status.code() == Code::NotFound {
        ExplainedOutcome::volume_gone(failure)
    } else {
        refused_or_unknown(status, failure).into()
    }
}

/// A status that has a source was made on this side of the socket.
fn refused_or_unknown(status: &Status, failure: Failure) -> Outcome {
    match status.code() {
        Code::InvalidArgument
        | Code::NotFound
        | Code::AlreadyExists
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::OutOfRange
        | Code::Unimplemented
        | Code::Unauthenticated
            if status.source().is_none() =>
        {
            Outcome::Refused(failure)
        }
        _ => Outcome::Unknown(failure),
    }
}

pub(crate) fn describe<C: Call>(status: &Status, hidden: &Hidden) -> String {
    let message = hidden.remove_from(status.message());
    format!("{}: {}: {}", C::name(), code_name(status.code()), steady(&message))
}

/// As Go spells it, which is what dashboards and searches use.
pub(crate) fn code_name(code: Code) -> String {
    match code {
        Code::Ok => "OK".into(),
        Code::Cancelled => "Canceled".into(),
        code => format!("{code:?}"),
    }
}
