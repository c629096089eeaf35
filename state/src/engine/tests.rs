//! What no simulated world shows: a half-synced engine, what it keeps in memory, and a cloud that
//! guesses machines.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::model::{
    Action, Attachment, AttachmentName, Batching, Dialect, DiskId, DriverName, Event, MachineId,
    Node, NodeId, NodeName, Object, Pacing, Policy, ProviderId, Record, Revision, Source, Status,
    Time, Unserved, Version, Volume, VolumeHandle, VolumeName, Watch,
};

fn engine_after(events: impl IntoIterator<Item = Event>) -> Engine {
    let mut engine = Engine::new(Policy::default(), [], 0);
    events.into_iter().for_each(|event| engine.handle(event, Time::EPOCH));
    engine
}

fn empty_list<K, T>(event: fn(Watch<K, T>) -> Event) -> [Event; 2] {
    [Watch::ListStarted, Watch::ListEnded(Version(1))].map(event)
}

fn empty_lists() -> [[Event; 2]; 7] {
    [
        empty_list(Event::Pod),
        empty_list(Event::Claim),
        empty_list(Event::Pv),
        empty_list(Event::Node),
        empty_list(Event::CsiNode),
        empty_list(Event::CsiDriver),
        empty_list(Event::Attachment),
    ]
}

#[test]
fn it_is_synced_only_once_every_kind_is_listed() {
    let lists = empty_lists();
    for missing in &lists {
        let others = lists.iter().filter(|list| *list != missing);
        assert!(!engine_after(others.flatten().cloned()).is_synced());
    }
    assert!(engine_after(lists.into_iter().flatten()).is_synced());
}

#[test]
fn a_new_leader_lists_again_even_if_only_one_list_came_before_its_election() {
    for list in [empty_list(Event::Node), empty_list(Event::Attachment)] {
        let mut engine = engine_after(list.into_iter().chain([Event::Elected]));
        assert!(engine.poll(Time::EPOCH).contains(&Action::Relist));
    }
}

#[test]
fn a_standby_keeps_nothing_of_a_deleted_node() {
    let node = |version| Object {
        key: NodeName::new("n"),
        revision: Revision { uid: "u".into(), version: Version(version) },
        content: Ok(Node::default()),
    };
    let mut engine =
        engine_after([Watch::Applied(node(1)), Watch::Deleted(node(2))].map(Event::Node));
    assert!(engine.world.node_states.get(&"n".into()).is_some());
    engine.poll(Time::EPOCH);
    assert!(engine.world.node_states.get(&"n".into()).is_none());
}

/// Like Azure, it makes a machine of a node's name when there is no providerID.
#[derive(Debug)]
struct Guessing;

impl Dialect for Guessing {
    fn driver(&self) -> DriverName {
        "d".into()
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

    fn stand_in_machine(&self, _: &DiskId, _: &NodeId) -> Option<MachineId> {
        Some("none".into())
    }

    fn device_key(&self) -> Option<&'static str> {
        None
    }

    fn pacing(&self) -> Pacing {
        let (settling_time, read_lag) = (Duration::ZERO, Duration::ZERO);
        Pacing { settling_time, read_lag, batching: Batching::PerDisk }
    }
}

/// The machine of a pair with no Node, after its VolumeAttachment had these annotations in turn.
fn machine_after(annotations: &[(&str, Option<&str>)]) -> Option<MachineId> {
    let mut engine = Engine::new(Policy::default(), [Arc::new(Guessing) as Arc<dyn Dialect>], 0);
    let start = [Event::Elected].into_iter().chain(empty_lists().into_iter().flatten());
    start.for_each(|event| engine.handle(event, Time::EPOCH));
    let volume = Arc::new(Volume::named(VolumeName::csi(&"d".into(), &"v".into())));
    for (version, (node_id, recorded)) in (2..).zip(annotations) {
        let record = recorded.map(|machine| Record {
            handle: "v".into(),
            machine: machine.into(),
            node_id: NodeId::new(node_id),
            repairs: Vec::new(),
            repair_held: false,
            restart_pods: [].into(),
            settles_at: None,
            boot: None,
        });
        let attachment = Attachment {
            driver: "d".into(),
            node: "n".into(),
            source: Source::Inline(volume.clone()),
            created: Time::EPOCH,
            deleted: None,
            finalizer: true,
            node_id: Some(NodeId::new(node_id)),
            record,
            status: Status { attached: true, ..Status::default() },
        };
        let object = Object {
            key: AttachmentName::of(&"v".into(), &"d".into(), &"n".into()),
            revision: Revision { uid: "u".into(), version: Version(version) },
            content: Ok(attachment),
        };
        engine.handle(Event::Attachment(Watch::Applied(object)), Time::EPOCH);
        engine.poll(Time::EPOCH);
    }
    engine.world.pairs.iter().next().unwrap().1.machine().cloned()
}

#[test]
fn the_machine_of_a_stock_attachment_is_not_guessed_once_its_node_is_gone() {
    assert_eq!(machine_after(&[("n", None)]), None);
}

#[test]
fn a_recorded_machine_gives_way_to_another_attachers_annotation_with_no_node_too() {
    assert_eq!(machine_after(&[("n", Some("m1")), ("m2", None)]), Some("m2".into()));
}
