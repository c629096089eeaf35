//! Volumes other than one disk behind one claim.

use super::*;

#[test]
fn two_pvs_with_one_handle_are_one_volume() {
    let mut world = base(ec2());
    world.add_volume("twin", cloud_volume("v"));
    mount(&mut world, "q", "twin");
    world.delete_pod("p");
    world.throughout(minutes(2), |w| w.changes().is_empty());
    assert_eq!(world.api.attachments.iter().count(), 1);
}

#[test]
fn two_aliases_of_one_disk_exclude_each_other_and_keep_their_names() {
    let mut world = base(azure());
    world.add_volume("respelt", cloud_volume("V"));
    world.start_pod("q", "n2", &["respelt"]);
    world.throughout(minutes(2), |w| w.changes().is_empty());
    world.delete_pod("p");
    world.within(seconds(16), |w| w.is_mountable("n2", "respelt"));
    world.run(seconds(1));
    world.forget_actions();
    world.throughout(minutes(5), |w| w.changes().is_empty());
}

#[test]
fn a_shared_disk_goes_to_several_nodes_and_leaves_each_alone() {
    let mut world = cluster(ec2());
    world.add_volume("x", Volume { multi_attach: true, ..cloud_volume("x") });
    mount(&mut world, "p", "x");
    world.start_pod("q", "n2", &["x"]);
    world.within(seconds(3), |w| w.is_mountable("n2", "x"));
    world.delete_pod("p");
    world.within(seconds(14), |w| !w.holds("i1", "x"));
    assert!(world.is_mountable("n2", "x"));
}

#[test]
fn iscsi_is_only_listed_and_on_one_node_at_a_time() {
    let mut world = cluster(ec2());
    world.add_volume("x", iscsi_volume("target"));
    mount(&mut world, "p", "x");
    world.start_pod("q", "n2", &["x"]);
    world.restart(seconds(0));
    world.throughout(minutes(2), |w| !w.is_listed("n2", "x"));
    world.delete_pod("p");
    world.within(seconds(11), |w| w.is_listed("n2", "x") && !w.is_listed("n1", "x"));
    assert!(world.changes().iter().all(|it| matches!(it, Action::Node(..))));
}

#[test]
fn another_drivers_volume_is_listed_once_its_attacher_has_finished() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("p", "n1", &["x"]);
    world.throughout(minutes(1), |w| !w.is_listed("n1", "x"));
    assert_eq!(world.wait("n1", "x"), Some(Wait::ExternalAttacher));
    world.set_foreign_attacher_down(false);
    world.within(seconds(2), |w| w.is_mountable("n1", "x"));
}

#[test]
fn a_node_made_again_must_report_before_another_drivers_volume_goes() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.delete_node("n1");
    world.register("i1");
    world.throughout(minutes(10), |w| w.attachment("n1", "x").is_some());
}

#[test]
fn a_driver_that_needs_no_attach_gets_none() {
    let mut world = cluster(ec2());
    world.api.drivers.create(FOREIGN_DRIVER.into(), CsiDriver { attach_required: false });
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.run(seconds(1));
    world.start_pod("p", "n1", &["x"]);
    world.throughout(minutes(2), |w| w.changes().is_empty());
    world.api.drivers.remove(&FOREIGN_DRIVER.into());
    world.within(seconds(2), |w| w.is_mountable("n1", "x"));
}

#[test]
fn an_ephemeral_claim_counts_only_for_the_pod_that_owns_it() {
    let mut world = cluster(ec2());
    world.start_pod_with("p", "n1", vec![PodVolume::OwnedClaim(claim_name("v"))]);
    world.throughout(minutes(1), |w| w.changes().is_empty());
    let owner = world.api.pods.revision(&claim_name("p")).map(|it| it.uid.clone());
    world.api.claims.edit(&claim_name("v"), |claim| claim.controller = owner);
    world.within(seconds(3), |w| w.is_mountable("n1", "v"));
}

#[test]
fn an_unmanaged_or_unreadable_node_is_left_alone() {
    let causes: [fn(&mut Api); 2] = [
        |api| api.nodes.edit(&"n1".into(), |node| node.managed = false),
        |api| api.nodes.set_garbled(&"n1".into(), true),
    ];
    for cause in causes {
        let mut world = base(ec2());
        cause(&mut world.api);
        world.run(seconds(1));
        world.start_pod("p", "n1", &["w"]);
        world.throughout(minutes(10), |w| w.changes().is_empty());
    }
}

#[test]
fn a_second_pv_or_claim_that_is_unreadable_keeps_the_disk_that_it_may_name() {
    let causes: [fn(&mut Api); 2] = [
        |api| api.pvs.set_garbled(&"twin".into(), true),
        |api| api.claims.set_garbled(&claim_name("twin"), true),
    ];
    for cause in causes {
        let mut world = base(ec2());
        world.add_volume("twin", cloud_volume("v"));
        mount(&mut world, "p", "twin");
        world.set_power("i1", Power::Stopped);
        cause(&mut world.api);
        world.restart(seconds(0));
        world.throughout(minutes(5), |w| {
            w.attachment("n1", "v").is_some_and(|it| it.deleted.is_none())
        });
    }
}

#[test]
fn a_listed_volume_whose_pv_is_unreadable_stays_listed_before_it_is_in_use() {
    for claim_is_unreadable in [false, true] {
        let mut world = cluster(ec2());
        world.add_volume("x", iscsi_volume("target"));
        world.set_partitioned("i1", true);
        world.start_pod("p", "n1", &["x"]);
        world.within(seconds(10), |w| w.is_listed("n1", "x"));
        world.api.pvs.set_garbled(&"x".into(), true);
        world.api.claims.set_garbled(&claim_name("x"), claim_is_unreadable);
        world.restart(seconds(0));
        world.throughout(minutes(5), |w| w.is_listed("n1", "x"));
    }
}

#[test]
fn another_drivers_unfinished_attachment_goes_with_its_pod() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("p", "n1", &["x"]);
    world.within(seconds(1), |w| w.attachment("n1", "x").is_some());
    world.delete_pod("p");
    world.within(seconds(11), |w| w.attachment("n1", "x").is_none());
}

#[test]
fn another_drivers_detach_error_is_passed_on() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.set_foreign_attacher_down(true);
    world.delete_pod("p");
    world.within(seconds(11), |w| !is_kept(w, "n1", "x"));
    let error = StatusError { message: "busy".into(), time: world.now(), node_full: false };
    let name = world.attachment_name("n1", "x");
    world.api.attachments.edit(&name, |it| it.status.detach_error = Some(error));
    let failed = Some(Wait::ExternalAttacherFailed(Failure::new("busy")));
    world.within(seconds(1), |w| w.wait("n1", "x") == failed);
}

#[test]
fn a_disk_goes_to_two_nodes_only_where_its_driver_would_share_it() {
    for mode in [Mode::Controller, Mode::Attacher] {
        for block in [true, false] {
            let mut world = cluster(in_mode(mode));
            world.add_volume("x", many_node_volume("x", block));
            mount(&mut world, "p", "x");
            world.start_pod("q", "n2", &["x"]);
            world.run(minutes(1));
            assert_eq!(world.holds("i2", "x"), block);
            assert_eq!(world.wait("n2", "x"), (!block).then(|| Wait::HeldByNode("n1".into())));
        }
    }
}
