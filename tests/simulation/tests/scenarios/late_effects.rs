//! Calls and writes that take effect after Berth has stopped waiting for them.

use super::*;

#[test]
fn an_attach_in_flight_at_a_crash_is_not_leaked() {
    let mut world = cluster(ec2());
    world.set_duration(Direction::Attach, seconds(60));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    world.restart(seconds(5));
    world.delete_pod("p");
    world.within(minutes(2), |w| w.attachment("n1", "v").is_none());
    assert!(!world.holds("i1", "v"));
}

#[test]
fn a_returning_pod_is_not_given_a_disk_whose_detach_is_still_queued() {
    for restarts in [false, true] {
        let mut world = base(ec2());
        world.set_duration(Direction::Detach, seconds(90));
        world.set_rate(Fault::AbandonedOperation, 1.0);
        world.delete_pod("p");
        world.within(seconds(12), |w| w.device("i1", "v").is_none());
        world.set_rate(Fault::AbandonedOperation, 0.0);
        if restarts {
            world.restart(seconds(1));
        }
        world.start_pod("p", "n1", &["v"]);
        world.throughout(seconds(89), |w| !w.is_listed("n1", "v"));
        world.within(seconds(30), |w| w.is_mounted("i1", "v"));
        assert_eq!(world.attaches().len(), 1);
    }
}

#[test]
fn a_lost_attach_is_remembered_across_a_restart() {
    let mut world = cluster(azure());
    world.set_rate(Fault::LostCall, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| matches!(w.wait("n1", "v"), Some(Wait::OutcomeUnknown(_))));
    world.set_rate(Fault::LostCall, 0.0);
    world.within(seconds(5), |w| w.is_mountable("n1", "v"));
    world.restart(seconds(0));
    world.delete_pod("p");
    world.throughout(seconds(80), |w| w.detaches().is_empty());
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
}

/// Runs until Berth has sent such a request, and it has failed without taking effect so far.
fn until_failed(world: &mut World, test: fn(&AttachmentRequest) -> bool) {
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.within(seconds(20), |w| has_requested(w, test));
    world.forget_actions();
}

#[test]
fn a_volume_is_not_listed_again_while_its_deletion_may_take_effect() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.delete_pod("p");
    world.within(seconds(12), |w| !w.is_listed("n1", "x"));
    until_failed(&mut world, |it| matches!(it, AttachmentRequest::Delete { .. }));
    world.start_pod("p", "n1", &["x"]);
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.throughout(seconds(9), |w| !w.is_listed("n1", "x"));
    world.within(seconds(2), |w| w.is_mountable("n1", "x"));
}

#[test]
fn no_detach_starts_while_the_finalizer_may_still_be_dropped() {
    let mut world = base(ec2());
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.within(seconds(1), |w| {
        w.actions().contains(&Action::Node("n1".into(), NodeRequest::Read))
    });
    until_failed(&mut world, |it| matches!(it, AttachmentRequest::RemoveFinalizer { .. }));
    world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = true);
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.throughout(seconds(9), |w| w.detaches().is_empty());
    world.within(seconds(2), |w| !w.detaches().is_empty());
}

/// `x` is mounted on `n1`, and `n2` has a finished VolumeAttachment for it too.
fn attached_twice_by_another_driver() -> World {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.start_pod("q", "n2", &["x"]);
    create_attachment_late(&mut world, "n2", "x");
    world.run(minutes(1));
    world
}

#[test]
fn another_drivers_volume_is_not_listed_twice_when_its_attachment_is_removed_by_hand() {
    let mut world = attached_twice_by_another_driver();
    world.api.attachments.remove(&world.attachment_name("n1", "x"));
    world.throughout(minutes(2), |w| !w.is_listed("n2", "x"));
    assert!(world.is_mountable("n1", "x"));
}

#[test]
fn that_volume_stays_listed_through_an_attach_error_or_a_restart_before_the_new_one_is_attached() {
    let troubles: [fn(&mut World); 2] = [
        |it| {
            let error = StatusError { message: "busy".into(), time: it.now(), node_full: false };
            let name = it.attachment_name("n1", "x");
            it.api.attachments.edit(&name, |it| it.status.attach_error = Some(error));
        },
        |it| it.restart(seconds(1)),
    ];
    for trouble in troubles {
        let mut world = attached_twice_by_another_driver();
        world.set_foreign_attacher_down(true);
        world.api.attachments.remove(&world.attachment_name("n1", "x"));
        world.within(seconds(5), |w| w.attachment("n1", "x").is_some());
        trouble(&mut world);
        world.throughout(minutes(2), |w| w.is_listed("n1", "x") && !w.is_listed("n2", "x"));
    }
}

#[test]
fn another_drivers_attachment_is_not_deleted_while_the_last_leaders_list_may_take_effect() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.restart(seconds(30));
    world.delete_pod("p");
    world.throughout(seconds(39), |w| is_kept(w, "n1", "x"));
    world.within(seconds(2), |w| !is_kept(w, "n1", "x"));
}

#[test]
fn two_attachments_that_may_each_hold_the_disk_do_not_wait_for_each_other() {
    let mut world = cluster(with(|policy| policy.sync_period = None));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(1));
    world.start_pod("q", "n2", &["v"]);
    let first = world.attachment("n1", "v").unwrap().clone();
    let late = Attachment { node: "n2".into(), node_id: Some("i2".into()), record: None, ..first };
    world.api.attachments.create(world.attachment_name("n2", "v"), late);
    world.restart(seconds(0));
    world.set_rate(Fault::RefusedCall, 0.0);
    world.within(minutes(1), |w| w.is_mountable("n1", "v") || w.is_mountable("n2", "v"));
}

#[test]
fn an_overwritten_record_does_not_cut_the_settling_time_short() {
    let mut world = base(azure());
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| {
        it.record.as_mut().unwrap().handle = "other".into();
    });
    // The second restart finds only the record that the first one wrote.
    for _ in 0..2 {
        world.restart(seconds(0));
        world.run(seconds(1));
    }
    world.delete_pod("p");
    world.throughout(seconds(80), |w| w.detaches().is_empty());
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
}

#[test]
fn a_disk_whose_finalizer_went_after_the_driver_lease_is_not_forgotten() {
    let mut world = base(ec2());
    let name = world.attachment_name("n1", "v");
    world.lose_driver_lease();
    world.api.delete_attachment(&name);
    world.run(seconds(1));
    world.api.release_attachment(&name);
    world.throughout(seconds(5), |w| w.is_listed("n1", "v"));
    world.restart(seconds(5));
    world.delete_pod("p");
    world.within(minutes(2), |w| !w.holds("i1", "v"));
}

#[test]
fn a_volume_is_not_withdrawn_for_good_while_a_list_that_names_it_may_take_effect() {
    let mut world = base(ec2());
    world.start_pod("q", "n1", &["w"]);
    world.within(seconds(20), |w| w.is_mounted("i1", "w"));
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
    world.set_power("i1", Power::Stopped);
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.delete_pod("q");
    world.run(millis(50));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.delete_pod("p");
    world.throughout(seconds(9), |w| w.device("i1", "v").is_some());
    world.within(seconds(10), |w| !w.holds("i1", "v"));
}

#[test]
fn an_entry_that_comes_back_gives_no_right_to_a_disk_that_has_moved_on() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.api.nodes.edit(&"n2".into(), |node| {
        node.attached.insert(csi_volume(FOREIGN_DRIVER, "x").name, "".into());
    });
    world.start_pod("q", "n2", &["x"]);
    world.restart(seconds(1));
    world.throughout(minutes(2), |w| w.attachment("n2", "x").is_none());
}

#[test]
fn a_device_is_not_published_while_a_write_may_give_it_to_another_disk() {
    let mut world = cluster(azure());
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    until_failed(&mut world, |it| matches!(it, AttachmentRequest::SetStatus { .. }));
    let device = world.device("i1", "v").unwrap().to_owned();
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = true);
    world.attach_by_hand("i1", "v", "7");
    world.attach_by_hand("i1", "w", &device);
    world.run(millis(50));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.start_pod("q", "n1", &["w"]);
    world.throughout(seconds(9), |w| w.published("n1", "w").is_none());
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = false);
    world.within(minutes(1), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "w"));
}

#[test]
fn a_disk_stays_on_a_replaced_machine_while_its_publication_may_still_take_effect() {
    let mut world = cluster(ec2());
    world.set_duration(Direction::Detach, seconds(20));
    world.set_power("i1", Power::Stopped);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    world.set_rate(Fault::LateWrite, 1.0);
    let publishes = |it: &AttachmentRequest| matches!(it, AttachmentRequest::SetStatus { .. });
    world.within(seconds(3), |w| has_requested(w, publishes));
    world.set_rate(Fault::LateWrite, 0.0);
    world.add_node("n1", "i3");
    world
        .api
        .csi_nodes
        .edit(&"n1".into(), |it| it.ids = [(CLOUD_DRIVER.into(), "i3".into())].into());
    world.within(minutes(1), |w| w.is_mounted("i3", "v"));
}

#[test]
fn no_attach_starts_while_a_record_of_another_machine_may_still_take_effect() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.set_duration(Direction::Attach, seconds(20));
    world.add_node("n3", "i3");
    world.attach_by_hand("i3", "v", "0");
    world.api.nodes.edit(&"n3".into(), |node| node.paused = true);
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(2));
    world.forget_actions();
    world.set_rate(Fault::LateWrite, 1.0);
    world.api.nodes.edit(&"n3".into(), |node| node.paused = false);
    let records = |it: &AttachmentRequest| matches!(it, AttachmentRequest::Bind { .. });
    world.within(seconds(5), |w| has_requested(w, records));
    world.set_rate(Fault::LateWrite, 0.0);
    // With the node paused again, Berth does not repeat the write.
    world.api.nodes.edit(&"n3".into(), |node| node.paused = true);
    world.detach_by_hand("i3", "v");
    world.within(minutes(1), |w| w.is_mounted("i1", "v"));
}

#[test]
fn another_drivers_volume_is_listed_as_soon_as_a_rival_entry_is_given_up_unwritten() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("q", "n2", &["x", "v"]);
    world.within(seconds(3), |w| w.published("n2", "v").is_some());
    // The write that lists `v` hangs, and holds up the next one.
    world.set_queueing(minutes(2));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.run(millis(50));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.start_pod("p", "n1", &["x"]);
    world.api.attachments.edit(&world.attachment_name("n2", "x"), |it| it.status.attached = true);
    world.run(seconds(1));
    let late = Attachment { node: "n1".into(), ..world.attachment("n2", "x").unwrap().clone() };
    world.api.attachments.create(world.attachment_name("n1", "x"), late);
    world.throughout(seconds(20), |w| !w.is_listed("n1", "x"));
    world.api.nodes.edit(&"n2".into(), |node| node.paused = true);
    world.within(seconds(1), |w| w.is_listed("n1", "x"));
}

#[test]
fn another_drivers_volume_is_not_listed_twice_when_its_first_entry_goes_with_the_node() {
    let sequels: [fn(&mut World); 3] = [
        |_| {},
        |it| it.restart(seconds(1)),
        |it| {
            it.delete_pod("p");
            it.add_node("n1", "i3");
            it.set_partitioned("i3", true);
        },
    ];
    for sequel in sequels {
        let mut world = cluster(ec2());
        // A new leader comes to this node first.
        world.add_node("n0", "i0");
        world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
        mount(&mut world, "p", "x");
        world.start_pod("q", "n0", &["x"]);
        create_attachment_late(&mut world, "n0", "x");
        world.run(minutes(1));
        world.set_partitioned("i1", true);
        world.delete_node("n1");
        sequel(&mut world);
        world.throughout(minutes(5), |w| !w.is_listed("n0", "x"));
        world.within(minutes(3), |w| w.is_mountable("n0", "x"));
    }
}
