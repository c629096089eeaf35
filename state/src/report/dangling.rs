//! Reports a PersistentVolume's disk that stays on a machine where nothing records it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Reporter;
use super::throttle::EventThrottle;
use crate::clouds::Cloud;
use crate::model::{DiskId, Drift, MachineId, Measurement, Note, Slot, Subject, Time};
use crate::pair::Pair;
use crate::world::World;

/// Beyond the read lag, this gives a watch time to show the VolumeAttachment of a new attach.
const GRACE: Duration = Duration::from_secs(25);

pub(super) type Sightings = HashMap<MachineId, BTreeMap<DiskId, Sighting>>;

#[derive(Clone)]
pub(super) struct Sighting {
    since: Time,
    pub is_confirmed: bool,
    events: EventThrottle,
}

impl Reporter {
    /// Rule 7: the disk had a record, so earlier sightings do not show that it dangles.
    pub(crate) fn on_attachment_replaced(&mut self, pair: &Pair) {
        let sightings = pair.driver().and_then(|driver| self.dangling.get_mut(driver));
        if let Some(disks) = sightings.zip(pair.machine()).and_then(|(all, it)| all.get_mut(it)) {
            disks.remove(pair.disk());
        }
    }

    /// `slots` are the machine's disks, from a read that began at `started`.
    pub(crate) fn on_listing(
        &mut self,
        world: &World,
        cloud: &Cloud,
        machine: &MachineId,
        slots: &[Slot],
        started: Time,
    ) {
        let mut earlier = self
            .dangling
            .get_mut(&cloud.driver)
            .and_then(|it| it.remove(machine))
            .unwrap_or_default();
        for slot in slots.iter().filter(|slot| slot.settled) {
            let Some((node, pv)) = world.dangling(machine, &slot.disk) else { continue };
            let new = Sighting {
                since: world.now,
                is_confirmed: false,
                events: EventThrottle::default(),
            };
            let mut sighting = earlier.remove(&slot.disk).unwrap_or(new);
            sighting.is_confirmed |= started >= sighting.since + cloud.pacing.read_lag + GRACE;
            if sighting.is_confirmed && sighting.events.admit("dangling", world.now).is_due {
                let drift = Drift::Dangling { holder: machine.clone() };
                let wants =
                    world.pairs.of_disk(&slot.disk).flat_map(|(key, _)| world.desired.wants(key));
                let volume =
                    world.desired.pvs().uid(pv).map(|uid| Subject::Pv(pv.clone(), uid.clone()));
                for subject in wants.map(|want| Subject::Pod(want.pod.clone())).chain(volume) {
                    self.notify(
                        subject,
                        Note::Disagreement { volume: pv.to_string(), drift: drift.clone() },
                    );
                }
                let (driver, node, disk) = (cloud.driver.clone(), node.clone(), slot.disk.clone());
                self.measure(Measurement::Disagreement { driver, node, disk, drift });
            }
            let sightings = self.dangling.entry(cloud.driver.clone()).or_default();
            sightings.entry(machine.clone()).or_default().insert(slot.disk.clone(), sighting);
        }
    }
}
