//! Whether the disk may be mounted, and whose report can show that it is not.

use super::Inherited;
use crate::model::{BootId, Time};
use crate::node::KubeletRun;

#[derive(Clone, Default, Hash)]
pub(crate) struct Mount {
    /// The kubelet whose `volumesInUse` counts for this attachment.
    reporter: Option<KubeletRun>,
    /// The node's boot when the disk was attached, or first seen.
    boot: Option<BootId>,
    /// Rule 2 was met, and kubelet has had no way to mount since.
    is_released: bool,
    unwanted_since: Option<Time>,
    timeout: Timeout,
}

/// The stock controller's timeout for an unmount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Timeout {
    #[default]
    NotDue,
    /// It is due, but `--max-forced-nodes` is reached.
    Capped,
    Granted,
}

impl Mount {
    pub(crate) fn is_reported_by(&self, kubelet: &KubeletRun) -> bool {
        self.reporter.as_ref() == Some(kubelet)
    }

    pub(crate) fn boot(&self) -> Option<&BootId> {
        self.boot.as_ref()
    }

    pub(crate) fn is_released(&self) -> bool {
        self.is_released
    }

    pub(crate) fn unwanted_since(&self) -> Option<Time> {
        self.unwanted_since
    }

    pub(crate) fn timeout(&self) -> Timeout {
        self.timeout
    }

    /// The disk is not attached yet, so only this kubelet can come to mount it.
    pub(crate) fn on_first_kubelet(&mut self, kubelet: KubeletRun) {
        self.boot.clone_from(&kubelet.boot);
        self.set_reporter(Some(kubelet));
    }

    pub(crate) fn set_reporter(&mut self, kubelet: Option<KubeletRun>) {
        self.reporter = kubelet;
    }

    pub(crate) fn on_unmounted(&mut self) {
        self.is_released = true;
    }

    pub(crate) fn doubt_unmount(&mut self) {
        self.is_released = false;
    }

    pub(crate) fn set_wanted(&mut self, is_wanted: bool, now: Time) {
        self.unwanted_since = (!is_wanted).then(|| self.unwanted_since.unwrap_or(now));
        if is_wanted {
            self.timeout = Timeout::NotDue;
        }
    }

    pub(crate) fn set_timeout(&mut self, timeout: Timeout) {
        self.timeout = timeout;
    }

    pub(super) fn on_takeover(&mut self, found: &Inherited) {
        self.reporter = self.reporter.take().or_else(|| found.reporter.clone());
        self.boot.clone_from(&found.boot);
    }

    pub(super) fn assert_invariants(&self) {
        debug_assert!(self.timeout == Timeout::NotDue || self.unwanted_since.is_some());
    }
}
