//! A warning about a mount starts and ends with that mount.

use super::*;

fn is_warned(world: &World) -> bool {
    world.summary().pods_needing_restart > 0
}

/// The disk under the mount of pod `p` went away, and is attached again.
fn repaired(setup: Setup) -> World {
    let mut world = base(setup);
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| is_warned(w) && w.is_mountable("n1", "v"));
    world.run(seconds(5));
    world
}

#[test]
fn a_pod_that_inherits_a_dead_mount_is_warned_also_after_a_restart() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = repaired(in_mode(mode));
        world.forget_actions();
        world.start_pod("replacement", "n1", &["v"]);
        world.delete_pod("p");
        world.throughout(minutes(31), |w| is_warned(w) && !w.can_write("i1", "v"));
        let told = world.events("PodRestartNeeded").into_iter().filter(|notice| {
            matches!(&notice.subject, Subject::Pod(pod) if pod.name == claim_name("replacement"))
        });
        assert_eq!(told.count(), 2, "at once, and before the event expires");
        world.restart(seconds(0));
        world.run(minutes(1));
        assert!(is_warned(&world));
    }
}

#[test]
fn the_events_commands_give_a_new_mount_and_end_the_warning() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = repaired(in_mode(mode));
        let commands = format!(
            ": kubectl cordon n1 && kubectl delete pod p -n db && kubectl wait --for=delete \
             volumeattachment/{} --timeout=10m && kubectl uncordon n1",
            world.attachment_name("n1", "v")
        );
        assert!(world.message(world.events("PodRestartNeeded")[0]).ends_with(&commands));
        world.delete_pod("p");
        world.within(minutes(10), |w| w.attachment("n1", "v").is_none());
        world.start_pod("p", "n1", &["v"]);
        world.throughout(minutes(1), |w| !is_warned(w));
        assert!(world.can_write("i1", "v"));
    }
}

#[test]
fn a_new_mount_that_volumes_in_use_never_showed_is_no_evidence() {
    let mut world = repaired(ec2());
    world.delete_pod("p");
    world.within(seconds(1), |w| !w.is_mounted("i1", "v"));
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(1), |w| !w.node("n1").in_use.is_empty());
    assert!(world.can_write("i1", "v") && is_warned(&world));
}

#[test]
fn a_boot_ends_the_warning_also_while_berth_is_down() {
    for downtime in [0, 60] {
        let mut world = repaired(ec2());
        world.restart(seconds(downtime));
        world.set_power("i1", Power::Stopped);
        world.set_power("i1", Power::Running);
        world.run(minutes(2));
        assert!(world.can_write("i1", "v") && !is_warned(&world));
        assert!(
            world.attachment("n1", "v").unwrap().record.as_ref().unwrap().restart_pods.is_empty()
        );
    }
}

#[test]
fn a_machine_made_again_leaves_no_warning_whether_a_sweep_or_its_boot_shows_that_first() {
    for (sync_period, down) in [(seconds(30), minutes(1)), (minutes(60), seconds(5))] {
        let mut world = base(with(|policy| policy.sync_period = Some(sync_period)));
        world.set_power("i1", Power::Stopped);
        world.detach_by_hand("i1", "v");
        world.run(down);
        world.set_power("i1", Power::Running);
        world.run(minutes(1));
        assert!(world.can_write("i1", "v") && !is_warned(&world));
    }
}

#[test]
fn a_new_leader_gives_no_warning_for_a_disk_that_is_on_its_way_to_a_new_machine() {
    let made_again = |world: &mut World| {
        world.set_power("i1", Power::Stopped);
        world.detach_by_hand("i1", "v");
        world.set_power("i1", Power::Running);
        "i1"
    };
    let replaced = |world: &mut World| {
        world.destroy("i1");
        world.add_node("n1", "i3");
        "i3"
    };
    for renew in [made_again, replaced] {
        let mut world = base(ec2());
        world.set_duration(Direction::Attach, seconds(40));
        let machine = renew(&mut world);
        world.within(minutes(2), |w| !w.attaches().is_empty());
        world.run(seconds(15));
        world.restart(seconds(0));
        world.run(minutes(5));
        assert!(world.can_write(machine, "v") && !is_warned(&world), "{machine}");
    }
}

#[test]
fn a_disk_that_goes_away_after_a_boot_is_warned_of() {
    let mut world = base(azure());
    world.set_power("i1", Power::Stopped);
    world.set_power("i1", Power::Running);
    world.run(seconds(20));
    world.attach_by_hand("i1", "v", "7");
    world.within(minutes(1), is_warned);
    world.run(seconds(1));
    world.restart(seconds(0));
    world.run(minutes(1));
    assert!(is_warned(&world));
}

#[test]
fn a_pod_that_returns_to_a_mount_whose_disk_was_forced_off_is_warned() {
    let mut world = base(ec2());
    world.set_unmounts_stuck("i1", true);
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.delete_pod("p");
    world.within(minutes(1), |w| w.attachment("n1", "v").is_none());
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(1));
    assert!(!world.can_write("i1", "v") && is_warned(&world));
}

#[test]
fn a_boot_during_a_forced_detach_leaves_no_warning() {
    let mut world = base(ec2());
    world.set_unmounts_stuck("i1", true);
    world.set_duration(Direction::Detach, seconds(40));
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.delete_pod("p");
    world.within(seconds(5), |w| !w.detaches().is_empty());
    world.set_power("i1", Power::Stopped);
    world.set_power("i1", Power::Running);
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(3), |w| !is_warned(w));
    assert!(world.can_write("i1", "v"));
}

#[test]
fn a_warning_that_names_only_pods_is_kept() {
    let mut world = base(ec2());
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| {
        it.record.iter_mut().for_each(|record| record.restart_pods = ["earlier".into()].into());
    });
    world.restart(seconds(0));
    world.run(minutes(1));
    assert!(is_warned(&world));
}

#[test]
fn commands_that_do_not_fit_an_event_are_left_to_explain() {
    let mut world = repaired(ec2());
    world.forget_actions();
    (0..30).for_each(|n| world.start_pod(&format!("reader-{n}"), "n1", &["v"]));
    world.run(seconds(1));
    let message = world.message(world.events("PodRestartNeeded")[0]);
    assert!(message.ends_with("berth explain pod/p -n db"), "{message}");
}

#[test]
fn a_forced_detach_that_ends_only_after_the_unmount_leaves_no_warning() {
    let mut world = base(ec2());
    world.set_unmounts_stuck("i1", true);
    world.set_zone_down("i1", true);
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.delete_pod("p");
    world.run(seconds(5));
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = None);
    world.set_unmounts_stuck("i1", false);
    world.run(minutes(3));
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(15));
    world.set_zone_down("i1", false);
    world.throughout(minutes(4), |w| !is_warned(w));
    assert!(world.can_write("i1", "v"));
}

#[test]
fn a_stored_warning_ends_if_the_volume_left_the_node_while_no_berth_ran() {
    let mut world = base(in_mode(Mode::Attacher));
    world.detach_by_hand("i1", "v");
    world.within(minutes(2), is_warned);
    world.run(seconds(10));
    world.restart(minutes(1));
    world.delete_pod("p");
    world.within(minutes(3), |w| w.attachment("n1", "v").is_none());
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(2), |w| !is_warned(w));
}

#[test]
fn a_stored_warning_ends_with_its_mount_though_the_record_names_another_machine() {
    let mut world = base(in_mode(Mode::Attacher));
    world.detach_by_hand("i1", "v");
    world.within(minutes(2), is_warned);
    world.run(seconds(10));
    world.restart(minutes(1));
    world.attach_by_hand("i2", "v", "/dev/xvdaa");
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| {
        it.record.iter_mut().for_each(|record| record.machine = "i2".into());
    });
    world.set_zone_down("i2", true);
    world.delete_pod("p");
    world.run(minutes(2));
    assert!(world.attachment("n1", "v").is_some_and(|it| it.deleted.is_some()));
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(1), |w| !is_warned(w));
}
