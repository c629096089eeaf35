//! Keeps events from flooding: each kind is sent once, and again before it would expire.

use std::time::Duration;

use crate::model::{Time, Unresolved, Wait};

const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Default)]
pub(crate) struct EventThrottle(Vec<(&'static str, Time)>);

pub(crate) struct Admission {
    pub is_due: bool,
    pub ask_again_at: Time,
}

impl EventThrottle {
    pub(crate) fn admit(&mut self, kind: &'static str, now: Time) -> Admission {
        self.0.retain(|(_, at)| now < *at + REPEAT_AFTER);
        let sent = self.0.iter().find(|(sent, _)| *sent == kind).map(|(_, at)| *at);
        self.0.extend(sent.is_none().then_some((kind, now)));
        Admission { is_due: sent.is_none(), ask_again_at: sent.unwrap_or(now) + REPEAT_AFTER }
    }

    /// A wait is worth an event only once it has lasted longer than is ordinary for its kind.
    pub(super) fn admit_wait(&mut self, wait: &Wait, since: Time, now: Time) -> Admission {
        let overdue_at = since + ordinary_duration(wait);
        if now < overdue_at {
            Admission { is_due: false, ask_again_at: overdue_at }
        } else {
            self.admit(wait.label(), now)
        }
    }
}

fn ordinary_duration(wait: &Wait) -> Duration {
    Duration::from_secs(match wait {
        Wait::Unresolved(Unresolved::FlexVolume | Unresolved::Invalid(_)) => 0,
        // Watches run apart, so an object may be missing for a moment.
        Wait::Unresolved(_) | Wait::NodeMissing | Wait::CsiNodeMissing(_) => 2,
        Wait::HeldByNode(_) => 1,
        Wait::ApiFailure(_) | Wait::PossiblyWanted(_) | Wait::OnFormerMachine(..) => 5,
        // Kubelet reports an unmount on its next status tick.
        Wait::StillMounted(_) => 30,
        Wait::Settling
        | Wait::DeviceContested(_)
        | Wait::ExternalAttacher
        | Wait::OtherFinalizer
        | Wait::Attaching
        | Wait::Detaching
        | Wait::MachineBusy
        | Wait::Confirming
        | Wait::Writing
        | Wait::NodeStatus => 120,
        _ => 0,
    })
}
