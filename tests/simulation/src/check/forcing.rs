//! When a volume may be taken from a mount, and from how many nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_state::{
    Action, Attach, Attachment, AttachmentRequest, CloudRequest, DiskId, Input, MachineId, Mode,
    NodeName, NodeRequest, Outcome, PersistentVolume, Time, Volume, VolumeName,
};

use super::facts::STALEST;
use super::{Place, Verdict, ensure};
use crate::berth::LEASE_RENEWAL;
use crate::cloud::{Operation, disk_of};
use crate::cluster::attachment_name;
use crate::time::earlier_by;
use crate::{Excuse, Rule, World, minutes, seconds};

const UNMOUNT_TIMEOUT: Duration = minutes(6);
const CAP_WINDOW: Duration = minutes(10);
/// The Lease stores whole seconds.
const ROUNDING: Duration = seconds(1);

#[derive(Default)]
pub(super) struct Forcing {
    /// When and why Berth last took each volume from each node without waiting for the unmount.
    taken: BTreeMap<(NodeName, VolumeName), (Time, Excuse)>,
    /// The mounts that have timed out, by their start. Only the first step against each counts.
    timed_out_mounts: BTreeSet<(NodeName, VolumeName, Time)>,
    counted: Vec<ForcedNode>,
    detaching: BTreeSet<Place>,
    failed_detaches: BTreeSet<Place>,
}

/// Each has a cap of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Capped {
    Fences,
    Timeouts,
}

struct ForcedNode {
    kind: Capped,
    node: NodeName,
    at: Time,
    /// Its leader died before it could store the count.
    lost: bool,
}

impl Forcing {
    pub(super) fn saw_restart(&mut self, now: Time) {
        self.counted.iter_mut().for_each(|it| it.lost |= now <= it.at + LEASE_RENEWAL);
        self.detaching.clear();
    }

    pub(super) fn saw_input(&mut self, input: &Input) {
        let Input::Outcome { machine, disk, outcome } = input else { return };
        let place = (machine.clone(), disk.clone());
        let was_detach = self.detaching.remove(&place);
        if was_detach && matches!(outcome.outcome, Outcome::Refused(_) | Outcome::Unknown(_)) {
            self.failed_detaches.insert(place);
        } else if was_detach || matches!(outcome.outcome, Outcome::Attached(_)) {
            self.failed_detaches.remove(&place);
        }
    }
}

impl World {
    pub(super) fn was_forced_by_hand(&self, node: &NodeName, volume: &Volume, at: Time) -> bool {
        let names_node = |pv: &PersistentVolume| {
            let value = pv.force_detach_from.as_ref().map(NodeName::as_str);
            value.and_then(|it| it.split('/').next()) == Some(node.as_str())
        };
        let since = self.since_before(at);
        self.pvs_of(volume).any(|pv| self.api.pvs.stored_since(&pv, since).any(names_node))
    }

    /// What allowed Berth, at that time, to take the volume while it was mounted.
    pub(super) fn leave_to_force(
        &self,
        node: &NodeName,
        volume: &Volume,
        at: Time,
    ) -> Option<Excuse> {
        let (nodes, since) = (&self.api.nodes, self.since_before(at));
        let is_overdue = || match self.policy.mode {
            Mode::Controller => self.may_seem_unwanted_for(node, &volume.name, UNMOUNT_TIMEOUT, at),
            Mode::Attacher | Mode::Monitor => (self.api.attachment_of(node, &volume.name))
                .is_some_and(|it| {
                    it.deleted.is_some_and(|deleted| at >= deleted + UNMOUNT_TIMEOUT)
                }),
        };
        let timed_out = || {
            self.policy.force_detach_on_timeout
                && (disk_of(volume).is_none()
                    || self.cloud.flavor.is_csi()
                    || self.policy.force_detach_running)
                && !nodes.always_since(node, since, |node| node.ready)
                && is_overdue()
        };
        let is_deleted =
            || self.api.attachment_of(node, &volume.name).is_some_and(|it| it.deleted.is_some());
        if self.is_drop_in {
            is_deleted().then_some(Excuse::DropInTrustsDeletion)
        } else if nodes.ever_since(node, since, |node| node.out_of_service) {
            Some(Excuse::OutOfServiceTaint)
        } else if self.was_forced_by_hand(node, volume, at) {
            Some(Excuse::ForceAnnotation)
        } else {
            timed_out().then_some(Excuse::UnmountTimeout)
        }
    }

    /// What allowed Berth to take the volume from the node, unless the node has got it back.
    pub(super) fn taken_by_force(&self, node: &NodeName, volume: &Volume) -> Option<Excuse> {
        let (at, excuse) = self.checker.forcing.taken.get(&(node.clone(), volume.name.clone()))?;
        let had_it = match attachment_name(volume, node) {
            Some(name) => self.api.attachments.spans(&name, |it| it.status.attached),
            None => self.api.nodes.spans(node, |it| it.attached.contains_key(&volume.name)),
        };
        had_it.iter().all(|(from, _)| from <= at).then_some(*excuse)
    }

    /// A forced detach lasts for as long as its VolumeAttachment is being deleted.
    pub(super) fn was_forced_since(&self, node: &NodeName, volume: &Volume, at: Time) -> bool {
        let taken = self.checker.forcing.taken.get(&(node.clone(), volume.name.clone()));
        let deletions = attachment_name(volume, node)
            .map(|name| self.api.attachments.spans(&name, |it| it.deleted.is_some()));
        taken.is_some_and(|&(taken_at, _)| {
            let lasted = |&(from, to): &(Time, Time)| from <= taken_at + STALEST && to >= at;
            taken_at >= at || deletions.iter().flatten().any(lasted)
        })
    }

    /// Notes what the action forces, and holds that against `max_forced_nodes`.
    pub(super) fn judge_forcing(&mut self, action: &Action) -> Verdict {
        match action {
            Action::Node(node, NodeRequest::SetFence { fenced: true, .. }) => {
                return self.judge_cap(Capped::Fences, node);
            }
            Action::Cloud(_, CloudRequest::Apply(batch)) => {
                let places = batch.detach.iter().map(|it| (batch.machine.clone(), it.disk.clone()));
                self.checker.forcing.detaching.extend(places);
            }
            _ => {}
        }
        for (node, volume) in self.volumes_taken_by(action) {
            let seems_stopped = || disk_of(&volume).is_none() && self.seems_stopped(&node);
            let leave = self.leave_to_force(&node, &volume, self.now());
            let leave = leave.or_else(|| seems_stopped().then_some(Excuse::EarlierMachineStopped));
            let Some(excuse) = leave else { continue };
            let mount = self.machine_behind(&node).and_then(|machine| {
                let mount = self.kubelets[machine].mounts.get(&volume.name)?;
                (mount.disk == disk_of(&volume)).then_some(mount.since)
            });
            let (now, forcing) = (self.clock.now(), &mut self.checker.forcing);
            forcing.taken.insert((node.clone(), volume.name.clone()), (now, excuse));
            if let (Excuse::UnmountTimeout, Some(since)) = (excuse, mount)
                && forcing.timed_out_mounts.insert((node.clone(), volume.name, since))
            {
                self.judge_cap(Capped::Timeouts, &node)?;
            }
        }
        Ok(())
    }

    fn volumes_taken_by(&self, action: &Action) -> Vec<(NodeName, Volume)> {
        let of_attachment =
            |it: &Attachment| (it.node.clone(), Volume::clone(self.api.volume_behind(&it.source)));
        match action {
            Action::Node(name, NodeRequest::SetAttached { volumes, .. }) => {
                let listed = self.api.nodes.get(name).into_iter().flat_map(|it| it.attached.keys());
                let withdrawn = listed.filter(|it| !volumes.contains_key(*it));
                withdrawn.map(|it| (name.clone(), Volume::named(it.clone()))).collect()
            }
            Action::Attachment(name, AttachmentRequest::Delete { .. }) => {
                self.api.attachments.get(name).map(of_attachment).into_iter().collect()
            }
            Action::Cloud(_, CloudRequest::Apply(batch)) => (batch.detach.iter())
                .flat_map(|it| self.records_of(&batch.machine, &it.disk))
                .map(of_attachment)
                .collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn judge_cap(&mut self, kind: Capped, node: &NodeName) -> Verdict {
        let (now, cap) = (self.now(), self.policy.max_forced_nodes);
        self.checker.forcing.counted.push(ForcedNode {
            kind,
            node: node.clone(),
            at: now,
            lost: false,
        });
        // Berth counts a timeout when it decides, and the first step may wait for an earlier write.
        let window = match kind {
            Capped::Fences => CAP_WINDOW - ROUNDING,
            Capped::Timeouts => CAP_WINDOW - STALEST,
        };
        *match kind {
            Capped::Fences => &mut self.checker.fences,
            Capped::Timeouts => &mut self.checker.timeouts,
        } += 1;
        let counted = self.checker.forcing.counted.iter();
        let recent = counted.filter(|it| it.kind == kind && it.at > earlier_by(now, window));
        let all: BTreeSet<_> = recent.clone().map(|it| &it.node).collect();
        let stored: BTreeSet<_> = recent.filter(|it| !it.lost).map(|it| &it.node).collect();
        ensure(
            all.len() <= cap || self.excuse(Excuse::ForcedJustBeforeCrash, stored.len() <= cap),
            Rule::DetachInOrder,
            format_args!("{kind:?} reach {all:?} within ten minutes, and the cap is {cap}"),
        )
    }

    pub(super) fn judge_take_over(&self, Attach { disk, take_from, .. }: &Attach) -> Verdict {
        take_from.iter().try_for_each(|holder| {
            // A holder that has let go may have lost its record too.
            let holds = self.cloud.slot_of(holder, disk).is_some();
            ensure(
                !holds || self.excuse(Excuse::TakenOver, self.may_be_taken_from(holder, disk)),
                Rule::OneWriter,
                format_args!("{disk} is to be taken from {holder}, which nobody forced"),
            )
        })
    }

    fn may_be_taken_from(&self, holder: &MachineId, disk: &DiskId) -> bool {
        self.checker.forcing.failed_detaches.contains(&(holder.clone(), disk.clone()))
            && self.records_of(holder, disk).any(|it| {
                let volume = self.api.volume_behind(&it.source);
                it.deleted.is_some() && self.was_forced_by_hand(&it.node, volume, self.now())
            })
    }

    /// A forced attach cuts off whoever holds the disk when it arrives.
    pub(crate) fn check_cutting_off(&mut self, operation: &Operation, holder: &MachineId) {
        let Operation { machine, disk, take_from, .. } = operation;
        self.checker.take_overs += 1;
        self.require(
            take_from.contains(holder) || self.excuse_if_any(self.cause_to_dangle(holder, disk)),
            Rule::OneWriter,
            format_args!("a late attach to {machine} takes {disk} from {holder}"),
        );
    }
}
