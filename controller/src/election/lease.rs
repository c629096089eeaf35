//! One Lease, taken and renewed as client-go does it: every write is conditional, and expiry is
//! judged by how long this process has seen it unchanged, never by another machine's clock.

use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::api::coordination::v1::Lease as Object;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::Instant;

use super::LeaderRecord;
use crate::cluster::api::{Api, Error, Request, escape};

/// The stock attacher's identities never hold an underscore.
pub(crate) const IDENTITY_PREFIX: &str = "berth_";
/// On a driver's lease: the main lease with which it passes from replica to replica.
const FOLLOWS_ANNOTATION: &str = "berth/follows";

pub(super) struct Lease {
    api: Api,
    namespace: String,
    name: String,
    terms: Terms,
    /// `namespace/name` of the main lease, if this is a driver's.
    follows: Option<String>,
    seen: Option<(Object, Instant)>,
    /// Written with each renewal.
    pub record: Option<LeaderRecord>,
    /// A term can begin on a Lease that still names this process.
    pub is_new_term: bool,
}

#[derive(Clone)]
pub(super) struct Terms {
    pub identity: String,
    pub duration: Duration,
    pub request_timeout: Duration,
}

impl Lease {
    pub(super) fn new(
        api: Api,
        namespace: &str,
        name: &str,
        terms: Terms,
        main: Option<&Self>,
    ) -> Self {
        Self {
            api,
            namespace: namespace.into(),
            name: name.into(),
            terms,
            follows: main.map(Self::to_string),
            seen: None,
            record: None,
            is_new_term: false,
        }
    }

    /// Takes the other's place in the cluster, and keeps its own terms.
    pub(super) fn stand_for(&mut self, other: Self) {
        (self.namespace, self.name) = (other.namespace, other.name);
    }

    pub(super) fn holder(&self) -> Option<&str> {
        let (lease, _) = self.seen.as_ref()?;
        lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// The record that the last holder stored on the Lease.
    pub(super) fn stored_record(&self) -> Option<LeaderRecord> {
        LeaderRecord::on(&self.seen.as_ref()?.0)
    }

    fn is_mine(&self) -> bool {
        self.holder() == Some(&self.terms.identity)
    }

    /// When the holder's time will have run out, unless it renews.
    pub(super) fn expires_at(&self) -> Option<Instant> {
        let (lease, since) = self.seen.as_ref().filter(|_| self.holder().is_some())?;
        let seconds =
            lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        Some(*since + seconds.map_or(self.terms.duration, Duration::from_secs))
    }

    /// Held by another replica, whose right to it ended with its main lease.
    fn is_bequeathed(&self) -> bool {
        let annotations =
            self.seen.as_ref().and_then(|(lease, _)| lease.metadata.annotations.as_ref());
        self.follows.is_some()
            && annotations.and_then(|annotations| annotations.get(FOLLOWS_ANNOTATION))
                == self.follows.as_ref()
            && self.holder().is_some_and(|holder| holder.starts_with(IDENTITY_PREFIX))
    }

    pub(super) async fn observe(&mut self) -> Result<(), Error> {
        match self.send(Request::get(format!("{}/{}", self.collection(), escape(&self.name)))).await
        {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {
                // Its holder goes on acting until it next renews, so a deleted lease still runs out.
                let others = !self.is_mine()
                    && self.expires_at().is_some_and(|expiry| Instant::now() < expiry);
                self.seen = self.seen.take().filter(|_| others);
                Ok(())
            }
            result => result,
        }
    }

    /// Takes or renews the lease. `permitted` is asked just before each write.
    pub(super) async fn hold(&mut self, permitted: impl Fn() -> bool) -> Result<bool, Error> {
        if self.is_mine() && permitted() {
            match self.claim().await {
                Err(error)
                    if matches!(
                        error.status(),
                        Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)
                    ) => {}
                result => return result.map(|()| true),
            }
        }
        self.observe().await?;
        let available = self.is_mine()
            || self.is_bequeathed()
            || self.expires_at().is_none_or(|expiry| Instant::now() >= expiry);
        if !available || !permitted() {
            return Ok(false);
        }
        match self.claim().await {
            Err(error) if error.status() == Some(StatusCode::CONFLICT) => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub(super) async fn release(&mut self) -> Result<(), Error> {
        // A renewal may have been cut off half-way, so the version is read again.
        self.observe().await?;
        let Some((mut lease, _)) = self.seen.clone().filter(|_| self.is_mine()) else {
            return Ok(());
        };
        lease.spec.get_or_insert_default().holder_identity = None;
        self.store(lease).await
    }

    async fn claim(&mut self) -> Result<(), Error> {
        let renewing = self.is_mine();
        let mut lease = self.seen.as_ref().map(|(lease, _)| lease.clone()).unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        let annotations = lease.metadata.annotations.get_or_insert_default();
        // One that an earlier holder left would let that installation take the lease from this one.
        annotations.remove(FOLLOWS_ANNOTATION);
        annotations.extend(self.follows.clone().map(|main| (FOLLOWS_ANNOTATION.into(), main)));
        if let Some(record) = &mut self.record {
            if !renewing || self.is_new_term {
                record.inherit(LeaderRecord::on(&lease).unwrap_or_default());
            }
            record.store_on(&mut lease);
        }
        let now = MicroTime(k8s_openapi::jiff::Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        if !renewing {
            spec.holder_identity = Some(self.terms.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.terms.duration.as_secs_f64().ceil() as i32);
        self.store(lease).await
    }

    async fn store(&mut self, lease: Object) -> Result<(), Error> {
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, format!("{}/{}", self.collection(), escape(&self.name))),
            None => (Method::POST, self.collection()),
        };
        self.send(Request::json(method, path, json!(lease))).await
    }

    async fn send(&mut self, request: Request) -> Result<(), Error> {
        let body = self.api.call_now(request, self.terms.request_timeout).await?;
        let lease: Object = serde_json::from_slice(&body)?;
        let unchanged = self.seen.take().filter(|(old, _)| old.spec == lease.spec);
        self.seen = Some((lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
        Ok(())
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escape(&self.namespace))
    }
}

impl std::fmt::Display for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
