//! A wanted disk: from the attach to its entry in `volumesAttached`.

use super::{Served, handle_parses, pv_not_deleting};
use crate::pair::{Binding, Presence};
use crate::plan::{Next, Step, View, delegated};
use crate::*;

impl Served<'_> {
    pub(super) fn attach(&self) -> Next {
        let (view, pair) = (self.view, self.view.pair);
        handle_parses(view, self.cloud)?;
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
        view.worth_attaching()?;
        let on_this_machine =
            view.twins().filter(|other| other.pair.machine() == Some(&target.machine));
        if on_this_machine
            .map(|other| other.pair)
            .chain([pair])
            .any(|pair| view.now() < pair.detach_may_land_until)
        {
            return Err(Wait::Settling);
        }
        // Rule 5: a failed write may yet record another machine.
        if pair.offered.is_some() {
            return Err(Wait::Settling);
        }
        view.exclusive(|other| other.pair.may_hold() && !other.is_left_attached())?;
        view.turn_at_fixed_device()?;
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
                && view.disk_on(holder) == view.pair.disk
                && !view.siblings().any(recorded)
                && view.clearance_from_other_machine(holder).is_ok()
        })?;
        Some(Binding {
            machine: machine.clone(),
            node_id: view.pair.binding.as_ref()?.node_id.clone(),
        })
    }

    /// The disk was left in place by the last VolumeAttachment, and may have moved since.
    pub(super) fn adopt(&self) -> Next {
        let binding = self.binding()?;
        if self.is_stored(binding) {
            Err(Wait::Confirming)
        } else {
            Ok(Step::Bind(binding.clone()))
        }
    }

    pub(super) fn publish(&self, device: &Device) -> Next {
        // Rule 5: a disk that was adopted, not attached, has no finalizer or record yet.
        let binding = self.binding()?;
        if !self.is_stored(binding) {
            return Ok(Step::Bind(binding.clone()));
        }
        // Rule 1: with the node's machine unknown, the bound one may be a former or another node's.
        self.view.target()?;
        if let Some(fixed) = self.view.fixed_device().filter(|fixed| fixed != device) {
            return Err(Wait::Refused(Failure::new(format!(
                "the disk is attached as {device}, but the node plugin looks for {fixed}; \
                 detach it in the cloud"
            ))));
        }
        if !self.view.may_publish(device) {
            return Err(Wait::DeviceContested(device.clone()));
        }
        let csi = self.view.pair.volume.csi.as_ref();
        let mut metadata =
            csi.map(|csi| self.cloud.publish_context(&csi.attributes)).unwrap_or_default();
        metadata.extend(self.cloud.device_key().map(|key| (key.into(), device.to_string())));
        Ok(Step::SetStatus(Status { attached: true, metadata, ..Status::default() }))
    }

    pub(super) fn published(&self) -> Next {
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
                    && view.dead_mount().is_none() =>
            {
                Step::Annotate(binding.clone())
            }
            Some(binding) => Step::Bind(binding.clone()),
            None => Step::Rest,
        })
    }
}
