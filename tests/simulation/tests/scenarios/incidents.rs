//! What an operator is told of outages, overrides and forced detaches.

use super::fast_failover::failing_over;
use super::pod_restarts::{one_node, restarting};
use super::*;

fn reasons(world: &World) -> Vec<&'static str> {
    world.incidents().iter().map(Incident::reason).collect()
}

fn length_of_outage(world: &World) -> Option<u64> {
    world.incidents().iter().find_map(|it| match &it.what {
        Happened::OutageEnded(_, length) => Some(length.as_secs()),
        _ => None,
    })
}

fn forced_detaches(world: &World) -> usize {
    world.measurements().filter(|it| matches!(it, Measurement::ForcedDetach { .. })).count()
}

#[test]
fn an_ordinary_move_is_no_incident() {
    for mode in MODES {
        let mut world = base(in_mode(mode));
        move_pod(&mut world);
        world.within(minutes(1), |w| w.is_mounted("i2", "v"));
        assert_eq!(reasons(&world), [""; 0]);
    }
}

#[test]
fn a_dead_node_is_an_outage_with_every_setting_off_until_it_returns() {
    for mode in MODES {
        let mut world = base(in_mode(mode));
        world.set_power("i1", Power::Stopped);
        world.within(minutes(1), |w| reasons(w) == ["OutageBegan"]);
        let [(pv, outage)] = &world.outages()[..] else { panic!() };
        assert_eq!((pv.as_str(), outage.cause), ("v", OutageCause::NodeDown));
        world.run(minutes(1));
        world.set_power("i1", Power::Running);
        world.within(seconds(30), |w| w.outages().is_empty());
        assert!(length_of_outage(&world).is_some_and(|it| (60..90).contains(&it)));
    }
}

#[test]
fn a_failover_is_told_in_order_and_counts_from_the_last_heartbeat() {
    for mode in MODES {
        let mut world = base(failing_over(mode));
        world.set_power("i1", Power::Stopped);
        world.within(seconds(25), |w| length_of_outage(w).is_some());
        let mut expected =
            vec!["OutageBegan", "ForcedDetach", "VolumeDetached", "VolumeAttached", "OutageEnded"];
        expected.retain(|it| *it != "ForcedDetach" || mode != Mode::Monitor);
        assert_eq!(reasons(&world), expected, "{mode:?}");
        assert!(length_of_outage(&world).is_some_and(|it| (11..25).contains(&it)));
        for Incident { users, .. } in world.incidents() {
            assert_eq!(users.claim.as_ref().map(|it| &it.name), Some(&claim_name("v")));
            assert_eq!(users.pods, [claim_name("p")]);
        }
    }
}

#[test]
fn a_lost_disk_is_an_outage_until_the_pod_has_a_new_mount() {
    for mode in MODES {
        let mut world = one_node(restarting(mode));
        world.set_unmounts_stuck("i1", true);
        world.detach_by_hand("i1", "v");
        world.run(minutes(2));
        assert!(matches!(&world.outages()[..], [(_, it)] if it.cause == OutageCause::DiskLost));
        world.set_unmounts_stuck("i1", false);
        world.within(minutes(2), |w| w.can_write("i1", "v") && w.outages().is_empty());
        assert_eq!(
            reasons(&world).iter().filter(|it| **it == "OutageEnded").count(),
            1,
            "{mode:?}"
        );
    }
}

#[test]
fn an_outage_that_no_pod_waits_for_is_dropped() {
    let mut world = base(ec2());
    world.set_power("i1", Power::Stopped);
    world.within(minutes(1), |w| !w.outages().is_empty());
    world.delete_pod("p");
    world.within(minutes(16), |w| w.outages().is_empty());
}

#[test]
fn a_forced_detach_counts_once_and_names_the_pod_that_has_gone() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = base(in_mode(mode));
        world.set_power("i1", Power::Stopped);
        world.delete_pod("p");
        world.within(minutes(1), |w| w.attachment("n1", "v").is_none());
        assert_eq!(forced_detaches(&world), 1, "{mode:?}");
        let forced = world.incidents().iter().find(|it| it.reason() == "ForcedDetach").unwrap();
        assert_eq!(forced.users.pods, [claim_name("p")]);
        assert!(forced.to_string().contains("machine i1 is stopped"), "{forced}");
    }
}

#[test]
fn an_override_is_told_when_it_is_set_and_when_it_is_removed() {
    let mut world = base(ec2());
    for is_set in [true, false] {
        world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = is_set.then(|| "true".into()));
        world.run(seconds(1));
    }
    assert_eq!(reasons(&world), ["OverrideSet", "OverrideRemoved"]);
}

#[test]
fn a_force_that_names_an_attachment_serves_only_that_one() {
    let mut world = base(ec2());
    let uid =
        world.api.attachments.revision(&world.attachment_name("n1", "v")).unwrap().uid.clone();
    let value = NodeName::new(format!("n1/{uid}"));
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some(value));
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.within(seconds(20), |w| w.attachment("n1", "v").is_none());

    world.set_unmounts_stuck("i1", false);
    world.run(minutes(1));
    mount(&mut world, "p", "v");
    world.set_unmounts_stuck("i1", true);
    world.delete_pod("p");
    world.throughout(minutes(3), |w| w.holds("i1", "v"));
}

#[test]
fn in_attacher_mode_a_pod_that_waits_for_its_attachment_waits_to_attach() {
    let mut world = base(in_mode(Mode::Attacher));
    world.api.pvs.edit(&"v".into(), |pv| pv.paused = true);
    world.start_pod("q", "n2", &["v"]);
    world.run(minutes(3));
    let waits = world.summary().waits;
    let on_n2 = waits.iter().find(|it| it.node.as_str() == "n2").unwrap();
    assert_eq!(on_n2.direction, Direction::Attach);
    assert_eq!(world.events("DetachHeld").len(), 0);
}

#[test]
fn a_lost_disk_is_reported_while_the_stock_attacher_has_the_lease_and_then_repaired() {
    let mut world = base(Setup { stock_attacher: true, ..in_mode(Mode::Attacher) });
    world.detach_by_hand("i1", "v");
    world.within(minutes(1), |w| w.wait("n1", "v") == Some(Wait::Disagreement(Drift::NotAttached)));
    assert!(world.changes().is_empty());
    world.retire_stock_attacher();
    world.throughout(minutes(3), |w| !w.outages().is_empty());
    assert!(world.holds("i1", "v") && world.summary().pods_needing_restart == 1);
}
