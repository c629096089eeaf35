//! The API server: its objects, and how it serves Berth's requests.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;

use berth_state::*;

use crate::clock;
use crate::fingerprint::first_version;
use crate::names::{DRIVER, Disk, Host, Pair};

#[derive(Clone, Hash)]
pub(crate) struct Api {
    pub pods: Store<NamespacedName, Pod>,
    pub nodes: Store<NodeName, Node>,
    pub attachments: Store<AttachmentName, Attachment>,
}

/// The objects of one kind, and Berth's watch of them.
#[derive(Clone, Hash)]
pub(crate) struct Store<K, T> {
    objects: BTreeMap<K, Arc<(Revision, T)>>,
    version: Version,
    /// How many objects have had each name. Their UIDs are made of this.
    created: BTreeMap<K, u8>,
    to_event: fn(Watch<K, T>) -> Event,
    pub watch: Backlog,
}

/// The events that a watch has yet to deliver, oldest first.
#[derive(Clone, Default, Hash)]
pub(crate) struct Backlog {
    pub events: VecDeque<Arc<Event>>,
    /// A fault has been spent on this watch, and it has not caught up since.
    pub is_late: bool,
}

impl Backlog {
    pub(crate) fn is_on_time(&self) -> bool {
        !self.is_late && !self.events.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Arc<Event>> {
        self.is_late &= self.events.len() > 1;
        self.events.pop_front()
    }
}

impl<K: Ord + Clone + Display, T: Clone + PartialEq> Store<K, T> {
    fn new(kind: ObjectKind, to_event: fn(Watch<K, T>) -> Event) -> Self {
        let (objects, created, watch) = Default::default();
        Self { objects, version: first_version(kind), created, to_event, watch }
    }

    pub(crate) fn get(&self, key: &K) -> Option<&T> {
        Some(&self.objects.get(key)?.1)
    }

    pub(crate) fn revision(&self, key: &K) -> Option<&Revision> {
        Some(&self.objects.get(key)?.0)
    }

    fn create(&mut self, key: K, value: T) {
        let count = self.created.entry(key.clone()).or_default();
        *count += 1;
        let uid = Uid::new(format!("{key}-{count}"));
        self.write(uid, key, value);
    }

    /// As on a real server, an edit that changes nothing is no write.
    pub(crate) fn edit(&mut self, key: &K, change: impl FnOnce(&mut T)) {
        let Some((revision, old)) = self.objects.get(key).map(Arc::as_ref) else { return };
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            self.write(revision.uid.clone(), key.clone(), new);
        }
    }

    /// A write to a field that the value does not hold.
    pub(crate) fn touch(&mut self, key: &K) {
        if let Some((revision, value)) = self.objects.get(key).map(|it| it.as_ref().clone()) {
            self.write(revision.uid, key.clone(), value);
        }
    }

    fn write(&mut self, uid: Uid, key: K, value: T) {
        self.version.0 += 1;
        let revision = Revision { uid, version: self.version };
        self.objects.insert(key.clone(), Arc::new((revision.clone(), value.clone())));
        self.announce(Watch::Applied(Object { key, revision, content: Ok(value) }));
    }

    fn remove(&mut self, key: &K) {
        let Some(mut last) = self.object(key) else { return };
        self.objects.remove(key);
        self.version.0 += 1;
        last.revision.version = self.version;
        self.announce(Watch::Deleted(last));
    }

    fn announce(&mut self, change: Watch<K, T>) {
        self.watch.events.push_back(Arc::new((self.to_event)(change)));
    }

    pub(crate) fn object(&self, key: &K) -> Option<Object<K, T>> {
        let (revision, value) = self.objects.get(key)?.as_ref().clone();
        Some(Object { key: key.clone(), revision, content: Ok(value) })
    }

    fn read(&self, key: &K) -> Reply<K, T> {
        self.object(key).map_or(Reply::Gone, Reply::Done)
    }

    /// The watch starts over from this list.
    fn list(&mut self) -> Vec<Event> {
        self.watch = Backlog::default();
        let objects = self.objects.keys().filter_map(|key| self.object(key)).map(Watch::Listed);
        let steps = [Watch::ListStarted].into_iter().chain(objects);
        steps.chain([Watch::ListEnded(self.version)]).map(self.to_event).collect()
    }
}

impl Api {
    pub(crate) fn new(disks: &[Disk]) -> Self {
        let mut api = Self {
            pods: Store::new(ObjectKind::Pod, Event::Pod),
            nodes: Store::new(ObjectKind::Node, Event::Node),
            attachments: Store::new(ObjectKind::Attachment, Event::Attachment),
        };
        for host in Host::ALL {
            let node = Node { managed: true, ready: true, ..Node::default() };
            api.nodes.create(host.node().clone(), Node { boot_id: Some("boot".into()), ..node });
        }
        disks.iter().for_each(|disk| api.place_pod(disk.route()[0]));
        api
    }

    /// Lists every kind. Claims, PersistentVolumes, CSINodes and CSIDrivers never change.
    pub(crate) fn list(&mut self, disks: &[Disk]) -> Vec<Event> {
        let mut claims = Store::new(ObjectKind::Claim, Event::Claim);
        let mut pvs = Store::new(ObjectKind::Pv, Event::Pv);
        let mut csi_nodes = Store::new(ObjectKind::CsiNode, Event::CsiNode);
        for &disk in disks {
            let claim = Claim { volume: Some(disk.name().into()), bound: true, controller: None };
            claims.create(namespaced(disk), claim);
            let claim_uid = claims.revision(&namespaced(disk)).map(|it| it.uid.clone());
            pvs.create(PvName::new(disk.name()), persistent_volume(disk, claim_uid));
        }
        for host in Host::ALL {
            let ids = [(DRIVER.clone(), host.name().into())].into();
            csi_nodes.create(host.node().clone(), CsiNode { ids });
        }
        let drivers = Store::new(ObjectKind::CsiDriver, Event::CsiDriver).list();
        let changing = [self.pods.list(), self.nodes.list(), self.attachments.list()];
        let fixed = [claims.list(), pvs.list(), csi_nodes.list(), drivers];
        fixed.into_iter().chain(changing).flatten().collect()
    }

    /// All that the watches have yet to deliver.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        let watches = [&mut self.pods.watch, &mut self.nodes.watch, &mut self.attachments.watch];
        watches.into_iter().flat_map(|it| it.events.drain(..)).map(Arc::unwrap_or_clone).collect()
    }

    /// Replaces the disk's pod, and does not wait for the old one to stop.
    pub(crate) fn place_pod(&mut self, Pair { disk, host }: Pair) {
        let (node, volumes) = (Some(host.node().clone()), vec![PodVolume::Claim(namespaced(disk))]);
        self.pods.remove(&namespaced(disk));
        self.pods.create(namespaced(disk), Pod { node, volumes, ..Pod::default() });
    }

    pub(crate) fn has_pod(&self, pair: Pair) -> bool {
        let mut pods = self.pods.objects.iter().filter(|(key, _)| *key.name == *pair.disk.name());
        pods.any(|(_, pod)| pod.1.node.as_ref() == Some(pair.host.node()))
    }

    pub(crate) fn is_listed(&self, Pair { disk, host }: Pair) -> bool {
        self.nodes.get(host.node()).is_some_and(|node| node.attached.contains_key(disk.volume()))
    }

    pub(crate) fn is_in_use(&self, Pair { disk, host }: Pair) -> bool {
        self.nodes.get(host.node()).is_some_and(|node| node.in_use.contains(disk.volume()))
    }

    pub(crate) fn attachment(&self, pair: Pair) -> Option<&Attachment> {
        self.attachments.get(pair.attachment())
    }

    /// Whether its VolumeAttachment lets kubelet mount.
    pub(crate) fn is_attached(&self, pair: Pair) -> bool {
        self.attachment(pair).is_some_and(|it| it.status.attached && it.deleted.is_none())
    }

    pub(crate) fn create_attachment(&mut self, pair: Pair, record: Option<Record>) {
        let attachment = Attachment {
            driver: DRIVER.clone(),
            node: pair.host.node().clone(),
            source: Source::Pv(pair.disk.name().into()),
            created: clock::start(),
            deleted: None,
            finalizer: record.is_some(),
            node_id: record.as_ref().map(|record| record.node_id.clone()),
            record,
            status: Status::default(),
        };
        self.attachments.create(pair.attachment().clone(), attachment);
    }

    pub(crate) fn delete_attachment(&mut self, pair: Pair, now: Time) {
        if self.attachment(pair).is_some_and(|it| it.finalizer) {
            self.attachments.edit(pair.attachment(), |it| it.deleted = it.deleted.or(Some(now)));
        } else {
            self.attachments.remove(pair.attachment());
        }
    }

    pub(crate) fn serve_attachment(
        &mut self,
        pair: Pair,
        request: AttachmentRequest,
        now: Time,
    ) -> Reply<AttachmentName, Attachment> {
        use AttachmentRequest::*;
        let name = pair.attachment();
        let is_deleting = self.attachment(pair).is_some_and(|it| it.deleted.is_some());
        match (request, self.attachments.revision(name)) {
            (Create { record, .. }, None) => self.create_attachment(pair, record),
            (Create { .. }, Some(_)) => return Reply::Conflict,
            (Read, _) | (_, None) => {}
            (
                Bind { at, .. } | SetStatus { at, .. } | Delete { at } | RemoveFinalizer { at, .. },
                Some(current),
            ) if at != *current => return Reply::Conflict,
            (Bind { record, add_finalizer, .. }, _) => self.attachments.edit(name, |it| {
                it.finalizer |= add_finalizer;
                (it.node_id, it.record) = (Some(record.node_id.clone()), Some(record));
            }),
            (SetStatus { status, .. }, _) => self.attachments.edit(name, |it| it.status = status),
            (Delete { .. }, _) => self.delete_attachment(pair, now),
            (RemoveFinalizer { .. }, _) if is_deleting => self.attachments.remove(name),
            (RemoveFinalizer { .. }, _) => self.attachments.edit(name, |it| it.finalizer = false),
        }
        self.attachments.read(name)
    }

    pub(crate) fn serve_node(&mut self, host: Host, request: NodeRequest) -> Reply<NodeName, Node> {
        let name = host.node();
        match (request, self.nodes.revision(name)) {
            (NodeRequest::Read, _) | (_, None) => {}
            (NodeRequest::SetAttached { uid, version, volumes }, Some(current))
                if uid == current.uid && version.is_none_or(|it| it == current.version) =>
            {
                self.nodes.edit(name, |node| node.attached = volumes);
            }
            (NodeRequest::SetFence { at, fenced }, Some(current)) if at == *current => {
                self.nodes.edit(name, |node| node.fenced = fenced);
            }
            _ => return Reply::Conflict,
        }
        self.nodes.read(name)
    }
}

fn namespaced(disk: Disk) -> NamespacedName {
    NamespacedName::new("default", disk.name())
}

/// It has its finalizer already, so Berth never writes it.
fn persistent_volume(disk: Disk, claim_uid: Option<Uid>) -> PersistentVolume {
    PersistentVolume {
        backing: Backing::Attachable(Arc::new(Volume::named(disk.volume().clone()))),
        claim: Some(ClaimRef { name: namespaced(disk), uid: claim_uid }),
        deleting: false,
        finalizer: true,
        paused: false,
        force_detach_from: None,
    }
}
