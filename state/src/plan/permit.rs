//! Rule 2 and failover: when a disk may be taken from its machine.

use std::collections::BTreeSet;

use super::View;
use crate::model::{
    Force, MachineId, NEW_NODE_PROBATION, NodeName, PairKey, UNMOUNT_TIMEOUT, VolumeName, Wait,
};
use crate::node::KubeletRun;
use crate::pair::{DiskState, Timeout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DetachPermit {
    Unmounted,
    /// A late `volumesAttached` could still let kubelet mount, so the Node is read once more after
    /// the deletion.
    UnmountedSoFar,
    /// The disk is not on the machine.
    NotThere,
    /// The attach never finished, so kubelet was never told of it.
    NeverOffered,
    /// No VolumeAttachment put it there, and Kubernetes does not use it there.
    Dangling,
    Forced(Force),
}

impl<'a> View<'a> {
    /// Whether the disk may leave, once the volume is withdrawn.
    pub(crate) fn detach_permit(&self) -> Result<DetachPermit, Wait> {
        let pair = self.pair;
        if self.serving_cloud().is_some() && *pair.cloud.disk() == DiskState::Absent {
            return Ok(DetachPermit::NotThere);
        }
        if self.is_forced_by_hand() && (!self.pods_want() || self.former_machine().is_some()) {
            return Ok(DetachPermit::Forced(Force::Annotation));
        }
        let is_released = pair.mount.is_released() && !self.may_be_mounted_under_alias();
        if is_released || (self.is_deleting() && !self.duties().sees_nodes) {
            return Ok(DetachPermit::Unmounted);
        }
        match self.former_machine() {
            Some(machine) if self.knows_machine() => {
                return self.permit_from_other_machine(machine);
            }
            Some(_) if !self.is_deleting() => {
                return Ok(DetachPermit::NeverOffered);
            }
            _ => {}
        }
        if !self.may_be_mounted() {
            return Ok(DetachPermit::Unmounted);
        }
        if self.node.is_some_and(|node| node.out_of_service) {
            return Ok(DetachPermit::Forced(Force::OutOfService));
        }
        let stopped = pair.machine().map_or_else(|| self.is_node_stopped(), |it| self.stopped(it));
        match (stopped, pair.mount.timeout()) {
            (Ok(()), _) => Ok(DetachPermit::Forced(Force::MachineStopped)),
            (_, Timeout::Granted) => Ok(DetachPermit::Forced(Force::Timeout)),
            (_, Timeout::Capped) => Err(Wait::ForcedLimit),
            (Err(holder), Timeout::NotDue) => Err(Wait::StillMounted(holder)),
        }
    }

    /// The permit, judged on a state of the Node in which kubelet can start no new mount.
    ///
    /// The cached Node holds every finished write. So if it lacks the volume and no write is in
    /// doubt, its `volumesInUse` is no older than the withdrawal.
    pub(super) fn permit_after_withdrawal(&self) -> Result<DetachPermit, Wait> {
        let permit = self.detach_permit()?;
        let is_listed = self.duties().controls && self.may_be_listed();
        if is_listed || self.node_to_read().is_some() {
            Err(self.node_status())
        } else {
            Ok(permit)
        }
    }

    /// The permit to delete the VolumeAttachment.
    pub(super) fn deletion_permit(&self) -> Result<DetachPermit, Wait> {
        let permit = self.permit_after_withdrawal()?;
        let may_be_listed_late = self.world.list_unsettled_until(&self.key.node).is_some();
        Ok(match permit {
            DetachPermit::Unmounted if may_be_listed_late => DetachPermit::UnmountedSoFar,
            permit => permit,
        })
    }

    /// The Node whose `volumesInUse` decides about the detach, if the cached one is too old for that.
    pub(super) fn node_to_read(&self) -> Option<&'a NodeName> {
        let pair = self.pair;
        let (node, since) = match self.detach_permit() {
            // Kubelet starts no mount after the deletion, so a read after it tells.
            Ok(DetachPermit::Unmounted) | Err(_) if !pair.mount.is_released() => {
                (&self.key.node, pair.write.deleting_since()?)
            }
            Ok(DetachPermit::Dangling) => {
                (self.world.node_on(pair.machine()?)?.0, pair.cloud.changed_at())
            }
            _ => return None,
        };
        let state = self.world.node_states.get(node);
        let is_old = state.is_none_or(|state| state.write.fresh_as_of() < since);
        (is_old && self.duties().sees_nodes).then_some(node)
    }

    /// Rule 6: a PersistentVolume that no longer parses may have lost its annotation.
    pub(crate) fn is_forced_by_hand(&self) -> bool {
        let pvs = self.world.desired.pvs();
        let mut readable = self
            .pv_names()
            .filter(|name| pvs.fault(name).is_none())
            .filter_map(|name| pvs.get(name));
        readable.any(|pv| pv.forces_detach(&self.key.node, self.revision().map(|it| &it.uid)))
    }

    /// Rule 1: this node's status and taints say nothing about a machine that is not behind it.
    pub(super) fn permit_from_other_machine(
        &self,
        machine: &MachineId,
    ) -> Result<DetachPermit, Wait> {
        let host = self.world.node_on(machine);
        if host.is_some_and(|(_, node)| node.paused) {
            return Err(Wait::Paused);
        }
        let Err(holder) = self.stopped(machine) else {
            return Ok(DetachPermit::Forced(Force::MachineStopped));
        };
        let was_left_by_berth = || {
            self.same_disk().any(|it| it.pair.machine() == Some(machine) && it.is_left_attached())
        };
        let is_unused = host.is_some_and(|(name, node)| {
            let there = PairKey { node: name.clone(), volume: self.key.volume.clone() };
            !node.in_use.iter().chain(node.attached.keys()).any(|it| self.is_meant_by(it, machine))
                && !self.world.may_be_listed(&there)
                && self.reports_on_its_machine(name)
        });
        if is_unused && (self.world.policy.recover_dangling || was_left_by_berth()) {
            return Ok(DetachPermit::Dangling);
        }
        Err(Wait::OnFormerMachine(machine.clone(), holder))
    }

    /// Rule 1: a kubelet that has just booted may run on another machine than the CSINode names.
    fn reports_on_its_machine(&self, host: &NodeName) -> bool {
        let rebooted_at = self.world.node_states.get(host).and_then(|it| it.history.rebooted_at());
        !rebooted_at.is_some_and(|at| self.before(at + NEW_NODE_PROBATION))
            && !self
                .same_disk()
                .any(|it| it.key.node == *host && it.is_left_attached() && it.may_be_mounted())
    }

    /// Whether the disk was kept for a returning pod, and the stock controller has yet to make its
    /// next VolumeAttachment.
    pub(super) fn is_left_attached(&self) -> bool {
        !self.duties().controls && self.attachment.is_none() && self.pair.may_hold()
    }

    /// The Node's `volumesInUse`, or a deleted Node's last, and who wrote it.
    pub(super) fn last_report(&self) -> Option<(KubeletRun, &'a BTreeSet<VolumeName>)> {
        match self.node {
            Some(node) => Some((self.kubelet()?, &node.in_use)),
            None => self.node_state?.history.last_report(),
        }
    }

    pub(crate) fn may_be_mounted(&self) -> bool {
        self.last_report().is_none_or(|(kubelet, in_use)| {
            !self.pair.mount.is_reported_by(&kubelet) || in_use.contains(&self.key.volume)
        }) || self.may_be_mounted_under_alias()
    }

    /// Whether the stock timeout for an unmount applies, and has passed.
    pub(super) fn has_timed_out(&self) -> bool {
        let policy = &self.world.policy;
        let applies = || {
            policy.force_detach_on_timeout
                && (!self.knows_machine() || policy.force_detach_running)
                && self.duties().attaches
                && self.world.sees_cluster()
                && self.claims_disk()
                && !self.node.is_some_and(|node| node.ready)
                && self.former_machine().is_none()
                && self.may_be_mounted()
        };
        self.pair
            .mount
            .unwanted_since()
            .is_some_and(|since| applies() && !self.before(since + UNMOUNT_TIMEOUT))
    }
}
