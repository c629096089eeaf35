//! What Berth makes of a VolumeAttachment that another process or a person has written.

use super::*;

/// The stock attacher took it up, for a node named `gone`. `v` is on `n1` already.
#[expect(clippy::unwrap_used, reason = "test code")]
fn leave_attachment_of_deleted_node(world: &mut World, volume: &str, attached: bool) {
    let mut left = world.attachment("n1", "v").unwrap().clone();
    (left.node, left.source) = ("gone".into(), Source::Pv(volume.into()));
    (left.node_id, left.record, left.status.attached) = (None, None, attached);
    world.api.attachments.create(world.attachment_name("gone", volume), left);
}

#[test]
fn an_edited_device_is_cleared_though_the_cloud_has_confirmed_nothing_yet() {
    let mut world = base(azure());
    world.set_rate(Fault::FailedRead, 1.0);
    world.set_rate(Fault::RefusedCall, 1.0);
    world.restart(seconds(0));
    world.run(seconds(5));
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| {
        it.status.metadata = [("device".into(), "7".into())].into_iter().collect();
    });
    world.within(seconds(1), |w| w.published("n1", "v") != Some("7"));
    world.within(seconds(1), |w| !w.attaches().is_empty());
}

#[test]
fn an_attach_that_keeps_failing_is_still_an_attach_once_its_pod_has_left() {
    let mut world = cluster(in_mode(Mode::Attacher));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.set_rate(Fault::ForgottenAttachment, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(5));
    world.delete_pod("p");
    world.run(minutes(1));
    assert_eq!(world.summary().waits[0].direction, Direction::Attach);
}

#[test]
fn an_entry_goes_if_another_drivers_attachment_does_not_bear_it_out() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("p", "n1", &["x"]);
    world.run(seconds(5));
    world.api.nodes.edit(&"n1".into(), |node| {
        node.attached.insert(csi_volume(FOREIGN_DRIVER, "x").name, "".into());
    });
    world.within(seconds(20), |w| !w.is_listed("n1", "x"));
}

#[test]
fn a_new_leader_reads_no_attachment_that_is_at_rest() {
    let mut world = base(ec2());
    world.restart(seconds(1));
    world.throughout(minutes(1), |w| !has_requested(w, |it| *it == AttachmentRequest::Read));
}

#[test]
fn an_attachment_of_a_deleted_node_takes_over_no_disk_from_another_node() {
    let mut world = base(azure());
    world.set_rate(Fault::FailedRead, 1.0);
    leave_attachment_of_deleted_node(&mut world, "v", true);
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
}

#[test]
fn finalizers_that_were_removed_come_back_without_waiting_their_turn() {
    let mut world = cluster(ec2());
    let disks: Vec<_> = (0..20).map(|n| format!("d{n}")).collect();
    disks.iter().for_each(|disk| world.add_disk(disk));
    disks.iter().for_each(|disk| world.start_pod(disk, "n1", &[disk]));
    world.run(minutes(1));
    for disk in &disks {
        let name = world.attachment_name("n1", disk);
        world.api.attachments.edit(&name, |it| (it.finalizer, it.record) = (false, None));
    }
    world.within(millis(500), |w| w.api.attachments.iter().all(|(_, it)| it.finalizer));
}

#[test]
fn an_attachment_that_another_finalizer_holds_stops_saying_attached() {
    let mut world = base(ec2());
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.finalizer = false);
    world.run(minutes(1));
    assert_eq!(world.wait("n1", "v"), Some(Wait::OtherFinalizer));
    assert_eq!(world.attachment("n1", "v").unwrap().status, Status::default());
}

#[test]
fn a_mounted_disk_that_lost_its_entry_and_its_attachment_gets_both_back() {
    let mut world = base(ec2());
    world.restart(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.within(minutes(2), |w| w.is_mountable("n1", "v"));
    assert!(world.detaches().is_empty());
}

#[test]
fn an_attachment_of_a_deleted_node_that_never_finished_takes_no_disk_from_its_holder() {
    let mut world = base(azure());
    world.set_power("i9", Power::Stopped);
    world.attach_by_hand("i9", "w", "0");
    leave_attachment_of_deleted_node(&mut world, "w", false);
    world.throughout(minutes(5), |w| w.detaches().is_empty());
}

#[test]
fn an_attachment_of_a_deleted_node_ends_if_its_disk_is_on_another_nodes_machine() {
    let mut world = base(azure());
    world.attach_by_hand("i2", "w", "0");
    leave_attachment_of_deleted_node(&mut world, "w", true);
    world.within(minutes(5), |w| w.attachment("gone", "w").is_none());
    assert!(world.detaches().is_empty());
}

#[test]
fn a_deleted_nodes_last_report_frees_a_disk_that_it_had_unmounted() {
    let mut world = base(ec2());
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.delete_pod("p");
    world.within(seconds(15), |w| w.node("n1").in_use.is_empty());
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.run(seconds(1));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_repair_that_only_the_status_shows_still_warns_the_pods_after_a_restart() {
    let mut world = base(ec2());
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.attachment("n1", "v").is_some_and(|it| !it.status.attached));
    world.restart(seconds(0));
    world.run(minutes(2));
    assert_eq!(world.summary().pods_needing_restart, 1);
}

#[test]
fn a_disk_whose_attachment_another_attacher_ended_is_not_reported_as_lost() {
    let mut world = base(unverified(ec2()));
    world.lose_driver_lease();
    world.run(seconds(1));
    world.detach_by_hand("i1", "v");
    world.api.attachments.remove(&world.attachment_name("n1", "v"));
    world.run(seconds(5));
    world.take_driver_lease();
    world.within(minutes(1), |w| w.is_mountable("n1", "v"));
    assert!(world.events("VolumeNotAttached").is_empty());
}

#[test]
fn a_volume_whose_stale_entry_was_dropped_is_attached_once_its_driver_needs_that() {
    let (mut world, volume) = (cluster(ec2()), csi_volume(FOREIGN_DRIVER, "x"));
    world.api.drivers.create(FOREIGN_DRIVER.into(), CsiDriver { attach_required: false });
    world.add_volume("x", volume.clone());
    world.restart(seconds(1));
    world.start_pod("p", "n1", &["x"]);
    world.api.nodes.edit(&"n1".into(), |node| node.attached = [(volume.name, "".into())].into());
    world.run(minutes(1));
    assert!(!world.is_listed("n1", "x"));
    world.api.drivers.remove(&FOREIGN_DRIVER.into());
    world.within(seconds(5), |w| w.is_mountable("n1", "x"));
}

/// The next leader finds the volume in `volumesAttached`, and must take it out.
#[track_caller]
fn assert_new_leader_withdraws(world: &mut World, claim: &str, volume: Volume) {
    world.restart(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.attached = [(volume.name, "".into())].into());
    world.within(seconds(20), |w| !w.is_listed("n1", claim));
}

#[test]
fn a_new_leader_withdraws_a_disk_that_the_stock_attacher_has_taken_up_and_not_attached() {
    let mut world = cluster(Setup { stock_attacher: true, ..ec2() });
    world.set_capacity(0);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(5), |w| w.attachment("n1", "v").is_some_and(|it| it.finalizer));
    assert_new_leader_withdraws(&mut world, "v", cloud_volume("v"));
}

#[test]
fn a_new_leader_withdraws_another_drivers_volume_whose_unfinished_attachment_is_being_deleted() {
    let (mut world, volume) = (cluster(ec2()), csi_volume(FOREIGN_DRIVER, "x"));
    world.add_volume("x", volume.clone());
    world.start_pod("p", "n1", &["x"]);
    world.within(seconds(5), |w| w.attachment("n1", "x").is_some_and(|it| it.finalizer));
    world.set_foreign_attacher_down(true);
    world.api.delete_attachment(&world.attachment_name("n1", "x"));
    assert_new_leader_withdraws(&mut world, "x", volume);
}
