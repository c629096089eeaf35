//! What the task that owns the engine and recovery receives, and which changes go to which.

use std::collections::BTreeMap;

use berth_state::recovery::{self, Lease, PodHealth};
use berth_state::{
    Attachment, Claim, CsiDriver, CsiNode, Event, Input, Node, NodeName, Object, ObjectKind,
    PersistentVolume, Pod, PvName, Watch,
};

use super::slim::Kind;
use crate::election::StoredOutage;

#[expect(clippy::large_enum_variant, reason = "most messages are of the large kind")]
pub(crate) enum Message {
    Engine(Input),
    Recovery(recovery::Input),
    /// Those that the last leader left on the Lease.
    OutagesEarlier(BTreeMap<PvName, StoredOutage>),
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Engine(event.into())
    }
}

/// A kind of object that the engine keeps.
pub(crate) trait EngineKind: Kind {
    const KIND: ObjectKind;

    fn event(change: Watch<Self::Key, Self>) -> Event;
}

macro_rules! engine_kinds {
    ($($object:ty => $name:ident,)*) => {$(
        impl EngineKind for $object {
            const KIND: ObjectKind = ObjectKind::$name;

            fn event(change: Watch<Self::Key, Self>) -> Event {
                Event::$name(change)
            }
        }
    )*};
}

engine_kinds! {
    Pod => Pod,
    Claim => Claim,
    PersistentVolume => Pv,
    Node => Node,
    CsiNode => CsiNode,
    CsiDriver => CsiDriver,
    Attachment => Attachment,
}

/// A kind of object that the controller watches.
pub(crate) trait Watched: Kind {
    fn messages(change: Watch<Self::Key, Self>) -> impl Iterator<Item = Message> + Send;
    fn watch_lost() -> Message;
    fn watch_back() -> Message;
}

impl<K: EngineKind> Watched for K {
    fn messages(change: Watch<K::Key, K>) -> impl Iterator<Item = Message> + Send {
        std::iter::once(K::event(change).into())
    }

    fn watch_lost() -> Message {
        Message::Engine(Input::WatchLost(K::KIND))
    }

    fn watch_back() -> Message {
        Message::Engine(Input::WatchBack(K::KIND))
    }
}

impl Watched for Lease {
    fn messages(change: Watch<NodeName, Self>) -> impl Iterator<Item = Message> + Send {
        std::iter::once(Message::Recovery(recovery::Input::Lease(change)))
    }

    fn watch_lost() -> Message {
        Message::Recovery(recovery::Input::LeaseWatchLost)
    }

    fn watch_back() -> Message {
        Message::Recovery(recovery::Input::LeaseWatchBack)
    }
}

/// One watch serves both, so each object is fetched and parsed once.
macro_rules! shared_kinds {
    ($($recovery:ty, $engine:ty => $name:ident;)*) => {$(
        impl Watched for ($recovery, $engine) {
            fn messages(change: Watch<Self::Key, Self>) -> impl Iterator<Item = Message> + Send {
                let (first, second) = unzip(change);
                [Message::Recovery(recovery::Input::$name(first)), Event::$name(second).into()]
                    .into_iter()
            }

            fn watch_lost() -> Message {
                <$engine>::watch_lost()
            }

            fn watch_back() -> Message {
                <$engine>::watch_back()
            }
        }
    )*};
}

shared_kinds! {
    recovery::Node, Node => Node;
    PodHealth, Pod => Pod;
}

pub(crate) fn unzip<K: Clone, A, B>(change: Watch<K, (A, B)>) -> (Watch<K, A>, Watch<K, B>) {
    type Variant<K, T> = fn(Object<K, T>) -> Watch<K, T>;
    let split = |Object { key, revision, content }, first: Variant<K, A>, second: Variant<K, B>| {
        let (a, b) = match content {
            Ok((a, b)) => (Ok(a), Ok(b)),
            Err(failure) => (Err(berth_state::Failure::clone(&failure)), Err(failure)),
        };
        (
            first(Object { key: K::clone(&key), revision: revision.clone(), content: a }),
            second(Object { key, revision, content: b }),
        )
    };
    match change {
        Watch::ListStarted => (Watch::ListStarted, Watch::ListStarted),
        Watch::ListEnded(version) => (Watch::ListEnded(version), Watch::ListEnded(version)),
        Watch::Listed(object) => split(object, Watch::Listed, Watch::Listed),
        Watch::Applied(object) => split(object, Watch::Applied, Watch::Applied),
        Watch::Deleted(object) => split(object, Watch::Deleted, Watch::Deleted),
    }
}
