//! When each cache was last known to be current. The probe, the metric and the engine all use it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use berth_provider::lock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// Three times as long as a quiet watch takes to show that it is alive.
const LOST_AFTER: Duration = Duration::from_secs(30);

/// One for each kind of object. They outlast a term, so that a lost lease does not reset an age.
#[derive(Default)]
pub(crate) struct Contacts(Mutex<BTreeMap<&'static str, Contact>>);

#[derive(Clone)]
pub(crate) struct Contact(watch::Sender<Instant>);

impl Contacts {
    /// The age of a kind that was never listed counts from the first call.
    pub(crate) fn of(&self, kind: &'static str) -> Contact {
        let new = || Contact(watch::Sender::new(Instant::now()));
        lock(&self.0).entry(kind).or_insert_with(new).clone()
    }

    pub(crate) fn ages(&self) -> Vec<(&'static str, Duration)> {
        lock(&self.0).iter().map(|(kind, contact)| (*kind, contact.last().elapsed())).collect()
    }

    pub(crate) fn lost(&self) -> Vec<&'static str> {
        lock(&self.0).iter().filter(|(_, it)| it.is_lost()).map(|(kind, _)| *kind).collect()
    }
}

impl Contact {
    pub(super) fn was_current_at(&self, time: Instant) {
        self.0.send_modify(|last| *last = time.max(*last));
    }

    pub(super) fn is_lost(&self) -> bool {
        self.last().elapsed() >= LOST_AFTER
    }

    pub(super) async fn until_lost(&self) {
        while !self.is_lost() {
            sleep_until(self.last() + LOST_AFTER).await;
        }
    }

    pub(super) async fn until_back(&self) {
        let _ = self.0.subscribe().wait_for(|last| last.elapsed() < LOST_AFTER).await;
    }

    fn last(&self) -> Instant {
        *self.0.borrow()
    }
}
