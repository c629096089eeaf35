//! Tells a pod that one of its volumes does not resolve.

use super::Reporter;
use super::throttle::EventThrottle;
use crate::model::{NamespacedName, Note, Subject, Time, Uid, Wait};
use crate::world::World;

#[derive(Clone)]
pub(super) struct PodWait {
    uid: Uid,
    pub since: Time,
    events: EventThrottle,
}

impl Reporter {
    /// Sends the events that are due, and returns when the next will be.
    pub(crate) fn remind_pod(&mut self, world: &World, name: &NamespacedName) -> Option<Time> {
        let earlier = self.pods.remove(name);
        let resolution = world.desired.resolution(name).filter(|pod| {
            let is_managed = world.nodes.get(&pod.node).is_none_or(|node| node.managed);
            !pod.problems.is_empty() && is_managed && world.duties.controls
        })?;
        let uid = resolution.pod.uid.clone();
        let mut waiting = earlier.filter(|it| it.uid == uid).unwrap_or(PodWait {
            uid,
            since: world.now,
            events: EventThrottle::default(),
        });
        let reminders = resolution.problems.values().map(|problem| {
            let wait = Wait::Unresolved(problem.cause.clone());
            let admission = waiting.events.admit_wait(&wait, waiting.since, world.now);
            if admission.is_due {
                let volume = problem.claim.as_ref().map_or("(inline)", |it| &it.name).to_owned();
                self.notify(
                    Subject::Pod(resolution.pod.clone()),
                    Note::AttachWaits { volume, wait },
                );
            }
            admission.ask_again_at
        });
        let next = reminders.min();
        self.pods.insert(name.clone(), waiting);
        next
    }
}
