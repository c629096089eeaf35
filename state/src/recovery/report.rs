//! Events and the summary. No decision reads what this keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::Facts;
use super::{Action, Note, Notice, Part, Summary, Wait};
use crate::model::{NodeName, Time};
use crate::report::EventThrottle;

#[derive(Clone, Default)]
pub(super) struct Reporter {
    outbox: Vec<Action>,
    waits: BTreeMap<(NodeName, Part), Waiting>,
}

#[derive(Clone)]
struct Waiting {
    wait: Wait,
    since: Time,
    events: EventThrottle,
}

impl Reporter {
    pub(super) fn take_reports(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.outbox)
    }

    pub(super) fn notify(&mut self, facts: &Facts, node: &NodeName, note: Note) {
        let node_uid = facts.nodes.uid(node).cloned();
        self.outbox.push(Action::Notify(Notice { node: node.clone(), node_uid, note }));
    }

    pub(super) fn on_decision(
        &mut self,
        facts: &Facts,
        key: (NodeName, Part),
        wait: Option<Wait>,
        now: Time,
    ) {
        let Some(wait) = wait else { return drop(self.waits.remove(&key)) };
        let new = || Waiting { wait: wait.clone(), since: now, events: EventThrottle::default() };
        let waiting = self.waits.entry(key.clone()).or_insert_with(new);
        // A lasting cause is read again now and then, and that does not end it.
        if wait != Wait::InProgress {
            if wait.label() != waiting.wait.label() {
                waiting.since = now;
            }
            waiting.wait = wait;
        }
        let wait = waiting.wait.clone();
        if ordinary_duration(&wait).is_some_and(|ordinary| now >= waiting.since + ordinary)
            && waiting.events.admit(wait.label(), now).is_due
        {
            self.notify(facts, &key.0, Note::Held(key.1, wait));
        }
    }

    pub(super) fn forget_waits(&mut self) {
        self.waits.clear();
    }

    pub(super) fn summary(&self, facts: &Facts) -> Summary {
        let marked = || facts.marked.keys().filter_map(|name| facts.nodes.get(name));
        let records = marked().filter_map(|node| node.record.as_deref());
        Summary {
            heard_nodes: facts.heartbeats.count_heard(),
            silent_nodes: facts.heartbeats.silent().len(),
            tainted_nodes: marked()
                .filter(|it| it.has_failover_taint || it.has_restart_taint)
                .count(),
            powered_off_nodes: records.filter(|record| record.power_off.is_some()).count(),
            waits: self.waits.iter().map(|(key, it)| (key.clone(), it.wait.clone())).collect(),
        }
    }
}

/// A wait is worth an event once it has lasted this long. `None` if it ends by itself.
fn ordinary_duration(wait: &Wait) -> Option<Duration> {
    Some(Duration::from_secs(match wait {
        Wait::NotSilentLongEnough => return None,
        Wait::Failed(_) | Wait::DiskUnavailable(_) | Wait::WrongDevice(_) => 10,
        // A kubelet that restarts is silent for some 15 s.
        Wait::NotStopped(_) | Wait::NoMachine | Wait::InProgress | Wait::OwnerBusy(_) => 30,
        Wait::Stopping | Wait::Unmounting => 120,
        _ => 0,
    }))
}
