//! Watches: each kind's events keep their order, and the kinds run apart.

use std::time::Duration;

use berth_state::*;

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
                self.stream(kind, vec![event.into()]);
            }
        }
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
        let (now, term) = (self.now(), self.process.term);
        let kind = Kind::of(kind).expect("a watched kind");
        let stream = &mut self.process.streams[kind as usize];
        if now < stream.refused_until + 2 * LONGEST_DELAY {
            return;
        }
        stream.connection += 1;
        (stream.watching, stream.refused_until) = (false, now + span);
        self.checker.saw_watch_outage(now, now + span);
        if span > SILENCE_NOTICED_AFTER {
            self.answer(term, SILENCE_NOTICED_AFTER, Input::WatchLost(kind.public()));
        }
        self.after(span, move |world| {
            if world.process.term == term {
                world.relist(kind, millis(20));
            }
        });
    }

    /// A watch that has just listed is spared, which bounds how stale a cache can be.
    pub(crate) fn break_watch(&mut self, kind: Kind) {
        if self.now() > self.process.streams[kind as usize].listed + 2 * LONGEST_DELAY {
            self.relist(kind, seconds(10));
        }
    }

    pub(super) fn relist(&mut self, kind: Kind, longest: Duration) {
        let (now, term) = (self.now(), self.process.term);
        let stream = &mut self.process.streams[kind as usize];
        let (connection, refused_until) = (stream.connection + 1, stream.refused_until);
        if now < refused_until {
            return;
        }
        *stream =
            Stream { connection, watching: false, busy_until: now, listed: now, refused_until };
        self.tell(Api::list_started(kind));
        self.soon(longest, move |world| {
            let stream = &mut world.process.streams[kind as usize];
            if (world.process.term, stream.connection) == (term, connection) {
                stream.watching = true;
                let list = world.api.list(kind).into_iter().map(Input::from);
                world.stream(kind, list.chain([Input::WatchBack(kind.public())]).collect());
            }
        });
    }

    fn stream(&mut self, kind: Kind, events: Vec<Input>) {
        let longest = if self.strikes(Fault::LateWatchEvent) { LONGEST_DELAY } else { millis(10) };
        let (now, term, delay) = (self.now(), self.process.term, self.up_to(longest));
        let stream = &mut self.process.streams[kind as usize];
        stream.busy_until = stream.busy_until.max(now + delay);
        let (connection, delay) = (stream.connection, stream.busy_until.since(now));
        self.after(delay, move |world| {
            let process = &world.process;
            if (process.term, process.streams[kind as usize].connection) == (term, connection) {
                events.into_iter().for_each(|event| world.tell(event));
            }
        });
    }
}
