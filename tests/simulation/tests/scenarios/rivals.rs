//! Rule 9: which changes by others make Berth stand down, and what it leaves to a lease's holder.

use super::*;

#[test]
fn a_rival_attacher_makes_berth_stand_down() {
    let edits: [fn(&mut Attachment); 3] = [
        |it| it.finalizer = false,
        |it| it.status.attached = false,
        |it| it.status.metadata = Default::default(),
    ];
    for edit in edits {
        let mut world = base(ec2());
        for _ in 0..3 {
            assert_eq!(world.summary().role, Role::Leading);
            world.api.attachments.edit(&world.attachment_name("n1", "v"), edit);
            world.run(seconds(5));
        }
        assert!(matches!(world.summary().role, Role::StandingDown(_)));
    }
}

#[test]
fn a_rival_that_makes_attachments_makes_berth_stand_down() {
    let mut world = base(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    let made = Attachment {
        driver: FOREIGN_DRIVER.into(),
        source: Source::Pv("x".into()),
        finalizer: false,
        node_id: None,
        record: None,
        status: Status::default(),
        ..world.attachment("n1", "v").unwrap().clone()
    };
    for _ in 0..3 {
        assert_eq!(world.summary().role, Role::Leading);
        world.api.attachments.create(world.attachment_name("n1", "x"), made.clone());
        world.run(seconds(5));
    }
    assert!(matches!(world.summary().role, Role::StandingDown(_)));
}

#[test]
fn the_work_of_programs_that_berth_relies_on_is_no_rivalry() {
    for mode in [Mode::Controller, Mode::Attacher] {
        let mut world = cluster(in_mode(mode));
        world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
        for node in ["n1", "n2", "n1", "n2"] {
            world.start_pod("p", node, &["v", "x"]);
            world.throughout(seconds(25), |w| w.summary().role == Role::Leading);
            assert!(world.is_mountable(node, "v") && world.is_mountable(node, "x"));
        }
    }
}

#[test]
fn a_cloud_is_not_verified_without_its_drivers_lease() {
    let mut world = base(Setup { stock_attacher: true, ..ec2() });
    world.start_pod("q", "n1", &["v"]);
    world.api.nodes.edit(&"n1".into(), |node| node.ready = false);
    world.throughout(minutes(2), |w| w.calls().next().is_none());
}

#[test]
fn a_change_of_the_drivers_lease_hands_its_attachments_over_at_once() {
    let mut world = cluster(unverified(ec2()));
    world.set_rate(Fault::Throttling, 1.0);
    world.start_pod("p", "n1", &["v"]);
    world.run(seconds(12));
    world.lose_driver_lease();
    let refusal = Failure::new(Wait::Throttled);
    world.within(millis(10), |w| {
        w.wait("n1", "v") == Some(Wait::ExternalAttacherFailed(refusal.clone()))
    });
}

#[test]
fn a_failover_tool_that_deletes_attachments_is_no_rival() {
    let mut world = cluster(ec2());
    for name in ["x", "y", "z"] {
        world.add_volume(name, csi_volume(FOREIGN_DRIVER, name));
        mount(&mut world, name, name);
    }
    for name in ["x", "y", "z"] {
        world.api.delete_attachment(&world.attachment_name("n1", name));
        world.throughout(seconds(5), |w| w.summary().role == Role::Leading);
    }
}
