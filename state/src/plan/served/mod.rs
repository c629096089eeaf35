//! Volumes that Berth attaches and detaches itself.
//!
//! ```text
//! create ─▶ attach ─▶ publish ─▶ list ─▶ rest ─▶ withdraw ─▶ delete ─▶ detach ─▶ remove finalizer
//!             ▲                           │
//!             └──── mark as not attached ◀┘ lost
//! ```
//!
//! Each cloud call is preceded by a write that a later process can read it from (rule 5): an attach
//! by a VolumeAttachment that is not cleanly attached, a detach by the deletion timestamp.

mod attaching;
mod detaching;
mod errors;

use super::{DetachPermit, Next, Reason, Step, View, delegated};
use crate::clouds::Cloud;
use crate::machine::Binding;
use crate::model::{Attachment, Attributes, Direction, Force, Status, Wait};
use crate::pair::{DiskState, Entry};

pub(super) fn next(view: &View<'_>, cloud: &Cloud) -> Next {
    let Some(attachment) = view.attachment else {
        return no_call(view).and_then(|()| unrecorded(view));
    };
    let served = Served { view, cloud, attachment };
    let next = no_call(view).and_then(|()| served.next());
    // Rule 4 comes before every wait. Only the right value may replace a wrong one directly.
    if view.publishes_wrong_device()
        && !matches!(&next, Ok(Step::SetStatus(status)) if status.metadata != attachment.status.metadata)
    {
        let status = Status { metadata: Attributes::new(), ..served.unpublished() };
        return Ok(Step::SetStatus(status));
    }
    next.or_else(|reason| served.show_error(reason))
}

pub(super) fn entry(view: &View<'_>) -> Entry {
    let pair = view.pair;
    if !pair.may_hold()
        || pair.mount.is_released()
        || pair.cloud.call() == Some(Direction::Detach)
        || view.former_machine().is_some()
    {
        Entry::Withdraw
    } else if !view.is_wanted() {
        delegated::unwanted_entry(view)
    } else if view.is_deleting() && view.detach_permit().is_ok() && view.world.sees_cluster() {
        Entry::Withdraw
    } else if view.is_confirmed() && (is_published(view) || may_keep_attached(view)) {
        Entry::List
    } else {
        Entry::Leave
    }
}

fn is_published(view: &View<'_>) -> bool {
    view.attachment.is_some_and(|attachment| {
        attachment.deleted.is_none() && attachment.status.is_cleanly_attached()
    }) && view.published_device().as_ref() == view.pair.cloud.device()
}

fn may_keep_attached(view: &View<'_>) -> bool {
    view.is_deleting() && !view.before(view.pair.cloud.settles_at())
}

fn no_call(view: &View<'_>) -> Result<(), Reason> {
    match view.pair.cloud.call() {
        Some(Direction::Attach) => Err(Wait::Attaching.into()),
        Some(Direction::Detach) => Err(Wait::Detaching.into()),
        None => Ok(()),
    }
}

fn pv_not_deleting(view: &View<'_>) -> Result<(), Wait> {
    let pv = view.pair.pv().and_then(|pv| view.world.desired.pvs().get(pv));
    if pv.is_some_and(|pv| pv.deleting) && view.pair.repair.former_device().is_none() {
        Err(Wait::PvDeleting)
    } else {
        Ok(())
    }
}

/// There is no VolumeAttachment.
fn unrecorded(view: &View<'_>) -> Next {
    let pair = view.pair;
    if !view.duties().controls {
        // Only a cloud can tell later what became of the disk.
        let may_dangle = pair.may_hold() && pair.binding().is_some() && view.knows_machine();
        let is_kept = !view.wants.is_empty() || may_dangle;
        return match (view.pods_want(), is_kept) {
            (true, _) => Err(Wait::AwaitingAttachment.into()),
            (false, true) => Ok(Step::Rest),
            (false, false) => Ok(Step::Forget),
        };
    }
    // A disk that may be attached gets its record back even if it is unwanted, or it would leak.
    let needs_record = pair.may_hold() || view.before(pair.cloud.settles_at());
    match pair.source() {
        // No call can be made for it, and a new process would know nothing of it either.
        _ if pair.binding().is_none() && view.node.is_none() && pair.may_hold() => {
            Ok(Step::HandOver)
        }
        Some(source) if needs_record && view.handle_parses().is_ok() => {
            Ok(Step::Create(source.clone(), Some(view.binding()?.clone())))
        }
        Some(source) if view.is_wanted() => {
            view.handle_parses()?;
            let target = view.target()?;
            pv_not_deleting(view)?;
            if !view.is_attached_under_alias() {
                view.exclusive(View::claims_disk)?;
            }
            Ok(Step::Create(source.clone(), Some(target.clone())))
        }
        _ => delegated::forget(view),
    }
}

struct Served<'a> {
    view: &'a View<'a>,
    cloud: &'a Cloud,
    attachment: &'a Attachment,
}

impl Served<'_> {
    fn next(&self) -> Next {
        let view = self.view;
        if let Some(binding) = self.binding_to_save() {
            Ok(Step::Bind(binding.clone()))
        } else if view.is_deleting() {
            self.deleting()
        } else if !view.is_wanted() {
            self.unwanted()
        } else if self.is_abandoned_on_stopped_machine() {
            Ok(Step::Delete(DetachPermit::Forced(Force::MachineStopped)))
        } else if view.is_forgotten() {
            // The detach waits for a fresh read of the Node, as after any deletion in this mode.
            Ok(Step::Delete(DetachPermit::NotThere))
        } else if view.former_machine().is_some() {
            self.change_machine()
        } else {
            match view.pair.cloud.disk() {
                DiskState::Confirmed(_) | DiskState::Recorded(_) if is_published(view) => {
                    self.published()
                }
                DiskState::Confirmed(device) => self.publish(device),
                DiskState::Recorded(_)
                    if self.attachment.status == Status::default() && view.knows_machine() =>
                {
                    self.adopt()
                }
                _ => self.attach(),
            }
        }
    }

    /// With the Node gone, neither the next process nor a command could identify the machine.
    fn binding_to_save(&self) -> Option<&Binding> {
        let (view, pair) = (self.view, self.view.pair);
        let unsaved = !view.has_node() && pair.may_hold() && self.attachment.record.is_none();
        pair.binding().filter(|_| unsaved)
    }

    /// The stock controller would wait six minutes for an unmount that cannot come.
    fn is_abandoned_on_stopped_machine(&self) -> bool {
        let view = self.view;
        view.is_abandoned() && view.pair.machine().is_some_and(|it| view.stopped(it).is_ok())
    }

    fn is_stored(&self, binding: &Binding) -> bool {
        (self.attachment.finalizer || self.attachment.deleted.is_some())
            && self.attachment.node_id.as_ref() == Some(&binding.node_id)
            && self.attachment.record == self.view.record_for(binding)
    }

    fn settled(&self) -> Result<(), Wait> {
        if self.view.before(self.view.pair.cloud.settles_at()) {
            Err(Wait::Settling)
        } else {
            Ok(())
        }
    }

    fn no_late_write(&self) -> Result<(), Wait> {
        if self.view.pair.write.may_be_updated_late() { Err(Wait::Settling) } else { Ok(()) }
    }

    fn retry_due(&self, direction: Direction) -> Result<(), Wait> {
        let failure =
            self.view.pair.cloud.failed(direction).filter(|it| self.view.before(it.retry.at()));
        failure.map_or(Ok(()), |failure| Err(failure.cause.clone()))
    }
}
