//! A disk that is to leave its machine: it is unwanted, or the node has another machine.

use super::Served;
use crate::model::{Attributes, Direction, Force, Status, Wait};
use crate::plan::{DetachPermit, Next, Step, delegated};

impl Served<'_> {
    /// The disk belongs on the node's machine and is bound to another: it moves under the same
    /// VolumeAttachment, which `attacher` mode could not make again.
    pub(super) fn change_machine(&self) -> Next {
        let view = self.view;
        if self.attachment.status.is_cleanly_attached() {
            return Ok(Step::SetStatus(Status {
                metadata: Attributes::new(),
                ..self.unpublished()
            }));
        }
        if view.pair.may_hold() {
            if self.is_wanted_where_it_dangles() {
                return Ok(Step::HandOver);
            }
            // Rule 3: a failed write may yet publish the disk, and no deletion stops it here.
            self.no_late_write()?;
            return self.detach(view.permit_after_withdrawal()?);
        }
        // Once the record forgets the old machine, nothing guards it against a late detach.
        self.settled()?;
        Ok(Step::Bind(view.target()?.clone()))
    }

    /// A pod there keeps it in `volumesInUse`, so each of the two pairs would wait for the other.
    fn is_wanted_where_it_dangles(&self) -> bool {
        let view = self.view;
        view.pair.may_hold()
            && view.former_machine().is_some()
            && view.same_disk_and_machine().any(|other| {
                other.attachment.is_some() && other.is_wanted() && other.former_machine().is_none()
            })
    }

    pub(super) fn unwanted(&self) -> Next {
        let view = self.view;
        view.surely_unwanted()?;
        if self.is_wanted_where_it_dangles() {
            return Ok(Step::HandOver);
        }
        let permit = view.deletion_permit()?;
        if view.pair.may_hold() && !self.is_given_up(permit) {
            let binding = self.view.binding()?;
            if !self.is_stored(binding) {
                return Ok(Step::Bind(binding.clone()));
            }
        }
        Ok(Step::Delete(permit))
    }

    pub(super) fn deleting(&self) -> Next {
        let view = self.view;
        if !view.pair.may_hold() {
            self.settled()?;
            view.permit_after_withdrawal()?;
            return self.release();
        }
        match view.detach_permit() {
            Err(_) if self.is_wanted_where_it_dangles() => Ok(Step::HandOver),
            Err(_)
                if view.pods_want()
                    && view.is_in_use()
                    && view.former_machine().is_none()
                    && view.node.is_some() =>
            {
                self.keep_attached()
            }
            _ => self.detach(view.permit_after_withdrawal()?),
        }
    }

    /// A pod wants the volume here again, so kubelet will never drop it from `volumesInUse`, nor
    /// mount it while this VolumeAttachment lasts. The disk stays, for the next one to adopt.
    fn keep_attached(&self) -> Next {
        let view = self.view;
        self.settled()?;
        // The pod and its mount may both be gone, with the watches yet to say so.
        view.sees_cluster()?;
        if view.node_to_read().is_some() {
            return Err(view.node_status().into());
        }
        if !view.is_confirmed() {
            return if view.knows_machine() { Err(Wait::Confirming.into()) } else { self.attach() };
        }
        // Between the two VolumeAttachments, this entry is the only record of the disk.
        if view.duties().controls {
            delegated::listed(view)?;
        }
        if self.attachment.finalizer {
            Ok(Step::RemoveFinalizer)
        } else {
            Err(Wait::OtherFinalizer.into())
        }
    }

    fn detach(&self, permit: DetachPermit) -> Next {
        let view = self.view;
        view.sees_cluster()?;
        if self.is_given_up(permit) {
            return Ok(Step::HandOver);
        }
        view.handle_parses()?;
        let binding = self.view.binding()?;
        let may_lose_record = view.is_deleting() && view.pair.write.may_be_removed_late();
        if may_lose_record || view.before(view.pair.cloud.late_attach_until()) {
            return Err(Wait::Settling.into());
        }
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        if view
            .same_disk_and_machine()
            .any(|other| other.attachment.is_some() && other.pair.may_hold())
            || view.adopters().next().is_some()
        {
            return Ok(Step::HandOver);
        }
        view.no_alias_wants_it()?;
        let newly_forced =
            matches!(permit, DetachPermit::Forced(force) if view.pair.work.forced() != Some(force));
        if !newly_forced {
            self.retry_due(Direction::Detach)?;
        }
        Ok(Step::Detach(permit))
    }

    /// A person has forced off a disk that Berth can make no call about. If it is still attached,
    /// the next attach names its holder.
    fn is_given_up(&self, permit: DetachPermit) -> bool {
        permit == DetachPermit::Forced(Force::Annotation)
            && (self.view.binding().is_err() || self.view.handle_parses().is_err())
    }

    fn release(&self) -> Next {
        if self.attachment.finalizer {
            Ok(Step::RemoveFinalizer)
        } else if self.attachment.status != Status::default() {
            Ok(Step::SetStatus(Status::default()))
        } else {
            Err(Wait::OtherFinalizer.into())
        }
    }
}
