//! A wanted disk: from the attach to its entry in `volumesAttached`.

use std::time::Duration;

use super::{Served, pv_not_deleting};
use crate::machine::Binding;
use crate::model::{Device, Direction, Status, Wait};
use crate::plan::{Next, Reason, Step, View, delegated};

/// A publication that was held up for longer asks the cloud again.
const CONFIRMED_FOR: Duration = Duration::from_secs(30);

impl Served<'_> {
    pub(super) fn attach(&self) -> Next {
        let (view, pair) = (self.view, self.view.pair);
        view.handle_parses()?;
        if self.attachment.status.is_cleanly_attached() {
            return Ok(Step::SetStatus(self.unpublished()));
        }
        // Rule 1: a CSI driver's volume that stays with an earlier node ID is published there again.
        let earlier = view.other_machine().and(pair.binding()).filter(|_| pair.may_hold());
        let target = earlier.filter(|_| !view.knows_machine()).map_or_else(|| view.target(), Ok)?;
        if !self.attachment.finalizer {
            pv_not_deleting(view)?;
        }
        if !self.is_stored(target) {
            return Ok(Step::Bind(target.clone()));
        }
        if pair.repair.is_held() {
            return Err(Wait::RepairLimit.into());
        }
        view.worth_attaching()?;
        let mut on_this_machine = view.same_disk_and_machine().map(|it| it.pair).chain([pair]);
        if on_this_machine.any(|it| view.before(it.cloud.late_detach_until())) {
            return Err(Wait::Settling.into());
        }
        // Rule 5: a failed write may yet record another machine.
        self.no_late_write()?;
        view.exclusive(|other| other.pair.may_hold() && !other.is_left_attached())?;
        view.device_name_is_free()?;
        match self.retry_due(Direction::Attach) {
            Ok(()) => Ok(Step::Attach),
            Err(wait) => self.dangling_holder(&wait).map(Step::Bind).ok_or(wait.into()),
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
            view.world.node_on(holder).is_some()
                && view.disk_on(holder) == *view.pair.disk()
                && !view.same_disk().any(recorded)
                && view.permit_from_other_machine(holder).is_ok()
        })?;
        Some(Binding { machine: machine.clone(), node_id: view.pair.binding()?.node_id.clone() })
    }

    /// The disk was left in place by the last VolumeAttachment, and may have moved since.
    pub(super) fn adopt(&self) -> Next {
        let binding = self.view.binding()?;
        if self.is_stored(binding) {
            Err(Wait::Confirming.into())
        } else {
            Ok(Step::Bind(binding.clone()))
        }
    }

    pub(super) fn publish(&self, device: &Device) -> Next {
        // Rule 5: a disk that was adopted, not attached, has no finalizer or record yet.
        let binding = self.view.binding()?;
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        // Rule 1: with the node's machine unknown, the bound one may be a former or another node's.
        self.view.target()?;
        if let Some(expected) = self.view.fixed_device().filter(|fixed| fixed != device) {
            return Err(Reason::AtWrongDevice { actual: device.clone(), expected });
        }
        if !self.view.may_publish(device) {
            return Err(Wait::DeviceContested(device.clone()).into());
        }
        let (pair, knows_machine) = (self.view.pair, self.view.knows_machine());
        let is_recent = self.view.before(pair.cloud.confirmed_at() + CONFIRMED_FOR);
        let metadata = match pair.cloud.publish_context() {
            Some(context) if is_recent => context.clone(),
            _ if !knows_machine => return self.attach(),
            _ if !is_recent => return Err(Wait::Confirming.into()),
            _ => {
                let csi = pair.volume().csi.as_ref();
                csi.map(|csi| self.cloud.metadata(&csi.attributes, device)).unwrap_or_default()
            }
        };
        Ok(Step::SetStatus(Status { attached: true, metadata, ..Status::default() }))
    }

    pub(super) fn published(&self) -> Next {
        let view = self.view;
        if view.duties().controls && !view.is_listed() {
            // Rule 3: a stored value is not enough to invite a new mount.
            if view.node.is_some() && !view.is_confirmed() {
                return Err(Wait::Confirming.into());
            }
            return delegated::listed(view);
        }
        if view.pair.repair.is_held() {
            return Err(Wait::RepairLimit.into());
        }
        Ok(match view.pair.binding() {
            Some(binding) if self.is_stored(binding) => Step::Rest,
            Some(binding)
                if self.attachment.finalizer
                    && self.attachment.record.is_none()
                    && view.dead_mount().is_none() =>
            {
                Step::Annotate(binding.clone())
            }
            Some(binding) => Step::Bind(binding.clone()),
            None => Step::Rest,
        })
    }
}
