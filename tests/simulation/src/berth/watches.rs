//! Watches: each kind's events keep their order, and the kinds run apart.

use std::time::Duration;

use berth_state::*;

use super::Message;
use crate::cluster::map_change;
use crate::*;

const LONGEST_DELAY: Duration = seconds(20);
/// How long a watch is out of contact before the engine is told.
const SILENCE_NOTICED_AFTER: Duration = seconds(30);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Pod,
    Claim,
    Pv,
    Node,
    CsiNode,
    CsiDriver,
    Attachment,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Pod,
        Self::Claim,
        Self::Pv,
        Self::Node,
        Self::CsiNode,
        Self::CsiDriver,
        Self::Attachment,
    ];

    fn of(kind: ObjectKind) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.public() == kind)
    }

    pub(crate) fn public(self) -> ObjectKind {
        match self {
            Self::Pod => ObjectKind::Pod,
            Self::Claim => ObjectKind::Claim,
            Self::Pv => ObjectKind::Pv,
            Self::Node => ObjectKind::Node,
            Self::CsiNode => ObjectKind::CsiNode,
            Self::CsiDriver => ObjectKind::CsiDriver,
            Self::Attachment => ObjectKind::Attachment,
        }
    }
}

/// What one watch follows.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Kind(Kind),
    Leases,
}

impl Source {
    fn index(self) -> usize {
        if let Self::Kind(kind) = self { kind as usize } else { Kind::ALL.len() }
    }

    fn lost(self) -> Message {
        match self {
            Self::Kind(kind) => Input::WatchLost(kind.public()).into(),
            Self::Leases => recovery::Input::LeaseWatchLost.into(),
        }
    }

    fn back(self) -> Message {
        match self {
            Self::Kind(kind) => Input::WatchBack(kind.public()).into(),
            Self::Leases => recovery::Input::LeaseWatchBack.into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Stream {
    /// Counts the lists. Events on their way are lost when the next one starts.
    connection: u32,
    watching: bool,
    busy_until: Time,
    listed: Time,
    /// Until then, the API server refuses to list or watch.
    refused_until: Time,
}

impl World {
    /// Tells Berth and the models what was written since the last step.
    pub(crate) fn announce_changes(&mut self) {
        let changes = self.api.take_changes();
        if !changes.is_empty() {
            self.note_repairs();
        }
        for (kind, event) in changes {
            self.trace.event("api", &event);
            self.wake_models(&event);
            if self.process.streams[kind as usize].watching {
                self.stream(Source::Kind(kind), self.messages_for(vec![event]));
            }
        }
        for change in self.api.leases.take_changes() {
            if self.process.streams[Source::Leases.index()].watching {
                self.stream(Source::Leases, vec![recovery::Input::Lease(change).into()]);
            }
        }
    }

    /// Recovery hears of a change ahead of the engine.
    fn messages_for(&self, events: Vec<Event>) -> Vec<Message> {
        let for_recovery = |event: &Event| match event {
            Event::Node(change) => {
                Some(recovery::Input::Node(map_change(change, |it| self.api.node_for_recovery(it))))
            }
            Event::Pod(change) if self.recovery.restart_broken_pods => {
                Some(recovery::Input::Pod(map_change(change, |it| self.api.health_of(it))))
            }
            _ => None,
        };
        let both =
            |event| for_recovery(&event).map(Message::from).into_iter().chain([event.into()]);
        events.into_iter().flat_map(both).collect()
    }

    pub fn stall_lease_watch(&mut self, span: Duration) {
        self.process.streams[Source::Leases.index()].busy_until = self.now() + span;
    }

    /// Holds back the events of Pods, as a watch does that lags.
    pub fn stall_pod_watch(&mut self, span: Duration) {
        self.process.streams[Kind::Pod as usize].busy_until = self.now() + span;
    }

    pub fn stall_node_watch(&mut self, span: Duration) {
        self.process.streams[Kind::Node as usize].busy_until = self.now() + span;
    }

    pub fn stall_attachment_watch(&mut self, span: Duration) {
        self.process.streams[Kind::Attachment as usize].busy_until = self.now() + span;
    }

    /// The API server ends this process's watch, and refuses it any other for a while.
    pub fn cut_watch(&mut self, kind: ObjectKind, span: Duration) {
        self.cut(Source::Kind(Kind::of(kind).expect("a watched kind")), span);
    }

    pub fn cut_lease_watch(&mut self, span: Duration) {
        self.cut(Source::Leases, span);
    }

    fn may_watch(&self, source: Source) -> bool {
        !self.is_drop_in
            || matches!(source, Source::Kind(Kind::Pv | Kind::CsiNode | Kind::Attachment))
    }

    fn cut(&mut self, source: Source, span: Duration) {
        let (now, term, is_allowed) = (self.now(), self.process.term, self.may_watch(source));
        let stream = &mut self.process.streams[source.index()];
        if now < stream.refused_until + 2 * LONGEST_DELAY || !is_allowed {
            return;
        }
        stream.connection += 1;
        (stream.watching, stream.refused_until) = (false, now + span);
        if matches!(source, Source::Kind(_)) {
            self.checker.saw_watch_outage(now, now + span);
        }
        if span > SILENCE_NOTICED_AFTER {
            self.answer(term, SILENCE_NOTICED_AFTER, source.lost());
        }
        self.after(span, move |world| {
            if world.process.term == term {
                world.relist(source, millis(20));
            }
        });
    }

    /// A watch that has just listed is spared, which bounds how stale a cache can be.
    pub(crate) fn break_watch(&mut self, kind: Kind) {
        if self.now() > self.process.streams[kind as usize].listed + 2 * LONGEST_DELAY {
            self.relist(Source::Kind(kind), seconds(10));
        }
    }

    pub(super) fn relist(&mut self, source: Source, longest: Duration) {
        if !self.may_watch(source) {
            return;
        }
        let (now, term) = (self.now(), self.process.term);
        let stream = &mut self.process.streams[source.index()];
        let (connection, refused_until) = (stream.connection + 1, stream.refused_until);
        if now < refused_until {
            return;
        }
        *stream =
            Stream { connection, watching: false, busy_until: now, listed: now, refused_until };
        let started = match source {
            Source::Kind(kind) => self.messages_for(vec![Api::list_started(kind)]),
            Source::Leases => vec![recovery::Input::Lease(Watch::ListStarted).into()],
        };
        started.into_iter().for_each(|message| self.tell(message));
        self.soon(longest, move |world| {
            let stream = &mut world.process.streams[source.index()];
            if (world.process.term, stream.connection) == (term, connection) {
                stream.watching = true;
                let mut list = match source {
                    Source::Kind(kind) => world.messages_for(world.api.list(kind)),
                    Source::Leases => world.api.leases.list(|it| recovery::Input::Lease(it).into()),
                };
                list.push(source.back());
                world.stream(source, list);
            }
        });
    }

    fn stream(&mut self, source: Source, messages: Vec<Message>) {
        let longest = if self.strikes(Fault::LateWatchEvent) { LONGEST_DELAY } else { millis(10) };
        let (now, term, delay) = (self.now(), self.process.term, self.up_to(longest));
        let stream = &mut self.process.streams[source.index()];
        stream.busy_until = stream.busy_until.max(now + delay);
        let (connection, delay) = (stream.connection, stream.busy_until.since(now));
        self.after(delay, move |world| {
            let process = &world.process;
            if (process.term, process.streams[source.index()].connection) == (term, connection) {
                messages.into_iter().for_each(|message| world.tell(message));
            }
        });
    }
}
