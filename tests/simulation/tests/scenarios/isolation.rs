//! No volume or node stalls the others, or costs more than in proportion.

use super::*;

#[test]
fn a_new_leader_that_polls_in_small_slices_takes_nothing_that_is_wanted() {
    let mut world = base(ec2());
    mount(&mut world, "q", "w");
    world.set_steps_per_poll(1);
    world.restart(seconds(1));
    world.throughout(minutes(2), |w| w.changes().is_empty());
    move_pod(&mut world);
    world.within(seconds(20), |w| w.is_mountable("n2", "v"));
}

#[test]
fn a_retry_goes_after_every_first_attempt() {
    let mut world = cluster(ec2());
    world.delete_disk_by_hand("i1", "v");
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(5), |w| w.batches().count() == 2);
    let priorities: Vec<_> = world.batches().map(|batch| batch.priority).collect();
    assert_eq!(priorities, [0, Batch::RETRY_PRIORITY]);
}

#[test]
fn a_retry_that_was_throttled_is_still_a_retry() {
    let mut world = cluster(ec2());
    world.delete_disk_by_hand("i1", "v");
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(5));
    world.set_rate(Fault::Throttling, 1.0);
    world.forget_actions();
    world.within(minutes(2), |w| w.batches().count() == 3);
    assert!(world.batches().all(|batch| batch.priority == Batch::RETRY_PRIORITY));
}

/// Starts pods on `n1` for this many new disks, each of which `spoil` makes impossible to attach.
fn stuck_disks(count: usize, spoil: impl Fn(&mut World, &str)) -> World {
    let mut world = cluster(unverified(ec2()));
    world.set_capacity(2 * count);
    for disk in (0..count).map(|n| format!("d{n}")) {
        world.add_disk(&disk);
        spoil(&mut world, &disk);
        world.start_pod(&disk, "n1", &[&disk]);
    }
    world.run(seconds(5));
    world.forget_actions();
    world
}

#[test]
fn few_retries_are_in_flight_and_a_first_attempt_waits_for_none() {
    let mut world = stuck_disks(40, |world, disk| world.delete_disk_by_hand("i1", disk));
    // From now on each retry takes long, as behind a call budget.
    (0..40).for_each(|n| world.restore_disk(&format!("d{n}")));
    world.set_duration(Direction::Attach, minutes(1));
    world.run(seconds(40));
    assert_eq!(world.attaches().len(), 16);
    world.start_pod("p", "n2", &["v"]);
    world.within(seconds(1), |w| w.holds("i2", "v"));
    world.within(minutes(2), |w| (0..40).all(|n| w.is_mountable("n1", &format!("d{n}"))));
}

#[test]
fn the_polls_of_disks_that_are_held_elsewhere_share_one_rate() {
    let mut world = stuck_disks(40, |world, disk| {
        world.set_power("i9", Power::Running);
        world.attach_by_hand("i9", disk, disk);
    });
    world.run(minutes(1));
    assert!((40..=4 * 60).contains(&world.locates()), "{}", world.locates());
}

#[test]
fn a_volume_on_every_node_costs_in_proportion_to_the_nodes() {
    let polls = |nodes: usize| {
        let mut world = cluster(ec2());
        world.add_volume("x", Volume { multi_attach: true, ..csi_volume(FOREIGN_DRIVER, "x") });
        world.set_steps_per_poll(1);
        for node in (0..nodes).map(|n| format!("m{n}")) {
            world.add_node(&node, &format!("i{node}"));
            world.start_pod(&node, &node, &["x"]);
            world.within(seconds(20), |w| w.is_mountable(&node, "x"));
        }
        world.polls()
    };
    let (few, many) = (polls(10), polls(40));
    assert!(many < 5 * few, "{few} steps for 10 nodes, {many} for 40");
}
