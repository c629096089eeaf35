//! Disks on a machine that is not, or no longer, the one behind their node.

use super::*;

/// `i3` takes the name `n1`, while `i1` runs on with its mounts.
fn replace_machine(world: &mut World) {
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    world.run(seconds(20));
}

fn recorded_machine<'a>(world: &'a World, node: &str) -> Option<&'a str> {
    Some(world.attachment(node, "v")?.record.as_ref()?.machine.as_str())
}

/// In `attacher` mode, `v` has lost its VolumeAttachment on `n1`, and a person has moved it to `i3`.
fn left_and_then_moved(recover_dangling: bool) -> World {
    let setup = with(|it| (it.mode, it.recover_dangling) = (Mode::Attacher, recover_dangling));
    let mut world = base(unverified(setup));
    world.add_node("n3", "i3");
    world.run(minutes(2));
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    world.api.attachments.remove(&world.attachment_name("n1", "v"));
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i3", "v", "0");
    world.add_disk("V");
    world.start_pod("q", "n2", &["V"]);
    world
}

#[test]
fn a_disk_that_berth_left_on_one_machine_is_not_recovered_from_another_without_the_flag() {
    let mut world = left_and_then_moved(false);
    world.throughout(minutes(2), |w| w.detaches().is_empty());
    assert_eq!(world.wait("n2", "V"), Some(Wait::HeldElsewhere(vec!["i3".into()])));
}

#[test]
fn a_mount_that_lost_its_disk_does_not_hold_up_the_recovery_from_another_machine() {
    left_and_then_moved(true).within(minutes(1), |w| w.is_mountable("n2", "V"));
}

#[test]
fn a_replaced_machines_volume_is_withdrawn_also_while_another_attacher_serves_it() {
    let mut world = base(Setup { stock_attacher: true, ..ec2() });
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    world.within(seconds(20), |w| !w.is_listed("n1", "v"));
}

#[test]
fn a_replaced_machines_device_is_cleared_though_no_pod_wants_the_volume() {
    let mut world = base(azure());
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    replace_machine(&mut world);
    assert!(world.holds("i1", "v") && world.published("n1", "v").is_none());
}

#[test]
fn a_replaced_machine_is_remembered_though_the_annotations_are_removed() {
    let mut world = base(ec2());
    replace_machine(&mut world);
    let name = world.attachment_name("n1", "v");
    world.api.attachments.edit(&name, |it| (it.node_id, it.record) = (None, None));
    world.throughout(minutes(2), |w| w.attaches().is_empty());
    assert_eq!(world.wait("n1", "v"), Some(Wait::OnFormerMachine("i1".into(), Holder::Running)));
}

#[test]
fn a_recovery_keeps_to_its_machine_though_the_record_is_removed() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.attach_by_hand("i2", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    world.within(minutes(1), |w| recorded_machine(w, "n1") == Some("i2"));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.run(seconds(30));
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.record = None);
    world.within(seconds(5), |w| recorded_machine(w, "n1").is_some());
    assert_eq!(recorded_machine(&world, "n1"), Some("i2"));
}

#[test]
fn a_node_is_not_fenced_for_a_machine_that_has_another_name_now() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear());
    world.add_node("renamed", "i1");
    world.run(seconds(5));
    world.set_power("i1", Power::Stopped);
    world.api.nodes.edit(&"n1".into(), |node| node.ready = false);
    world.throughout(minutes(2), |w| !w.node("n1").fenced);
}

#[test]
fn a_lone_disk_that_is_held_elsewhere_is_polled_every_two_seconds() {
    let mut world = cluster(unverified(ec2()));
    world.set_power("i9", Power::Running);
    world.attach_by_hand("i9", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(20));
    world.forget_actions();
    world.run(minutes(1));
    assert!((27..=30).contains(&world.locates()), "{}", world.locates());
}

#[test]
fn a_dangling_disk_is_recovered_though_two_nodes_have_an_attachment_for_it() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.add_node("n3", "i3");
    world.attach_by_hand("i3", "v", "0");
    world.api.nodes.edit(&"n3".into(), |node| node.paused = true);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(5));
    world.start_pod("q", "n2", &["v"]);
    create_attachment_late(&mut world, "n2", "v");
    world.run(minutes(2));
    world.api.nodes.edit(&"n3".into(), |node| node.paused = false);
    world.within(minutes(2), |w| w.is_mountable("n1", "v") || w.is_mountable("n2", "v"));
}

#[test]
fn a_disk_that_a_person_put_on_a_replaced_machine_is_left_there() {
    let mut world = base(unverified(ec2()));
    world.attach_by_hand("i1", "w", "9");
    replace_machine(&mut world);
    world.start_pod("q", "n2", &["w"]);
    world.run(seconds(20));
    world.set_power("i1", Power::Stopped);
    world.throughout(minutes(2), |w| w.holds("i1", "w"));
    assert!(!world.holds("i1", "v"));
}

#[test]
fn a_machine_that_left_the_cluster_must_be_found_again_before_it_can_be_missed() {
    let mut world = cluster(with(|policy| policy.fence_nodes = true));
    world.run(minutes(1));
    world.delete_node("n2");
    world.run(minutes(1));
    world.move_to_another_account("i2");
    world.register("i2");
    world.run(seconds(20));
    world.set_partitioned("i2", true);
    world.throughout(minutes(5), |w| !w.node("n2").fenced);
}

#[test]
fn a_disk_that_is_found_does_not_show_that_its_machine_is_in_the_account() {
    let mut world = base(unverified(with(|policy| policy.fence_nodes = true)));
    world.restart(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    world.within(seconds(20), |w| w.is_listed("n1", "v") && w.locates() > 0);
    world.move_to_another_account("i1");
    world.set_partitioned("i1", true);
    world.throughout(minutes(5), |w| !w.node("n1").fenced);
}

#[test]
fn a_boot_that_a_standby_saw_proves_no_unmount_of_what_the_stock_attacher_attached() {
    let mut world = base(Setup { stock_attacher: true, ..ec2() });
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.restart(seconds(20));
    world.run(seconds(5));
    world.api.nodes.edit(&"n1".into(), |node| {
        (node.boot_id, node.in_use) = (Some("i3#0".into()), Default::default());
    });
    world.throughout(minutes(3), |w| w.holds("i1", "v"));
}

#[test]
fn a_deleted_nodes_last_report_says_nothing_of_the_machine_that_it_had_before() {
    let mut world = base(in_mode(Mode::Attacher));
    let name = world.attachment_name("n1", "v");
    world.delete_pod("p");
    replace_machine(&mut world);
    world.api.attachments.edit(&name, |it| it.record = None);
    world.api.delete_attachment(&name);
    world.restart(seconds(1));
    world.run(minutes(3));
    world.delete_node("n1");
    world.throughout(minutes(3), |w| w.holds("i1", "v"));
}

#[test]
fn a_boot_from_before_the_stock_attacher_attached_does_not_delay_the_detach() {
    let mut world = cluster(Setup { stock_attacher: true, ..in_mode(Mode::Attacher) });
    world.restart(seconds(30));
    world.run(seconds(1));
    world.set_power("i1", Power::Stopped);
    world.set_power("i1", Power::Running);
    world.within(seconds(11), |w| w.node("n1").boot_id == Some("i1#1".into()));
    world.run(seconds(2));
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(30));
    assert!(world.is_mounted("i1", "v"));
    world.retire_stock_attacher();
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
}

#[test]
fn a_recovery_is_not_given_up_for_an_attachment_on_the_holder_that_no_pod_wants() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.attach_by_hand("i2", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    world.within(minutes(1), |w| recorded_machine(w, "n1") == Some("i2"));
    world.api.nodes.edit(&"n2".into(), |node| node.paused = true);
    world.run(seconds(1));
    let mut late = world.attachment("n1", "v").unwrap().clone();
    (late.node, late.node_id, late.record) = ("n2".into(), Some("i2".into()), None);
    world.api.attachments.create(world.attachment_name("n2", "v"), late);
    world.throughout(minutes(2), |w| recorded_machine(w, "n1") == Some("i2"));
    world.api.nodes.edit(&"n2".into(), |node| node.paused = false);
    world.within(minutes(2), |w| w.is_mountable("n1", "v"));
}
