//! iSCSI and Fibre Channel volumes, which have no record but their entry in `volumesAttached`.

use super::*;

/// As [`cluster`], with the iSCSI volume `x`, once no write of an earlier leader is in flight.
fn with_iscsi() -> World {
    let mut world = cluster(ec2());
    world.add_volume("x", iscsi_volume("target"));
    world.run(WRITE_LIFETIME);
    world
}

/// What a list does that was sent earlier, and takes effect only now.
fn land_list(world: &mut World, node: &str, volumes: &[Volume]) {
    let entries = volumes.iter().map(|it| (it.name.clone(), "".into())).collect();
    world.api.nodes.edit(&node.into(), |node| node.attached = entries);
}

/// Writes to `n1` that change nothing that Berth keeps, until the condition holds.
fn heartbeats(world: &mut World, every_ms: u64, most: u32, until: impl Fn(&World) -> bool) {
    let reached = (0..most).any(|_| {
        world.api.nodes.set_garbled(&"n1".into(), false);
        world.run(millis(every_ms));
        until(world)
    });
    assert!(reached, "not within {most} heartbeats");
}

#[test]
fn an_entry_is_not_withdrawn_on_a_view_from_before_the_mount() {
    let mut world = with_iscsi();
    world.start_pod("p", "n1", &["x"]);
    world.within(seconds(1), |w| w.is_listed("n1", "x"));
    world.stall_node_watch(seconds(60));
    world.within(seconds(15), |w| w.is_mounted("i1", "x"));
    world.set_unmounts_stuck("i1", true);
    world.start_pod("p", "n2", &["x"]);
    world.throughout(seconds(5), |w| w.is_listed("n1", "x"));
    world.restart(seconds(0));
    world.throughout(minutes(2), |w| w.is_listed("n1", "x") && !w.is_listed("n2", "x"));
}

/// `x` is unmounted and due to be withdrawn, and Berth's watch shows no heartbeat.
fn about_to_withdraw() -> World {
    let mut world = with_iscsi();
    mount(&mut world, "p", "x");
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
    world.run(seconds(1));
    world.stall_node_watch(seconds(60));
    world.delete_pod("p");
    world
}

#[test]
fn frequent_heartbeats_do_not_starve_a_withdrawal() {
    let mut world = about_to_withdraw();
    heartbeats(&mut world, 50, 40, |w| !w.is_listed("n1", "x"));
}

#[test]
fn a_withdrawal_that_keeps_conflicting_is_paced_and_delays_no_attach() {
    let mut world = about_to_withdraw();
    let end = world.now() + seconds(3);
    heartbeats(&mut world, 1, 3_000, |w| w.now() >= end);
    assert!(world.is_listed("n1", "x") && (20..=40).contains(&world.changes().len()));
    world.set_duration(Direction::Attach, millis(0));
    world.start_pod("q", "n1", &["v"]);
    heartbeats(&mut world, 1, 400, |w| w.is_mountable("n1", "v"));
}

#[test]
fn the_entries_of_cloud_disks_come_and_go_whatever_the_nodes_version() {
    let mut world = with_iscsi();
    world.add_volume("y", iscsi_volume("elsewhere"));
    world.start_pod("r", "n2", &["y"]);
    world.run(seconds(1));
    world.start_pod("waiting", "n1", &["y"]);
    mount(&mut world, "q", "x");
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(20), |w| w.is_mounted("i1", "v"));
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
    let versions = world.actions().iter().filter_map(|action| match action {
        Action::Node(_, NodeRequest::SetAttached { version, .. }) => Some(*version),
        _ => None,
    });
    assert_eq!(versions.collect::<Vec<_>>(), [None, None]);
}

#[test]
fn a_new_leader_lists_no_volume_that_the_last_one_may_have_listed_elsewhere() {
    let mut world = with_iscsi();
    world.restart(seconds(0));
    world.start_pod("p", "n1", &["x"]);
    world.start_pod("q", "n2", &["x"]);
    world.run(seconds(9));
    world.stall_node_watch(seconds(60));
    land_list(&mut world, "n2", &[iscsi_volume("target")]);
    world.throughout(minutes(2), |w| !w.is_listed("n1", "x"));
    assert!(world.is_mounted("i2", "x"));
}

#[test]
fn a_new_leader_does_not_erase_an_entry_that_it_has_not_seen_yet() {
    let mut world = with_iscsi();
    world.restart(seconds(0));
    world.start_pod("p", "n1", &["x", "v"]);
    world.run(seconds(1));
    world.stall_node_watch(seconds(60));
    land_list(&mut world, "n1", &[iscsi_volume("target")]);
    world.throughout(seconds(5), |w| w.is_listed("n1", "x"));
    assert!(world.is_listed("n1", "v"));
}

#[test]
fn a_shared_volume_does_not_wait_for_earlier_lists() {
    let mut world = cluster(ec2());
    world.add_volume("x", Volume { multi_attach: true, ..iscsi_volume("target") });
    world.start_pod("p", "n1", &["x"]);
    world.within(seconds(1), |w| w.is_listed("n1", "x"));
}

#[test]
fn a_first_entry_waits_while_a_list_without_it_may_take_effect() {
    let mut world = with_iscsi();
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(3), |w| w.published("n1", "v").is_some());
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.run(millis(50));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.start_pod("q", "n1", &["x"]);
    world.throughout(seconds(9), |w| !w.is_listed("n1", "x"));
    world.within(seconds(2), |w| w.is_listed("n1", "x"));
}

#[test]
fn a_list_that_queued_may_take_effect_for_a_whole_lifetime_after_it_failed() {
    let mut world = with_iscsi();
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(3), |w| w.published("n1", "v").is_some());
    world.set_queueing(seconds(12));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.run(millis(50));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.start_pod("q", "n1", &["x"]);
    world.throughout(seconds(12 + 9), |w| !w.is_listed("n1", "x"));
    world.within(seconds(2), |w| w.is_listed("n1", "x"));
}

#[test]
fn an_entry_that_waits_for_its_unmount_is_reported_as_a_detach() {
    let mut world = with_iscsi();
    mount(&mut world, "p", "x");
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.run(minutes(1));
    assert_eq!(world.summary().waits[0].direction, Direction::Detach);
}
