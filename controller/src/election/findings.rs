//! What the leader last saw in the clouds, for commands that cannot ask a cloud themselves.

use std::collections::BTreeMap;
use std::fmt;

use berth_state::{
    DriverName, MachineId, NodeName, Outage, OutageCause, Power, PvName, Reading, Time,
};
use serde::{Deserialize, Serialize};

/// A stored format: fields may be added with a default, never renamed or removed. Times are Unix
/// seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Findings {
    /// For each driver that is verified: the start of the last verification that read every machine.
    pub verified: BTreeMap<DriverName, Option<u64>>,
    pub disagreements: Vec<Disagreement>,
    pub power: BTreeMap<NodeName, PowerReading>,
    pub outages: BTreeMap<PvName, StoredOutage>,
    /// How many disagreements did not fit.
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disagreement {
    pub volume: String,
    pub node: NodeName,
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PowerReading {
    pub machine: MachineId,
    pub state: PowerState,
    pub at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PowerState {
    Running,
    Changing,
    Hibernated,
    Stopped,
    NotFound,
    #[serde(other)]
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredOutage {
    pub cause: OutageCause,
    pub node: NodeName,
    pub since: u64,
}

impl Findings {
    /// The Lease is written at each renewal, so each list is kept short.
    pub(crate) const MAX_ENTRIES: usize = 30;
}

impl From<&Reading<Power>> for PowerState {
    fn from(reading: &Reading<Power>) -> Self {
        match reading {
            Reading::Found(Power::Running) => Self::Running,
            Reading::Found(Power::Changing) => Self::Changing,
            Reading::Found(Power::Hibernated) => Self::Hibernated,
            Reading::Found(Power::Stopped) => Self::Stopped,
            Reading::NotFound => Self::NotFound,
            Reading::Unknown(_) => Self::Unreadable,
        }
    }
}

/// The end of a sentence about a machine.
impl fmt::Display for PowerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "is running",
            Self::Changing => "is starting or stopping",
            Self::Hibernated => "is hibernated",
            Self::Stopped => "is stopped",
            Self::NotFound => "is not found",
            Self::Unreadable => "cannot be read",
        })
    }
}

impl From<Outage> for StoredOutage {
    fn from(Outage { cause, node, since, .. }: Outage) -> Self {
        Self { cause, node, since: since.unix_seconds() }
    }
}

impl From<StoredOutage> for Outage {
    fn from(StoredOutage { cause, node, since }: StoredOutage) -> Self {
        Self::new(cause, node, Time::from_unix_seconds(since))
    }
}
