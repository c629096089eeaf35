//! A cloud that gives each disk the lowest free LUN. It protects nobody: it attaches a disk to a
//! second machine, and detaches one that is mounted.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_state::*;

use crate::names::{DRIVER, Disk, Host, Pair};

pub(crate) const LUN_KEY: &str = "LUN";
/// Shorter than any real cloud's, and still longer than the life of a write to the API server.
pub(crate) const SETTLING_TIME: Duration = Duration::from_secs(15);
const LUNS: [&str; 3] = ["0", "1", "2"];

#[derive(Clone, Default, Hash)]
pub(crate) struct Cloud {
    luns: [Option<&'static str>; Pair::ALL.len()],
    is_off: [bool; Host::ALL.len()],
}

impl Cloud {
    pub(crate) fn lun(&self, pair: Pair) -> Option<&'static str> {
        self.luns[pair.index()]
    }

    pub(crate) fn disk_at(&self, host: Host, lun: &str) -> Option<Disk> {
        Disk::ALL.into_iter().find(|&disk| self.lun(Pair { disk, host }) == Some(lun))
    }

    pub(crate) fn is_off(&self, host: Host) -> bool {
        self.is_off[host as usize]
    }

    pub(crate) fn power_off(&mut self, host: Host) {
        self.is_off[host as usize] = true;
    }

    pub(crate) fn power_on(&mut self, host: Host) {
        self.is_off[host as usize] = false;
    }

    pub(crate) fn attach(
        &mut self,
        pair: Pair,
        reserved: &BTreeSet<Device>,
        former: Option<&Device>,
    ) -> Outcome {
        let free = || LUNS.into_iter().filter(|lun| self.disk_at(pair.host, lun).is_none());
        let lun = (self.lun(pair))
            .or_else(|| free().find(|lun| former.is_some_and(|it| it.as_str() == *lun)))
            .or_else(|| free().find(|lun| !reserved.contains(*lun)));
        self.luns[pair.index()] = lun;
        lun.map_or(Outcome::NodeFull, |lun| Outcome::Attached(lun.into()))
    }

    pub(crate) fn detach(&mut self, pair: Pair, only_if_stopped: bool) -> Outcome {
        if only_if_stopped && !self.is_off(pair.host) && self.lun(pair).is_some() {
            return Outcome::NotStopped;
        }
        self.luns[pair.index()] = None;
        Outcome::Detached
    }

    pub(crate) fn slots(&self, host: Host) -> Vec<Slot> {
        let slot = |disk: Disk| {
            let device = self.lun(Pair { disk, host })?.into();
            Some(Slot { disk: disk.id(), device, settled: true })
        };
        Disk::ALL.into_iter().filter_map(slot).collect()
    }

    pub(crate) fn locate(&self, pair: Pair) -> Location {
        let holders =
            Host::ALL.into_iter().filter(|&host| self.lun(Pair { host, ..pair }).is_some());
        match self.lun(pair) {
            Some(lun) => Location::Here(lun.into()),
            None => Location::Elsewhere(holders.map(Host::machine).collect()),
        }
    }

    pub(crate) fn power(&self, host: Host) -> Power {
        if self.is_off(host) { Power::Stopped } else { Power::Running }
    }
}

#[derive(Debug)]
pub(crate) struct LunDialect;

impl Dialect for LunDialect {
    fn driver(&self) -> DriverName {
        DRIVER.clone()
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        Ok(handle.as_str().into())
    }

    fn machine(&self, node: &NodeId, _: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        Ok(node.as_str().into())
    }

    fn stored_machine(&self, stored: &str) -> Result<MachineId, Unserved> {
        Ok(stored.into())
    }

    fn device_key(&self) -> Option<&'static str> {
        Some(LUN_KEY)
    }

    fn pacing(&self) -> Pacing {
        let (read_lag, batching) = (Duration::ZERO, Batching::PerMachine);
        Pacing { settling_time: SETTLING_TIME, read_lag, batching }
    }
}
