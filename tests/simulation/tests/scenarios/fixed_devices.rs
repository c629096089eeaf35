//! A cloud in which a disk's name is its device, and a handle may leave its project open.

use super::*;

fn gce(mode: Mode) -> Setup {
    Setup { flavor: Flavor::Fixed, ..in_mode(mode) }
}

fn has_tried(world: &World, disk: &str) -> bool {
    world.attaches().iter().any(|it| it.disk.as_str() == disk)
}

#[test]
fn a_disk_whose_device_name_is_taken_waits_without_calls_and_follows_at_once() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(gce(mode));
        world.add_disk("other-v");
        world.start_pod("q", "n1", &["other-v"]);
        world.throughout(minutes(5), |w| w.attaches().is_empty());
        let error = world.attachment("n1", "other-v").unwrap().status.attach_error.clone();
        assert!(error.unwrap().message.contains("two disks of one name"));
        world.delete_pod("p");
        world.within(seconds(20), |w| w.is_mounted("i1", "other-v"));
    }
}

#[test]
fn a_same_named_disk_waits_for_a_lost_detach_that_names_its_device() {
    let mut world = cluster(gce(Mode::Controller));
    world.add_disk("other-v");
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    // It is never published, so no VolumeAttachment shows the device.
    world.delete_pod("p");
    world.set_rate(Fault::LostCall, 1.0);
    world.within(seconds(20), |w| matches!(w.wait("n1", "v"), Some(Wait::OutcomeUnknown(_))));
    world.set_rate(Fault::LostCall, 0.0);
    world.start_pod("q", "n1", &["other-v"]);
    world.throughout(seconds(55), |w| !has_tried(w, "other-v"));
    world.within(seconds(20), |w| w.is_mounted("i1", "other-v"));
}

#[test]
fn a_lost_disk_goes_before_a_same_named_disk_wherever_it_was_last_seen() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(gce(mode));
        world.add_disk("other-v");
        world.start_pod("q", "n1", &["other-v"]);
        world.attach_by_hand("i1", "v", "mine");
        world.run(minutes(2));
        world.detach_by_hand("i1", "v");
        world.within(minutes(1), |w| w.is_mountable("n1", "v"));
        assert!(!has_tried(&world, "other-v"));
    }
}

#[test]
fn disks_that_were_swapped_and_then_detached_get_their_own_names_back() {
    let mut world = base(gce(Mode::Controller));
    mount(&mut world, "q", "w");
    world.swap_by_hand("i1", "v", "w");
    world.run(minutes(1));
    world.detach_by_hand("i1", "v");
    world.detach_by_hand("i1", "w");
    world.within(minutes(1), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "w"));
}

#[test]
fn a_same_named_disk_attached_by_hand_is_not_published_during_a_repair() {
    let mut world = base(gce(Mode::Attacher));
    world.add_disk("other-v");
    world.start_pod("q", "n1", &["other-v"]);
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i1", "other-v", "v");
    world.throughout(minutes(3), |w| !w.is_mountable("n1", "other-v"));
    world.detach_by_hand("i1", "other-v");
    world.within(minutes(1), |w| w.is_mountable("n1", "v"));
}

#[test]
fn a_pause_on_an_open_handle_holds_the_complete_one_too() {
    let mut world = base(gce(Mode::Controller));
    world.add_disk("open-v");
    world.api.pvs.edit(&"open-v".into(), |pv| pv.paused = true);
    world.run(seconds(1));
    world.delete_pod("p");
    world.throughout(minutes(3), |w| w.is_mountable("n1", "v"));
    world.api.pvs.edit(&"open-v".into(), |pv| pv.paused = false);
    world.within(seconds(5), |w| !w.holds("i1", "v"));
}

#[test]
fn a_disk_is_shared_only_if_its_open_handle_agrees() {
    let mut world = cluster(gce(Mode::Controller));
    world.add_volume("x", Volume { multi_attach: true, ..cloud_volume("x") });
    world.add_disk("open-x");
    mount(&mut world, "p", "x");
    world.start_pod("q", "n2", &["x"]);
    world.throughout(minutes(1), |w| w.attaches().is_empty());
}

#[test]
fn an_old_power_reading_leaves_no_mounted_disk_to_an_alias() {
    let mut world = cluster(Setup { stock_attacher: true, ..gce(Mode::Controller) });
    world.add_disk("open-v");
    world.start_pod("p", "n1", &["v"]);
    world.start_pod("q", "n1", &["open-v"]);
    world.run(seconds(30));
    world.retire_stock_attacher();
    world.run(minutes(2));
    world.set_read_delay(seconds(25));
    world.set_power("i1", Power::Stopped);
    world.delete_pod("p");
    world.run(seconds(1));
    world.set_power("i1", Power::Running);
    world.within(seconds(20), |w| w.is_mounted("i1", "open-v"));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("q");
    world.throughout(minutes(5), |w| w.device("i1", "v").is_some());
    world.set_unmounts_stuck("i1", false);
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_lost_disk_that_went_to_another_node_leaves_its_device_to_a_same_named_disk() {
    let mut world = base(gce(Mode::Controller));
    world.add_disk("other-v");
    world.start_pod("q", "n1", &["other-v"]);
    world.start_pod("r", "n2", &["v"]);
    world.set_rate(Fault::RefusedCall, 1.0);
    world.detach_by_hand("i1", "v");
    world.run(minutes(2));
    world.set_rate(Fault::RefusedCall, 0.0);
    let (name, now) = (world.attachment_name("n1", "v"), world.now());
    world.api.attachments.edit(&name, |it| it.deleted = Some(now));
    world.within(minutes(3), |w| w.is_mountable("n2", "v") && w.is_mountable("n1", "other-v"));
}

#[test]
fn the_end_of_a_pause_reaches_an_inline_volume_that_is_an_alias() {
    let mut world = cluster(unverified(gce(Mode::Controller)));
    world.add_disk("open-x");
    world.start_pod_with("p", "n1", vec![inline(cloud_volume("x"))]);
    world.within(seconds(20), |w| w.holds("i1", "x"));
    world.run(minutes(2));
    world.api.pvs.edit(&"open-x".into(), |pv| pv.paused = true);
    world.run(seconds(1));
    world.delete_pod("p");
    world.throughout(minutes(3), |w| w.holds("i1", "x"));
    world.api.pvs.edit(&"open-x".into(), |pv| pv.paused = false);
    world.within(seconds(5), |w| !w.holds("i1", "x"));
}

#[test]
fn two_names_of_a_disk_both_wait_while_another_disk_has_its_device_name() {
    let mut world = cluster(gce(Mode::Controller));
    ["other-v", "open-v"].into_iter().for_each(|disk| world.add_disk(disk));
    mount(&mut world, "p", "other-v");
    world.start_pod("q", "n1", &["v", "open-v"]);
    world.throughout(minutes(2), |w| w.attaches().is_empty());
    world.delete_pod("p");
    world.within(seconds(30), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "open-v"));
}
