//! An engine that is handed a world's objects once, for what the simulated process never asks of it.

use super::*;

/// A new leader in `attacher` mode.
fn engine_for(world: &World, dialect: impl Dialect + 'static, held: bool) -> Engine {
    let policy = in_mode(Mode::Attacher).policy;
    let mut engine = Engine::new(policy, [Arc::new(dialect) as Arc<dyn Dialect>], 0);
    engine.note_incidents();
    engine.handle(Event::Elected, world.now());
    engine.handle(Event::DriverLease { driver: CLOUD_DRIVER.into(), held }, world.now());
    engine.poll(world.now());
    macro_rules! list {
        ($($store:ident as $kind:ident),*) => {$(
            engine.handle(Event::$kind(Watch::ListStarted), world.now());
            for (key, it) in world.api.$store.iter() {
                let Some(revision) = world.api.$store.revision(key).cloned() else { continue };
                let object = Object { key: key.clone(), revision, content: Ok(it.clone()) };
                engine.handle(Event::$kind(Watch::Listed(object)), world.now());
            }
            engine.handle(Event::$kind(Watch::ListEnded(Version::default())), world.now());
        )*};
    }
    list!(pods as Pod, claims as Claim, pvs as Pv, nodes as Node, csi_nodes as CsiNode);
    list!(drivers as CsiDriver, attachments as Attachment);
    engine
}

fn in_the_middle_of_an_attach() -> World {
    let mut world = cluster(in_mode(Mode::Attacher));
    world.start_pod("p", "n1", &["v"]);
    world.within(seconds(5), |w| !w.attaches().is_empty());
    world
}

#[derive(Debug)]
struct NothingToAttach;

impl Dialect for NothingToAttach {
    fn driver(&self) -> DriverName {
        CLOUD_DRIVER.into()
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        Ok(handle.as_str().into())
    }

    fn machine(&self, node: &NodeId, _: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        self.stored_machine(node.as_str())
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        Ok(stored.into())
    }

    fn device_key(&self) -> Option<&'static str> {
        None
    }

    fn pacing(&self) -> Pacing {
        Flavor::Names.pacing()
    }

    fn capabilities(&self) -> Capabilities {
        let mut can = Capabilities::default();
        can.attaches = false;
        can
    }
}

#[test]
fn a_driver_with_nothing_to_attach_has_only_its_open_attachments_marked_and_only_under_its_lease() {
    let cases: [(fn(&mut Attachment), _, _); 4] = [
        (|_| {}, true, true),
        (|_| {}, false, false),
        (|it| it.status.attached = true, true, false),
        (|it| it.deleted = Some(it.created), true, false),
    ];
    for (change, has_lease, is_marked) in cases {
        let mut world = in_the_middle_of_an_attach();
        world.api.attachments.edit(&world.attachment_name("n1", "v"), change);
        let actions = engine_for(&world, NothingToAttach, has_lease).poll(world.now());
        let marks = |it: &Action| matches!(it, Action::Attachment(_, AttachmentRequest::SetStatus { status, .. }) if status.attached);
        assert_eq!(actions.iter().any(marks), is_marked, "{actions:?}");
    }
}

#[test]
fn a_call_is_traced_to_its_attachment_and_its_pods() {
    let world = in_the_middle_of_an_attach();
    let mut engine = engine_for(&world, Flavor::Names, true);
    engine.poll(world.now());
    let name = world.attachment_name("n1", "v");
    assert_eq!(engine.attachment_of_call(&"i1".into(), &"v".into()), Some(&name));
    let key = PairKey { node: "n1".into(), volume: cloud_volume("v").name };
    assert_eq!(engine.users_of_pair(&key).unwrap().pods, [claim_name("p")]);
}

#[test]
fn a_pause_and_a_forced_detach_are_each_shown_as_an_override() {
    let mut world = base(ec2());
    world.api.pvs.edit(&"w".into(), |pv| pv.paused = true);
    world.api.pvs.edit(&"v".into(), |pv| pv.force_detach_from = Some("n1".into()));
    assert_eq!(engine_for(&world, Flavor::Names, true).overrides().len(), 2);
}
