//! A mount whose disk went away. It outlives its pod: kubelet gives a staged mount to the next pod
//! that wants the volume on that node.

use std::collections::BTreeSet;

use crate::{AttachmentName, BootId, NamespacedName, NodeName, Time, Uid};

/// Starts the entry of `restartPods` that names the boot. Readers that look for pods pass over it.
const BOOT_ENTRY: &str = "boot:";

pub(crate) struct DeadMount {
    /// The node's boot, with which the mount ends.
    pub boot: Option<BootId>,
    /// Those that wanted the volume then.
    pub pods: BTreeSet<Uid>,
    /// Until a fresh read of the Node has shown that there may be a mount.
    pub unconfirmed: Option<Unconfirmed>,
}

#[derive(Clone, Copy)]
pub(crate) struct Unconfirmed {
    pub noticed: Time,
    /// When the first read that missed the disk began, if it is off the machine.
    pub missing_since: Option<Time>,
}

impl DeadMount {
    /// A record that names no boot is taken to be about the present one.
    pub(crate) fn from_stored(stored: &BTreeSet<Uid>, present: Option<&BootId>) -> Option<Self> {
        let boot_in = |entry: &Uid| entry.as_str().strip_prefix(BOOT_ENTRY).map(BootId::new);
        let boot = stored.iter().filter_map(boot_in).find(|boot| !boot.as_str().is_empty());
        (!stored.is_empty()).then(|| Self {
            boot: boot.or_else(|| present.cloned()),
            pods: stored.iter().filter(|entry| boot_in(entry).is_none()).cloned().collect(),
            unconfirmed: None,
        })
    }

    pub(crate) fn stored(&self) -> BTreeSet<Uid> {
        let boot = self.boot.as_ref().map_or("", BootId::as_str);
        self.pods.iter().cloned().chain([Uid::new(format!("{BOOT_ENTRY}{boot}"))]).collect()
    }
}

/// The commands that give a volume's pods a new mount, whoever owns them. The cordon keeps a new
/// pod away until the volume has left `volumesInUse`, which is when its VolumeAttachment can go.
pub fn remount_commands<'a>(
    node: &NodeName,
    attachment: &AttachmentName,
    pods: impl IntoIterator<Item = &'a NamespacedName>,
) -> Vec<String> {
    let delete =
        |pod: &NamespacedName| format!("kubectl delete pod {} -n {}", pod.name, pod.namespace);
    let mut commands = vec![format!("kubectl cordon {node}")];
    commands.extend(pods.into_iter().map(delete));
    commands.push(format!("kubectl wait --for=delete volumeattachment/{attachment} --timeout=10m"));
    commands.push(format!("kubectl uncordon {node}"));
    commands
}
