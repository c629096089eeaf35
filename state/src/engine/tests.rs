//! What no simulated world shows: a half-synced engine, and what it keeps in memory.

use super::Engine;
use crate::model::{Action, Event, Node, NodeName, Object, Policy, Revision, Time, Version, Watch};

fn engine_after(events: impl IntoIterator<Item = Event>) -> Engine {
    let mut engine = Engine::new(Policy::default(), [], 0);
    events.into_iter().for_each(|event| engine.handle(event, Time::EPOCH));
    engine
}

fn empty_list<K, T>(event: fn(Watch<K, T>) -> Event) -> [Event; 2] {
    [Watch::ListStarted, Watch::ListEnded(Version(1))].map(event)
}

#[test]
fn it_is_synced_only_once_every_kind_is_listed() {
    let lists = [
        empty_list(Event::Pod),
        empty_list(Event::Claim),
        empty_list(Event::Pv),
        empty_list(Event::Node),
        empty_list(Event::CsiNode),
        empty_list(Event::CsiDriver),
        empty_list(Event::Attachment),
    ];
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
