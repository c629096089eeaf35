//! A CSI driver in place of a cloud: it reads no power, and its errors and lists prove little.

use super::*;

fn csi(mode: Mode) -> Setup {
    Setup { flavor: Flavor::Csi { lists: true }, ..in_mode(mode) }
}

fn drop_in() -> Setup {
    Setup { is_drop_in: true, ..csi(Mode::Attacher) }
}

fn every_way() -> [Setup; 3] {
    [csi(Mode::Controller), csi(Mode::Attacher), drop_in()]
}

#[test]
fn a_volume_moves_and_is_published_with_the_drivers_context() {
    for setup in every_way() {
        let mut world = base(setup);
        move_pod(&mut world);
        world.within(seconds(30), |w| w.is_mountable("n2", "v"));
        assert_eq!((world.published("n2", "v"), world.holds("i1", "v")), (Some("v"), false));
    }
}

#[test]
fn a_volume_that_is_listed_without_its_node_is_published_again_and_no_pod_is_warned() {
    for setup in every_way() {
        let mut world = base(setup);
        world.detach_by_hand("i1", "v");
        world.within(seconds(35), |w| w.is_mountable("n1", "v"));
        world.restart(seconds(1));
        world.throughout(minutes(2), |w| w.summary().pods_needing_restart == 0);
    }
}

#[test]
fn a_wrong_list_causes_three_publishes_an_hour_and_never_takes_the_volume_from_kubelet() {
    for setup in every_way() {
        let mut world = base(setup);
        world.list_on_no_node("v");
        world.throughout(minutes(50), |w| w.is_listed("n1", "v") && w.detaches().is_empty());
        assert_eq!((world.attaches().len(), world.wait("n1", "v")), (3, Some(Wait::RepairLimit)));
        assert!(world.is_mountable("n1", "v"));
    }
}

#[test]
fn a_driver_that_cannot_list_is_never_asked_to_and_a_restart_causes_no_call() {
    let mut world = base(Setup { flavor: Flavor::Csi { lists: false }, ..ec2() });
    world.restart(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    world.run(minutes(5));
    assert!(world.is_mountable("n1", "v"));
    assert!(!world.actions().iter().any(|it| matches!(it, Action::Cloud(..))));
}

#[test]
fn every_publish_is_followed_by_an_unpublish_whatever_its_error() {
    for setup in every_way() {
        let mut world = cluster(setup);
        world.set_capacity(0);
        world.start_pod("p", "n1", &["v"]);
        world.within(seconds(5), |w| w.wait("n1", "v") == Some(Wait::NodeFull));
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        world.delete_pod("p");
        world.within(seconds(30), |w| w.attachment("n1", "v").is_none());
        assert_eq!(world.detaches().len(), 1);
    }
}

#[test]
fn not_found_ends_no_detach_unless_a_person_forces_it() {
    let mut world = base(csi(Mode::Controller));
    world.move_to_another_account("i1");
    world.delete_pod("p");
    world.throughout(minutes(10), |w| w.attachment("n1", "v").is_some());
    assert_eq!(world.wait("n1", "v"), Some(Wait::VolumeGone));
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.within(minutes(3), |w| w.attachment("n1", "v").is_none());
}

#[test]
fn a_stopped_machine_keeps_its_volume_until_the_stock_timeout() {
    let mut world = base(csi(Mode::Controller));
    world.set_power("i1", Power::Stopped);
    move_pod(&mut world);
    world.throughout(minutes(5), |w| w.holds("i1", "v"));
    assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::NoProvider)));
    world.within(seconds(70), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_new_node_id_takes_no_mounted_volume_away_and_the_detach_names_the_old_one() {
    for setup in every_way() {
        let mut world = base(setup);
        let ids = [(CLOUD_DRIVER.into(), "i9".into())].into();
        world.api.csi_nodes.edit(&"n1".into(), |it| it.ids = ids);
        world.throughout(minutes(2), |w| w.changes().is_empty() && w.is_listed("n1", "v"));
        world.delete_pod("p");
        world.within(seconds(30), |w| !w.holds("i1", "v"));
    }
}

#[test]
fn a_publish_that_never_succeeded_follows_the_node_to_its_new_id_after_an_unpublish() {
    for setup in every_way() {
        let mut world = cluster(setup);
        world.destroy("i1");
        world.start_pod("p", "n1", &["v"]);
        world.within(seconds(5), |w| w.attaches().len() > 1);
        world.add_node("n1", "i3");
        world.within(minutes(1), |w| w.holds("i3", "v"));
        assert_eq!(world.detaches().len(), 1);
    }
}

#[test]
fn a_volume_is_kept_for_a_returning_pod_only_once_a_publish_has_shown_it_attached() {
    let mut world = base(csi(Mode::Attacher));
    world.restart(seconds(5));
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.within(seconds(40), |w| w.attachment("n1", "v").is_none_or(|it| it.deleted.is_none()));
    assert!(!world.attaches().is_empty() && world.detaches().is_empty());
}

#[test]
fn a_drop_in_attacher_reads_no_node_and_deletes_no_attachment() {
    let mut world = base(drop_in());
    world.set_power("i1", Power::Stopped);
    move_pod(&mut world);
    world.within(minutes(8), |w| w.is_mountable("n2", "v"));
    let is_forbidden = |it: &Action| {
        matches!(it, Action::Node(..) | Action::Attachment(_, AttachmentRequest::Delete { .. }))
    };
    assert!(!world.actions().iter().any(is_forbidden));
}

#[test]
fn another_machines_kubelet_does_not_vouch_for_the_unmount() {
    let mut world = base(csi(Mode::Controller));
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    move_pod(&mut world);
    world.throughout(minutes(10), |w| w.holds("i1", "v") && w.attaches().is_empty());
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.within(seconds(15), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_volume_is_published_again_under_the_node_id_that_it_has() {
    let mut world = base(csi(Mode::Attacher));
    let ids = [(CLOUD_DRIVER.into(), "i9".into())].into();
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids = ids);
    world.detach_by_hand("i1", "v");
    world.within(seconds(40), |w| w.holds("i1", "v"));
}

#[test]
fn a_person_can_end_a_detach_that_the_driver_keeps_refusing() {
    let mut world = base(drop_in());
    world.set_rate(Fault::RefusedCall, 1.0);
    world.delete_pod("p");
    world.throughout(minutes(5), |w| w.attachment("n1", "v").is_some());
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.within(minutes(3), |w| w.attachment("n1", "v").is_none());
}

#[test]
fn a_publish_context_that_could_not_be_written_is_asked_for_again_only_once_it_is_old() {
    for (outage, publishes) in [(5, 1), (60, 2)] {
        let mut world = cluster(Setup { flavor: Flavor::Csi { lists: false }, ..ec2() });
        world.start_pod("p", "n1", &["v"]);
        world.within(seconds(1), |w| !w.attaches().is_empty());
        world.set_rate(Fault::RefusedRequest, 1.0);
        world.run(seconds(outage));
        world.set_rate(Fault::RefusedRequest, 0.0);
        world.within(seconds(30), |w| w.is_mountable("n1", "v"));
        assert_eq!(world.attaches().len(), publishes);
    }
}

#[test]
fn a_forced_detach_is_not_given_up_while_its_outcome_is_unknown() {
    let mut world = base(drop_in());
    world.set_rate(Fault::Throttling, 1.0);
    world.delete_pod("p");
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.throughout(minutes(10), |w| w.attachment("n1", "v").is_some());
}

#[test]
fn a_drop_in_attacher_takes_no_volume_for_abandoned_because_it_sees_no_pod() {
    let mut world = base(Setup { flavor: Flavor::Names, ..drop_in() });
    world.set_power("i1", Power::Stopped);
    world.throughout(minutes(2), |w| is_kept(w, "n1", "v"));
}

#[test]
fn a_deleted_attachment_under_an_old_node_id_waits_for_the_unmount_whatever_its_status() {
    let mut world = base(csi(Mode::Attacher));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.restart(seconds(5));
    let (name, ids) = (world.attachment_name("n1", "v"), [(CLOUD_DRIVER.into(), "i9".into())]);
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids = ids.into());
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    world.api.attachments.edit(&name, |it| it.status.attached = false);
    world.api.delete_attachment(&name);
    world.throughout(minutes(3), |w| w.detaches().is_empty());
    world.set_unmounts_stuck("i1", false);
    world.within(seconds(30), |w| !w.holds("i1", "v"));
}
