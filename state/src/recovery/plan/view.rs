//! One node with all that is known of it, and the questions that every part asks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pods::wanting;
use super::{Halt, Planned};
use crate::clock::Clock;
use crate::model::{DriverName, MachineId, NEW_NODE_PROBATION, NodeName, PairKey, Time, Uid};
use crate::plan::{View as PairView, machine_behind, pairs_on};
use crate::recovery::facts::Facts;
use crate::recovery::reads::Read;
use crate::recovery::work::Work;
use crate::recovery::{
    CloudMachine, Evidence, Node, Pod, Record, Renewal, Request, Silence, Wait, stored_time,
};
use crate::world::World;

/// Rule 11: an act follows the reads that it rests on within this time.
pub(super) const ACT_WITHIN: Duration = Duration::from_secs(2);
/// What keeps Berth from acting is read again this often.
pub(super) const RECHECK_AFTER: Duration = Duration::from_secs(30);

/// Rule 8: whoever may create a pod can name any disk inline.
pub(super) fn may_trigger_recovery(volume: &PairView<'_>) -> bool {
    volume.pair.pv().is_some()
}

pub(in crate::recovery) struct View<'a> {
    pub world: &'a World,
    pub facts: &'a Facts,
    pub name: &'a NodeName,
    pub work: &'a Work,
    pub clock: &'a Clock,
    /// For a command: the pairs that it has itself found to differ from the cloud.
    pub differing: &'a BTreeSet<PairKey>,
}

impl<'a> View<'a> {
    pub(super) fn now(&self) -> Time {
        self.world.now
    }

    pub(super) fn node(&self) -> Option<&'a Node> {
        self.facts.nodes.get(self.name)
    }

    /// This installation's record on the node.
    pub(super) fn record(&self) -> Option<&'a Record> {
        self.facts.record(self.name).filter(|record| record.lease == self.facts.settings.lease)
    }

    /// Whether a taint on the node is this installation's to lift. One with no record is anybody's.
    pub(super) fn owns_taints(&self) -> bool {
        self.facts.record(self.name) == self.record()
    }

    pub(super) fn recorded_at(&self, unix_seconds: u64) -> Time {
        stored_time(unix_seconds, self.facts.marked.get(self.name).copied().unwrap_or(self.now()))
    }

    pub(super) fn may_touch_node(&self) -> Result<(), Wait> {
        if let Some(fault) = self.facts.nodes.fault(self.name) {
            return Err(Wait::Failed(fault.clone()));
        }
        match (self.node(), self.facts.record(self.name)) {
            (Some(node), _) if node.is_paused => {
                let is_tainted = node.has_failover_taint || node.has_restart_taint;
                Err(if is_tainted { Wait::PausedWithTaint } else { Wait::Paused })
            }
            (_, Some(record)) if !self.owns_taints() => {
                Err(Wait::OtherInstallation(record.lease.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Rule 6: a cache that has stopped may lack the pod, the volume or the pause that matters.
    pub(super) fn may_act(&self) -> Result<(), Wait> {
        self.may_touch_node()?;
        if !self.world.sees_cluster() {
            return Err(Wait::WatchLost);
        }
        // A live read can be ahead of the engine's watch.
        let is_same_node = self.facts.nodes.uid(self.name) == self.world.nodes.uid(self.name);
        if is_same_node { Ok(()) } else { Err(Wait::InProgress) }
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = PairView<'a>> + use<'a> {
        pairs_on(self.world, self.name)
    }

    /// The volumes that are attached to the node, whichever driver serves them.
    pub(super) fn attached(&self) -> impl Iterator<Item = PairView<'a>> + use<'a> {
        self.pairs().filter(|pair| pair.attachment.is_some() || pair.is_listed())
    }

    /// The Node is deleted, or its Lease is overdue.
    pub(super) fn is_silent(&self) -> bool {
        self.facts.nodes.uid(self.name).is_none() || self.facts.heartbeats.is_silent(self.name)
    }

    pub(super) fn heard_at(&self) -> Option<Time> {
        Some(self.facts.heartbeats.get(self.name)?.heard_at)
    }

    fn renewal(&self) -> Option<Renewal> {
        Some(self.facts.leases.get(self.name)?.renewal)
    }

    pub(super) fn is_heard_since(&self, silence: &Silence) -> bool {
        self.renewal().is_some_and(|renewal| Some(renewal) != silence.renewal)
    }

    pub(super) fn silence(&self, machine: &CloudMachine) -> Silence {
        let (at, machine) = (self.now().unix_seconds(), machine.id.clone());
        Silence { at, machine, renewal: self.renewal() }
    }

    pub(super) fn evidence(&self, machine: &CloudMachine) -> Evidence {
        let silent_for = self.heard_at().map(|heard_at| self.now().since(heard_at));
        Evidence { machine: machine.id.clone(), silent_for }
    }

    pub(in crate::recovery) fn machine(&self) -> Result<CloudMachine, Wait> {
        let machine = match self.world.nodes.get(self.name) {
            Some(node) => machine_behind(self.world, self.name).or_else(|| {
                let provider_id = node.provider_id.as_ref()?;
                self.world.clouds.machine_of(provider_id)
            }),
            None => self.machine_of_attachments(),
        };
        machine.map(|(driver, id)| CloudMachine { driver, id }).ok_or(Wait::NoMachine)
    }

    /// With the Node gone, its VolumeAttachments name the machine, if they agree. The recovery of a
    /// dangling disk names another node's.
    fn machine_of_attachments(&self) -> Option<(DriverName, MachineId)> {
        let attached = self.pairs().filter(|pair| {
            pair.knows_machine() && pair.attachment.is_some_and(|it| it.status.attached)
        });
        let mut machines = attached.filter_map(|it| it.pair.driver().zip(it.pair.machine()));
        let first = machines.next().filter(|first| machines.all(|other| other == *first))?;
        self.world.node_on(first.1).is_none().then(|| (first.0.clone(), first.1.clone()))
    }

    /// Rule 1: a kubelet that has just booted may be on another machine than the objects still name.
    pub(super) fn is_machine_certain(&self) -> Result<(), Wait> {
        // The engine also knows of a boot that came with a new Node under an old name.
        let seen_at =
            self.world.node_states.get(self.name).and_then(|it| it.history.boot_seen_at());
        let has_just_booted = self.facts.heartbeats.get(self.name).is_some_and(|it| {
            it.booted_at.max(seen_at).is_some_and(|at| it.heard_at < at + NEW_NODE_PROBATION)
        });
        let predates_boot = |it: PairView<'_>| {
            it.kubelet().is_some_and(|kubelet| !it.pair.mount.is_reported_by(&kubelet))
        };
        if has_just_booted || self.attached().any(predates_boot) {
            Err(Wait::JustBooted)
        } else {
            Ok(())
        }
    }

    pub(super) fn has_fence_room(&self) -> Result<(), Wait> {
        let full_until = self.world.limits.fences.full_until(self.name, self.now());
        full_until.map_or(Ok(()), |_| Err(Wait::ForcedLimit))
    }

    /// The answer to a read, and when it was asked for. If none is new enough, the plan ends with
    /// the request.
    pub(super) fn read<T>(
        &self,
        read: &'a Read<T>,
        is_new_enough: impl Fn(Time) -> bool,
        request: impl FnOnce() -> Request,
    ) -> Planned<(&'a T, Time)> {
        read.answer(is_new_enough, self.now())?.ok_or_else(|| Halt::Read(request()))
    }

    pub(super) fn is_within(&self, span: Duration) -> impl Fn(Time) -> bool + use<> {
        let now = self.now();
        move |time| now < time + span
    }

    /// The live read of the node's pods. It brings the cached Node and Lease up to date too.
    pub(super) fn pods_read(
        &self,
        is_new_enough: impl Fn(Time) -> bool,
    ) -> Planned<(&'a BTreeMap<Uid, Pod>, Time)> {
        let with_lease = self.facts.settings.fast_failover;
        let pods = || wanting(self.pairs()).into_iter().cloned().collect();
        self.read(&self.work.pods, is_new_enough, || Request::Snapshot { pods: pods(), with_lease })
    }
}
