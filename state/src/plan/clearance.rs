//! Rule 2 and failover: when a disk may be taken from its machine.

use std::collections::BTreeSet;

use super::View;
use crate::pair::{Presence, Timeout, Witness};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clearance {
    Unmounted,
    /// The disk is not on the machine.
    NotThere,
    /// No VolumeAttachment put it there, and Kubernetes does not use it there.
    Dangling,
    Forced(Force),
}

impl View<'_> {
    /// Whether the disk may leave, once the volume is withdrawn.
    pub(crate) fn clearance(&self) -> Result<Clearance, Wait> {
        let pair = self.pair;
        if self.serving_cloud().is_some() && pair.presence == Presence::Absent {
            return Ok(Clearance::NotThere);
        }
        if self.is_forced_by_hand() && (!self.pods_want() || self.former_machine().is_some()) {
            return Ok(Clearance::Forced(Force::Annotation));
        }
        if pair.unmounted && !self.is_mounted_by_unrecorded_twin() {
            return Ok(Clearance::Unmounted);
        }
        if let Some(machine) = self.former_machine() {
            return self.clearance_from_other_machine(machine);
        }
        if !self.may_be_mounted() {
            return Ok(Clearance::Unmounted);
        }
        if self.node.is_some_and(|node| node.out_of_service) {
            return Ok(Clearance::Forced(Force::OutOfService));
        }
        let stopped = pair.machine().map_or(Err(Holder::NoProvider), |machine| {
            self.world.power.stopped(machine, self.now())
        });
        match (stopped, pair.timeout) {
            (Ok(()), _) => Ok(Clearance::Forced(Force::MachineStopped)),
            (_, Timeout::Granted) => Ok(Clearance::Forced(Force::Timeout)),
            (_, Timeout::CappedUntil(_)) => Err(Wait::ForcedLimit),
            (Err(holder), Timeout::NotDue) => Err(Wait::StillMounted(holder)),
        }
    }

    /// Rule 1: the holder lets go in the attach itself, by the cloud's own force option. That takes
    /// a person's annotation, and an ordinary detach that has failed.
    pub(crate) fn may_take_from(&self, holder: &View<'_>) -> bool {
        let (Some(cloud), Some(csi)) = (self.serving_cloud(), &self.pair.volume.csi) else {
            return false;
        };
        // A detach that was throttled, for one, has not been tried.
        let failed = holder.pair.setback.as_ref().is_some_and(|setback| {
            setback.direction == Direction::Detach
                && matches!(setback.cause, Wait::Refused(_) | Wait::OutcomeUnknown(_))
        });
        failed
            && self.world.sees_cluster().is_ok()
            && holder.key.node != self.key.node
            && holder.is_deleting()
            && !holder.is_paused()
            && holder.cleared_and_withdrawn() == Ok(Clearance::Forced(Force::Annotation))
            && cloud.can_take_over(&self.pair.disk, &csi.attributes)
    }

    /// Rule 1: this node's status and taints say nothing about a machine that is not behind it.
    pub(super) fn clearance_from_other_machine(
        &self,
        machine: &MachineId,
    ) -> Result<Clearance, Wait> {
        let host = self.node_on(machine);
        if host.is_some_and(|(_, node)| node.paused) {
            return Err(Wait::Paused);
        }
        let Err(holder) = self.world.power.stopped(machine, self.now()) else {
            return Ok(Clearance::Forced(Force::MachineStopped));
        };
        let left_by_berth = || {
            self.siblings()
                .any(|other| other.pair.machine() == Some(machine) && other.is_left_attached())
        };
        let unused = host.is_some_and(|(name, node)| {
            let there = PairKey { node: name.clone(), volume: self.key.volume.clone() };
            let mut named = node.in_use.iter().chain(node.attached.keys());
            let disk_of = |name: &VolumeName| self.world.disk_of(&Volume::named(name.clone()));
            !named.any(|name| self.complete(&disk_of(name), machine) == self.pair.disk)
                && !self.world.actual.may_be_listed(&there)
                && self.speaks_for_its_machine(name)
        });
        if unused && (self.world.policy.recover_dangling || left_by_berth()) {
            return Ok(Clearance::Dangling);
        }
        Err(Wait::OnFormerMachine(machine.clone(), holder))
    }

    /// Rule 1: a kubelet that has just booted may run on another machine than the CSINode names.
    fn speaks_for_its_machine(&self, host: &NodeName) -> bool {
        let rebooted_at = self.world.actual.records.get(host).and_then(|record| record.rebooted_at);
        rebooted_at.is_none_or(|at| self.now() >= at + NEW_NODE_PROBATION)
            && !self.siblings().any(|other| {
                other.key.node == *host && other.is_left_attached() && other.may_be_mounted()
            })
    }

    /// In `attacher` mode: the disk was kept for a returning pod, and has no VolumeAttachment.
    pub(crate) fn is_left_attached(&self) -> bool {
        self.mode() == Mode::Attacher && self.attachment.is_none() && self.pair.may_hold()
    }

    /// The Node's `volumesInUse`, or a deleted Node's last, and who wrote it.
    pub(super) fn kubelets_word(&self) -> Option<(Witness, &BTreeSet<VolumeName>)> {
        match self.node {
            Some(node) => self.speaker().map(|speaker| (speaker, &node.in_use)),
            None => (self.record.and_then(|record| record.last_in_use.as_ref()))
                .map(|(speaker, in_use)| (speaker.clone(), in_use)),
        }
    }

    pub(crate) fn may_be_mounted(&self) -> bool {
        self.kubelets_word().is_none_or(|(speaker, in_use)| {
            self.pair.witness != Some(speaker) || in_use.contains(&self.key.volume)
        }) || self.is_mounted_by_unrecorded_twin()
    }

    /// Another spelling of the handle is between two VolumeAttachments, so the disk can be neither
    /// taken from it nor left to it.
    fn is_mounted_by_unrecorded_twin(&self) -> bool {
        self.twins().any(|twin| {
            twin.key.node == self.key.node
                && twin.attachment.is_none()
                && twin.pair.may_hold()
                && twin.is_in_use()
        }) || self.may_be_kept_until().is_some()
    }

    /// Clearance, judged on a state of the Node in which kubelet can start no new mount.
    ///
    /// The cached Node holds every finished write. So if it lacks the volume and no write is in
    /// doubt, its `volumesInUse` is no older than the withdrawal.
    pub(super) fn cleared_and_withdrawn(&self) -> Result<Clearance, Wait> {
        let clearance = self.clearance()?;
        let listed = self.mode() == Mode::Controller && self.world.actual.may_be_listed(self.key);
        if listed || self.node_to_read().is_some() {
            Err(self.node_status())
        } else {
            Ok(clearance)
        }
    }

    /// The Node whose `volumesInUse` clears the detach, if no write of Berth's has refreshed it.
    pub(crate) fn node_to_read(&self) -> Option<&NodeName> {
        let (node, since) = match self.clearance().ok()? {
            // The deletion timestamp stands for the withdrawal, so the read must come after it.
            Clearance::Unmounted if self.mode() == Mode::Attacher && !self.pair.unmounted => {
                (&self.key.node, self.pair.deleting_since?)
            }
            Clearance::Dangling => (self.node_on(self.pair.machine()?)?.0, self.pair.changed_at),
            _ => return None,
        };
        let record = self.world.actual.records.get(node);
        record.is_none_or(|record| record.fresh_as_of < since).then_some(node)
    }

    /// When the stock timeout would let the disk go, if it applies.
    pub(crate) fn timeout_due_at(&self) -> Option<Time> {
        let policy = &self.world.policy;
        let applies = policy.force_detach_on_timeout
            && (self.cloud().is_none() || policy.force_detach_running)
            && !self.node.is_some_and(|node| node.ready)
            && self.former_machine().is_none()
            && self.may_be_mounted();
        Some(self.pair.unwanted_since.filter(|_| applies)? + UNMOUNT_TIMEOUT)
    }
}
