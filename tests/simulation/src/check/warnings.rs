//! A warning about a dead mount lasts as long as that mount, and no longer than its boot.

use berth_state::{Attachment, AttachmentName, MachineId, Node, Record, Time};

use super::{Verdict, ensure};
use crate::{Excuse, Rule, World};

/// When Berth stored a warning, and about which machine.
pub(super) struct Warning {
    machine: MachineId,
    stored: Time,
}

impl World {
    pub(super) fn check_mount_warning(
        &mut self,
        name: &AttachmentName,
        attachment: &Attachment,
        record: &Record,
    ) {
        let earlier = attachment.record.as_ref().filter(|it| it.handle == record.handle);
        let warned = earlier.is_some_and(|it| !it.restart_pods.is_empty());
        if !record.restart_pods.is_empty() {
            let warning = Warning { machine: record.machine.clone(), stored: self.now() };
            if earlier.is_none_or(|it| it.restart_pods != record.restart_pods) {
                self.checker.warnings.insert(name.clone(), warning);
            }
        } else if let Some(warning) = self.checker.warnings.remove(name).filter(|_| warned) {
            self.record(self.judge_all_clear(attachment, &warning));
        }
    }

    fn judge_all_clear(&self, attachment: &Attachment, warning: &Warning) -> Verdict {
        let (node, volume) = (&attachment.node, self.api.volume_behind(&attachment.source));
        let mount = self.kubelets.get(&warning.machine).and_then(|it| it.mounts.get(&volume.name));
        let Some((mounted, lost)) =
            mount.and_then(|it| Some((it.since, it.lost?))).filter(|(it, _)| *it < warning.stored)
        else {
            return Ok(());
        };
        let same_boot = |it: &Node| it.boot_id == Some(self.boot_of(&warning.machine));
        // Another kubelet, or a Node made again, can say that the volume is not in use.
        let reported =
            self.api.nodes.spans(node, |it| same_boot(it) && it.in_use.contains(&volume.name));
        let reported_since = reported.last().filter(|(_, to)| *to == self.now()).map(|it| it.0);
        let was_unreported = reported_since
            .is_none_or(|since| since > mounted && !self.could_write_since(node, volume, since));
        // Berth takes a disk that goes missing just after a boot for one that was never mounted.
        let booted = self.api.nodes.spans(node, same_boot).first().map(|(from, _)| *from);
        let lost_at_boot = booted.is_some_and(|at| at >= self.since_before(lost));
        let volume = &volume.name;
        ensure(
            self.excuse(Excuse::MountNotReported, was_unreported)
                || self.excuse(Excuse::LostJustAfterBoot, lost_at_boot),
            Rule::UnknownIsNotAbsent,
            format_args!("the warning about {volume} ends while its dead mount lasts"),
        )
    }

    pub(super) fn judge_mount_warnings(&self) -> Verdict {
        for (name, warning) in &self.checker.warnings {
            let Some(attachment) = self.api.attachments.get(name) else { continue };
            let stands = attachment.record.as_ref().is_some_and(|it| !it.restart_pods.is_empty());
            let boot = self.api.nodes.get(&attachment.node).map(|node| &node.boot_id);
            let same_boot =
                self.api.nodes.between(&attachment.node, warning.stored, warning.stored);
            let same_boot =
                same_boot.into_iter().all(|it| it.is_none_or(|it| Some(&it.boot_id) == boot));
            ensure(
                !stands || same_boot,
                Rule::Settles,
                format_args!("the warning on {} outlasts a boot", attachment.node),
            )?;
        }
        Ok(())
    }
}
