//! The client of Azure Resource Manager. Every request passes its resource's quota, then its
//! subscription's budget, and is sent once.

mod error;
mod listing;
mod operation;
mod pacer;
mod request;
mod shares;
mod subscriptions;

use std::sync::Arc;

use berth_provider::http::{Endpoint, Http, Reply};
use berth_provider::replies::MAX_RESOURCE_BYTES;
use berth_provider::{
    Accounts, Admission, Bucket, CallResult, Denied, Host, PollTimes, PowerOff, Rank, SetupError,
};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, IF_MATCH};
use reqwest::{Method, StatusCode};

pub(crate) use self::error::{ArmError, Cause, Lookup, Rejection, reading};
pub(crate) use self::operation::Ending;
use self::pacer::{Key, Meter, Pacer};
use self::request::{Draft, Requests};
pub(crate) use self::request::{Listing, Update};
use self::subscriptions::Subscription;
use crate::auth::Tokens;
use crate::id::{DiskPath, VmPath};
use crate::model::{Disk, Vm};

pub(crate) struct Arm {
    http: Http,
    tokens: Arc<Tokens>,
    requests: Requests,
    subscriptions: Accounts<Subscription>,
    pacer: Pacer,
    poll_times: PollTimes,
}

/// How a request is accounted for.
struct Call {
    name: &'static str,
    /// The quota of its resource, where Azure keeps one.
    quota: Option<Key>,
}

/// The right to send one update without queueing.
pub(crate) struct Turn(Arc<Subscription>);

impl Arm {
    pub(crate) fn new(
        endpoint: Endpoint,
        tokens: Tokens,
        host: Arc<dyn Host>,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            requests: Requests::new(&endpoint),
            http: Http::new(endpoint)?,
            tokens: Arc::new(tokens),
            pacer: Pacer::new(host.budget_settings()),
            poll_times: PollTimes::default(),
            subscriptions: Accounts::new(host, Subscription::new),
        })
    }

    pub(crate) async fn vm(&self, vm: &VmPath, rank: Rank) -> Lookup<Vm> {
        let call = Call { name: "GetVirtualMachine", quota: Some((Meter::Get, vm.to_string())) };
        let draft = self.requests.get_vm(vm).await?;
        let reply = self.read(&vm.pool.group.subscription, &call, draft, rank);
        lookup(reply.await, "the VM", Vm::parse)
    }

    pub(crate) async fn disk(&self, disk: &DiskPath, rank: Rank) -> Lookup<Disk> {
        let call = Call { name: "GetDisk", quota: None };
        let draft = self.requests.get_disk(disk).await?;
        let reply = self.read(&disk.group.subscription, &call, draft, rank);
        lookup(reply.await, "the disk", Disk::parse)
    }

    pub(crate) async fn turn(&self, vm: &VmPath, rank: Rank) -> Result<Turn, ArmError> {
        let subscription =
            self.subscriptions.get(&vm.pool.group.subscription).map_err(ArmError::NotSent)?;
        self.pacer.take(&(Meter::Update, vm.to_string())).await?;
        subscription.writes.reserve_ranked(rank).await?;
        Ok(Turn(subscription))
    }

    /// Sends an update and follows it. An error means that it was not accepted.
    pub(crate) async fn update(
        &self,
        turn: Turn,
        vm: &VmPath,
        update: Update,
        rank: Rank,
    ) -> Result<Ending, ArmError> {
        let name = match update {
            Update::Delta(_) => "AttachDetachDataDisks",
            Update::WholeList { .. } => "UpdateVirtualMachine",
        };
        let call = Call { name, quota: Some((Meter::Update, vm.to_string())) };
        let draft = self.requests.update(vm, update).await?;
        match self.send(&turn.0.writes, &call, draft, MAX_RESOURCE_BYTES).await {
            Ok(mut accepted) => {
                // A large body would keep other replies waiting for as long as the operation runs.
                accepted.body = Bytes::new();
                Ok(self.follow(vm, &accepted, rank).await)
            }
            Err(ArmError::Unclear(failure)) => Ok(Ending::Unseen(failure)),
            Err(error) => Err(error),
        }
    }

    /// `Ok` means only accepted.
    pub(crate) async fn power_off(&self, vm: &VmPath, request: &PowerOff) -> Result<(), ArmError> {
        let subscription =
            self.subscriptions.get(&vm.pool.group.subscription).map_err(ArmError::NotSent)?;
        let (call, draft) =
            (Call { name: "PowerOff", quota: None }, self.requests.power_off(vm).await?);
        let admission = subscription.writes.admit_power_off(request);
        self.send_once(admission, &call, draft, MAX_RESOURCE_BYTES).await.map(drop)
    }

    async fn read(
        &self,
        subscription: &str,
        call: &Call,
        draft: Draft,
        rank: Rank,
    ) -> Result<Reply, ArmError> {
        let subscription = self.subscriptions.get(subscription).map_err(ArmError::NotSent)?;
        self.reserve_read(&subscription, call, rank).await?;
        self.send(&subscription.reads, call, draft, MAX_RESOURCE_BYTES).await
    }

    async fn reserve_read(
        &self,
        subscription: &Subscription,
        call: &Call,
        rank: Rank,
    ) -> Result<(), ArmError> {
        if let Some(quota) = &call.quota {
            self.pacer.take(quota).await?;
        }
        Ok(subscription.reads.reserve_ranked(rank).await?)
    }

    /// The caller has reserved its place in `bucket`.
    async fn send(
        &self,
        bucket: &Bucket,
        call: &Call,
        draft: Draft,
        reply_limit: usize,
    ) -> Result<Reply, ArmError> {
        self.send_once(bucket.admit_reserved(), call, draft, reply_limit).await
    }

    async fn send_once(
        &self,
        admission: impl Future<Output = Result<Admission, Denied>>,
        call: &Call,
        draft: Draft,
        reply_limit: usize,
    ) -> Result<Reply, ArmError> {
        let is_post = draft.method == Method::POST;
        let authorization = self.tokens.authorization().await.map_err(ArmError::NotSent)?;
        let mut request =
            self.http.request(draft.method, &draft.url).header(AUTHORIZATION, authorization);
        if let Some(etag) = draft.if_match {
            request = request.header(IF_MATCH, etag);
        }
        if !draft.body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json").body(draft.body);
        } else if is_post {
            // ARM refuses a POST that does not state its length.
            request = request.header(CONTENT_LENGTH, 0);
        }
        // Last, so that nothing waits between the check of the lease and the request.
        let admission = admission.await?;
        let reply = self.http.send_within(request, reply_limit).await;
        let result = reply.as_ref().map_or(CallResult::Failed, |reply| self.note(call, reply));
        if reply.as_ref().is_ok_and(names_a_used_up_quota) {
            admission.finish(call.name, result);
        } else {
            admission.finish_for_account(call.name, result);
        }
        tracing::debug!(call = call.name, path = draft.url.path(), ?result, "called Azure");
        match reply? {
            reply if reply.status.is_success() => Ok(reply),
            reply => Err(ArmError::of(&reply)),
        }
    }

    /// Acts on what a reply says about the token and the quotas.
    fn note(&self, call: &Call, reply: &Reply) -> CallResult {
        match (reply.status, &call.quota) {
            (StatusCode::TOO_MANY_REQUESTS, Some(quota))
                if only_the_resource_is_throttled(reply) =>
            {
                self.pacer.hold(quota, reply.retry_after());
                CallResult::ResourceThrottled
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => {
                CallResult::Throttled { retry_after: reply.retry_after() }
            }
            (StatusCode::UNAUTHORIZED, _) => {
                self.tokens.rejected();
                CallResult::Failed
            }
            (status, _) if status.is_success() => CallResult::Succeeded,
            _ => CallResult::Failed,
        }
    }
}

/// Compute lists the headroom of each policy, as in `Microsoft.Compute/UpdateVMResource;0`.
fn used_up_policies(reply: &Reply) -> impl Iterator<Item = &str> {
    let headers = reply.headers.get_all("x-ms-ratelimit-remaining-resource");
    let policies = headers
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    policies.filter_map(|policy| policy.trim().strip_suffix(";0"))
}

/// A quota that the reply names counts only calls of the same kind, so only those need to pause.
fn names_a_used_up_quota(reply: &Reply) -> bool {
    used_up_policies(reply).next().is_some()
        || reply.header("x-ms-ratelimit-remaining-subscription-writes") == Some("0")
}

fn only_the_resource_is_throttled(reply: &Reply) -> bool {
    let mut used_up = used_up_policies(reply).peekable();
    used_up.peek().is_some() && used_up.all(|policy| policy.contains("Resource"))
}

fn lookup<T>(
    reply: Result<Reply, ArmError>,
    what: &str,
    parse: fn(&[u8]) -> serde_json::Result<T>,
) -> Lookup<T> {
    match reply {
        Ok(reply) => parse(&reply.body).map(Some).map_err(|_| ArmError::unreadable(what)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}
