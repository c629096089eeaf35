//! Rule 14: every taint ends, and is left alone by another installation.

use berth_state::recovery::{Part, Settings, Wait};

use super::fast_failover::failing_over;
use super::pod_restarts::{one_node, restarting};
use super::*;

fn is_clean(world: &World) -> bool {
    world.marks("n1") == Marks::default() && !world.node("n1").fenced
}

fn in_failover() -> World {
    let mut world = base(failing_over(Mode::Controller));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| w.node("n1").fenced && w.marks("n1").has_failover_taint);
    world
}

fn in_restart() -> World {
    let mut world = one_node(restarting(Mode::Controller));
    world.set_unmounts_stuck("i1", true);
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.marks("n1").has_restart_taint);
    world
}

#[test]
fn a_leader_with_every_flag_off_lifts_the_taints_of_a_failover() {
    let mut world = in_failover();
    world.change_flags(|it| *it = Settings::default());
    world.within(seconds(3), |w| !w.marks("n1").has_failover_taint);
    world.set_power("i1", Power::Running);
    world.within(seconds(15), is_clean);
}

#[test]
fn a_leader_with_every_flag_off_lifts_the_taint_of_a_restart() {
    let mut world = in_restart();
    world.change_flags(|it| *it = Settings::default());
    world.within(seconds(3), is_clean);
}

#[test]
fn another_installation_leaves_the_taints_alone_whatever_its_flags() {
    for (mut world, is_on) in
        [false, true].into_iter().flat_map(|it| [(in_failover(), it), (in_restart(), it)])
    {
        let marks = world.marks("n1");
        world.change_flags(|it| {
            (it.lease, it.fast_failover, it.restart_broken_pods) =
                ("other/berth".into(), is_on, is_on);
        });
        world.set_power("i1", Power::Running);
        world.throughout(minutes(15), |w| w.marks("n1") == marks);
    }
}

#[test]
fn a_stopped_node_that_another_installation_works_on_is_reported() {
    let mut world = in_failover();
    world.start_pod("late", "n1", &["w"]);
    world
        .api
        .edit_marks(&"n1".into(), |it| it.record.as_mut().unwrap().lease = "other/berth".into());
    let wait = Some(Wait::OtherInstallation("other/berth".into()));
    world.within(seconds(2), |w| w.recovery_wait("n1", Part::Failover) == wait);
}

#[test]
fn a_taint_whose_record_was_removed_is_lifted() {
    let mut world = base(ec2());
    world.api.edit_marks(&"n1".into(), |it| {
        (it.has_failover_taint, it.has_restart_taint) = (true, true)
    });
    world.within(seconds(1), is_clean);
}

#[test]
fn a_record_from_a_clock_that_was_ahead_still_ends() {
    let mut world = in_restart();
    world.api.edit_marks(&"n1".into(), |marks| {
        let restarts = marks.record.as_mut().and_then(|it| it.restart.as_mut()).unwrap();
        restarts.values_mut().for_each(|it| it.at += 86_400);
    });
    world.within(minutes(11), |w| !w.recovery_events("PodRestartTimedOut").is_empty());
}

#[test]
fn a_crash_after_any_request_is_finished_by_the_next_leader() {
    for mode in MODES {
        for requests in 1..6 {
            let mut world = base(failing_over(mode));
            world.set_power("i1", Power::Stopped);
            crash_after(&mut world, requests);
            world.within(minutes(3), |w| w.is_mountable("n2", "v"));
            world.set_power("i1", Power::Running);
            world.within(seconds(20), is_clean);

            let mut world = one_node(restarting(mode));
            world.detach_by_hand("i1", "v");
            crash_after(&mut world, requests);
            world.within(minutes(4), |w| w.can_write("i1", "v") && is_clean(w));
        }
    }
}

fn crash_after(world: &mut World, requests: usize) {
    let end = world.now() + minutes(1);
    world.within(minutes(1), |w| w.recovery_requests().count() >= requests || w.now() >= end);
    world.run(millis(10));
    world.restart(seconds(1));
}

#[test]
fn a_taint_that_a_pause_keeps_on_its_node_is_reported_and_goes_with_the_pause() {
    let mut world = in_failover();
    world.api.nodes.edit(&"n1".into(), |it| it.paused = true);
    world.set_power("i1", Power::Running);
    world.throughout(minutes(1), |w| w.marks("n1").has_failover_taint);
    assert_eq!(world.recovery_wait("n1", Part::Failover), Some(Wait::PausedWithTaint));
    world.api.nodes.edit(&"n1".into(), |it| it.paused = false);
    world.within(seconds(15), is_clean);
}

#[test]
fn either_taint_alone_is_lifted_if_its_record_was_removed() {
    for taints in [(true, false), (false, true)] {
        let mut world = base(ec2());
        world
            .api
            .edit_marks(&"n1".into(), |it| (it.has_failover_taint, it.has_restart_taint) = taints);
        world.within(seconds(1), is_clean);
    }
}
