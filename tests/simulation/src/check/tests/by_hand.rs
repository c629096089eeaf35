//! Excuses for what a person has done in the cloud.

use super::*;

/// Puts `w` where `v` was.
fn replace_disk(world: &mut World) {
    let device = world.device("i1", "v").unwrap().to_owned();
    world.detach_by_hand("i1", "v");
    world.attach_by_hand("i1", "w", &device);
}

/// Waits out the read lag first.
fn verify(world: &mut World) {
    world.run(seconds(11));
    let (driver, scope, machine) = (CLOUD_DRIVER.into(), Scope::Sweep, MachineId::new("i1"));
    let request = CloudRequest::Verify { scope, machines: vec![machine.clone()] };
    world.check_action(&Action::Cloud(CLOUD_DRIVER.into(), request));
    let slots = Reading::Found(world.cloud.slots(&machine).to_vec());
    world.note_input(&Event::Verified { driver, scope, machines: vec![(machine, slots)] }.into());
}

fn mount_wrong_disk(world: &mut World) {
    world.check_mount(&"i1".into(), &cloud_volume("v"), Some(&"w".into()));
}

pub(super) fn a_verification_ends_wrong_mounts(side: Side) -> World {
    let mut world = mounted(Setup::default());
    replace_disk(&mut world);
    world.run(minutes(10));
    verify(&mut world);
    world.run(side.of_longest(STALE));
    mount_wrong_disk(&mut world);
    world
}

#[test]
fn after_a_failed_write_the_next_verification_ends_wrong_mounts() {
    let mut world = mounted(Setup::default());
    replace_disk(&mut world);
    verify(&mut world);
    let failed = Reply::Failed(Failure::new("refused"));
    world.note_input(&Event::AttachmentReply(world.attachment_name("n1", "v"), failed).into());
    world.run(minutes(2));
    mount_wrong_disk(&mut world);
    verify(&mut world);
    world.run(minutes(2));
    mount_wrong_disk(&mut world);
    world.assert_breaks(Rule::DeviceBelongsToDisk);
}

pub(super) fn only_a_person_may_take_a_disks_name(side: Side) -> World {
    let mut world =
        mounted(with(|it| (it.flavor, it.policy.mode) = (Flavor::Fixed, Mode::Attacher)));
    replace_disk(&mut world);
    verify(&mut world);
    world.run(minutes(10));
    if side == Side::Past {
        world.checker.saw_operation_end(&operation(Direction::Attach, "w", "v"));
    }
    mount_wrong_disk(&mut world);
    world
}

pub(super) fn a_pulled_disk_is_not_published(side: Side) -> World {
    let mut world = mounted(Setup::default());
    let status = world.unpublish();
    world.detach_by_hand("i1", "v");
    world.run(side.of_longest(STALE_READ));
    world.write("v", |at| AttachmentRequest::SetStatus { at, status });
    world
}

fn just_repaired() -> World {
    let mut world = cluster(Setup::default());
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(3));
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.is_mountable("n1", "v"));
    world.freeze_for_good();
    world
}

pub(super) fn a_repaired_disk_is_not_withdrawn(side: Side) -> World {
    let mut world = just_repaired();
    world.run(side.of_longest(STALE_READ));
    world.withdraw_all();
    world
}

pub(super) fn a_mount_made_long_after_a_repair_is_not_restarted(side: Side) -> World {
    let mut world = cluster(Setup::default());
    world.run(minutes(3));
    world.freeze_for_good();
    world.attach_by_hand("i1", "v", "0");
    world.detach_by_hand("i1", "v");
    world.run(side.of_longest(STALE_READ));
    let volume = cloud_volume("v").name;
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.extend([volume.clone()]));
    let verdict = world.judge_start_of_restart(&"n1".into(), &Volume::named(volume));
    world.record(verdict);
    world
}

fn raise_alarm(world: &mut World) {
    world.check_action(&Action::Measure(Measurement::Disagreement {
        driver: CLOUD_DRIVER.into(),
        node: "n1".into(),
        disk: "v".into(),
        drift: Drift::NotAttached,
    }));
}

#[test]
fn a_repaired_disk_raises_no_alarm() {
    let mut world = just_repaired();
    world.run(Side::Inside.of_longest(STALE_READ));
    raise_alarm(&mut world);
    world.run(seconds(2));
    raise_alarm(&mut world);
    world.assert_breaks(Rule::OldNewsLoses);
}

#[test]
fn a_change_on_another_machine_excuses_no_alarm() {
    let mut world = mounted(Setup::default());
    world.attach_by_hand("i2", "v", "1");
    raise_alarm(&mut world);
    world.assert_breaks(Rule::OldNewsLoses);
}

pub(super) fn a_late_detach_takes_no_disk_of_berths(side: Side) -> World {
    let mut world = mounted(with(|it| it.flavor = Flavor::Fixed));
    if side == Side::Inside {
        world.attach_by_hand("i1", "v", "v");
    }
    world.check_stray_detach(&operation(Direction::Detach, "other-v", "v"), &"v".into());
    world
}

pub(super) fn an_adopted_disk_has_a_holder(side: Side) -> World {
    let mut world = cluster(Setup::default());
    world.attach_by_hand("i1", "v", "1");
    world.run(minutes(10));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(10), |w| w.is_mountable("n1", "v"));
    world.freeze_for_good();
    world.create_attachment("n2", "i2", "v");
    world.run(side.of_longest(STALE_READ));
    world.attach("i2", "v", &[]);
    world
}

fn store_warning(world: &mut World, pods: &[&str]) {
    let mut record = world.attachment("n1", "v").unwrap().record.clone().unwrap();
    record.restart_pods = pods.iter().map(|it| Uid::new(*it)).collect();
    let (driver, stored) = (CLOUD_DRIVER.into(), Some(record.clone()));
    world.write("v", |at| AttachmentRequest::Bind { at, driver, record, add_finalizer: true });
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.record = stored);
}

pub(super) fn a_warning_stays_for_a_disk_lost_long_after_boot(side: Side) -> World {
    let mut world = cluster(Setup::default());
    world.start_pod("p", "n1", &["v"]);
    world.run(side.of_longest(STALE));
    world.freeze_for_good();
    world.detach_by_hand("i1", "v");
    store_warning(&mut world, &["p"]);
    store_warning(&mut world, &[]);
    world
}

pub(super) fn a_warning_stays_once_the_mount_is_reported_again(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.detach_by_hand("i1", "v");
    store_warning(&mut world, &["p"]);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
    world.within(seconds(11), |w| !w.node("n1").in_use.is_empty());
    world.run(side.of_longest(STALE));
    store_warning(&mut world, &[]);
    world
}

pub(super) fn an_outsider_stands_for_no_node_that_exists(side: Side) -> World {
    let mut world = mounted(with(|it| it.flavor = Flavor::Luns));
    let (name, outsider) = (world.attachment_name("n1", "v"), crate::chaos::OUTSIDER);
    world.set_power(outsider, Power::Stopped);
    world.detach_by_hand("i1", "v");
    world.attach_by_hand(outsider, "v", "0");
    world.api.attachments.edit(&name, |it| it.record.as_mut().unwrap().machine = outsider.into());
    world.api.delete_attachment(&name);
    if side == Side::Inside {
        world.delete_node("n1");
    }
    let detach = Detach { disk: "v".into(), force: false, only_if_stopped: true };
    world.apply_batch(outsider, Vec::new(), vec![detach]);
    world
}
