//! The operations under way in a zone. Listing them costs much quota, so callers share a listing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use berth_provider::{Rank, lock};
use berth_state::MachineId;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::operation::FIELDS;
use super::{Api, Error, Operation, Region};
use crate::id::{InstancePath, Scope};

/// New callers wait for a listing in flight, unless it takes longer than this.
const OVERTAKEN_AFTER: Duration = Duration::from_secs(5);

type Unfinished = BTreeMap<MachineId, Vec<Operation>>;

/// One listing's result, for everybody who asked before it began.
type Listing = OnceCell<Result<Unfinished, Error>>;

/// The zones in which somebody waits for a listing.
#[derive(Default)]
pub(super) struct SharedListings(Mutex<BTreeMap<Scope, Weak<Zone>>>);

#[derive(Default)]
struct Zone {
    /// The listing that has yet to begin.
    next: Mutex<Arc<Listing>>,
    in_flight: tokio::sync::Mutex<()>,
}

impl SharedListings {
    fn zone(&self, scope: &Scope) -> Arc<Zone> {
        let mut zones = lock(&self.0);
        zones.retain(|_, zone| zone.strong_count() > 0);
        let zone = zones.get(scope).and_then(Weak::upgrade).unwrap_or_default();
        zones.insert(scope.clone(), Arc::downgrade(&zone));
        zone
    }
}

impl Api {
    /// The attaches and detaches of an instance that have yet to end, whoever asked for them.
    /// The answer comes from a listing that began after this call.
    pub(crate) async fn unfinished_operations(
        &self,
        instance: &InstancePath,
    ) -> Result<Vec<Operation>, Error> {
        let region = self.regions.get(&instance.zone.quota_key())?;
        let zone = region.listings.zone(&instance.zone);
        let listing = lock(&zone.next).clone();
        let list = async || {
            let _alone = timeout(OVERTAKEN_AFTER, zone.in_flight.lock()).await;
            let reserved = region.operation_lists.reserve_ranked(Rank::SHARED).await;
            // From here on, a new caller needs a later listing.
            *lock(&zone.next) = Arc::default();
            reserved?;
            self.list_unfinished(&region, &instance.zone).await
        };
        let unfinished = listing.get_or_init(list).await.as_ref().map_err(Error::clone)?;
        Ok(unfinished.get(&instance.id()).cloned().unwrap_or_default())
    }

    async fn list_unfinished(&self, region: &Region, zone: &Scope) -> Result<Unfinished, Error> {
        let first_page = || {
            let request = self.list(&format!("{zone}/operations"), FIELDS);
            request.query(&[("filter", "status != DONE")])
        };
        let (call, bucket) = ("zoneOperations.list", &region.operation_lists);
        let operations: Vec<Operation> =
            self.read_all(call, region, bucket, first_page, Rank::SHARED).await?;
        let mut unfinished = Unfinished::new();
        for operation in operations {
            if let Some(instance) = operation.unfinished_on() {
                unfinished.entry(instance.id()).or_default().push(operation);
            }
        }
        Ok(unfinished)
    }
}
