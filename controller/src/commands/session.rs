//! What every one-shot command gathers: the cluster, the clouds, and the leader's record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use berth_provider::{BudgetSettings, CallResult, Host, Provider, SecretKey, lock};
use berth_state::recovery::Settings;
use berth_state::{
    Attachment, Claim, CsiDriver, CsiNode, DriverName, Event, Failure, Inspection, Node,
    PersistentVolume, Pod, PodRef, Policy, PvName, Watch,
};

use super::leases::{self, Leader};
use super::terminal::with_progress;
use crate::cli::QueryFlags;
use crate::clock::Clock;
use crate::cluster::api::{self, Api};
use crate::cluster::messages::EngineKind;
use crate::cluster::slim::Kind;
use crate::cluster::{config, secrets, watch};
use crate::election::LeaderRecord;

/// A person is waiting, so a driver that does not answer by then is reported.
const DRIVER_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

pub(super) struct Session {
    pub api: Api,
    /// The one given, or else the kubeconfig's.
    pub namespace: String,
    pub providers: BTreeMap<DriverName, Arc<dyn Provider>>,
    /// Why each cloud that was asked for cannot be used.
    pub unusable_clouds: Vec<String>,
    /// The Secrets from which the providers took their configuration.
    pub secrets: Vec<SecretKey>,
    pub policy: Policy,
    /// The leader's, or else with every part off.
    pub recovery: Settings,
    pub leader: Result<Option<Leader>, api::Error>,
    pub clock: Clock,
}

struct ReadOnly {
    budget: BudgetSettings,
    renamed: Option<DriverName>,
    api: Api,
    secrets_found: Mutex<Vec<SecretKey>>,
}

#[async_trait]
impl Host for ReadOnly {
    fn budget_settings(&self) -> BudgetSettings {
        self.budget
    }

    fn may_change_cloud(&self) -> bool {
        false
    }

    fn record_call(&self, _: &'static str, _: CallResult) {}

    fn driver_name(&self) -> Option<DriverName> {
        self.renamed.clone()
    }

    async fn read_secret(&self, key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
        let secret = secrets::read(&self.api, key).await?;
        if secret.is_some() {
            lock(&self.secrets_found).push(key.clone());
        }
        Ok(secret)
    }
}

impl Session {
    pub(super) async fn open(flags: &QueryFlags) -> anyhow::Result<Self> {
        let config = config::load(&flags.cluster).await?;
        let namespace = flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let api = Api::new(config, &flags.cluster)?;
        let (mut providers, mut unusable_clouds, mut secrets) = (BTreeMap::new(), vec![], vec![]);
        for name in flags.clouds.enabled() {
            let host = Arc::new(ReadOnly {
                budget: flags.clouds.budget(),
                renamed: flags.clouds.driver_name(name),
                api: api.clone(),
                secrets_found: Mutex::default(),
            });
            match flags.clouds.connect(name, host.clone(), DRIVER_ANSWERS_WITHIN).await {
                Ok(provider) => drop(providers.insert(provider.dialect().driver(), provider)),
                Err(error) => unusable_clouds.push(format!("{error:#}")),
            }
            secrets.append(&mut lock(&host.secrets_found));
        }
        let leader = leases::leader(&api, &flags.leases).await;
        let record = leader.as_ref().ok().and_then(Option::as_ref).map(|it| it.record.clone());
        let LeaderRecord { mut policy, recovery, .. } = record.unwrap_or_default();
        policy.mode = flags.mode.unwrap_or(policy.mode);
        let recovery = recovery.unwrap_or_else(|| {
            let mut settings = Settings::default();
            settings.lease = flags.leases.full_name_in(policy.mode);
            settings
        });
        let clock = Clock::start();
        Ok(Self {
            api,
            namespace,
            providers,
            unusable_clouds,
            secrets,
            policy,
            recovery,
            leader,
            clock,
        })
    }

    /// The providers that can read a machine's power.
    pub(super) fn clouds(&self) -> impl Iterator<Item = (&DriverName, &Arc<dyn Provider>)> {
        self.providers.iter().filter(|(_, it)| it.dialect().capabilities().knows_machines)
    }

    /// A sentence for each driver whose volumes cannot be verified.
    pub(super) fn unverified_drivers(&self) -> impl Iterator<Item = String> {
        let unlisted = self.providers.iter().filter(|(_, it)| !it.dialect().capabilities().lists);
        unlisted.map(|(driver, _)| {
            format!(
                "{driver} does not list where its volumes are published, so they are not verified"
            )
        })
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

    pub(super) async fn list<K: EngineKind>(&self) -> anyhow::Result<Vec<Event>> {
        Ok(self.changes::<K>().await?.into_iter().map(K::event).collect())
    }

    /// The steps of one list.
    pub(super) async fn changes<K: Kind>(&self) -> anyhow::Result<Vec<Watch<K::Key, K>>> {
        let mut changes = Vec::new();
        let take = |change| {
            changes.push(change);
            std::future::ready(())
        };
        let list = watch::list::<K, _>(&self.api, take).await;
        list.with_context(|| format!("cannot list {}s", K::NAME))?;
        Ok(changes)
    }
}

/// A volume is in the namespace of its claim, or of a pod that has it inline. `None` means any.
pub(super) fn is_in_namespace(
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
