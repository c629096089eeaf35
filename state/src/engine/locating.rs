//! Fresh reads of single disks. Only these, and the outcome of an operation, change where Berth
//! believes a disk to be.

use std::collections::{BTreeMap, HashMap};

use super::Engine;
use crate::pair::Presence;
use crate::plan::View;
use crate::time::poll_interval;
use crate::*;

#[derive(Default)]
pub(super) struct Locates {
    gathering: BTreeMap<(DriverName, MachineId), Vec<DiskId>>,
    in_flight: HashMap<(MachineId, DiskId), Time>,
}

impl Engine {
    pub(super) fn locate_if_needed(&mut self, key: &PairKey, plan_needs_it: bool) {
        let Some(view) = View::new(&self.world, key).filter(View::is_verified) else { return };
        let (pair, Some(machine), Some(cloud)) = (view.pair, view.pair.machine(), view.cloud())
        else {
            return;
        };
        let due = match (plan_needs_it, pair.suspect) {
            (true, _) => pair.locate_after,
            (false, true) => pair.locate_after.max(pair.reads_count_from(cloud.pacing())),
            (false, false) => return,
        };
        let question = (machine.clone(), pair.disk.clone());
        if pair.operation.is_some() || self.locates.in_flight.contains_key(&question) {
            return;
        }
        if view.now() < due {
            return self.wake_pair_at(key, due);
        }
        self.locates
            .gathering
            .entry((cloud.driver(), machine.clone()))
            .or_default()
            .push(pair.disk.clone());
        self.locates.in_flight.insert(question, view.now());
    }

    pub(super) fn send_locates(&mut self) {
        for ((driver, machine), disks) in std::mem::take(&mut self.locates.gathering) {
            self.actions.push(Action::Cloud(driver, CloudRequest::Locate { machine, disks }));
        }
    }

    pub(super) fn on_located(
        &mut self,
        machine: &MachineId,
        disks: Vec<(DiskId, Reading<Location>)>,
    ) {
        for (disk, reading) in disks {
            let Some(started) = self.locates.in_flight.remove(&(machine.clone(), disk.clone()))
            else {
                continue;
            };
            let askers = self
                .world
                .actual
                .pairs_of_disk(&disk)
                .filter(|(_, pair)| pair.machine() == Some(machine));
            for key in askers.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                self.apply_location(&key, machine, reading.clone(), started);
                self.mark_around(&key);
            }
        }
    }

    fn apply_location(
        &mut self,
        key: &PairKey,
        machine: &MachineId,
        reading: Reading<Location>,
        started: Time,
    ) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key).filter(View::is_verified) else { return };
        let Some(cloud) = view.cloud() else { return };
        // Rule 7. A read that may be old can still agree, and can still prompt a retry.
        let twin_decides = |twin: View<'_>| {
            twin.pair.operation.is_some()
                || now < twin.pair.detach_may_land_until
                || (twin.attachment.is_some() && twin.pair.may_hold() && !view.pair.may_hold())
        };
        let overtaken = view.pair.operation.is_some()
            || started < view.pair.changed_at
            || view.twins().any(twin_decides);
        let may_contradict = !overtaken && started >= view.pair.reads_count_from(cloud.pacing());
        let location = match reading {
            Reading::Found(location) => Some(location),
            Reading::NotFound if self.world.power.believes_not_found(cloud, machine, now) => {
                Some(Location::Elsewhere(Vec::new()))
            }
            Reading::NotFound | Reading::Unknown(_) => None,
        };

        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        let age = pair.progress.work.map_or(Default::default(), |(_, since)| now.since(since));
        pair.locate_after = now + poll_interval(age);
        let (Some(location), false) = (location, overtaken) else {
            // The next verification raises the suspicion again.
            pair.suspect &= overtaken;
            return;
        };
        if let Some(setback) = &mut pair.setback
            && let Wait::HeldElsewhere(holders) = &mut setback.cause
        {
            match &location {
                Location::Elsewhere(current) if !current.is_empty() => holders.clone_from(current),
                _ => setback.retry.at = now,
            }
        }
        let agrees =
            matches!(&location, Location::Here(device) if pair.presence.device() == Some(device));
        pair.suspect &= !may_contradict;
        match location {
            Location::Here(device) if agrees => self.found_at(key, device),
            Location::Here(device) if may_contradict => {
                let published = pair.presence.device().cloned();
                self.found_at(key, device.clone());
                if let Some(published) = published {
                    self.disk_was_disturbed(
                        key,
                        published.clone(),
                        Drift::Moved { published, actual: device },
                    );
                }
            }
            Location::Elsewhere(_) if may_contradict => {
                let published = pair.presence.device().cloned();
                self.found_absent(key);
                if let Some(published) = published {
                    self.disk_was_disturbed(key, published, Drift::NotAttached);
                }
            }
            // Rule 4: the cloud cannot say where this disk is, but another sits at its device.
            Location::Changing if may_contradict && pair.device_taken => {
                pair.former_device = pair.presence.device().cloned().or(pair.former_device.take());
                pair.presence = Presence::Unknown;
            }
            _ => {}
        }
        // The stock programs may have begun a detach that the watch has yet to show.
        if self.world.policy.mode == Mode::Monitor
            && may_contradict
            && !agrees
            && let Some(pair) = self.world.actual.pair_mut(key)
        {
            pair.stale = true;
        }
    }

    /// Someone else removed or moved a disk that was in place.
    fn disk_was_disturbed(&mut self, key: &PairKey, former_device: Device, drift: Drift) {
        let Some(view) = View::new(&self.world, key) else { return };
        if view.mode() == Mode::Monitor || view.former_machine().is_some() {
            return;
        }
        let pods = view.wants.iter().filter(|_| view.is_in_use()).map(|want| want.pod.uid.clone());
        let (pods, leaving): (Vec<_>, _) = (pods.collect(), view.is_deleting());
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.former_device = Some(former_device);
        if !leaving {
            pair.restart_pods.extend(pods);
            pair.repair_due = drift == Drift::NotAttached;
            self.report_drift(key, drift);
        }
    }
}
