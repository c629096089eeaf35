//! Berth beside the stock programs.

use super::*;

#[test]
fn a_pod_that_returns_to_a_deleting_attachment_gets_its_disk_without_a_detach() {
    for mode in [Mode::Attacher, Mode::Controller] {
        let mut world = base(in_mode(mode));
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        world.within(seconds(3), |w| w.is_mountable("n1", "v"));
        assert!(world.detaches().is_empty());
        assert!(world.attachment("n1", "v").is_some_and(|it| it.finalizer && it.record.is_some()));
    }
}

#[test]
fn the_attacher_repairs_in_place() {
    let mut world = base(in_mode(Mode::Attacher));
    world.detach_by_hand("i1", "v");
    world.throughout(minutes(1), |w| w.attachment("n1", "v").is_some_and(|it| it.status.attached));
    assert!(world.is_mountable("n1", "v"));
}

#[test]
fn the_attacher_deletes_the_unwanted_attachment_of_a_stopped_machine() {
    let mut world = base(in_mode(Mode::Attacher));
    world.set_power("i1", Power::Stopped);
    world.throughout(minutes(2), |w| w.changes().is_empty());
    move_pod(&mut world);
    world.within(seconds(5), |w| !w.holds("i1", "v"));
}

#[test]
fn the_attacher_does_not_follow_the_stock_timeout_on_a_running_machine() {
    let mut world = base(in_mode(Mode::Attacher));
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.throughout(minutes(20), |w| w.detaches().is_empty());
    assert!(world.attachment("n1", "v").is_some_and(|it| it.deleted.is_some()));
}

#[test]
fn the_monitor_reports_a_lost_disk_and_nothing_in_flight() {
    let mut world = base(in_mode(Mode::Monitor));
    world.set_duration(Direction::Attach, minutes(2));
    world.set_duration(Direction::Detach, minutes(2));
    move_pod(&mut world);
    world.within(minutes(5), |w| w.is_mounted("i2", "v"));
    world.run(minutes(1));
    assert!(!world.actions().iter().any(|it| matches!(it, Action::Notify(_))));
    world.detach_by_hand("i2", "v");
    world.run(minutes(5));
    assert_eq!((world.events("VolumeNotAttached").len(), world.changes().len()), (1, 0));
    assert!(world.measurements().any(|it| matches!(it, Measurement::Disagreement { .. })));
}

#[test]
fn a_disk_whose_attachment_cannot_be_identified_is_not_called_dangling() {
    let mut world = base(in_mode(Mode::Monitor));
    world.add_volume("twin", cloud_volume("v"));
    world.delete_pod("p");
    world.set_partitioned("i1", true);
    world.api.pvs.set_garbled(&"v".into(), true);
    world.restart(seconds(0));
    world.throughout(minutes(5), |w| w.events("DanglingVolume").is_empty());
    assert_eq!(world.summary().unidentified_attachments, 1);
}

fn unlist(world: &mut World) {
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    world.run(seconds(5));
}

#[test]
fn one_edit_is_put_right_without_standing_down() {
    let mut world = base(ec2());
    for _ in 0..5 {
        unlist(&mut world);
        assert!(world.is_listed("n1", "v") && world.summary().role == Role::Leading);
        world.run(minutes(2));
    }
}

#[test]
fn repeated_foreign_changes_make_berth_stand_down_until_they_end() {
    let mut world = base(ec2());
    (0..3).for_each(|_| unlist(&mut world));
    assert!(matches!(world.summary().role, Role::StandingDown(_)));
    world.forget_actions();
    world.start_pod("q", "n2", &["w"]);
    world.throughout(seconds(50), |w| w.changes().is_empty());
    world.within(seconds(10), |w| w.is_mountable("n1", "v") && w.is_mountable("n2", "w"));
}

#[test]
fn a_driver_is_its_lease_holders_until_berth_takes_over_with_no_cloud_change() {
    let mut world = cluster(Setup { stock_attacher: true, ..azure() });
    world.stall_attachment_watch(seconds(15));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(10), |w| w.published("n1", "v").is_some());
    assert!(!world.summary().clouds[0].leased);
    world.retire_stock_attacher();
    world.within(minutes(1), |w| {
        w.is_mounted("i1", "v") && w.attachment("n1", "v").is_some_and(|it| it.record.is_some())
    });
    assert_eq!(world.batches().count(), 0);
    assert!(!has_requested(&world, |it| matches!(it, AttachmentRequest::SetStatus { .. })));
}

#[test]
fn the_monitor_calls_no_disk_dangling_because_its_watch_lags() {
    let mut world = base(Setup { flavor: Flavor::Luns, ..in_mode(Mode::Monitor) });
    world.stall_attachment_watch(seconds(24));
    world.start_pod("q", "n1", &["w"]);
    for _ in 0..4 {
        world.run(seconds(6));
        world.start_pod("trigger", "n1", &["v"]);
    }
    assert!(world.holds("i1", "w") && world.events("DanglingVolume").is_empty());
}

#[test]
fn the_attacher_shows_a_hold_before_the_stock_controller_deletes() {
    let mut world = base(in_mode(Mode::Attacher));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.throughout(minutes(2), |w| w.changes().is_empty());
    assert!(world.attachment("n1", "v").is_some_and(|it| it.deleted.is_none()));
    assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::Running)));
    assert_eq!(world.summary().waits[0].direction, Direction::Detach);
    assert_eq!(world.events("DetachHeld").len(), 1);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.wait("n1", "v").is_none());
}

#[test]
fn an_entry_without_an_attachment_is_kept_until_its_disk_can_be_detached() {
    let mut world = cluster(Setup { stock_attacher: true, ..ec2() });
    world.attach_by_hand("i1", "v", "0");
    world.api.nodes.edit(&"n1".into(), |node| {
        node.attached.insert(cloud_volume("v").name, "".into());
    });
    world.throughout(minutes(5), |w| w.is_listed("n1", "v") && w.holds("i1", "v"));
    world.retire_stock_attacher();
    world.within(minutes(2), |w| !w.holds("i1", "v") && !w.is_listed("n1", "v"));
}

#[test]
fn a_disk_is_not_detached_while_it_is_mounted_under_an_alias() {
    let mut world = base(in_mode(Mode::Attacher));
    world.add_volume("respelt", cloud_volume("V"));
    world.start_pod("q", "n1", &["respelt"]);
    world.run(seconds(30));
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use = [cloud_volume("v").name].into());
    world.delete_pod("p");
    let name = world.attachment_name("n1", "v");
    world.api.delete_attachment(&name);
    world.api.release_attachment(&name);
    world.within(seconds(5), |w| w.is_mountable("n1", "respelt"));
    world.delete_pod("q");
    world.throughout(minutes(2), |w| w.detaches().is_empty());
    world.set_partitioned("i1", false);
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_recovery_that_is_called_off_leaves_the_disk_to_the_node_that_wants_it() {
    let mut world = cluster(with(|it| (it.mode, it.recover_dangling) = (Mode::Attacher, true)));
    world.add_volume("respelt", cloud_volume("V"));
    world.attach_by_hand("i2", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    world.within(minutes(1), |w| {
        let record = w.attachment("n1", "v").and_then(|it| it.record.as_ref());
        record.is_some_and(|it| it.machine.as_str() == "i2")
    });
    world.set_rate(Fault::RefusedCall, 1.0);
    move_pod(&mut world);
    world.run(seconds(30));
    world.start_pod("q", "n2", &["respelt"]);
    world.run(seconds(30));
    world.set_rate(Fault::RefusedCall, 0.0);
    world.within(minutes(2), |w| w.is_mountable("n2", "v") || w.is_mountable("n2", "respelt"));
}

#[test]
fn a_disk_that_was_left_in_place_is_published_where_the_cloud_has_it_now() {
    for mode in [Mode::Attacher, Mode::Controller] {
        let mut world = base(with(|it| (it.mode, it.sync_period) = (mode, None)));
        world.attach_by_hand("i1", "v", "7");
        world.run(seconds(15));
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        world.within(seconds(20), |w| w.published("n1", "v") == Some("7"));
    }
}

#[test]
fn a_dangling_disk_is_not_recovered_on_the_report_of_a_new_boot() {
    let mut world = base(in_mode(Mode::Attacher));
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    let name = world.attachment_name("n1", "v");
    world.api.delete_attachment(&name);
    world.api.release_attachment(&name);
    // The checker must know that a person, not Berth, left the disk without a record.
    let device = world.device("i1", "v").unwrap().to_owned();
    world.attach_by_hand("i1", "v", &device);
    // Another machine's kubelet reports before its node plugin does.
    world.api.nodes.edit(&"n1".into(), |node| {
        (node.boot_id, node.in_use) = (Some("i3#0".into()), Default::default());
    });
    move_pod(&mut world);
    world.throughout(seconds(20), |w| w.detaches().is_empty());
    assert!(matches!(world.wait("n2", "v"), Some(Wait::HeldElsewhere(_))));
}
