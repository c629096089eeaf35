//! Everything that a plan is derived from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::absence::Absences;
use crate::actual::Actual;
use crate::desired::Desired;
use crate::pair::{Binding, Pair};
use crate::power::PowerBook;
use crate::*;

pub(crate) struct World {
    pub policy: Policy,
    pub clouds: BTreeMap<DriverName, Arc<dyn Dialect>>,
    /// Drivers whose stock attacher lease this process holds (rule 9).
    pub leased: BTreeSet<DriverName>,
    pub lost_watches: BTreeSet<ObjectKind>,
    pub desired: Desired,
    pub actual: Actual,
    pub power: PowerBook,
    pub absences: Absences,
    pub now: Time,
}

impl World {
    pub(crate) fn is_synced(&self) -> bool {
        self.desired.is_synced() && self.actual.is_synced()
    }

    /// Rule 6: a cache that has stopped may lack the very pod that wants a volume.
    pub(crate) fn sees_cluster(&self) -> Result<(), Wait> {
        let Some(kind) = self.lost_watches.first() else { return Ok(()) };
        Err(Wait::PossiblyWanted(Unresolved::Invalid(Failure::new(format!(
            "Berth's watch of {kind}s is out of contact with the API server"
        )))))
    }

    pub(crate) fn cloud_of(&self, volume: &Volume) -> Option<&Arc<dyn Dialect>> {
        self.clouds.get(volume.driver()?)
    }

    /// Whether this process does the attacher's work for a driver.
    pub(crate) fn serves(&self, driver: &DriverName) -> bool {
        self.policy.mode != Mode::Monitor
            && self.leased.contains(driver)
            && self.clouds.contains_key(driver)
    }

    pub(crate) fn verifies(&self, driver: &DriverName) -> bool {
        self.serves(driver)
            || (self.policy.mode == Mode::Monitor && self.clouds.contains_key(driver))
    }

    /// Rule 8: the machines that a Node or a VolumeAttachment names.
    pub(crate) fn machines(&self, driver: &DriverName) -> Vec<MachineId> {
        let actual = &self.actual;
        let of_nodes =
            actual.records.values().filter_map(|record| record.machines.get(driver)?.as_ref().ok());
        let of_driver = |machine: &&MachineId| {
            actual.pairs_on_machine(machine).any(|(_, pair)| pair.volume.driver() == Some(driver))
        };
        let machines = of_nodes
            .map(|binding| &binding.machine)
            .chain(actual.bound_machines().filter(of_driver));
        machines.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn insert_pair(&mut self, key: &PairKey, pair: Pair) {
        let name = self.common_name(&pair.volume);
        self.actual.pairs_by_common_name.relink(None, name.as_ref(), key);
        self.actual.insert_pair(key, pair);
    }

    pub(crate) fn remove_pair(&mut self, key: &PairKey) {
        let name = self.actual.pair(key).and_then(|pair| self.common_name(&pair.volume));
        self.actual.pairs_by_common_name.relink(name.as_ref(), None, key);
        self.actual.remove_pair(key);
    }

    /// Binds a pair to a machine, which also completes the ID of its disk.
    pub(crate) fn bind(&mut self, key: &PairKey, binding: Option<Binding>) {
        let Some(pair) = self.actual.pair(key) else { return };
        let disk = match (self.cloud_of(&pair.volume), &binding) {
            (Some(cloud), Some(binding)) => cloud.disk_on(&pair.named_disk, &binding.machine),
            _ => pair.named_disk.clone(),
        };
        self.actual.bind(key, binding, disk);
    }

    /// What all spellings of a disk share, with its namesakes too, where its name is its device.
    /// An open handle has no ID by which a complete one could find it.
    pub(crate) fn common_name(&self, volume: &Volume) -> Option<Device> {
        let cloud = self.cloud_of(volume).filter(|cloud| cloud.device_key().is_none())?;
        cloud.fixed_device(&self.disk_of(volume))
    }

    /// What tells one disk from another: two spellings of a handle give one ID.
    pub(crate) fn disk_of(&self, volume: &Volume) -> DiskId {
        let parsed = volume
            .csi
            .as_ref()
            .zip(self.cloud_of(volume))
            .and_then(|(csi, cloud)| cloud.disk(&csi.handle).ok());
        parsed.unwrap_or_else(|| DiskId::new(volume.name.as_str()))
    }
}
