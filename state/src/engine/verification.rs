//! `VerifyVolumesAreAttached`: asks a cloud about many machines at once. A disagreement only makes
//! a pair suspect; a fresh read of that disk decides.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::power_reads::found_in;
use super::{Engine, Item};
use crate::absence::Span;
use crate::pair::{Presence, Told};
use crate::plan::View;
use crate::*;

const BETWEEN_TRIGGERED: Duration = Duration::from_secs(1);
const BETWEEN_HASTENED_SWEEPS: Duration = Duration::from_secs(10);
const SWEEPS_OFTEN_ENOUGH: Duration = Duration::from_secs(30);
/// Beyond the read lag: time for a watch to show the VolumeAttachment of a disk just attached.
const DANGLING_GRACE: Duration = Duration::from_secs(25);
/// Where no machine at all is found, the account is probably wrong. A few reads can tell.
const MISSING_MACHINES_TO_PROBE: usize = 8;

#[derive(Default)]
pub(super) struct Verifier {
    sweep_started: Option<Time>,
    sweeping: bool,
    hastened: bool,
    found_nothing: bool,
    triggered: BTreeSet<MachineId>,
    triggered_started: Time,
    triggered_in_flight: bool,
    pub last_good: Option<Time>,
    pub unverified_machines: usize,
    pub dangling: HashMap<MachineId, BTreeMap<DiskId, Sighting>>,
}

/// A PersistentVolume's disk on a machine where nothing records it.
pub(super) struct Sighting {
    since: Time,
    pub confirmed: bool,
    told: Told,
}

impl Engine {
    pub(super) fn trigger_verification(&mut self, driver: &DriverName, machine: MachineId) {
        let enabled = self.world.policy.sync_period.is_some()
            && self.standing.is_leading()
            && self.world.verifies(driver);
        if let Some(verifier) = self.verifiers.get_mut(driver).filter(|_| enabled) {
            verifier.triggered.insert(machine);
            self.agenda.mark(Item::Verification(driver.clone()));
        }
    }

    /// Looks for any machine of the cluster soon, to learn whether "not found" can be believed.
    pub(super) fn hasten_sweep(&mut self, driver: &DriverName) {
        // With the wrong account, the periodic sweeps are enough.
        let periodic = self.world.policy.sync_period.is_some_and(|it| it <= SWEEPS_OFTEN_ENOUGH)
            && self.world.verifies(driver);
        let verifier = self.verifiers.get_mut(driver);
        if let Some(verifier) = verifier.filter(|it| !(it.found_nothing && periodic)) {
            verifier.hastened = true;
            self.agenda.mark(Item::Verification(driver.clone()));
        }
    }

    pub(super) fn verify(&mut self, driver: &DriverName) {
        let now = self.world.now;
        let world = &mut self.world;
        let Some(verifier) = self.verifiers.get_mut(driver) else { return };
        let mut ask = |scope, machines| {
            self.actions
                .push(Action::Cloud(driver.clone(), CloudRequest::Verify { scope, machines }))
        };
        let item = || Item::Verification(driver.clone());

        let periodic = world.policy.sync_period.filter(|_| world.verifies(driver));
        let period =
            periodic.into_iter().chain(verifier.hastened.then_some(BETWEEN_HASTENED_SWEEPS)).min();
        if let Some(period) = period.filter(|_| !verifier.sweeping) {
            let due = verifier.sweep_started.map_or(now, |started| started + period);
            if now < due {
                self.agenda.mark_at(item(), due);
            } else {
                (verifier.sweeping, verifier.hastened, verifier.sweep_started) =
                    (true, false, Some(now));
                let machines = world.machines(driver);
                world.absences.keep_only(driver, &machines);
                ask(Scope::Sweep, machines);
            }
        }
        if !verifier.triggered.is_empty() && !verifier.triggered_in_flight {
            let due = verifier.triggered_started + BETWEEN_TRIGGERED;
            if now < due {
                self.agenda.mark_at(item(), due);
            } else {
                (verifier.triggered_in_flight, verifier.triggered_started) = (true, now);
                ask(
                    Scope::Triggered,
                    std::mem::take(&mut verifier.triggered).into_iter().collect(),
                );
            }
        }
    }

    pub(super) fn on_verified(
        &mut self,
        driver: &DriverName,
        scope: Scope,
        machines: Vec<(MachineId, Reading<Vec<Slot>>)>,
    ) {
        let now = self.world.now;
        let Some(cloud) = self.world.clouds.get(driver).cloned() else { return };
        let Some(started) = self.close_verification(driver, scope, &machines) else { return };
        let found = found_in(&machines);
        self.found_machines(cloud.as_ref(), &found, Span { asked: started, heard: now });
        let accounts: BTreeSet<_> = found.iter().map(|it| cloud.account(it)).collect();
        let mut probes = 0..MISSING_MACHINES_TO_PROBE;
        for (machine, reading) in machines {
            let mut pairs = self.world.actual.pairs_on_machine(&machine);
            let has_disks = pairs.any(|(_, pair)| pair.may_hold());
            drop(pairs);
            let slots = match reading {
                Reading::Found(slots) => slots,
                // This only raises a suspicion. A read of each disk decides.
                Reading::NotFound
                    if accounts.contains(cloud.account(&machine))
                        || (has_disks && probes.next().is_some()) =>
                {
                    Vec::new()
                }
                // Rule 6.
                Reading::NotFound | Reading::Unknown(_) => continue,
            };
            self.compare(&machine, &slots, started);
            if self.world.verifies(driver)
                && self.standing.is_leading()
                && self.world.sees_cluster().is_ok()
            {
                self.look_for_dangling(cloud.as_ref(), &machine, &slots, started);
            }
        }
        self.agenda.mark(Item::Verification(driver.clone()));
    }

    /// Says when the verification started.
    fn close_verification(
        &mut self,
        driver: &DriverName,
        scope: Scope,
        machines: &[(MachineId, Reading<Vec<Slot>>)],
    ) -> Option<Time> {
        let now = self.world.now;
        let verifier = self.verifiers.get_mut(driver)?;
        if scope == Scope::Triggered {
            verifier.triggered_in_flight = false;
            return Some(verifier.triggered_started);
        }
        let started = verifier.sweep_started?;
        let mut failures = machines.iter().filter_map(|(_, reading)| match reading {
            Reading::Unknown(failure) => Some(failure.clone()),
            _ => None,
        });
        verifier.sweeping = false;
        verifier.unverified_machines = failures.clone().count();
        let mut failure = failures.next();
        verifier.found_nothing =
            !machines.is_empty() && machines.iter().all(|(_, it)| *it == Reading::NotFound);
        if verifier.found_nothing {
            verifier.unverified_machines = machines.len();
            failure = Some(Failure::new(
                "the cloud finds none of this cluster's machines; check the account and region",
            ));
        }
        if failure.is_none() {
            verifier.last_good = Some(started);
        }
        let actual = &self.world.actual;
        verifier
            .dangling
            .retain(|machine, _| actual.nodes_by_machine.get(machine).next().is_some());
        self.repairs
            .retain(|_, times| times.last().is_some_and(|last| now < *last + REPAIR_WINDOW));
        self.measure(Measurement::Sweep {
            driver: driver.clone(),
            failure,
            took: now.since(started),
        });
        Some(started)
    }

    fn compare(&mut self, machine: &MachineId, slots: &[Slot], started: Time) {
        let mut findings = Vec::new();
        for (key, pair) in self.world.actual.pairs_on_machine(machine) {
            let slot = slots.iter().find(|slot| slot.disk == pair.disk);
            // Rule 7: an operation overtook this read.
            let overtaken = pair.operation.is_some() || started < pair.changed_at;
            let disagrees = match (&pair.presence, slot) {
                (Presence::Unknown, _) => true,
                (Presence::Absent, slot) => slot.is_some_and(|slot| slot.settled),
                (Presence::Present(device) | Presence::Reported(device), slot) => {
                    slot.is_none_or(|slot| slot.device != *device)
                }
            };
            let at_rest = !disagrees
                && pair.missing_since.is_none()
                && matches!(pair.presence, Presence::Present(_));
            if overtaken || at_rest {
                continue;
            }
            let Some(view) = View::new(&self.world, key).filter(View::is_verified) else {
                continue;
            };
            let shown = view.shown();
            let taken = slots
                .iter()
                .any(|slot| slot.disk != pair.disk && Some(&slot.device) == shown.as_ref());
            let confirmed =
                slot.filter(|slot| slot.settled && !disagrees).map(|slot| slot.device.clone());
            findings.push((key.clone(), disagrees, taken, confirmed, slot.is_none()));
        }
        for (key, disagrees, taken, confirmed, missing) in findings {
            let Some(pair) = self.world.actual.pair_mut(&key) else { continue };
            pair.missing_since = missing.then(|| pair.missing_since.unwrap_or(started));
            (pair.suspect, pair.device_taken) = (pair.suspect || disagrees, taken);
            if let Some(device) = confirmed {
                pair.presence = Presence::Present(device);
            }
            if disagrees || taken || pair.progress.work.is_some() {
                self.agenda.mark_pair(&key);
            }
        }
    }

    fn look_for_dangling(
        &mut self,
        cloud: &dyn Dialect,
        machine: &MachineId,
        slots: &[Slot],
        started: Time,
    ) {
        let (world, driver) = (&self.world, cloud.driver());
        let Some(verifier) = self.verifiers.get_mut(&driver) else { return };
        let mut earlier = verifier.dangling.remove(machine).unwrap_or_default();
        let Some(node) = world.actual.nodes_by_machine.get(machine).next() else { return };
        // Rule 6: a VolumeAttachment whose volume cannot be told may be the record of any disk.
        if world.actual.attachments_by_node.get(node).any(|it| world.actual.strays.contains(it)) {
            return;
        }
        for disk in slots.iter().filter(|slot| slot.settled).map(|slot| &slot.disk) {
            let recorded = world.actual.pairs_of_disk(disk).any(|(key, pair)| {
                // In `controller` mode, Berth is about to make the record again.
                let recording = world.policy.mode == Mode::Controller && pair.may_hold();
                (pair.attachment_uid.is_some() || recording)
                    && (key.node == *node || pair.machine() == Some(machine))
            });
            let Some(pv) = world.desired.pvs_by_disk.get(disk).next().filter(|_| !recorded) else {
                continue;
            };
            let mut sighting = earlier.remove(disk).unwrap_or(Sighting {
                since: world.now,
                confirmed: false,
                told: Told::default(),
            });
            sighting.confirmed |=
                started >= sighting.since + cloud.pacing().read_lag + DANGLING_GRACE;
            if sighting.confirmed
                && sighting.told.due("dangling", world.now).0
                && let Some(uid) = world.desired.pvs.uid(pv)
            {
                let drift = Drift::Dangling { holder: machine.clone() };
                let note = Note::Disagreement { volume: pv.to_string(), drift: drift.clone() };
                let wants =
                    world.actual.pairs_of_disk(disk).flat_map(|(key, _)| world.desired.wants(key));
                let subjects = wants
                    .map(|want| Subject::Pod(want.pod.clone()))
                    .chain([Subject::Pv(pv.clone(), uid.clone())]);
                self.actions.extend(
                    subjects.map(|subject| Action::Notify(Notice { subject, note: note.clone() })),
                );
                self.actions.push(Action::Measure(Measurement::Disagreement {
                    driver: driver.clone(),
                    node: node.clone(),
                    disk: disk.clone(),
                    drift,
                }));
            }
            verifier.dangling.entry(machine.clone()).or_default().insert(disk.clone(), sighting);
        }
    }
}
