//! ARM's own request limits, and Compute's behind them.

use std::{collections::HashMap, time::Duration};

use super::{
    key::Key,
    request::{Collection, Route, Verb},
};
use crate::bucket::Bucket;

const FEWEST_WORTH_SWEEPING: usize = 1024;
const POLICIES_HEADER: &str = "x-ms-ratelimit-remaining-resource";

/// One of Compute's throttling policies. Rates are a capacity and a refill per minute.
struct Policy {
    name: &'static str,
    per_resource: Option<(u32, u32)>,
    per_subscription: (u32, u32),
}

impl Policy {
    fn of(route: &Route, key: &Key) -> Option<Self> {
        let uniform = key.scale_set().is_some();
        let (name, per_resource, per_subscription) = match route {
            Route::Update(Verb::Delta, _) => ("AttachDetachVMDisks", Some((12, 4)), (1500, 500)),
            Route::Update(..) if uniform => ("UpdateVMScaleSetVM", Some((12, 4)), (1500, 500)),
            Route::Update(..) => ("UpdateVM", Some((12, 4)), (1500, 500)),
            Route::GetVm | Route::GetInstanceView if uniform => {
                ("GetVMScaleSetVM", Some((36, 12)), (6000, 2000))
            }
            Route::GetVm | Route::GetInstanceView => ("LowCostGet", Some((36, 12)), (24_000, 8000)),
            Route::List(Collection::ScaleSetVms) => {
                ("HighCostGetVMScaleSet", Some((30, 10)), (1080, 360))
            }
            Route::List(Collection::GroupVms | Collection::SubscriptionVms) => {
                ("HighCostGet", None, (900, 300))
            }
            Route::Poll(_) => ("GetOperation", Some((45, 15)), (15_000, 5000)),
            _ => return None,
        };
        Some(Self { name, per_resource, per_subscription })
    }
}

/// The headers that say what is left.
pub(super) type Headroom = Vec<(&'static str, String)>;

/// A call that a quota refused.
pub(super) struct Throttled {
    pub(super) wait: Duration,
    /// Compute names the policy that is used up. ARM's own limits name nothing.
    pub(super) headroom: Headroom,
}

#[derive(Default)]
pub(super) struct Quotas {
    buckets: HashMap<(&'static str, String), Bucket>,
    sweep_at: usize,
}

impl Quotas {
    /// Charges a call about `resource`, or says how long it has to wait.
    pub(super) fn charge(&mut self, route: &Route, resource: &Key) -> Result<Headroom, Throttled> {
        self.sweep();
        let subscription = resource.subscription();
        let (header, bucket) = match route {
            Route::Update(..) | Route::PowerOff => {
                ("x-ms-ratelimit-remaining-subscription-writes", Bucket::per_second(200, 10))
            }
            _ => ("x-ms-ratelimit-remaining-subscription-reads", Bucket::per_second(250, 25)),
        };
        let left = self
            .take(header, subscription, bucket)
            .map_err(|wait| Throttled { wait, headroom: Vec::new() })?;
        let mut headroom = vec![(header, left.to_string())];

        if let Some(policy) = Policy::of(route, resource) {
            let scopes = [
                (resource.as_str(), "Resource", policy.per_resource),
                (subscription, "Subscription", Some(policy.per_subscription)),
            ];
            let mut remaining = Vec::new();
            for (id, scope, rate) in scopes {
                if let Some((capacity, refill)) = rate {
                    let taken = self.take(policy.name, id, Bucket::per_minute(capacity, refill));
                    let left = taken.unwrap_or(0);
                    remaining.push(format!("Microsoft.Compute/{}{scope};{left}", policy.name));
                    if let Err(wait) = taken {
                        headroom.push((POLICIES_HEADER, remaining.join(",")));
                        return Err(Throttled { wait, headroom });
                    }
                }
            }
            headroom.push((POLICIES_HEADER, remaining.join(",")));
        }
        Ok(headroom)
    }

    fn take(&mut self, name: &'static str, id: &str, fresh: Bucket) -> Result<u32, Duration> {
        let bucket = self.buckets.entry((name, id.to_owned())).or_insert(fresh);
        bucket.take()
    }

    /// A full bucket is as good as none. Sweeping only on doubling keeps the cost per call flat.
    fn sweep(&mut self) {
        if self.buckets.len() >= self.sweep_at {
            self.buckets.retain(|_, bucket| !bucket.is_full());
            self.sweep_at = (2 * self.buckets.len()).max(FEWEST_WORTH_SWEEPING);
        }
    }
}
