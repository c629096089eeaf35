//! What needs a look now, and what needs one later.

use std::collections::{BTreeSet, HashMap};

use crate::*;

/// In the order in which they are served: a node's status is written once, after all its pairs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Item {
    /// A pair whose objects another process has been writing.
    Inheritance(PairKey),
    /// A Node whose `volumesAttached` may hold entries that have no pair.
    Listed(NodeName),
    /// A volume that a pod wants, and that may have no pair yet.
    Wanted(PairKey),
    Attachment(AttachmentName),
    Annotations,
    Pair(PairKey),
    Retries,
    Pod(NamespacedName),
    Pv(PvName),
    Node(NodeName),
    Verification(DriverName),
    Power(DriverName),
}

#[derive(Default)]
pub(super) struct Agenda {
    due: BTreeSet<Item>,
    timers: BTreeSet<(Time, Item)>,
    timer_of: HashMap<Item, Time>,
}

impl Agenda {
    pub(super) fn mark(&mut self, item: Item) {
        self.due.insert(item);
    }

    pub(super) fn mark_pair(&mut self, key: &PairKey) {
        self.mark(Item::Pair(key.clone()));
    }

    /// Marks the item at `time`, unless it is marked earlier. Each look at an item cancels its
    /// timer, so the look must ask again for whatever it still waits for.
    pub(super) fn mark_at(&mut self, item: Item, time: Time) {
        if self.timer_of.get(&item).is_none_or(|set| time < *set) {
            self.cancel(&item);
            self.timer_of.insert(item.clone(), time);
            self.timers.insert((time, item));
        }
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        let item = self.due.pop_first()?;
        self.cancel(&item);
        Some(item)
    }

    pub(super) fn ring_timers(&mut self, now: Time) {
        while let Some((_, item)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            self.cancel(&item);
            self.due.insert(item);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    fn cancel(&mut self, item: &Item) {
        if let Some((item, time)) = self.timer_of.remove_entry(item) {
            self.timers.remove(&(time, item));
        }
    }
}
