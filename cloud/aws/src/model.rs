//! The few fields of EC2's replies that matter.

use std::time::{Duration, SystemTime};

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{
    self, AttachmentStatus, InstanceStateName, InstanceType, VolumeAttachmentState,
};
use berth_state::{Device, DiskId, Location, MachineId, Power, Slot};

#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub kind: Option<InstanceType>,
    pub zone: Option<String>,
    pub power: Power,
    pub terminated: bool,
    pub mappings: Vec<Mapping>,
}

/// What an instance's type offers to volumes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    pub cards: i32,
    pub is_nitro: bool,
}

impl Hardware {
    pub(crate) const LEAST: Self = Self { cards: 1, is_nitro: false };
}

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub device: Device,
    pub disk: DiskId,
    pub card: Option<i32>,
    is_root: bool,
    status: Option<AttachmentStatus>,
}

#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub multi_attach: bool,
    /// The ARN of the key that encrypts it.
    pub kms_key: Option<String>,
    attachments: Vec<Attachment>,
}

#[derive(Clone, Debug)]
pub(crate) struct Attachment {
    pub instance: MachineId,
    pub device: Device,
    pub card: Option<i32>,
    pub phase: Phase,
    since: Option<DateTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Attaching,
    Attached,
    /// `detaching`, or `busy` while the guest does not let go.
    Detaching,
}

impl Instance {
    pub(crate) fn parse(instance: &types::Instance) -> Option<(MachineId, Self)> {
        let mappings = instance.block_device_mappings().iter().filter_map(|mapping| {
            let ebs =
                mapping.ebs().filter(|ebs| ebs.status() != Some(&AttachmentStatus::Detached))?;
            Some(Mapping {
                device: mapping.device_name()?.into(),
                disk: ebs.volume_id()?.into(),
                card: ebs.ebs_card_index(),
                is_root: mapping.device_name() == instance.root_device_name(),
                status: ebs.status().cloned(),
            })
        });
        let state = instance.state().and_then(types::InstanceState::name);
        // A hibernation that the guest or a Spot interruption began leaves no reason code.
        let may_be_hibernated =
            instance.hibernation_options().and_then(types::HibernationOptions::configured)
                == Some(true)
                || instance
                    .state_reason()
                    .and_then(types::StateReason::code)
                    .is_some_and(|code| code.contains("Hibernate"));
        let power = match state {
            Some(InstanceStateName::Running) => Power::Running,
            Some(InstanceStateName::Stopped) if may_be_hibernated => Power::Hibernated,
            Some(InstanceStateName::Stopped | InstanceStateName::Terminated) => Power::Stopped,
            _ => Power::Changing,
        };
        let parsed = Self {
            kind: instance.instance_type().cloned(),
            zone: instance
                .placement()
                .and_then(types::Placement::availability_zone)
                .map(str::to_owned),
            power,
            terminated: state == Some(&InstanceStateName::Terminated),
            mappings: mappings.collect(),
        };
        Some((instance.instance_id()?.into(), parsed))
    }

    pub(crate) fn boots_from(&self, disk: &DiskId) -> bool {
        self.mappings.iter().any(|mapping| mapping.is_root && mapping.disk == *disk)
    }

    pub(crate) fn lists(&self, disk: &DiskId) -> bool {
        self.mappings.iter().any(|mapping| mapping.disk == *disk)
    }

    pub(crate) fn slots(self) -> Vec<Slot> {
        let data = self.mappings.into_iter().filter(|mapping| !mapping.is_root);
        let slot = |Mapping { disk, device, status, .. }| Slot {
            disk,
            device,
            settled: status == Some(AttachmentStatus::Attached),
        };
        data.map(slot).collect()
    }
}

impl Volume {
    pub(crate) fn parse(volume: &types::Volume) -> Option<(DiskId, Self)> {
        let attachments = volume.attachments().iter().filter_map(|attachment| {
            let phase = match attachment.state() {
                Some(VolumeAttachmentState::Detached) => return None,
                Some(VolumeAttachmentState::Attached) => Phase::Attached,
                Some(VolumeAttachmentState::Attaching) => Phase::Attaching,
                _ => Phase::Detaching,
            };
            // A service such as Fargate holds a volume with neither an instance nor a device.
            Some(Attachment {
                instance: attachment
                    .instance_id()
                    .or(attachment.associated_resource())
                    .unwrap_or("an AWS service")
                    .into(),
                device: attachment.device().unwrap_or_default().into(),
                card: attachment.ebs_card_index(),
                phase,
                since: attachment.attach_time,
            })
        });
        let parsed = Self {
            multi_attach: volume.multi_attach_enabled() == Some(true),
            kms_key: volume.kms_key_id().map(str::to_owned),
            attachments: attachments.collect(),
        };
        Some((volume.volume_id()?.into(), parsed))
    }

    pub(crate) fn on(&self, instance: &MachineId) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.instance == *instance)
    }

    pub(crate) fn holders_besides(&self, instance: &MachineId) -> Vec<MachineId> {
        let holders = self.attachments.iter().map(|attachment| &attachment.instance);
        holders.filter(|holder| *holder != instance).cloned().collect()
    }

    pub(crate) fn location(&self, instance: &MachineId) -> Location {
        match self.on(instance) {
            Some(attachment) if attachment.phase == Phase::Attached => {
                Location::Here(attachment.device.clone())
            }
            Some(_) => Location::Changing,
            None => Location::Elsewhere(self.holders_besides(instance)),
        }
    }
}

impl Attachment {
    pub(crate) fn age(&self) -> Duration {
        age_of(self.since)
    }
}

/// Zero if EC2 gives no time, or one in the future.
pub(crate) fn age_of(time: Option<DateTime>) -> Duration {
    time.and_then(|time| SystemTime::try_from(time).ok()?.elapsed().ok()).unwrap_or_default()
}
