//! What Berth's calls to the cloud say, and when they are sent.

use super::*;

#[test]
fn a_lost_disk_does_not_ask_for_its_old_device_once_another_disk_is_there() {
    let mut world = base(azure());
    mount(&mut world, "q", "w");
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = true);
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i1", "w", "0");
    world.within(minutes(1), |w| !w.attaches().is_empty());
    assert_eq!(world.attaches()[0].former_device, None);
}

#[test]
fn a_first_attempt_goes_before_retries_though_it_was_throttled_and_has_the_lowest_priority() {
    let mut world = cluster(ec2());
    world.set_rate(Fault::Throttling, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.api.pods.edit(&claim_name("p"), |pod| pod.priority = i32::MIN);
    world.within(minutes(2), |w| w.batches().count() == 3);
    assert!(world.batches().all(|batch| batch.priority > Batch::RETRY_PRIORITY));
}

#[test]
fn a_disk_that_was_left_in_place_is_adopted_with_a_read_and_no_change() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(in_mode(mode));
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        world.within(seconds(20), |w| w.is_mountable("n1", "v"));
        assert_eq!((world.locates(), world.batches().count()), (1, 0));
    }
}

#[test]
fn no_disk_is_looked_for_while_another_attacher_has_the_lease() {
    let mut world = base(unverified(Setup { stock_attacher: true, ..ec2() }));
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    world.delete_pod("p");
    world.throughout(minutes(2), |w| w.locates() == 0);
    assert!(matches!(world.wait("n1", "v"), Some(Wait::OnFormerMachine(..))));
}

#[test]
fn no_power_is_read_for_an_unmount_that_only_the_stock_programs_wait_for() {
    for mode in [Mode::Monitor, Mode::Attacher] {
        let mut world = base(Setup { stock_attacher: true, ..in_mode(mode) });
        world.set_unmounts_stuck("i1", true);
        world.delete_pod("p");
        world.run(minutes(1));
        assert!(!world.calls().any(|it| matches!(it, CloudRequest::Power { .. })));
    }
}

#[test]
fn the_attacher_follows_the_timeout_on_a_running_machine_if_it_is_told_to() {
    let mut world = base(with(|it| (it.mode, it.force_detach_running) = (Mode::Attacher, true)));
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    world.throughout(minutes(6), |w| w.holds("i1", "v"));
    world.within(minutes(7), |w| !w.holds("i1", "v"));
}

#[test]
fn a_stopped_machine_that_a_detach_does_not_find_is_not_taken_for_gone() {
    let mut world = base(ec2());
    world.set_power("i1", Power::Stopped);
    world.delete_pod("p");
    let deletes = |it: &AttachmentRequest| matches!(it, AttachmentRequest::Delete { .. });
    world.within(seconds(5), |w| has_requested(w, deletes));
    world.find_nothing_for(minutes(1));
    world.throughout(seconds(50), |w| w.attachment("n1", "v").is_some());
    assert!(!world.detaches().is_empty());
}

#[test]
fn the_monitor_makes_no_read_of_its_own_for_an_ordinary_attach() {
    let mut world = cluster(in_mode(Mode::Monitor));
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(2), |w| w.locates() == 0);
    assert!(world.is_mounted("i1", "v"));
}

#[test]
fn a_drain_takes_one_update_of_a_machine_that_takes_one_at_a_time() {
    let mut world = base(azure());
    let others = ["a", "b", "c", "d"];
    for name in others {
        world.add_disk(name);
        mount(&mut world, name, name);
    }
    let before = world.batches().count();
    world.set_unmounts_stuck("i1", true);
    others.into_iter().chain(["p"]).for_each(|pod| world.delete_pod(pod));
    world.run(seconds(20));
    world.set_unmounts_stuck("i1", false);
    world.within(seconds(30), |w| w.batches().count() > before);
    assert_eq!(world.batches().nth(before).unwrap().detach.len(), 5);
}

#[test]
fn a_volume_that_is_stuck_holds_up_its_neighbours_attach_only_briefly() {
    let mut world = base(azure());
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.run(seconds(20));
    world.start_pod("q", "n1", &["w"]);
    world.within(millis(500), |w| !w.attaches().is_empty());
}

#[test]
fn a_batch_that_is_still_open_when_the_drivers_lease_is_lost_is_not_sent() {
    let mut world = base(azure());
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.run(seconds(20));
    world.start_pod("q", "n1", &["w"]);
    world.run(millis(150));
    assert_eq!(world.wait("n1", "w"), Some(Wait::Attaching));
    world.lose_driver_lease();
    world.throughout(seconds(10), |w| w.attaches().is_empty());
    world.take_driver_lease();
    world.within(minutes(2), |w| w.is_mountable("n1", "w"));
}
