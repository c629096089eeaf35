//! The engine with its hands tied, for commands that look at a cluster once and change nothing.
//! Their reasons come from the same plan that the controller follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use crate::pair::Presence;
use crate::plan::{self, Step, View};
use crate::*;

pub struct Inspection(Engine);

#[derive(Clone, Debug)]
pub struct PairReport {
    pub key: PairKey,
    /// The PersistentVolume's name, or else the unique name.
    pub title: String,
    pub pv: Option<PvName>,
    pub driver: Option<DriverName>,
    /// If a provider serves the volume, and its handle parses.
    pub disk: Option<DiskId>,
    pub machine: Option<MachineId>,
    pub pods: Vec<PodRef>,
    pub attachment: Option<(AttachmentName, Attachment)>,
    pub device: Option<Device>,
    pub listed: bool,
    pub in_use: bool,
    pub direction: Direction,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Settled,
    Waiting(Wait),
    /// Nothing is in the way of this step. If it stays so, no controller is at work.
    Due(&'static str),
}

impl PairReport {
    /// Whether Kubernetes holds the attach to be done and the detach not begun.
    pub fn is_finished(&self) -> bool {
        self.attachment.as_ref().is_some_and(|(_, it)| it.status.attached && it.deleted.is_none())
    }
}

impl Inspection {
    /// `events` are one list of every kind of object.
    pub fn new(
        mut policy: Policy,
        clouds: Vec<Arc<dyn Dialect>>,
        events: impl IntoIterator<Item = Event>,
        now: Time,
    ) -> Self {
        // Whichever programs share the work, it takes the steps of `controller` mode.
        let serving = std::mem::take(&mut policy.mode) != Mode::Monitor;
        let mut engine = Engine::new(policy, clouds, 0);
        engine.world.leased = engine.world.clouds.keys().filter(|_| serving).cloned().collect();
        for event in events {
            engine.handle(event, now);
        }
        engine.resolve_pods(usize::MAX);
        for key in sorted(engine.world.desired.wanted_pairs()) {
            engine.ensure_pair(&key);
        }
        for name in sorted(engine.world.actual.attachments.keys()) {
            engine.identify_attachment(&name);
        }
        for name in sorted(engine.world.actual.nodes.keys()) {
            engine.adopt_listed(&name);
        }
        // A new process would first wait out what the last one began. The running one need not.
        for record in engine.world.actual.records.values_mut() {
            record.ready_since = record.ready_since.map(|_| Time::EPOCH);
        }
        for key in sorted(engine.world.actual.pairs().map(|(key, _)| key)) {
            if let Some(pair) = engine.world.actual.pair_mut(&key) {
                (pair.attach_may_land_until, pair.detach_may_land_until) =
                    (Time::EPOCH, Time::EPOCH);
                if let Presence::Reported(device) = &pair.presence {
                    pair.presence = Presence::Present(device.clone());
                }
            }
            engine.refresh(&key);
        }
        Self(engine)
    }

    pub fn set_power(&mut self, driver: &DriverName, readings: Vec<(MachineId, Reading<Power>)>) {
        self.0.assume_power(driver, readings);
    }

    /// In the order of their nodes.
    pub fn pairs(&self) -> Vec<PairReport> {
        let world = &self.0.world;
        let keys = sorted(world.actual.pairs().map(|(key, _)| key));
        let views = keys.iter().filter_map(|key| View::new(world, key));
        views
            .filter(|view| view.pods_want() || view.attachment.is_some() || view.is_listed())
            .map(|view| report(&view))
            .collect()
    }

    /// The volumes of scheduled pods that lead nowhere.
    pub fn unresolved(&self) -> Vec<(PodRef, NodeName, Unresolved)> {
        let problems = |pod: &crate::desired::Resolution| {
            pod.problems
                .values()
                .map(|problem| (pod.pod.clone(), pod.node.clone(), problem.cause.clone()))
                .collect::<Vec<_>>()
        };
        let mut all: Vec<_> = self.0.world.desired.unresolved().flat_map(problems).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }

    /// `None` if the volume needs no attach.
    pub fn follow(&self, volume: &PodVolume, pod: &Uid) -> Result<Option<Arc<Volume>>, Unresolved> {
        let desired = &self.0.world.desired;
        let volume = desired.follow(volume, pod)?.map(|(volume, _)| volume);
        Ok(volume.filter(|volume| desired.attach_required(volume)))
    }

    pub fn claim(&self, name: &NamespacedName) -> Option<&Claim> {
        self.0.world.desired.claims.get(name)
    }

    pub fn pv(&self, name: &PvName) -> Option<&PersistentVolume> {
        self.0.world.desired.pvs.get(name)
    }

    pub fn pv_of_disk(&self, disk: &DiskId) -> Option<&PvName> {
        self.0.world.desired.pvs_by_disk.get(disk).next()
    }

    pub fn nodes(&self) -> BTreeMap<&NodeName, &Node> {
        let nodes = &self.0.world.actual.nodes;
        nodes.keys().filter_map(|name| Some((name, nodes.get(name)?))).collect()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.0.world.actual.nodes.get(name)
    }

    /// `None` if the node's CSINode lacks the driver.
    pub fn machine_of(
        &self,
        node: &NodeName,
        driver: &DriverName,
    ) -> Option<Result<MachineId, Unserved>> {
        let machine = self.0.world.actual.records.get(node)?.machines.get(driver)?;
        Some(machine.clone().map(|binding| binding.machine))
    }

    pub fn node_on(&self, machine: &MachineId) -> Option<&NodeName> {
        self.0.world.actual.nodes_by_machine.get(machine).next()
    }

    pub fn machines(&self, driver: &DriverName) -> Vec<MachineId> {
        self.0.world.machines(driver)
    }

    /// VolumeAttachments whose volume cannot be told.
    pub fn strays(&self) -> impl Iterator<Item = (&AttachmentName, &Attachment)> {
        let actual = &self.0.world.actual;
        actual.strays.iter().filter_map(|name| Some((name, actual.attachments.get(name)?)))
    }
}

fn sorted<'a, K: Ord + Clone + 'a>(keys: impl Iterator<Item = &'a K>) -> Vec<K> {
    let mut keys: Vec<_> = keys.cloned().collect();
    keys.sort();
    keys
}

fn report(view: &View<'_>) -> PairReport {
    let pair = view.pair;
    let machine = pair.machine().or(view.target().ok().map(|target| &target.machine));
    let disk = pair
        .volume
        .csi
        .as_ref()
        .zip(view.cloud())
        .and_then(|(csi, cloud)| cloud.disk(&csi.handle).ok())
        .map(|named| machine.map_or(named, |machine| view.disk_on(machine)));
    PairReport {
        key: view.key.clone(),
        title: pair.title(),
        pv: pair.pv().cloned(),
        driver: pair.volume.driver().cloned(),
        disk,
        machine: machine.cloned(),
        pods: view.wants.iter().map(|want| want.pod.clone()).collect(),
        attachment: pair.attachment.clone().zip(view.attachment.cloned()),
        device: view.shown(),
        listed: view.is_listed(),
        in_use: view.node.is_some() && view.is_in_use(),
        direction: if view.is_wanted() && !view.is_deleting() {
            Direction::Attach
        } else {
            Direction::Detach
        },
        verdict: verdict(view),
    }
}

fn verdict(view: &View<'_>) -> Verdict {
    // Only the leader knows how its last call ended, and it wrote that on the VolumeAttachment.
    let error = view.attachment.and_then(|it| {
        if it.deleted.is_some() {
            it.status.detach_error.as_ref()
        } else {
            it.status.attach_error.as_ref()
        }
    });
    let or_else = |verdict| error.map_or(verdict, |error| Verdict::Waiting(error.cause()));
    // Berth attaches this volume, though the command was given no cloud to ask about it.
    let berths = view.attachment.is_some_and(|it| it.record.is_some());
    match plan::plan(view).step {
        Step::Wait(Wait::ExternalAttacher) if berths => Verdict::Waiting(match view.clearance() {
            _ if !view.is_deleting() => Wait::Attaching,
            Ok(_) => Wait::Detaching,
            Err(wait) => wait,
        }),
        Step::Rest | Step::Forget | Step::Annotate(_) => Verdict::Settled,
        Step::Bind(_) if view.is_wanted() && view.is_listed() && error.is_none() => {
            Verdict::Settled
        }
        Step::Wait(Wait::ExternalAttacherFailed(_)) => {
            or_else(Verdict::Waiting(Wait::ExternalAttacher))
        }
        Step::Wait(wait) => Verdict::Waiting(wait),
        Step::Attach => or_else(Verdict::Waiting(Wait::Attaching)),
        Step::Detach(_) | Step::Disown => or_else(Verdict::Waiting(Wait::Detaching)),
        Step::Create(..) => Verdict::Due("create the VolumeAttachment"),
        Step::Delete(_) => Verdict::Due("delete the VolumeAttachment"),
        Step::Read | Step::Bind(_) | Step::SetStatus(_) | Step::RemoveFinalizer => {
            or_else(Verdict::Due("update the VolumeAttachment"))
        }
    }
}
