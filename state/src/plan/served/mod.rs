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

use super::{Clearance, Next, Step, View, delegated};
use crate::pair::{Binding, Listing, Presence};
use crate::*;

pub(super) fn next(view: &View<'_>, cloud: &dyn Dialect) -> Next {
    let Some(attachment) = view.attachment else {
        return no_operation(view).and_then(|()| unrecorded(view, cloud));
    };
    let served = Served { view, cloud, attachment };
    let next = no_operation(view).and_then(|()| served.next());
    // Rule 4 comes before every wait. Only the right value may replace a wrong one directly.
    if view.shows_wrong_device()
        && !matches!(&next, Ok(Step::SetStatus(status)) if status.metadata != attachment.status.metadata)
    {
        let status = Status { metadata: Attributes::new(), ..served.unpublished() };
        return Ok(Step::SetStatus(status));
    }
    next.or_else(|wait| served.show_error(wait))
}

pub(super) fn listing(view: &View<'_>) -> Listing {
    let pair = view.pair;
    if !pair.may_hold()
        || pair.unmounted
        || pair.operation == Some(Direction::Detach)
        || view.former_machine().is_some()
    {
        Listing::Hide
    } else if !view.is_wanted() {
        delegated::unwanted_listing(view)
    } else if view.is_deleting() && view.clearance().is_ok() && view.world.sees_cluster().is_ok() {
        Listing::Hide
    } else if matches!(pair.presence, Presence::Present(_))
        && (is_published(view) || may_keep_attached(view))
    {
        Listing::Show
    } else {
        Listing::Leave
    }
}

fn is_published(view: &View<'_>) -> bool {
    view.attachment.is_some_and(|attachment| {
        attachment.deleted.is_none() && attachment.status.is_cleanly_attached()
    }) && view.shown().as_ref() == view.pair.presence.device()
}

fn may_keep_attached(view: &View<'_>) -> bool {
    view.is_deleting() && view.now() >= view.pair.settled_at()
}

fn no_operation(view: &View<'_>) -> Result<(), Wait> {
    match view.pair.operation {
        Some(Direction::Attach) => Err(Wait::Attaching),
        Some(Direction::Detach) => Err(Wait::Detaching),
        None => Ok(()),
    }
}

fn handle_parses(view: &View<'_>, cloud: &dyn Dialect) -> Result<(), Wait> {
    let handles = view.pair.volume.csi.iter().map(|csi| &csi.handle);
    handles
        .map(|handle| cloud.disk(handle))
        .try_for_each(|disk| disk.map(drop))
        .map_err(Wait::Unserved)
}

fn pv_not_deleting(view: &View<'_>) -> Result<(), Wait> {
    let pv = view.pair.pv().and_then(|pv| view.world.desired.pvs.get(pv));
    if pv.is_some_and(|pv| pv.deleting) && view.pair.former_device.is_none() {
        Err(Wait::PvDeleting)
    } else {
        Ok(())
    }
}

/// There is no VolumeAttachment.
fn unrecorded(view: &View<'_>, cloud: &dyn Dialect) -> Next {
    let pair = view.pair;
    if view.mode() == Mode::Attacher {
        return match (view.pods_want(), pair.may_hold() || !view.wants.is_empty()) {
            (true, _) => Err(Wait::AwaitingAttachment),
            (false, true) if pair.binding.is_none() && view.wants.is_empty() => Ok(Step::Forget),
            (false, true) => Ok(Step::Rest),
            (false, false) => Ok(Step::Forget),
        };
    }
    // A disk that may be attached gets its record back even if it is unwanted, or it would leak.
    let needs_record = pair.may_hold() || view.now() < pair.settled_at();
    match &pair.source {
        // No call can be made for it, and a new process would know nothing of it either.
        _ if pair.binding.is_none() && view.node.is_none() && pair.may_hold() => Ok(Step::Disown),
        Some(source) if needs_record && handle_parses(view, cloud).is_ok() => {
            let binding = pair.binding.as_ref().map_or_else(|| view.target(), Ok)?;
            Ok(Step::Create(source.clone(), Some(binding.clone())))
        }
        Some(source) if view.is_wanted() => {
            handle_parses(view, cloud)?;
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
    cloud: &'a dyn Dialect,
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
            Ok(Step::Delete(Clearance::Forced(Force::MachineStopped)))
        } else if view.is_forgotten() {
            // The detach waits for a fresh read of the Node, as after any deletion in this mode.
            Ok(Step::Delete(Clearance::NotThere))
        } else if view.former_machine().is_some() {
            self.change_machine()
        } else {
            match &view.pair.presence {
                Presence::Present(_) | Presence::Reported(_) if is_published(view) => {
                    self.published()
                }
                Presence::Present(device) => self.publish(device),
                Presence::Reported(_) if self.attachment.status == Status::default() => {
                    self.adopt()
                }
                _ => self.attach(),
            }
        }
    }

    /// With the Node gone, neither the next process nor a command could tell the machine.
    fn binding_to_save(&self) -> Option<&Binding> {
        let (view, pair) = (self.view, self.view.pair);
        let unsaved = view.node.is_none() && pair.may_hold() && self.attachment.record.is_none();
        pair.binding.as_ref().filter(|_| unsaved)
    }

    /// The stock controller would wait six minutes for an unmount that cannot come.
    fn is_abandoned_on_stopped_machine(&self) -> bool {
        let view = self.view;
        let stopped = |machine| view.world.power.stopped(machine, view.now()).is_ok();
        view.is_abandoned() && view.pair.machine().is_some_and(stopped)
    }

    fn binding(&self) -> Result<&Binding, Wait> {
        self.view.pair.binding.as_ref().map_or_else(|| self.view.target(), Ok)
    }

    fn is_stored(&self, binding: &Binding) -> bool {
        (self.attachment.finalizer || self.attachment.deleted.is_some())
            && self.attachment.node_id.as_ref() == Some(&binding.node_id)
            && self.attachment.record == self.view.record_for(binding)
    }

    fn settled(&self) -> Result<(), Wait> {
        if self.view.now() < self.view.pair.settled_at() { Err(Wait::Settling) } else { Ok(()) }
    }

    fn retry_due(&self, direction: Direction) -> Result<(), Wait> {
        match &self.view.pair.setback {
            Some(setback)
                if setback.direction == direction && self.view.now() < setback.retry.at =>
            {
                Err(setback.cause.clone())
            }
            _ => Ok(()),
        }
    }
}
