//! Rule 7: where nobody has moved a disk, only an old read can disagree.

use berth_state::{DiskId, Drift, MachineId, NodeName};

use super::{Verdict, ensure};
use crate::{Excuse, Rule, World};

impl World {
    pub(super) fn judge_alarm(&self, node: &NodeName, disk: &DiskId, drift: &Drift) -> Verdict {
        let has_cause = match drift {
            Drift::NotAttached if self.cloud.wrongly_listed.contains(disk) => true,
            Drift::MachineReplaced { former } => {
                let ours = self.kubelets.contains_key(former);
                let forged = format_args!("a forged record ties {disk} to {former}");
                ensure(ours, Rule::OnlyOurs, forged)?;
                self.may_name_another_machine(node, former)
            }
            Drift::Dangling { holder } => {
                self.excuse_if_any(self.recent_cause_to_dangle(holder, disk))
            }
            Drift::NotAttached | Drift::Moved { .. } => {
                let on_node = self.attachments_of(disk).filter(|it| it.node == *node);
                let recorded: Vec<_> = on_node.filter_map(|it| self.recorded_machine(it)).collect();
                let is_gone =
                    |it: &MachineId| *drift == Drift::NotAttached && self.cloud.power(it).is_none();
                // Berth remembers a disk that it kept for a pod, even with no VolumeAttachment.
                let is_still_missing = |it: &MachineId| {
                    *drift == Drift::NotAttached
                        && self.placed_by_hand(it, disk).is_some()
                        && self.cloud.slot_of(it, disk).is_none()
                };
                let behind = self.machines_recently_behind(node);
                let mut machines = recorded.iter().chain(&behind);
                // A repair in place leaves `attached` true, and a process that has lost the
                // driver's lease in the middle of one is right to say that the disk is missing.
                let is_in_repair = self.attachments_of(disk).any(|it| {
                    it.node == *node && it.status.attached && it.status.attach_error.is_some()
                });
                let lacks_it = |it: &MachineId| self.cloud.slot_of(it, disk).is_none();
                recorded.iter().any(is_gone)
                    || (*drift == Drift::NotAttached
                        && is_in_repair
                        && recorded.iter().any(lacks_it))
                    || self.excuse(
                        Excuse::ChangedByHand,
                        machines
                            .any(|it| self.is_changed_by_hand(it, disk) || is_still_missing(it)),
                    )
                    || self.excuse(Excuse::FormerMachine, behind.iter().any(is_gone))
            }
        };
        let rule = if self.finds_nothing() { Rule::UnknownIsNotAbsent } else { Rule::OldNewsLoses };
        ensure(has_cause, rule, format_args!("a false alarm about {disk} on {node}: {drift}"))
    }
}
