//! What every one-shot command gathers: the cluster, the clouds, and what Berth's leader has posted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use berth_provider::{BudgetSettings, CallResult, Host, Provider};
use berth_state::*;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::sync::mpsc;

use super::terminal::with_progress;
use crate::cli::QueryFlags;
use crate::clock::Clock;
use crate::cluster::api::{self, Api, REQUEST_TIMEOUT, Request, escape};
use crate::cluster::slim::Kind;
use crate::cluster::{config, watch};
use crate::election::Bulletin;

pub(super) struct Session {
    pub api: Api,
    /// The one given, or else the kubeconfig's.
    pub namespace: String,
    pub providers: BTreeMap<DriverName, Arc<dyn Provider>>,
    /// Why each cloud that was asked for cannot be used.
    pub unusable_clouds: Vec<String>,
    pub policy: Policy,
    pub leader: Option<Leader>,
    pub clock: Clock,
}

pub(super) struct Leader {
    pub identity: String,
    pub bulletin: Bulletin,
}

struct ReadOnly(BudgetSettings);

impl Host for ReadOnly {
    fn budget_settings(&self) -> BudgetSettings {
        self.0
    }

    fn may_change_cloud(&self) -> bool {
        false
    }

    fn record_call(&self, _: &'static str, _: CallResult) {}
}

impl Session {
    pub(super) async fn open(flags: &QueryFlags) -> anyhow::Result<Self> {
        let config = config::load(&flags.cluster).await?;
        let mut session = Self {
            namespace: flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            api: Api::new(config, &flags.cluster)?,
            providers: BTreeMap::new(),
            unusable_clouds: Vec::new(),
            policy: Policy::default(),
            leader: None,
            clock: Clock::start(),
        };
        for name in flags.clouds.enabled() {
            match flags.clouds.connect(name, Arc::new(ReadOnly(flags.clouds.budget()))).await {
                Ok(provider) => {
                    drop(session.providers.insert(provider.dialect().driver(), provider))
                }
                Err(error) => session.unusable_clouds.push(format!("{error:#}")),
            }
        }
        for mode in [Mode::Controller, Mode::Monitor] {
            if session.leader.is_none() {
                let lease = session
                    .live_lease(
                        &flags.leases.leader_elect_resource_namespace,
                        flags.leases.name_in(mode),
                    )
                    .await;
                session.leader = lease.ok().flatten().and_then(|(identity, lease)| {
                    Some(Leader { identity, bulletin: Bulletin::on(&lease)? })
                });
            }
        }
        session.policy = session
            .leader
            .as_ref()
            .map(|leader| leader.bulletin.policy.clone())
            .unwrap_or_default();
        session.policy.mode = flags.mode.unwrap_or(session.policy.mode);
        Ok(session)
    }

    /// `Null` if there is no such object.
    pub(super) async fn get(&self, path: String) -> Result<Value, api::Error> {
        match self.api.call_now(Request::get(path), REQUEST_TIMEOUT).await {
            Ok(body) => serde_json::from_slice(&body)
                .map_err(|error| api::Error::Unreachable(error.to_string())),
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(Value::Null),
            Err(error) => Err(error),
        }
    }

    /// A lease with its holder, if that renewed it of late. A single look has to trust the clocks.
    pub(super) async fn live_lease(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<(String, Lease)>, api::Error> {
        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}",
            escape(namespace),
            escape(name)
        );
        let lease: Lease = serde_json::from_value(self.get(path).await?).unwrap_or_default();
        let holder = lease.spec.as_ref().and_then(|spec| {
            let expiry =
                spec.renew_time.as_ref()?.0.as_second() + i64::from(spec.lease_duration_seconds?);
            spec.holder_identity
                .clone()
                .filter(|holder| !holder.is_empty() && jiff::Timestamp::now().as_second() <= expiry)
        });
        Ok(holder.map(|holder| (holder, lease)))
    }

    pub(super) async fn inspect(&self) -> anyhow::Result<Inspection> {
        let listing = async {
            tokio::try_join!(
                self.list::<Pod>(),
                self.list::<Claim>(),
                self.list::<PersistentVolume>(),
                self.list::<CsiDriver>(),
                self.list::<Node>(),
                self.list::<CsiNode>(),
                self.list::<Attachment>(),
            )
        };
        let lists: [_; 7] = with_progress("Listing the cluster", listing).await?.into();
        let dialects = self.providers.values().map(|provider| provider.dialect()).collect();
        Ok(Inspection::new(
            self.policy.clone(),
            dialects,
            lists.into_iter().flatten(),
            self.clock.now(),
        ))
    }

    /// Tells the inspection whether the machines that hold disks back are running.
    pub(super) async fn read_power(&self, inspection: &mut Inspection) {
        let pairs = inspection.pairs();
        for (driver, provider) in &self.providers {
            let held = pairs.iter().filter(|pair| {
                pair.driver.as_ref() == Some(driver)
                    && matches!(
                        pair.verdict,
                        Verdict::Waiting(Wait::StillMounted(_) | Wait::OnFormerMachine(..))
                    )
            });
            let machines: std::collections::BTreeSet<_> =
                held.filter_map(|pair| pair.machine.clone()).collect();
            if !machines.is_empty() {
                inspection.set_power(
                    driver,
                    with_progress(
                        "Reading power states",
                        provider.power(&Vec::from_iter(machines)),
                    )
                    .await,
                );
            }
        }
    }

    async fn list<K: Kind>(&self) -> anyhow::Result<Vec<Event>> {
        let (sender, mut receiver) = mpsc::channel(1024);
        let mut events = Vec::new();
        let list = async move { watch::list::<K>(&self.api, &sender).await };
        let collect = async { while receiver.recv_many(&mut events, 1024).await > 0 {} };
        tokio::join!(list, collect).0.with_context(|| format!("cannot list {}s", K::NAME))?;
        Ok(events)
    }
}

/// The namespace of a volume: that of its claim, or of a pod that has it inline.
pub(super) fn is_in(
    namespace: Option<&str>,
    inspection: &Inspection,
    pv: Option<&PvName>,
    pods: &[PodRef],
) -> bool {
    let claim = pv.and_then(|pv| inspection.pv(pv)?.claim.as_ref()).map(|claim| &claim.name);
    namespace.is_none_or(|namespace| {
        claim
            .into_iter()
            .chain(pods.iter().map(|pod| &pod.name))
            .any(|name| *name.namespace == *namespace)
    })
}

/// When the pair's present work began, as far as its VolumeAttachment tells.
pub(super) fn work_started(pair: &PairReport) -> Option<Time> {
    let (_, attachment) = pair.attachment.as_ref()?;
    let attach =
        || attachment.status.attach_error.as_ref().map_or(attachment.created, |error| error.time);
    attachment.deleted.or_else(|| (pair.direction == Direction::Attach).then(attach))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
