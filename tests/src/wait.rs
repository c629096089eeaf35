//! Waits for conditions. The bound only ends a test that has failed; nothing asserts on speed.

use std::time::{Duration, Instant};

const BOUND: Duration = Duration::from_secs(300);

pub async fn eventually_some<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(started.elapsed() < BOUND, "gave up waiting until {what}");
        let pause =
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}
