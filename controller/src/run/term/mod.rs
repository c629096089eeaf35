//! One term: from standby, through leading, to the loss of the lease.
//!
//! A term owns its engine and all its tasks, and nothing of it survives. So to the next term, in
//! this process or another, a lost lease looks exactly like a crash.

use std::sync::Arc;

use anyhow::Context;
use berth_state::{
    Action, Attachment, Claim, CsiDriver, CsiNode, Engine, Event, ForcedNodes, Input, Node, Notice,
    ObjectKind, PersistentVolume, Pod, Policy, Role,
};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use super::providers::{self, Providers};
use crate::clock::Clock;
use crate::cluster::contact::Contacts;
use crate::cluster::events;
use crate::cluster::requests::Requests;
use crate::cluster::slim::Kind;
use crate::cluster::watch::Watcher;
use crate::election::Elector;
use crate::http::Probe;
use crate::logging::{self, printable, shortened};
use crate::metrics::Metrics;

/// When the queue is full, watches wait, and the API server holds their backlog.
const EVENT_QUEUE: usize = 256;
/// The engine shares its thread with the lease's renewal and the probes, which run between slices.
const STEPS_IN_A_SLICE: usize = 256;

pub(super) struct Term {
    pub policy: Policy,
    pub requests: Requests,
    pub providers: Providers,
    pub metrics: Arc<Metrics>,
    pub contacts: Arc<Contacts>,
}

/// The tasks of one term. The engine keeps at most one request in flight for each object, pair or
/// machine, which bounds them.
struct Tasks<'a> {
    term: &'a Term,
    running: JoinSet<()>,
    events: mpsc::Sender<Input>,
    notices: mpsc::Sender<(Notice, String)>,
    relists: Vec<Arc<Notify>>,
}

impl Term {
    pub(super) async fn serve(
        &self,
        elector: &mut Elector,
        probes: &mut mpsc::Receiver<Probe>,
    ) -> anyhow::Result<()> {
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (tried, election_tried) = watch::channel(false);
        let (forced, forced_so_far) = watch::channel(ForcedNodes::default());
        let tasks = Tasks::start(self, events.clone(), &election_tried);
        tokio::select! {
            () = elector.serve_one_term(&events, &tried, &forced_so_far) => Ok(()),
            failure = self.drive(tasks, inbox, probes, forced) => failure,
        }
    }

    async fn drive(
        &self,
        mut tasks: Tasks<'_>,
        mut inbox: mpsc::Receiver<Input>,
        probes: &mut mpsc::Receiver<Probe>,
        forced: watch::Sender<ForcedNodes>,
    ) -> anyhow::Result<()> {
        let clock = Clock::start();
        let mut engine =
            Engine::new(self.policy.clone(), self.providers.dialects(), fastrand::u64(..));
        let mut received = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut received, EVENT_QUEUE) => {
                    for event in received.drain(..) {
                        engine.handle_input(event, clock.now());
                    }
                }
                () = clock.reach(engine.next_deadline()) => {}
                Some(probe) = probes.recv() => match probe {
                    Probe::IsSynced(answer) => drop(answer.send(engine.is_synced())),
                    Probe::Summary(answer) => drop(answer.send(engine.summary(clock.now()))),
                },
                // A task that panicked leaves a request unanswered for ever. A restart is safe.
                Some(ended) = tasks.running.join_next() => ended.context("a task failed")?,
            }
            let actions = engine.poll_at_most(STEPS_IN_A_SLICE, clock.now());
            let is_standing_down = matches!(engine.role(), Role::StandingDown(_));
            self.requests.authority.set_standing_down(is_standing_down);
            for action in actions {
                tasks.perform(action, &engine);
            }
            forced.send_replace(engine.forced_nodes());
            if engine.has_work_left() {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl<'a> Tasks<'a> {
    fn start(term: &'a Term, events: mpsc::Sender<Input>, start: &watch::Receiver<bool>) -> Self {
        let (notices, outbox) = mpsc::channel(events::QUEUE);
        let mut tasks =
            Self { term, running: JoinSet::new(), events, notices, relists: Vec::new() };
        tasks.running.spawn(events::run(term.requests.clone(), outbox));
        tasks.watch::<Pod>(ObjectKind::Pod, start);
        tasks.watch::<Claim>(ObjectKind::Claim, start);
        tasks.watch::<PersistentVolume>(ObjectKind::Pv, start);
        tasks.watch::<CsiDriver>(ObjectKind::CsiDriver, start);
        tasks.watch::<CsiNode>(ObjectKind::CsiNode, start);
        tasks.relists = vec![
            tasks.watch::<Node>(ObjectKind::Node, start),
            tasks.watch::<Attachment>(ObjectKind::Attachment, start),
        ];
        tasks
    }

    fn watch<K: Kind>(&mut self, kind: ObjectKind, start: &watch::Receiver<bool>) -> Arc<Notify> {
        let relist = Arc::new(Notify::new());
        let watcher = Watcher {
            api: self.term.requests.api.clone(),
            kind,
            contact: self.term.contacts.of(K::NAME),
            inputs: self.events.clone(),
        };
        let watching = watcher.run::<K>(relist.clone());
        let mut start = start.clone();
        self.running.spawn(async move {
            if start.wait_for(|started| *started).await.is_ok() {
                watching.await;
            }
        });
        relist
    }

    fn perform(&mut self, action: Action, engine: &Engine) {
        let requests = || self.term.requests.clone();
        match action {
            Action::Attachment(name, request) => {
                tracing::debug!(
                    name = name.as_str(),
                    request = shortened(format_args!("{request:?}")),
                    "VolumeAttachment request"
                );
                let requests = requests();
                self.answer(async move {
                    Event::AttachmentReply(name.clone(), requests.attachment(&name, request).await)
                });
            }
            Action::Node(name, request) => {
                tracing::debug!(
                    name = name.as_str(),
                    request = shortened(format_args!("{request:?}")),
                    "Node request"
                );
                let requests = requests();
                self.answer(async move {
                    Event::NodeReply(name.clone(), requests.node(&name, request).await)
                });
            }
            Action::PvFinalizer { pv, uid, driver, present } => {
                let requests = requests();
                self.answer(async move {
                    Event::PvReply(
                        pv.clone(),
                        requests.pv_finalizer(&pv, &uid, &driver, present).await,
                    )
                });
            }
            Action::Cloud(driver, request) => {
                if let Some(provider) = self.term.providers.get(&driver) {
                    self.running.spawn(providers::execute(
                        provider,
                        driver,
                        request,
                        self.events.clone(),
                    ));
                }
            }
            Action::Relist => self.relists.iter().for_each(|relist| relist.notify_one()),
            Action::Notify(notice) => {
                let message = printable(&shortened(engine.message(&notice)));
                logging::notice(&notice, &message);
                if self.notices.try_send((notice, message)).is_err() {
                    self.term.metrics.record_dropped_event();
                }
            }
            Action::Measure(measurement) => {
                logging::measurement(&measurement);
                self.term.metrics.record(&measurement);
            }
        }
    }

    fn answer(&mut self, reply: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        self.running.spawn(async move {
            let _ = events.send(reply.await.into()).await;
        });
    }
}

#[cfg(test)]
mod tests;
