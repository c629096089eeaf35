//! `--restart-broken-pods`, and rule 12: a restart needs the cloud's word, and must help.

use berth_state::recovery::{Obstacle, Owner, Part, Request, Wait};

use super::*;

pub(super) fn restarting(mode: Mode) -> Setup {
    Setup { flavor: Flavor::Luns, ..recovering(mode, |it| it.restart_broken_pods = true) }
}

/// Replacements can only land on `n1`, where they could inherit the dead mount.
pub(super) fn one_node(setup: Setup) -> World {
    let mut world = base(setup);
    world.edit_node_traits("n2", |it| it.is_cordoned = true);
    world
}

fn deletions(world: &World) -> usize {
    world.recovery_requests().filter(|it| matches!(it, Request::Delete(_))).count()
}

fn is_healed(world: &World) -> bool {
    world.can_write("i1", "v") && world.marks("n1") == Marks::default()
}

#[track_caller]
fn left_because(world: &mut World) -> Option<Wait> {
    world.throughout(minutes(3), |w| deletions(w) == 0 && !w.marks("n1").has_restart_taint);
    world.recovery_wait("n1", Part::Restart)
}

#[test]
fn a_dead_mount_is_healed_on_the_same_node_in_every_mode() {
    for (mode, is_deployment) in MODES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = one_node(restarting(mode));
        if is_deployment {
            world.replace_pods_before_they_are_gone();
        }
        world.detach_by_hand("i1", "v");
        world.within(seconds(35), |w| deletions(w) == 1);
        assert!(world.marks("n1").has_restart_taint);
        world.within(seconds(40), is_healed);
        world.throughout(minutes(5), |w| deletions(w) == 1 && is_healed(w));
        assert_eq!(world.summary().pods_needing_restart, 0);
        assert_eq!(world.recovery_events("PodRestarted").len(), 1);
        assert!(world.recovery_events("PodRestartTimedOut").is_empty());
    }
}

#[test]
fn a_monitor_heals_without_a_call_that_changes_the_cloud() {
    let mut world = one_node(restarting(Mode::Monitor));
    world.detach_by_hand("i1", "v");
    world.within(seconds(80), is_healed);
    assert!(world.changes().is_empty());
}

#[test]
fn a_disk_that_moved_to_another_lun_is_mounted_afresh() {
    for mode in MODES {
        let mut world = one_node(restarting(mode));
        world.attach_by_hand("i1", "v", "5");
        world.within(seconds(80), is_healed);
    }
}

#[test]
fn a_container_that_restarts_has_its_node_verified_at_once() {
    let mut setup = restarting(Mode::Controller);
    setup.policy.sync_period = Some(minutes(60));
    let mut world = one_node(setup);
    world.detach_by_hand("i1", "v");
    world.throughout(minutes(1), |w| deletions(w) == 0);
    world.restart_container("p");
    world.within(seconds(5), |w| deletions(w) == 1);
}

#[test]
fn a_crash_loop_on_a_sound_disk_deletes_nothing() {
    let mut world = one_node(restarting(Mode::Controller));
    for _ in 0..10 {
        world.restart_container("p");
        world.throughout(seconds(10), |w| w.recovery_requests().count() == 0);
    }
}

#[test]
fn every_pod_of_the_mount_goes_and_no_other() {
    let mut world = one_node(restarting(Mode::Controller));
    mount(&mut world, "second", "v");
    mount(&mut world, "other", "w");
    let other = world.pod_uid("other");
    world.detach_by_hand("i1", "v");
    world.within(seconds(80), is_healed);
    assert_eq!((deletions(&world), world.pod_uid("other")), (2, other));
}

#[test]
fn no_pod_is_deleted_if_one_of_them_would_keep_the_mount_or_be_lost() {
    let oddities: [(fn(&mut recovery::Pod), _); 6] = [
        (|it| it.owner = Owner::None, Obstacle::NoOwner),
        (|it| it.tolerates_restart_taint = true, Obstacle::Tolerates),
        (|it| it.has_ephemeral_claim = true, Obstacle::EphemeralClaim),
        (|it| it.is_pinned = true, Obstacle::Pinned),
        (|it| it.is_paused = true, Obstacle::Paused),
        (|it| it.is_unselected = true, Obstacle::NotSelected),
    ];
    for (oddity, obstacle) in oddities {
        let mut world = one_node(restarting(Mode::Controller));
        mount(&mut world, "second", "v");
        world.edit_pod_traits("second", oddity);
        world.detach_by_hand("i1", "v");
        assert_eq!(left_because(&mut world), Some(Wait::Pod(claim_name("second"), obstacle)));
    }
}

#[test]
fn no_pod_is_deleted_while_its_disk_cannot_come_back() {
    let losses: [fn(&mut World); 2] = [
        |it| it.delete_disk_by_hand("i1", "v"),
        |it| {
            it.detach_by_hand("i1", "v");
            it.attach_by_hand("i2", "v", "0");
        },
    ];
    for (mode, lose) in MODES.into_iter().flat_map(|mode| losses.map(|it| (mode, it))) {
        let mut world = one_node(restarting(mode));
        lose(&mut world);
        assert_eq!(left_because(&mut world), Some(Wait::DiskUnavailable("v".into())), "{mode:?}");
    }
}

#[test]
fn no_pod_is_deleted_if_its_disk_is_deleted_once_the_node_is_tainted() {
    let mut world = one_node(restarting(Mode::Controller));
    world.set_queueing(millis(300));
    world.detach_by_hand("i1", "v");
    world.within(seconds(40), |w| w.marks("n1").has_restart_taint);
    world.edit_pod_traits("p", |it| it.is_paused = true);
    world.restart(seconds(1));
    world.delete_disk_by_hand("i1", "v");
    world.run(minutes(2));
    let (before, pod) = (deletions(&world), world.pod_uid("p"));
    world.edit_pod_traits("p", |it| it.is_paused = false);
    world.throughout(minutes(3), |w| deletions(w) == before && w.pod_uid("p") == pod);
    assert_eq!(world.recovery_wait("n1", Part::Restart), Some(Wait::DiskUnavailable("v".into())));
}

#[test]
fn a_cloud_that_finds_nothing_causes_no_restart() {
    for mode in MODES {
        let mut world = one_node(restarting(mode));
        world.restart_in_wrong_account();
        assert_eq!(left_because(&mut world), None);
    }
}

#[test]
fn the_volumes_of_one_owner_are_restarted_one_at_a_time() {
    let mut world = one_node(restarting(Mode::Controller));
    mount(&mut world, "q", "w");
    world.edit_pod_traits("q", |it| it.owner = Owner::Controller("p".into()));
    world.set_unmounts_stuck("i1", true);
    ["v", "w"].into_iter().for_each(|disk| world.detach_by_hand("i1", disk));
    world.run(minutes(3));
    assert_eq!(deletions(&world), 1);
    world.set_unmounts_stuck("i1", false);
    world.within(minutes(2), |w| is_healed(w) && w.can_write("i1", "w"));
}

#[test]
fn the_pods_of_a_disk_are_restarted_three_times_an_hour_under_any_leader() {
    let mut world = one_node(restarting(Mode::Monitor));
    for _ in 0..3 {
        world.detach_by_hand("i1", "v");
        world.within(seconds(80), is_healed);
        world.run(minutes(2));
    }
    world.restart(seconds(1));
    world.forget_actions();
    world.detach_by_hand("i1", "v");
    assert_eq!(left_because(&mut world), Some(Wait::RepairLimit("v".into())));
    world.within(minutes(55), is_healed);
}

#[test]
fn restarts_reach_only_so_many_nodes_in_ten_minutes() {
    let mut setup = restarting(Mode::Controller);
    setup.policy.max_forced_nodes = 1;
    let mut world = base(setup);
    world.start_pod("q", "n2", &["w"]);
    world.run(minutes(2));
    world.detach_by_hand("i1", "v");
    world.detach_by_hand("i2", "w");
    world.run(minutes(10));
    assert_eq!(deletions(&world), 1);
    world.within(minutes(1), |w| deletions(w) == 2);
}

#[test]
fn an_unmount_that_hangs_ends_the_taint_after_ten_minutes_and_says_so() {
    let mut world = one_node(restarting(Mode::Controller));
    world.set_unmounts_stuck("i1", true);
    world.detach_by_hand("i1", "v");
    world.within(seconds(35), |w| w.marks("n1").has_restart_taint);
    world.throughout(seconds(595), |w| w.marks("n1").has_restart_taint);
    world.within(seconds(10), |w| w.recovery_events("PodRestartTimedOut").len() == 1);
}

#[test]
fn the_taint_stays_while_another_attachment_shows_a_wrong_device() {
    let mut world = one_node(restarting(Mode::Monitor));
    mount(&mut world, "bare", "w");
    world.edit_pod_traits("bare", |it| it.owner = Owner::None);
    world.swap_by_hand("i1", "v", "w");
    world.within(seconds(35), |w| deletions(w) == 1);
    world.throughout(minutes(15), |w| w.marks("n1").has_restart_taint);
    assert_eq!(world.recovery_wait("n1", Part::Restart), Some(Wait::WrongDevice("w".into())));
    world.delete_pod("bare");
    world.within(minutes(1), is_healed);
}

#[test]
fn no_pod_is_deleted_on_a_node_that_is_not_ready() {
    let mut world = one_node(restarting(Mode::Controller));
    world.set_partitioned("i1", true);
    world.run(minutes(1));
    world.detach_by_hand("i1", "v");
    assert_eq!(left_because(&mut world), Some(Wait::NodeNotReady));
}

#[test]
fn a_pod_that_lost_two_disks_is_not_deleted_while_one_cannot_come_back() {
    let mut world = one_node(restarting(Mode::Controller));
    world.add_disk("x");
    world.start_pod("both", "n1", &["w", "x"]);
    world.run(minutes(1));
    world.detach_by_hand("i1", "w");
    world.delete_disk_by_hand("i1", "x");
    assert_eq!(left_because(&mut world), Some(Wait::DiskUnavailable("x".into())));
}

#[test]
fn no_pod_is_deleted_before_its_disk_is_attached_again() {
    for mode in [Mode::Controller, Mode::Attacher] {
        for flavor in [Flavor::Luns, Flavor::Fixed] {
            let mut world = one_node(Setup { flavor, ..restarting(mode) });
            world.set_duration(Direction::Attach, seconds(50));
            world.detach_by_hand("i1", "v");
            world.within(seconds(35), |w| !w.attaches().is_empty());
            world.throughout(seconds(49), |w| deletions(w) == 0);
            world.within(seconds(5), |w| deletions(w) == 1);
        }
    }
}

#[test]
fn the_volumes_of_two_owners_are_restarted_together() {
    let mut world = one_node(restarting(Mode::Controller));
    mount(&mut world, "other", "w");
    world.set_unmounts_stuck("i1", true);
    ["v", "w"].into_iter().for_each(|disk| world.detach_by_hand("i1", disk));
    world.within(seconds(45), |w| deletions(w) == 2);
}

#[test]
fn a_new_leader_keeps_the_taint_when_the_attachment_has_lost_its_record() {
    let mut world = stuck_in_restart();
    world.restart(seconds(5));
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.record = None);
    world.throughout(minutes(3), |w| w.marks("n1").has_restart_taint);
}

#[test]
fn a_monitor_starts_no_restart_before_it_has_read_the_attachment_again() {
    let mut world = one_node(restarting(Mode::Monitor));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.detach_by_hand("i1", "v");
    world.throughout(minutes(2), |w| w.recovery_requests().count() == 0);
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.within(seconds(80), is_healed);
}

#[test]
fn a_monitor_looks_for_the_disk_again_if_the_restart_was_held_up() {
    let mut world = one_node(restarting(Mode::Monitor));
    world.detach_by_hand("i1", "v");
    let locates = |it: &Request| matches!(it, Request::Locate(..));
    world.within(seconds(35), |w| w.recovery_requests().any(locates));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.run(seconds(1));
    world.attach_by_hand("i2", "v", "0");
    world.run(seconds(11));
    world.set_rate(Fault::RefusedRequest, 0.0);
    assert_eq!(left_because(&mut world), Some(Wait::DiskUnavailable("v".into())));
}

#[test]
fn no_pod_is_deleted_while_its_attachment_is_being_deleted() {
    let mut world = one_node(restarting(Mode::Controller));
    world.edit_pod_traits("p", |it| it.is_paused = true);
    world.detach_by_hand("i1", "v");
    world.run(minutes(1));
    let (name, now) = (world.attachment_name("n1", "v"), world.now());
    world.api.attachments.edit(&name, |it| (it.deleted, it.finalizer) = (Some(now), false));
    world.run(seconds(1));
    world.edit_pod_traits("p", |it| it.is_paused = false);
    assert_eq!(left_because(&mut world), Some(Wait::DiskUnavailable("v".into())));
}

/// Pod `p` is deleted, and kubelet cannot end its dead mount.
fn stuck_in_restart() -> World {
    let mut world = one_node(restarting(Mode::Controller));
    world.set_unmounts_stuck("i1", true);
    world.detach_by_hand("i1", "v");
    world.within(seconds(35), |w| deletions(w) == 1);
    world
}

#[test]
fn a_pod_that_was_placed_just_ahead_of_the_taint_is_deleted_at_once() {
    let mut world = stuck_in_restart();
    world.start_pod("late", "n1", &["v"]);
    world.within(seconds(5), |w| deletions(w) == 2);
}

#[test]
fn a_boot_ends_the_taint_though_the_volume_stays_in_use() {
    let mut world = stuck_in_restart();
    world.edit_pod_traits("late", |it| it.tolerates_restart_taint = true);
    world.start_pod("late", "n1", &["v"]);
    world.run(seconds(20));
    world.set_power("i1", Power::Stopped);
    world.set_power("i1", Power::Running);
    world.within(seconds(20), is_healed);
}

#[test]
fn a_volume_whose_wrong_device_holds_the_taint_is_restarted_once_its_pod_may_go() {
    let mut world = one_node(restarting(Mode::Monitor));
    mount(&mut world, "other", "w");
    world.edit_pod_traits("other", |it| it.is_paused = true);
    world.swap_by_hand("i1", "v", "w");
    world.run(minutes(2));
    assert_eq!(world.recovery_wait("n1", Part::Restart), Some(Wait::WrongDevice("w".into())));
    world.edit_pod_traits("other", |it| it.is_paused = false);
    world.within(minutes(2), |w| is_healed(w) && w.can_write("i1", "w"));
}

#[test]
fn a_node_that_is_healed_is_not_looked_at_again() {
    let mut world = one_node(restarting(Mode::Controller));
    world.detach_by_hand("i1", "v");
    world.within(seconds(80), is_healed);
    world.run(minutes(2));
    let before = world.polls();
    world.run(minutes(10));
    // Each of the 20 sweeps takes one poll to start and one to end.
    assert!(world.polls() - before <= 50, "{}", world.polls() - before);
}

#[test]
fn a_pod_that_lost_one_of_its_two_disks_is_restarted() {
    let mut world = one_node(restarting(Mode::Controller));
    world.start_pod("p", "n1", &["v", "w"]);
    world.run(minutes(1));
    world.detach_by_hand("i1", "v");
    world.within(seconds(80), is_healed);
}

#[test]
fn a_dead_mount_that_no_pod_wants_waits_for_no_restart() {
    let mut world = one_node(restarting(Mode::Controller));
    world.edit_pod_traits("p", |it| it.is_paused = true);
    world.set_unmounts_stuck("i1", true);
    world.detach_by_hand("i1", "v");
    world.run(minutes(1));
    world.delete_pod("p");
    assert_eq!(left_because(&mut world), None);
}
