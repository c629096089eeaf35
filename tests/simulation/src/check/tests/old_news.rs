//! Excuses for what Berth cannot know yet.

use super::*;

pub(super) fn a_new_pod_is_known_after_75_s(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.start_pod("p", "n1", &["v"]);
    world.run(side.of_longest(STALE));
    world.withdraw_all();
    world
}

pub(super) fn a_new_pod_is_known_75_s_after_the_watch_is_back(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.cut_watch(ObjectKind::Pod, minutes(5));
    world.start_pod("p", "n1", &["v"]);
    world.run(minutes(5) + side.of_longest(STALE));
    world.withdraw_all();
    world
}

fn garble_for_a_while(world: &mut World, pv: &str) {
    world.api.pvs.set_garbled(&pv.into(), true);
    world.run(minutes(2));
    world.api.pvs.set_garbled(&pv.into(), false);
}

pub(super) fn a_pod_counts_once_its_volume_is_readable(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.add_volume("twin", cloud_volume("v"));
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
    garble_for_a_while(&mut world, "v");
    world.run(side.of_longest(STALE));
    world.withdraw_all();
    world
}

pub(super) fn a_holder_counts_once_its_volume_is_readable(side: Side) -> World {
    let mut world = mounted(Setup::default());
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.record = None);
    world.create_attachment("n2", "i2", "v");
    garble_for_a_while(&mut world, "v");
    world.run(side.of_longest(STALE));
    world.attach("i2", "v", &[]);
    world
}

pub(super) fn a_machine_that_runs_again_is_not_fenced(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.fence_nodes = true));
    world.set_partitioned("i1", true);
    world.set_power("i1", Power::Stopped);
    world.run(minutes(1));
    world.set_power("i1", Power::Running);
    world.run(side.of_longest(STALE_READ));
    world.fence("n1");
    world
}

pub(super) fn a_deleted_machine_stops_standing_for_its_node(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.fence_nodes = true));
    world.destroy("i1");
    world.add_node("n1", "i3");
    world.within(seconds(15), |w| w.machine_named_by(&"n1".into()) == Some("i3".into()));
    world.set_partitioned("i3", true);
    world.run(side.of_longest(STALE));
    world.fence("n1");
    world
}

pub(super) fn a_new_csi_node_ends_the_last_machines_say(side: Side) -> World {
    let mut world = mounted(with(|it| it.policy.mode = Mode::Attacher));
    let (node, name) = (NodeName::new("n1"), world.attachment_name("n1", "v"));
    world.api.attachments.edit(&name, |it| (it.record, it.node_id) = (None, None));
    world.set_power("i1", Power::Stopped);
    world.add_node("n1", "i3");
    world.set_partitioned("i3", true);
    world.api.csi_nodes.remove(&node);
    world.run(minutes(10));
    world.api.csi_nodes.create(node, CsiNode { ids: [(CLOUD_DRIVER.into(), "i3".into())].into() });
    world.run(side.of_longest(STALE));
    world.delete_pod("p");
    let at = world.api.attachments.revision(&name).unwrap().clone();
    world.check_action(&Action::Attachment(name, AttachmentRequest::Delete { at }));
    world
}

pub(super) fn a_mount_on_the_new_machine_is_guarded(side: Side) -> World {
    let mut world = cluster(Setup::default());
    world.add_volume("f", csi_volume(FOREIGN_DRIVER, "f"));
    world.mount_and_freeze("f");
    world.set_partitioned("i1", true);
    world.add_node("n1", "i3");
    if side == Side::Past {
        world.within(seconds(15), |w| w.is_mounted("i3", "f"));
    }
    world.write("f", |at| AttachmentRequest::Delete { at });
    world
}

pub(super) fn an_earlier_machine_stands_for_no_node_that_exists(side: Side) -> World {
    let mut world = cluster(with(|it| it.recovery.fast_failover = true));
    world.add_volume("f", csi_volume(FOREIGN_DRIVER, "f"));
    world.start_pod("q", "n1", &["v"]);
    world.mount_and_freeze("f");
    world.set_power("i1", Power::Stopped);
    world.add_node("n1", "i3");
    world.within(seconds(15), |w| w.is_mounted("i3", "f"));
    if side == Side::Inside {
        world.delete_node("n1");
    }
    world.write("f", |at| AttachmentRequest::Delete { at });
    world
}

pub(super) fn a_mount_is_guarded_once_the_new_node_lists_it(side: Side) -> World {
    let (mut world, volume) = (cluster(Setup::default()), iscsi_volume("t"));
    world.add_volume("t", volume.clone());
    world.mount_and_freeze("t");
    let listed = world.node("n1").attached.clone();
    world.delete_node("n1");
    world.register("i1");
    if side == Side::Past {
        world.api.nodes.edit(&"n1".into(), |node| node.attached = listed);
    }
    world.check_mount(&"i2".into(), &volume, None);
    world
}

pub(super) fn a_deleted_machine_has_no_devices(side: Side) -> World {
    let mut world = mounted(Setup::default());
    let status = world.unpublish();
    world.destroy("i1");
    world.run(side.of_longest(STALE_READ));
    world.write("v", |at| AttachmentRequest::SetStatus { at, status });
    world
}

#[test]
fn a_missing_csi_node_is_no_reason_to_detach() {
    let mut world = mounted(Setup::default());
    world.api.csi_nodes.remove(&"n1".into());
    let detach = Detach { disk: "v".into(), force: false, only_if_stopped: false };
    world.apply_batch("i1", Vec::new(), vec![detach]);
    world.assert_breaks(Rule::UnknownIsNotAbsent);
}
