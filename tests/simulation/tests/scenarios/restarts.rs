//! Rule 5 across processes: what a new leader waits out, and what it need not.

use super::*;

/// Kubelet has unmounted `v`, and will report nothing more.
fn release(world: &mut World) {
    world.set_partitioned("i1", true);
    world.api.nodes.edit(&"n1".into(), |node| node.in_use.clear());
    world.delete_pod("p");
}

#[test]
fn a_finished_attach_is_reversed_at_once() {
    let mut world = base(azure());
    world.restart(seconds(0));
    world.run(seconds(1));
    release(&mut world);
    world.within(seconds(1), |w| !w.detaches().is_empty());
}

#[test]
fn an_unfinished_attach_is_waited_out_and_is_no_repair() {
    let mut world = cluster(azure());
    world.set_rate(Fault::RefusedCall, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(1));
    world.restart(seconds(0));
    world.run(seconds(1));
    world.set_rate(Fault::RefusedCall, 0.0);
    release(&mut world);
    world.throughout(seconds(85), |w| w.detaches().is_empty() && w.attachment("n1", "v").is_some());
    world.within(seconds(10), |w| w.attachment("n1", "v").is_none());
    assert!(!world.measurements().any(|it| matches!(it, Measurement::Repair { .. })));
}

#[test]
fn a_full_node_shows_the_disk_absent_only_once_no_earlier_attach_can_take_effect() {
    for (tried_for, detaches) in [(seconds(5), 1), (minutes(3), 0)] {
        let mut world = cluster(unverified(ec2()));
        world.set_capacity(0);
        world.start_pod("p", "n1", &["v"]);
        world.run(seconds(1));
        world.restart(seconds(0));
        world.run(tried_for);
        release(&mut world);
        world.within(seconds(40), |w| w.attachment("n1", "v").is_none());
        assert_eq!(world.detaches().len(), detaches);
    }
}

#[test]
fn a_refusal_does_not_show_that_an_earlier_attach_came_to_nothing() {
    let mut world = cluster(unverified(ec2()));
    world.set_rate(Fault::AbandonedOperation, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(1), |w| w.holds("i1", "v"));
    world.set_rate(Fault::AbandonedOperation, 0.0);
    world.set_rate(Fault::RefusedCall, 1.0);
    world.run(minutes(2));
    release(&mut world);
    world.set_rate(Fault::RefusedCall, 0.0);
    world.within(seconds(5), |w| !w.holds("i1", "v"));
}

#[test]
fn a_stored_settling_time_is_rounded_up() {
    let causes: [fn(&mut World); 2] = [
        |w| {
            w.set_rate(Fault::LostCall, 1.0);
            w.start_pod("p", "n1", &["v"]);
            w.within(seconds(1), |w| matches!(w.wait("n1", "v"), Some(Wait::OutcomeUnknown(_))));
            w.set_rate(Fault::LostCall, 0.0);
        },
        |w| {
            mount(w, "p", "v");
            w.api.attachments.edit(&w.attachment_name("n1", "v"), |it| {
                it.record.as_mut().unwrap().handle = "other".into();
            });
            w.restart(seconds(0));
        },
    ];
    for cause in causes {
        let mut world = cluster(azure());
        cause(&mut world);
        let settles_at_earliest = world.now() + Flavor::Luns.pacing().settling_time;
        world.run(seconds(10));
        let stored = world.attachment("n1", "v").and_then(|it| it.record.as_ref()?.settles_at);
        assert!(stored.map(Time::from_unix_seconds) >= Some(settles_at_earliest));
    }
}

#[test]
fn a_withdrawn_volume_is_not_listed_while_the_last_leaders_deletion_may_take_effect() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    mount(&mut world, "p", "x");
    world.delete_pod("p");
    world.within(seconds(12), |w| !w.is_listed("n1", "x"));
    world.restart(seconds(0));
    world.start_pod("p", "n1", &["x"]);
    world.throughout(seconds(9), |w| !w.is_listed("n1", "x"));
    world.within(seconds(2), |w| w.is_mountable("n1", "x"));
}

#[test]
fn no_detach_starts_while_the_last_leader_may_still_drop_the_finalizer() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(in_mode(mode));
        world.restart(seconds(1));
        world.api.delete_attachment(&world.attachment_name("n1", "v"));
        release(&mut world);
        world.throughout(seconds(10), |w| w.detaches().is_empty());
        world.within(seconds(2), |w| !w.detaches().is_empty());
    }
}

#[test]
fn an_inherited_attachment_that_names_no_machine_is_verified_on_its_nodes() {
    let mut world = base(in_mode(Mode::Monitor));
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.node_id = None);
    world.restart(seconds(0));
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| !w.events("VolumeNotAttached").is_empty());
}

#[test]
fn an_old_deletion_does_not_detach_a_disk_that_is_mounted_under_an_alias() {
    for has_attachment in [true, false] {
        let mut world = base(azure());
        world.add_volume("respelt", cloud_volume("V"));
        let mounted = world.attachment_name("n1", "v");
        let mut old = world.attachment("n1", "v").unwrap().clone();
        (old.source, old.deleted) = (Source::Pv("respelt".into()), Some(world.now()));
        old.record.as_mut().unwrap().handle = "V".into();
        world.restart(seconds(1));
        world.api.attachments.create(world.attachment_name("n1", "respelt"), old);
        if !has_attachment {
            world.api.attachments.remove(&mounted);
        }
        world.throughout(minutes(3), |w| w.detaches().is_empty());
        assert!(world.attachment("n1", "respelt").is_none() && world.is_mountable("n1", "v"));
    }
}
