//! Fresh reads of single disks. Only these, and the outcome of an operation, change where Berth
//! believes a disk to be.

use std::collections::{BTreeMap, HashMap};

use super::Engine;
use crate::absence::{Absence, Span};
use crate::pair::{Binding, Presence};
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
        let (pair, Some(machine), Some(cloud)) = (view.pair, view.machine_to_ask(), view.cloud())
        else {
            return;
        };
        let due = match (plan_needs_it, pair.suspect) {
            _ if pair.binding.is_none() => {
                pair.locate_after.max(pair.reads_count_from(cloud.pacing()))
            }
            (true, _) => pair.locate_after.max(pair.changed_at) + self.holder_poll_delay(key),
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
            let askers = self.pairs_that_ask(machine, &disk);
            let location =
                askers.first().and_then(|key| self.believe(key, machine, reading, started));
            for key in askers {
                self.apply_location(&key, location.clone(), started);
                self.mark_around(&key);
            }
        }
    }

    pub(super) fn pairs_that_ask(&self, machine: &MachineId, disk: &DiskId) -> Vec<PairKey> {
        let views = (self.world.actual.pairs_of_disk(disk))
            .filter_map(|(key, _)| View::new(&self.world, key));
        let askers = views.filter(|view| view.machine_to_ask().as_ref() == Some(machine));
        askers.map(|view| view.key.clone()).collect()
    }

    /// Rule 6: a disk that is not found is on no machine, once that is confirmed.
    fn believe(
        &mut self,
        key: &PairKey,
        machine: &MachineId,
        reading: Reading<Location>,
        asked: Time,
    ) -> Option<Location> {
        let pair = self.world.actual.pair(key)?;
        let (cloud, disk) = (self.world.cloud_of(&pair.volume)?.clone(), Some(&pair.disk));
        let read = Span { asked, heard: self.world.now };
        match reading {
            Reading::Found(location) => {
                self.world.absences.found(cloud.as_ref(), machine, disk);
                Some(location)
            }
            Reading::Unknown(_) => None,
            Reading::NotFound => {
                match self.world.absences.not_found(cloud.as_ref(), machine, disk, read) {
                    Absence::Confirmed(_) => return Some(Location::Elsewhere(Vec::new())),
                    Absence::Unconfirmed => self.hasten_sweep(&cloud.driver()),
                    Absence::NeverFound => {}
                }
                None
            }
        }
    }

    fn apply_location(&mut self, key: &PairKey, location: Option<Location>, started: Time) {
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

        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        let age = pair.progress.work.map_or(Default::default(), |(_, since)| now.since(since));
        pair.locate_after = now + poll_interval(age);
        let (Some(location), false) = (location, overtaken) else {
            // The next verification raises the suspicion again.
            pair.suspect &= overtaken;
            return;
        };
        if pair.binding.is_none() {
            if let (Location::Elsewhere(holders), true) = (location, may_contradict) {
                self.take_machine_from_disk(key, holders);
            }
            return;
        }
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

    /// With its Node gone, only the disk tells which machine a stock VolumeAttachment is about.
    fn take_machine_from_disk(&mut self, key: &PairKey, mut holders: Vec<MachineId>) {
        let Some(view) = View::new(&self.world, key) else { return };
        holders.retain(|holder| {
            view.node_on(holder).is_none()
                && !view.siblings().any(|other| other.pair.machine() == Some(holder))
        });
        // Rule 8: the holder may be anybody's if the disk is shared, or was never attached here.
        let was_attached = view.attachment.is_some_and(|it| it.status.attached);
        let is_ours = was_attached && holders.len() == 1 && !view.pair.volume.multi_attach;
        match (holders.pop(), is_ours) {
            (None, _) => self.found_absent(key),
            (Some(machine), true) => {
                let node_id = view.stock_node_id();
                self.world.bind(key, Some(Binding { machine, node_id }));
                // Rule 1: the disk may have been moved, so the Node says nothing of this machine.
                if let Some(pair) = self.world.actual.pair_mut(key) {
                    pair.witness = None;
                }
            }
            (Some(_), false) => {}
        }
    }

    /// Someone else removed or moved a disk that was in place.
    fn disk_was_disturbed(&mut self, key: &PairKey, former_device: Device, drift: Drift) {
        let Some(view) = View::new(&self.world, key) else { return };
        if view.mode() == Mode::Monitor || view.former_machine().is_some() {
            return;
        }
        let leaving = view.is_deleting();
        let missing_since = view.pair.missing_since.unwrap_or(view.now());
        self.suspect_dead_mount(key, (drift == Drift::NotAttached).then_some(missing_since));
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        pair.former_device = Some(former_device);
        if !leaving {
            pair.repair_due = drift == Drift::NotAttached;
            self.report_drift(key, drift);
        }
    }
}
