//! The words in which a test describes Azure's resources and their troubles.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Arm;
use crate::Power;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmKind {
    Standalone,
    /// Its node name follows from its scale set and instance id, and cannot be chosen.
    Uniform,
    Flexible,
}

/// Where a VM goes.
#[derive(Clone, Debug)]
pub struct Placement {
    pub kind: VmKind,
    pub subscription: String,
    pub group: String,
    /// A standalone VM ignores this.
    pub scale_set: String,
    pub zone: Option<String>,
}

impl Placement {
    pub fn new(kind: VmKind) -> Self {
        let scale_set = match kind {
            VmKind::Flexible => "flex",
            VmKind::Standalone | VmKind::Uniform => "pool",
        };
        Self {
            kind,
            subscription: Arm::SUBSCRIPTION.to_owned(),
            group: Arm::GROUP.to_owned(),
            scale_set: scale_set.to_owned(),
            zone: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DiskSpec {
    pub subscription: String,
    pub group: String,
    pub sku: String,
    pub size_gb: u32,
    pub max_shares: usize,
    pub tags: BTreeMap<String, String>,
    pub encryption_set: Option<String>,
    /// A disk without a zone fits any VM.
    pub zone: Option<String>,
}

impl Default for DiskSpec {
    fn default() -> Self {
        Self {
            subscription: Arm::SUBSCRIPTION.to_owned(),
            group: Arm::GROUP.to_owned(),
            sku: "Premium_LRS".to_owned(),
            size_gb: 8,
            max_shares: 1,
            tags: BTreeMap::new(),
            encryption_set: None,
            zone: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caching {
    #[default]
    None,
    ReadOnly,
    ReadWrite,
}

/// How a disk is attached. Whatever a request leaves out is off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskSettings {
    pub caching: Caching,
    pub write_accelerator: bool,
    pub encryption_set: Option<String>,
    /// Whether `deleteOption` is `Delete`.
    pub deleted_with_vm: bool,
}

/// An entry of a VM's `dataDisks`, which is the goal and not always the fact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataDisk {
    pub disk: crate::Disk,
    pub lun: u8,
    pub settings: DiskSettings,
    pub to_be_detached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    Starting,
    Running,
    Stopping,
    Stopped,
    Deallocating,
    Deallocated,
    /// Reads `deallocated`, beside a hibernation status.
    Hibernated,
    /// Runs, but its instance view has no power code.
    Unreported,
}

impl From<Power> for PowerState {
    fn from(power: Power) -> Self {
        match power {
            Power::Running => Self::Running,
            Power::Stopping => Self::Stopping,
            Power::Stopped => Self::Deallocated,
            Power::Hibernated => Self::Hibernated,
        }
    }
}

impl From<PowerState> for Power {
    fn from(state: PowerState) -> Self {
        match state {
            PowerState::Starting | PowerState::Running | PowerState::Unreported => Self::Running,
            PowerState::Stopping | PowerState::Deallocating => Self::Stopping,
            PowerState::Stopped | PowerState::Deallocated => Self::Stopped,
            PowerState::Hibernated => Self::Hibernated,
        }
    }
}

/// A way for one VM to trip up a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity {
    /// Values that the generated models reject, in members that have nothing to do with data disks.
    UnknownValues,
    /// Data disks without a usable LUN or id.
    UnreadableDisks,
}

/// What `attachDetachDataDisks` answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeltaCall {
    #[default]
    Offered,
    /// 403 `AuthorizationFailed`: the role lacks the call's own action.
    Forbidden,
    /// 405 `MethodNotAllowed`.
    NotOffered,
    /// Any other refusal, since no document says how a cloud without the call words it.
    Refused { status: u16, code: &'static str },
}

/// How an operation is made to fail.
#[derive(Clone, Debug)]
pub struct OperationFailure {
    pub code: &'static str,
    pub message: String,
    /// Whether its changes take effect all the same.
    pub lands: bool,
}
