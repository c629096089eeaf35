//! What needs a look now, what needs one later, and whom a change concerns.

use std::collections::BTreeSet;

use crate::clock::Timers;
use crate::model::{AttachmentName, DriverName, NamespacedName, NodeName, PairKey, PvName, Time};
use crate::pair::Blocker;
use crate::plan::View;
use crate::world::World;

/// In the order in which they are served, so that a node's status is written once, after all its pairs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Item {
    /// A pair whose objects another process has been writing.
    Takeover(PairKey),
    /// A Node whose `volumesAttached` may hold entries that have no pair.
    Listed(NodeName),
    /// A volume that a pod wants, and that may have no pair yet.
    Wanted(PairKey),
    /// A VolumeAttachment that may have no pair yet.
    Attachment(AttachmentName),
    Annotations,
    Pair(PairKey),
    Retries,
    /// A pair that may be due for an event.
    Reminder(PairKey),
    Pod(NamespacedName),
    Pv(PvName),
    Node(NodeName),
    Verification(DriverName),
    Power(DriverName),
}

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(super) struct WorkQueue {
    due: BTreeSet<Item>,
    timers: Timers<Item>,
}

impl WorkQueue {
    pub(super) fn add(&mut self, item: Item) {
        self.due.insert(item);
    }

    pub(super) fn add_pairs<'a>(&mut self, keys: impl IntoIterator<Item = &'a PairKey>) {
        self.due.extend(keys.into_iter().cloned().map(Item::Pair));
    }

    /// Replaces the item's timer.
    pub(super) fn set_timer(&mut self, item: Item, time: Option<Time>) {
        self.timers.set(item, time);
    }

    pub(super) fn add_due(&mut self, now: Time) {
        self.due.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        self.due.pop_first()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Adds a pair that changed, and those that may be waiting for that.
    pub(super) fn add_for_pair(&mut self, world: &World, key: &PairKey) {
        let Some(view) = View::new(world, key) else { return };
        self.add_with_competitors(&view);
        let on_node = world.pairs.on_node(&key.node);
        self.add_pairs(
            on_node
                .filter(|(_, it)| it.work.blocker() == Some(Blocker::Device))
                .map(|(key, _)| key),
        );
        self.add_pairs(view.same_device_name().iter().map(|other| other.key));
    }

    pub(super) fn add_for_node(&mut self, world: &World, node: &NodeName) {
        world
            .pairs
            .on_node(node)
            .for_each(|found| self.add_with_competitors(&View::of(world, found)));
        // A disk that dangles here is recovered by a pair of another node.
        let on_machines =
            world.node_states.machines_of(node).flat_map(|(_, it)| world.pairs.on_machine(it));
        self.add_pairs(on_machines.map(|(key, _)| key));
        self.add(Item::Node(node.clone()));
    }

    /// Someone else has been acting until now, for one driver or for all.
    pub(super) fn add_for_takeover(&mut self, world: &World, only: Option<&DriverName>) {
        let World { desired, nodes, .. } = world;
        let pairs = world
            .pairs
            .iter()
            .filter(|(_, pair)| only.is_none_or(|only| pair.driver() == Some(only)));
        let items = (desired.wanted_pairs().cloned().map(Item::Wanted))
            .chain(desired.unresolved().map(|pod| Item::Pod(pod.pod.name.clone())))
            .chain(desired.pvs().keys().cloned().map(Item::Pv))
            .chain(world.attachments.keys().cloned().map(Item::Attachment))
            .chain(nodes.keys().flat_map(|it| [Item::Listed(it.clone()), Item::Node(it.clone())]))
            .chain(
                world
                    .clouds
                    .drivers()
                    .flat_map(|it| [Item::Verification(it.clone()), Item::Power(it.clone())]),
            )
            .chain(
                pairs.flat_map(|(key, _)| [Item::Takeover(key.clone()), Item::Pair(key.clone())]),
            )
            .chain([Item::Annotations, Item::Retries]);
        self.due.extend(items);
    }

    /// Of a shared volume's pairs on other nodes, only those that wait for a holder can care.
    fn add_with_competitors(&mut self, view: &View<'_>) {
        let others =
            view.competitors().map(|it| it.key).chain(view.world.pairs.waiting_for(view.pair));
        self.add_pairs(others.chain([view.key]));
    }
}
