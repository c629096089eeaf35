//! Which kubelet's report counts for an unmount, and which disks count for a fence.

use super::*;

#[test]
fn a_new_boot_proves_nothing_about_a_machine_that_its_csinode_does_not_name() {
    let causes: [fn(&mut Api); 2] = [
        |api| api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear()),
        |api| api.csi_nodes.set_garbled(&"n1".into(), true),
    ];
    for cause in causes {
        let mut world = base(ec2());
        world.set_partitioned("i1", true);
        world.run(minutes(1));
        cause(&mut world.api);
        world.api.nodes.edit(&"n1".into(), |node| {
            (node.boot_id, node.in_use) = (Some("i3#0".into()), Default::default());
            node.ready = true;
        });
        world.run(seconds(1));
        move_pod(&mut world);
        world.throughout(minutes(5), |w| is_kept(w, "n1", "v"));
    }
}

#[test]
fn the_record_keeps_the_boot_under_which_the_disk_was_attached() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.boot_id = Some("i3#0".into()));
    world.run(seconds(30));
    let record = world.attachment("n1", "v").and_then(|it| it.record.as_ref());
    assert_eq!(record.unwrap().boot, Some("i1#0".into()));
}

#[test]
fn disks_that_agree_on_their_machine_let_a_node_without_a_plugin_be_fenced() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    mount(&mut world, "q", "w");
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear());
    world.set_power("i1", Power::Stopped);
    world.within(seconds(45), |w| w.node("n1").fenced);
}

#[test]
fn a_node_that_is_paused_unreadable_or_tainted_already_is_not_fenced() {
    let causes: [fn(&mut Api); 3] = [
        |api| api.nodes.edit(&"n1".into(), |node| node.paused = true),
        |api| api.nodes.set_garbled(&"n1".into(), true),
        |api| api.nodes.edit(&"n1".into(), |node| node.out_of_service = true),
    ];
    for cause in causes {
        let mut world = cluster(with(|policy| policy.fence_nodes = true));
        world.set_partitioned("i1", true);
        world.run(minutes(1));
        cause(&mut world.api);
        world.run(seconds(1));
        world.set_power("i1", Power::Stopped);
        world.throughout(minutes(2), |w| !w.node("n1").fenced);
    }
}

#[test]
fn a_new_process_looks_for_another_machine_before_it_believes_that_one_is_gone() {
    let mut world = base(unverified(azure()));
    world.restart(seconds(0));
    world.destroy("i1");
    move_pod(&mut world);
    world.within(seconds(30), |w| w.is_mountable("n2", "v"));
    let both = CloudRequest::Power { machines: vec!["i1".into(), "i2".into()] };
    assert!(world.calls().any(|call| *call == both));
}

#[test]
fn only_a_detach_that_finds_nothing_has_the_account_checked() {
    for wrong_account in [true, false] {
        let mut world = base(unverified(ec2()));
        if wrong_account {
            world.restart_in_wrong_account()
        } else {
            world.restart(seconds(0))
        }
        world.set_partitioned("i1", true);
        world.set_rate(Fault::RefusedCall, 1.0);
        world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
        world.delete_pod("p");
        world.run(seconds(5));
        assert!(!world.detaches().is_empty());
        assert_eq!(world.verifications(Scope::Sweep), usize::from(wrong_account));
    }
}

#[test]
fn a_machine_that_only_an_attachment_names_is_still_verified() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.within(seconds(31), |w| w.verifications(Scope::Sweep) == 1);
    let sweep =
        CloudRequest::Verify { scope: Scope::Sweep, machines: vec!["i1".into(), "i2".into()] };
    assert!(world.calls().any(|it| *it == sweep));
}

#[test]
fn a_detach_that_was_cleared_is_finished_though_the_pod_returns() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(in_mode(mode));
        world.set_rate(Fault::RefusedCall, 1.0);
        world.delete_pod("p");
        world.within(seconds(15), |w| !w.detaches().is_empty());
        world.start_pod("p", "n1", &["v"]);
        world.throughout(seconds(30), |w| !w.is_listed("n1", "v"));
        world.set_rate(Fault::RefusedCall, 0.0);
        world.within(seconds(40), |w| w.is_mountable("n1", "v"));
        assert_eq!(world.attaches().len(), 1);
    }
}

#[test]
fn the_attacher_reads_the_node_again_after_the_deletion() {
    let mut world = cluster(in_mode(Mode::Attacher));
    world.stall_node_watch(seconds(60));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(20), |w| w.is_mounted("i1", "v"));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.throughout(minutes(2), |w| w.detaches().is_empty());
}

#[test]
fn a_dangling_disk_is_recovered_from_a_rebooted_node_only_after_its_probation() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.attach_by_hand("i1", "v", "0");
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.boot_id = Some("i3#0".into()));
    move_pod(&mut world);
    world.throughout(seconds(59), |w| w.detaches().is_empty());
    world.within(seconds(10), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_disk_that_the_attacher_left_in_place_is_recovered_without_the_flag() {
    let mut world = base(in_mode(Mode::Attacher));
    world.delete_pod("p");
    let name = world.attachment_name("n1", "v");
    world.api.delete_attachment(&name);
    world.api.release_attachment(&name);
    // The checker must know that a person, not Berth, left the disk without a record.
    let device = world.device("i1", "v").unwrap().to_owned();
    world.attach_by_hand("i1", "v", &device);
    move_pod(&mut world);
    world.within(seconds(30), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_disk_is_taken_over_only_if_it_allows_that_and_a_person_forced_it() {
    for (allows, forced) in [(true, true), (true, false), (false, true)] {
        let (mut world, mut volume) = (cluster(ec2()), cloud_volume("x"));
        let attributes = allows.then(|| (TAKE_OVER_ATTRIBUTE.into(), String::new()));
        volume.csi.as_mut().unwrap().attributes = Arc::new(attributes.into_iter().collect());
        world.add_volume("x", volume);
        mount(&mut world, "p", "x");
        world.set_rate(Fault::RefusedCall, 1.0);
        world.api.pvs.edit(&"x".into(), |pv| pv.force_detach_from = forced.then(|| "n1".into()));
        world.start_pod("p", "n2", &["x"]);
        world.within(seconds(12), |w| !w.detaches().is_empty());
        assert!(world.attachment("n2", "x").is_none(), "not before a detach has failed");
        if allows && forced {
            world.within(seconds(1), |w| w.attachment("n2", "x").is_some());
        } else {
            world.throughout(minutes(1), |w| w.attachment("n2", "x").is_none());
        }
    }
}

#[test]
fn a_throttled_detach_is_no_ground_for_taking_a_disk_over() {
    let (mut world, mut volume) = (cluster(ec2()), cloud_volume("x"));
    let attributes = [(TAKE_OVER_ATTRIBUTE.into(), String::new())];
    volume.csi.as_mut().unwrap().attributes = Arc::new(attributes.into_iter().collect());
    world.add_volume("x", volume);
    mount(&mut world, "p", "x");
    world.set_rate(Fault::Throttling, 1.0);
    world.api.pvs.edit(&"x".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.start_pod("p", "n2", &["x"]);
    world.throughout(minutes(2), |w| w.attachment("n2", "x").is_none());
    assert!(!world.detaches().is_empty());
}

#[test]
fn the_attacher_looks_at_the_power_of_an_abandoned_machine_that_has_no_node() {
    let mut world = base(in_mode(Mode::Attacher));
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.delete_pod("p");
    world.throughout(minutes(1), |w| w.changes().is_empty());
    world.set_power("i1", Power::Stopped);
    world.within(seconds(6), |w| !w.holds("i1", "v"));
}

fn has_read_a_node(world: &World) -> bool {
    world.actions().iter().any(|it| matches!(it, Action::Node(_, NodeRequest::Read)))
}

#[test]
fn the_reply_to_the_withdrawal_shows_the_unmount_without_another_read() {
    let mut world = base(ec2());
    world.delete_pod("p");
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
    assert!(!has_read_a_node(&world));
}

#[test]
fn only_another_drivers_attachment_has_the_node_read_ahead_of_its_deletion() {
    let mut world = base(ec2());
    world.restart(seconds(20));
    world.delete_pod("p");
    world.within(seconds(25), |w| !w.is_listed("n1", "v"));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.throughout(minutes(1), |w| !has_read_a_node(w));
    assert!(has_requested(&world, |it| matches!(it, AttachmentRequest::Delete { .. })));
}
