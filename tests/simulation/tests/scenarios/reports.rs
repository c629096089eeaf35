//! What people are told: events, errors on a VolumeAttachment, and the figures behind the metrics.

use super::*;

fn warnings(world: &World) -> usize {
    world
        .actions()
        .iter()
        .filter(|it| matches!(it, Action::Notify(it) if it.note.is_warning()))
        .count()
}

#[test]
fn an_ordinary_life_shows_no_warning_and_no_error() {
    for (mode, successes) in [(Mode::Controller, 1), (Mode::Attacher, 0)] {
        let mut world = cluster(in_mode(mode));
        world.start_pod("p", "n1", &["v"]);
        world.within(seconds(2), |w| !w.attaches().is_empty());
        assert_eq!(world.wait("n1", "v"), Some(Wait::Attaching));
        world.within(seconds(20), |w| w.is_mounted("i1", "v"));
        world.delete_pod("p");
        world.within(seconds(20), |w| w.attachment("n1", "v").is_none());
        assert_eq!(
            (warnings(&world), world.events("SuccessfulAttachVolume").len()),
            (0, successes)
        );
        assert!(!has_requested(&world, |it| {
            matches!(it, AttachmentRequest::SetStatus { status, .. } if !status.attached || status.detach_error.is_some())
        }));
    }
}

#[test]
fn a_wait_is_reported_once_it_is_no_longer_ordinary() {
    let waits: [(fn(&mut World), _); 6] = [
        (|w| w.start_pod_with("q", "n1", vec![PodVolume::Inline(Backing::Flex)]), 0),
        (|w| w.start_pod("q", "n2", &["v"]), 1),
        (|w| w.start_pod("q", "n1", &["missing"]), 2),
        (|w| w.start_pod("q", "unknown", &["w"]), 2),
        (
            |w| {
                w.set_rate(Fault::RefusedRequest, 1.0);
                w.start_pod("q", "n1", &["w"]);
            },
            5,
        ),
        (
            |w| {
                w.set_unmounts_stuck("i1", true);
                w.delete_pod("p");
            },
            30,
        ),
    ];
    for (cause, patience) in waits {
        let mut world = base(ec2());
        cause(&mut world);
        world.throughout(seconds(patience), |w| warnings(w) == 0);
        world.within(millis(500), |w| warnings(w) == 1);
    }
}

#[test]
fn trouble_that_ends_and_returns_is_reported_again() {
    let mut world = base(ec2());
    for round in 1..=2 {
        world.set_rate(Fault::RefusedCall, 1.0);
        world.detach_by_hand("i1", "v");
        world.run(minutes(1));
        world.set_rate(Fault::RefusedCall, 0.0);
        world.run(minutes(1));
        let told = ["FailedAttachVolume", "PodRestartNeeded"].map(|it| world.events(it).len());
        assert_eq!(told, [round; 2]);
        world.delete_pod("p");
        world.run(minutes(1));
        world.start_pod("p", "n1", &["v"]);
        world.run(minutes(1));
    }
}

#[test]
fn an_unresolved_volume_is_reported_only_where_berth_is_the_controller() {
    for (mode, managed) in [(Mode::Attacher, true), (Mode::Controller, false)] {
        let mut world = cluster(in_mode(mode));
        world.api.nodes.edit(&"n1".into(), |node| node.managed = managed);
        world.run(seconds(1));
        world.start_pod("p", "n1", &["missing"]);
        world.throughout(minutes(1), |w| warnings(w) == 0);
    }
}

#[test]
fn a_paused_volume_that_needs_no_change_does_not_wait() {
    let mut world = base(ec2());
    world.api.pvs.edit(&"v".into(), |pv| (pv.paused, pv.finalizer) = (true, false));
    world.throughout(minutes(1), |w| w.summary().waits.is_empty() && w.changes().is_empty());
}

#[test]
fn a_moved_disk_and_a_replaced_machine_are_reported_in_every_mode() {
    let moved = Drift::Moved { published: "0".into(), actual: "7".into() };
    let replaced = Drift::MachineReplaced { former: "i1".into() };
    for mode in [Mode::Controller, Mode::Attacher, Mode::Monitor] {
        for drift in [&moved, &replaced] {
            let mut world = base(Setup { flavor: Flavor::Luns, ..in_mode(mode) });
            if *drift == moved {
                world.attach_by_hand("i1", "v", "7");
            } else {
                world.set_partitioned("i1", true);
                world.add_node("n1", "i3");
            }
            let note = Note::Disagreement { volume: "v".into(), drift: drift.clone() };
            world.within(seconds(35), |w| w.events(note.reason()).iter().any(|it| it.note == note));
        }
    }
}

#[test]
fn a_disk_dangles_on_one_machine_though_it_is_recorded_on_another() {
    let mut world = base(ec2());
    world.attach_by_hand("i2", "v", "0");
    world.run(minutes(2));
    let note =
        Note::Disagreement { volume: "v".into(), drift: Drift::Dangling { holder: "i2".into() } };
    let notes: Vec<_> = world.events("DanglingVolume").iter().map(|it| &it.note).collect();
    assert_eq!(notes, [&note; 2], "one for the pod and one for the PersistentVolume");
}

#[test]
fn a_forced_detach_is_counted_once_however_often_it_is_tried() {
    for volume in [cloud_volume("x"), csi_volume(FOREIGN_DRIVER, "x")] {
        let mut world = cluster(ec2());
        world.add_volume("x", volume);
        mount(&mut world, "p", "x");
        world.set_partitioned("i1", true);
        world.set_rate(Fault::RefusedCall, 1.0);
        world.api.nodes.edit(&"n1".into(), |node| node.out_of_service = true);
        world.delete_pod("p");
        world.run(seconds(30));
        let forces = world.measurements().filter_map(|it| match it {
            Measurement::ForcedDetach { force, .. } => Some(force.label()),
            _ => None,
        });
        assert_eq!(forces.collect::<Vec<_>>(), ["out-of-service"]);
    }
}

#[test]
fn volumes_are_counted_by_plugin_and_by_node() {
    let mut world = base(ec2());
    world.add_volume("x", iscsi_volume("target"));
    world.start_pod("q", "n1", &["v", "w", "x"]);
    world.start_pod("waiting", "n2", &["v"]);
    world.run(seconds(5));
    let (summary, cloud) = (world.summary(), cloud_volume("v").name.plugin());
    let counts = |disks| [(cloud.clone(), disks), ("kubernetes.io/iscsi".into(), 1)].into();
    assert_eq!((summary.desired, summary.actual), (counts(3), counts(2)));
    assert_eq!(summary.in_use[&("n1".into(), cloud)], 3);
}

#[test]
fn an_attach_is_not_done_until_the_node_lists_it() {
    let mut world = cluster(ec2());
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(1));
    world.api.nodes.edit(&"n1".into(), |node| node.in_use = [cloud_volume("v").name].into());
    world.throughout(millis(500), |w| w.wait("n1", "v") == Some(Wait::Attaching));
    world.within(seconds(2), |w| w.published("n1", "v").is_some());
    world.set_rate(Fault::RefusedRequest, 1.0);
    world.throughout(seconds(10), |w| w.events("SuccessfulAttachVolume").is_empty());
    assert!(matches!(world.wait("n1", "v"), Some(Wait::ApiFailure(_))));
}

#[test]
fn a_full_node_is_reported_with_the_clouds_own_message() {
    let mut world = cluster(ec2());
    world.set_capacity(0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(2));
    let error = world.attachment("n1", "v").unwrap().status.attach_error.clone().unwrap();
    assert_eq!(*error.message, format!("{}: at most 0 disks fit", Wait::NodeFull));
    assert!(error.node_full);
    assert!(world.events("FailedAttachVolume")[0].note.to_string().ends_with(&*error.message));
    assert_eq!(world.wait("n1", "v"), Some(Wait::NodeFull));
}
