//! The rules for changes to the cloud.

use berth_state::*;

use super::facts::has_true_record;
use super::{Verdict, ensure};
use crate::cloud::{Operation, Stage, disk_of, may_share};
use crate::cluster::attachment_name;
use crate::*;

impl World {
    pub(super) fn judge_batch(&self, batch: &Batch) -> Verdict {
        let machine = &batch.machine;
        ensure(
            self.kubelets.contains_key(machine)
                || self.excuse(Excuse::HolderForDeletedNode, self.stands_for_deleted_node(batch)),
            Rule::OnlyOurs,
            format_args!("{machine} is not this cluster's"),
        )?;
        let alone = self.cloud.flavor.pacing().batching == Batching::PerMachine
            || batch.disks().count() == 1;
        ensure(alone, Rule::OneActor, format_args!("several disks in {batch:?}"))?;
        for attach in &batch.attach {
            self.judge_intent(machine, &attach.disk, Direction::Attach)?;
            self.judge_take_over(attach)?;
            self.judge_exclusivity(machine, attach)?;
            self.judge_reservations(batch, attach)?;
        }
        // A detach that finds nothing to do may race with the end of its record.
        for detach in batch.detach.iter().filter(|it| self.could_detach(machine, &it.disk)) {
            self.judge_intent(machine, &detach.disk, Direction::Detach)?;
            self.judge_cause(machine, detach)?;
            self.judge_aliases(machine, &detach.disk)?;
        }
        Ok(())
    }

    fn stands_for_deleted_node(&self, Batch { machine, attach, detach, .. }: &Batch) -> bool {
        let has_lost_node = |it: &Attachment| {
            !self.api.nodes.always_since(&it.node, it.created + seconds(1), |_| true)
        };
        self.cloud.flavor == Flavor::Luns
            && attach.is_empty()
            && self.may_seem_stopped(machine)
            && detach.iter().all(|it| self.attachments_of(&it.disk).any(has_lost_node))
    }

    fn could_detach(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.cloud.slot_of(machine, disk).is_some()
            || self.cloud.operations_on(disk).next().is_some()
    }

    fn judge_intent(&self, machine: &MachineId, disk: &DiskId, direction: Direction) -> Verdict {
        let recorded = self.records_of(machine, disk).next().is_some();
        ensure(recorded, Rule::IntentFirst, format_args!("nothing records {disk} on {machine}"))?;
        // A recovery for a paused node may name the machine too, and holds only itself.
        let paused = (self.records_of(machine, disk))
            .all(|it| !self.may_seem_unpaused(&it.node, self.api.volume_behind(&it.source)));
        ensure(!paused, Rule::OnlyOurs, format_args!("{disk} on {machine} is paused"))?;
        let reverses = self.cloud.operations_on(disk).any(|(earlier, stage)| {
            earlier.machine == *machine
                && earlier.direction != direction
                && *stage == Stage::InTransit
        });
        ensure(
            !reverses,
            Rule::IntentFirst,
            format_args!("{direction:?} of {disk} on {machine}, while the reverse may land"),
        )
    }

    fn judge_exclusivity(
        &self,
        machine: &MachineId,
        Attach { disk, shared, take_from, .. }: &Attach,
    ) -> Verdict {
        if self.attachments_of(disk).all(|it| may_share(self.api.volume_behind(&it.source))) {
            return Ok(());
        }
        ensure(!shared, Rule::OneWriter, format_args!("{disk} is attached as shared"))?;
        // Adopting a disk that is here gives it to nobody new.
        if self.cloud.slot_of(machine, disk).is_some() {
            return Ok(());
        }
        let is_other = |it: &&MachineId| *it != machine && self.cloud.power(it).is_some();
        let holders = self.cloud.holders(disk).filter(is_other).filter(|it| {
            !take_from.contains(it) && !self.excuse_if_any(self.cause_to_dangle(it, disk))
        });
        // A forced attach waits for one that the cloud has accepted, and then undoes it.
        let coming = self.cloud.operations_on(disk).filter(|(it, stage)| {
            let is_undone = *stage == Stage::Running && take_from.contains(&it.machine);
            it.direction == Direction::Attach && !is_undone
        });
        let rival = holders.chain(coming.map(|(it, _)| &it.machine).filter(is_other)).find(|it| {
            !self.excuse(Excuse::UnreadableHolder, self.has_nameless_attachment(it, disk))
        });
        ensure(
            rival.is_none(),
            Rule::OneWriter,
            format_args!("{disk} goes to {machine} before {rival:?} has let go"),
        )
    }

    fn judge_reservations(&self, batch: &Batch, attach: &Attach) -> Verdict {
        let node = &self.kubelets[&batch.machine].node;
        let others = self.api.attachments.iter().filter(|(_, it)| {
            it.node == *node
                && disk_of(self.api.volume_behind(&it.source)).as_ref() != Some(&attach.disk)
        });
        let fixed = self.cloud.flavor.device_named_after(&attach.disk);
        let may_get = |device: &Device| fixed.as_ref().is_none_or(|fixed| fixed == device);
        let shown = others.filter_map(|(_, it)| self.shown_device(it)).filter(may_get);
        // The cloud itself gives out no device that is taken.
        for device in shown.filter(|it| self.cloud.disk_at(&batch.machine, it.as_str()).is_none()) {
            let asked_for = attach.former_device.as_ref() == Some(&device);
            ensure(
                batch.reserved.contains(&device) && !asked_for,
                Rule::DeviceBelongsToDisk,
                format_args!(
                    "{} may get device {device} of {node}, which another shows",
                    attach.disk
                ),
            )?;
        }
        Ok(())
    }

    fn judge_cause(&self, machine: &MachineId, Detach { disk, force, .. }: &Detach) -> Verdict {
        let has_cause = self
            .records_of(machine, disk)
            .any(|it| it.deleted.is_some() || self.may_name_another_machine(&it.node, machine));
        ensure(
            has_cause,
            Rule::UnknownIsNotAbsent,
            format_args!("{disk} is detached from {machine} for no reason"),
        )?;
        let asked = || {
            self.records_of(machine, disk).any(|it| {
                self.was_forced_by_hand(&it.node, self.api.volume_behind(&it.source), self.now())
            })
        };
        ensure(!force || asked(), Rule::DetachInOrder, format_args!("nobody asked to force {disk}"))
    }

    /// A disk stays on a machine where a pod wants it under another name.
    fn judge_aliases(&self, machine: &MachineId, disk: &DiskId) -> Verdict {
        let Some(node) = self.kubelets.get(machine).map(|it| &it.node) else { return Ok(()) };
        // A disk that dangles here is recovered for the node that has its VolumeAttachment.
        let dangles = self.records_of(machine, disk).any(|it| it.node != *node);
        if dangles || self.policy.mode != Mode::Controller {
            return Ok(());
        }
        let may_go_unseen = |volume: &Volume| {
            let is_readable = |pv: PvName| {
                let (claim, since) = (claim_name(pv.as_str()), self.recently());
                self.api.pvs.always_since(&pv, since, |_| true)
                    && self.api.claims.always_since(&claim, since, |it| it.bound)
            };
            let names_machine =
                |it: &CsiNode| it.ids.values().any(|id| id.as_str() == machine.as_str());
            self.may_seem_unwanted(node, &volume.name)
                || self.may_seem_false(|since| {
                    self.api.csi_nodes.always_since(node, since, names_machine)
                        && self.api.nodes.always_since(node, since, |_| true)
                })
                || self.excuse(Excuse::UnreadablePodVolume, !self.pvs_of(volume).all(is_readable))
        };
        let alias = self.api.wanted().find(|(there, volume)| {
            let never_made = attachment_name(volume, node).is_some_and(|name| {
                !self.api.attachments.ever_since(&name, self.recently(), |_| true)
            });
            *there == node
                && disk_of(volume).as_ref() == Some(disk)
                && never_made
                && !may_go_unseen(volume)
        });
        ensure(
            alias.is_none(),
            Rule::UnknownIsNotAbsent,
            format_args!(
                "{disk} is detached from {machine}, where it is wanted under another name"
            ),
        )
    }

    /// Judges an operation as the provider sends it, after its own last reads.
    pub(crate) fn check_operation(&mut self, operation: &Operation) {
        if operation.direction == Direction::Detach {
            self.record(self.judge_detach(&operation.machine, &operation.disk));
        }
    }

    /// A person's force lets Berth give up a disk that the cloud does not find. It then dangles.
    pub(crate) fn check_detach_that_finds_nothing(&mut self, machine: &MachineId, disk: &DiskId) {
        let asked = self.checker.obstacles.call_asked_at(machine, disk).unwrap_or(self.now());
        let forced = (self.records_of(machine, disk))
            .any(|it| self.was_forced_by_hand(&it.node, self.api.volume_behind(&it.source), asked));
        if forced {
            self.saw_disturbance(machine, disk, Excuse::ForcedAndGivenUp);
        }
    }

    /// The same goes for a disk with no true record, where only the Node could tell its machine.
    pub(super) fn note_disks_given_up(&mut self) {
        let unrecorded = self.api.attachments.iter().map(|(_, it)| it).filter(|it| {
            self.cloud.flavor == Flavor::Luns
                && !has_true_record(it)
                && !self.api.nodes.always_since(&it.node, self.recently(), |_| true)
        });
        let given_up = unrecorded.filter_map(|it| {
            let volume = self.api.volume_behind(&it.source);
            let forced = self.was_forced_by_hand(&it.node, volume, self.now());
            self.recorded_machine(it).zip(disk_of(volume)).filter(|_| forced)
        });
        for (machine, disk) in given_up.collect::<Vec<_>>() {
            self.saw_disturbance(&machine, &disk, Excuse::ForcedAndGivenUp);
        }
    }

    /// A detach has found another disk at its device. A person must have put one of the two there.
    pub(crate) fn check_stray_detach(&mut self, operation: &Operation, found: &DiskId) {
        let Operation { machine, disk, device, .. } = operation;
        let misnamed = self.cloud.flavor.device_named_after(disk).as_ref() != Some(device);
        self.require(
            self.excuse(
                Excuse::LateDetachByName,
                misnamed || self.placed_by_hand(machine, found).is_some(),
            ),
            Rule::IntentFirst,
            format_args!("a late detach of {disk} takes {found} from {machine}"),
        );
    }

    fn judge_detach(&self, machine: &MachineId, disk: &DiskId) -> Verdict {
        let Some(kubelet) = self.kubelets.get(machine) else { return Ok(()) };
        let mounted = kubelet.mounts.iter().find(|(_, it)| it.disk.as_ref() == Some(disk));
        let Some((name, mount)) = mounted else { return Ok(()) };
        // Berth cannot call back a request that waits in the provider.
        let asked = self.checker.obstacles.call_asked_at(machine, disk).unwrap_or(self.now());
        let leave = (self.records_of(machine, disk)).find_map(|it| {
            self.leave_to_force(&it.node, self.api.volume_behind(&it.source), asked)
        });
        // An alias that was forced off has handed its disk over, and its VolumeAttachment is gone.
        let is_unrecorded = self.api.attachment_of(&kubelet.node, name).is_none();
        let handed_over = || {
            self.taken_by_force(&kubelet.node, &Volume::named(name.clone()))
                .filter(|_| is_unrecorded)
        };
        let forced = self.excuse_if_any(leave.or_else(handed_over));
        let replaced = self.replaced_after(&kubelet.node, mount.since).is_some();
        let rule = if replaced { Rule::OneWriter } else { Rule::DetachInOrder };
        ensure(forced, rule, format_args!("{disk} is detached while {machine} has it mounted"))
    }
}
