//! `--power-off-unresponsive-after`, and rule 13: a test for each of its guards.

use berth_state::recovery::{Obstacle, Owner, Part, Request, Settings, Wait};

use super::*;

/// Five nodes, with `v` mounted by pod `p` on `n1`. Its replacement can only go to `n2`.
fn five_nodes(mode: Mode, change: impl FnOnce(&mut Settings)) -> World {
    let setup = recovering(mode, |it| {
        (it.fast_failover, it.power_off_after) = (true, Some(seconds(30)));
        change(it);
    });
    five_nodes_with(setup)
}

fn five_nodes_with(setup: Setup) -> World {
    let mut world = base(setup);
    for (node, machine) in [("n3", "i3"), ("n4", "i4"), ("n5", "i5")] {
        world.add_node(node, machine);
        world.edit_node_traits(node, |it| it.is_cordoned = true);
    }
    world.start_pod("q", "n3", &["w"]);
    world.run(minutes(1));
    world
}

fn usual() -> World {
    five_nodes(Mode::Controller, |_| {})
}

fn power_offs(world: &World) -> usize {
    world.recovery_requests().filter(|it| matches!(it, Request::PowerOff { .. })).count()
}

fn has_intent(world: &World) -> bool {
    world.marks("n1").record.is_some_and(|it| it.power_off.is_some())
}

/// Hangs `i1`, and returns why it is not powered off.
#[track_caller]
fn spared_because(world: &mut World) -> Option<Wait> {
    let before = power_offs(world);
    world.set_partitioned("i1", true);
    world.throughout(minutes(3), |w| power_offs(w) == before && !has_intent(w));
    world.recovery_wait("n1", Part::PowerOff)
}

#[track_caller]
fn assert_powers_off(world: &mut World) {
    world.set_partitioned("i1", true);
    world.within(seconds(95), |w| w.power("i1") == Some(Power::Stopped));
}

#[test]
fn a_machine_that_hangs_is_powered_off_after_the_duration_and_its_disk_moves() {
    for mode in MODES {
        let mut world = five_nodes(mode, |_| {});
        world.set_partitioned("i1", true);
        world.throughout(seconds(19), |w| power_offs(w) == 0);
        world.within(seconds(12), |w| power_offs(w) == 1);
        world.within(seconds(10), |w| w.is_mountable("n2", "v"));
        assert!(world.recovery_events("MachinePoweredOff")[0].contains("30 s ago"));
        world.throughout(minutes(10), |w| w.power("i1") == Some(Power::Stopped));
    }
}

#[test]
fn the_disk_moves_when_the_cloud_says_stopped_and_not_when_it_accepts() {
    let mut world = usual();
    world.set_stop_duration(minutes(7));
    world.set_partitioned("i1", true);
    world.within(seconds(31), |w| power_offs(w) == 1);
    let pod = world.pod_uid("p");
    world.throughout(seconds(419), |w| w.pod_uid("p") == pod && w.holds("i1", "v"));
    world.within(seconds(45), |w| w.is_mountable("n2", "v"));
    assert_eq!(power_offs(&world), 1);
}

#[test]
fn no_machine_is_powered_off_while_every_node_is_silent() {
    let mut world = usual();
    ["i2", "i3", "i4", "i5"].into_iter().for_each(|it| world.set_partitioned(it, true));
    assert_eq!(spared_because(&mut world), Some(Wait::MostNodesSilent));
    assert_eq!(world.recovery_summary().silent_nodes, 5);
}

#[test]
fn half_of_the_nodes_is_not_enough() {
    let mut world = usual();
    world.delete_pod("q");
    world.destroy("i5");
    world.delete_node("n5");
    world.set_partitioned("i4", true);
    assert_eq!(spared_because(&mut world), Some(Wait::MostNodesSilent));
}

#[test]
fn the_silence_is_timed_anew_once_most_nodes_are_heard_again() {
    let mut world = usual();
    ["i1", "i4", "i5"].into_iter().for_each(|it| world.set_partitioned(it, true));
    world.run(minutes(2));
    world.set_partitioned("i4", false);
    world.throughout(seconds(29), |w| power_offs(w) == 0);
    world.within(seconds(12), |w| power_offs(w) == 1);
}

#[test]
fn the_silence_is_timed_anew_after_a_gap_in_a_watch() {
    let cuts: [fn(&mut World); 2] =
        [|it| it.cut_lease_watch(minutes(2)), |it| it.cut_watch(ObjectKind::Pod, minutes(2))];
    for cut in cuts {
        let mut world = usual();
        cut(&mut world);
        world.run(seconds(31));
        world.set_partitioned("i1", true);
        world.throughout(seconds(89 + 29), |w| power_offs(w) == 0);
        world.within(seconds(15), |w| power_offs(w) == 1);
    }
}

#[test]
fn the_silence_is_timed_anew_after_an_election() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.restart(minutes(2));
    world.throughout(seconds(120 + 29), |w| power_offs(w) == 0);
    world.within(seconds(15), |w| power_offs(w) == 1);
}

#[test]
fn the_silence_is_timed_anew_after_a_start_of_the_machine() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.set_power("i1", Power::Changing);
    world.run(seconds(35));
    world.set_power("i1", Power::Running);
    world.throughout(seconds(27), |w| power_offs(w) == 0);
    world.within(seconds(15), |w| power_offs(w) == 1);
}

#[test]
fn a_renewal_that_only_the_direct_read_shows_saves_the_machine() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.set_queueing(millis(300));
    world.within(seconds(35), has_intent);
    world.restart(millis(0));
    world.run(minutes(5) - seconds(8));
    world.stall_lease_watch(millis(9500));
    world.set_queueing(millis(0));
    world.set_partitioned("i1", false);
    world.throughout(minutes(1), |w| power_offs(w) == 0);
}

#[test]
fn a_machine_with_no_disk_that_a_pod_needs_is_left() {
    let mut world = usual();
    world.delete_pod("p");
    world.run(minutes(1));
    assert_eq!(spared_because(&mut world), None);
}

#[test]
fn a_machine_whose_only_disk_never_attached_is_left() {
    let mut world = usual();
    world.delete_pod("p");
    world.add_disk("missing");
    world.delete_disk_by_hand("i1", "missing");
    world.start_pod("p", "n1", &["missing"]);
    world.run(minutes(1));
    assert_eq!(spared_because(&mut world), None);
}

#[test]
fn a_machine_whose_only_disk_is_named_inline_is_left() {
    let mut world = usual();
    world.delete_pod("p");
    world.add_disk("x");
    world.api.pvs.remove(&"x".into());
    world.start_pod_with("p", "n1", vec![inline(cloud_volume("x"))]);
    world.within(minutes(1), |w| w.holds("i1", "x") && !w.holds("i1", "v"));
    assert_eq!(spared_because(&mut world), None);
}

#[test]
fn the_silence_is_timed_anew_after_a_start_during_a_pause() {
    let mut world = usual();
    world.api.nodes.edit(&"n1".into(), |it| it.paused = true);
    spared_because(&mut world);
    world.set_power("i1", Power::Changing);
    world.run(seconds(20));
    world.set_power("i1", Power::Running);
    world.api.nodes.edit(&"n1".into(), |it| it.paused = false);
    world.throughout(seconds(27), |w| power_offs(w) == 0);
    world.within(seconds(15), |w| power_offs(w) == 1);
}

#[test]
fn a_machine_whose_pods_cannot_move_is_left() {
    let mut world = usual();
    world.edit_pod_traits("p", |it| it.owner = Owner::None);
    assert!(matches!(spared_because(&mut world), Some(Wait::Pod(..))));
}

#[test]
fn a_machine_is_left_if_no_node_admits_its_pod() {
    let mut world = usual();
    world.edit_node_traits("n2", |it| it.is_cordoned = true);
    assert_eq!(spared_because(&mut world), Some(Wait::NowhereToGo));
}

#[test]
fn a_node_that_is_silent_itself_or_lacks_the_driver_is_no_place_to_go() {
    let spoilers: [fn(&mut World); 2] =
        [|it| it.set_partitioned("i2", true), |it| it.api.csi_nodes.remove(&"n2".into())];
    for spoil in spoilers {
        let mut world = usual();
        spoil(&mut world);
        assert_eq!(spared_because(&mut world), Some(Wait::NowhereToGo));
    }
}

#[test]
fn no_machine_is_powered_off_that_could_not_be_fenced_afterwards() {
    let mut setup = recovering(Mode::Controller, |it| {
        (it.fast_failover, it.power_off_after) = (true, Some(seconds(30)));
    });
    setup.policy.max_forced_nodes = 1;
    let mut world = five_nodes_with(setup);
    world.set_power("i3", Power::Stopped);
    world.run(seconds(20));
    assert_eq!(spared_because(&mut world), Some(Wait::ForcedLimit));
}

#[test]
fn berths_own_node_is_never_powered_off() {
    let mut world = five_nodes(Mode::Controller, |it| it.own_node = Some("n1".into()));
    assert_eq!(spared_because(&mut world), Some(Wait::OwnNode));
}

#[test]
fn a_paused_node_is_never_powered_off() {
    let mut world = usual();
    world.api.nodes.edit(&"n1".into(), |it| it.paused = true);
    spared_because(&mut world);
    assert_eq!(world.recovery_wait("n1", Part::Failover), Some(Wait::Paused));
}

#[test]
fn a_node_that_the_selector_leaves_out_is_not_powered_off() {
    let mut world =
        five_nodes(Mode::Controller, |it| it.power_off_node_selector = Some("db".into()));
    world.edit_node_traits("n1", |it| it.is_unselected = true);
    assert_eq!(spared_because(&mut world), Some(Wait::NotSelected));
}

#[test]
fn a_control_plane_node_is_powered_off_only_if_it_is_selected() {
    let mut world = usual();
    world.edit_node_traits("n1", |it| it.is_control_plane = true);
    assert_eq!(spared_because(&mut world), Some(Wait::NotSelected));
    world.change_flags(|it| it.power_off_node_selector = Some("any".into()));
    assert_powers_off(&mut world);
}

#[test]
fn only_one_control_plane_node_is_powered_off_at_a_time() {
    let mut world = five_nodes(Mode::Controller, |it| {
        (it.power_off_node_selector, it.max_powered_off_nodes) = (Some("any".into()), 2);
    });
    ["n1", "n3"]
        .into_iter()
        .for_each(|it| world.edit_node_traits(it, |it| it.is_control_plane = true));
    world.set_partitioned("i3", true);
    world.within(seconds(35), |w| power_offs(w) == 1);
    assert_eq!(spared_because(&mut world), Some(Wait::OtherControlPlaneNode("n3".into())));
}

#[test]
fn local_data_is_erased_only_with_the_nodes_annotation() {
    let kinds: [(fn(&mut NodeTraits), _); 2] = [
        (|it| it.has_local_disks = true, Wait::LocalDisks),
        (|it| it.has_local_volume = true, Wait::LocalVolume("local".into())),
    ];
    for (add_local_data, wait) in kinds {
        let mut world = usual();
        world.edit_node_traits("n1", add_local_data);
        assert_eq!(spared_because(&mut world), Some(wait));
        world.edit_node_traits("n1", |it| it.may_lose_local_data = true);
        assert_powers_off(&mut world);
    }
}

#[test]
fn the_intent_is_stored_first() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.within(seconds(35), |w| power_offs(w) == 1);
    assert!(has_intent(&world));
}

#[test]
fn an_intent_from_an_earlier_leader_causes_no_request_while_that_one_may_land() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.within(seconds(35), has_intent);
    world.restart(seconds(1));
    world.throughout(seconds(295), |w| power_offs(w) == 0);
    assert_eq!(world.recovery_wait("n1", Part::PowerOff), Some(Wait::Stopping));
    world.within(seconds(40), |w| power_offs(w) == 1);
}

#[test]
fn a_refusal_is_reported_frees_the_cap_and_is_tried_again_slowly() {
    let mut world = usual();
    world.set_rate(Fault::RefusedCall, 1.0);
    world.set_partitioned("i1", true);
    world.within(seconds(35), |w| power_offs(w) == 1);
    world.throughout(seconds(59), |w| power_offs(w) == 1);
    assert!(!has_intent(&world) && world.recovery_events("MachinePoweredOff").is_empty());
    assert!(world.recovery_events("RecoveryHeld").iter().any(|it| it.contains("refused")));
    world.set_rate(Fault::RefusedCall, 0.0);
    assert_powers_off(&mut world);
}

#[test]
fn a_machine_counts_against_the_cap_until_it_is_heard_again_or_deleted() {
    let ends: [fn(&mut World); 2] = [
        |it| it.delete_node("n3"),
        |it| {
            it.set_partitioned("i3", false);
            it.set_power("i3", Power::Running);
        },
    ];
    for end in ends {
        let mut world = usual();
        world.set_partitioned("i3", true);
        world.within(seconds(35), |w| power_offs(w) == 1);
        world.run(minutes(20));
        world.restart(seconds(1));
        assert_eq!(spared_because(&mut world), Some(Wait::PowerOffLimit(vec!["n3".into()])));
        end(&mut world);
        assert_powers_off(&mut world);
    }
}

#[test]
fn two_machines_that_hang_together_take_one_place_under_the_cap() {
    let mut world = usual();
    ["i1", "i3"].into_iter().for_each(|it| world.set_partitioned(it, true));
    world.restart(seconds(20));
    world.run(minutes(5));
    assert_eq!((power_offs(&world), world.recovery_summary().powered_off_nodes), (1, 1));
}

#[test]
fn a_paused_pod_or_volume_keeps_its_machine_on_though_another_pod_could_move() {
    let pauses: [fn(&mut World); 2] = [
        |it| it.edit_pod_traits("kept", |pod| pod.is_paused = true),
        |it| it.api.pvs.edit(&"x".into(), |pv| pv.paused = true),
    ];
    for pause in pauses {
        let mut world = usual();
        world.add_disk("x");
        mount(&mut world, "kept", "x");
        pause(&mut world);
        assert!(matches!(spared_because(&mut world), Some(Wait::Pod(_, Obstacle::Paused))));
    }
}

#[test]
fn a_stop_that_the_cloud_accepts_and_then_fails_is_asked_for_again_after_five_minutes() {
    let mut world = usual();
    world.set_stop_duration(minutes(60));
    world.set_partitioned("i1", true);
    world.within(seconds(35), |w| w.power("i1") == Some(Power::Changing));
    world.set_power("i1", Power::Running);
    world.throughout(seconds(295), |w| power_offs(w) == 1);
    world.within(seconds(40), |w| power_offs(w) == 2);
}

#[test]
fn a_power_read_that_fails_now_and_then_does_not_put_the_power_off_back() {
    let mut world = five_nodes(Mode::Controller, |it| it.power_off_after = Some(minutes(2)));
    world.set_partitioned("i1", true);
    for _ in 0..4 {
        world.run(seconds(22));
        world.set_zone_down("i1", true);
        world.run(seconds(3));
        world.set_zone_down("i1", false);
    }
    world.within(seconds(25), |w| power_offs(w) == 1);
}

#[test]
fn the_silence_is_timed_anew_after_a_time_in_which_the_power_could_not_be_read() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.set_zone_down("i1", true);
    world.run(minutes(1));
    world.set_zone_down("i1", false);
    world.throughout(seconds(29), |w| power_offs(w) == 0);
    world.within(seconds(15), |w| power_offs(w) == 1);
}

#[test]
fn a_machine_that_hangs_in_the_middle_of_a_restart_is_powered_off() {
    let mut world = five_nodes(Mode::Controller, |it| it.restart_broken_pods = true);
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.recovery_requests().any(|it| matches!(it, Request::Delete(_))));
    assert_powers_off(&mut world);
    world.within(seconds(10), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_record_that_another_installation_left_on_a_healthy_node_does_not_fill_the_cap() {
    let mut world = usual();
    world.set_partitioned("i3", true);
    world.within(seconds(35), |w| w.power("i3") != Some(Power::Running));
    world
        .api
        .edit_marks(&"n3".into(), |it| it.record.as_mut().unwrap().lease = "other/berth".into());
    world.run(minutes(1));
    world.set_partitioned("i3", false);
    world.set_power("i3", Power::Running);
    world.run(minutes(1));
    assert_powers_off(&mut world);
}

#[test]
fn a_machine_that_another_installation_has_powered_off_counts_against_the_cap() {
    let mut world = usual();
    world.set_partitioned("i3", true);
    world.within(seconds(35), |w| w.power("i3") != Some(Power::Running));
    world
        .api
        .edit_marks(&"n3".into(), |it| it.record.as_mut().unwrap().lease = "other/berth".into());
    assert_eq!(spared_because(&mut world), Some(Wait::PowerOffLimit(vec!["n3".into()])));
}

#[test]
fn only_a_stop_that_berth_asked_for_is_reported_as_under_way() {
    let (mut asked, mut by_hand) = (usual(), usual());
    asked.set_stop_duration(minutes(7));
    by_hand.set_power("i1", Power::Changing);
    for (world, wait) in [(&mut asked, Some(Wait::Stopping)), (&mut by_hand, None)] {
        world.set_partitioned("i1", true);
        world.run(minutes(2));
        assert_eq!(world.recovery_wait("n1", Part::PowerOff), wait);
    }
}

#[test]
fn a_node_that_is_heard_again_no_longer_waits_for_a_power_off() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    let wait = |w: &World| w.recovery_wait("n1", Part::PowerOff);
    world.within(seconds(15), |w| wait(w) == Some(Wait::NotSilentLongEnough));
    world.set_partitioned("i1", false);
    world.run(seconds(1));
    world.throughout(minutes(1), |w| wait(w).is_none());
}

#[test]
fn no_second_request_follows_one_that_is_under_way_though_its_record_is_removed() {
    let mut world = usual();
    world.set_partitioned("i1", true);
    world.within(seconds(35), has_intent);
    world.set_queueing(minutes(1));
    world.within(seconds(1), |w| power_offs(w) == 1);
    world.set_queueing(millis(0));
    world.api.edit_marks(&"n1".into(), |it| it.record = None);
    world.throughout(seconds(55), |w| power_offs(w) == 1);
}

/// Its answer would pass for that of the second read, and so for newer than it is.
#[test]
fn a_node_is_not_read_again_while_a_read_from_an_earlier_silence_is_under_way() {
    let reads = |w: &World| {
        w.recovery_requests().filter(|it| matches!(it, Request::Snapshot { .. })).count()
    };
    let mut world = usual();
    world.set_queueing(minutes(1));
    world.set_partitioned("i1", true);
    world.within(seconds(35), |w| reads(w) == 1);
    world.set_queueing(millis(0));
    world.set_partitioned("i1", false);
    world.run(seconds(1));
    world.set_partitioned("i1", true);
    world.throughout(seconds(55), |w| reads(w) == 1);
    assert_powers_off(&mut world);
}

#[test]
fn a_machine_is_powered_off_for_a_volume_that_has_only_its_entry() {
    let mut world = usual();
    world.add_volume("x", iscsi_volume("target"));
    mount(&mut world, "p", "x");
    assert_powers_off(&mut world);
}
