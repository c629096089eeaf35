use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[derive(Default)]
struct TestHost {
    settings: BudgetSettings,
    lease_lost: AtomicBool,
}

impl Host for TestHost {
    fn budget_settings(&self) -> BudgetSettings {
        self.settings
    }
    fn may_change_cloud(&self) -> bool {
        !self.lease_lost.load(Ordering::SeqCst)
    }
    fn record_call(&self, _: &'static str, _: CallResult) {}
}

fn budget(settings: BudgetSettings) -> Budget {
    Budget::new(Arc::new(TestHost { settings, ..Default::default() }))
}

fn quota(access: Access, capacity: u32, refill_per_second: f64) -> Quota {
    Quota { access, capacity, refill_per_second }
}

async fn seconds_to_admit(bucket: &Bucket, calls: usize) -> u64 {
    let start = Instant::now();
    for _ in 0..calls {
        bucket.admit(Urgency::Pod(0)).await.unwrap();
    }
    start.elapsed().as_secs()
}

/// Queues all the calls at once and returns them in the order of admission.
async fn order_of(bucket: Bucket, calls: Vec<Urgency>) -> Vec<Urgency> {
    let bucket = Arc::new(bucket);
    bucket.admit(Urgency::Shared).await.unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for urgency in calls {
        let bucket = bucket.clone();
        tasks.spawn(async move { bucket.admit(urgency).await.map(|_| urgency).unwrap() });
    }
    tasks.join_all().await
}

#[tokio::test(start_paused = true)]
async fn the_default_leaves_half_of_a_read_quota_to_others() {
    let budget = budget(BudgetSettings::default());
    let reads = budget.bucket(quota(Access::Read, 100, 20.0));
    assert_eq!(seconds_to_admit(&reads, 50 + 100).await, 10);
    let writes = budget.bucket(quota(Access::Write, 100, 20.0));
    assert_eq!(seconds_to_admit(&writes, 100 + 200).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_disabled_budget_does_not_wait() {
    let budget = budget(BudgetSettings { enabled: false, ..Default::default() });
    let reads = budget.bucket(quota(Access::Read, 1, 1.0));
    assert_eq!(seconds_to_admit(&reads, 1000).await, 0);
}

#[tokio::test(start_paused = true)]
async fn throttling_causes_one_pause_shared_by_every_bucket() {
    let budget = budget(BudgetSettings::default());
    let writes = budget.bucket(quota(Access::Write, 50, 5.0));
    let retry_after = Some(Duration::from_secs(7));
    let first = writes.admit(Urgency::Pod(0)).await.unwrap();
    let second = writes.admit(Urgency::Pod(0)).await.unwrap();
    first.finish("call", CallResult::Throttled { retry_after });
    second.finish("call", CallResult::Throttled { retry_after });
    let reads = budget.bucket(quota(Access::Read, 100, 20.0));
    assert_eq!(seconds_to_admit(&reads, 2).await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_guessed_pause_doubles_until_a_call_succeeds() {
    let reads = budget(BudgetSettings::default()).bucket(quota(Access::Read, 100, 20.0));
    let throttled = CallResult::Throttled { retry_after: None };
    let mut waits = Vec::new();
    for result in [throttled, throttled, CallResult::Succeeded, throttled, throttled] {
        let start = Instant::now();
        reads.admit(Urgency::Shared).await.unwrap().finish("call", result);
        waits.push(start.elapsed().as_millis());
    }
    assert_eq!(waits, [0, 500, 1000, 0, 500]);
}

#[tokio::test(start_paused = true)]
async fn higher_pod_priority_goes_first() {
    let writes = budget(BudgetSettings::default()).bucket(quota(Access::Write, 1, 1.0));
    let order = order_of(writes, [0, 1, 1000, -5, 7].map(Urgency::Pod).into()).await;
    // The first to arrive found the queue empty.
    assert_eq!(order, [0, 1000, 7, 1, -5].map(Urgency::Pod));
}

#[tokio::test(start_paused = true)]
async fn verification_yields_to_attaches_but_is_not_starved() {
    let writes = budget(BudgetSettings::default()).bucket(quota(Access::Write, 1, 10.0));
    let mut calls = vec![Urgency::Pod(0); 200];
    calls[1] = Urgency::Background;
    let order = order_of(writes, calls).await;
    let place = order.iter().position(|call| *call == Urgency::Background);
    assert_eq!(place, Some(21));
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_bounded() {
    let budget = budget(BudgetSettings { max_in_flight: 1, ..Default::default() });
    let reads = budget.bucket(quota(Access::Read, 100, 20.0));
    let held = reads.admit(Urgency::Shared).await.unwrap();
    assert_eq!(reads.admit(Urgency::Shared).await.err(), Some(Denied::QueuedTooLong));
    drop(held);
    assert!(reads.admit(Urgency::Shared).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_write_that_queued_past_the_lease_is_denied() {
    let host = Arc::new(TestHost::default());
    let budget = Budget::new(host.clone());
    let writes = budget.bucket(quota(Access::Write, 1, 1.0));
    writes.reserve(Urgency::Pod(0)).await.unwrap();
    host.lease_lost.store(true, Ordering::SeqCst);
    assert_eq!(writes.admit_reserved().await.err(), Some(Denied::NoLease));
    let reads = budget.bucket(quota(Access::Read, 1, 1.0));
    assert!(reads.admit(Urgency::Shared).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_separate_bucket_pauses_alone() {
    let budget = budget(BudgetSettings::default());
    let [throttled, other] =
        [(); 2].map(|()| budget.separate_bucket(quota(Access::Read, 100, 20.0)));
    let retry_after = Some(Duration::from_secs(7));
    let admission = throttled.admit(Urgency::Shared).await.unwrap();
    admission.finish("call", CallResult::Throttled { retry_after });
    assert_eq!(seconds_to_admit(&other, 2).await, 0);
    assert_eq!(seconds_to_admit(&throttled, 2).await, 7);
}

/// Queues calls of these ranks on an empty bucket, and gives their indexes in the order of admission.
async fn order_of_ranks(ranks: impl IntoIterator<Item = Rank>) -> Vec<usize> {
    let bucket = Arc::new(budget(BudgetSettings::default()).bucket(quota(Access::Write, 1, 100.0)));
    bucket.admit(Urgency::Shared).await.unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for (index, rank) in ranks.into_iter().enumerate() {
        let bucket = bucket.clone();
        tasks.spawn(async move { bucket.reserve_ranked(rank).await.map(|()| index).unwrap() });
    }
    tasks.join_all().await
}

#[tokio::test(start_paused = true)]
async fn power_reads_and_first_attempts_go_before_retries() {
    let retry = Rank::new(Urgency::Pod(berth_state::Batch::RETRY_PRIORITY), 1);
    let later = [Rank::new(Urgency::Pod(-10), 64), Rank::SHARED];
    let order = order_of_ranks(std::iter::repeat_n(retry, 5000).chain(later)).await;
    assert_eq!(order[..3], [0, 5001, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_little_work_overtakes_busy_ones_without_starving_them() {
    let [busy, idle] = [80, 1].map(|backlog| Rank::new(Urgency::Pod(0), backlog));
    let order = order_of_ranks([[busy; 100], [idle; 100]].concat()).await;
    assert_eq!(order[..9], [0, 100, 101, 1, 102, 103, 104, 2, 105]);
}
