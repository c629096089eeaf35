//! Excuses for a cluster that does not come to rest with every volume attached.

use super::*;

fn expect_at_rest(world: &mut World, holds: bool) {
    world.require(holds, Rule::Settles, format_args!("it is not at rest"));
}

fn go_without(world: &mut World, node: &str, disk: &str) {
    let excused = world.cannot_be_attached(&node.into(), &cloud_volume(disk));
    expect_at_rest(world, excused);
}

/// `v` fills `n1`, and `w` waits there.
fn full() -> World {
    let mut world = cluster(Setup::default());
    world.set_capacity(1);
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(1));
    world.start_pod("q", "n1", &["w"]);
    world.run(minutes(1));
    world.freeze_for_good();
    world.run(minutes(1));
    world
}

pub(super) fn quick_retries_on_a_full_machine_are_writes(side: Side) -> World {
    let mut world = full();
    world.attach("i1", "w", &[]);
    let before = world.checker.changes;
    world.run(side.of_shortest(seconds(10)));
    world.attach("i1", "w", &[]);
    let is_quiet = world.checker.changes == before;
    expect_at_rest(&mut world, is_quiet);
    world
}

pub(super) fn a_repair_is_held_for_one_hour(side: Side) -> World {
    let mut world = mounted(Setup::default());
    let hold = |world: &mut World, held| {
        let name = world.attachment_name("n1", "v");
        world.api.attachments.edit(&name, |it| it.record.as_mut().unwrap().repair_held = held);
    };
    hold(&mut world, true);
    world.after(side.of_longest(minutes(15 + 60)), move |world| hold(world, false));
    let verdict = world.settle();
    world.record(verdict);
    world
}

pub(super) fn a_full_node_with_no_attachment_blocks_no_other(side: Side) -> World {
    let mut world = full();
    world.start_pod("r", "n2", &["w"]);
    if side == Side::Past {
        world.api.attachments.remove(&world.attachment_name("n1", "w"));
    }
    go_without(&mut world, "n2", "w");
    world
}

pub(super) fn an_unwanted_disk_keeps_no_device_name(side: Side) -> World {
    let mut world = mounted(with(|it| it.flavor = Flavor::Fixed));
    world.add_disk("other-v");
    world.start_pod("q", "n1", &["other-v"]);
    if side == Side::Past {
        world.delete_pod("p");
    }
    go_without(&mut world, "n1", "other-v");
    world
}

pub(super) fn a_volume_is_due_once_the_stock_controller_asks(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.mode = Mode::Attacher));
    world.add_disk("V");
    world.start_pod("q", "n1", &["V"]);
    if side == Side::Past {
        world.within(seconds(1), |w| w.attachment("n1", "V").is_some());
    }
    go_without(&mut world, "n1", "V");
    world
}

pub(super) fn nobody_helps_with_an_attachment_that_blocks_a_pod(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.mode = Mode::Attacher));
    let volume = if side == Side::Inside { "w" } else { "v" };
    world.create_attachment("n2", "i2", volume);
    world.delete_forgotten_attachments();
    let is_deleted = world.attachment("n2", volume).is_some_and(|it| it.deleted.is_some());
    expect_at_rest(&mut world, is_deleted);
    world
}

pub(super) fn a_csi_volume_is_due_once_the_other_pod_has_gone(side: Side) -> World {
    let mut world = cluster(with(|it| it.flavor = Flavor::Csi { lists: true }));
    world.set_rate(Fault::RefusedCall, 1.0);
    world.mount_and_freeze("v");
    world.start_pod("q", "n2", &["v"]);
    if side == Side::Past {
        world.delete_pod("p");
    }
    go_without(&mut world, "n2", "v");
    world
}
