//! The API server: versioned objects, with their whole history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_state::*;

use super::{Marks, NodeTraits};
use crate::berth::Kind;
use crate::time::{Clock, Timeline};

pub struct Api {
    pub pods: Store<NamespacedName, Pod>,
    pub claims: Store<NamespacedName, Claim>,
    pub pvs: Store<PvName, PersistentVolume>,
    pub nodes: Store<NodeName, Node>,
    pub csi_nodes: Store<NodeName, CsiNode>,
    pub drivers: Store<DriverName, CsiDriver>,
    pub attachments: Store<AttachmentName, Attachment>,
    pub leases: Store<NodeName, recovery::Lease>,
    pub(super) marks: BTreeMap<Uid, Marks>,
    pub(super) node_traits: BTreeMap<NodeName, NodeTraits>,
    pub(super) pod_traits: BTreeMap<String, recovery::Pod>,
    pub(super) deleting_pods: BTreeSet<Uid>,
    pub(super) container_restarts: BTreeMap<Uid, u32>,
    /// The volume behind each claim, whatever becomes of the claim and its PersistentVolume.
    pub(crate) volumes: BTreeMap<NamespacedName, Arc<Volume>>,
    clock: Clock,
}

impl Api {
    pub(crate) fn new(clock: &Clock) -> Self {
        Self {
            pods: Store::new(clock),
            claims: Store::new(clock),
            pvs: Store::new(clock),
            nodes: Store::new(clock),
            csi_nodes: Store::new(clock),
            drivers: Store::new(clock),
            attachments: Store::new(clock),
            leases: Store::new(clock),
            marks: BTreeMap::new(),
            node_traits: BTreeMap::new(),
            pod_traits: BTreeMap::new(),
            deleting_pods: BTreeSet::new(),
            container_restarts: BTreeMap::new(),
            volumes: BTreeMap::new(),
            clock: clock.clone(),
        }
    }

    pub(crate) fn new_attachment(
        &self,
        driver: DriverName,
        node: NodeName,
        source: Source,
    ) -> Attachment {
        Attachment {
            driver,
            node,
            source,
            created: self.clock.timestamp(),
            deleted: None,
            finalizer: false,
            node_id: None,
            record: None,
            status: Status::default(),
        }
    }

    pub fn delete_attachment(&mut self, name: &AttachmentName) {
        let now = self.clock.timestamp();
        if self.attachments.get(name).is_some_and(|it| it.finalizer) {
            self.attachments.edit(name, |it| it.deleted = it.deleted.or(Some(now)));
        } else {
            self.attachments.remove(name);
        }
    }

    /// Removes the attacher's finalizer.
    pub fn release_attachment(&mut self, name: &AttachmentName) {
        if self.attachments.get(name).is_some_and(|it| it.deleted.is_some()) {
            self.attachments.remove(name);
        } else {
            self.attachments.edit(name, |it| it.finalizer = false);
        }
    }

    pub(crate) fn take_changes(&mut self) -> Vec<(Kind, Event)> {
        let mut all = Vec::new();
        self.pvs.drain_into(&mut all, Kind::Pv, Event::Pv);
        self.claims.drain_into(&mut all, Kind::Claim, Event::Claim);
        self.nodes.drain_into(&mut all, Kind::Node, Event::Node);
        self.csi_nodes.drain_into(&mut all, Kind::CsiNode, Event::CsiNode);
        self.drivers.drain_into(&mut all, Kind::CsiDriver, Event::CsiDriver);
        self.pods.drain_into(&mut all, Kind::Pod, Event::Pod);
        self.attachments.drain_into(&mut all, Kind::Attachment, Event::Attachment);
        all
    }

    pub(crate) fn list_started(kind: Kind) -> Event {
        match kind {
            Kind::Pod => Event::Pod(Watch::ListStarted),
            Kind::Claim => Event::Claim(Watch::ListStarted),
            Kind::Pv => Event::Pv(Watch::ListStarted),
            Kind::Node => Event::Node(Watch::ListStarted),
            Kind::CsiNode => Event::CsiNode(Watch::ListStarted),
            Kind::CsiDriver => Event::CsiDriver(Watch::ListStarted),
            Kind::Attachment => Event::Attachment(Watch::ListStarted),
        }
    }

    pub(crate) fn list(&self, kind: Kind) -> Vec<Event> {
        match kind {
            Kind::Pod => self.pods.list(Event::Pod),
            Kind::Claim => self.claims.list(Event::Claim),
            Kind::Pv => self.pvs.list(Event::Pv),
            Kind::Node => self.nodes.list(Event::Node),
            Kind::CsiNode => self.csi_nodes.list(Event::CsiNode),
            Kind::CsiDriver => self.drivers.list(Event::CsiDriver),
            Kind::Attachment => self.attachments.list(Event::Attachment),
        }
    }
}

/// The objects of one kind.
pub struct Store<K, T> {
    objects: BTreeMap<K, Timeline<Option<Stored<T>>>>,
    version: Version,
    changes: Vec<Watch<K, T>>,
    clock: Clock,
}

struct Stored<T> {
    revision: Revision,
    value: T,
    /// Berth cannot parse it. Everyone else can.
    garbled: bool,
}

impl<T: Clone> Stored<T> {
    fn object<K: Clone>(&self, key: &K) -> Object<K, T> {
        let content =
            if self.garbled { Err(Failure::new("garbled")) } else { Ok(self.value.clone()) };
        Object { key: key.clone(), revision: self.revision.clone(), content }
    }
}

impl<K: Ord + Clone, T: Clone + PartialEq> Store<K, T> {
    fn new(clock: &Clock) -> Self {
        let (objects, version, changes) = Default::default();
        Self { objects, version, changes, clock: clock.clone() }
    }

    pub fn get(&self, key: &K) -> Option<&T> {
        Some(&self.stored(key)?.value)
    }

    pub fn revision(&self, key: &K) -> Option<&Revision> {
        Some(&self.stored(key)?.revision)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        self.objects.iter().filter_map(|(key, past)| Some((key, &past.current().as_ref()?.value)))
    }

    /// An earlier object of this name is deleted first.
    pub fn create(&mut self, key: K, value: T) {
        self.remove(&key);
        let uid = Uid::new(format!("u{}", self.version.0));
        self.write(key, uid, value, false);
    }

    /// As on a real server, an edit that changes nothing is no write.
    pub fn edit(&mut self, key: &K, change: impl FnOnce(&mut T)) {
        let Some(stored) = self.stored(key) else { return };
        let mut value = stored.value.clone();
        change(&mut value);
        if value != stored.value {
            self.write(key.clone(), stored.revision.uid.clone(), value, stored.garbled);
        }
    }

    pub fn set_garbled(&mut self, key: &K, garbled: bool) {
        if let Some(stored) = self.stored(key) {
            self.write(key.clone(), stored.revision.uid.clone(), stored.value.clone(), garbled);
        }
    }

    /// A write to a field that the value does not hold.
    pub(crate) fn touch(&mut self, key: &K) {
        self.set_garbled(key, self.stored(key).is_some_and(|it| it.garbled));
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Watch<K, T>> {
        std::mem::take(&mut self.changes)
    }

    pub fn remove(&mut self, key: &K) {
        let Some(mut last) = self.stored(key).map(|stored| stored.object(key)) else { return };
        self.version.0 += 1;
        last.revision.version = self.version;
        self.changes.push(Watch::Deleted(last));
        self.objects.entry(key.clone()).or_default().set(self.clock.now(), None);
    }

    /// Every name that was ever used.
    pub(crate) fn names(&self) -> impl Iterator<Item = &K> {
        self.objects.keys()
    }

    /// The states of an object in a span of time. `None` where it was absent or garbled.
    pub(crate) fn between(&self, key: &K, from: Time, to: Time) -> Vec<Option<&T>> {
        let Some(past) = self.objects.get(key) else { return vec![None] };
        let states = past.between(from, to);
        states.map(|it| it.as_ref().filter(|it| !it.garbled).map(|it| &it.value)).collect()
    }

    /// The states of an object since then, garbled or not.
    pub(crate) fn stored_since(
        &self,
        key: &K,
        from: Time,
    ) -> impl Iterator<Item = &T> + use<'_, K, T> {
        let states = self.objects.get(key).map(|past| past.between(from, self.clock.now()));
        states.into_iter().flatten().flatten().map(|it| &it.value)
    }

    /// From when to when the object has passed the test. A span that lasts ends now.
    pub(crate) fn spans(&self, key: &K, test: impl Fn(&T) -> bool) -> Vec<(Time, Time)> {
        let (mut spans, mut start) = (Vec::new(), None);
        for (at, state) in self.objects.get(key).into_iter().flat_map(Timeline::changes) {
            if state.as_ref().is_some_and(|it| test(&it.value)) {
                start.get_or_insert(*at);
            } else {
                spans.extend(start.take().map(|start| (start, *at)));
            }
        }
        spans.extend(start.map(|start| (start, self.clock.now())));
        spans
    }

    pub(crate) fn ever_since(&self, key: &K, from: Time, test: impl Fn(&T) -> bool) -> bool {
        self.between(key, from, self.clock.now()).into_iter().flatten().any(test)
    }

    pub(crate) fn always_since(&self, key: &K, from: Time, test: impl Fn(&T) -> bool) -> bool {
        self.between(key, from, self.clock.now()).into_iter().all(|it| it.is_some_and(&test))
    }

    pub(crate) fn read(&self, key: &K) -> Reply<K, T> {
        self.stored(key).map_or(Reply::Gone, |stored| Reply::Done(stored.object(key)))
    }

    fn stored(&self, key: &K) -> Option<&Stored<T>> {
        self.objects.get(key)?.current().as_ref()
    }

    fn write(&mut self, key: K, uid: Uid, value: T, garbled: bool) {
        self.version.0 += 1;
        let stored = Stored { revision: Revision { uid, version: self.version }, value, garbled };
        self.changes.push(Watch::Applied(stored.object(&key)));
        self.objects.entry(key).or_default().set(self.clock.now(), Some(stored));
    }

    pub(crate) fn list<E>(&self, event: fn(Watch<K, T>) -> E) -> Vec<E> {
        let objects = self.names().filter_map(|key| Some(self.stored(key)?.object(key)));
        objects.map(Watch::Listed).chain([Watch::ListEnded(self.version)]).map(event).collect()
    }

    fn drain_into(
        &mut self,
        all: &mut Vec<(Kind, Event)>,
        kind: Kind,
        event: fn(Watch<K, T>) -> Event,
    ) {
        if !self.changes.is_empty() {
            all.extend(self.changes.drain(..).map(|change| (kind, event(change))));
        }
    }
}
