//! Tells people when a pair's work ends or waits for too long, and when its mount is dead.

use super::Reporter;
use super::throttle::EventThrottle;
use crate::model::{Direction, Force, Measurement, Note, PairKey, Subject, Time, Wait};
use crate::pair::{Entry, Goal, Task};
use crate::plan::{Decision, Step, View};

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub wait: Option<(Wait, Time)>,
    wait_events: EventThrottle,
    dead_mount_events: EventThrottle,
    /// Whether this work has changed anything, and so is worth an event when it ends.
    has_acted: bool,
    /// In `attacher` mode a forced detach is a deletion and then a call, which count as one.
    forced: Option<Force>,
}

impl Reporter {
    /// `ended` is the attach or detach that the decision has ended.
    pub(crate) fn on_decision(
        &mut self,
        view: &View<'_>,
        decision: &Decision,
        ended: Option<Task>,
    ) {
        let step = &decision.step;
        let mut progress = self.pairs.remove(view.key).unwrap_or_default();
        progress.has_acted |= view.must_write_entry();
        progress.forced = progress.forced.filter(|_| *step != Step::Attach);
        if decision.goal == Goal::Reached || ended.is_some() {
            if let Some(task) = ended.filter(|_| progress.has_acted) {
                self.report_success(view, task);
            }
            progress =
                Progress { dead_mount_events: progress.dead_mount_events, ..Progress::default() };
        }
        if decision.goal != Goal::Reached {
            progress.has_acted |=
                matches!(step, Step::Create(..) | Step::Delete(_) | Step::Attach | Step::Detach(_));
            let wait = wait_during(view, step);
            let same = progress.wait.take().filter(|(old, _)| old.label() == wait.label());
            progress.wait = Some((wait, same.map_or(view.world.now, |(_, since)| since)));
        }
        if let Some(incidents) = &mut self.incidents {
            incidents.look_at(view, step.wait());
        }
        if let Some(force) = step.force().filter(|it| progress.forced.replace(*it) != Some(*it)) {
            self.measure(Measurement::ForcedDetach { pair: view.key.clone(), force });
            self.incidents.iter_mut().for_each(|it| it.on_forced_detach(view, force));
        }
        if progress.wait.is_some() || (view.has_dead_mount() && !view.wants.is_empty()) {
            self.pairs.insert(view.key.clone(), progress);
        }
    }

    /// Sends the events that are due, and returns when the next will be.
    pub(crate) fn remind(&mut self, view: &View<'_>) -> Option<Time> {
        let now = view.world.now;
        let mut progress = self.pairs.remove(view.key)?;
        let (mut for_wait, mut for_mount) = (None, None);
        // Neither is Berth's business, and the stock controller says what there is to say.
        if let Some((wait, since)) = &progress.wait
            && !matches!(wait, Wait::NodeUnmanaged | Wait::AwaitingAttachment)
        {
            let admission = progress.wait_events.admit_wait(wait, *since, now);
            if admission.is_due {
                self.report_wait(view, view.pair.cloud.explain(wait.clone()));
            }
            for_wait = Some(admission.ask_again_at);
        }
        if view.has_dead_mount() {
            let admission = progress.dead_mount_events.admit("dead-mount", now);
            if admission.is_due {
                self.notify_pods(view, &Note::RestartNeeded { volume: view.pair.title() });
            }
            for_mount = Some(admission.ask_again_at);
        } else {
            progress.dead_mount_events = EventThrottle::default();
        }
        self.pairs.insert(view.key.clone(), progress);
        for_wait.into_iter().chain(for_mount).min()
    }

    /// The new pod may inherit a dead mount, and has not been told.
    pub(crate) fn on_pod_joined(&mut self, key: &PairKey) {
        if let Some(progress) = self.pairs.get_mut(key) {
            progress.dead_mount_events = EventThrottle::default();
        }
    }

    pub(crate) fn measure_operation(
        &mut self,
        view: &View<'_>,
        Task { direction, since }: Task,
        succeeded: bool,
    ) {
        let (volume, node, took) =
            (view.pair.volume().clone(), view.key.node.clone(), view.world.now.since(since));
        self.measure(Measurement::Operation { volume, node, direction, succeeded, took });
    }

    fn report_success(&mut self, view: &View<'_>, task: Task) {
        // The detach was called off: the pod came back, or the stock controller did not go on.
        if task.direction == Direction::Detach && view.pair.write.uid().is_some() {
            return;
        }
        if view.pair.work.entry() == Entry::List && view.duties().controls {
            self.notify_pods(view, &Note::Attached { volume: view.pair.title() });
        }
        self.measure_operation(view, task, true);
    }

    fn report_wait(&mut self, view: &View<'_>, wait: Wait) {
        let (pair, volume) = (view.pair, view.pair.title());
        let is_attach = pair.work.task().is_some_and(|task| task.direction == Direction::Attach);
        match (wait, pair.attachment_name().zip(pair.write.uid())) {
            (Wait::Disagreement(drift), _) => self.on_drift(view, drift),
            (wait, _) if is_attach => self.notify_pods(view, &Note::AttachWaits { volume, wait }),
            (wait, Some((name, uid))) => self.notify(
                Subject::Attachment(name.clone(), uid.clone()),
                Note::DetachWaits { volume, wait },
            ),
            (wait, None) => {
                self.notify_node(view.world, &view.key.node, Note::DetachWaits { volume, wait })
            }
        }
    }
}

fn wait_during(view: &View<'_>, step: &Step) -> Wait {
    match step {
        Step::Wait(reason) => reason.to_wait(),
        Step::Attach => Wait::Attaching,
        Step::Detach(_) => Wait::Detaching,
        // This write shows the failure, and the next attempt may follow it at once.
        Step::SetStatus(_) if let Some(failure) = view.pair.cloud.last_failure() => {
            failure.cause.clone()
        }
        // Another try is the same wait, or a lasting failure would never be reported.
        _ => view.pair.write.wait(),
    }
}
