//! Everything that the checker lets pass although it looks like a broken rule, and for how long.

use std::cell::Cell;

use crate::World;

macro_rules! excuses {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Each has a test of both sides of its bound, and `simulate` counts its uses.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Excuse {
            $($(#[$doc])* $name,)*
        }

        impl Excuse {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

excuses! {
    /// Berth acts on an API object as it was up to 75 s ago.
    StaleCache,
    /// The same, from 75 s before a watch is cut until 75 s after it is back.
    WatchOutage,
    /// Berth takes a disk from a pod whose claim or PersistentVolume it could not read within 75 s.
    UnreadablePodVolume,
    /// Berth attaches a disk that another machine holds, while that machine's VolumeAttachment has
    /// no record and its PersistentVolume was unreadable within 75 s. The cloud refuses.
    UnreadableHolder,
    /// A running machine counts as stopped, if it was within 75 s and the read lag.
    StoppedRecently,
    /// A machine stands for a node that it was behind within 75 s.
    FormerMachine,
    /// In `attacher` mode Berth deletes a VolumeAttachment that names no machine, because the node's
    /// last known machine is stopped, until 75 s after a CSINode names another.
    LastKnownMachine,
    /// Berth takes a disk from a stopped machine that is not this cluster's, if a person moved it there
    /// from an Azure machine that only a Node could tell, and that Node has been deleted since the attach.
    HolderForDeletedNode,
    /// A volume with no provider is taken from a mount that is older than the node's next machine.
    MountBeforeReplacement,
    /// Fast failover takes such a volume from a node's last machine, because an earlier one is stopped
    /// that was named within 75 s: by a deleted Node's VolumeAttachment, or by the CSINode if the
    /// last one booted before this process began.
    EarlierMachineStopped,
    /// A volume with no VolumeAttachment is taken from a deleted Node, until a Node lists it again.
    EntryLostWithNode,

    /// Kubelet mounts the wrong disk after a person has moved one of the two, until Berth has had
    /// one successful verification and then 75 s in which nothing kept it from writing.
    WrongMountBeforeVerification,
    /// The same in `attacher` mode where the device is the disk's name, for as long as the person's
    /// disk stays. Only `attached: false` would stop kubelet, and that mode may not write it.
    WrongMountAtFixedDevice,
    /// Berth publishes a device that a person took the disk from within 75 s and the read lag.
    PublishedAfterChangeByHand,
    /// Berth publishes a device of a machine that was deleted within 75 s and the read lag.
    PublishedOnDeletedMachine,
    /// Berth withdraws or reports a disk that a person changed on that machine, until 75 s and the
    /// read lag after the repair.
    ChangedByHand,
    /// A detach that names a device takes the disk that a person put there, while it is in transit.
    LateDetachByName,

    /// Nothing records a disk that a person attached, until Berth operates on it or has adopted it.
    AttachedByHand,
    /// The same for a disk that was in use, and wanted, within 75 s of its VolumeAttachment's end.
    KeptForReturningPod,
    /// The same for a disk whose detach found nothing, or whose machine could not be told, within
    /// 75 s of a force annotation.
    ForcedAndGivenUp,

    /// A mounted disk leaves a node that had the out-of-service taint within 75 s.
    OutOfServiceTaint,
    /// A mounted disk leaves a node that its force annotation named within 75 s.
    ForceAnnotation,
    /// A mounted disk leaves a node that was not Ready within 75 s, and where no pod has wanted it
    /// for six minutes. A pod that stayed for less than 75 s may have gone unseen. In `attacher`
    /// mode the six minutes count from the deletion of the VolumeAttachment.
    UnmountTimeout,
    /// As a drop-in attacher, Berth detaches a mounted disk while its VolumeAttachment is deleted.
    DropInTrustsDeletion,
    /// An attach takes a disk from a holder whose detach failed, within 75 s of a force annotation.
    TakenOver,
    /// A node does not count against `max_forced_nodes` if its leader died before the next renewal
    /// of the Lease.
    ForcedJustBeforeCrash,
    /// In `attacher` mode Berth deletes a VolumeAttachment that no pod has wanted for two minutes,
    /// and that the Node neither listed nor used at some time within 75 s.
    ForgottenAttachment,

    /// A warning ends while its dead mount lasts, if the disk went within 75 s of the boot.
    LostJustAfterBoot,
    /// The same if the Node stopped showing the mount, until Berth has had 75 s to write.
    MountNotReported,
    /// Berth restarts the pods of a sound mount, if a person's change or a forced detach lasted until
    /// 75 s and the read lag before the Node began to show the volume in use.
    RestartOfSoundMount,

    /// An attach to a full machine is no write at rest, once in 10 s for each VolumeAttachment.
    RetryOnFullMachine,
    /// The cluster has one more hour to settle while a repair is held, or if a limit held back a restart.
    RepairHeld,
    /// A pod does without its disk while a node that has no room for it has its VolumeAttachment.
    PromisedToFullNode,
    /// A pod does without a CSI driver's volume while a pod on another node has a VolumeAttachment for
    /// it too. Either may hold the disk, and nothing can tell.
    TwoAttachmentsInDoubt,
    /// A pod does without its disk while another wanted disk of that name shows the device, or lost
    /// it to a person or with the node's machine and is still held elsewhere.
    DeviceNameTaken,
    /// In `attacher` mode, a pod does without its disk while the stock controller has made no
    /// VolumeAttachment for it and the disk is attached for another pod.
    StockControllerWaits,
    /// In `attacher` mode, the operator deletes a VolumeAttachment that the stock controller has
    /// forgotten, as long as it keeps no disk from a pod, or Berth has no right to delete it.
    UnusedAttachment,
}

pub(super) struct Uses([Cell<u64>; Excuse::ALL.len()]);

impl Default for Uses {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Cell::new(0)))
    }
}

impl World {
    /// Returns `applies`, and counts a use. Ask only once the rule itself has failed.
    pub(super) fn excuse(&self, excuse: Excuse, applies: bool) -> bool {
        let uses = &self.checker.uses.0[excuse as usize];
        uses.set(uses.get() + u64::from(applies));
        applies
    }

    pub(super) fn excuse_if_any(&self, excuse: Option<Excuse>) -> bool {
        excuse.is_some_and(|it| self.excuse(it, true))
    }

    pub(crate) fn excuses_used(&self) -> impl Iterator<Item = (Excuse, u64)> {
        Excuse::ALL.iter().copied().zip(self.checker.uses.0.iter().map(Cell::get))
    }
}
