//! `--fast-failover`, and rule 11: silence proves nothing.

use berth_state::recovery::{Obstacle, Owner, Part, Request, Wait};

use super::*;

pub(super) fn failing_over(mode: Mode) -> Setup {
    recovering(mode, |it| it.fast_failover = true)
}

fn force_deletes(world: &World) -> usize {
    world.recovery_requests().filter(|it| matches!(it, Request::ForceDelete { .. })).count()
}

fn is_untouched(world: &World) -> bool {
    force_deletes(world) == 0 && !world.marks("n1").has_failover_taint && world.holds("i1", "v")
}

fn has_read_a_snapshot(world: &World) -> bool {
    world.recovery_requests().any(|it| matches!(it, Request::Snapshot { .. }))
}

#[test]
fn a_stopped_machines_disk_moves_long_before_its_node_is_not_ready() {
    for mode in MODES {
        let mut world = base(failing_over(mode));
        world.set_power("i1", Power::Stopped);
        world.within(seconds(12), |w| force_deletes(w) == 1);
        assert!(world.node("n1").ready && world.marks("n1").has_failover_taint);
        world.within(seconds(10), |w| w.is_mountable("n2", "v"));
        let [event] = &world.recovery_events("PodFailedOver")[..] else { panic!() };
        assert!(event.contains("renewed 11 s ago") && event.contains("i1 is stopped"), "{event}");
    }
}

#[test]
fn the_fence_follows_once_the_node_is_not_ready_and_both_taints_go_with_its_return() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_power("i1", Power::Stopped);
    world.within(seconds(45), |w| w.node("n1").fenced && w.marks("n1").has_failover_taint);
    world.set_power("i1", Power::Running);
    world.within(seconds(1), |w| !w.marks("n1").has_failover_taint);
    world.within(seconds(12), |w| w.marks("n1") == Marks::default() && !w.node("n1").fenced);
}

#[test]
fn a_volume_of_another_driver_moves_too() {
    for mode in MODES {
        let mut world = cluster(failing_over(mode));
        world.add_volume("f", csi_volume(FOREIGN_DRIVER, "f"));
        mount(&mut world, "p", "f");
        world.set_power("i1", Power::Stopped);
        world.within(seconds(17), |w| w.is_mountable("n2", "f"));
    }
}

#[test]
fn a_deleted_nodes_pods_go_at_once_if_its_machine_is_stopped() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    world.within(seconds(7), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_deleted_nodes_pods_stay_while_its_machine_runs() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.throughout(minutes(10), is_untouched);
}

#[test]
fn nothing_is_deleted_once_a_deleted_nodes_name_registers_again() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_read_delay(seconds(2));
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    world.run(seconds(1));
    world.stall_node_watch(seconds(20));
    world.add_node("n1", "i3");
    world.throughout(minutes(1), |w| force_deletes(w) == 0);
}

#[test]
fn a_machine_that_is_cut_off_or_not_fully_stopped_keeps_its_pod_and_disk() {
    for power in [Power::Running, Power::Changing, Power::Hibernated] {
        let mut world = base(failing_over(Mode::Controller));
        world.set_partitioned("i1", true);
        world.set_power("i1", power);
        world.throughout(minutes(10), is_untouched);
        assert!(matches!(world.recovery_wait("n1", Part::Failover), Some(Wait::NotStopped(_))));
    }
}

#[test]
fn a_machine_that_boots_between_the_power_read_and_the_deletion_keeps_its_pod() {
    let mut world = base(failing_over(Mode::Monitor));
    world.set_power("i1", Power::Stopped);
    world.stall_lease_watch(seconds(20));
    world.set_queueing(seconds(1));
    world.within(seconds(12), has_read_a_snapshot);
    world.set_power("i1", Power::Running);
    world.throughout(minutes(1), is_untouched);
}

#[test]
fn a_slow_api_server_delays_the_deletion_rather_than_outdating_its_reads() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_queueing(seconds(3));
    world.set_power("i1", Power::Stopped);
    world.throughout(seconds(30), is_untouched);
    world.set_queueing(millis(0));
    world.within(seconds(8), |w| force_deletes(w) == 1);
}

#[test]
fn a_power_read_that_stalled_allows_no_deletion() {
    let mut world = base(failing_over(Mode::Controller));
    world.set_read_delay(seconds(6));
    world.set_power("i1", Power::Stopped);
    world.throughout(seconds(35), is_untouched);
}

#[test]
fn a_stalled_lease_watch_causes_power_reads_and_nothing_else() {
    let mut world = base(failing_over(Mode::Controller));
    world.stall_lease_watch(seconds(20));
    world.throughout(minutes(1), is_untouched);
    assert!(world.calls().any(|it| matches!(it, CloudRequest::Power { .. })));
}

#[test]
fn a_nodes_clock_makes_it_neither_silent_nor_heard() {
    const DAY: i64 = 86_400_000_000;
    for skew in [-DAY, DAY] {
        let mut world = base(failing_over(Mode::Controller));
        world.skew_clock("i1", skew);
        world.throughout(minutes(1), |w| w.recovery_summary().silent_nodes == 0);
        world.set_power("i1", Power::Stopped);
        world.within(seconds(12), |w| force_deletes(w) == 1);
    }
}

#[test]
fn at_rest_the_leases_cause_no_request() {
    let mut world = base(failing_over(Mode::Controller));
    world.run(minutes(10));
    assert_eq!((world.recovery_requests().count(), world.recovery_summary().heard_nodes), (0, 2));
    assert!(!world.calls().any(|it| matches!(it, CloudRequest::Power { .. })));
}

#[test]
fn a_pod_that_cannot_move_is_left_and_reported_while_the_others_go() {
    let oddities: [(fn(&mut recovery::Pod), _); 7] = [
        (|it| it.owner = Owner::None, Obstacle::NoOwner),
        (|it| it.owner = Owner::DaemonSet("agent".into()), Obstacle::DaemonSet),
        (|it| it.tolerates_fence = true, Obstacle::Tolerates),
        (|it| it.has_ephemeral_claim = true, Obstacle::EphemeralClaim),
        (|it| it.is_pinned = true, Obstacle::Pinned),
        (|it| it.is_paused = true, Obstacle::Paused),
        (|it| it.is_unselected = true, Obstacle::NotSelected),
    ];
    for (oddity, obstacle) in oddities {
        let mut world = base(failing_over(Mode::Controller));
        mount(&mut world, "other", "w");
        world.edit_pod_traits("p", oddity);
        world.set_power("i1", Power::Stopped);
        world.within(seconds(20), |w| w.is_mountable("n2", "w"));
        assert!(force_deletes(&world) == 1 && world.holds("i1", "v"), "{obstacle:?}");
        assert!(world.recovery_events("RecoveryHeld")[0].ends_with(&format!("db/p {obstacle}")));
    }
}

#[test]
fn pods_of_other_namespaces_and_of_paused_volumes_are_left() {
    let mut setup = failing_over(Mode::Controller);
    setup.recovery.namespaces = ["web".into()].into();
    let (mut elsewhere, mut paused) = (base(setup), base(failing_over(Mode::Controller)));
    paused.api.pvs.edit(&"v".into(), |it| it.paused = true);
    for world in [&mut elsewhere, &mut paused] {
        world.set_power("i1", Power::Stopped);
        world.throughout(seconds(35), |w| force_deletes(w) == 0);
        assert!(matches!(world.recovery_wait("n1", Part::Failover), Some(Wait::Pod(..))));
    }
}

#[test]
fn a_paused_node_is_not_touched() {
    let mut world = base(failing_over(Mode::Controller));
    world.api.nodes.edit(&"n1".into(), |it| it.paused = true);
    world.set_power("i1", Power::Stopped);
    world.throughout(minutes(2), is_untouched);
}

#[test]
fn a_pod_with_no_volume_is_left_to_the_fence() {
    let mut world = base(failing_over(Mode::Controller));
    world.start_pod("web", "n1", &[]);
    world.set_power("i1", Power::Stopped);
    world.throughout(seconds(35), |w| w.pod_uid("web").is_some());
    world.within(seconds(15), |w| w.pod_uid("web").is_none() && force_deletes(w) == 1);
}

#[test]
fn a_pod_that_lands_on_the_dead_node_again_is_not_deleted_over_and_over() {
    let mut world = base(failing_over(Mode::Controller));
    world.edit_pod_traits("p", |it| it.tolerates_failover_taint = true);
    world.edit_node_traits("n2", |it| it.is_cordoned = true);
    world.set_power("i1", Power::Stopped);
    world.run(seconds(35));
    assert_eq!(force_deletes(&world), 1);
}

#[test]
fn nothing_is_deleted_while_a_watch_is_lost() {
    let mut world = base(failing_over(Mode::Controller));
    world.cut_watch(ObjectKind::Pv, minutes(2));
    world.run(seconds(31));
    world.set_power("i1", Power::Stopped);
    world.throughout(seconds(85), is_untouched);
    world.within(seconds(15), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_zone_that_is_lost_at_once_is_failed_over_only_up_to_the_cap() {
    let mut setup = failing_over(Mode::Controller);
    setup.policy.max_forced_nodes = 1;
    let mut world = base(setup);
    world.add_node("n3", "i3");
    world.start_pod("q", "n3", &["w"]);
    world.run(minutes(1));
    ["i1", "i3"].into_iter().for_each(|it| world.set_power(it, Power::Stopped));
    world.run(minutes(1));
    world.restart(seconds(1));
    world.throughout(minutes(8), |w| force_deletes(w) == 1);
    assert!(world.recovery_summary().waits.values().any(|it| *it == Wait::ForcedLimit));
    world.within(minutes(3), |w| w.is_mountable("n2", "v") && w.is_mountable("n2", "w"));
}

#[test]
fn a_standby_that_has_been_watching_acts_as_soon_as_it_leads() {
    let mut world = base(failing_over(Mode::Controller));
    world.restart(seconds(15));
    world.set_power("i1", Power::Stopped);
    world.throughout(millis(14_900), is_untouched);
    world.within(seconds(1), |w| force_deletes(w) == 1);
}

#[test]
fn a_new_leader_reads_the_power_again_and_does_not_go_by_the_taint() {
    let mut world = base(failing_over(Mode::Monitor));
    world.set_power("i1", Power::Stopped);
    world.within(seconds(12), |w| w.marks("n1").has_failover_taint);
    world.restart(seconds(1));
    world.set_partitioned("i1", true);
    world.set_power("i1", Power::Running);
    world.throughout(minutes(1), |w| force_deletes(w) == 0);
    assert_eq!(world.marks("n1"), Marks::default());
}

#[test]
fn a_new_node_is_not_failed_over_for_the_machine_that_a_stale_csi_node_names() {
    let mut world = base(failing_over(Mode::Controller));
    let stale = world.api.csi_nodes.get(&"n1".into()).unwrap().clone();
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.add_node("n1", "i3");
    world.set_partitioned("i3", true);
    world.api.csi_nodes.create("n1".into(), stale);
    world.set_power("i1", Power::Stopped);
    world.delete_pod("p");
    world.within(seconds(9), |w| w.attachment("n1", "v").is_none());
    world.start_pod("q", "n1", &["w"]);
    world.throughout(seconds(25), |w| !w.marks("n1").has_failover_taint);
    assert_eq!(world.recovery_wait("n1", Part::Failover), Some(Wait::JustBooted));
}

#[test]
fn a_deleted_node_with_several_volumes_is_failed_over_if_they_name_one_machine() {
    let mut world = base(failing_over(Mode::Controller));
    mount(&mut world, "other", "w");
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    world.within(seconds(5), |w| force_deletes(w) == 2);
}

#[test]
fn a_deleted_node_counts_against_the_cap_only_if_a_pod_there_is_deleted() {
    for can_move in [true, false] {
        let mut setup = failing_over(Mode::Controller);
        setup.policy.max_forced_nodes = 1;
        let mut world = base(setup);
        world.add_node("n3", "i3");
        world.start_pod("q", "n3", &["w"]);
        world.edit_pod_traits("p", |it| it.is_pinned = !can_move);
        world.run(minutes(1));
        world.set_power("i1", Power::Stopped);
        world.delete_node("n1");
        world.run(seconds(5));
        world.set_power("i3", Power::Stopped);
        world.run(seconds(20));
        assert_eq!(world.marks("n3").has_failover_taint, !can_move);
    }
}

#[test]
fn an_attachment_that_never_finished_does_not_name_a_deleted_nodes_machine() {
    let mut world = cluster(failing_over(Mode::Controller));
    world.set_capacity(0);
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(1));
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    world.throughout(seconds(30), |w| force_deletes(w) == 0);
    assert_eq!(world.recovery_wait("n1", Part::Failover), Some(Wait::NoMachine));
}
