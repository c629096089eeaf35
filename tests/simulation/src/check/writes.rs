//! The rules for writes to the API server.

use std::time::Duration;

use berth_state::*;

use super::{Verdict, ensure};
use crate::cloud::disk_of;
use crate::cluster::attachment_name;
use crate::*;

const FORGOTTEN_AFTER: Duration = minutes(2);

impl World {
    pub(super) fn judge_node_request(&self, name: &NodeName, request: &NodeRequest) -> Verdict {
        match request {
            NodeRequest::SetFence { fenced: true, .. } => {
                let is_ready = |since| self.api.nodes.always_since(name, since, |node| node.ready);
                ensure(
                    self.node_may_seem_stopped(name) && self.may_seem_false(is_ready),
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

    fn was_listed_since(&self, node: &NodeName, volume: &VolumeName, since: Time) -> bool {
        self.api.nodes.always_since(node, since, |it| it.attached.contains_key(volume))
    }

    fn judge_withdrawal(&self, node: &NodeName, volume: &VolumeName) -> Verdict {
        let named = Volume::named(volume.clone());
        let is_sound = |since| {
            attachment_name(&named, node).is_none_or(|name| {
                let attachments = &self.api.attachments;
                attachments
                    .always_since(&name, since, |it| it.deleted.is_none() && it.status.attached)
            })
        };
        let may_seem_misplaced = |disk: DiskId| {
            let attachment = self.api.attachment_of(node, volume);
            attachment.and_then(|it| self.recorded_machine(it)).is_none_or(|machine| {
                self.cloud.device_of(&machine, &disk).is_none()
                    || self.may_name_another_machine(node, &machine)
                    || self.excuse(Excuse::ChangedByHand, self.is_changed_by_hand(&machine, &disk))
            })
        };
        ensure(
            self.may_seem_unwanted(node, volume)
                || self
                    .may_seem_false(|it| self.was_listed_since(node, volume, it) && is_sound(it))
                || disk_of(&named).is_some_and(may_seem_misplaced),
            Rule::UnknownIsNotAbsent,
            format_args!("{volume} is withdrawn from {node} for no reason"),
        )
    }

    fn judge_listing(&self, node: &NodeName, volume: &VolumeName) -> Verdict {
        let Some(name) = attachment_name(&Volume::named(volume.clone()), node) else {
            return Ok(());
        };
        let is_unattached = |since| {
            let attachments = &self.api.attachments;
            !attachments.ever_since(&name, since, |it| it.status.attached || it.deleted.is_some())
                // Berth may be sending back an entry that it has yet to see removed.
                && !self.api.nodes.ever_since(node, since, |it| it.attached.contains_key(volume))
        };
        ensure(
            self.may_seem_false(is_unattached),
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
            self.may_seem_unwanted(node, volume),
            Rule::UnknownIsNotAbsent,
            format_args!("{volume} is wanted on {node}, and deleted"),
        )?;
        if self.policy.mode == Mode::Attacher {
            let stopped = match self.recorded_machine(attachment) {
                Some(machine) => self.may_seem_stopped(&machine),
                None => {
                    let last = self.last_known_machine(node);
                    self.node_may_seem_stopped(node)
                        || self.excuse(
                            Excuse::LastKnownMachine,
                            last.is_some_and(|it| self.may_seem_stopped(&it)),
                        )
                }
            };
            return ensure(
                stopped
                    || self.excuse(Excuse::ForgottenAttachment, self.seems_forgotten(node, volume)),
                Rule::UnknownIsNotAbsent,
                format_args!("{volume} is deleted from {node}, which runs"),
            );
        }
        ensure(
            self.may_seem_false(|since| self.was_listed_since(node, volume, since)),
            Rule::DetachInOrder,
            format_args!("{volume} is deleted while {node} lists it"),
        )
    }

    fn seems_forgotten(&self, node: &NodeName, volume: &VolumeName) -> bool {
        let holds = |it: &Node| it.attached.contains_key(volume) || it.in_use.contains(volume);
        !self.api.nodes.always_since(node, self.recently(), holds)
            && self.may_seem_unwanted_for(node, volume, FORGOTTEN_AFTER, self.now())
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
                if self.has_returning_pod(&attachment.node, &volume.name)
                    && self.cloud.device_of(&machine, &disk).is_some()
                {
                    self.saw_disturbance(&machine, &disk, Excuse::KeptForReturningPod);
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

    fn has_returning_pod(&self, node: &NodeName, volume: &VolumeName) -> bool {
        self.api.nodes.ever_since(node, self.recently(), |it| it.in_use.contains(volume))
            && self.wanted_spans(node, volume).iter().any(|(_, to)| *to >= self.recently())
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
        let leaks = self.cloud.slot_of(machine, disk).is_some()
            && !self.excuse_if_any(self.cause_to_dangle(machine, disk));
        let rule = if self.finds_nothing() { Rule::UnknownIsNotAbsent } else { Rule::IntentFirst };
        ensure(!leaks, rule, format_args!("{disk} is forgotten while it is on {machine}"))
    }

    fn may_seem_to_be_at(&self, machine: &MachineId, disk: &DiskId, device: &Device) -> bool {
        if self.cloud.device_of(machine, disk) == Some(device) {
            return true;
        }
        let past = self.cloud.machines[machine].between(self.oldest_cloud_read(), self.now());
        let mut slots = past.flat_map(|it| &it.slots);
        slots.any(|it| it.disk == *disk && it.device == *device && it.settled)
            && (self.excuse(
                Excuse::PublishedAfterChangeByHand,
                self.was_just_changed_by_hand(machine, disk),
            ) || self
                .excuse(Excuse::PublishedOnDeletedMachine, self.cloud.power(machine).is_none()))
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
        ensure(
            self.may_seem_to_be_at(&machine, &disk, &device),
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
