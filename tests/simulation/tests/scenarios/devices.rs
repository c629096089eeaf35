//! Rules 3 and 4: which device a VolumeAttachment shows when the cloud has changed under it.

use super::*;

#[test]
fn a_disk_in_motion_keeps_its_device_until_another_sits_there() {
    let mut world = base(azure());
    world.attach_by_hand("i1", "elsewhere", "5");
    world.strand_by_hand("i1", "v", "7");
    world.throughout(minutes(2), |w| w.changes().is_empty());
    world.attach_by_hand("i1", "w", "0");
    world.within(seconds(31), |w| w.published("n1", "v").is_none());
}

#[test]
fn a_disk_found_at_anothers_device_has_that_one_looked_for() {
    let mut world = base(unverified(azure()));
    world.attach_by_hand("i1", "v", "7");
    world.attach_by_hand("i1", "w", "0");
    world.start_pod("q", "n1", &["w"]);
    world.within(seconds(2), |w| w.is_mountable("n1", "v") && w.is_mountable("n1", "w"));
}

#[test]
fn disks_that_were_lost_together_each_get_their_old_lun() {
    let mut world = cluster(azure());
    let disks = ["a", "b", "c"];
    for disk in disks {
        world.add_disk(disk);
        mount(&mut world, disk, disk);
    }
    disks.iter().for_each(|disk| world.detach_by_hand("i1", disk));
    world.within(seconds(40), |w| disks.iter().all(|disk| w.is_mountable("n1", disk)));
    assert_eq!(disks.map(|it| world.published("n1", it)), [Some("0"), Some("1"), Some("2")]);
}

#[test]
fn a_node_made_again_lists_only_disks_that_the_cloud_confirms() {
    let mut world = base(unverified(azure()));
    world.detach_by_hand("i1", "v");
    world.api.nodes.remove(&"n1".into());
    world.register("i1");
    world.throughout(seconds(10), |w| !w.is_listed("n1", "v") || w.device("i1", "v").is_some());
    assert!(world.is_mountable("n1", "v"));
}

#[test]
fn a_deleted_disk_or_machine_is_withdrawn_and_named_as_the_cause() {
    let causes: [(fn(&mut World), _); 2] = [
        (|w| w.delete_disk_by_hand("i1", "v"), Wait::VolumeGone),
        (|w| w.destroy("i1"), Wait::MachineGone),
    ];
    for (cause, wait) in causes {
        let mut world = base(azure());
        cause(&mut world);
        world.within(seconds(35), |w| w.wait("n1", "v").as_ref() == Some(&wait));
        assert!(!world.is_listed("n1", "v"));
    }
}

#[test]
fn a_device_that_another_disk_has_is_cleared_though_no_read_works() {
    let mut world = base(azure());
    world.set_rate(Fault::FailedRead, 1.0);
    world.restart(seconds(0));
    world.attach_by_hand("i1", "v", "7");
    world.attach_by_hand("i1", "w", "0");
    world.start_pod("q", "n1", &["w"]);
    world.within(seconds(2), |w| w.is_mountable("n1", "w") && w.published("n1", "v") != Some("0"));
}

#[test]
fn the_controller_says_that_a_lost_disk_is_not_attached() {
    let mut world = base(azure());
    world.detach_by_hand("i1", "v");
    world.within(seconds(31), |w| !w.attaches().is_empty());
    assert!(!world.attachment("n1", "v").unwrap().status.attached);
}

#[test]
fn a_wrong_device_is_cleared_while_the_right_one_cannot_be_published() {
    let mut world = base(azure());
    mount(&mut world, "q", "w");
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = true);
    world.attach_by_hand("i1", "w", "7");
    world.attach_by_hand("i1", "v", "1");
    world.within(seconds(31), |w| w.published("n1", "v").is_none());
    assert_eq!(world.published("n1", "w"), Some("1"));
}

#[test]
fn a_paused_volumes_wrong_device_holds_up_no_other_correction() {
    let mut world = base(azure());
    mount(&mut world, "q", "w");
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = true);
    world.attach_by_hand("i1", "w", "7");
    world.run(minutes(1));
    world.attach_by_hand("i1", "v", "8");
    world.within(seconds(31), |w| w.is_mountable("n1", "v"));
}

#[test]
fn a_lost_disks_lun_stays_reserved_after_it_was_cleared() {
    let mut world = base(azure());
    world.add_disk("x");
    world.set_rate(Fault::RefusedCall, 1.0);
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i1", "w", "0");
    world.within(seconds(35), |w| w.published("n1", "v").is_none());
    world.detach_by_hand("i1", "w");
    world.start_pod("q", "n1", &["x"]);
    world.forget_actions();
    world.run(seconds(1));
    let batch = world.batches().find(|it| it.disks().any(|disk| disk.as_str() == "x"));
    assert!(batch.unwrap().reserved.contains("0"));
}

#[test]
fn a_contested_device_is_published_as_soon_as_the_other_attachment_lets_go_of_it() {
    let mut world = base(Setup { flavor: Flavor::Luns, ..in_mode(Mode::Attacher) });
    mount(&mut world, "q", "w");
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = true);
    world.attach_by_hand("i1", "w", "7");
    world.attach_by_hand("i1", "v", "1");
    world.within(seconds(31), |w| w.published("n1", "v").is_none());
    world.run(seconds(5));
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = false);
    world.within(seconds(1), |w| w.published("n1", "v") == Some("1"));
}
