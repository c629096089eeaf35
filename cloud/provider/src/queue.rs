//! A lock that goes to the most urgent waiter.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::lock;

/// While background calls wait, one of them is let through at least this often.
const BACKGROUND_TURN_EVERY: Duration = Duration::from_secs(2);
/// One turn in this many goes by age and not by backlog, so that a busy machine is not starved.
const OLDEST_TURN_EVERY: u64 = 4;

/// Decides which call goes first when calls queue. Greater goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nobody waits for it: periodic verification.
    Background,
    /// Work on behalf of pods of this priority.
    Pod(i32),
    /// One read that serves many waiting pods: a batched poll, or power states.
    Shared,
}

/// A call's place in a queue: by urgency, and then the machine with the least work goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rank {
    urgency: Urgency,
    backlog: usize,
}

impl Rank {
    /// The rank of a read that serves many waiting pods.
    pub const SHARED: Self = Self::new(Urgency::Shared, 0);

    /// `backlog` is how many disks the call's machine has in progress.
    pub const fn new(urgency: Urgency, backlog: usize) -> Self {
        Self { urgency, backlog }
    }
}

impl From<Urgency> for Rank {
    fn from(urgency: Urgency) -> Self {
        Self::new(urgency, 0)
    }
}

#[derive(Default)]
pub(crate) struct Queue(Arc<Mutex<Waiters>>);

#[derive(Default)]
struct Waiters {
    taken: bool,
    arrivals: u64,
    turns: u64,
    by_age: BTreeMap<(Reverse<Urgency>, u64), (usize, oneshot::Sender<Turn>)>,
    /// The same waiters, sorted by urgency, then backlog, then arrival.
    by_backlog: BTreeSet<(Reverse<Urgency>, usize, u64)>,
    background_passed_over_since: Option<Instant>,
}

/// The head of the queue. Dropping it lets the next waiter in.
pub(crate) struct Turn(Option<Arc<Mutex<Waiters>>>);

impl Queue {
    pub(crate) async fn turn(&self, Rank { urgency, backlog }: Rank) -> Option<Turn> {
        let granted = {
            let mut waiters = lock(&self.0);
            if !std::mem::replace(&mut waiters.taken, true) {
                return Some(Turn(Some(self.0.clone())));
            }
            let (grant, granted) = oneshot::channel();
            waiters.arrivals += 1;
            let (urgency, arrival) = (Reverse(urgency), waiters.arrivals);
            waiters.by_age.insert((urgency, arrival), (backlog, grant));
            waiters.by_backlog.insert((urgency, backlog, arrival));
            granted
        };
        granted.await.ok()
    }
}

impl Waiters {
    fn next(&mut self) -> Option<oneshot::Sender<Turn>> {
        let (urgency, arrival) = self.choose()?;
        let (backlog, grant) = self.by_age.remove(&(urgency, arrival))?;
        self.by_backlog.remove(&(urgency, backlog, arrival));
        Some(grant)
    }

    fn choose(&mut self) -> Option<(Reverse<Urgency>, u64)> {
        let mut background = self.by_age.range((Reverse(Urgency::Background), 0)..);
        if let Some((&place, _)) = background.next() {
            let since = self.background_passed_over_since.get_or_insert_with(Instant::now);
            if since.elapsed() >= BACKGROUND_TURN_EVERY {
                self.background_passed_over_since = None;
                return Some(place);
            }
        } else {
            self.background_passed_over_since = None;
        }
        self.turns += 1;
        if self.turns.is_multiple_of(OLDEST_TURN_EVERY) {
            return self.by_age.keys().next().copied();
        }
        self.by_backlog.first().map(|&(urgency, _, arrival)| (urgency, arrival))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(shared) = self.0.take() else { return };
        let mut waiters = lock(&shared);
        while let Some(grant) = waiters.next() {
            match grant.send(Turn(Some(shared.clone()))) {
                Ok(()) => return,
                // That waiter gave up. Disarm its turn, or its drop would take the lock again.
                Err(mut unused) => unused.0 = None,
            }
        }
        waiters.taken = false;
    }
}
