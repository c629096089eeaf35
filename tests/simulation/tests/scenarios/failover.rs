//! When a disk may be taken from a node that has not unmounted it.

use super::*;

pub(super) fn held(world: &World) -> bool {
    world.detaches().is_empty() && world.holds("i1", "v")
}

#[test]
fn a_running_machine_keeps_its_disk_and_loses_it_within_five_seconds_of_power_off() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.throughout(minutes(10), held);
    assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::Running)));
    world.set_power("i1", Power::Stopped);
    world.within(seconds(5), |w| !w.detaches().is_empty());
    assert!(world.detaches()[0].only_if_stopped && !world.detaches()[0].force);
    world.within(seconds(5), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_ready_node_that_cannot_unmount_is_never_forced() {
    let mut world = base(with(|policy| policy.force_detach_running = true));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.throughout(minutes(18), held);
    assert_eq!(world.events("DetachHeld").len(), 1);
    world.set_unmounts_stuck("i1", false);
    world.within(seconds(11), |w| !w.detaches().is_empty());
}

#[test]
fn power_reads_slow_down_as_a_hold_ages() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    let reads = |w: &World| w.calls().filter(|it| matches!(it, CloudRequest::Power { .. })).count();
    world.run(minutes(1));
    assert!((25..=31).contains(&reads(&world)));
    world.run(minutes(120));
    world.forget_actions();
    world.run(minutes(1));
    assert!((1..=3).contains(&reads(&world)));
}

#[test]
fn a_hibernated_or_stopping_machine_keeps_its_disk_and_is_not_fenced() {
    for (power, holder) in
        [(Power::Hibernated, Holder::Hibernated), (Power::Changing, Holder::Changing)]
    {
        let mut world = base(with(|policy| policy.fence_nodes = true));
        world.set_power("i1", power);
        move_pod(&mut world);
        world.throughout(minutes(10), |w| w.changes().is_empty());
        assert_eq!(world.wait("n1", "v"), Some(Wait::StillMounted(holder)));
    }
}

#[test]
fn a_terminated_machine_overrides_a_stale_volumes_in_use() {
    let mut world = base(ec2());
    world.destroy("i1");
    world.delete_node("n1");
    move_pod(&mut world);
    world.within(seconds(15), |w| w.is_mountable("n2", "v"));
    assert!(world.attachment("n1", "v").is_none());
}

#[test]
fn a_stopped_machine_without_a_node_gets_a_real_detach() {
    let mut world = base(ec2());
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    move_pod(&mut world);
    world.within(seconds(6), |w| w.is_mountable("n2", "v"));
    assert!(!world.holds("i1", "v"));
}

#[test]
fn a_running_machine_without_a_node_keeps_its_disk_across_a_restart() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    world.delete_node("n1");
    move_pod(&mut world);
    world.run(minutes(10));
    world.restart(seconds(0));
    world.throughout(minutes(10), held);
}

#[test]
fn a_failed_read_or_a_wrong_account_does_not_count_as_gone() {
    for blind in
        [|w: &mut World| w.set_rate(Fault::FailedRead, 1.0), World::restart_in_wrong_account]
    {
        let mut world = base(with(|policy| policy.fence_nodes = true));
        blind(&mut world);
        world.set_partitioned("i1", true);
        move_pod(&mut world);
        world.throughout(minutes(10), |w| w.changes().is_empty());
        assert!(matches!(world.wait("n1", "v"), Some(Wait::StillMounted(Holder::Unreadable(_)))));
    }
}

#[test]
fn a_machine_that_takes_over_a_node_proves_nothing_about_the_old_one() {
    for (node_is_deleted, berth_restarts) in [(true, false), (false, false), (false, true)] {
        let mut world = base(ec2());
        world.set_partitioned("i1", true);
        move_pod(&mut world);
        if node_is_deleted {
            world.delete_node("n1");
        }
        world.add_node("n1", "i3");
        // Kubelet reports before its node plugin names the new machine.
        world.api.nodes.edit(&"n1".into(), |node| {
            (node.boot_id, node.in_use) = (Some("i3#0".into()), Default::default());
        });
        if berth_restarts {
            world.restart(seconds(0));
        }
        world.throughout(minutes(10), held);
        assert_eq!(
            world.wait("n1", "v"),
            Some(Wait::OnFormerMachine("i1".into(), Holder::Running))
        );
    }
}

#[test]
fn the_out_of_service_taint_ends_a_hold() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.throughout(minutes(1), held);
    world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = true);
    world.within(seconds(5), |w| w.is_mountable("n2", "v"));
    assert!(!world.detaches()[0].force);
}

#[test]
fn the_force_annotation_forces_only_the_node_that_it_names() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n2".into()));
    world.throughout(minutes(1), held);
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    world.within(seconds(5), |w| w.is_mountable("n2", "v"));
    assert!(world.detaches()[0].force);
}

#[test]
fn the_timeout_follows_its_flags() {
    let foreign = || csi_volume(FOREIGN_DRIVER, "x");
    for (volume, on_timeout, running, detaches) in [
        (foreign(), true, false, true),
        (foreign(), false, false, false),
        (cloud_volume("x"), true, false, false),
        (cloud_volume("x"), true, true, true),
        (cloud_volume("x"), false, true, false),
    ] {
        let mut world = cluster(with(|it| {
            (it.force_detach_on_timeout, it.force_detach_running) = (on_timeout, running)
        }));
        world.add_volume("x", volume);
        mount(&mut world, "p", "x");
        world.set_partitioned("i1", true);
        world.delete_pod("p");
        world.throughout(minutes(6), |w| w.changes().is_empty());
        world.run(seconds(5));
        assert_eq!(world.attachment("n1", "x").is_none(), detaches);
    }
}

#[test]
fn timeouts_reach_only_so_many_nodes_in_ten_minutes() {
    let mut world = base(with(|it| (it.force_detach_running, it.max_forced_nodes) = (true, 1)));
    world.start_pod("q", "n2", &["w"]);
    world.run(minutes(1));
    for (machine, pod) in [("i1", "p"), ("i2", "q")] {
        world.set_partitioned(machine, true);
        world.delete_pod(pod);
        world.run(seconds(1));
    }
    world.run(minutes(15));
    assert_eq!((world.detaches().len(), world.wait("n2", "w")), (1, Some(Wait::ForcedLimit)));
    world.within(seconds(65), |w| !w.holds("i2", "w"));
}

#[test]
fn a_disk_held_by_a_machine_that_is_shutting_down_is_attached_right_after_its_release() {
    let mut world = cluster(ec2());
    world.attach_by_hand("i1", "v", "0");
    world.set_power("i1", Power::Changing);
    move_pod(&mut world);
    world.run(seconds(90));
    assert_eq!(world.attaches().len(), 1);
    world.destroy("i1");
    world.within(seconds(5), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_missing_machine_in_a_known_account_costs_no_sweep() {
    let mut world = base(with(|policy| policy.sync_period = None));
    world.destroy("i1");
    move_pod(&mut world);
    world.within(minutes(1), |w| w.is_mountable("n2", "v"));
    assert!(!world.calls().any(|it| matches!(it, CloudRequest::Verify { .. })));
}

#[test]
fn a_disk_that_left_a_former_machine_is_noticed_without_verification() {
    let mut world = base(with(|policy| policy.sync_period = None));
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    world.within(minutes(1), |w| matches!(w.wait("n1", "v"), Some(Wait::OnFormerMachine(..))));
    world.run(minutes(1));
    world.detach_by_hand("i1", "v");
    world.within(minutes(2), |w| w.is_mountable("n1", "v"));
}

#[test]
fn the_timeout_does_not_run_while_a_pod_may_want_the_volume() {
    let mut world = base(with(|it| it.force_detach_running = true));
    world.set_partitioned("i1", true);
    world.api.claims.edit(&claim_name("v"), |claim| claim.bound = false);
    world.restart(seconds(1));
    world.run(minutes(10));
    world.delete_pod("p");
    world.throughout(minutes(6) - seconds(1), |w| w.is_listed("n1", "v"));
    world.within(seconds(10), |w| !w.holds("i1", "v"));
}

#[test]
fn a_paused_volume_does_not_use_up_the_cap_on_timeouts() {
    let mut world = base(with(|it| (it.force_detach_running, it.max_forced_nodes) = (true, 1)));
    world.start_pod("q", "n2", &["w"]);
    world.run(minutes(1));
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = true);
    for (machine, pod) in [("i1", "p"), ("i2", "q")] {
        world.set_partitioned(machine, true);
        world.delete_pod(pod);
        world.run(seconds(30));
    }
    world.within(minutes(6), |w| !w.holds("i2", "w"));
}
