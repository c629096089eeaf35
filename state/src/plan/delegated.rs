//! Volumes that Berth does not attach itself. Another driver's attacher serves their
//! VolumeAttachments. iSCSI and Fibre Channel have none, and need only `volumesAttached`.

use super::{DetachPermit, Next, Step, View};
use crate::model::{Failure, NodeName, Status, StatusError, Time, Wait};
use crate::pair::Entry;

pub(super) fn next(view: &View<'_>) -> Next {
    let pair = view.pair;
    if must_mark_attached(view) {
        return Ok(Step::SetStatus(Status { attached: true, ..Status::default() }));
    }
    if !view.duties().controls {
        return left_to_others(view);
    }
    match view.attachment {
        Some(attachment) if view.is_deleting() => {
            wait_for_attacher(&attachment.status.detach_error)
        }
        Some(attachment) if view.is_wanted() && !attachment.status.attached => {
            wait_for_attacher(&attachment.status.attach_error)
        }
        Some(_) if view.is_wanted() => {
            may_list(view)?;
            listed(view)
        }
        Some(_) => {
            view.surely_unwanted()?;
            match view.deletion_permit()? {
                // The attacher detaches on the deletion, without another look at the Node.
                DetachPermit::UnmountedSoFar => Err(view.node_status().into()),
                permit => Ok(Step::Delete(permit)),
            }
        }
        None if view.is_wanted() => {
            may_start(view)?;
            match pair.attachment_name().and(pair.source()) {
                Some(source) => Ok(Step::Create(source.clone(), None)),
                None => listed(view),
            }
        }
        None if awaits_driver_lease(view) => wait_for_attacher(&None),
        None => forget(view),
    }
}

pub(super) fn left_to_others(view: &View<'_>) -> Next {
    let is_idle =
        view.attachment.is_none() && view.wants.is_empty() && view.pair.cloud.call().is_none();
    Ok(if is_idle { Step::Forget } else { Step::Rest })
}

/// This is all that the stock attacher does for a driver that has nothing to attach.
fn must_mark_attached(view: &View<'_>) -> bool {
    view.attachment.is_some_and(|it| {
        !it.status.attached
            && it.deleted.is_none()
            && view.world.clouds.has_nothing_to_attach(&it.driver)
            && view.world.leased.contains(&it.driver)
    })
}

pub(super) fn entry(view: &View<'_>) -> Entry {
    if !view.is_wanted() {
        return if awaits_driver_lease(view) { Entry::Leave } else { unwanted_entry(view) };
    }
    if view.pair.attachment_name().is_none() {
        return if may_start(view).is_ok() { Entry::List } else { Entry::Leave };
    }
    let is_attached = view.attachment.is_some_and(|attachment| attachment.status.attached);
    if view.pair.mount.is_released() || view.former_machine().is_some() {
        Entry::Withdraw
    } else if is_attached && !view.is_deleting() && may_list(view).is_ok() {
        Entry::List
    } else if is_attached || view.pair.cloud.is_only_listed() {
        Entry::Leave
    } else {
        Entry::Withdraw
    }
}

/// The entry stays while the volume is mounted, because a kubelet that restarts without it forgets
/// to report the mount.
pub(super) fn unwanted_entry(view: &View<'_>) -> Entry {
    if view.surely_unwanted().is_ok() && view.detach_permit().is_ok() {
        Entry::Withdraw
    } else {
        Entry::Leave
    }
}

/// For a pair with no VolumeAttachment: lets go of its entry in `volumesAttached`, if it has one.
pub(super) fn forget(view: &View<'_>) -> Next {
    if view.claims_disk() || view.may_be_listed() {
        view.surely_unwanted()?;
        view.permit_after_withdrawal()?;
    }
    Ok(if view.claims_disk() || view.wants.is_empty() { Step::Forget } else { Step::Rest })
}

pub(super) fn listed(view: &View<'_>) -> Next {
    view.node.ok_or(Wait::NodeMissing)?;
    if view.is_listed() { Ok(Step::Rest) } else { Err(view.node_status().into()) }
}

/// Whether an attached volume may be offered to kubelet.
fn may_list(view: &View<'_>) -> Result<(), Wait> {
    if view.is_listed() {
        return Ok(());
    }
    // The attacher would detach on a late deletion, whether or not the volume is mounted.
    if view.pair.write.may_be_removed_late() || !view.pair.write.is_idle() {
        return Err(Wait::Writing);
    }
    // A late create can leave two VolumeAttachments, and the storage may accept both (rule 1).
    view.exclusive(|other| {
        other.pair.work.entry() == Entry::List || other.may_be_listed() || is_leaving(other)
    })
}

/// Such a volume may be mounted with no entry, because the entry goes with its Node.
fn is_leaving(view: &View<'_>) -> bool {
    view.attachment.is_some_and(|it| it.status.attached)
        && (view.node.is_none() || !view.is_wanted())
}

/// The entry is the only record of a disk that Berth will detach once it has the driver's lease.
fn awaits_driver_lease(view: &View<'_>) -> bool {
    let is_unrecorded = view.pair.cloud.is_only_listed() && view.attachment.is_none();
    is_unrecorded && view.cloud().is_some() && view.pair.source().is_some()
}

fn may_start(view: &View<'_>) -> Result<(), Wait> {
    view.node.ok_or(Wait::NodeMissing)?;
    let pair = view.pair;
    if pair.cloud.is_only_listed() || (pair.attachment_name().is_none() && view.claims_disk()) {
        // An earlier leader's late write can bring back an entry after the disk has moved on.
        return view.exclusive(|other| {
            other.is_listed() && other.attachment.is_some_and(|it| it.status.attached)
        });
    }
    view.exclusive(View::claims_disk)?;
    view.unsettled_list().map_or(Ok(()), |_| Err(view.node_status()))
}

impl<'a> View<'a> {
    /// Rule 1, for a first entry that will be the volume's only record: a late list could erase it
    /// here, or put one on another node. Returns such a Node, and when to read it.
    pub(super) fn unsettled_list(&self) -> Option<(&'a NodeName, Time)> {
        if self.pair.attachment_name().is_some() || self.claims_disk() || self.is_shared() {
            return None;
        }
        let mut nodes = self.world.pairs.of_disk(self.pair.disk()).map(|(key, _)| &key.node);
        nodes.find_map(|node| Some((node, self.world.list_unsettled_until(node)?)))
    }

    /// The same for a late list that holds up the deletion of the VolumeAttachment.
    pub(super) fn list_that_delays_deletion(&self) -> Option<(&'a NodeName, Time)> {
        let is_delayed = self.serving_cloud().is_none()
            && !self.is_wanted()
            && self.deletion_permit() == Ok(DetachPermit::UnmountedSoFar);
        let node = is_delayed.then_some(&self.key.node)?;
        Some((node, self.world.list_unsettled_until(node)?))
    }
}

fn wait_for_attacher(error: &Option<StatusError>) -> Next {
    let failure = error.as_ref().map(|error| Failure::new(&error.message));
    Err(failure.map_or(Wait::ExternalAttacher, Wait::ExternalAttacherFailed).into())
}
