//! Instances, volumes and what joins them.

use std::{collections::BTreeSet, mem};

use jiff::Timestamp;

use super::timeline::Timeline;
use crate::{Machine, Power};

pub(super) const ROOT_DEVICE: &str = "/dev/xvda";
const ONE_CARD_TYPE: &str = "m7i.large";
pub(super) const INSTANCE_STORE_TYPE: &str = "i4i.large";
pub(super) const LARGEST_TYPE: &str = "c7i.48xlarge";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    Running,
    Stopping,
    Stopped,
    /// Reads `stopped`, with hibernation given as the reason.
    Hibernated,
    /// Reads `stopped` for an ordinary reason. Only `hibernationOptions` gives it away.
    HibernatedByGuest,
    /// Still holds its volumes, and will not detach them.
    ShuttingDown,
    /// Has freed its volumes, and stays listed.
    Terminated,
}

impl InstanceState {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped | Self::Hibernated | Self::HibernatedByGuest => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }

    pub(super) fn code(self) -> u8 {
        match self {
            Self::Pending => 0,
            Self::Running => 16,
            Self::ShuttingDown => 32,
            Self::Terminated => 48,
            Self::Stopping => 64,
            Self::Stopped | Self::Hibernated | Self::HibernatedByGuest => 80,
        }
    }

    pub(super) fn reason(self) -> Option<&'static str> {
        match self {
            Self::Pending | Self::Running => None,
            Self::Hibernated => Some("Client.UserInitiatedHibernate"),
            Self::HibernatedByGuest => Some("Client.InstanceInitiatedShutdown"),
            Self::Stopping | Self::Stopped | Self::ShuttingDown | Self::Terminated => {
                Some("Client.UserInitiatedShutdown")
            }
        }
    }

    pub(super) fn power(self) -> Power {
        match self {
            Self::Pending | Self::Running => Power::Running,
            Self::Stopping | Self::ShuttingDown => Power::Stopping,
            Self::Stopped | Self::Terminated => Power::Stopped,
            Self::Hibernated | Self::HibernatedByGuest => Power::Hibernated,
        }
    }

    pub(super) fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Hibernated | Self::HibernatedByGuest)
    }
}

impl From<Power> for InstanceState {
    fn from(power: Power) -> Self {
        match power {
            Power::Running => Self::Running,
            Power::Stopping => Self::Stopping,
            Power::Stopped => Self::Stopped,
            Power::Hibernated => Self::Hibernated,
        }
    }
}

/// Which listings show an instance or a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    #[default]
    Listed,
    /// Only those with `IncludeManagedResources`, as where an account hides what AWS manages.
    Managed,
    /// None. Attaches and detaches reach it all the same.
    Unlisted,
    /// None, and a detach of such a volume answers that it does not exist.
    Unfindable,
}

pub(super) struct Instance {
    pub(super) machine: Machine,
    pub(super) zone: String,
    pub(super) slots: usize,
    pub(super) cards: u32,
    /// Whether it is of [`LARGEST_TYPE`], the only one that is simulated as Nitro.
    pub(super) is_nitro: bool,
    pub(super) has_instance_store: bool,
    pub(super) visibility: Visibility,
    /// Names on which an attach never completes.
    pub(super) hung: BTreeSet<String>,
    /// Names that are in use, though no read shows it.
    pub(super) hidden: BTreeSet<String>,
    pub(super) status: Timeline<InstanceStatus>,
}

impl Instance {
    pub(super) fn id(&self) -> &str {
        &self.machine.node_id
    }

    pub(super) fn uses_device(&self, device: &str) -> bool {
        let attached = self.status.attachments.iter().map(|held| &held.device);
        attached.chain(&self.hidden).any(|used| self.is_same_device(used, device))
    }

    pub(super) fn is_same_device(&self, one: &str, other: &str) -> bool {
        let is_sd = |name: &str| name.trim_start_matches("/dev/").starts_with("sd");
        same_device(one, other) && (!self.is_nitro || is_sd(one) == is_sd(other))
    }

    /// Clients cache the number of cards by type, so each number has a type of its own.
    pub(super) fn type_name(&self) -> String {
        match self.cards {
            _ if self.has_instance_store => INSTANCE_STORE_TYPE.to_owned(),
            _ if self.is_nitro => LARGEST_TYPE.to_owned(),
            1 => ONE_CARD_TYPE.to_owned(),
            cards => format!("r8gb.{}xlarge", u64::from(cards) * 24),
        }
    }
}

/// The inverse of [`Instance::type_name`].
pub(super) fn cards_of_type(name: &str) -> Option<u64> {
    if [ONE_CARD_TYPE, LARGEST_TYPE, INSTANCE_STORE_TYPE].contains(&name) {
        return Some(1);
    }
    let size = name.strip_prefix("r8gb.")?.strip_suffix("xlarge")?;
    size.parse::<u64>().ok().map(|size| size / 24)
}

/// The part of an instance that an old read can get wrong.
#[derive(Clone)]
pub(super) struct InstanceStatus {
    pub(super) state: InstanceState,
    pub(super) attachments: Vec<Attachment>,
}

impl InstanceStatus {
    pub(super) fn attachment(&self, volume: &str) -> Option<&Attachment> {
        self.attachments.iter().find(|held| held.volume == volume)
    }

    pub(super) fn attachment_mut(&mut self, volume: &str) -> Option<&mut Attachment> {
        let mut attachments = self.attachments.iter_mut();
        attachments.find(|held| held.volume == volume)
    }

    pub(super) fn take_volumes(&mut self) -> impl Iterator<Item = String> + use<> {
        let attachments = mem::take(&mut self.attachments);
        attachments.into_iter().map(|held| held.volume)
    }
}

#[derive(Clone)]
pub(super) struct Attachment {
    pub(super) instance: String,
    pub(super) volume: String,
    pub(super) device: String,
    pub(super) card: Option<u32>,
    pub(super) phase: Phase,
    pub(super) since: Timestamp,
}

impl Attachment {
    pub(super) fn is_root(&self) -> bool {
        self.device == ROOT_DEVICE
    }

    pub(super) fn guest_sees_it(&self) -> bool {
        self.phase != Phase::Attaching
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Attaching,
    Attached,
    Detaching { forced: bool },
    Busy,
}

impl Phase {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Attaching => "attaching",
            Self::Attached => "attached",
            Self::Detaching { .. } => "detaching",
            Self::Busy => "busy",
        }
    }
}

#[derive(Default)]
pub(super) struct Volume {
    pub(super) zone: String,
    pub(super) multi_attach: bool,
    pub(super) creating: bool,
    pub(super) initializing: bool,
    pub(super) busy: bool,
    pub(super) kms_denied: bool,
    pub(super) kms_key: Option<String>,
    pub(super) lacks_grant: bool,
    pub(super) visibility: Visibility,
    /// `DescribeVolumes` shows none of its attachments.
    pub(super) hides_attachments: bool,
    /// The instances that hold it, or did so recently enough for an old read to say so.
    pub(super) seen_on: BTreeSet<String>,
}

impl Volume {
    pub(super) fn state(&self, attached: bool) -> &'static str {
        match (attached, self.creating) {
            (true, _) => "in-use",
            (false, true) => "creating",
            (false, false) => "available",
        }
    }
}

/// A valid device name without its prefix: `/dev/sdf` and `/dev/xvdf` are one place.
pub(super) fn attachment_point(device: &str) -> Option<&str> {
    let name = device.strip_prefix("/dev/").unwrap_or(device);
    if let Some(point) = name.strip_prefix("sd") {
        return match point.as_bytes() {
            b"a1" => Some("a"),
            [b'a'..=b'z'] | [b'a'..=b'z', b'1'..=b'9'] => Some(point),
            _ => None,
        };
    }
    name.strip_prefix("xvd").filter(|point| {
        matches!(point.as_bytes(), [b'a'..=b'z'] | [b'a'..=b'c', b'a'..=b'z'] | [b'd', b'a'..=b'x'])
    })
}

pub(super) fn same_device(one: &str, other: &str) -> bool {
    attachment_point(one).is_some_and(|point| attachment_point(other) == Some(point))
}

/// Names for data volumes, no two of which collide.
pub(super) fn data_devices() -> impl Iterator<Item = String> {
    ["a", "b", "c", "d", ""]
        .into_iter()
        .flat_map(|first| ('a'..='z').map(move |last| format!("/dev/xvd{first}{last}")))
        .filter(|device| attachment_point(device).is_some() && device != ROOT_DEVICE)
}
