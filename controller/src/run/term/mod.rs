//! One term: from standby, through leading, to the loss of the lease.
//!
//! A term owns its engine and all its tasks, and nothing of it survives. So to the next term, in
//! this process or another, a lost lease looks exactly like a crash.

mod scrapes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use berth_state::recovery::{self, Lease, PodHealth, Recovery, Settings};
use berth_state::{
    Action, Attachment, Claim, CloudRequest, CsiDriver, CsiNode, Engine, Event, Happened,
    Measurement, Node, PersistentVolume, Pod, Policy, Role,
};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use self::scrapes::Scrapes;
use super::clouds::{Asker, Questions};
use super::providers::{self, Providers};
use crate::clock::Clock;
use crate::cluster::contact::Contacts;
use crate::cluster::messages::{Message, Watched};
use crate::cluster::publish_secret::{self, PublishSecret};
use crate::cluster::requests::Requests;
use crate::cluster::watch::Watcher;
use crate::election::{Counted, Elector, Findings};
use crate::history::{Announcement, Announcer};
use crate::http::Probe;
use crate::logging::{self, shortened};
use crate::logins::Logins;
use crate::metrics::Metrics;
use crate::recovery::{Executor, Reader};

/// When the queue is full, watches wait, and the API server holds their backlog.
const EVENT_QUEUE: usize = 256;
/// The engine shares its thread with the lease's renewal, which runs between slices.
const STEPS_IN_A_SLICE: usize = 128;
/// Nothing is decided before the lists have ended, so it is not worth waking for each object.
const GATHER_WHILE_LISTING: Duration = Duration::from_millis(2);
/// How often the findings on the Lease are brought up to date.
const FINDINGS_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Term {
    pub policy: Policy,
    /// In a driver's own pod, with only the stock attacher's rights.
    pub is_drop_in: bool,
    /// The history is kept on a Lease, and some installations may take none.
    pub keeps_history: bool,
    pub recovery: Settings,
    pub logins: Arc<Logins>,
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
    events: mpsc::Sender<Message>,
    announcer: Announcer,
    relists: Vec<Arc<Notify>>,
}

impl Term {
    pub(super) async fn serve(
        &self,
        elector: &mut Elector,
        probes: &mut mpsc::Receiver<Probe>,
    ) -> anyhow::Result<()> {
        self.metrics.forget_clouds_up();
        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (tried, election_tried) = watch::channel(false);
        let (counted, counted_so_far) = watch::channel(Counted::default());
        let mut tasks = Tasks::start(self, events.clone(), &election_tried);
        let (questions, findings) = tasks.ask_clouds();
        tokio::select! {
            () = elector.serve_one_term(&events, &tried, &counted_so_far, &findings) => Ok(()),
            failure = self.drive(tasks, inbox, probes, counted, questions) => failure,
        }
    }

    async fn drive(
        &self,
        mut tasks: Tasks<'_>,
        mut inbox: mpsc::Receiver<Message>,
        probes: &mut mpsc::Receiver<Probe>,
        counted: watch::Sender<Counted>,
        questions: watch::Sender<Arc<Questions>>,
    ) -> anyhow::Result<()> {
        let clock = Clock::start();
        let new = if self.is_drop_in { Engine::drop_in_attacher } else { Engine::new };
        let mut engine = new(self.policy.clone(), self.providers.dialects(), fastrand::u64(..));
        let mut recovery = Recovery::new(self.recovery.clone(), &mut engine, fastrand::u64(..));
        engine.note_incidents();
        let mut findings_due = tokio::time::interval(FINDINGS_PERIOD);
        findings_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let executor = Arc::new(self.executor(clock));
        let (mut received, mut scrapes) = (Vec::new(), Scrapes::default());
        loop {
            let deadline = engine.next_deadline().into_iter().chain(recovery.next_deadline()).min();
            tokio::select! {
                _ = inbox.recv_many(&mut received, EVENT_QUEUE) => {}
                () = clock.reach(deadline) => {}
                () = std::future::ready(()), if engine.has_work_left() || scrapes.has_work_left() => {}
                _ = findings_due.tick() => {
                    questions.send_replace(Questions::of(&engine, &self.logins, clock.now()).into());
                }
                Some(probe) = probes.recv() => match probe {
                    Probe::IsSynced(answer) => drop(answer.send(engine.is_synced() && recovery.is_synced())),
                    Probe::Summary(answer) => scrapes.add(answer),
                },
                // A task that panicked leaves a request unanswered for ever. A restart is safe.
                Some(ended) = tasks.running.join_next() => ended.context("a task failed")?,
            }
            let began = Instant::now();
            for message in received.drain(..) {
                match message {
                    Message::Engine(input) => engine.handle_input(input, clock.now()),
                    Message::Recovery(input) => recovery.handle(input, &mut engine, clock.now()),
                    Message::OutagesEarlier(outages) => {
                        outages
                            .into_iter()
                            .for_each(|(pv, it)| engine.resume_outage(pv, it.into()));
                    }
                }
            }
            let actions = engine.poll_at_most(STEPS_IN_A_SLICE, clock.now());
            let is_standing_down = matches!(engine.role(), Role::StandingDown(_));
            self.requests.authority.set_standing_down(is_standing_down);
            for action in actions {
                tasks.perform(action, &engine);
            }
            let actions = recovery.poll(&mut engine, clock.now());
            for incident in engine.take_incidents() {
                if let Happened::OutageBegan(_) = incident.what {
                    findings_due.reset_immediately();
                }
                self.metrics.record_incident(&incident);
                tasks.announcer.announce(Announcement::of_incident(incident));
            }
            for action in actions {
                tasks.perform_for_recovery(action, &executor, &engine);
            }
            let (forced, restarts) = (engine.forced_nodes(), recovery.restarts(clock.now()));
            counted.send_replace(Counted { forced, restarts });
            scrapes.work(&engine, &recovery, clock.now());
            self.metrics.record_slice(began.elapsed());
            if engine.has_work_left() || scrapes.has_work_left() {
                tokio::task::yield_now().await;
            } else if !engine.is_synced() && inbox.is_empty() {
                tokio::time::sleep(GATHER_WHILE_LISTING).await;
            }
        }
    }

    fn executor(&self, clock: Clock) -> Executor {
        let (api, settings) = (self.requests.api.clone(), self.recovery.clone());
        let reader = Reader::new(api, self.providers.all(), settings);
        Executor { reader, requests: self.requests.clone(), clock }
    }
}

impl<'a> Tasks<'a> {
    fn start(term: &'a Term, events: mpsc::Sender<Message>, start: &watch::Receiver<bool>) -> Self {
        let mut running = JoinSet::new();
        let announcer = Announcer::start(
            &mut running,
            Some(&term.requests).filter(|_| !term.is_drop_in),
            Some(&term.recovery.lease).filter(|_| term.keeps_history),
            term.metrics.clone(),
        );
        let mut tasks = Self { term, running, events, announcer, relists: Vec::new() };
        tasks.watch::<PersistentVolume>(start);
        tasks.watch::<CsiNode>(start);
        tasks.relists = vec![tasks.watch::<Attachment>(start)];
        if term.is_drop_in {
            return tasks;
        }
        if term.recovery.restart_broken_pods {
            tasks.watch::<(PodHealth, Pod)>(start);
        } else {
            tasks.watch::<Pod>(start);
        }
        if term.recovery.fast_failover {
            tasks.watch::<Lease>(start);
        }
        tasks.watch::<Claim>(start);
        tasks.watch::<CsiDriver>(start);
        // With every part of recovery off, it still lifts the taints of an earlier leader.
        let nodes = tasks.watch::<(recovery::Node, Node)>(start);
        tasks.relists.push(nodes);
        tasks
    }

    fn ask_clouds(&mut self) -> (watch::Sender<Arc<Questions>>, watch::Receiver<Findings>) {
        let (questions, asked) = watch::channel(Arc::default());
        let (found, findings) = watch::channel(Findings::default());
        let Term { providers, logins, metrics, .. } = self.term;
        let (logins, metrics) = (logins.clone(), metrics.clone());
        let asker = Asker::new(providers.all(), logins, metrics, self.announcer.clone());
        self.running.spawn(asker.run(asked, found));
        (questions, findings)
    }

    fn watch<K: Watched>(&mut self, start: &watch::Receiver<bool>) -> Arc<Notify> {
        let relist = Arc::new(Notify::new());
        let watcher = Watcher {
            api: self.term.requests.api.clone(),
            contact: self.term.contacts.of(K::NAME),
            messages: self.events.clone(),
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
                if self.term.is_drop_in {
                    logging::status_error(&name, &request);
                }
                let requests = requests();
                let secret = engine.volume_of(&name).and_then(publish_secret::name_for).cloned();
                self.answer(async move {
                    let reply = requests.attachment(&name, request, secret.as_ref()).await;
                    Event::AttachmentReply(name, reply)
                });
            }
            Action::Node(name, request) => {
                tracing::debug!(
                    name = name.as_str(),
                    request = shortened(format_args!("{request:?}")),
                    "Node request"
                );
                let (requests, lease) = (requests(), self.term.recovery.lease.clone());
                self.answer(async move {
                    Event::NodeReply(name.clone(), requests.node(&name, request, &lease).await)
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
                    let secret = self.secret_for(&request, engine);
                    self.running.spawn(providers::execute(
                        provider,
                        driver,
                        request,
                        secret,
                        self.events.clone(),
                    ));
                }
            }
            Action::Relist => self.relists.iter().for_each(|relist| relist.notify_one()),
            Action::Notify(notice) => {
                self.announcer.announce(Announcement::of_engine(&notice, engine))
            }
            Action::Measure(measurement) => {
                match &measurement {
                    Measurement::Sweep { driver, failure: None, .. } => {
                        self.term.logins.record(driver, None);
                    }
                    Measurement::RoleChanged(Role::Leading) => self.announcer.begin_history(),
                    _ => {}
                }
                logging::measurement(&measurement, engine);
                self.term.metrics.record(&measurement);
            }
        }
    }

    /// A provider that sends secrets has one disk in each batch.
    fn secret_for(&self, request: &CloudRequest, engine: &Engine) -> PublishSecret {
        let attachment = match request {
            CloudRequest::Apply(batch) => batch
                .disks()
                .next()
                .and_then(|disk| engine.attachment_of_call(&batch.machine, disk)),
            _ => None,
        };
        let volume = attachment.and_then(|name| engine.volume_of(name));
        PublishSecret::of(self.term.requests.api.clone(), attachment.zip(volume))
    }

    fn perform_for_recovery(
        &mut self,
        action: recovery::Action,
        executor: &Arc<Executor>,
        engine: &Engine,
    ) {
        match action {
            recovery::Action::Request(node, request) => {
                tracing::debug!(
                    node = node.as_str(),
                    request = shortened(format_args!("{request:?}")),
                    "recovery request"
                );
                let (executor, events) = (executor.clone(), self.events.clone());
                self.running.spawn(async move {
                    if let Some(answer) = executor.execute(&node, request).await {
                        let input = recovery::Input::Answer(node, answer);
                        let _ = events.send(Message::Recovery(input)).await;
                    }
                });
            }
            recovery::Action::Notify(notice) => {
                self.term.metrics.record_recovery(&notice.note);
                self.announcer.announce(Announcement::of_recovery(&notice, engine));
            }
            _ => {}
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
