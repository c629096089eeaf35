//! One state: Berth, and the plain values around it.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use berth_state::{Event, ObjectKind, Time};

use crate::api::{Api, Backlog};
use crate::berth::Berth;
use crate::cloud::Cloud;
use crate::fingerprint::{Digest, fingerprint};
use crate::kubelet::Kubelet;
use crate::messages::{Call, Request};
use crate::names::{Disk, Pair};
use crate::{Bounds, clock};

pub(crate) const WATCHED: [ObjectKind; 3] =
    [ObjectKind::Pod, ObjectKind::Node, ObjectKind::Attachment];

#[derive(Clone)]
pub(crate) struct World {
    pub berth: Arc<Berth>,
    pub env: Environment,
}

#[derive(Clone, Hash)]
pub(crate) struct Environment {
    pub api: Api,
    pub cloud: Cloud,
    pub kubelets: [Kubelet; Pair::ALL.len()],
    pub calls: BTreeMap<Call, Message>,
    /// Writes that nobody waits for. Each may take effect until its time, or never.
    pub lost: Vec<(Arc<Request>, Time)>,
    pub faults_left: u8,
}

#[derive(Clone, Hash)]
pub(crate) struct Message {
    pub content: Content,
    pub sent: Time,
    /// A fault has been spent on it, so time may pass while it is under way.
    pub is_late: bool,
}

#[derive(Clone, Hash)]
pub(crate) enum Content {
    Request(Arc<Request>),
    Reply(Arc<Event>),
}

impl World {
    /// The pods are on their first hosts, and nothing is attached.
    pub(crate) fn new(bounds: &Bounds) -> Self {
        let (cloud, kubelets, calls, lost) = Default::default();
        let (api, faults_left) = (Api::new(bounds.disks()), bounds.faults);
        let mut env = Environment { api, cloud, kubelets, calls, lost, faults_left };
        for disk in bounds.disks() {
            env.kubelets[disk.route()[0].index()] = Kubelet::Wanted;
        }
        Self { berth: env.start_berth(bounds, clock::start()), env }
    }

    pub(crate) fn now(&self) -> Time {
        self.berth.polled_at
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.env.lost.iter().map(|(_, until)| *until).chain(self.berth.next_deadline()).min()
    }

    pub(crate) fn run_berth(&mut self, event: Option<&Event>, now: Time) {
        self.berth = self.berth.after(event, now);
        self.env.send_requests_of(&self.berth);
    }

    fn fingerprint(&self) -> u64 {
        let sent: Vec<_> = self.env.calls.values().map(|message| message.sent).collect();
        fingerprint(&[&self.berth.digest, &Digest::of(&self.env)], &sent, self.now())
    }
}

impl Environment {
    pub(crate) fn start_berth(&mut self, bounds: &Bounds, now: Time) -> Arc<Berth> {
        let berth = Berth::start(bounds.policy(), &self.api.list(bounds.disks()), now);
        self.send_requests_of(&berth);
        berth
    }

    fn send_requests_of(&mut self, berth: &Berth) {
        for request in &berth.requests {
            let message = Message {
                content: Content::Request(request.clone()),
                is_late: false,
                sent: berth.polled_at,
            };
            let earlier = self.calls.insert(request.call(), message);
            assert!(earlier.is_none(), "Berth has two calls {:?} under way", request.call());
        }
    }

    pub(crate) fn watch(&self, kind: ObjectKind) -> &Backlog {
        match kind {
            ObjectKind::Pod => &self.api.pods.watch,
            ObjectKind::Node => &self.api.nodes.watch,
            _ => &self.api.attachments.watch,
        }
    }

    pub(crate) fn watch_mut(&mut self, kind: ObjectKind) -> &mut Backlog {
        match kind {
            ObjectKind::Pod => &mut self.api.pods.watch,
            ObjectKind::Node => &mut self.api.nodes.watch,
            _ => &mut self.api.attachments.watch,
        }
    }

    /// The requests that can still take effect, whether Berth waits for them or not.
    pub(crate) fn pending(&self) -> impl Iterator<Item = &Request> {
        let awaited = self.calls.values().filter_map(|message| message.content.request());
        let awaited = awaited.filter(|request| !self.is_needless_detach(request));
        awaited.chain(self.lost.iter().map(|(request, _)| request)).map(Arc::as_ref)
    }

    /// A provider reads first, and sends no detach for a disk that is not on the machine.
    pub(crate) fn is_needless_detach(&self, request: &Request) -> bool {
        let Request::Detach { pair, .. } = *request else { return false };
        let may_arrive = self.lost.iter().any(|(lost, _)| lost.call() == Call::Attach(pair));
        self.cloud.lun(pair).is_none() && !may_arrive
    }

    pub(crate) fn is_mounted(&self, pair: Pair) -> bool {
        self.kubelets[pair.index()] == Kubelet::Mounted
    }

    pub(crate) fn has_moved(&self, disk: Disk) -> bool {
        self.api.has_pod(disk.route()[1])
    }
}

impl Content {
    pub(crate) fn request(&self) -> Option<&Arc<Request>> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }
}

impl Hash for World {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.fingerprint().hash(hasher);
    }
}

impl PartialEq for World {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}
