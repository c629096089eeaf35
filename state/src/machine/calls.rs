//! The attaches, detaches and reads of single disks that are under way. Those of one poll are
//! gathered for each machine, and sent at its end or a little later.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clouds::Cloud;
use crate::index::HashMap;
use crate::model::{
    Action, Batch, Batching, CloudRequest, DiskId, DriverName, MachineId, NodeName, PairKey, Time,
};

/// Where a machine takes one batch at a time, a disk that just misses it waits for a whole
/// operation. So a batch stays open this long while other volumes of its node are on their way.
const GATHER_FOR: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(crate) struct Calls {
    changes: HashMap<MachineId, BTreeMap<DiskId, (PairKey, Time)>>,
    /// The key has a disk where each disk has a batch of its own.
    unsent_batches: BTreeMap<(MachineId, Option<DiskId>), (DriverName, Batch)>,
    reads: HashMap<(MachineId, DiskId), Time>,
    unsent_reads: BTreeMap<(DriverName, MachineId), Vec<DiskId>>,
}

impl Calls {
    pub(crate) fn may_change(&self, cloud: &Cloud, machine: &MachineId, disk: &DiskId) -> bool {
        self.changes.get(machine).is_none_or(|disks| {
            let takes_more =
                cloud.pacing.batching == Batching::PerDisk || self.open_batch(machine).is_some();
            takes_more && !disks.contains_key(disk)
        })
    }

    /// The batch that the machine's next change will join.
    pub(crate) fn open_batch(&self, machine: &MachineId) -> Option<&Batch> {
        Some(&self.unsent_batches.get(&(machine.clone(), None))?.1)
    }

    /// `work` is a batch with this pair's disk alone.
    pub(crate) fn start_change(&mut self, cloud: &Cloud, key: &PairKey, work: Batch, now: Time) {
        let disks = self.changes.entry(work.machine.clone()).or_default();
        disks.extend(work.disks().map(|disk| (disk.clone(), (key.clone(), now))));
        let alone = work.disks().next().filter(|_| cloud.pacing.batching == Batching::PerDisk);
        let place = (work.machine.clone(), alone.cloned());
        match self.unsent_batches.get_mut(&place) {
            None => drop(self.unsent_batches.insert(place, (cloud.driver.clone(), work))),
            Some((_, batch)) => {
                batch.attach.extend(work.attach);
                batch.detach.extend(work.detach);
                batch.reserved.extend(work.reserved);
                batch.priority = batch.priority.max(work.priority);
            }
        }
    }

    pub(crate) fn pair_of_change(&self, machine: &MachineId, disk: &DiskId) -> Option<&PairKey> {
        Some(&self.changes.get(machine)?.get(disk)?.0)
    }

    /// Returns whose change it was and when it started, or `None` for a duplicate answer.
    pub(crate) fn end_change(
        &mut self,
        machine: &MachineId,
        disk: &DiskId,
    ) -> Option<(PairKey, Time)> {
        let disks = self.changes.get_mut(machine)?;
        let ended = disks.remove(disk);
        if disks.is_empty() {
            self.changes.remove(machine);
        }
        ended
    }

    pub(crate) fn is_reading(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.reads.contains_key(&(machine.clone(), disk.clone()))
    }

    pub(crate) fn start_read(
        &mut self,
        driver: &DriverName,
        machine: MachineId,
        disk: &DiskId,
        now: Time,
    ) {
        self.reads.insert((machine.clone(), disk.clone()), now);
        self.unsent_reads.entry((driver.clone(), machine)).or_default().push(disk.clone());
    }

    /// Returns when the read started, or `None` for a duplicate answer.
    pub(crate) fn end_read(&mut self, machine: &MachineId, disk: &DiskId) -> Option<Time> {
        self.reads.remove(&(machine.clone(), disk.clone()))
    }

    /// Takes the open batches of the drivers that match. Each of their disks still needs an outcome.
    pub(crate) fn cancel_open(&mut self, matches: impl Fn(&DriverName) -> bool) -> Vec<Batch> {
        let cancelled = self.unsent_batches.extract_if(.., |_, (driver, _)| matches(driver));
        cancelled.map(|(_, (_, batch))| batch).collect()
    }

    /// When the first batch that is still open is sent at the latest.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.unsent_batches.keys().filter_map(|(machine, _)| Some(self.gathers(machine)?.1)).min()
    }

    /// For which node, and until when.
    fn gathers(&self, machine: &MachineId) -> Option<(&NodeName, Time)> {
        let (key, opened) = self.changes.get(machine)?.values().min_by_key(|(_, at)| *at)?;
        Some((&key.node, *opened + GATHER_FOR))
    }

    pub(crate) fn take_unsent(
        &mut self,
        now: Time,
        has_more_to_come: impl Fn(&NodeName) -> bool,
    ) -> Vec<Action> {
        let mut unsent = std::mem::take(&mut self.unsent_batches);
        let is_due = |(machine, alone): &(MachineId, Option<DiskId>), _: &mut _| {
            let gathers = self.gathers(machine).filter(|_| alone.is_none());
            !gathers.is_some_and(|(node, until)| now < until && has_more_to_come(node))
        };
        let batches: Vec<_> = unsent.extract_if(.., is_due).map(|(_, batch)| batch).collect();
        self.unsent_batches = unsent;
        let reads = std::mem::take(&mut self.unsent_reads).into_iter();
        let changes = batches
            .into_iter()
            .map(|(driver, batch)| Action::Cloud(driver, CloudRequest::Apply(batch)));
        changes
            .chain(reads.map(|((driver, machine), disks)| {
                Action::Cloud(driver, CloudRequest::Locate { machine, disks })
            }))
            .collect()
    }
}
