//! A request to stop a machine that no longer answers.

use berth_state::MachineId;
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PowerOff {
    pub machine: MachineId,
    /// The reads that allow it are too old after this. See [`Bucket::admit_power_off`](crate::Bucket::admit_power_off).
    pub until: Instant,
    /// Whether the operator has accepted that the machine's own disks are erased.
    pub may_lose_local_data: bool,
}

impl PowerOff {
    pub fn new(machine: MachineId, until: Instant) -> Self {
        Self { machine, until, may_lose_local_data: false }
    }
}
