//! A read-only engine, for commands that look at a cluster once and change nothing. Their reasons
//! come from the same plan that the controller follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Engine, discovery, refresh};
use crate::cache::Resolution;
use crate::clock::Clock;
use crate::duties::Duties;
use crate::model::{
    Attachment, AttachmentName, Claim, Device, Dialect, Direction, DiskId, DriverName, Event,
    MachineId, NamespacedName, Node, NodeName, Override, PairKey, PersistentVolume, PodRef,
    PodVolume, Policy, Power, PvName, Reading, Time, Uid, Unresolved, Unserved, Volume, Wait,
};
use crate::plan::{Reason, Step, View, plan};
use crate::report::overrides;
use crate::world::World;

pub struct Inspection(World);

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
        self.attachment.as_ref().is_some_and(|(_, it)| it.is_finished())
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
        let attaches = Duties::of(std::mem::take(&mut policy.mode)).attaches;
        let mut engine = Engine::new(policy, clouds, 0);
        engine.world.leased = engine.world.clouds.drivers().filter(|_| attaches).cloned().collect();
        for event in events {
            engine.handle(event, now);
        }
        engine.resolve_pods(usize::MAX);
        let Engine { mut world, mut queue, mut reporter, .. } = engine;
        for key in sorted(world.desired.wanted_pairs()) {
            discovery::ensure_wanted_pair(&mut world, &mut queue, &key);
        }
        for name in sorted(world.attachments.keys()) {
            discovery::identify_attachment(&mut world, &mut queue, &name);
        }
        // A new process would first wait out what the last one began. The running one need not.
        for name in sorted(world.nodes.keys()) {
            discovery::adopt_listed(&mut world, &mut queue, &name);
            world.node_states.entry(&name).history.assume_long_ready();
        }
        let clock = Clock::at(world.now);
        for key in sorted(world.pairs.iter().map(|(key, _)| key)) {
            world.node_states.entry(&key.node).write.assume_fresh(world.now);
            world.pairs.update(&key, |pair| pair.cloud.trust_record());
            refresh::pair(&mut world, &mut reporter, &key, &clock);
        }
        Self(world)
    }

    pub(crate) fn world(&self) -> &World {
        &self.0
    }

    pub fn set_power(&mut self, driver: &DriverName, readings: Vec<(MachineId, Reading<Power>)>) {
        if let Some(cloud) = self.0.clouds.get(driver) {
            self.0.power.on_only_read(cloud, &readings, self.0.now);
        }
    }

    /// In the order of their nodes.
    pub fn pairs(&self) -> Vec<PairReport> {
        let world = &self.0;
        let keys = sorted(world.pairs.iter().map(|(key, _)| key));
        let views = keys.iter().filter_map(|key| View::new(world, key));
        views
            .filter(|view| view.pods_want() || view.attachment.is_some() || view.is_listed())
            .map(|view| report(&view))
            .collect()
    }

    /// The volumes of scheduled pods that lead nowhere.
    pub fn unresolved(&self) -> Vec<(PodRef, NodeName, Unresolved)> {
        let problems = |pod: &Resolution| {
            pod.problems
                .values()
                .map(|problem| (pod.pod.clone(), pod.node.clone(), problem.cause.clone()))
                .collect::<Vec<_>>()
        };
        let mut all: Vec<_> = self.0.desired.unresolved().flat_map(problems).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }

    /// `None` if the volume needs no attach.
    pub fn follow(&self, volume: &PodVolume, pod: &Uid) -> Result<Option<Arc<Volume>>, Unresolved> {
        let desired = &self.0.desired;
        let volume = desired.follow(volume, pod)?.map(|(volume, _)| volume);
        Ok(volume.filter(|volume| desired.attach_required(volume)))
    }

    pub fn claim(&self, name: &NamespacedName) -> Option<&Claim> {
        self.0.desired.claim(name)
    }

    pub fn pv(&self, name: &PvName) -> Option<&PersistentVolume> {
        self.0.desired.pvs().get(name)
    }

    pub fn pv_of_disk(&self, disk: &DiskId) -> Option<&PvName> {
        self.0.desired.pvs().of_disk(disk).next()
    }

    pub fn nodes(&self) -> BTreeMap<&NodeName, &Node> {
        self.0.nodes.iter().collect()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.0.nodes.get(name)
    }

    /// `None` if the node's CSINode lacks the driver.
    pub fn machine_of(
        &self,
        node: &NodeName,
        driver: &DriverName,
    ) -> Option<Result<MachineId, Unserved>> {
        let machine = self.0.node_states.get(node)?.machine(driver)?;
        Some(machine.clone().map(|binding| binding.machine))
    }

    pub fn node_on(&self, machine: &MachineId) -> Option<&NodeName> {
        self.0.node_states.on_machine(machine).next()
    }

    pub fn machines(&self, driver: &DriverName) -> Vec<MachineId> {
        self.0.machines(driver)
    }

    pub fn overrides(&self) -> BTreeSet<Override> {
        overrides::all(&self.0)
    }

    pub fn attachment_uid(&self, name: &AttachmentName) -> Option<&Uid> {
        self.0.attachments.uid(name)
    }

    /// VolumeAttachments that match no known volume.
    pub fn strays(&self) -> impl Iterator<Item = (&AttachmentName, &Attachment)> {
        self.0.attachments.unidentified()
    }

    /// The node and the PersistentVolume of a disk that is on a machine where nothing records it.
    pub fn dangling(&self, machine: &MachineId, disk: &DiskId) -> Option<(&NodeName, &PvName)> {
        self.0.dangling(machine, disk)
    }
}

fn sorted<'a, K: Ord + Clone + 'a>(keys: impl Iterator<Item = &'a K>) -> Vec<K> {
    let mut keys: Vec<_> = keys.cloned().collect();
    keys.sort();
    keys
}

fn report(view: &View<'_>) -> PairReport {
    let pair = view.pair;
    let machine = view.binding().ok().map(|binding| &binding.machine);
    let named = view.world.clouds.parse_handle(pair.volume()).and_then(Result::ok);
    let disk = named.map(|named| machine.map_or(named, |machine| view.disk_on(machine)));
    PairReport {
        key: view.key.clone(),
        title: pair.title(),
        pv: pair.pv().cloned(),
        driver: pair.driver().cloned(),
        disk,
        machine: machine.cloned(),
        pods: view.wants.iter().map(|want| want.pod.clone()).collect(),
        attachment: pair.attachment_name().cloned().zip(view.attachment.cloned()),
        device: view.published_device(),
        listed: view.is_listed(),
        in_use: view.node.is_some() && view.is_in_use(),
        direction: view.direction(),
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
    let is_berths = view.attachment.is_some_and(|it| it.record.is_some());
    match plan(*view, &Clock::at(view.world.now)).step {
        Step::Wait(Reason::Public(Wait::ExternalAttacher)) if is_berths => {
            Verdict::Waiting(match view.detach_permit() {
                _ if !view.is_deleting() => Wait::Attaching,
                Ok(_) => Wait::Detaching,
                Err(wait) => wait,
            })
        }
        Step::Rest | Step::Forget | Step::Annotate(_) => Verdict::Settled,
        Step::Bind(_) if view.is_wanted() && view.is_listed() && error.is_none() => {
            Verdict::Settled
        }
        Step::Wait(Reason::Public(Wait::ExternalAttacherFailed(_))) => {
            or_else(Verdict::Waiting(Wait::ExternalAttacher))
        }
        Step::Wait(reason) => Verdict::Waiting(reason.to_wait()),
        Step::Attach => or_else(Verdict::Waiting(Wait::Attaching)),
        Step::Detach(_) | Step::HandOver => or_else(Verdict::Waiting(Wait::Detaching)),
        Step::Create(..) => Verdict::Due("create the VolumeAttachment"),
        Step::Delete(_) => Verdict::Due("delete the VolumeAttachment"),
        Step::Read | Step::Bind(_) | Step::SetStatus(_) | Step::RemoveFinalizer => {
            or_else(Verdict::Due("update the VolumeAttachment"))
        }
    }
}
