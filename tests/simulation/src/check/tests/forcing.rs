//! Excuses for taking a disk from a mount, or for dropping its record.

use super::*;

fn set_forced(world: &mut World, forced: bool) {
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = forced.then(|| "n1".into()));
}

fn force_briefly(world: &mut World) {
    set_forced(world, true);
    set_forced(world, false);
}

fn remove_finalizer(world: &mut World) {
    world.write("v", |at| AttachmentRequest::RemoveFinalizer { at, driver: CLOUD_DRIVER.into() });
}

fn detach(world: &mut World) {
    let device = world.device("i1", "v").unwrap();
    world.check_operation(&operation(Direction::Detach, "v", device));
}

pub(super) fn no_disk_is_kept_for_a_pod_that_has_left(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.delete_pod("p");
    world.run(side.of_longest(STALE));
    remove_finalizer(&mut world);
    world
}

pub(super) fn no_disk_is_given_up_once_the_annotation_is_gone(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.delete_pod("p");
    world.run(minutes(2));
    force_briefly(&mut world);
    world.run(side.of_longest(STALE));
    world.check_detach_that_finds_nothing(&"i1".into(), &"v".into());
    remove_finalizer(&mut world);
    world
}

#[test]
fn a_disk_whose_machine_cannot_be_told_is_given_up_only_by_force() {
    for side in [Side::Inside, Side::Past] {
        let mut world = mounted(with(|it| it.flavor = Flavor::Luns));
        world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.record = None);
        world.delete_node("n1");
        world.create_attachment("n2", "i2", "v");
        force_briefly(&mut world);
        world.run(side.of_longest(STALE));
        world.attach("i2", "v", &[]);
        let broken = world.checker.verdict().err().map(|it| it.rule);
        assert_eq!(broken, (side == Side::Past).then_some(Rule::OneWriter));
    }
}

pub(super) fn a_removed_taint_forces_nothing(side: Side) -> World {
    let mut world = mounted(Setup::default());
    for tainted in [true, false] {
        world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = tainted);
    }
    world.run(side.of_longest(STALE));
    detach(&mut world);
    world
}

pub(super) fn a_removed_annotation_forces_nothing(side: Side) -> World {
    let mut world = mounted(Setup::default());
    force_briefly(&mut world);
    world.run(side.of_longest(STALE));
    detach(&mut world);
    world
}

#[test]
fn a_removed_annotation_allows_no_force_option() {
    let mut world = mounted(Setup::default());
    let detach = || vec![Detach { disk: "v".into(), force: true, only_if_stopped: false }];
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    force_briefly(&mut world);
    world.run(Side::Inside.of_longest(STALE));
    world.apply_batch("i1", Vec::new(), detach());
    world.run(seconds(2));
    world.apply_batch("i1", Vec::new(), detach());
    world.assert_breaks(Rule::DetachInOrder);
}

pub(super) fn the_timeout_takes_six_minutes(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.force_detach_running = true));
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    world.run(side.of_shortest(minutes(6)));
    detach(&mut world);
    world
}

#[test]
fn the_attachers_timeout_counts_from_the_deletion() {
    for side in [Side::Inside, Side::Past] {
        let mut world = mounted(with(|it| {
            (it.policy.mode, it.policy.force_detach_running) = (Mode::Attacher, true)
        }));
        world.set_partitioned("i1", true);
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        world.run(side.of_shortest(minutes(6)));
        detach(&mut world);
        let broken = world.checker.verdict().err().map(|it| it.rule);
        assert_eq!(broken, (side == Side::Past).then_some(Rule::DetachInOrder));
    }
}

pub(super) fn no_disk_is_taken_over_once_the_annotation_is_gone(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.create_attachment("n2", "i2", "v");
    force_briefly(&mut world);
    let detach = Detach { disk: "v".into(), force: true, only_if_stopped: false };
    world.apply_batch("i1", Vec::new(), vec![detach]);
    let outcome = Outcome::Refused(Failure::new("the zone is down")).into();
    world.note_input(&Input::Outcome { machine: "i1".into(), disk: "v".into(), outcome });
    world.run(side.of_longest(STALE));
    world.attach("i2", "v", &["i1"]);
    world
}

#[test]
fn no_disk_is_taken_over_before_a_detach_has_failed() {
    let mut world = mounted(Setup::default());
    world.api.delete_attachment(&world.attachment_name("n1", "v"));
    world.create_attachment("n2", "i2", "v");
    set_forced(&mut world, true);
    world.attach("i2", "v", &["i1"]);
    world.assert_breaks(Rule::OneWriter);
}

/// Both machines are stopped, the cap is one, and `n1` has just been fenced.
fn one_of_two_fenced() -> World {
    let mut world =
        mounted(with(|it| (it.policy.fence_nodes, it.policy.max_forced_nodes) = (true, 1)));
    world.set_power("i1", Power::Stopped);
    world.set_power("i2", Power::Stopped);
    world.run(minutes(1));
    world.fence("n1");
    world
}

pub(super) fn the_cap_outlives_the_leader(side: Side) -> World {
    let mut world = one_of_two_fenced();
    world.run(side.of_longest(crate::berth::LEASE_RENEWAL));
    world.restart(Duration::ZERO);
    world.freeze_for_good();
    world.run(seconds(1));
    world.fence("n2");
    world
}

#[test]
fn a_fence_counts_for_ten_minutes() {
    let mut world = one_of_two_fenced();
    world.run(minutes(10));
    world.fence("n2");
    world.run(minutes(10) - seconds(2));
    world.fence("n1");
    world.assert_breaks(Rule::DetachInOrder);
}

#[test]
fn timeouts_count_against_the_cap() {
    let mut world = cluster(with(|it| {
        (it.policy.force_detach_running, it.policy.max_forced_nodes) = (true, 1)
    }));
    world.start_pod("q", "n2", &["w"]);
    world.mount_and_freeze("v");
    for (machine, pod) in [("i1", "p"), ("i2", "q")] {
        world.set_partitioned(machine, true);
        world.delete_pod(pod);
    }
    world.run(minutes(7));
    world.withdraw_all();
    world.run(minutes(8));
    let uid = world.api.nodes.revision(&"n2".into()).unwrap().uid.clone();
    let request = NodeRequest::SetAttached { uid, version: None, volumes: [].into() };
    world.check_action(&Action::Node("n2".into(), request));
    world.assert_breaks(Rule::DetachInOrder);
}

pub(super) fn an_attachment_is_forgotten_after_two_minutes(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.mode = Mode::Attacher));
    world.delete_pod("p");
    world.run(side.of_shortest(minutes(2)));
    let name = world.attachment_name("n1", "v");
    let at = world.api.attachments.revision(&name).unwrap().clone();
    world.check_action(&Action::Attachment(name, AttachmentRequest::Delete { at }));
    world
}

pub(super) fn a_drop_in_attacher_detaches_only_what_is_deleted(side: Side) -> World {
    let mut world = mounted(with(|it| {
        (it.flavor, it.is_drop_in, it.policy.mode) =
            (Flavor::Csi { lists: true }, true, Mode::Attacher);
    }));
    if side == Side::Inside {
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
    }
    world.check_operation(&operation(Direction::Detach, "v", "v"));
    world
}
