//! In `attacher` mode: a disk kept between two VolumeAttachments, of which a new process knows nothing.

use super::*;

/// `v` is mounted and between two VolumeAttachments, and one under an alias is being
/// deleted, when a new process starts.
#[expect(clippy::unwrap_used, reason = "test code")]
fn restart_with_a_kept_disk(meanwhile: impl FnOnce(&mut World)) -> World {
    let mut world = base(Setup { flavor: Flavor::Luns, ..in_mode(Mode::Attacher) });
    world.add_volume("respelt", cloud_volume("V"));
    let mut old = world.attachment("n1", "v").unwrap().clone();
    (old.source, old.deleted) = (Source::Pv("respelt".into()), Some(world.now()));
    old.record.as_mut().unwrap().handle = "V".into();
    world.restart(seconds(1));
    world.api.attachments.create(world.attachment_name("n1", "respelt"), old);
    world.api.attachments.remove(&world.attachment_name("n1", "v"));
    meanwhile(&mut world);
    world
}

#[test]
fn a_kept_disk_passes_to_its_next_attachment_despite_a_restart_and_an_alias() {
    let mut world = restart_with_a_kept_disk(|_| {});
    world.throughout(minutes(4), |w| w.detaches().is_empty());
    assert!(world.attachment("n1", "respelt").is_none() && world.is_mountable("n1", "v"));
}

#[test]
fn a_kept_disk_stays_until_it_is_unmounted_despite_a_restart_and_an_alias() {
    let mut world = restart_with_a_kept_disk(|world| {
        world.set_unmounts_stuck("i1", true);
        world.delete_pod("p");
    });
    world.throughout(minutes(4), |w| w.detaches().is_empty());
    world.set_unmounts_stuck("i1", false);
    world.within(minutes(1), |w| !w.holds("i1", "v") && w.attachment("n1", "respelt").is_none());
}

#[test]
fn a_kept_disk_is_not_detached_by_an_alias_that_adopts_it_after_a_restart() {
    let mut world = base(in_mode(Mode::Attacher));
    world.add_volume("respelt", cloud_volume("V"));
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    world.restart(seconds(1));
    world.api.attachments.remove(&world.attachment_name("n1", "v"));
    // The checker must know that a person, not Berth, left the disk without a record.
    let device = world.device("i1", "v").unwrap().to_owned();
    world.attach_by_hand("i1", "v", &device);
    world.run(seconds(5));
    world.start_pod("q", "n1", &["respelt"]);
    world.within(seconds(20), |w| w.is_mountable("n1", "respelt"));
    world.delete_pod("q");
    world.throughout(minutes(2), |w| w.detaches().is_empty());
    world.set_partitioned("i1", false);
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_kept_disk_passes_to_its_next_attachment_also_when_the_node_was_read_before() {
    let mut world = restart_with_a_kept_disk(|world| {
        world.set_partitioned("i1", true);
        world.delete_pod("p");
    });
    world.run(seconds(20));
    // The detach of another volume reads the Node.
    world.start_pod("other", "n1", &["w"]);
    world.within(minutes(1), |w| w.is_mountable("n1", "w"));
    world.delete_pod("other");
    world.within(minutes(1), |w| !w.holds("i1", "w"));
    world.forget_actions();
    world.start_pod("p", "n1", &["v"]);
    world.throughout(minutes(4), |w| w.detaches().is_empty());
    assert!(world.attachment("n1", "respelt").is_none() && world.is_mountable("n1", "v"));
}

#[test]
fn a_kept_disk_stays_on_a_running_machine_whose_node_is_deleted() {
    let mut world = restart_with_a_kept_disk(|world| {
        world.set_partitioned("i1", true);
        world.delete_pod("p");
    });
    world.run(seconds(20));
    world.delete_node("n1");
    world.throughout(minutes(10), |w| w.holds("i1", "v"));
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn a_kept_disk_stays_while_its_next_attachment_can_get_no_finalizer() {
    let mut world = restart_with_a_kept_disk(|world| {
        world.api.pvs.edit(&"v".into(), |pv| pv.deleting = true);
    });
    world.throughout(minutes(10), |w| w.detaches().is_empty());
    assert!(world.attachment("n1", "v").is_some_and(|it| !it.finalizer));
    world.delete_pod("p");
    world.within(minutes(1), |w| !w.holds("i1", "v"));
}

#[test]
fn the_attacher_does_not_take_a_move_for_a_returning_pod_when_its_watches_lag() {
    let mut world = base(in_mode(Mode::Attacher));
    world.stall_pod_watch(minutes(1));
    world.stall_node_watch(minutes(1));
    move_pod(&mut world);
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
    assert!(!world.holds("i1", "v"));
}

#[test]
fn an_alias_that_never_had_a_kept_disk_waits_for_the_unmount_however_long() {
    let mut world = restart_with_a_kept_disk(|world| {
        let alias = world.attachment_name("n1", "respelt");
        world.api.attachments.edit(&alias, |it| it.status = Default::default());
        // The stock controller then makes no VolumeAttachment, as when another node has one.
        world.stop_stock_controller();
    });
    world.throughout(minutes(10), |w| w.detaches().is_empty());
}
