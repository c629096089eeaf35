//! Merges the reads of all pending operations into one call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_state::{Failure, Reading};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

const QUEUE: usize = 4096;
/// New reads wait for a call in flight, unless it takes longer than this.
const OVERTAKEN_AFTER: Duration = Duration::from_secs(1);

/// Each answer comes from a call that began after it was requested. When one read is due, the call
/// answers all waiting reads.
pub(crate) struct Lookup<K, V>(mpsc::Sender<Question<K, V>>);

struct Question<K, V> {
    key: K,
    due: Instant,
    answer: oneshot::Sender<Reading<V>>,
}

impl<K: Ord + Clone + Send + 'static, V: Clone + Send + 'static> Lookup<K, V> {
    pub(crate) fn spawn<F>(read: impl Fn(Vec<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Vec<(K, Reading<V>)>> + Send + 'static,
    {
        let (sender, mut questions) = mpsc::channel::<Question<K, V>>(QUEUE);
        tokio::spawn(async move {
            while let Some(waiting) = gather(&mut questions).await {
                let keys: BTreeSet<K> =
                    waiting.iter().map(|question| question.key.clone()).collect();
                let call = read(keys.into_iter().collect());
                let answered = tokio::spawn(async move {
                    let answers = BTreeMap::from_iter(call.await);
                    for Question { key, answer, .. } in waiting {
                        if let Some(reading) = answers.get(&key) {
                            // A caller that has stopped waiting needs no answer.
                            let _ = answer.send(reading.clone());
                        }
                    }
                });
                let _ = timeout(OVERTAKEN_AFTER, answered).await;
            }
        });
        Self(sender)
    }

    pub(crate) async fn now(&self, key: &K) -> Reading<V> {
        self.ask(key, Instant::now()).await
    }

    /// When to next poll an operation that began at `started`. The first poll is immediate. Later
    /// gaps are a fixed fraction of its age, which bounds how late its end is seen.
    pub(crate) async fn poll(&self, key: &K, started: Instant) -> Reading<V> {
        let age = started.elapsed();
        let floor = age.min(Duration::from_millis(100));
        self.ask(key, Instant::now() + (age / 6).clamp(floor, Duration::from_secs(2))).await
    }

    async fn ask(&self, key: &K, due: Instant) -> Reading<V> {
        let (answer, answered) = oneshot::channel();
        // A failed send drops `answer`, which shows below.
        let _ = self.0.send(Question { key: key.clone(), due, answer }).await;
        answered
            .await
            .unwrap_or_else(|_| Reading::Unknown(Failure::new("the provider is shutting down")))
    }
}

async fn gather<K, V>(
    questions: &mut mpsc::Receiver<Question<K, V>>,
) -> Option<Vec<Question<K, V>>> {
    let mut waiting = Vec::new();
    let mut due = None;
    loop {
        let seen = waiting.len();
        tokio::select! {
            biased;
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => return Some(waiting),
            count = questions.recv_many(&mut waiting, QUEUE) => if count == 0 { return None },
        }
        due = waiting[seen..].iter().map(|question| question.due).chain(due).min();
        // Timers round up to a millisecond, and a read that is already due should not wait for
        // that.
        if due.is_some_and(|due| due <= Instant::now()) {
            return Some(waiting);
        }
    }
}
