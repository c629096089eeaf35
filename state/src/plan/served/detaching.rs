//! A disk that is to leave its machine: it is unwanted, or the node has another machine.

use super::{Served, handle_parses};
use crate::pair::Presence;
use crate::plan::{Clearance, Next, Step, delegated};
use crate::*;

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
                return Ok(Step::Disown);
            }
            // Rule 3: a failed write may yet publish the disk, and no deletion stops it here.
            if view.pair.offered.is_some() {
                return Err(Wait::Settling);
            }
            return self.detach(view.cleared_and_withdrawn()?);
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
            && view.twins().any(|other| {
                other.attachment.is_some() && other.is_wanted() && other.former_machine().is_none()
            })
    }

    pub(super) fn unwanted(&self) -> Next {
        let view = self.view;
        view.possibly_wanted()?;
        if self.is_wanted_where_it_dangles() {
            return Ok(Step::Disown);
        }
        let clearance = view.cleared_and_withdrawn()?;
        if view.pair.may_hold() && !self.is_given_up(clearance) {
            let binding = self.binding()?;
            if !self.is_stored(binding) {
                return Ok(Step::Bind(binding.clone()));
            }
        }
        Ok(Step::Delete(clearance))
    }

    pub(super) fn deleting(&self) -> Next {
        let view = self.view;
        if !view.pair.may_hold() {
            self.settled()?;
            view.cleared_and_withdrawn()?;
            return self.release();
        }
        match view.clearance() {
            Err(_) if self.is_wanted_where_it_dangles() => Ok(Step::Disown),
            Err(_)
                if view.pods_want()
                    && view.is_in_use()
                    && view.former_machine().is_none()
                    && view.node.is_some() =>
            {
                self.keep_attached()
            }
            _ => self.detach(view.cleared_and_withdrawn()?),
        }
    }

    /// A pod wants the volume here again, so kubelet will never drop it from `volumesInUse`, nor
    /// mount it while this VolumeAttachment lasts. The disk stays, for the next one to adopt.
    fn keep_attached(&self) -> Next {
        let view = self.view;
        self.settled()?;
        if !matches!(view.pair.presence, Presence::Present(_)) {
            return Err(Wait::Confirming);
        }
        // Between the two VolumeAttachments, this entry is the only record of the disk.
        if view.mode() == Mode::Controller {
            delegated::listed(view)?;
        }
        if self.attachment.finalizer {
            Ok(Step::RemoveFinalizer)
        } else {
            Err(Wait::OtherFinalizer)
        }
    }

    fn detach(&self, clearance: Clearance) -> Next {
        let view = self.view;
        view.world.sees_cluster()?;
        if self.is_given_up(clearance) {
            return Ok(Step::Disown);
        }
        handle_parses(view, self.cloud)?;
        let binding = self.binding()?;
        let may_lose_record = view.is_deleting() && view.now() < view.pair.removal_may_land_until;
        if may_lose_record || view.now() < view.pair.attach_may_land_until {
            return Err(Wait::Settling);
        }
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        if view.twins().any(|other| other.attachment.is_some() && other.pair.may_hold())
            || view.heirs().next().is_some()
        {
            return Ok(Step::Disown);
        }
        view.no_alias_wants_it()?;
        let newly_forced = matches!(clearance, Clearance::Forced(force) if view.pair.progress.forced != Some(force));
        if !newly_forced {
            self.retry_due(Direction::Detach)?;
        }
        Ok(Step::Detach(clearance))
    }

    /// A person has forced off a disk that Berth can make no call about. If it is still attached,
    /// the next attach names its holder.
    fn is_given_up(&self, clearance: Clearance) -> bool {
        clearance == Clearance::Forced(Force::Annotation)
            && (self.binding().is_err() || handle_parses(self.view, self.cloud).is_err())
    }

    fn release(&self) -> Next {
        if self.attachment.finalizer {
            Ok(Step::RemoveFinalizer)
        } else if self.attachment.status != Status::default() {
            Ok(Step::SetStatus(Status::default()))
        } else {
            Err(Wait::OtherFinalizer)
        }
    }
}
