//! Attaches and detaches: gathered into batches for each machine, and what their outcomes mean.

use std::collections::{BTreeMap, HashMap};

use super::Engine;
use crate::absence::{Absence, Span};
use crate::index::Index;
use crate::pair::{Pair, Presence, Setback};
use crate::plan::{Clearance, View};
use crate::time::{Backoff, Retry};
use crate::*;

/// A holder is polled, and a retry follows its release. This is only the last resort.
const HELD_ELSEWHERE_RETRY: std::time::Duration = std::time::Duration::from_secs(300);

/// About a minute's worth, for a forced detach that finds nothing.
const TRIES_BEFORE_GIVING_UP: u32 = 7;

/// Even after a long attempt: time to write down why it failed.
const LEAST_PAUSE: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Batches {
    /// Filled during one poll and sent at its end.
    gathering: BTreeMap<(MachineId, Option<DiskId>), (DriverName, Batch)>,
    in_flight: HashMap<MachineId, BTreeMap<DiskId, (PairKey, Time)>>,
    queued: Index<MachineId, PairKey>,
}

impl Batches {
    pub(super) fn has_room(&self, view: &View<'_>) -> bool {
        let (Some(machine), Some(cloud)) = (view.pair.machine(), view.cloud()) else {
            return false;
        };
        let Some(disks) = self.in_flight.get(machine) else { return true };
        let still_gathering = || self.gathering.contains_key(&(machine.clone(), None));
        !disks.contains_key(&view.pair.disk)
            && (cloud.pacing().batching == Batching::PerDisk || still_gathering())
    }

    pub(super) fn queue(&mut self, view: &View<'_>) {
        if let Some(machine) = view.pair.machine() {
            self.queued.insert(machine, view.key);
        }
    }

    fn join(&mut self, view: &View<'_>, direction: Direction) -> Option<&mut Batch> {
        let (machine, cloud, disk) = (view.pair.machine()?, view.cloud()?, &view.pair.disk);
        self.in_flight
            .entry(machine.clone())
            .or_default()
            .insert(disk.clone(), (view.key.clone(), view.now()));
        let alone = (cloud.pacing().batching == Batching::PerDisk).then(|| disk.clone());
        let (_, batch) = self.gathering.entry((machine.clone(), alone)).or_insert_with(|| {
            let (attach, detach, reserved) = Default::default();
            (
                cloud.driver(),
                Batch {
                    machine: machine.clone(),
                    attach,
                    detach,
                    reserved,
                    priority: Batch::RETRY_PRIORITY,
                },
            )
        });
        if !view.pair.setback.as_ref().is_some_and(|last| last.makes_a_retry(direction)) {
            // A detach is as urgent as the pods that wait for the disk elsewhere.
            let siblings = view.siblings_that_matter(view.is_shared());
            let waiting = siblings.flat_map(|other| other.wants).chain(view.wants);
            let priority = waiting.map(|want| want.priority).max().unwrap_or(0);
            batch.priority = priority.max(Batch::RETRY_PRIORITY + 1).max(batch.priority);
        }
        Some(batch)
    }
}

impl Engine {
    pub(super) fn start_attach(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        let (Some(csi), Some(batch)) =
            (&view.pair.volume.csi, self.batches.join(&view, Direction::Attach))
        else {
            return;
        };
        let claimed = |device: &Device| {
            view.is_shown_by_another(device)
                || view.neighbours().any(|other| other.pair.presence.device() == Some(device))
                || batch.attach.iter().any(|other| other.former_device.as_ref() == Some(device))
        };
        let reserved = self.world.reserved_devices(&key.node, &csi.driver);
        // Wherever a person had put the disk, it can come back only to its fixed device.
        let former_device = match view.fixed_device() {
            Some(fixed) => reserved.contains(&fixed).then_some(fixed),
            None => view.pair.former_device.clone(),
        };
        let former_device = former_device.filter(|device| !claimed(device));
        let (holders, take_from): (Vec<_>, _) = (view.siblings_that_matter(view.is_shared()))
            .filter(|other| view.may_take_from(other))
            .filter_map(|other| Some((other.key.clone(), other.pair.machine()?.clone())))
            .unzip();
        batch.reserved.extend(reserved);
        batch.attach.push(Attach {
            disk: view.pair.disk.clone(),
            named_disk: view.pair.named_disk.clone(),
            attributes: csi.attributes.clone(),
            read_only: csi.read_only,
            shared: view.is_shared(),
            former_device,
            take_from,
        });
        for holder in holders {
            if let Some(pair) = self.world.actual.pair_mut(&holder) {
                (pair.presence, pair.changed_at) = (Presence::Unknown, self.world.now);
            }
        }
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.operation = Some(Direction::Attach);
        }
    }

    pub(super) fn start_detach(&mut self, key: &PairKey, clearance: Clearance) {
        let Some(view) = View::new(&self.world, key) else { return };
        let Some(batch) = self.batches.join(&view, Direction::Detach) else { return };
        batch.detach.push(Detach {
            disk: view.pair.disk.clone(),
            force: clearance == Clearance::Forced(Force::Annotation),
            only_if_stopped: clearance == Clearance::Forced(Force::MachineStopped),
        });
        if let Some(pair) = self.world.actual.pair_mut(key) {
            pair.operation = Some(Direction::Detach);
        }
        self.update_twins(key, |twin| {
            if twin.may_hold() {
                twin.presence = Presence::Unknown;
            }
        });
    }

    fn update_twins(&mut self, key: &PairKey, update: impl Fn(&mut Pair)) {
        let Some(view) = View::new(&self.world, key) else { return };
        for twin in view.twins().map(|twin| twin.key.clone()).collect::<Vec<_>>() {
            self.world.actual.pair_mut(&twin).into_iter().for_each(&update);
            self.agenda.mark_pair(&twin);
        }
    }

    pub(super) fn send_batches(&mut self) {
        for (driver, batch) in std::mem::take(&mut self.batches.gathering).into_values() {
            self.actions.push(Action::Cloud(driver, CloudRequest::Apply(batch)));
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        machine: &MachineId,
        disk: &DiskId,
        outcome: ExplainedOutcome,
    ) {
        let Some(disks) = self.batches.in_flight.get_mut(machine) else { return };
        let Some((key, started)) = disks.remove(disk) else { return };
        if disks.is_empty() {
            self.batches.in_flight.remove(machine);
        }
        for waiting in self.batches.queued.take(machine) {
            self.agenda.mark_pair(&waiting);
        }
        self.retry_ended(&key, matches!(outcome.outcome, Outcome::Attached(_)));
        self.apply_outcome(&key, machine, outcome, started);
        let now = self.world.now;
        self.update_twins(&key, |twin| twin.changed_at = now);
        self.mark_around(&key);
    }

    fn apply_outcome(
        &mut self,
        key: &PairKey,
        machine: &MachineId,
        ExplainedOutcome { outcome, message }: ExplainedOutcome,
        started: Time,
    ) {
        let now = self.world.now;
        let Some(cloud) =
            self.world.actual.pair(key).and_then(|pair| self.world.cloud_of(&pair.volume)).cloned()
        else {
            return;
        };
        let believed = matches!(outcome, Outcome::MachineGone | Outcome::VolumeGone)
            && self.detach_finds_nothing_left(key, cloud.as_ref(), machine, started);
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        let Some(direction) = pair.operation.take() else { return };
        pair.changed_at = now;
        // A refusal shows that the disk is not here, unless an earlier attach may yet land.
        let shown_absent = matches!(outcome, Outcome::HeldElsewhere(_) | Outcome::NodeFull);
        if shown_absent && direction == Direction::Attach && started >= pair.attach_may_land_until {
            pair.presence = Presence::Absent;
        }

        let mut earliest = now + LEAST_PAUSE;
        let cause = match (outcome, direction) {
            (Outcome::Attached(device), Direction::Attach) => {
                self.world.absences.found(cloud.as_ref(), machine, None);
                self.world.absences.found(cloud.as_ref(), machine, Some(&pair.disk));
                return self.found_at(key, device);
            }
            (Outcome::Detached, Direction::Detach) => {
                self.update_twins(key, |twin| twin.presence = Presence::Absent);
                return self.found_absent(key);
            }
            (Outcome::MachineGone | Outcome::VolumeGone, Direction::Detach) if believed => {
                return self.found_absent(key);
            }
            (Outcome::MachineGone, _) => Wait::MachineGone,
            (Outcome::VolumeGone, _) => Wait::VolumeGone,
            (Outcome::HeldElsewhere(holders), _) => {
                earliest = now + HELD_ELSEWHERE_RETRY;
                Wait::HeldElsewhere(holders)
            }
            (Outcome::NodeFull, _) => Wait::NodeFull,
            (Outcome::NotStopped, _) => {
                self.world.power.forget(machine);
                Wait::StillMounted(Holder::Running)
            }
            (Outcome::Throttled { retry_after }, _) => {
                earliest =
                    now + retry_after.unwrap_or_default().clamp(LEAST_PAUSE, HELD_ELSEWHERE_RETRY);
                Wait::Throttled
            }
            (Outcome::Refused(failure), _) => Wait::Refused(failure),
            (Outcome::Unknown(failure), _) => Wait::OutcomeUnknown(failure),
            (Outcome::Attached(_) | Outcome::Detached, _) => {
                Wait::OutcomeUnknown(Failure::new("the provider answered another question"))
            }
        };

        if let Wait::OutcomeUnknown(_) = cause {
            pair.presence = Presence::Unknown;
            *match direction {
                Direction::Attach => &mut pair.attach_may_land_until,
                Direction::Detach => &mut pair.detach_may_land_until,
            } = now + cloud.pacing().settling_time;
        }
        let earlier = pair.setback.take().filter(|setback| setback.direction == direction);
        let was_tried = match cause {
            Wait::Throttled => earlier.as_ref().is_some_and(|it| it.was_tried),
            Wait::HeldElsewhere(_) | Wait::StillMounted(_) => false,
            _ => true,
        };
        let mut retry = earlier.map_or_else(Retry::default, |setback| setback.retry);
        // Counted from the start, so that following a slow operation is resumed without a gap.
        retry.fail(
            match (&cause, cloud.pacing().batching) {
                (Wait::NodeFull, _) => Backoff::NODE_FULL,
                (Wait::Refused(_), Batching::PerMachine) => Backoff::MACHINE_UPDATE,
                _ => Backoff::CLOUD,
            },
            started,
            &mut self.jitter,
        );
        retry.at = retry.at.max(earliest);
        let account_in_doubt = !believed && matches!(cause, Wait::MachineGone | Wait::VolumeGone);
        pair.setback = Some(Box::new(Setback { direction, cause, message, retry, was_tried }));

        let (volume, node) = (pair.volume.clone(), key.node.clone());
        self.measure(Measurement::Operation {
            volume,
            node,
            direction,
            succeeded: false,
            took: now.since(started),
        });
        if account_in_doubt && direction == Direction::Detach {
            self.hasten_sweep(&cloud.driver());
        }
    }

    /// Rule 6, for a detach that found no machine or no disk. A person's word also settles it.
    fn detach_finds_nothing_left(
        &mut self,
        key: &PairKey,
        cloud: &dyn Dialect,
        machine: &MachineId,
        asked: Time,
    ) -> bool {
        let view = View::new(&self.world, key);
        let Some(view) = view.filter(|it| it.pair.operation == Some(Direction::Detach)) else {
            return false;
        };
        let failures = view.pair.setback.as_ref().map_or(0, |last| last.retry.failures());
        let forced = view.is_forced_by_hand() && failures >= TRIES_BEFORE_GIVING_UP;
        let disk = view.pair.disk.clone();
        let read = Span { asked, heard: self.world.now };
        let absence = self.world.absences.not_found(cloud, machine, Some(&disk), read);
        let is_gone = self.world.absences.is_gone(&cloud.driver(), machine)
            && self.world.power.stopped(machine, read.heard).is_ok();
        forced || is_gone || matches!(absence, Absence::Confirmed(_))
    }

    /// The cloud shows the disk at this device, so whoever else claims that device is in doubt.
    pub(super) fn found_at(&mut self, key: &PairKey, device: Device) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key) else { return };
        let rivals = view.neighbours().filter(|other| {
            let claims = other.shown().as_ref() == Some(&device)
                || other.pair.presence.device() == Some(&device);
            claims
                && other.pair.disk != view.pair.disk
                && other.pair.machine() == view.pair.machine()
        });
        for rival in rivals.map(|other| other.key.clone()).collect::<Vec<_>>() {
            if let Some(other) = self.world.actual.pair_mut(&rival) {
                other.suspect |= other.presence.device().is_some();
            }
            self.agenda.mark_pair(&rival);
        }
        // An alias that was refused need wait no longer for a holder or a slot.
        self.update_twins(key, |twin| {
            if let Some(last) = &mut twin.setback
                && matches!(last.cause, Wait::HeldElsewhere(_) | Wait::NodeFull)
            {
                last.retry.at = now;
            }
        });
        if let Some(pair) = self.world.actual.pair_mut(key) {
            let was_present = pair.presence.device().is_some();
            pair.presence = Presence::Present(device);
            if now < pair.attach_may_land_until && !was_present {
                pair.settles_at = Some(pair.attach_may_land_until.unix_seconds() + 1);
            }
            (pair.repair_due, pair.device_taken, pair.missing_since) = (false, false, None);
            pair.setback.take_if(|setback| setback.direction == Direction::Attach);
        }
    }

    /// The disk is off its machine, which ends the waits for the disk and for a slot.
    pub(super) fn found_absent(&mut self, key: &PairKey) {
        let now = self.world.now;
        let actual = &mut self.world.actual;
        let Some(pair) = actual.pair_mut(key) else { return };
        let was_there = std::mem::replace(&mut pair.presence, Presence::Absent) != Presence::Absent;
        pair.setback.take_if(|setback| setback.direction == Direction::Detach);
        let disk = pair.disk.clone();
        let taken_by_force =
            was_there && pair.progress.forced.is_some_and(|it| it != Force::MachineStopped);
        let waits_for = |wanted: fn(&Wait) -> bool| {
            move |(other, pair): &(&PairKey, &Pair)| {
                was_there
                    && *other != key
                    && pair.setback.as_ref().is_some_and(|setback| wanted(&setback.cause))
            }
        };
        let for_slot =
            actual.pairs_on_node(&key.node).filter(waits_for(|cause| *cause == Wait::NodeFull));
        let for_disk = actual
            .pairs_of_disk(&disk)
            .filter(waits_for(|cause| matches!(cause, Wait::HeldElsewhere(_))));
        for waiting in for_slot.chain(for_disk).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            if let Some(setback) = actual.pair_mut(&waiting).and_then(|pair| pair.setback.as_mut())
            {
                setback.retry.at = now;
            }
            self.agenda.mark_pair(&waiting);
        }
        // A pod that comes back to the node would be given what is left of the mount.
        if taken_by_force {
            self.suspect_dead_mount(key, None);
        }
    }
}
