//! Every lasting wait ends by itself or has a way out, also for what other programs left behind.

use super::*;

/// The stock attacher attached `v` to `n1`, whose Node was deleted before Berth first ran.
fn orphaned(before_berth: impl FnOnce(&mut World)) -> World {
    let mut world = base(Setup { stock_attacher: true, ..azure() });
    world.restart(minutes(1));
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    before_berth(&mut world);
    move_pod(&mut world);
    world.retire_stock_attacher();
    world
}

fn force(world: &mut World) {
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
}

#[test]
fn an_attachment_whose_node_is_gone_ends_once_the_disk_is_free() {
    let mut world = orphaned(|world| world.destroy("i1"));
    world.within(minutes(2), |w| w.is_mountable("n2", "v") && w.attachment("n1", "v").is_none());
}

#[test]
fn an_attachment_whose_node_is_gone_ends_though_its_disk_was_deleted_too() {
    let mut world = orphaned(|world| {
        world.delete_disk_by_hand("i1", "v");
        world.destroy("i1");
    });
    world.delete_pod("p");
    world.within(minutes(5), |w| w.attachment("n1", "v").is_none());
}

#[test]
fn a_deleted_nodes_last_report_frees_no_disk_that_was_moved_to_another_machine() {
    let mut world = base(Setup { stock_attacher: true, ..azure() });
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = true);
    world.api.nodes.edit(&"n1".into(), |node| node.provider_id = None);
    world.restart(seconds(0));
    world.delete_pod("p");
    world.within(minutes(1), |w| w.node("n1").in_use.is_empty());
    world.set_partitioned("i1", true);
    world.set_power("i9", Power::Running);
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i9", "v", "0");
    world.run(seconds(1));
    world.delete_node("n1");
    world.run(seconds(1));
    world.retire_stock_attacher();
    world.run(minutes(1));
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = false);
    world.throughout(minutes(5), |w| w.holds("i9", "v"));
    assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::Running)));
}

#[test]
fn the_machine_that_holds_such_a_disk_keeps_it_until_it_stops_or_is_forced() {
    for way_out in [force, |world: &mut World| world.set_power("i1", Power::Stopped)] {
        let mut world = orphaned(|_| {});
        world.throughout(minutes(5), |w| w.holds("i1", "v"));
        assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::Running)));
        let reports = world.inspection(true).pairs();
        assert_eq!(reports[0].machine, Some("i1".into()), "the commands can tell the machine too");
        way_out(&mut world);
        world.within(minutes(1), |w| w.is_mountable("n2", "v"));
    }
}

#[test]
fn where_the_disk_cannot_be_read_force_or_removing_the_finalizer_ends_the_wait() {
    let remove =
        |world: &mut World| world.api.attachments.remove(&world.attachment_name("n1", "v"));
    for way_out in [force, remove] {
        let mut world = orphaned(|world| world.destroy("i1"));
        world.set_rate(Fault::FailedRead, 1.0);
        world.throughout(minutes(5), |w| w.attachment("n2", "v").is_none());
        way_out(&mut world);
        world.within(minutes(1), |w| w.is_mountable("n2", "v"));
    }
}

#[test]
fn force_ends_a_detach_for_which_the_cloud_finds_nothing() {
    let mut world = base(ec2());
    world.restart_in_wrong_account();
    world.delete_pod("p");
    world.run(minutes(5));
    assert_eq!(world.wait("n1", "v"), Some(Wait::MachineGone));
    force(&mut world);
    world.within(minutes(1), |w| w.attachment("n1", "v").is_none());
}

/// The stock controller forgets the VolumeAttachment on `n1` as its pod moves to `n2`.
fn forgotten_during(fault: Fault) -> World {
    let mut world = cluster(in_mode(Mode::Attacher));
    world.set_rate(fault, 1.0);
    world.set_rate(Fault::ForgottenAttachment, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(2), |w| !w.attaches().is_empty());
    move_pod(&mut world);
    world.run(minutes(1));
    world.set_rate(fault, 0.0);
    world
}

#[test]
fn an_attachment_that_the_stock_controller_forgot_ends_when_it_blocks_a_pod() {
    let mut world = forgotten_during(Fault::OldRead);
    assert!(world.holds("i1", "v") && is_kept(&world, "n1", "v"));
    world.within(minutes(2), |w| w.is_mountable("n2", "v") && w.attachment("n1", "v").is_none());
}

#[test]
fn a_disk_is_not_attached_to_a_node_that_its_pod_left_long_ago() {
    let mut world = forgotten_during(Fault::RefusedCall);
    world.throughout(minutes(2), |w| !w.holds("i1", "v"));
    assert!(world.is_mountable("n2", "v") && world.attachment("n1", "v").is_none());
}

#[test]
fn a_detach_that_is_called_off_is_not_reported_as_done() {
    let mut world = base(ec2());
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.delete_pod("p");
    world.run(seconds(20));
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(1));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.run(minutes(1));
    let mut attacher = cluster(in_mode(Mode::Attacher));
    attacher.set_rate(Fault::ForgottenAttachment, 1.0);
    attacher.set_duration(Direction::Attach, seconds(20));
    attacher.start_pod("p", "n1", &["v"]);
    attacher.run(seconds(12));
    attacher.set_partitioned("i1", true);
    attacher.delete_pod("p");
    attacher.run(seconds(20));
    attacher.set_partitioned("i1", false);
    attacher.run(minutes(1));
    for world in [world, attacher] {
        assert!(world.holds("i1", "v"));
        assert!(!world.measurements().any(|it| {
            matches!(it, Measurement::Operation { direction: Direction::Detach, .. })
        }));
    }
}
