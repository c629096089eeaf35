//! When a node booted, became Ready or was deleted.

use std::collections::BTreeSet;

use crate::model::{BootId, Node, Time, Uid, VolumeName};

/// One run of kubelet under one Node. Any other may be on another machine, or have yet to report.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KubeletRun {
    node: Uid,
    pub boot: Option<BootId>,
}

impl KubeletRun {
    pub(crate) fn of(uid: &Uid, node: &Node) -> Self {
        Self { node: uid.clone(), boot: node.boot_id.clone() }
    }
}

#[derive(Clone, Default, Hash)]
pub(crate) struct History {
    ready_since: Option<Time>,
    unready_since: Option<Time>,
    /// When the same Node last showed a new boot. That may be another machine's.
    rebooted_at: Option<Time>,
    /// The boot that this name had last, also under an earlier Node.
    boot: Option<BootId>,
    /// When that boot appeared, if the watch was in contact then.
    boot_seen_at: Option<Time>,
    /// Until then, recovery vouches that the machine is stopped.
    stopped_until: Time,
    /// The last `volumesInUse` of a deleted Node, if its deletion was seen.
    last_report: Option<(KubeletRun, BTreeSet<VolumeName>)>,
}

impl History {
    pub(crate) fn ready_since(&self) -> Option<Time> {
        self.ready_since
    }

    pub(crate) fn unready_since(&self) -> Option<Time> {
        self.unready_since
    }

    pub(crate) fn rebooted_at(&self) -> Option<Time> {
        self.rebooted_at
    }

    pub(crate) fn boot_seen_at(&self) -> Option<Time> {
        self.boot_seen_at
    }

    pub(crate) fn last_report(&self) -> Option<(KubeletRun, &BTreeSet<VolumeName>)> {
        self.last_report.as_ref().map(|(kubelet, in_use)| (kubelet.clone(), in_use))
    }

    pub(crate) fn is_stopped(&self, now: Time) -> bool {
        now < self.stopped_until
    }

    /// Returns whether this is news.
    pub(crate) fn on_stopped(&mut self, until: Time) -> bool {
        std::mem::replace(&mut self.stopped_until, until) != until
    }

    /// The Node was created, deleted or replaced.
    pub(crate) fn on_node_replaced(&mut self, final_state: Option<(Uid, Node)>) {
        self.last_report =
            final_state.map(|(uid, node)| (KubeletRun::of(&uid, &node), node.in_use));
        (self.ready_since, self.unready_since, self.stopped_until) = Default::default();
    }

    pub(crate) fn on_node(
        &mut self,
        node: Option<&Node>,
        has_rebooted: bool,
        is_watch_lost: bool,
        now: Time,
    ) {
        if let Some(boot) = node.and_then(|node| node.boot_id.as_ref())
            && self.boot.replace(boot.clone()).is_some_and(|last| last != *boot)
        {
            self.boot_seen_at = (!is_watch_lost).then_some(now);
        }
        if has_rebooted {
            (self.rebooted_at, self.ready_since, self.stopped_until) =
                (Some(now), None, Time::EPOCH);
        }
        let is_ready = node.is_some_and(|node| node.ready);
        self.ready_since = is_ready.then(|| self.ready_since.unwrap_or(now));
        self.unready_since = (!is_ready).then(|| self.unready_since.unwrap_or(now));
    }

    /// For a command, which reasons as the running controller does and not as a new one would.
    pub(crate) fn assume_long_ready(&mut self) {
        self.ready_since = self.ready_since.map(|_| Time::EPOCH);
    }
}
