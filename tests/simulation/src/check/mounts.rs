//! The rules as a database would feel them: by what kubelet mounts.

use berth_state::*;

use super::{Verdict, ensure};
use crate::cloud::{Actor, disk_of};
use crate::cluster::Mount;
use crate::*;

impl World {
    pub(crate) fn check_mount(
        &mut self,
        machine: &MachineId,
        volume: &Volume,
        found: Option<&DiskId>,
    ) {
        self.record(match (disk_of(volume), found, self.policy.mode) {
            (Some(disk), Some(found), Mode::Controller | Mode::Attacher) => {
                self.judge_disk_mount(machine, volume, &disk, found)
            }
            (None, _, Mode::Controller) => self.judge_second_mount(machine, volume),
            _ => Ok(()),
        });
    }

    fn judge_disk_mount(
        &self,
        machine: &MachineId,
        volume: &Volume,
        disk: &DiskId,
        found: &DiskId,
    ) -> Verdict {
        if disk != found {
            let cannot_unpublish =
                self.cloud.flavor == Flavor::Fixed && self.policy.mode == Mode::Attacher;
            // A late attach can take the device that a person has just freed.
            let put_there = self.placed_by_hand(machine, found);
            let changed = put_there.max(self.placed_by_hand(machine, disk));
            let unverified = changed.is_some_and(|at| !self.could_correct(machine, volume, at));
            let excused = self.excuse(Excuse::WrongMountBeforeVerification, unverified)
                || self.excuse(
                    Excuse::WrongMountAtFixedDevice,
                    cannot_unpublish && put_there.is_some(),
                );
            return ensure(
                excused,
                Rule::DeviceBelongsToDisk,
                format_args!("{machine} mounts {found} in place of {disk}"),
            );
        }
        let leaving = self.cloud.operations_on(disk).any(|(it, _)| {
            it.machine == *machine && it.direction == Direction::Detach && it.actor == Actor::Berth
        });
        ensure(
            !leaving,
            Rule::DetachInOrder,
            format_args!("{machine} mounts {disk} while it is being detached"),
        )
    }

    /// Where there is no cloud to refuse a second machine, only Berth does.
    fn judge_second_mount(&self, machine: &MachineId, volume: &Volume) -> Verdict {
        let others = self.kubelets.iter().filter(|(it, _)| *it != machine && !volume.multi_attach);
        let mut rivals =
            others.filter_map(|(other, it)| Some((other, &it.node, it.mounts.get(&volume.name)?)));
        let rival = rivals.find(|(_, node, mount)| {
            !(self.predates_replacement(node, mount)
                || self.excuse_if_any(self.taken_by_force(node, volume))
                || self
                    .excuse(Excuse::EntryLostWithNode, self.lost_only_record(node, volume, mount)))
        });
        let rival = rival.map(|(other, ..)| other);
        ensure(
            rival.is_none(),
            Rule::OneWriter,
            format_args!("{machine} mounts {} while {rival:?} has it mounted", volume.name),
        )
    }

    /// With no provider, nothing tells two machines of one name apart.
    fn predates_replacement(&self, node: &NodeName, mount: &Mount) -> bool {
        let replaced = self.replaced_after(node, mount.since).is_some();
        self.excuse(Excuse::MountBeforeReplacement, replaced)
    }

    /// The Node is the only record of a volume that has no VolumeAttachment.
    fn lost_only_record(&self, node: &NodeName, volume: &Volume, mount: &Mount) -> bool {
        let states = self.api.nodes.between(node, mount.since, self.now()).into_iter().rev();
        let mut unlisted =
            states.take_while(|it| it.is_none_or(|it| !it.attached.contains_key(&volume.name)));
        volume.csi.is_none() && unlisted.any(|it| it.is_none())
    }

    /// Rule 11 takes the machine of a deleted Node from its VolumeAttachments, and else from the CSINode.
    pub(super) fn seems_stopped(&self, node: &NodeName) -> bool {
        let since = self.recently();
        let is_named = |machine: &MachineId| {
            let names_it = |it: &Attachment| {
                it.node == *node
                    && it.node_id.as_ref().is_some_and(|id| id.as_str() == machine.as_str())
            };
            self.api
                .attachments
                .names()
                .any(|it| self.api.attachments.ever_since(it, since, names_it))
        };
        let stands_for_node = |machine: &MachineId| match self.api.nodes.get(node) {
            Some(_) => self.was_replaced_unseen(node, machine),
            None => is_named(machine),
        };
        let mut machines = self.kubelets.keys();
        self.recovery.fast_failover
            && machines.any(|it| stands_for_node(it) && self.was_just_stopped(it, self.now()))
    }

    /// Another driver's attacher detaches on a deletion, without a look at the node.
    pub(super) fn judge_handing_to_attacher(&self, node: &NodeName, volume: &Volume) -> Verdict {
        let mut kubelets = self.kubelets.iter().filter(|(_, it)| it.node == *node);
        kubelets.try_for_each(|(machine, kubelet)| {
            let allowed = kubelet.mounts.get(&volume.name).is_none_or(|mount| {
                self.predates_replacement(node, mount)
                    || self.excuse_if_any(self.leave_to_force(node, volume, self.now()))
                    || self.excuse(Excuse::EarlierMachineStopped, self.seems_stopped(node))
            });
            ensure(
                allowed,
                Rule::DetachInOrder,
                format_args!("{} is deleted while {machine} has it mounted", volume.name),
            )
        })
    }
}
