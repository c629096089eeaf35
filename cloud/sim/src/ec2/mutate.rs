//! The rules of AttachVolume and DetachVolume.

use jiff::Timestamp;

use super::{
    error::{Error, Resource, Result},
    model::{Attachment, Instance, InstanceState, Phase, Visibility, attachment_point},
    region::Region,
    request::{Attach, Detach},
};

const MAX_MULTI_ATTACH: usize = 16;

impl Region {
    /// Accepts an attach, which starts out in `phase`.
    pub(super) fn attach(&mut self, request: Attach, phase: Phase) -> Result<Attachment> {
        let instance = self.instance(&request.instance)?;
        self.check_volume(&request.volume, instance)?;
        check_place(&request, instance)?;
        let attachment = Attachment {
            card: request.card.or((instance.cards > 1).then_some(0)),
            instance: request.instance,
            volume: request.volume,
            device: request.device,
            phase,
            since: Timestamp::now(),
        };
        self.insert(attachment.clone());
        Ok(attachment)
    }

    fn check_volume(&self, id: &str, instance: &Instance) -> Result<()> {
        let volume = self.volume(id)?;
        let state = instance.status.state;
        if state != InstanceState::Running && !state.is_stopped() {
            return Err(incorrect_instance_state(instance));
        }
        if volume.zone != instance.zone {
            let message = format!(
                "The volume '{id}' is not in the same availability zone as instance '{}'",
                instance.id()
            );
            return Err(Error::client("InvalidVolume.ZoneMismatch", message));
        }
        if volume.creating {
            let message = format!("{id} is not 'available'.");
            return Err(Error::client("IncorrectState", message));
        }
        if volume.lacks_grant {
            let message =
                format!("Volume {id} cannot be attached: its KMS key cannot be accessed.");
            return Err(Error::client("CustomerKeyHasBeenRevoked", message));
        }
        let holders = self.attachments(id, None).len();
        if instance.status.attachment(id).is_some() || (holders > 0 && !volume.multi_attach) {
            let message = format!("{id} is already attached to an instance");
            return Err(Error::client("VolumeInUse", message));
        }
        if holders >= MAX_MULTI_ATTACH {
            let message = format!("{id} is attached to the maximum number of instances");
            return Err(Error::client("AttachmentLimitExceeded", message));
        }
        Ok(())
    }

    pub(super) fn detach(&mut self, request: &Detach) -> Result<Attachment> {
        let mut attachment = self.attachment_meant_by(request)?.clone();
        let instance = self.instance(&attachment.instance)?;
        let state = instance.status.state;
        if matches!(state, InstanceState::Pending | InstanceState::ShuttingDown) {
            return Err(incorrect_instance_state(instance));
        }
        if attachment.is_root() && !state.is_stopped() {
            let message = format!(
                "Unable to detach root volume '{}' from instance '{}'",
                attachment.volume, attachment.instance
            );
            return Err(Error::client("IncorrectState", message));
        }
        // Asking again neither restarts a detach nor takes its force away.
        let forced = request.force;
        let repeated = match attachment.phase {
            Phase::Attaching | Phase::Attached => false,
            Phase::Detaching { forced: already } => already || !forced,
            Phase::Busy => !forced,
        };
        if !repeated {
            self.start_detach(&attachment.instance, &attachment.volume, forced);
            attachment.phase = Phase::Detaching { forced };
        }
        Ok(attachment)
    }

    fn attachment_meant_by(&self, request: &Detach) -> Result<&Attachment> {
        let id = &request.volume;
        let volume = self.volume(id)?;
        if volume.visibility == Visibility::Unfindable {
            return Err(Resource::Volume.not_found(&[id]));
        }
        match &request.instance {
            Some(instance) => _ = self.instance(instance)?,
            None if volume.multi_attach => return Err(Error::missing("InstanceId")),
            None => {}
        }
        let attachments = self.attachments(id, None);
        if attachments.is_empty() {
            let message = format!("Volume '{id}' is in the '{}' state.", volume.state(false));
            return Err(Error::client("IncorrectState", message));
        }
        let (instance, device) = (request.instance.as_ref(), request.device.as_ref());
        (attachments.into_iter())
            .filter(|held| instance.is_none_or(|named| *named == held.instance))
            .find(|held| device.is_none_or(|named| *named == held.device))
            .ok_or_else(|| {
                let place = instance.or(device).map_or("", String::as_str);
                let message = format!("The volume '{id}' is not attached to '{place}'");
                Error::client("InvalidAttachment.NotFound", message)
            })
    }
}

fn check_place(request: &Attach, instance: &Instance) -> Result<()> {
    let device = &request.device;
    if attachment_point(device).is_none() {
        return Err(Error::invalid_value(format!(
            "Value ({device}) for parameter device is invalid. It is not a valid EBS device name."
        )));
    }
    if instance.uses_device(device) {
        return Err(Error::invalid_value(format!(
            "Invalid value '{device}' for unixDevice. Attachment point {device} is already in use"
        )));
    }
    if let Some(card) = request.card.filter(|card| *card >= instance.cards) {
        return Err(Error::invalid_value(format!(
            "EBS card index {card} is out of range for instance type {}",
            instance.type_name()
        )));
    }
    let attachments = &instance.status.attachments;
    if attachments.iter().filter(|held| !held.is_root()).count() >= instance.slots {
        let message = format!("Instance '{}' has no room for a volume", instance.id());
        return Err(Error::client("AttachmentLimitExceeded", message));
    }
    Ok(())
}

fn incorrect_instance_state(instance: &Instance) -> Error {
    let (id, state) = (instance.id(), instance.status.state.name());
    let message = format!("The instance '{id}' is '{state}', which does not allow this operation");
    Error::client("IncorrectInstanceState", message)
}
