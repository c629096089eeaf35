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

use super::{Clearance, Next, Step, View, delegated};
use crate::pair::{Binding, Listing, Presence};
use crate::*;

/// The API server refuses a longer `attachError` or `detachError`.
const MAX_ERROR_BYTES: usize = 1024;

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
    } else if view.is_deleting() && view.clearance().is_ok() {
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

fn is_served(view: &View<'_>, cloud: &dyn Dialect) -> Result<(), Wait> {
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
            (false, true) => Ok(Step::Rest),
            (false, false) => Ok(Step::Forget),
        };
    }
    // A disk that may be attached gets its record back even if it is unwanted, or it would leak.
    let needs_record = pair.may_hold() || view.now() < pair.settled_at();
    match &pair.source {
        Some(source) if needs_record && is_served(view, cloud).is_ok() => {
            let binding = pair.binding.as_ref().map_or_else(|| view.target(), Ok)?;
            Ok(Step::Create(source.clone(), Some(binding.clone())))
        }
        Some(source) if view.is_wanted() => {
            is_served(view, cloud)?;
            let target = view.target()?;
            pv_not_deleting(view)?;
            view.exclusive(View::claims_disk)?;
            Ok(Step::Create(source.clone(), Some(target.clone())))
        }
        _ => delegated::forget(view),
    }
}

impl Status {
    /// Anything else, with the finalizer, means that an attach may be under way.
    pub(crate) fn is_cleanly_attached(&self) -> bool {
        self.attached && self.attach_error.is_none()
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
        if view.is_deleting() {
            self.deleting()
        } else if !view.is_wanted() {
            self.unwanted()
        } else if self.is_abandoned_on_stopped_machine() {
            Ok(Step::Delete(Clearance::Forced(Force::MachineStopped)))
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

    fn attach(&self) -> Next {
        let (view, pair) = (self.view, self.view.pair);
        is_served(view, self.cloud)?;
        if self.attachment.status.is_cleanly_attached() {
            return Ok(Step::SetStatus(self.unpublished()));
        }
        let target = view.target()?;
        if !self.attachment.finalizer {
            pv_not_deleting(view)?;
        }
        if !self.is_stored(target) {
            return Ok(Step::Bind(target.clone()));
        }
        if pair.repair_due {
            return Err(Wait::RepairLimit);
        }
        let on_this_machine =
            view.siblings().filter(|other| other.pair.machine() == Some(&target.machine));
        if on_this_machine
            .map(|other| other.pair)
            .chain([pair])
            .any(|pair| view.now() < pair.detach_may_land_until)
        {
            return Err(Wait::Settling);
        }
        view.exclusive(|other| other.pair.may_hold() && !other.is_left_attached())?;
        match self.retry_due(Direction::Attach) {
            Ok(()) => Ok(Step::Attach),
            Err(wait) => self.dangling_holder(&wait).map(Step::Bind).ok_or(wait),
        }
    }

    /// A machine of this cluster that holds the disk for no reason, and may be made to let go.
    /// Binding to it stores the intent; [`Self::change_machine`] does the rest.
    fn dangling_holder(&self, wait: &Wait) -> Option<Binding> {
        let view = self.view;
        let Wait::HeldElsewhere(holders) = wait else { return None };
        // Rule 8: a pod's inline volume never triggers recovery.
        if view.pair.may_hold() || view.pair.pv().is_none() {
            return None;
        }
        let machine = holders.iter().find(|holder| {
            let recorded = |other: View<'_>| {
                other.attachment.is_some() && other.pair.machine() == Some(holder)
            };
            view.node_on(holder).is_some()
                && !view.siblings().any(recorded)
                && view.clearance_from_other_machine(holder).is_ok()
        })?;
        Some(Binding {
            machine: machine.clone(),
            node_id: view.pair.binding.as_ref()?.node_id.clone(),
        })
    }

    /// The disk was left in place by the last VolumeAttachment, and may have moved since.
    fn adopt(&self) -> Next {
        let binding = self.binding()?;
        if self.is_stored(binding) {
            Err(Wait::Confirming)
        } else {
            Ok(Step::Bind(binding.clone()))
        }
    }

    fn publish(&self, device: &Device) -> Next {
        // Rule 5: a disk that was adopted, not attached, has no finalizer or record yet.
        let binding = self.binding()?;
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        if !self.view.may_publish(device) {
            return Err(Wait::DeviceContested(device.clone()));
        }
        let metadata = Attributes::from([(self.cloud.device_key().into(), device.to_string())]);
        Ok(Step::SetStatus(Status { attached: true, metadata, ..Status::default() }))
    }

    fn published(&self) -> Next {
        let view = self.view;
        if view.mode() == Mode::Controller && !view.is_listed() {
            // Rule 3: a stored value is not enough to invite a new mount.
            if view.node.is_some() && matches!(view.pair.presence, Presence::Reported(_)) {
                return Err(Wait::Confirming);
            }
            return delegated::listed(view);
        }
        Ok(match &view.pair.binding {
            Some(binding) if self.is_stored(binding) => Step::Rest,
            Some(binding)
                if self.attachment.finalizer
                    && self.attachment.record.is_none()
                    && view.pair.restart_pods.is_empty() =>
            {
                Step::Annotate(binding.clone())
            }
            Some(binding) => Step::Bind(binding.clone()),
            None => Step::Rest,
        })
    }

    /// The disk belongs on the node's machine and is bound to another: it moves under the same
    /// VolumeAttachment, which `attacher` mode could not make again.
    fn change_machine(&self) -> Next {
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

    fn unwanted(&self) -> Next {
        let view = self.view;
        view.possibly_wanted()?;
        if self.is_wanted_where_it_dangles() {
            return Ok(Step::Disown);
        }
        let clearance = view.cleared_and_withdrawn()?;
        if view.pair.may_hold() {
            let binding = self.binding()?;
            if !self.is_stored(binding) {
                return Ok(Step::Bind(binding.clone()));
            }
        }
        Ok(Step::Delete(clearance))
    }

    fn deleting(&self) -> Next {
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
        is_served(view, self.cloud)?;
        let binding = self.binding()?;
        let may_lose_record = view.is_deleting() && view.now() < view.pair.removal_may_land_until;
        if may_lose_record || view.now() < view.pair.attach_may_land_until {
            return Err(Wait::Settling);
        }
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        if view.twins().any(|other| other.attachment.is_some() && other.pair.may_hold()) {
            return Ok(Step::Disown);
        }
        let newly_forced = matches!(clearance, Clearance::Forced(force) if view.pair.progress.forced != Some(force));
        if !newly_forced {
            self.retry_due(Direction::Detach)?;
        }
        Ok(Step::Detach(clearance))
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

    /// The status of a disk that is no longer where it was published.
    ///
    /// In `attacher` mode `attached` stays true, or the stock controller would forget the pair and
    /// never delete it. There the error alone marks the repair.
    fn unpublished(&self) -> Status {
        let mut status = self.attachment.status.clone();
        if status.is_cleanly_attached() {
            status.attach_error =
                Some(self.error("the disk is not where it was published; repairing", false));
        }
        status.attached &= self.view.mode() == Mode::Attacher;
        status
    }

    /// Writes the reason to the VolumeAttachment, once: the same text again is no news.
    fn show_error(&self, wait: Wait) -> Next {
        let mut status = self.attachment.status.clone();
        let slot = match (self.view.is_deleting(), status.is_cleanly_attached()) {
            (true, _) => &mut status.detach_error,
            (false, false) => &mut status.attach_error,
            (false, true) => return Err(wait),
        };
        let error = self.error(&wait.to_string(), wait == Wait::NodeFull);
        if !wait.is_error() || slot.as_ref().is_some_and(|shown| shown.message == error.message) {
            return Err(wait);
        }
        *slot = Some(error);
        Ok(Step::SetStatus(status))
    }

    fn error(&self, message: &str, node_full: bool) -> StatusError {
        let message = message[..message.floor_char_boundary(MAX_ERROR_BYTES)].into();
        let time = self.view.pair.progress.work.map_or(self.view.now(), |(_, since)| since);
        StatusError { message, time, node_full }
    }
}
