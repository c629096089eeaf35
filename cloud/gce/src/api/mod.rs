//! The client of the Compute Engine API. Every request passes the budget of its project and
//! region, and is sent once.

mod change;
mod error;
mod operation;
mod request_id;
mod unfinished;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use berth_provider::http::Http;
use berth_provider::replies::{AtMost, MAX_PAGE_BYTES, MAX_RESOURCE_BYTES};
use berth_provider::{
    Access, Accounts, Admission, Bucket, Budget, CallResult, Denied, Host, PollTimes, PowerOff,
    Quota, Rank, all_pages,
};
use berth_state::Failure;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

pub(crate) use self::change::Change;
pub(crate) use self::error::{Error, Kind};
pub(crate) use self::operation::Operation;
use self::unfinished::SharedListings;
use crate::auth::Tokens;
use crate::id::{DiskPath, InstancePath, Scope};
use crate::model::{Disk, Instance};

/// Google allows 1,500 calls a minute, and this bucket never admits more in any minute.
const fn quota(access: Access) -> Quota {
    Quota { access, capacity: 300, refill_per_second: 20.0 }
}

/// Google charges a filtered listing for the rows that it discards, and Berth cannot know how many
/// those are. So this only keeps a stream of attaches to a few listings a second, which they share.
const OPERATION_LISTS: Quota =
    Quota { access: Access::Read, capacity: 300, refill_per_second: 5.0 };

const LARGEST_PAGE: usize = 500;
/// Some 200,000 instances with a data disk each.
const MAX_LISTING_BYTES: usize = 128 << 20;

pub(crate) struct Api {
    http: Http,
    tokens: Tokens,
    regions: Accounts<Region>,
    poll_times: PollTimes,
}

struct Region {
    reads: Bucket,
    writes: Bucket,
    /// A page counts here as well as in `reads`.
    operation_lists: Bucket,
    listings: SharedListings,
}

impl Region {
    fn new(budget: &Budget) -> Self {
        Self {
            reads: budget.separate_bucket(quota(Access::Read)),
            writes: budget.separate_bucket(quota(Access::Write)),
            operation_lists: budget.separate_bucket(OPERATION_LISTS),
            listings: SharedListings::default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default = "AtMost::default")]
    items: AtMost<T, LARGEST_PAGE>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Zones {
    zones: Vec<String>,
}

impl Api {
    pub(crate) fn new(http: Http, tokens: Tokens, host: Arc<dyn Host>) -> Self {
        Self {
            http,
            tokens,
            regions: Accounts::new(host, Region::new),
            poll_times: PollTimes::default(),
        }
    }

    /// `None` means that Compute Engine itself says that it does not exist.
    pub(crate) async fn instance(
        &self,
        path: &InstancePath,
        rank: Rank,
    ) -> Result<Option<Instance>, Error> {
        let request = self.get(&path.to_string(), Instance::FIELDS);
        if_found(self.read("instances.get", &path.zone, request, rank).await)
    }

    pub(crate) async fn disk(&self, path: &DiskPath, rank: Rank) -> Result<Option<Disk>, Error> {
        let request = self.get(&path.to_string(), Disk::FIELDS);
        if_found(self.read("disks.get", &path.scope, request, rank).await)
    }

    pub(crate) async fn instances(&self, zone: &Scope, rank: Rank) -> Result<Vec<Instance>, Error> {
        let first_page = || self.list(&format!("{zone}/instances"), Instance::FIELDS);
        let region = self.regions.get(&zone.quota_key())?;
        self.read_all("instances.list", &region, &region.reads, first_page, rank).await
    }

    /// Replaces the disk's labels, unless they have changed. `Ok` means only accepted.
    pub(crate) async fn set_labels(
        &self,
        path: &DiskPath,
        labels: &BTreeMap<String, String>,
        fingerprint: &str,
        rank: Rank,
    ) -> Result<(), Error> {
        let region = self.regions.get(&path.scope.quota_key())?;
        region.writes.reserve_ranked(rank).await?;
        let body = json!({"labels": labels, "labelFingerprint": fingerprint});
        let request = self.request(Method::POST, &format!("{path}/setLabels")).json(&body);
        self.send("disks.setLabels", &region.writes, request).await.map(|IgnoredAny| ())
    }

    /// `Ok` means only accepted. An instance with a local SSD is refused unless its data may be lost.
    pub(crate) async fn stop(&self, path: &InstancePath, stop: &PowerOff) -> Result<(), Error> {
        let region = self.regions.get(&path.zone.quota_key())?;
        let options = [
            ("noGracefulShutdown", Some(true)),
            ("discardLocalSsd", stop.may_lose_local_data.then_some(true)),
        ];
        let request = self.request(Method::POST, &format!("{path}/stop"));
        let request = request.query(&options).header(CONTENT_LENGTH, 0);
        let admission = region.writes.admit_power_off(stop);
        let (operation, _): (Operation, _) =
            self.send_within("instances.stop", admission, request, MAX_RESOURCE_BYTES).await?;
        operation.result("instances.stop")
    }

    /// Every zone of the region that `zone` is in, itself among them.
    pub(crate) async fn zones_around(
        &self,
        zone: &Scope,
        rank: Rank,
    ) -> Result<BTreeSet<Scope>, Error> {
        const CALL: &str = "regions.get";
        let request = self.get(&zone.whole_region().to_string(), "zones");
        let reply: Zones = self.read(CALL, zone, request, rank).await?;
        let zones: Option<BTreeSet<_>> = reply.zones.iter().map(|it| zone.zone_at(it)).collect();
        zones.filter(|all| all.contains(zone)).ok_or_else(|| Error::unreadable(CALL).of_a_read())
    }

    /// `path` is made of parsed parts only.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.http.endpoint().url().clone();
        url.set_path(&format!("compute/v1/{path}"));
        self.http.request(method, &url)
    }

    fn get(&self, path: &str, fields: &str) -> RequestBuilder {
        self.request(Method::GET, path).query(&[("fields", fields)])
    }

    fn list(&self, path: &str, fields: &str) -> RequestBuilder {
        let request = self.get(path, &format!("items({fields}),nextPageToken"));
        request.query(&[("maxResults", LARGEST_PAGE)])
    }

    /// Each page is a read. If it is throttled, `bucket` pauses.
    async fn read_all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        region: &Region,
        bucket: &Bucket,
        first_page: impl Fn() -> RequestBuilder,
        rank: Rank,
    ) -> Result<Vec<T>, Error> {
        let total = &AtomicUsize::new(0);
        all_pages(|token| {
            let request = first_page().query(&[("pageToken", token)]);
            async move {
                region.reads.reserve_ranked(rank).await?;
                let sent =
                    self.send_within(call, bucket.admit_reserved(), request, MAX_PAGE_BYTES).await;
                let (page, bytes): (Page<T>, _) = sent.map_err(Error::of_a_read)?;
                if total.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_LISTING_BYTES {
                    let limit = MAX_LISTING_BYTES >> 20;
                    let text = format!("Compute Engine {call}: the listing is over {limit} MiB");
                    return Err(Failure::new(text).into());
                }
                Ok((page.items.entries, page.next_page_token))
            }
        })
        .await
    }

    async fn read<T: DeserializeOwned>(
        &self,
        call: &'static str,
        scope: &Scope,
        request: RequestBuilder,
        rank: Rank,
    ) -> Result<T, Error> {
        let region = self.regions.get(&scope.quota_key())?;
        region.reads.reserve_ranked(rank).await?;
        self.send(call, &region.reads, request).await.map_err(Error::of_a_read)
    }

    /// The caller has reserved its place in `bucket`.
    async fn send<T: DeserializeOwned>(
        &self,
        call: &'static str,
        bucket: &Bucket,
        request: RequestBuilder,
    ) -> Result<T, Error> {
        Ok(self.send_within(call, bucket.admit_reserved(), request, MAX_RESOURCE_BYTES).await?.0)
    }

    /// Also gives the size of the reply.
    async fn send_within<T: DeserializeOwned>(
        &self,
        call: &'static str,
        admission: impl Future<Output = Result<Admission, Denied>>,
        request: RequestBuilder,
        limit: usize,
    ) -> Result<(T, usize), Error> {
        let request = request.headers(self.tokens.headers().await?);
        // Last, so that nothing waits between the check of the lease and the request.
        let admission = admission.await?;
        let answer = match self.http.send_within(request, limit).await {
            Ok(reply) if reply.status.is_success() => serde_json::from_slice(&reply.body)
                .map(|value| (value, reply.body.len()))
                .map_err(|_| Error::unreadable(call)),
            Ok(reply) => Err(Error::from_reply(call, &reply)),
            Err(error) => Err(error.into()),
        };
        let kind = answer.as_ref().err().map(|error| error.kind);
        if kind == Some(Kind::BadToken) {
            self.tokens.rejected();
        }
        let result = match kind {
            None => CallResult::Succeeded,
            Some(Kind::Throttled(retry_after)) => CallResult::Throttled { retry_after },
            Some(Kind::InstanceBusy) => CallResult::ResourceThrottled,
            Some(_) => CallResult::Failed,
        };
        admission.finish(call, result);
        answer
    }
}

fn if_found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.kind == Kind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}
