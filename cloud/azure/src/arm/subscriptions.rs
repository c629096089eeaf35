//! The quotas of one subscription.

use berth_provider::{Access, Bucket, Budget, Quota};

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

impl Subscription {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            reads: budget.separate_bucket(READS),
            writes: budget.separate_bucket(WRITES),
            lists: budget.separate_bucket(LISTS),
        }
    }
}
