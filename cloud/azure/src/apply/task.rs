//! One disk's work, and the pure rule for its next step.

use berth_state::{Attach, Detach, DiskId, Failure, MachineId, Outcome, Power};

use super::change::Options;
use crate::arm::Lookup;
use crate::id::DiskPath;
use crate::model::{DataDisk, Disk, Provisioning, Vm};

#[derive(Clone, Copy)]
pub(super) enum Wish<'a> {
    Attach(&'a Attach),
    Detach(&'a Detach),
}

pub(super) struct Task<'a> {
    pub(super) wish: Wish<'a>,
    pub(super) path: DiskPath,
    pub(super) progress: Progress,
    /// Tasks with the same value share an update. The lowest value goes first.
    pub(super) cohort: u32,
    /// The disk as read since the last wait or update.
    pub(super) disk: Option<Lookup<Disk>>,
    /// The VM's entry for this disk, if there is one, was made by this batch.
    pub(super) made_entry: bool,
    /// Something sent for this disk, by anyone, may yet take effect.
    pub(super) in_doubt: bool,
}

/// What became of the last update that carried a task.
#[derive(Clone, Debug)]
pub(super) enum Progress {
    /// There was none, or it failed for a reason that another try may avoid.
    Open,
    Succeeded,
    Unseen(Failure),
    /// It failed for this disk. This is the outcome, unless a fresh read explains it better.
    Failed(Outcome),
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Done(Outcome),
    ReadDisk,
    /// Until the VM's operation has ended.
    Wait,
    Attach(Options),
    Detach {
        force: bool,
    },
    /// Remove an entry that a failed update left behind. It would fail later updates too.
    Clear,
    /// Have Azure try the unchanged list again, to learn whether an entry is real.
    Reapply,
}

/// A fresh read of the VM.
pub(super) struct Scene<'a> {
    pub(super) machine: &'a MachineId,
    pub(super) vm: &'a Vm,
    /// No disk is attaching or detaching, so the list is accurate and an update preempts nothing.
    pub(super) at_rest: bool,
}

impl<'a> Wish<'a> {
    pub(super) fn disk(self) -> &'a DiskId {
        match self {
            Self::Attach(attach) => &attach.disk,
            Self::Detach(detach) => &detach.disk,
        }
    }
}

impl<'a> Task<'a> {
    pub(super) fn new(wish: Wish<'a>, path: DiskPath) -> Self {
        Self {
            wish,
            path,
            progress: Progress::Open,
            cohort: 0,
            disk: None,
            made_entry: false,
            in_doubt: false,
        }
    }

    pub(super) fn id(&self) -> &'a DiskId {
        self.wish.disk()
    }

    pub(super) fn is_attach(&self) -> bool {
        matches!(self.wish, Wish::Attach(_))
    }

    pub(super) fn needs_stopped_vm(&self) -> bool {
        matches!(self.wish, Wish::Detach(detach) if detach.only_if_stopped)
    }

    /// The list is the VM's desired state, so any later update would complete what is unfinished.
    pub(super) fn observe(&mut self, vm: &Vm) {
        let is_unfinished = match vm.entry(self.id()) {
            Some(entry) => entry.leaving || self.is_attach(),
            // An update can drop an entry long before the disk is free.
            None => !self.is_attach() && vm.provisioning != Provisioning::Succeeded,
        };
        self.in_doubt = is_unfinished || matches!(self.progress, Progress::Unseen(_));
    }

    /// Turns a failure into `Unknown` if an earlier request may still take effect.
    pub(super) fn unknown_if_in_doubt(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Outcome::Attached(_) | Outcome::Detached | Outcome::Unknown(_) => outcome,
            _ if !self.in_doubt => outcome,
            Outcome::Refused(failure) => Outcome::Unknown(failure),
            _ => unknown("a change to this disk is unfinished in the VM's model"),
        }
    }

    pub(super) fn step(&self, scene: &Scene<'_>) -> Step {
        if scene.vm.boot_disk.as_ref() == Some(self.id()) {
            return refuse("the disk is the VM's boot disk");
        }
        match (self.wish, scene.vm.entry(self.id())) {
            (Wish::Attach(_), Some(entry)) => self.confirm_attach(entry, scene),
            (Wish::Detach(_), None) => self.confirm_detach(scene),
            (Wish::Attach(attach), None) => self.begin_attach(attach, scene),
            (Wish::Detach(detach), Some(entry)) => self.begin_detach(detach, entry, scene),
        }
    }

    /// The step when the VM does not exist.
    pub(super) fn step_without_vm(&self, machine: &MachineId) -> Step {
        if self.is_attach() {
            return Step::Done(Outcome::MachineGone);
        }
        self.with_disk(|disk| match disk {
            None => Step::Done(Outcome::MachineGone),
            // A deleted VM releases its disks some time after it has disappeared.
            Some(disk) if disk.may_be_held_by(machine) => Step::Wait,
            Some(_) => Step::Done(Outcome::Detached),
        })
    }

    fn begin_attach(&self, attach: &Attach, scene: &Scene<'_>) -> Step {
        if let Some(outcome) = self.unexplained() {
            return Step::Done(outcome);
        }
        self.with_disk(|disk| {
            let Some(disk) = disk else {
                return Step::Done(Outcome::VolumeGone);
            };
            let others = disk.holders.iter().filter(|holder| *holder != scene.machine);
            let others: Vec<_> = others.cloned().collect();
            let shares = if attach.shared { disk.max_shares } else { 1 };
            match &self.progress {
                _ if others.len() >= shares.max(1) => Step::Done(Outcome::HeldElsewhere(others)),
                Progress::Failed(outcome) => Step::Done(outcome.clone()),
                _ if scene.vm.provisioning == Provisioning::Deleting => {
                    refuse("the VM is being deleted")
                }
                _ if !scene.at_rest => Step::Wait,
                _ => Options::choose(attach, disk, scene.vm).map_or_else(refuse, Step::Attach),
            }
        })
    }

    fn confirm_attach(&self, entry: &DataDisk, scene: &Scene<'_>) -> Step {
        let has_ended = matches!(self.progress, Progress::Succeeded);
        if has_ended && !entry.leaving || scene.at_rest && scene.vm.confirms_attached(entry) {
            return Step::Done(Outcome::Attached(entry.lun.device()));
        }
        if !scene.at_rest {
            return Step::Wait;
        }
        if entry.leaving || self.made_entry && entry.provisioning == Some(Provisioning::Failed) {
            return Step::Clear;
        }
        // The disk may be mounted, so the entry is cleared only if the disk's own record shows that
        // it is not attached.
        self.with_disk(|disk| match disk {
            Some(disk) if disk.may_be_held_by(scene.machine) => Step::Reapply,
            // Rule 6: a read that misses the disk proves nothing. An update tells if it was deleted.
            None if entry.provisioning != Some(Provisioning::Failed) => Step::Reapply,
            _ => Step::Clear,
        })
    }

    fn begin_detach(&self, detach: &Detach, entry: &DataDisk, scene: &Scene<'_>) -> Step {
        // Force is for a VM that is stuck, so it does not wait for that VM. Nor does a failover.
        let is_failover = scene.vm.power == Power::Stopped
            && scene.vm.provisioning == Provisioning::UnderWay
            && !entry.leaving;
        let overtakes = (detach.force && !entry.forced || is_failover)
            && matches!(self.progress, Progress::Open);
        let may_send = scene.at_rest || overtakes;
        if entry.leaving && !may_send {
            return Step::Wait;
        }
        if let Some(outcome) = self.unexplained() {
            return Step::Done(outcome);
        }
        match &self.progress {
            Progress::Failed(outcome) => Step::Done(outcome.clone()),
            _ if detach.only_if_stopped && scene.vm.power != Power::Stopped => {
                Step::Done(Outcome::NotStopped)
            }
            _ if may_send => Step::Detach { force: detach.force },
            _ => Step::Wait,
        }
    }

    fn confirm_detach(&self, scene: &Scene<'_>) -> Step {
        if matches!(self.progress, Progress::Succeeded)
            || scene.vm.provisioning == Provisioning::Succeeded
        {
            return Step::Done(Outcome::Detached);
        }
        // An update can drop an entry long before the disk is free.
        self.with_disk(|disk| match disk {
            Some(disk) if disk.may_be_held_by(scene.machine) && scene.vm.is_idle() => {
                Step::Done(unknown("the VM no longer lists the disk, but still holds it"))
            }
            Some(disk) if disk.may_be_held_by(scene.machine) => Step::Wait,
            _ => Step::Done(Outcome::Detached),
        })
    }

    /// The outcome of an update that may have worked, when the VM does not show that it did.
    fn unexplained(&self) -> Option<Outcome> {
        match &self.progress {
            Progress::Succeeded => {
                Some(unknown("the update succeeded, but the VM does not show it"))
            }
            Progress::Unseen(failure) => Some(Outcome::Unknown(failure.clone())),
            Progress::Open | Progress::Failed(_) => None,
        }
    }

    fn with_disk(&self, decide: impl FnOnce(Option<&Disk>) -> Step) -> Step {
        match &self.disk {
            None => Step::ReadDisk,
            Some(Err(error)) => Step::Done(error.outcome()),
            Some(Ok(disk)) => decide(disk.as_ref()),
        }
    }
}

fn refuse(why: &str) -> Step {
    Step::Done(Outcome::Refused(Failure::new(why)))
}

fn unknown(why: &str) -> Outcome {
    Outcome::Unknown(Failure::new(why))
}
