//! How much work each machine has in progress, so that a busy machine holds up no other.

use std::collections::HashMap;
use std::sync::Mutex;

use berth_state::{Batch, MachineId};

use crate::{Rank, Urgency, lock};

/// The number of disks in progress for each machine that has any.
#[derive(Default)]
#[non_exhaustive]
pub struct Backlogs(Mutex<HashMap<MachineId, usize>>);

/// A batch counts towards its machine's backlog until this is dropped.
#[non_exhaustive]
pub struct InProgress<'a> {
    backlogs: &'a Backlogs,
    batch: &'a Batch,
    rank: Rank,
}

impl Backlogs {
    pub fn begin<'a>(&'a self, batch: &'a Batch) -> InProgress<'a> {
        let mut backlogs = lock(&self.0);
        let backlog = backlogs.entry(batch.machine.clone()).or_default();
        *backlog += batch.disks().count();
        let rank = Rank::new(Urgency::Pod(batch.priority), *backlog);
        InProgress { backlogs: self, batch, rank }
    }
}

impl InProgress<'_> {
    /// The rank of the batch's calls.
    pub fn rank(&self) -> Rank {
        self.rank
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        let mut backlogs = lock(&self.backlogs.0);
        if let Some(backlog) = backlogs.get_mut(&self.batch.machine) {
            *backlog -= self.batch.disks().count();
            if *backlog == 0 {
                backlogs.remove(&self.batch.machine);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_state::Detach;

    use super::*;

    fn batch(machine: &str) -> Batch {
        Batch {
            machine: machine.into(),
            attach: Vec::new(),
            detach: vec![Detach { disk: "disk".into(), force: false, only_if_stopped: false }],
            reserved: [].into(),
            priority: 7,
        }
    }

    #[test]
    fn a_batch_ranks_behind_its_own_machines_work_and_is_then_forgotten() {
        let (backlogs, batches) = (Backlogs::default(), ["a", "a", "b"].map(batch));
        let begun = batches.each_ref().map(|batch| backlogs.begin(batch));
        let expected = [1, 2, 1].map(|backlog| Rank::new(Urgency::Pod(7), backlog));
        assert_eq!(begun.each_ref().map(InProgress::rank), expected);
        drop(begun);
        assert!(lock(&backlogs.0).is_empty());
    }
}
