//! CSI asks for one call at a time about each volume, also if many nodes share it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_provider::{Denied, lock};
use berth_state::DiskId;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<DiskId, Arc<Queue<()>>>>);

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    disk: &'a DiskId,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub(crate) async fn wait<'a>(&'a self, disk: &'a DiskId) -> Result<Turn<'a>, Denied> {
        let mut turn = Turn { turns: self, disk, guard: None };
        let queue = lock(&self.0).entry(disk.clone()).or_default().clone();
        let guard = tokio::time::timeout(LONGEST_WAIT, queue.lock_owned()).await;
        turn.guard = Some(guard.map_err(|_| Denied::QueuedTooLong)?);
        Ok(turn)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let mut queues = lock(&self.turns.0);
        if queues.get(self.disk).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(self.disk);
        }
    }
}
