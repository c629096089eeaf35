//! Pods that may run on a mount whose disk vanished or moved. After the repair every object looks
//! healthy, and only Berth's annotation on the VolumeAttachment shows the problem.

use std::fmt;

use berth_state::{AttachmentName, PairReport, remount_commands};

pub(super) struct BrokenMount<'a> {
    pair: &'a PairReport,
    attachment: &'a AttachmentName,
}

impl<'a> BrokenMount<'a> {
    pub(super) const REASON: &'static str = "restart-needed";

    /// Every pod there counts, since a new one can inherit the mount.
    pub(super) fn of(pair: &'a PairReport) -> Option<Self> {
        let (name, attachment) = pair.attachment.as_ref()?;
        let broken = !attachment.record.as_ref()?.restart_pods.is_empty();
        (broken && !pair.pods.is_empty()).then_some(Self { pair, attachment: name })
    }

    pub(super) fn commands(&self) -> Vec<String> {
        let pods = self.pair.pods.iter().map(|pod| &pod.name);
        remount_commands(&self.pair.key.node, self.attachment, pods)
    }
}

impl fmt::Display for BrokenMount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods: Vec<_> = self.pair.pods.iter().map(|pod| pod.name.to_string()).collect();
        write!(
            f,
            "the disk went away while mounted, and {} may have the dead mount",
            pods.join(", ")
        )
    }
}
