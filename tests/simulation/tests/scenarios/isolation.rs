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
