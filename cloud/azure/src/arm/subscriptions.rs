//! One call budget for each subscription.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use berth_provider::{Access, Bucket, Budget, Host, Quota};
use berth_state::Failure;
use tokio::time::Instant;

use super::ArmError;
use crate::lock;

/// Handles are untrusted, and each may name a subscription of its own.
const MAX_SUBSCRIPTIONS: usize = 256;

const READS: Quota = Quota { access: Access::Read, capacity: 250, refill_per_second: 25.0 };
/// ARM's burst, at the lower refill that Compute allows for updates.
const WRITES: Quota =
    Quota { access: Access::Write, capacity: 200, refill_per_second: 500.0 / 60.0 };
const LISTS: Quota = Quota { access: Access::Read, capacity: 900, refill_per_second: 300.0 / 60.0 };

pub(super) struct Subscription {
    pub(super) reads: Bucket,
    pub(super) writes: Bucket,
    /// A page counts here as well as in `reads`.
    pub(super) lists: Bucket,
}

pub(super) struct Subscriptions {
    host: Arc<dyn Host>,
    last_used: Mutex<HashMap<String, (Instant, Arc<Subscription>)>>,
}

impl Subscriptions {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self { host, last_used: Mutex::default() }
    }

    pub(super) fn get(&self, id: &str) -> Result<Arc<Subscription>, ArmError> {
        let mut known = lock(&self.last_used);
        if let Some((used, subscription)) = known.get_mut(id) {
            *used = Instant::now();
            return Ok(subscription.clone());
        }
        if known.len() >= MAX_SUBSCRIPTIONS {
            let idle = known.iter().filter(|(_, (_, it))| Arc::strong_count(it) == 1);
            let Some(oldest) = idle.min_by_key(|(_, (used, _))| *used).map(|(id, _)| id.clone())
            else {
                let text =
                    format!("more than {MAX_SUBSCRIPTIONS} subscriptions are in use at once");
                return Err(ArmError::NotSent(Failure::new(text)));
            };
            known.remove(&oldest);
        }
        let budget = Budget::new(self.host.clone());
        let subscription = Arc::new(Subscription {
            reads: budget.bucket(READS),
            writes: budget.bucket(WRITES),
            lists: budget.bucket(LISTS),
        });
        known.insert(id.to_owned(), (Instant::now(), subscription.clone()));
        Ok(subscription)
    }
}

#[cfg(test)]
mod tests {
    use berth_contract::TestHost;

    use super::*;

    #[test]
    fn budgets_are_bounded_and_one_in_use_is_kept() {
        let subscriptions = Subscriptions::new(TestHost::new());
        let busy = subscriptions.get("busy").unwrap();
        for id in 0..2 * MAX_SUBSCRIPTIONS {
            subscriptions.get(&id.to_string()).unwrap();
        }
        assert_eq!(lock(&subscriptions.last_used).len(), MAX_SUBSCRIPTIONS);
        assert!(Arc::ptr_eq(&busy, &subscriptions.get("busy").unwrap()));
    }
}
