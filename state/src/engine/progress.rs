//! Times each piece of work, and tells people when it ends or waits for too long.

use super::dead_mounts::RESTART_NEEDED;
use super::{Engine, Item};
use crate::pair::{Listing, Presence, Told};
use crate::plan::{Step, View};
use crate::*;

/// A pod with a volume that does not resolve.
pub(super) struct PodWait {
    uid: Uid,
    pub since: Time,
    told: Told,
}

impl Engine {
    pub(super) fn track_progress(&mut self, key: &PairKey, step: &Step) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key) else { return };
        let abandoned = view.is_abandoned();
        let held = abandoned && matches!(step, Step::Wait(Wait::StillMounted(_)));
        let direction = if view.is_wanted() && !view.is_deleting() && !held {
            Direction::Attach
        } else {
            Direction::Detach
        };
        // The pod may have left during the attach, which is done all the same.
        if held && matches!(view.pair.progress.work, Some((Direction::Attach, _))) {
            self.finish_work(key);
        }
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        let progress = &mut pair.progress;
        progress.abandoned_since = abandoned.then(|| progress.abandoned_since.unwrap_or(now));

        if matches!(step, Step::Rest | Step::Forget | Step::Annotate(_)) {
            self.finish_work(key);
        } else {
            if progress.work.is_none_or(|(old, _)| old != direction) {
                progress.work = Some((direction, now));
                progress.forced = None;
            }
            progress.acted |=
                matches!(step, Step::Create(..) | Step::Delete(_) | Step::Attach | Step::Detach(_));
            let wait = match step {
                Step::Wait(wait) => wait.clone(),
                Step::Attach => Wait::Attaching,
                Step::Detach(_) => Wait::Detaching,
                // This write shows the setback, and the next attempt may follow it at once.
                Step::SetStatus(_) if let Some(setback) = &pair.setback => setback.cause.clone(),
                // Another try is the same wait, or a lasting failure would never be reported.
                _ => pair.request_failure.clone().map_or(Wait::Writing, Wait::ApiFailure),
            };
            let same = progress.wait.take().filter(|(old, _)| old.label() == wait.label());
            progress.wait = Some((wait, same.map_or(now, |(_, since)| since)));
            self.report_wait(key, direction);
        }
        self.remind_of_dead_mount(key);
    }

    fn finish_work(&mut self, key: &PairKey) {
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        if matches!(pair.presence, Presence::Present(_)) {
            pair.former_device = None;
        }
        let progress = &mut pair.progress;
        (progress.wait, progress.forced) = (None, None);
        progress.told.forget_all_but(RESTART_NEEDED);
        let (Some((direction, since)), true) =
            (progress.work.take(), std::mem::take(&mut progress.acted))
        else {
            return;
        };
        // The work was called off: the pod came back, or the stock controller did not go on.
        if direction == Direction::Detach && pair.attachment_uid.is_some() {
            return;
        }
        let (volume, took) = (pair.volume.clone(), self.world.now.since(since));
        if pair.listing == Listing::Show && self.world.policy.mode == Mode::Controller {
            let note = Note::Attached { volume: pair.title() };
            self.notify_pods(key, &note);
        }
        self.measure(Measurement::Operation {
            volume,
            node: key.node.clone(),
            direction,
            succeeded: true,
            took,
        });
    }

    fn report_wait(&mut self, key: &PairKey, direction: Direction) {
        let now = self.world.now;
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        let Some((wait, since)) = pair.progress.wait.clone() else { return };
        // Neither is Berth's business, and the stock controller says what there is to say.
        if matches!(wait, Wait::NodeUnmanaged | Wait::AwaitingAttachment) {
            return;
        }
        if now < since + wait.patience() {
            return self.wake_pair_at(key, since + wait.patience());
        }
        let (due, again) = pair.progress.told.due(wait.label(), now);
        let (volume, attachment) =
            (pair.title(), pair.attachment.clone().zip(pair.attachment_uid.clone()));
        let wait = pair.in_full(wait);
        self.wake_pair_at(key, again);
        match (wait, direction) {
            _ if !due => {}
            (Wait::Disagreement(drift), _) => self.report_drift(key, drift),
            (wait, Direction::Attach) => self.notify_pods(key, &Note::AttachWaits { volume, wait }),
            (wait, Direction::Detach) => {
                let node = self
                    .world
                    .actual
                    .nodes
                    .uid(&key.node)
                    .map(|uid| Subject::Node(key.node.clone(), uid.clone()));
                if let Some(subject) =
                    attachment.map(|(name, uid)| Subject::Attachment(name, uid)).or(node)
                {
                    self.notify(subject, Note::DetachWaits { volume, wait });
                }
            }
        }
    }

    pub(super) fn report_drift(&mut self, key: &PairKey, drift: Drift) {
        let Some(pair) = self.world.actual.pair(key) else { return };
        let Some(driver) = pair.volume.driver().cloned() else { return };
        let note = Note::Disagreement { volume: pair.title(), drift: drift.clone() };
        self.measure(Measurement::Disagreement {
            driver,
            node: key.node.clone(),
            disk: pair.disk.clone(),
            drift,
        });
        self.notify_pods(key, &note);
    }

    pub(super) fn report_unresolved(&mut self, name: &NamespacedName) {
        let (world, now) = (&self.world, self.world.now);
        let resolution = world.desired.resolution(name).filter(|pod| {
            let unmanaged = world.actual.nodes.get(&pod.node).is_some_and(|node| !node.managed);
            !pod.problems.is_empty() && !unmanaged && world.policy.mode == Mode::Controller
        });
        let earlier = self.pod_waits.remove(name);
        let Some(resolution) = resolution else { return };
        let uid = resolution.pod.uid.clone();
        let mut waiting = earlier.filter(|it| it.uid == uid).unwrap_or(PodWait {
            uid,
            since: now,
            told: Told::default(),
        });

        for problem in resolution.problems.values() {
            let wait = Wait::Unresolved(problem.cause.clone());
            let overdue_at = waiting.since + wait.patience();
            let (due, again) = if now < overdue_at {
                (false, overdue_at)
            } else {
                waiting.told.due(wait.label(), now)
            };
            self.agenda.mark_at(Item::Pod(name.clone()), again);
            if due {
                let volume =
                    problem.claim.as_ref().map_or("(inline)", |claim| &claim.name).to_owned();
                let (subject, note) =
                    (Subject::Pod(resolution.pod.clone()), Note::AttachWaits { volume, wait });
                self.actions.push(Action::Notify(Notice { subject, note }));
            }
        }
        self.pod_waits.insert(name.clone(), waiting);
    }
}
