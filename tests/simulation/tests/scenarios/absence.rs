//! Rule 6: "not found" has no effect without fresh evidence that these credentials would find it.

use super::*;

const CLOUDS: [Flavor; 3] = [Flavor::Names, Flavor::Luns, Flavor::Fixed];

/// `n1` runs with `v` and `w` mounted but is not Ready, and the pod of `v` has moved to `n2`.
fn silent_node(flavor: Flavor, mode: Mode) -> World {
    let policy = Policy { mode, fence_nodes: true, ..Policy::default() };
    let mut world = base(Setup { flavor, policy, ..ec2() });
    mount(&mut world, "q", "w");
    world.set_partitioned("i1", true);
    move_pod(&mut world);
    world.run(minutes(1));
    world.forget_actions();
    world
}

#[test]
fn a_cloud_that_finds_nothing_for_a_while_costs_nothing() {
    for flavor in CLOUDS {
        for mode in [Mode::Controller, Mode::Attacher, Mode::Monitor] {
            for lasts in [3, 10, 45, 150] {
                let mut world = silent_node(flavor, mode);
                world.find_nothing_for(seconds(lasts));
                world.throughout(minutes(4), |w| w.changes().is_empty());
            }
        }
    }
}

#[test]
fn an_instance_that_these_credentials_never_found_is_not_taken_for_stopped() {
    let mut world = silent_node(Flavor::Names, Mode::Controller);
    world.move_to_another_account("i1");
    world.restart(seconds(0));
    world.throughout(minutes(10), |w| w.changes().is_empty());
    let wait = world.wait("n1", "v").unwrap().to_string();
    assert!(wait.contains("may be in another account"), "{wait}");
}

#[test]
fn a_free_disk_leaves_an_instance_that_was_gone_before_the_process_began() {
    let mut world = base(unverified(ec2()));
    world.destroy("i1");
    world.restart(seconds(0));
    move_pod(&mut world);
    world.within(minutes(1), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_deleted_machine_is_fenced_beside_another_that_is_found() {
    for flavor in CLOUDS {
        let mut world = silent_node(flavor, Mode::Controller);
        world.destroy("i1");
        world.within(seconds(20), |w| w.node("n1").fenced && w.is_mountable("n2", "v"));
    }
}

#[test]
fn a_deleted_disk_is_noticed_also_when_sweeps_are_rare() {
    let mut world = base(with(|policy| policy.sync_period = Some(minutes(10))));
    world.delete_disk_by_hand("i1", "v");
    world.within(minutes(9), |w| w.wait("n1", "v") == Some(Wait::VolumeGone));
}
