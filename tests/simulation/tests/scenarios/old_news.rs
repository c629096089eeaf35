//! Rule 7: reads that show the time before an operation.

use super::*;

#[test]
fn a_read_within_the_lag_does_not_contradict_an_attach() {
    let mut world = cluster(ec2());
    world.run(minutes(1));
    world.set_read_age(seconds(9));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(3), |w| w.is_mountable("n1", "v"));
    world.start_pod("trigger", "n1", &["v"]);
    world.throughout(minutes(1), |w| w.is_mountable("n1", "v"));
    assert_eq!((world.verifications(Scope::Triggered), world.attaches().len()), (1, 1));
}

#[test]
fn a_read_within_the_lag_does_not_contradict_the_last_leaders_attach() {
    let mut world = cluster(ec2());
    world.run(minutes(1));
    world.set_read_age(seconds(9));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(3), |w| w.published("n1", "v").is_some());
    world.restart(seconds(0));
    world.within(seconds(15), |w| w.is_mountable("n1", "v"));
    assert!(world.locates() > 1 && world.events("VolumeNotAttached").is_empty());
}

#[test]
fn an_old_read_alone_publishes_nothing() {
    let mut world = cluster(ec2());
    world.set_power("i9", Power::Running);
    world.attach_by_hand("i1", "v", "0");
    world.run(seconds(15));
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i9", "v", "0");
    world.set_read_age(seconds(9));
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(1), |w| w.published("n1", "v").is_none());
}

#[test]
fn a_verification_that_an_attach_overtook_raises_no_doubt() {
    for answered_after in [seconds(1), seconds(10)] {
        let mut world = base(azure());
        world.set_read_delay(answered_after);
        world.within(seconds(31), |w| w.verifications(Scope::Sweep) == 1);
        world.start_pod("q", "n1", &["w"]);
        world.throughout(seconds(25), |w| w.locates() == 0);
        assert!(world.is_mountable("n1", "w"));
    }
}

#[test]
fn a_stale_report_that_a_machine_is_stopped_frees_no_disk() {
    let mut world = base(ec2());
    mount(&mut world, "q", "w");
    world.set_partitioned("i1", true);
    world.set_power("i1", Power::Stopped);
    world.delete_pod("p");
    world.within(seconds(5), |w| w.attachment("n1", "v").is_none());
    world.set_power("i1", Power::Running);
    world.run(seconds(10));
    world.delete_pod("q");
    world.throughout(minutes(1), |w| w.is_listed("n1", "w") && is_kept(w, "n1", "w"));
}

#[test]
fn a_machine_that_starts_just_before_the_detach_is_not_tried_again() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    world.set_power("i1", Power::Stopped);
    move_pod(&mut world);
    world.within(seconds(5), |w| !w.detaches().is_empty());
    world.set_power("i1", Power::Running);
    world.throughout(minutes(1), |w| w.detaches().len() == 1 && w.holds("i1", "v"));
}

#[test]
fn a_machine_is_gone_only_once_it_has_been_missing_for_the_lag() {
    let mut world = base(ec2());
    world.destroy("i1");
    move_pod(&mut world);
    world.throughout(seconds(9), |w| w.changes().is_empty());
    world.within(seconds(6), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_read_that_began_before_a_refusal_does_not_prompt_the_next_try() {
    let mut world = cluster(unverified(azure()));
    world.set_power("i9", Power::Running);
    world.attach_by_hand("i9", "v", "0");
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.locates() == 1);
    // The next try is due after five minutes. A read that finds the disk free outlasts it.
    world.run(seconds(290));
    world.set_read_delay(seconds(20));
    world.detach_by_hand("i9", "v");
    world.run(seconds(3));
    world.attach_by_hand("i9", "v", "0");
    world.throughout(minutes(1), |w| w.attaches().len() <= 2);
    assert_eq!(world.attaches().len(), 2);
}

#[test]
fn a_device_is_confirmed_again_if_it_could_not_be_published_for_a_while() {
    let mut world = cluster(unverified(ec2()));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.run(seconds(5));
    world.detach_by_hand("i1", "v");
    world.run(minutes(3));
    world.set_rate(Fault::RefusedRequest, 0.0);
    world.within(seconds(30), |w| w.is_mountable("n1", "v"));
}

#[test]
fn two_slow_reads_across_two_detaches_show_no_dangling_disk() {
    let mut world = base(in_mode(Mode::Monitor));
    world.set_read_delay(seconds(25));
    for _ in 0..2 {
        let sweeps = world.verifications(Scope::Sweep);
        world.within(seconds(31), |w| w.verifications(Scope::Sweep) > sweeps);
        world.set_zone_down("i1", false);
        world.run(millis(100));
        // No read in between shows that the disk had left.
        world.set_zone_down("i1", true);
        world.delete_pod("p");
        world.run(seconds(70));
        world.start_pod("p", "n1", &["v"]);
        world.within(seconds(20), |w| w.is_mounted("i1", "v"));
    }
    assert!(!world.measurements().any(|it| matches!(it, Measurement::Disagreement { .. })));
}
