//! `--fence-nodes`: when a node is tainted, and when the taint goes.

use super::failover::held;
use super::*;

#[test]
fn a_fence_frees_the_disk_in_every_mode_and_goes_when_the_machine_runs() {
    for mode in [Mode::Controller, Mode::Attacher, Mode::Monitor] {
        let mut world = base(with(|it| (it.mode, it.fence_nodes) = (mode, true)));
        world.set_partitioned("i1", true);
        world.start_pod("replacement", "n2", &["v"]);
        world.throughout(minutes(5), |w| !w.node("n1").fenced && held(w));
        world.set_power("i1", Power::Stopped);
        world.within(seconds(5), |w| w.node("n1").fenced);
        world.within(seconds(12), |w| w.is_mountable("n2", "v"));
        world.throughout(minutes(1), |w| w.node("n1").fenced);
        world.set_power("i1", Power::Running);
        world.within(seconds(5), |w| !w.events("NodeUnfenced").is_empty());
        assert!(!world.node("n1").fenced);
    }
}

/// A pod's owner is not among the facts that the engine is given, so it can make no difference.
#[test]
fn a_fence_frees_the_disks_of_all_pods_of_a_node_equally_fast() {
    let mut world = cluster(with(|policy| policy.fence_nodes = true));
    let pods = ["statefulset", "operator", "bare"];
    for pod in pods {
        world.add_disk(pod);
        mount(&mut world, pod, pod);
    }
    world.set_power("i1", Power::Stopped);
    world.within(seconds(50), |w| pods.iter().any(|disk| !w.holds("i1", disk)));
    world.within(seconds(1), |w| pods.iter().all(|disk| !w.holds("i1", disk)));
}

#[test]
fn a_fence_stays_until_the_detaches_have_ended() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    world.set_duration(Direction::Detach, minutes(2));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| w.device("i1", "v").is_none());
    world.set_power("i1", Power::Running);
    world.throughout(seconds(115), |w| w.node("n1").fenced);
    world.within(seconds(10), |w| !w.node("n1").fenced);
}

#[test]
fn fences_reach_only_so_many_nodes_in_ten_minutes() {
    let mut world = cluster(with(|it| (it.fence_nodes, it.max_forced_nodes) = (true, 1)));
    world.set_power("i1", Power::Stopped);
    world.set_power("i2", Power::Stopped);
    world.run(minutes(10));
    assert_eq!((world.summary().fenced_nodes, world.summary().fences_held), (1, 1));
    assert_eq!(world.events("FenceHeld").len(), 1);
    world.within(minutes(1), |w| w.summary().fenced_nodes == 2);
}

#[test]
fn a_fence_does_not_rest_on_a_read_that_stalled() {
    let reads = |w: &World| w.calls().filter(|it| matches!(it, CloudRequest::Power { .. })).count();
    // Each head start gives the reads other delays.
    for head_start in 0..8 {
        let mut world = cluster(with(|policy| policy.fence_nodes = true));
        world.set_partitioned("i1", true);
        world.set_rate(Fault::SlowRead, 1.0);
        world.run(minutes(1 + head_start));
        world.set_power("i1", Power::Stopped);
        let (start, mut asked) = (world.now(), world.now());
        while !world.node("n1").fenced {
            assert!(world.now().since(start) < minutes(10));
            let before = reads(&world);
            world.run(millis(500));
            if reads(&world) > before {
                asked = world.now();
            }
        }
        assert!(world.now().since(asked) <= seconds(16));
    }
}

#[test]
fn a_stopped_node_is_fenced_though_its_plugin_deregistered_first() {
    for restarts in [false, true] {
        let mut world = base(with(|policy| policy.fence_nodes = true));
        world.api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear());
        world.set_power("i1", Power::Stopped);
        if restarts {
            world.restart(seconds(1));
        }
        world.within(seconds(45), |w| w.node("n1").fenced);
    }
}

#[test]
fn a_node_made_again_is_not_fenced_for_the_machine_of_the_old_one() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    world.set_power("i1", Power::Stopped);
    world.delete_node("n1");
    world.add_node("n1", "i3");
    world.api.csi_nodes.edit(&"n1".into(), |it| it.ids.clear());
    world.set_partitioned("i3", true);
    world.throughout(minutes(5), |w| !w.node("n1").fenced);
}

#[test]
fn the_fence_cap_outlasts_a_change_of_leader() {
    let mut world = cluster(with(|it| (it.fence_nodes, it.max_forced_nodes) = (true, 1)));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| w.node("n1").fenced);
    world.hand_over();
    world.set_power("i2", Power::Stopped);
    world.throughout(minutes(9), |w| !w.node("n2").fenced);
    world.within(minutes(2), |w| w.node("n2").fenced);
}

#[test]
fn a_fence_goes_when_a_returning_pod_calls_off_the_last_detach() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.run(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.fenced = true);
    world.throughout(minutes(1), |w| w.node("n1").fenced);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| !w.node("n1").fenced);
}

#[test]
fn a_node_that_is_fenced_again_counts_from_its_last_fence() {
    let mut world = cluster(with(|it| (it.fence_nodes, it.max_forced_nodes) = (true, 1)));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| w.node("n1").fenced);
    world.set_power("i1", Power::Running);
    world.run(minutes(8));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| w.node("n1").fenced);
    world.set_power("i2", Power::Stopped);
    world.throughout(minutes(9), |w| !w.node("n2").fenced);
    world.within(minutes(2), |w| w.node("n2").fenced);
}

#[test]
fn a_node_is_not_fenced_for_the_machine_that_its_unreadable_csi_node_once_named() {
    let mut world = base(with(|policy| policy.fence_nodes = true));
    world.api.csi_nodes.set_garbled(&"n1".into(), true);
    world.set_power("i1", Power::Stopped);
    world.add_node("n1", "i3");
    world.run(minutes(2));
    world.set_partitioned("i3", true);
    world.throughout(minutes(5), |w| !w.node("n1").fenced);
}

#[test]
fn a_fence_whose_reply_is_lost_is_reported_once() {
    let mut world = cluster(with(|policy| policy.fence_nodes = true));
    world.set_rate(Fault::LostReply, 1.0);
    world.set_power("i1", Power::Stopped);
    world.within(minutes(2), |w| w.node("n1").fenced);
    world.run(minutes(1));
    assert_eq!(world.events("NodeFenced").len(), 1);
}
