//! The seam at which real machines can stand behind a simulated cloud.

use std::{collections::BTreeMap, pin::Pin};

use crate::{Disk, Power};

/// Runs a cloud's machines. Give it to [`Cloud::set_hypervisor`](crate::Cloud::set_hypervisor).
pub trait Hypervisor: Send + Sync {
    /// Makes each machine what [`Cloud::machine_state`](crate::Cloud::machine_state) says.
    ///
    /// Every reply waits for this, so no client hears of a change that a machine has yet to see.
    /// The future is dropped if the client hangs up. Changes by hand, and operations that end while
    /// nobody asks, cause no call.
    fn catch_up(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}

/// A machine as its guest would find it. This is the truth, never an old read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MachineState {
    /// Tells this machine from an earlier one of the same name, whose boot disk is gone.
    pub instance: String,
    pub power: Power,
    /// The data disks that the guest can see, by device.
    pub disks: BTreeMap<String, Disk>,
}
