//! A disk with two names passes from one to the other without leaving its machine.

use super::*;

/// `v` is mounted by pod `p`, and `V` is the same disk.
fn with_alias(setup: Setup) -> World {
    let mut world = base(setup);
    world.add_disk("V");
    world.run(seconds(1));
    world
}

#[test]
fn an_alias_gets_the_disk_that_is_on_its_node_though_another_node_has_an_attachment() {
    let mut world = with_alias(ec2());
    world.start_pod("q", "n2", &["v"]);
    create_attachment_late(&mut world, "n2", "v");
    world.run(seconds(10));
    world.start_pod("r", "n1", &["V"]);
    world.within(seconds(20), |w| w.is_mountable("n1", "V"));
}

#[test]
fn a_disk_stays_for_an_alias_that_can_get_no_attachment_yet() {
    let mut world = with_alias(ec2());
    world.api.pvs.edit(&"V".into(), |pv| pv.deleting = true);
    world.run(seconds(1));
    world.start_pod("p", "n1", &["V"]);
    world.throughout(minutes(5), |w| w.detaches().is_empty());
    assert!(matches!(world.wait("n1", "v"), Some(Wait::PossiblyWanted(_))));
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
}

#[test]
fn a_disk_is_handed_to_an_alias_whose_attach_the_cloud_refuses() {
    let mut world = with_alias(ec2());
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("p", "n1", &["V"]);
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
    assert!(world.detaches().is_empty());
}

#[test]
fn a_handover_does_not_disturb_an_alias_that_has_the_disk() {
    let mut world = with_alias(ec2());
    mount(&mut world, "q", "V");
    world.delete_pod("p");
    world.throughout(minutes(1), |w| w.is_mountable("n1", "V") && w.batches().count() == 0);
    assert!(world.attachment("n1", "v").is_none());
}

#[test]
fn the_attacher_hands_a_disk_to_an_alias_that_only_kubelet_still_reports() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("q", "n1", &["V"]);
    world.run(seconds(20));
    world.set_partitioned("i1", true);
    world.delete_pod("q");
    world.run(seconds(5));
    world.api.nodes.edit(&"n1".into(), |node| node.in_use = [cloud_volume("V").name].into());
    world.delete_pod("p");
    world.within(seconds(10), |w| w.attachment("n1", "v").is_none());
    assert!(world.detaches().is_empty());
}

#[test]
fn an_alias_that_the_controller_never_listed_keeps_no_disk() {
    let mut world = with_alias(ec2());
    world.restart(seconds(20));
    world.delete_pod("p");
    world.within(seconds(15), |w| w.node("n1").in_use.is_empty());
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use = [cloud_volume("V").name].into());
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_handover_on_a_stopped_machine_waits_for_a_power_read_after_the_deletion() {
    let mut world = with_alias(ec2());
    mount(&mut world, "q", "V");
    world.set_power("i1", Power::Stopped);
    world.delete_pod("p");
    let deletes = |it: &AttachmentRequest| matches!(it, AttachmentRequest::Delete { .. });
    world.within(seconds(5), |w| has_requested(w, deletes));
    world.set_rate(Fault::FailedRead, 1.0);
    world.throughout(minutes(1), |w| w.attachment("n1", "v").is_some());
    world.set_rate(Fault::FailedRead, 0.0);
    world.within(seconds(40), |w| w.attachment("n1", "v").is_none());
    assert!(world.detaches().is_empty());
}

#[test]
fn another_attacher_is_not_given_two_names_of_a_shared_disk_for_one_node() {
    let mut world = cluster(Setup { stock_attacher: true, ..ec2() });
    for name in ["x", "X"] {
        world.add_volume(name, Volume { multi_attach: true, ..cloud_volume(name) });
    }
    mount(&mut world, "p", "x");
    world.start_pod("q", "n1", &["X"]);
    world.throughout(minutes(1), |w| w.attachment("n1", "X").is_none());
}

#[test]
fn a_forgotten_attachment_is_in_the_way_of_no_alias_on_its_own_node() {
    let mut world = cluster(in_mode(Mode::Attacher));
    world.add_disk("V");
    world.set_rate(Fault::ForgottenAttachment, 1.0);
    world.set_duration(Direction::Attach, seconds(20));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(2), |w| w.holds("i1", "v"));
    world.start_pod("p", "n1", &["V"]);
    world.throughout(minutes(5), |w| is_kept(w, "n1", "v"));
    assert!(world.is_mountable("n1", "V"));
}

#[test]
fn a_disk_stays_for_an_alias_on_its_node_whose_machine_is_not_known() {
    let mut world = with_alias(azure());
    mount(&mut world, "q", "V");
    world.restart(seconds(1));
    world.api.attachments.edit(&world.attachment_name("n1", "V"), |it| it.record = None);
    world.api.nodes.edit(&"n1".into(), |node| node.provider_id = None);
    world.delete_pod("p");
    world.throughout(minutes(3), |w| w.detaches().is_empty());
    assert!(world.attachment("n1", "v").is_none());
}

#[test]
fn a_shared_disk_is_handed_to_the_new_name_of_its_node() {
    let mut world = cluster(ec2());
    world.add_volume("x", Volume { multi_attach: true, ..cloud_volume("x") });
    mount(&mut world, "p", "x");
    world.delete_node("n1");
    world.add_node("renamed", "i1");
    world.start_pod("p", "renamed", &["x"]);
    world.within(seconds(20), |w| w.is_mountable("renamed", "x"));
    world.api.pvs.edit(&"x".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.within(seconds(20), |w| w.attachment("n1", "x").is_none());
    assert!(world.detaches().is_empty());
}

#[test]
fn two_names_of_one_disk_do_not_compete_for_its_device_name() {
    let mut world = cluster(Setup { flavor: Flavor::Fixed, ..ec2() });
    world.add_disk("open-v");
    world.start_pod("p", "n1", &["v", "open-v"]);
    let has_error =
        |w: &World| w.api.attachments.iter().any(|it| it.1.status.attach_error.is_some());
    world.throughout(seconds(20), |w| !has_error(w));
    assert!(world.is_mountable("n1", "v") && world.is_mountable("n1", "open-v"));
}

#[test]
fn an_alias_waits_for_a_lost_detach_of_its_disk() {
    let mut world = with_alias(ec2());
    world.set_rate(Fault::LostCall, 1.0);
    world.delete_pod("p");
    world.within(seconds(20), |w| matches!(w.wait("n1", "v"), Some(Wait::OutcomeUnknown(_))));
    world.set_rate(Fault::LostCall, 0.0);
    world.start_pod("q", "n1", &["V"]);
    world.throughout(seconds(29), |w| w.attaches().is_empty());
    world.within(minutes(1), |w| w.is_mountable("n1", "V"));
}

#[test]
fn a_disk_is_not_handed_to_an_alias_that_nothing_uses() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.set_rate(Fault::ForgottenAttachment, 1.0);
    world.start_pod("q", "n1", &["V"]);
    world.run(seconds(20));
    world.delete_pod("q");
    world.run(seconds(20));
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.detaches().is_empty());
    assert!(is_kept(&world, "n1", "V"));
}

#[test]
fn a_disk_that_was_left_attached_is_not_published_while_its_alias_detaches_it() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    mount(&mut world, "q", "V");
    world.delete_pod("p");
    world.api.attachments.remove(&world.attachment_name("n1", "v"));
    world.within(seconds(31), |w| w.verifications(Scope::Sweep) > 0);
    world.run(seconds(1));
    world.set_duration(Direction::Detach, seconds(20));
    world.delete_pod("q");
    world.within(seconds(20), |w| !w.detaches().is_empty());
    world.start_pod("p", "n1", &["v"]);
    world.throughout(seconds(19), |w| w.published("n1", "v").is_none());
    world.within(minutes(1), |w| w.is_mountable("n1", "v"));
}

#[test]
fn a_disk_does_not_stay_for_an_alias_that_the_stock_controller_gave_to_another_node() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    world.start_pod("q", "n2", &["V"]);
    world.run(seconds(5));
    world.start_pod("r", "n1", &["V"]);
    world.delete_pod("p");
    world.within(minutes(6), |w| w.is_mountable("n2", "V"));
}

#[test]
fn two_names_that_lost_their_attachments_and_their_machine_get_the_disk_together() {
    let mut world = with_alias(ec2());
    mount(&mut world, "q", "V");
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear());
    world.destroy("i1");
    world.run(minutes(2));
    for volume in ["v", "V"] {
        world.api.delete_attachment(&world.attachment_name("n1", volume));
    }
    world.within(minutes(2), |w| w.api.attachments.iter().count() == 0);
    world.add_node("n1", "i3");
    world.within(minutes(1), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "V"));
}

#[test]
fn a_disk_stays_for_an_alias_that_a_deleted_node_last_reported_in_use() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    world.start_pod("q", "n2", &["V"]);
    world.run(seconds(5));
    world.start_pod("r", "n1", &["V"]);
    world.run(minutes(5));
    world.delete_pod("p");
    world.within(seconds(15), |w| !w.node("n1").in_use.contains(&cloud_volume("v").name));
    world.delete_node("n1");
    world.run(seconds(1));
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.throughout(seconds(40), |w| w.detaches().is_empty());
}

#[test]
fn a_dangling_disk_is_not_handed_to_a_pod_that_has_no_attachment_to_record_it() {
    let mut world = cluster(with(|policy| policy.recover_dangling = true));
    world.attach_by_hand("i2", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    let names_holder = |w: &World| {
        let record = w.attachment("n1", "v").and_then(|it| it.record.as_ref());
        record.is_some_and(|it| it.machine.as_str() == "i2")
    };
    world.within(seconds(20), names_holder);
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("q", "n2", &["v"]);
    world.throughout(minutes(2), names_holder);
}

#[test]
fn a_disk_is_detached_when_both_of_its_names_are_forced_off_at_once() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    mount(&mut world, "q", "V");
    world.set_partitioned("i1", true);
    ["p", "q"].into_iter().for_each(|pod| world.delete_pod(pod));
    world.stall_attachment_watch(seconds(2));
    world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = true);
    world.within(seconds(10), |w| !w.holds("i1", "v") && w.api.attachments.iter().count() == 0);
}

#[test]
fn a_disk_is_not_handed_to_an_alias_whose_attachment_has_no_finalizer() {
    let mut world = with_alias(in_mode(Mode::Attacher));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("q", "n1", &["V"]);
    world.run(seconds(20));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.api.attachments.edit(&world.attachment_name("n1", "V"), |it| it.finalizer = false);
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = true);
    let releases = |it: &AttachmentRequest| matches!(it, AttachmentRequest::RemoveFinalizer { .. });
    world.throughout(minutes(1), |w| !has_requested(w, releases));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.within(minutes(1), |w| w.attachment("n1", "v").is_none());
    assert!(world.detaches().is_empty());
}
