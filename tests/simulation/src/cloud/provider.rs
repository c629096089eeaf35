//! A provider that keeps the promises of the `Provider` trait, and no others.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use berth_state::*;

use super::{Actor, Machine, Operation};
use crate::berth::{Message, Term};
use crate::*;

const LATENCY: Duration = millis(50);
const SLOWEST_READ: Duration = seconds(30);
const POLL: Duration = seconds(2);

/// The work on one disk of a batch.
struct Job {
    term: Term,
    machine: MachineId,
    disk: DiskId,
    work: Work,
}

enum Work {
    Attach(Attach, Rc<BTreeSet<Device>>),
    Detach(Detach),
}

impl World {
    /// Every read shows the cloud as it was this long ago.
    pub fn set_read_age(&mut self, age: Duration) {
        self.cloud.read_age = age;
    }

    /// Every read is answered this long after it was made.
    pub fn set_read_delay(&mut self, delay: Duration) {
        self.cloud.read_delay = delay;
    }

    /// How long a power-off by Berth takes.
    pub fn set_stop_duration(&mut self, span: Duration) {
        self.cloud.stop_takes = Some(span);
    }

    pub fn find_nothing_for(&mut self, span: Duration) {
        self.cloud.finds_nothing_until = self.now() + span;
    }

    /// While its zone is down, the cloud can neither read nor change the machine.
    pub fn set_zone_down(&mut self, machine: &str, down: bool) {
        self.trace.line("cloud", format_args!("the zone of {machine} is down: {down}"));
        self.cloud.in_failed_zone.retain(|it| it.as_str() != machine);
        self.cloud.in_failed_zone.extend(down.then(|| machine.into()));
    }

    pub fn move_to_another_account(&mut self, machine: &str) {
        self.cloud.in_another_account.insert(machine.into());
    }

    pub(crate) fn finds_nothing(&self) -> bool {
        self.process.blind || self.now() < self.cloud.finds_nothing_until
    }

    pub(crate) fn call_provider(&mut self, request: CloudRequest) {
        let driver = DriverName::new(CLOUD_DRIVER);
        if self.cloud.flavor.is_csi() {
            self.check_csi_request(&request);
        }
        match request {
            CloudRequest::Apply(batch) => self.apply(batch),
            CloudRequest::Verify { scope, machines } => self.read(move |world| {
                let machines = world.read_machines(machines, |world, machine, at| {
                    world.machine_at(machine, at).map(|it| world.list_slots(it))
                });
                world.as_csi_read(Event::Verified { driver, scope, machines })
            }),
            CloudRequest::Locate { machine, disks } => self.read(move |world| {
                let disks = world.locate_each(&machine, disks);
                world.as_csi_read(Event::Located { machine, disks })
            }),
            CloudRequest::Power { machines } => self.read(move |world| {
                let machines = world.read_machines(machines, |world, machine, at| {
                    world.machine_at(machine, at)?.power
                });
                machines.iter().for_each(|(machine, it)| world.boot_after_read(machine, it));
                Event::PowerRead { driver, machines }
            }),
        }
    }

    pub(crate) fn locate_each(
        &mut self,
        machine: &MachineId,
        disks: Vec<DiskId>,
    ) -> Vec<(DiskId, Reading<Location>)> {
        let mut disks = self.read_each(disks, |world, disk, at| {
            (!world.cloud.deleted_disks.contains(disk)
                && !world.cloud.in_another_account.contains(machine))
            .then(|| world.locate(machine, disk, at))
        });
        disks.iter_mut().for_each(|(_, it)| self.fail_if_zone_is_down(machine, it));
        disks
    }

    fn boot_after_read(&mut self, machine: &MachineId, reading: &Reading<Power>) {
        if self.has_leases
            && *reading == Reading::Found(Power::Stopped)
            && self.cloud.power(machine) == Some(Power::Stopped)
            && self.strikes(Fault::BootAfterPowerRead)
        {
            let delay = self.up_to(4 * LATENCY);
            self.set_power_later(delay, machine, Power::Running);
        }
    }

    pub(crate) fn read<M: Into<Message>>(&mut self, look: impl FnOnce(&mut Self) -> M + 'static) {
        let term = self.process.term;
        self.soon(LATENCY, move |world| {
            let event = look(world);
            let longest = if world.strikes(Fault::SlowRead) { SLOWEST_READ } else { LATENCY };
            let delay = world.up_to(longest) + world.cloud.read_delay;
            world.answer(term, delay, event);
        });
    }

    fn read_each<K, T>(
        &mut self,
        keys: Vec<K>,
        look: impl Fn(&Self, &K, Time) -> Option<T>,
    ) -> Vec<(K, Reading<T>)> {
        let lag = self.cloud.flavor.pacing().read_lag;
        let reading = |key| {
            let old = !lag.is_zero() && self.strikes(Fault::OldRead);
            let age = if old { self.up_to(lag) } else { self.cloud.read_age };
            let reading = if self.strikes(Fault::FailedRead) {
                Reading::Unknown(Failure::new("the read failed"))
            } else {
                let found = look(self, &key, self.clock.ago(age)).filter(|_| !self.finds_nothing());
                found.map_or(Reading::NotFound, Reading::Found)
            };
            (key, reading)
        };
        keys.into_iter().map(reading).collect()
    }

    fn read_machines<T>(
        &mut self,
        machines: Vec<MachineId>,
        look: impl Fn(&Self, &MachineId, Time) -> Option<T>,
    ) -> Vec<(MachineId, Reading<T>)> {
        let mut readings = self.read_each(machines, look);
        readings.iter_mut().for_each(|(machine, it)| self.fail_if_zone_is_down(machine, it));
        readings
    }

    fn fail_if_zone_is_down<T>(&self, machine: &MachineId, reading: &mut Reading<T>) {
        if self.cloud.in_failed_zone.contains(machine) {
            *reading = Reading::Unknown(Failure::new("the zone is down"));
        }
    }

    fn machine_at(&self, machine: &MachineId, time: Time) -> Option<&Machine> {
        Some(self.cloud.machines.get(machine)?.at(time))
            .filter(|it| it.power.is_some() && !self.cloud.in_another_account.contains(machine))
    }

    /// Compute Engine's list does not say which disks are in motion.
    fn list_slots(&self, machine: &Machine) -> Vec<Slot> {
        let silent = self.cloud.flavor == Flavor::Fixed;
        machine
            .slots
            .iter()
            .map(|it| Slot { settled: it.settled || silent, ..it.clone() })
            .collect()
    }

    fn locate(&self, machine: &MachineId, disk: &DiskId, time: Time) -> Location {
        let slot =
            |machine| self.machine_at(machine, time)?.slots.iter().find(|it| it.disk == *disk);
        let busy =
            self.machine_at(machine, time).is_some_and(|it| self.cloud.is_busy(&it.slots, disk));
        match slot(machine) {
            _ if busy => Location::Changing,
            Some(slot) => Location::Here(slot.device.clone()),
            None => Location::Elsewhere(
                self.cloud.machines.keys().filter(|it| slot(it).is_some()).cloned().collect(),
            ),
        }
    }

    fn apply(&mut self, Batch { machine, attach, detach, reserved, .. }: Batch) {
        let (term, reserved) = (self.process.term, Rc::new(reserved));
        let detaches = detach.into_iter().map(|it| (it.disk.clone(), Work::Detach(it)));
        let attaches =
            attach.into_iter().map(|it| (it.disk.clone(), Work::Attach(it, reserved.clone())));
        let delay = self.up_to(LATENCY);
        for (disk, work) in detaches.chain(attaches) {
            let job = Job { term, machine: machine.clone(), disk, work };
            self.after(delay, move |world| world.work_on(job));
        }
    }

    fn work_on(&mut self, job: Job) {
        if job.term != self.process.term {
            return;
        }
        if let Some(outcome) = self.obstacle(&job.machine) {
            let may_end_it = outcome == Outcome::MachineGone || self.cloud.flavor.is_csi();
            if may_end_it && matches!(job.work, Work::Detach(_)) {
                self.check_detach_that_finds_nothing(&job.machine, &job.disk);
            }
            return self.report(&job, outcome);
        }
        let forces = matches!(&job.work, Work::Attach(attach, _) if !attach.take_from.is_empty());
        if self.cloud.is_busy(self.cloud.slots(&job.machine), &job.disk)
            || (forces && self.cloud.is_being_attached(&job.disk))
        {
            return self.after(POLL, move |world| world.work_on(job));
        }
        match self.prepare(&job) {
            Ok(operation) => self.send_operation(job, operation),
            Err(outcome) => self.report(&job, outcome),
        }
    }

    fn obstacle(&mut self, machine: &MachineId) -> Option<Outcome> {
        if !self.process.holds_driver_lease {
            Some(Outcome::Refused(Failure::new("the lease is not held")))
        } else if self.finds_nothing() || self.cloud.in_another_account.contains(machine) {
            Some(Outcome::MachineGone)
        } else if self.cloud.in_failed_zone.contains(machine) {
            Some(Outcome::Refused(Failure::new("the zone is down")))
        } else if self.strikes(Fault::Throttling) {
            Some(Outcome::Throttled { retry_after: Some(seconds(20)) })
        } else {
            self.strikes(Fault::RefusedCall).then(|| Outcome::Refused(Failure::new("forbidden")))
        }
    }

    /// The operation to send, or the outcome if there is none.
    fn prepare(&mut self, Job { machine, disk, work, .. }: &Job) -> Result<Operation, Outcome> {
        let (power, mut take_from) = (self.cloud.power(machine), Vec::new());
        let (direction, device, shared) = match (work, self.cloud.device_of(machine, disk).cloned())
        {
            (Work::Attach(..), Some(device)) => return Err(Outcome::Attached(device)),
            (Work::Attach(attach, reserved), None) => {
                if self.cloud.holders(disk).all(|it| attach.take_from.contains(it)) {
                    take_from.extend(self.cloud.holders(disk).cloned());
                }
                self.cloud
                    .refusal(machine, disk, attach.shared || !take_from.is_empty())
                    .map_or(Ok(()), Err)?;
                let named = self.cloud.flavor.device_named_after(disk);
                let former = attach.former_device.clone().filter(|former| {
                    self.cloud.disk_at(machine, former.as_str()).is_none()
                        && named.is_none_or(|named| named == *former)
                });
                let device = former.or_else(|| self.cloud.free_device(machine, disk, reserved));
                let device = device
                    .ok_or_else(|| Outcome::Refused(Failure::new("the device is another's")))?;
                (Direction::Attach, device, attach.shared)
            }
            (Work::Detach(_), None) if power.is_none() && self.rng.bool() => {
                return Err(Outcome::MachineGone);
            }
            (Work::Detach(_), None) => return Err(Outcome::Detached),
            (Work::Detach(detach), Some(_))
                if detach.only_if_stopped && power != Some(Power::Stopped) =>
            {
                return Err(Outcome::NotStopped);
            }
            (Work::Detach(_), Some(device)) => (Direction::Detach, device, false),
        };
        let (machine, disk) = (machine.clone(), disk.clone());
        Ok(Operation { machine, disk, device, direction, shared, take_from, actor: Actor::Berth })
    }

    fn send_operation(&mut self, job: Job, operation: Operation) {
        self.check_operation(&operation);
        let unknown = || Outcome::Unknown(Failure::new("no reply"));
        if self.strikes(Fault::LostCall) {
            if self.rng.u8(..4) > 0 {
                let transit = self.up_to(self.cloud.flavor.pacing().settling_time - seconds(1));
                self.submit(operation, transit, |_, _| {});
            }
            return self.report(&job, unknown());
        }
        if self.strikes(Fault::AbandonedOperation) {
            self.submit(operation, Duration::ZERO, |_, _| {});
            return self.report(&job, unknown());
        }
        let outcome = match operation.direction {
            Direction::Attach => Outcome::Attached(operation.device.clone()),
            Direction::Detach => Outcome::Detached,
        };
        self.submit(operation, Duration::ZERO, move |world, done| {
            world.report(&job, if done { outcome } else { Outcome::MachineGone });
        });
    }

    fn report(&mut self, job: &Job, outcome: Outcome) {
        let outcome = match outcome {
            Outcome::NodeFull => {
                let limit = format!("at most {} disks fit", self.cloud.capacity);
                ExplainedOutcome::node_full(Failure::new(limit))
            }
            other if self.cloud.flavor.is_csi() => {
                let is_attach = matches!(job.work, Work::Attach(..));
                let direction = if is_attach { Direction::Attach } else { Direction::Detach };
                self.as_csi_outcome(direction, &job.machine, other)
            }
            other => other.into(),
        };
        let event =
            Input::Outcome { machine: job.machine.clone(), disk: job.disk.clone(), outcome };
        let delay = self.up_to(LATENCY);
        self.answer(job.term, delay, event);
    }
}
