//! What the answers to reads of the cloud mean. A verification only makes a pair suspect, and a
//! fresh read of that disk decides.

use std::collections::BTreeSet;

use super::findings::{found_absent, found_at, keys, suspect_dead_mount};
use super::{Engine, Item};
use crate::clock::poll_interval;
use crate::clouds::Cloud;
use crate::machine::{Absence, Binding, Span, accounts_in, finds_nothing, found_in};
use crate::model::{
    Attachment, Device, DiskId, Drift, DriverName, Location, MachineId, PairKey, Power, Reading,
    Scope, Slot, Time,
};
use crate::pair::{DiskState, ReadAge};
use crate::plan::View;
use crate::verify::{Finding, compare_listing, compare_location};
use crate::world::World;

/// Where no machine at all is found, the account is probably wrong. A few reads can tell.
const MISSING_MACHINES_TO_PROBE: usize = 8;

/// The disks of one machine, from a verification that began at `started`.
#[derive(Clone)]
pub(super) struct Listing {
    cloud: Cloud,
    machine: MachineId,
    slots: Vec<Slot>,
    started: Time,
}

impl Engine {
    pub(super) fn on_power_read(
        &mut self,
        driver: &DriverName,
        readings: &[(MachineId, Reading<Power>)],
    ) {
        let Some(cloud) = self.world.clouds.get(driver).cloned() else { return };
        let asked = self.power_polls.on_read(&mut self.queue, driver, readings);
        let read = Span { asked, answered: self.world.now };
        self.found_machines(&cloud, readings, read);
        if self.world.power.on_read(&cloud, &mut self.world.absences, readings, read) {
            self.verifications.hasten_sweep(&self.world, &mut self.queue, driver);
        }
    }

    pub(super) fn on_verified(
        &mut self,
        driver: &DriverName,
        scope: Scope,
        readings: Vec<(MachineId, Reading<Vec<Slot>>)>,
    ) {
        let started = self.verifications.on_ended(driver, scope, finds_nothing(&readings));
        let Some((cloud, started)) = self.world.clouds.get(driver).cloned().zip(started) else {
            return;
        };
        self.queue.add(Item::Verification(driver.clone()));
        if scope == Scope::Sweep {
            self.world.limits.repairs.forget_old(self.world.now);
            self.reporter.on_sweep(&self.world, driver, &readings, started);
        }
        self.found_machines(&cloud, &readings, Span { asked: started, answered: self.world.now });
        let accounts: BTreeSet<_> =
            accounts_in(&cloud, &readings).into_iter().map(str::to_owned).collect();
        let mut probes = 0..MISSING_MACHINES_TO_PROBE;
        for (machine, reading) in readings {
            let has_disks =
                || self.world.pairs.on_machine(&machine).any(|(_, pair)| pair.may_hold());
            let slots = match reading {
                Reading::Found(slots) => slots,
                Reading::NotFound
                    if accounts.contains(cloud.account(&machine))
                        || (has_disks() && probes.next().is_some()) =>
                {
                    Vec::new()
                }
                // Rule 6.
                Reading::NotFound | Reading::Unknown(_) => continue,
            };
            self.listings.push_back(Listing { cloud: cloud.clone(), machine, slots, started });
        }
    }

    /// Returns how many it compared. One that waits is like an answer that came later, which rule 7
    /// judges by when it was asked for.
    pub(super) fn compare_listings(&mut self, most: usize) -> usize {
        for count in 0..most {
            let Some(Listing { cloud, machine, slots, started }) = self.listings.pop_front() else {
                return count;
            };
            self.compare_machine(&cloud, &machine, &slots, started);
            if self.world.verifies(&cloud.driver)
                && self.leadership.is_leading()
                && self.world.sees_cluster()
            {
                self.reporter.on_listing(&self.world, &cloud, &machine, &slots, started);
            }
        }
        most
    }

    fn compare_machine(
        &mut self,
        cloud: &Cloud,
        machine: &MachineId,
        slots: &[Slot],
        started: Time,
    ) {
        let world = &mut self.world;
        let findings: Vec<_> = (world.pairs.on_machine(machine))
            .filter_map(|(key, pair)| {
                let finding = compare_listing(pair.disk(), pair.cloud.device(), slots);
                // Nearly every pair is at rest, and then nothing else is looked up.
                let is_at_rest = matches!(pair.cloud.disk(), DiskState::Confirmed(_))
                    && !matches!(finding, Finding::Differs(_))
                    && pair.check.missing_since().is_none();
                let is_news = !is_at_rest
                    && pair.cloud.age_of_read(started, cloud.pacing) != ReadAge::Overtaken;
                let view =
                    is_news.then(|| View::of(world, (key, pair))).filter(View::is_verified)?;
                let published = view.published_device();
                let is_taken = slots
                    .iter()
                    .any(|it| it.disk != *pair.disk() && Some(&it.device) == published.as_ref());
                Some((key.clone(), finding, is_taken))
            })
            .collect();
        for (key, finding, is_taken) in findings {
            if world.pairs.update(&key, |pair| pair.on_listing(finding, is_taken, started)) {
                self.queue.add(Item::Pair(key));
            }
        }
    }

    /// A disk that was not found before these machines were is read once more.
    fn found_machines<T>(
        &mut self,
        cloud: &Cloud,
        readings: &[(MachineId, Reading<T>)],
        read: Span,
    ) {
        for (machine, disk) in self.world.absences.found_machines(cloud, found_in(readings), read) {
            let askers = pairs_that_ask(&self.world, &machine, &disk);
            self.world.pairs.update_all(&askers, |pair| pair.on_account_found());
            self.queue.add_pairs(&askers);
        }
    }

    pub(super) fn on_located(
        &mut self,
        machine: &MachineId,
        readings: Vec<(DiskId, Reading<Location>)>,
    ) {
        for (disk, reading) in readings {
            let Some(started) = self.world.calls.end_read(machine, &disk) else { continue };
            let askers = pairs_that_ask(&self.world, machine, &disk);
            let location =
                askers.first().and_then(|key| self.believe(key, machine, reading, started));
            for key in askers {
                self.apply_location(&key, location.as_ref(), started);
                self.queue.add_for_pair(&self.world, &key);
            }
        }
    }

    /// Rule 6: a disk that is not found is on no machine, once that is confirmed.
    fn believe(
        &mut self,
        key: &PairKey,
        machine: &MachineId,
        reading: Reading<Location>,
        asked: Time,
    ) -> Option<Location> {
        let world = &mut self.world;
        let pair = world.pairs.get(key)?;
        let (cloud, disk) = (world.clouds.of(pair.volume())?, Some(pair.disk()));
        match reading {
            Reading::Found(location) => {
                world.absences.found(cloud, machine, disk);
                Some(location)
            }
            Reading::Unknown(_) => None,
            Reading::NotFound => match world.absences.not_found(
                cloud,
                machine,
                disk,
                Span { asked, answered: world.now },
            ) {
                Absence::Confirmed(_) => Some(Location::Elsewhere(Vec::new())),
                Absence::Unconfirmed => {
                    self.verifications.hasten_sweep(world, &mut self.queue, &cloud.driver);
                    None
                }
                Absence::NeverFound => None,
            },
        }
    }

    fn apply_location(
        &mut self,
        key: &PairKey,
        location: Option<&Location>,
        started: Time,
    ) -> Option<()> {
        let Self { world, queue, .. } = self;
        let (view, now) = (View::new(world, key).filter(View::is_verified)?, world.now);
        let (age, is_bound) = (age_of_read(&view, started)?, view.pair.binding().is_some());
        let (expected, knows_machine) = (view.pair.cloud.device().cloned(), view.knows_machine());
        let is_only_monitored = view.is_only_monitored();
        let next_read = now + poll_interval(now.since(view.pair.work.since().unwrap_or(now)));
        world.pairs.update(key, |pair| pair.on_location(location, age, next_read, now));
        let location = location.filter(|_| age != ReadAge::Overtaken)?;
        let finding = compare_location(expected.as_ref(), location);
        let agrees = expected.is_some() && matches!(finding, Finding::Attached(_));
        if age != ReadAge::Current && !agrees {
            return None;
        }
        match location {
            _ if !knows_machine => return self.on_listed_again(key, location),
            Location::Elsewhere(holders) if !is_bound => {
                return self.take_machine_from_disk(key, holders);
            }
            _ if !is_bound => return None,
            Location::Here(device) => found_at(world, queue, key, device.clone()),
            Location::Elsewhere(_) => found_absent(world, queue, key),
            Location::Changing => {}
        }
        if is_only_monitored && !agrees {
            // The stock programs may have begun a detach that the watch has yet to show.
            world.pairs.update(key, |pair| pair.write.require_read());
        } else if let Finding::Differs(drift) = finding {
            self.on_displaced(key, expected?, drift);
        }
        Some(())
    }

    /// CSI drivers do list wrongly. So a list only has the volume published again, which does no harm.
    fn on_listed_again(&mut self, key: &PairKey, location: &Location) -> Option<()> {
        let view = View::new(&self.world, key).filter(|it| {
            it.attachment.is_some_and(Attachment::is_finished)
                && it.pair.cloud.device().is_some()
                && !it.pair.repair.is_held()
        })?;
        if matches!(location, Location::Elsewhere(_)) {
            self.reporter.on_drift(&view, Drift::NotAttached);
            self.world.pairs.update(key, |pair| pair.repair.hold());
        }
        Some(())
    }

    /// With its Node gone, only the disk tells which machine a stock VolumeAttachment is about.
    fn take_machine_from_disk(&mut self, key: &PairKey, holders: &[MachineId]) -> Option<()> {
        let world = &mut self.world;
        let view = View::new(world, key)?;
        let is_known = |it: &MachineId| {
            world.node_on(it).is_some()
                || view.same_disk().any(|other| other.pair.machine() == Some(it))
        };
        // Rule 8: the holder may be anybody's if the disk is shared, or was never attached here.
        let may_be_ours = view.attachment?.status.attached && !view.pair.volume().multi_attach;
        match holders.iter().filter(|it| !is_known(it)).collect::<Vec<_>>()[..] {
            [] => found_absent(world, &mut self.queue, key),
            [machine] if may_be_ours => {
                let binding = Binding { machine: machine.clone(), node_id: view.stock_node_id() };
                world.pairs.bind(key, Some(binding), &world.clouds);
                // Rule 1: the disk may have been moved, so the Node says nothing of this machine.
                world.pairs.update(key, |pair| pair.mount.set_reporter(None));
            }
            _ => {}
        }
        Some(())
    }

    /// Someone else has removed or moved a disk that was in place.
    fn on_displaced(&mut self, key: &PairKey, from: Device, drift: Drift) -> Option<()> {
        let view = View::new(&self.world, key).filter(|it| it.former_machine().is_none())?;
        let (is_missing, is_leaving) = (drift == Drift::NotAttached, view.is_deleting());
        let missing_since =
            is_missing.then(|| view.pair.check.missing_since().unwrap_or(self.world.now));
        if !is_leaving {
            self.reporter.on_drift(&view, drift);
        }
        suspect_dead_mount(&mut self.world, &mut self.queue, key, missing_since);
        self.world.pairs.update(key, |pair| {
            pair.repair.on_displaced(from);
            if is_missing && !is_leaving {
                pair.repair.hold();
            }
        });
        Some(())
    }
}

/// Rule 7. A read also tells nothing while another pair decides about the same attachment.
fn age_of_read(view: &View<'_>, started: Time) -> Option<ReadAge> {
    let other_decides = view.same_disk_and_machine().any(|other| {
        other.pair.cloud.call().is_some()
            || view.before(other.pair.cloud.late_detach_until())
            || (other.attachment.is_some() && other.pair.may_hold() && !view.pair.may_hold())
    });
    Some(if other_decides {
        ReadAge::Overtaken
    } else {
        view.pair.cloud.age_of_read(started, view.cloud()?.pacing)
    })
}

fn pairs_that_ask(world: &World, machine: &MachineId, disk: &DiskId) -> Vec<PairKey> {
    let views = world.pairs.of_disk(disk).map(|found| View::of(world, found));
    keys(views.filter(|view| view.machine_to_ask().as_ref() == Some(machine)))
}
