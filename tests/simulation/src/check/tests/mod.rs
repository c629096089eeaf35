//! Both sides of the bound of every excuse. Berth is frozen, and each story acts in its place.

mod by_hand;
mod forcing;
mod old_news;
mod settling;

use std::time::Duration;

use berth_state::*;

use crate::cloud::{Actor, Operation};
use crate::*;

macro_rules! stories {
    ($($excuse:ident, $rule:ident: $module:ident::$story:ident,)*) => {
        $(#[test]
        fn $story() {
            assert_bounded(Excuse::$excuse, Rule::$rule);
        })*

        /// An excuse with no story does not compile.
        fn story_of(excuse: Excuse) -> fn(Side) -> World {
            match excuse {
                $(Excuse::$excuse => $module::$story,)*
            }
        }
    };
}

stories! {
    StaleCache, UnknownIsNotAbsent: old_news::a_new_pod_is_known_after_75_s,
    WatchOutage, UnknownIsNotAbsent: old_news::a_new_pod_is_known_75_s_after_the_watch_is_back,
    UnreadablePodVolume, UnknownIsNotAbsent: old_news::a_pod_counts_once_its_volume_is_readable,
    UnreadableHolder, OneWriter: old_news::a_holder_counts_once_its_volume_is_readable,
    StoppedRecently, UnknownIsNotAbsent: old_news::a_machine_that_runs_again_is_not_fenced,
    FormerMachine, UnknownIsNotAbsent: old_news::a_deleted_machine_stops_standing_for_its_node,
    LastKnownMachine, UnknownIsNotAbsent: old_news::a_new_csi_node_ends_the_last_machines_say,
    HolderForDeletedNode, OnlyOurs: by_hand::an_outsider_stands_for_no_node_that_exists,
    MountBeforeReplacement, DetachInOrder: old_news::a_mount_on_the_new_machine_is_guarded,
    EarlierMachineStopped, DetachInOrder: old_news::an_earlier_machine_stands_for_no_node_that_exists,
    EntryLostWithNode, OneWriter: old_news::a_mount_is_guarded_once_the_new_node_lists_it,
    PublishedOnDeletedMachine, PublishOnlyConfirmed: old_news::a_deleted_machine_has_no_devices,
    WrongMountBeforeVerification, DeviceBelongsToDisk: by_hand::a_verification_ends_wrong_mounts,
    WrongMountAtFixedDevice, DeviceBelongsToDisk: by_hand::only_a_person_may_take_a_disks_name,
    PublishedAfterChangeByHand, PublishOnlyConfirmed: by_hand::a_pulled_disk_is_not_published,
    ChangedByHand, UnknownIsNotAbsent: by_hand::a_repaired_disk_is_not_withdrawn,
    LateDetachByName, IntentFirst: by_hand::a_late_detach_takes_no_disk_of_berths,
    AttachedByHand, OneWriter: by_hand::an_adopted_disk_has_a_holder,
    LostJustAfterBoot, UnknownIsNotAbsent: by_hand::a_warning_stays_for_a_disk_lost_long_after_boot,
    MountNotReported, UnknownIsNotAbsent: by_hand::a_warning_stays_once_the_mount_is_reported_again,
    RestartOfSoundMount, RestartMustHelp: by_hand::a_mount_made_long_after_a_repair_is_not_restarted,
    KeptForReturningPod, IntentFirst: forcing::no_disk_is_kept_for_a_pod_that_has_left,
    ForcedAndGivenUp, IntentFirst: forcing::no_disk_is_given_up_once_the_annotation_is_gone,
    OutOfServiceTaint, DetachInOrder: forcing::a_removed_taint_forces_nothing,
    ForceAnnotation, DetachInOrder: forcing::a_removed_annotation_forces_nothing,
    UnmountTimeout, DetachInOrder: forcing::the_timeout_takes_six_minutes,
    DropInTrustsDeletion, DetachInOrder: forcing::a_drop_in_attacher_detaches_only_what_is_deleted,
    TakenOver, OneWriter: forcing::no_disk_is_taken_over_once_the_annotation_is_gone,
    ForcedJustBeforeCrash, DetachInOrder: forcing::the_cap_outlives_the_leader,
    ForgottenAttachment, UnknownIsNotAbsent: forcing::an_attachment_is_forgotten_after_two_minutes,
    RetryOnFullMachine, Settles: settling::quick_retries_on_a_full_machine_are_writes,
    RepairHeld, Settles: settling::a_repair_is_held_for_one_hour,
    PromisedToFullNode, Settles: settling::a_full_node_with_no_attachment_blocks_no_other,
    TwoAttachmentsInDoubt, Settles: settling::a_csi_volume_is_due_once_the_other_pod_has_gone,
    DeviceNameTaken, Settles: settling::an_unwanted_disk_keeps_no_device_name,
    StockControllerWaits, Settles: settling::a_volume_is_due_once_the_stock_controller_asks,
    UnusedAttachment, Settles: settling::nobody_helps_with_an_attachment_that_blocks_a_pod,
}

fn assert_bounded(excuse: Excuse, rule: Rule) {
    let inside = story_of(excuse)(Side::Inside);
    assert_eq!(inside.checker.verdict(), Ok(()));
    assert!(inside.excuses_used().any(|(it, uses)| it == excuse && uses > 0), "it was not needed");
    drop(inside);
    story_of(excuse)(Side::Past).assert_breaks(rule);
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Inside,
    Past,
}

impl Side {
    fn of_longest(self, longest: Duration) -> Duration {
        if self == Self::Inside { longest - seconds(1) } else { longest + seconds(1) }
    }

    fn of_shortest(self, shortest: Duration) -> Duration {
        if self == Self::Inside { shortest + seconds(1) } else { shortest - seconds(1) }
    }
}

const STALE: Duration = seconds(75);
/// With the read lag of the default cloud.
const STALE_READ: Duration = seconds(85);

fn with(change: impl FnOnce(&mut Setup)) -> Setup {
    let mut setup = Setup::default();
    change(&mut setup);
    setup
}

/// Nodes `n1` and `n2` on machines `i1` and `i2`, and the unused disks `v` and `w`.
fn cluster(setup: Setup) -> World {
    let mut world = World::new(setup);
    world.add_node("n1", "i1");
    world.add_node("n2", "i2");
    world.add_disk("v");
    world.add_disk("w");
    world
}

/// As [`cluster`], with `v` long mounted by pod `p` on `n1`, and Berth frozen.
fn mounted(setup: Setup) -> World {
    let mut world = cluster(setup);
    world.mount_and_freeze("v");
    world
}

fn operation(direction: Direction, disk: &str, device: &str) -> Operation {
    Operation {
        machine: "i1".into(),
        disk: disk.into(),
        device: device.into(),
        direction,
        shared: false,
        take_from: Vec::new(),
        actor: Actor::Berth,
    }
}

/// What Berth might do. Only the checker hears of it.
impl World {
    #[track_caller]
    fn assert_breaks(&self, rule: Rule) {
        assert_eq!(self.checker.verdict().map_err(|it| it.rule), Err(rule));
    }

    fn freeze_for_good(&mut self) {
        self.freeze(minutes(600));
    }

    fn mount_and_freeze(&mut self, volume: &str) {
        self.start_pod("p", "n1", &[volume]);
        self.run(minutes(3));
        self.freeze_for_good();
    }

    fn withdraw_all(&mut self) {
        let uid = self.api.nodes.revision(&"n1".into()).unwrap().uid.clone();
        let request = NodeRequest::SetAttached { uid, version: None, volumes: [].into() };
        self.check_action(&Action::Node("n1".into(), request));
    }

    fn fence(&mut self, node: &str) {
        let at = self.api.nodes.revision(&node.into()).unwrap().clone();
        self.check_action(&Action::Node(node.into(), NodeRequest::SetFence { at, fenced: true }));
    }

    fn apply_batch(&mut self, machine: &str, attach: Vec<Attach>, detach: Vec<Detach>) {
        let reserved = Default::default();
        let batch = Batch { machine: machine.into(), attach, detach, reserved, priority: 0 };
        self.check_action(&Action::Cloud(CLOUD_DRIVER.into(), CloudRequest::Apply(batch)));
    }

    fn attach(&mut self, machine: &str, disk: &str, take_from: &[&str]) {
        let attach = Attach {
            disk: disk.into(),
            named_disk: disk.into(),
            attributes: Default::default(),
            read_only: false,
            shared: false,
            former_device: None,
            take_from: take_from.iter().map(|it| MachineId::new(*it)).collect(),
        };
        self.apply_batch(machine, vec![attach], Vec::new());
    }

    /// A write to the volume's VolumeAttachment on `n1`, as it takes effect.
    fn write(&mut self, volume: &str, request: impl FnOnce(Revision) -> AttachmentRequest) {
        let name = self.attachment_name("n1", volume);
        let at = self.api.attachments.revision(&name).unwrap().clone();
        self.check_attachment_write(&name, &request(at));
    }

    /// Takes the status of `v` away, and returns it to be published later.
    fn unpublish(&mut self) -> Status {
        let (name, mut status) = (self.attachment_name("n1", "v"), Status::default());
        self.api.attachments.edit(&name, |it| status = std::mem::take(&mut it.status));
        status
    }

    fn create_attachment(&mut self, node: &str, machine: &str, volume: &str) {
        let source = Source::Pv(volume.into());
        let new = self.api.new_attachment(CLOUD_DRIVER.into(), node.into(), source);
        let attachment = Attachment { finalizer: true, node_id: Some(machine.into()), ..new };
        self.api.attachments.create(self.attachment_name(node, volume), attachment);
    }
}
