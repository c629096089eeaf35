//! The few facts that Berth needs from ARM's replies.
//!
//! The SDK's models are not used for reading: their closed enums and required fields make one
//! unusual VM fail a whole page, and they drop the fields that they do not know.

mod disk;
mod vm;

use std::fmt;

use berth_state::Device;
use serde::Deserialize;

pub(crate) use self::disk::Disk;
pub(crate) use self::vm::{DataDisk, Provisioning, Vm, power_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Lun(u8);

impl Lun {
    const COUNT: u8 = 64;

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    /// Reads a device as the node plugin does, to which `07` is 7.
    pub(crate) fn of(device: &Device) -> Option<Self> {
        let number = device.as_str().parse().ok()?;
        (number < Self::COUNT).then_some(Self(number))
    }

    pub(crate) fn device(self) -> Device {
        Device::new(self.to_string())
    }
}

impl From<Lun> for i32 {
    fn from(lun: Lun) -> Self {
        lun.0.into()
    }
}

impl fmt::Display for Lun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
