//! What the commands say of a cluster that they look at once.

use super::*;

fn report(inspection: &Inspection, node: &str) -> Option<PairReport> {
    inspection.pairs().into_iter().find(|it| it.key.node.as_str() == node)
}

fn verdict(world: &World, node: &str) -> Option<Verdict> {
    Some(report(&world.inspection(true), node)?.verdict)
}

fn waiting(wait: Wait) -> Option<Verdict> {
    Some(Verdict::Waiting(wait))
}

#[test]
fn a_working_volume_is_settled_and_a_second_pod_waits_for_it() {
    let mut world = base(azure());
    world.start_pod("q", "n2", &["v"]);
    let [first, second] = &world.inspection(true).pairs()[..] else { panic!("not two pairs") };
    assert_eq!((&first.verdict, first.direction), (&Verdict::Settled, Direction::Attach));
    assert_eq!((&first.device, &first.machine), (&Some("0".into()), &Some("i1".into())));
    assert!(first.is_finished() && first.listed && first.in_use);
    assert_eq!(second.verdict, Verdict::Waiting(Wait::HeldByNode("n1".into())));
    assert!(!second.is_finished() && !second.listed && !second.in_use);
}

#[test]
fn a_hold_names_the_machines_power_once_that_is_read() {
    let mut world = base(ec2());
    world.set_partitioned("i1", true);
    world.delete_pod("p");
    let mut inspection = world.inspection(true);
    let held = report(&inspection, "n1").unwrap();
    assert_eq!(held.verdict, Verdict::Waiting(Wait::StillMounted(Holder::Unread)));
    assert_eq!(held.direction, Direction::Detach);
    inspection.set_power(&CLOUD_DRIVER.into(), vec![("i1".into(), Reading::Found(Power::Running))]);
    let verdict = report(&inspection, "n1").map(|it| it.verdict);
    assert_eq!(verdict, waiting(Wait::StillMounted(Holder::Running)));
}

#[test]
fn the_leaders_last_failure_is_read_from_the_attachment() {
    let causes: [(fn(&mut World), _); 3] = [
        (|w| w.set_capacity(0), Wait::NodeFull),
        (|w| w.set_rate(Fault::Throttling, 1.0), Wait::Throttled),
        (|w| w.set_rate(Fault::RefusedCall, 1.0), Wait::Refused(Failure::new("forbidden"))),
    ];
    for (cause, wait) in causes {
        let mut world = cluster(ec2());
        cause(&mut world);
        world.start_pod("p", "n1", &["v"]);
        world.run(seconds(1));
        assert_eq!(verdict(&world, "n1"), waiting(wait));
    }
}

#[test]
fn work_under_way_is_named_with_or_without_a_cloud_to_ask() {
    for with_cloud in [true, false] {
        let mut world = cluster(ec2());
        let report = |w: &World| report(&w.inspection(with_cloud), "n1").unwrap();
        world.start_pod("p", "n1", &["v"]);
        assert_eq!(report(&world).verdict, Verdict::Due("create the VolumeAttachment"));
        world.run(seconds(1));
        assert_eq!(report(&world).verdict, Verdict::Waiting(Wait::Attaching));
        world.within(seconds(20), |w| w.is_mounted("i1", "v"));
        world.delete_pod("p");
        world.within(seconds(12), |w| !w.detaches().is_empty());
        let leaving = report(&world);
        assert_eq!(leaving.verdict, Verdict::Waiting(Wait::Detaching));
        assert!(!leaving.is_finished());
    }
}

#[test]
fn another_drivers_work_is_not_called_berths() {
    let mut world = cluster(ec2());
    world.add_volume("x", csi_volume(FOREIGN_DRIVER, "x"));
    world.set_foreign_attacher_down(true);
    world.start_pod("p", "n1", &["x"]);
    world.run(seconds(1));
    assert_eq!(verdict(&world, "n1"), waiting(Wait::ExternalAttacher));
}

#[test]
fn a_record_to_fix_is_reported_only_where_a_pod_waits_for_it() {
    let mut world = base(ec2());
    world.api.attachments.edit(&world.attachment_name("n1", "v"), |it| it.finalizer = false);
    assert_eq!(verdict(&world, "n1"), Some(Verdict::Settled));
    world
        .api
        .attachments
        .edit(&world.attachment_name("n1", "v"), |it| it.status = Status::default());
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    assert_eq!(verdict(&world, "n1"), Some(Verdict::Due("update the VolumeAttachment")));
}

#[test]
fn a_pod_is_followed_to_its_disk_and_its_machine() {
    let mut world = base(ec2());
    world.start_pod("q", "n2", &["missing"]);
    let (inspection, driver) = (world.inspection(true), DriverName::new(CLOUD_DRIVER));
    let followed = inspection.follow(&PodVolume::Claim(claim_name("v")), &"any".into());
    assert_eq!(followed, Ok(Some(Arc::new(cloud_volume("v")))));
    assert_eq!(inspection.claim(&claim_name("v")), world.api.claims.get(&claim_name("v")));
    assert_eq!(inspection.pv(&"v".into()), world.api.pvs.get(&"v".into()));
    assert_eq!(inspection.pv_of_disk(&"v".into()), Some(&"v".into()));
    assert_eq!(inspection.node(&"n1".into()), Some(world.node("n1")));
    assert_eq!(inspection.nodes(), world.api.nodes.iter().collect());
    assert_eq!(inspection.machine_of(&"n1".into(), &driver), Some(Ok("i1".into())));
    assert_eq!(inspection.node_on(&"i2".into()), Some(&"n2".into()));
    assert_eq!(inspection.machines(&driver), ["i1".into(), "i2".into()]);
    let causes: Vec<_> = inspection.unresolved().into_iter().map(|(_, _, cause)| cause).collect();
    assert_eq!(causes, [Unresolved::ClaimMissing(claim_name("missing"))]);
}

#[test]
fn an_attachment_that_matches_no_known_volume_is_shown() {
    let mut world = base(in_mode(Mode::Monitor));
    world.api.pvs.set_garbled(&"v".into(), true);
    world.api.nodes.edit(&"n1".into(), |node| node.attached.clear());
    let inspection = world.inspection(true);
    let strays: Vec<_> = inspection.strays().map(|(name, _)| name).collect();
    assert_eq!(strays, [&world.attachment_name("n1", "v")]);
}
