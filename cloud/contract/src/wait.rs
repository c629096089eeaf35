//! Waits that end. Their bound only stops a test that hangs; it is no claim about speed.

use std::time::Duration;

use tokio::time::{sleep, timeout};

const BOUND: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Panics if `work` hangs.
pub async fn within_bound<T>(work: impl Future<Output = T>) -> T {
    timeout(BOUND, work).await.expect("the wait never ended")
}

/// Waits until `holds` does, asking ever less often since it may spend a quota.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    within_bound(async {
        let mut pause = FIRST_PAUSE;
        while !holds().await {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    })
    .await;
}
