//! What Berth does when the cloud and Kubernetes disagree.

use super::*;

fn pull_and_await_repair(world: &mut World) {
    world.detach_by_hand("i1", "v");
    world.within(seconds(50), |w| w.is_mountable("n1", "v"));
    world.run(minutes(1));
}

#[test]
fn a_lost_disk_is_withdrawn_and_attached_again_at_its_old_lun() {
    let mut world = base(azure());
    mount(&mut world, "q", "w");
    world.delete_pod("p");
    world.run(minutes(1));
    world.detach_by_hand("i1", "w");
    world.within(seconds(31), |w| !w.is_listed("n1", "w"));
    world.within(seconds(3), |w| w.is_mountable("n1", "w"));
    assert_eq!(
        (world.published("n1", "w"), world.events("VolumeNotAttached").len()),
        (Some("1"), 1)
    );
}

#[test]
fn a_fourth_repair_waits_for_the_hour_also_across_a_restart() {
    let mut world = base(ec2());
    (0..3).for_each(|_| pull_and_await_repair(&mut world));
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.wait("n1", "v") == Some(Wait::RepairLimit));
    world.run(seconds(1));
    world.restart(seconds(0));
    world.throughout(minutes(50), |w| !w.holds("i1", "v"));
    world.within(minutes(10), |w| w.is_mountable("n1", "v"));
}

#[test]
fn a_paused_pv_or_node_is_not_changed() {
    let switches: [fn(&mut Api, bool); 2] = [
        |api, on| api.pvs.edit(&"v".into(), |pv| pv.paused = on),
        |api, on| api.nodes.edit(&"n1".into(), |node| node.paused = on),
    ];
    for pause in switches {
        let mut world = base(ec2());
        pause(&mut world.api, true);
        world.detach_by_hand("i1", "v");
        world.throughout(minutes(10), |w| w.changes().is_empty());
        assert_eq!(world.wait("n1", "v"), Some(Wait::Paused));
        pause(&mut world.api, false);
        world.within(seconds(3), |w| w.is_mountable("n1", "v"));
    }
}

#[test]
fn swapped_luns_are_cleared_before_the_right_ones_are_published() {
    let mut world = base(azure());
    mount(&mut world, "q", "w");
    world.swap_by_hand("i1", "v", "w");
    world.within(seconds(31), |w| {
        w.published("n1", "v").is_none() && w.published("n1", "w").is_none()
    });
    world.within(seconds(1), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "w"));
    assert_eq!((world.events("VolumeDeviceChanged").len(), world.batches().count()), (2, 0));
}

#[test]
fn a_lun_that_is_still_published_goes_to_no_other_disk() {
    let mut world = base(azure());
    world.detach_by_hand("i1", "v");
    world.start_pod("q", "n1", &["w"]);
    world.within(seconds(35), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "w"));
    assert_eq!((world.published("n1", "v"), world.published("n1", "w")), (Some("0"), Some("1")));
}

#[test]
fn a_reboot_a_failure_a_new_machine_or_a_new_pod_triggers_a_check() {
    let triggers: [fn(&mut World); 4] = [
        |w| w.api.nodes.edit(&"n1".into(), |node| node.boot_id = Some("other".into())),
        |w| w.api.nodes.edit(&"n1".into(), |node| node.ready = false),
        |w| {
            w.add_node("n1", "i3");
            w.set_partitioned("i3", true);
            w.api
                .csi_nodes
                .edit(&"n1".into(), |it| it.ids = [(CLOUD_DRIVER.into(), "i3".into())].into());
        },
        |w| w.start_pod("q", "n1", &["v"]),
    ];
    for trigger in triggers {
        let mut world = base(ec2());
        trigger(&mut world);
        world.within(millis(100), |w| {
            w.calls().any(|it| matches!(it, CloudRequest::Verify { scope: Scope::Triggered, .. }))
        });
    }
}

#[test]
fn a_machine_made_again_under_its_old_id_gets_its_disk_back() {
    let mut world = base(with(|policy| policy.sync_period = Some(minutes(60))));
    world.set_power("i1", Power::Stopped);
    world.detach_by_hand("i1", "v");
    world.set_power("i1", Power::Running);
    world.within(seconds(15), |w| w.is_mounted("i1", "v"));
}

#[test]
fn a_disk_follows_its_node_to_a_new_machine() {
    let mut world = base(ec2());
    world.set_power("i1", Power::Stopped);
    world.add_node("n1", "i3");
    world.within(seconds(30), |w| w.is_mounted("i3", "v"));
    assert!(!world.holds("i1", "v"));
}

#[test]
fn a_failed_verification_changes_nothing_and_shows_its_age() {
    let mut world = base(ec2());
    let before = world.summary().clouds[0].last_good_verification;
    assert!(before.is_some());
    world.set_rate(Fault::FailedRead, 1.0);
    world.throughout(minutes(10), |w| w.changes().is_empty());
    let cloud = world.summary().clouds.remove(0);
    assert_eq!((cloud.last_good_verification, cloud.unverified_machines), (before, 2));
}

#[test]
fn old_and_slow_reads_undo_nothing() {
    for setup in [ec2(), azure()] {
        let mut world = base(setup);
        world.set_rate(Fault::OldRead, 1.0);
        world.set_rate(Fault::SlowRead, 1.0);
        for round in 1..=10 {
            world.start_pod("q", "n1", &["w"]);
            world.within(seconds(3), |w| w.is_mountable("n1", "w"));
            world.start_pod("r", "n1", &["w"]);
            world.throughout(seconds(40), |w| {
                w.is_mountable("n1", "v") && w.is_mountable("n1", "w")
            });
            assert_eq!(world.attaches().len(), round, "each return needs a real attach");
            world.delete_pod("q");
            world.delete_pod("r");
            world.within(seconds(15), |w| w.attachment("n1", "w").is_none());
        }
    }
}

#[test]
fn a_dangling_disk_is_adopted_where_it_is_wanted() {
    let mut world = cluster(azure());
    world.attach_by_hand("i1", "v", "7");
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.is_mountable("n1", "v"));
    assert_eq!(world.published("n1", "v"), Some("7"));
}

#[test]
fn a_dangling_disk_is_reported_and_taken_only_once_its_machine_stops() {
    let mut world = cluster(ec2());
    world.attach_by_hand("i1", "v", "0");
    world.run(minutes(2));
    assert_eq!(
        (world.events("DanglingVolume").len(), world.summary().clouds[0].dangling_volumes),
        (1, 1)
    );
    move_pod(&mut world);
    world.throughout(minutes(5), |w| w.detaches().is_empty());
    world.set_power("i1", Power::Stopped);
    world.within(seconds(8), |w| w.is_mountable("n2", "v"));
}

fn recovering() -> World {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.attach_by_hand("i1", "v", "0");
    world
}

#[test]
fn recover_dangling_takes_a_disk_from_a_running_node() {
    let mut world = recovering();
    move_pod(&mut world);
    world.within(seconds(6), |w| w.is_mountable("n2", "v"));
    let notes: Vec<_> =
        world.events("RecoveringDanglingVolume").iter().map(|it| &it.note).collect();
    assert_eq!(notes, [&Note::Recovering { volume: "v".into(), holder: "i1".into() }]);
}

#[test]
fn recovery_reads_the_holders_node_afresh_and_knows_every_alias() {
    let mut world = recovering();
    world.set_partitioned("i1", true);
    world.stall_node_watch(seconds(20));
    world.api.nodes.edit(&"n1".into(), |node| node.in_use = [cloud_volume("V").name].into());
    move_pod(&mut world);
    world.throughout(minutes(5), |w| w.detaches().is_empty());
}

#[test]
fn a_recovery_publishes_nothing_while_the_nodes_own_machine_is_unknown() {
    let mut world = recovering();
    move_pod(&mut world);
    world.within(seconds(6), |w| !w.events("RecoveringDanglingVolume").is_empty());
    world.set_rate(Fault::RefusedCall, 1.0);
    world.run(minutes(1));
    world.api.csi_nodes.remove(&"n2".into());
    world.throughout(minutes(2), |w| w.published("n2", "v").is_none());
}

#[test]
fn an_inline_volume_triggers_no_recovery() {
    let mut world = recovering();
    world.start_pod_with("p", "n2", vec![inline(cloud_volume("v"))]);
    world.throughout(minutes(10), |w| w.detaches().is_empty());
    assert!(!world.attaches().is_empty());
}

#[test]
fn a_holder_outside_the_cluster_is_named_and_left_alone() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.set_power("i9", Power::Stopped);
    world.attach_by_hand("i9", "v", "0");
    move_pod(&mut world);
    world.throughout(minutes(4), |w| w.detaches().is_empty());
    assert_eq!(world.wait("n2", "v"), Some(Wait::HeldElsewhere(vec!["i9".into()])));
}
