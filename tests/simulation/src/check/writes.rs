//! The rules for writes to the API server.

use berth_state::*;

use super::{Verdict, ensure};
use crate::cloud::disk_of;
use crate::*;

impl World {
    pub(super) fn judge_node_request(&self, name: &NodeName, request: &NodeRequest) -> Verdict {
        match request {
            NodeRequest::SetFence { fenced: true, .. } => {
                let stopped =
                    self.machines_ever_behind(name).any(|it| self.was_stopped_recently(it));
                let ready = self.api.nodes.always_since(name, self.horizon(), |node| node.ready);
                ensure(
                    stopped && !ready,
                    Rule::UnknownIsNotAbsent,
                    format_args!("{name} is fenced while it lives"),
                )
            }
            NodeRequest::SetAttached { volumes, .. } => {
                let Some(node) = self.api.nodes.get(name) else { return Ok(()) };
                let mut withdrawn = node.attached.keys().filter(|it| !volumes.contains_key(*it));
                withdrawn.try_for_each(|volume| self.judge_withdrawal(name, volume))?;
                let mut added = volumes.keys().filter(|it| !node.attached.contains_key(*it));
                added.try_for_each(|volume| self.judge_listing(name, volume))
            }
            _ => Ok(()),
        }
    }

    fn judge_withdrawal(&self, node: &NodeName, volume: &VolumeName) -> Verdict {
        let listed = self
            .api
            .nodes
            .always_since(node, self.horizon(), |it| it.attached.contains_key(volume));
        if !listed || !self.is_surely_wanted(node, volume) {
            return Ok(());
        }
        let named = Volume::named(volume.clone());
        let sound = crate::cluster::attachment_name(&named, node).is_none_or(|name| {
            self.api.attachments.always_since(&name, self.horizon(), |it| {
                it.deleted.is_none() && it.status.attached
            })
        });
        let in_place = disk_of(&named).is_none_or(|disk| {
            let there = self
                .undisputed_machine(node)
                .is_some_and(|it| self.cloud.device_of(&it, &disk).is_some());
            there && !self.checker.was_ever_meddled_with(&disk)
        });
        ensure(
            !(sound && in_place),
            Rule::UnknownIsNotAbsent,
            format_args!("{volume} is withdrawn from {node} for no reason"),
        )
    }

    fn judge_listing(&self, node: &NodeName, volume: &VolumeName) -> Verdict {
        // Berth may be sending back an entry that it has yet to see removed.
        if self.api.nodes.ever_since(node, self.horizon(), |it| it.attached.contains_key(volume)) {
            return Ok(());
        }
        let named = Volume::named(volume.clone());
        let attached = crate::cluster::attachment_name(&named, node).is_none_or(|name| {
            self.api
                .attachments
                .ever_since(&name, self.horizon(), |it| it.status.attached || it.deleted.is_some())
        });
        ensure(
            attached,
            Rule::PublishOnlyConfirmed,
            format_args!("{volume} is listed on {node} before it is attached"),
        )
    }

    /// Judges a request as it is sent.
    pub(super) fn judge_attachment_request(
        &self,
        name: &AttachmentName,
        request: &AttachmentRequest,
    ) -> Verdict {
        let (AttachmentRequest::Delete { at }, Some(attachment)) =
            (request, self.api.attachments.get(name))
        else {
            return Ok(());
        };
        if self.api.attachments.revision(name) != Some(at) {
            return Ok(());
        }
        let (node, volume) = (&attachment.node, &self.api.volume_behind(&attachment.source).name);
        ensure(
            !self.is_surely_wanted(node, volume),
            Rule::UnknownIsNotAbsent,
            format_args!("{volume} is wanted on {node}, and deleted"),
        )?;
        if self.policy.mode == Mode::Attacher {
            let stopped = self.machines_ever_behind(node).any(|it| self.was_stopped_recently(it));
            let forgotten = !self.api.nodes.ever_since(node, self.recently(), |it| {
                it.attached.contains_key(volume) && it.in_use.contains(volume)
            });
            return ensure(
                stopped || forgotten,
                Rule::UnknownIsNotAbsent,
                format_args!("{volume} is deleted from {node}, which runs"),
            );
        }
        let listed = self
            .api
            .nodes
            .always_since(node, self.horizon(), |it| it.attached.contains_key(volume));
        ensure(
            !listed,
            Rule::DetachInOrder,
            format_args!("{volume} is deleted while {node} lists it"),
        )
    }

    /// Judges a write as it takes effect, which may be long after it was sent.
    pub(crate) fn check_attachment_write(
        &mut self,
        name: &AttachmentName,
        request: &AttachmentRequest,
    ) {
        let Some(attachment) = self.api.attachments.get(name).cloned() else { return };
        let volume = self.api.volume_behind(&attachment.source).clone();
        let place = self.recorded_machine(&attachment).zip(disk_of(&volume));
        let verdict = match (request, place) {
            (AttachmentRequest::SetStatus { status, .. }, place) => {
                self.judge_status(&attachment, status, place)
            }
            (AttachmentRequest::Delete { .. }, None) => {
                self.judge_handing_to_attacher(&attachment.node, &volume)
            }
            (AttachmentRequest::Bind { record, .. }, Some((machine, disk)))
                if record.machine != machine =>
            {
                self.judge_forgetting(&machine, &disk)
            }
            (AttachmentRequest::RemoveFinalizer { .. }, Some((machine, disk))) => {
                let returned = self.api.nodes.ever_since(&attachment.node, self.recently(), |it| {
                    it.in_use.contains(&volume.name)
                });
                if returned && self.cloud.device_of(&machine, &disk).is_some() {
                    self.checker.left_attached.insert((machine.clone(), disk.clone()));
                    self.checker.ever_left.insert((machine.clone(), disk.clone()));
                }
                self.judge_forgetting(&machine, &disk)
            }
            _ => Ok(()),
        };
        self.record(verdict);
        if let AttachmentRequest::Bind { record, .. } = request {
            self.check_mount_warning(name, &attachment, record);
        }
    }

    /// The record of a disk on a machine is about to go.
    fn judge_forgetting(&self, machine: &MachineId, disk: &DiskId) -> Verdict {
        if self.records_of(machine, disk).count() > 1 || self.cloud.power(machine).is_none() {
            return Ok(());
        }
        let pending = self.cloud.operations_on(disk).any(|(it, _)| it.machine == *machine);
        ensure(
            !pending,
            Rule::IntentFirst,
            format_args!("{disk} on {machine} is forgotten while an operation may land"),
        )?;
        let leaks =
            self.cloud.slot_of(machine, disk).is_some() && !self.checker.may_dangle(machine, disk);
        let rule = if self.finds_nothing() { Rule::UnknownIsNotAbsent } else { Rule::IntentFirst };
        ensure(!leaks, rule, format_args!("{disk} is forgotten while it is on {machine}"))
    }

    fn judge_status(
        &self,
        attachment: &Attachment,
        status: &Status,
        place: Option<(MachineId, DiskId)>,
    ) -> Verdict {
        let (old, node) = (&attachment.status, &attachment.node);
        let unsays = old.attached && !status.attached && attachment.deleted.is_none();
        ensure(
            !unsays || self.policy.mode == Mode::Controller,
            Rule::OneActor,
            format_args!("attached is set back on {node}"),
        )?;
        let clean = |status: &Status| status.attached && status.attach_error.is_none();
        let device = self.device_shown_by(status, self.api.volume_behind(&attachment.source));
        let publishes = (clean(status) && !clean(old))
            || (device.is_some() && device != self.shown_device(attachment));
        if !publishes {
            return Ok(());
        }
        let (Some(device), Some((machine, disk))) = (device, place) else {
            return ensure(
                false,
                Rule::PublishOnlyConfirmed,
                format_args!("{status:?} names no place on {node}"),
            );
        };
        let there = self.cloud.device_of(&machine, &disk) == Some(&device);
        let disturbed =
            self.checker.is_by_hand(&machine, &disk) || self.cloud.power(&machine).is_none();
        // A lost attach may have brought it back since, which tells Berth nothing.
        let just_taken = (self.checker.taken_from.get(&(machine.clone(), disk.clone())))
            .is_some_and(|(from, at)| *from == device && *at >= self.recently());
        ensure(
            there || disturbed || just_taken,
            Rule::PublishOnlyConfirmed,
            format_args!("{disk} is not at {device} of {machine}"),
        )?;
        let leaving = self
            .cloud
            .operations_on(&disk)
            .any(|(it, _)| it.machine == machine && it.direction == Direction::Detach);
        ensure(
            !leaving,
            Rule::IntentFirst,
            format_args!("{disk} is published while a detach may land"),
        )?;
        let taken = self.api.attachments.iter().any(|(_, other)| {
            other.node == *node
                && self.shown_device(other).as_ref() == Some(&device)
                && disk_of(self.api.volume_behind(&other.source)).as_ref() != Some(&disk)
        });
        ensure(
            !taken,
            Rule::DeviceBelongsToDisk,
            format_args!("two disks show device {device} of {node}"),
        )
    }
}
