//! Whether Berth has had the chance to put something right. Faults can keep it from that for any
//! length of time, so this goes by what it was told and not by the clock alone.

use std::collections::BTreeMap;

use berth_state::{
    Action, CloudRequest, Dialect, DiskId, Event, Input, MachineId, Measurement, NodeName, Outcome,
    Reading, Reply, Role, Scope, Time, Volume,
};

use super::Place;
use super::facts::STALEST;
use crate::World;
use crate::cloud::disk_of;
use crate::time::{Timeline, earlier_by};

#[derive(Default)]
pub(super) struct Obstacles {
    leading: bool,
    /// Whether Berth leads and holds the driver's lease.
    acting: Timeline<bool>,
    sweep_asked: Time,
    triggered_asked: Time,
    /// When each successful read of a machine's disks was asked for and answered.
    verified: BTreeMap<MachineId, Vec<(Time, Time)>>,
    /// When each attach or detach that has no outcome yet was asked for.
    calls: BTreeMap<Place, Time>,
    /// When a read or write about the disk failed, or an operation on it made reads useless.
    by_disk: BTreeMap<DiskId, Vec<(Time, Time)>>,
}

impl Obstacles {
    pub(super) fn saw_restart(&mut self, now: Time) {
        self.leading = false;
        self.acting.set(now, false);
        self.calls.clear();
    }

    pub(super) fn call_asked_at(&self, machine: &MachineId, disk: &DiskId) -> Option<Time> {
        self.calls.get(&(machine.clone(), disk.clone())).copied()
    }

    fn add(&mut self, disk: &DiskId, from: Time, to: Time) {
        self.by_disk.entry(disk.clone()).or_default().push((from, to));
    }
}

impl World {
    pub(super) fn note_obstacles_in_action(&mut self, action: &Action) {
        let (now, obstacles) = (self.clock.now(), &mut self.checker.obstacles);
        match action {
            Action::Cloud(_, CloudRequest::Verify { scope, .. }) => match scope {
                Scope::Sweep => obstacles.sweep_asked = now,
                Scope::Triggered => obstacles.triggered_asked = now,
            },
            Action::Cloud(_, CloudRequest::Apply(batch)) => {
                let places = batch.disks().map(|disk| (batch.machine.clone(), disk.clone()));
                obstacles.calls.extend(places.map(|place| (place, now)));
            }
            Action::Measure(Measurement::RoleChanged(role)) => {
                obstacles.leading = *role == Role::Leading;
                obstacles.acting.set(now, obstacles.leading && self.process.holds_driver_lease);
            }
            _ => {}
        }
    }

    pub(super) fn note_obstacles_in_input(&mut self, input: &Input) {
        let (now, obstacles) = (self.clock.now(), &mut self.checker.obstacles);
        let pacing = self.cloud.flavor.pacing();
        match input {
            Input::Event(Event::DriverLease { held, .. }) => {
                obstacles.acting.set(now, obstacles.leading && *held);
            }
            Input::Event(Event::Verified { scope, machines, .. }) => {
                let asked = match scope {
                    Scope::Sweep => obstacles.sweep_asked,
                    Scope::Triggered => obstacles.triggered_asked,
                };
                for (machine, _) in machines.iter().filter(|it| matches!(it.1, Reading::Found(_))) {
                    obstacles.verified.entry(machine.clone()).or_default().push((asked, now));
                }
            }
            Input::Event(Event::Located { disks, .. }) => {
                for (disk, _) in disks.iter().filter(|it| !matches!(it.1, Reading::Found(_))) {
                    obstacles.add(disk, now, now);
                }
            }
            Input::Event(Event::AttachmentReply(name, Reply::Failed(_) | Reply::Conflict)) => {
                let attachment = self.api.attachments.get(name);
                if let Some(disk) =
                    attachment.and_then(|it| disk_of(self.api.volume_behind(&it.source)))
                {
                    obstacles.add(&disk, now, now);
                }
            }
            Input::Outcome { machine, disk, outcome } => {
                let asked = obstacles.calls.remove(&(machine.clone(), disk.clone()));
                let unknown = matches!(outcome.outcome, Outcome::Unknown(_));
                let ends = if unknown { now + pacing.settling_time } else { now };
                obstacles.add(disk, asked.unwrap_or(now), ends + pacing.read_lag);
            }
            _ => {}
        }
    }

    /// Whether a verification has shown Berth what changed on the machine at that time, and Berth
    /// could then correct the volume's VolumeAttachment.
    pub(super) fn could_correct(
        &self,
        machine: &MachineId,
        volume: &Volume,
        changed: Time,
    ) -> bool {
        let (node, shows_from) = (&self.kubelets[machine].node, changed + self.read_lag());
        let mut verifications = self.checker.obstacles.verified.get(machine).into_iter().flatten();
        verifications.any(|(asked, heard)| {
            *asked > shows_from && self.was_free_to_write(node, volume, *asked, *heard + STALEST)
        })
    }

    /// Whether Berth has had time to write the volume's VolumeAttachment since then.
    pub(super) fn could_write_since(&self, node: &NodeName, volume: &Volume, since: Time) -> bool {
        let starts = std::iter::successors(Some(since), |it| Some(*it + STALEST / 5));
        let mut starts = starts.take_while(|start| *start < self.now());
        starts.any(|start| self.was_free_to_write(node, volume, start, start + STALEST))
    }

    fn was_free_to_write(&self, node: &NodeName, volume: &Volume, from: Time, to: Time) -> bool {
        let (obstacles, disk) = (&self.checker.obstacles, disk_of(volume));
        let overlaps = |(start, end): &(Time, Time)| *start <= to && from <= *end;
        let spans = disk.as_ref().and_then(|disk| obstacles.by_disk.get(disk));
        let calling =
            obstacles.calls.iter().any(|((_, it), at)| Some(it) == disk.as_ref() && *at <= to);
        // A new leader waits for whatever the last one may have sent.
        let settling_time = self.cloud.flavor.pacing().settling_time;
        let leading_from = earlier_by(from, settling_time + self.read_lag());
        let cached_from = self.since_before(from);
        let node_is_open = || {
            let mut states = self.api.nodes.between(node, cached_from, to).into_iter();
            states.all(|it| it.is_some_and(|it| !it.paused))
        };
        let pv_is_open = |pv| {
            let mut states = self.api.pvs.between(&pv, cached_from, to).into_iter();
            states.all(|it| it.is_some_and(|it| !it.paused))
        };
        to < self.now()
            && obstacles.acting.between(leading_from, to).all(|acting| *acting)
            && !calling
            && !spans.into_iter().flatten().chain(&self.checker.watch_outages).any(overlaps)
            && node_is_open()
            && self.pvs_of(volume).all(pv_is_open)
    }
}
