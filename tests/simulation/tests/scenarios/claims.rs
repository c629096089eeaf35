//! Rule 1: what counts as one node's claim on a disk, and when that claim ends.

use super::*;

fn with_foreign_mount() -> World {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world
}

#[test]
fn a_node_that_has_other_disks_waits_for_a_holder_like_any_node() {
    let mut world = base(ec2());
    world.start_pod("q", "n2", &["w"]);
    world.run(minutes(1));
    world.start_pod("r", "n2", &["v"]);
    world.throughout(minutes(1), |w| w.attachment("n2", "v").is_none());
}

#[test]
fn an_attachment_claims_its_disk_though_every_attach_fails() {
    let mut world = cluster(ec2());
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(5));
    world.start_pod("q", "n2", &["v"]);
    world.throughout(minutes(1), |w| w.attachment("n2", "v").is_none());
}

#[test]
fn a_mounted_iscsi_volume_stays_claimed_when_its_node_is_deleted() {
    let mut world = cluster(ec2());
    world.add_volume("x", iscsi_volume("target"));
    mount(&mut world, "p", "x");
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    world.start_pod("p", "n2", &["x"]);
    world.throughout(minutes(5), |w| !w.is_listed("n2", "x"));
}

#[test]
fn an_entry_that_waits_for_its_unmount_keeps_a_second_attachment_unlisted() {
    let mut world = with_foreign_mount();
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.run(seconds(5));
    world.start_pod("q", "n2", &["x"]);
    create_attachment_late(&mut world, "n2", "x");
    world.throughout(minutes(2), |w| !w.is_listed("n2", "x"));
    world.set_unmounts_stuck("i1", false);
    world.within(seconds(30), |w| w.is_mountable("n2", "x"));
}

#[test]
fn a_mounted_volume_gets_its_attachment_back_though_another_node_has_one() {
    let mut world = with_foreign_mount();
    world.start_pod("q", "n2", &["x"]);
    create_attachment_late(&mut world, "n2", "x");
    world.run(seconds(10));
    world.restart(seconds(1));
    world.api.attachments.remove(&world.attachment_name("n1", "x"));
    world.within(seconds(20), |w| w.is_mountable("n1", "x"));
}

#[test]
fn a_volume_that_shares_nothing_follows_a_holder_that_would_share() {
    let mut world = cluster(unverified(ec2()));
    let shared = Volume { multi_attach: true, ..cloud_volume("x") };
    world.start_pod_with("p", "n1", vec![inline(shared)]);
    world.run(minutes(2));
    world.start_pod_with("q", "n2", vec![inline(cloud_volume("X"))]);
    world.throughout(minutes(1), |w| !w.holds("i2", "x"));
    world.delete_pod("p");
    world.within(seconds(20), |w| w.holds("i2", "x"));
}

#[test]
fn a_forced_disk_is_taken_from_a_machine_that_the_cloud_cannot_reach() {
    let (mut world, mut volume) = (cluster(ec2()), cloud_volume("x"));
    allow_take_over(&mut volume);
    world.add_volume("x", volume);
    mount(&mut world, "p", "x");
    world.set_partitioned("i1", true);
    world.set_zone_down("i1", true);
    world.api.pvs.edit(&"x".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.start_pod("p", "n2", &["x"]);
    world.within(minutes(2), |w| w.is_mountable("n2", "x"));
    assert_eq!(world.attaches()[0].take_from, ["i1".into()]);
}

#[test]
fn a_device_name_stays_taken_while_an_attachment_still_says_attached() {
    let mut world = base(Setup { flavor: Flavor::Fixed, ..ec2() });
    world.add_disk("other-v");
    world.start_pod("q", "n1", &["other-v"]);
    world.delete_pod("p");
    world.within(seconds(15), |w| !w.detaches().is_empty());
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = true);
    world.throughout(minutes(3), |w| w.attaches().is_empty());
    assert!(!world.holds("i1", "v"));
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = false);
    world.within(seconds(20), |w| w.is_mountable("n1", "other-v"));
}

#[test]
fn an_entry_without_an_attachment_says_that_it_waits_for_the_attacher() {
    let mut world = cluster(Setup { stock_attacher: true, ..ec2() });
    world.api.nodes.edit(&"n1".into(), |node| {
        node.attached.insert(cloud_volume("v").name, "".into());
    });
    world.run(minutes(1));
    assert_eq!(world.wait("n1", "v"), Some(Wait::ExternalAttacher));
}

#[test]
fn nothing_is_left_of_a_volume_and_a_node_that_are_gone() {
    for setup in [ec2(), Setup { stock_attacher: true, ..ec2() }, in_mode(Mode::Attacher)] {
        let mut world = base(setup);
        world.delete_pod("p");
        world.run(minutes(2));
        assert!(world.summary().waits.is_empty());
        world.delete_node("n1");
        world.retire_stock_attacher();
        world.run(minutes(1));
        world.forget_actions();
        world.run(minutes(1));
        let sweep = CloudRequest::Verify { scope: Scope::Sweep, machines: vec!["i2".into()] };
        assert!(world.calls().count() > 0 && world.calls().all(|it| *it == sweep));
    }
}

#[test]
fn a_pause_does_not_reach_another_disk_of_the_same_name() {
    let mut world = base(Setup { flavor: Flavor::Fixed, ..ec2() });
    world.add_disk("other-v");
    world.api.pvs.edit(&"other-v".into(), |pv| pv.paused = true);
    world.delete_pod("p");
    world.within(seconds(20), |w| !w.holds("i1", "v"));
}

#[test]
fn a_node_that_only_waits_does_not_keep_another_drivers_volume_unlisted() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("p", "n1", &["x"]);
    world.run(seconds(1));
    world.start_pod("q", "n2", &["x"]);
    world.run(seconds(1));
    world.set_foreign_attacher_down(false);
    world.within(seconds(5), |w| w.is_mountable("n1", "x"));
}
