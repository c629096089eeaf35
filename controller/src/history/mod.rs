//! Tells people what happened: at once in the log and in events, and for later on a Lease.

mod announcement;
mod journal;

use std::sync::Arc;

use berth_state::LeaseName;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub(crate) use self::announcement::{Announcement, Names};
pub(crate) use self::journal::{Entry, Journal};
use crate::cluster::events::{self, Event};
use crate::cluster::requests::Requests;
use crate::logging;
use crate::metrics::Metrics;

#[derive(Clone)]
pub(crate) struct Announcer {
    events: Option<mpsc::Sender<Event>>,
    /// `None` as an entry only makes sure that the journal exists.
    journal: Option<mpsc::Sender<Option<Entry>>>,
    metrics: Arc<Metrics>,
}

impl Announcer {
    /// Without `requests` it only logs. The journal is named after `lease`.
    pub(crate) fn start(
        tasks: &mut JoinSet<()>,
        requests: Option<&Requests>,
        lease: Option<&LeaseName>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let events = requests.map(|requests| {
            let (sender, queue) = mpsc::channel(events::QUEUE);
            tasks.spawn(events::run(requests.clone(), queue));
            sender
        });
        let journal = requests.zip(lease).map(|(requests, lease)| {
            let (sender, queue) = mpsc::channel(events::QUEUE);
            tasks.spawn(journal::write(requests.clone(), lease.clone(), queue));
            sender
        });
        Self { events, journal, metrics }
    }

    #[cfg(test)]
    pub(crate) fn to_queue(events: mpsc::Sender<Event>) -> Self {
        Self { events: Some(events), journal: None, metrics: Arc::default() }
    }

    /// So that a journal with no entry can say since when nothing has happened.
    pub(crate) fn begin_history(&self) {
        if let Some(journal) = &self.journal {
            let _ = journal.try_send(None);
        }
    }

    pub(crate) fn announce(&self, announcement: Announcement) {
        logging::announcement(&announcement);
        if let Some(journal) = self.journal.as_ref().filter(|_| announcement.is_history) {
            // The journal keeps fewer entries than the queue holds.
            let _ = journal.try_send(Some(Entry::of(&announcement)));
        }
        let Announcement { on, reason, is_warning, message, .. } = announcement;
        for (on, events) in on.into_iter().zip(self.events.iter().cycle()) {
            if events.try_send(Event { on, reason, is_warning, message: message.clone() }).is_err()
            {
                self.metrics.record_dropped_event();
            }
        }
    }
}
