//! Carries out the engine's requests to the clouds.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use berth_provider::{
    BudgetSettings, CallResult, Host, Provider, SecretKey, SecretSource, Urgency,
};
use berth_state::{
    Batch, CloudRequest, Dialect, DriverName, Event, Failure, Input, Mode, Outcome, Reading, Scope,
};
use tokio::sync::mpsc;

use crate::clouds::CloudFlags;
use crate::cluster::api::Api;
use crate::cluster::messages::Message;
use crate::cluster::publish_secret::PublishSecret;
use crate::cluster::secrets;
use crate::election::Authority;
use crate::metrics::Metrics;

const DRIVER_STARTS_WITHIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Providers(BTreeMap<DriverName, Arc<dyn Provider>>);

struct CloudHost {
    name: &'static str,
    budget: BudgetSettings,
    renamed: Option<DriverName>,
    /// Known once the provider is made. Never set in `monitor` mode, which changes no cloud.
    driver: OnceLock<DriverName>,
    api: Api,
    authority: Arc<Authority>,
    metrics: Arc<Metrics>,
}

#[async_trait]
impl Host for CloudHost {
    fn budget_settings(&self) -> BudgetSettings {
        self.budget
    }

    fn may_change_cloud(&self) -> bool {
        self.driver.get().is_some_and(|driver| self.authority.may_send_change(driver))
    }

    fn may_power_off(&self) -> bool {
        self.authority.may_recover()
    }

    fn record_call(&self, call: &'static str, result: CallResult) {
        tracing::trace!(cloud = self.name, call, ?result, "called the cloud");
        self.metrics.record_call(self.name, call, result);
    }

    fn record_csi_call(&self, driver: &DriverName, method: &str, code: &str, took: Duration) {
        tracing::debug!(method, code, seconds = took.as_secs_f64(), "called the CSI driver");
        self.metrics.record_csi_call(driver, method, code, took);
    }

    fn driver_name(&self) -> Option<DriverName> {
        self.renamed.clone()
    }

    async fn read_secret(&self, key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
        secrets::read(&self.api, key).await
    }
}

impl Providers {
    pub(super) async fn connect(
        flags: &CloudFlags,
        mode: Mode,
        api: &Api,
        authority: &Arc<Authority>,
        metrics: &Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let mut providers = BTreeMap::new();
        for name in flags.enabled() {
            let host = Arc::new(CloudHost {
                name,
                budget: flags.budget(),
                renamed: flags.driver_name(name),
                driver: OnceLock::new(),
                api: api.clone(),
                authority: authority.clone(),
                metrics: metrics.clone(),
            });
            let provider = flags.connect(name, host.clone(), DRIVER_STARTS_WITHIN).await?;
            let driver = provider.dialect().driver();
            ensure!(
                !providers.contains_key(&driver),
                "two providers would serve {driver}; check --cloud-provider, --cloud-driver-name and --csi-address"
            );
            metrics.record_driver(&driver, provider.dialect().capabilities().lists);
            if mode != Mode::Monitor {
                host.driver.get_or_init(|| driver.clone());
            }
            providers.insert(driver, provider);
        }
        Ok(Self(providers))
    }

    pub(super) fn drivers(&self) -> Vec<DriverName> {
        self.0.keys().cloned().collect()
    }

    /// The drivers whose providers log in to a cloud.
    pub(super) fn clouds(&self) -> impl Iterator<Item = DriverName> {
        let clouds = self.0.iter().filter(|(_, it)| it.dialect().capabilities().knows_machines);
        clouds.map(|(driver, _)| driver.clone())
    }

    pub(super) fn dialects(&self) -> impl Iterator<Item = Arc<dyn Dialect>> {
        self.0.values().map(|provider| provider.dialect())
    }

    pub(super) fn all(&self) -> BTreeMap<DriverName, Arc<dyn Provider>> {
        self.0.clone()
    }

    pub(super) fn get(&self, driver: &DriverName) -> Option<Arc<dyn Provider>> {
        self.0.get(driver).cloned()
    }
}

pub(super) async fn execute(
    provider: Arc<dyn Provider>,
    driver: DriverName,
    request: CloudRequest,
    secret: PublishSecret,
    events: mpsc::Sender<Message>,
) {
    let event = match request {
        CloudRequest::Apply(batch) => {
            return apply(provider.as_ref(), &batch, &secret, &events).await;
        }
        CloudRequest::Verify { scope, machines } => {
            let urgency = if scope == Scope::Sweep { Urgency::Background } else { Urgency::Shared };
            let readings = provider.verify_volumes_are_attached(&machines, urgency).await;
            Event::Verified { driver, scope, machines: one_for_each(machines, readings) }
        }
        CloudRequest::Locate { machine, disks } => {
            let readings = provider.locate(&machine, &disks).await;
            Event::Located { machine, disks: one_for_each(disks, readings) }
        }
        CloudRequest::Power { machines } => {
            let readings = provider.power(&machines).await;
            Event::PowerRead { driver, machines: one_for_each(machines, readings) }
        }
    };
    let _ = events.send(event.into()).await;
}

/// Passes on each outcome as it comes, and exactly one for each disk.
async fn apply(
    provider: &dyn Provider,
    batch: &Batch,
    secret: &dyn SecretSource,
    events: &mpsc::Sender<Message>,
) {
    let mut open: Vec<_> = batch.disks().cloned().collect();
    let (reports, mut reported) = mpsc::channel(open.len().max(1));
    let work = async move {
        provider
            .apply_with_secrets(batch, secret, &|disk, outcome| {
                drop(reports.try_send((disk.clone(), outcome)))
            })
            .await;
    };
    let pass_on = async {
        let send = |disk, outcome| {
            events.send(Message::Engine(Input::Outcome {
                machine: batch.machine.clone(),
                disk,
                outcome,
            }))
        };
        while let Some((disk, outcome)) = reported.recv().await {
            if let Some(index) = open.iter().position(|open| *open == disk) {
                let _ = send(open.swap_remove(index), outcome).await;
            }
        }
        for disk in open.drain(..) {
            let _ = send(disk, Outcome::Unknown(unanswered()).into()).await;
        }
    };
    tokio::join!(work, pass_on);
}

/// The engine waits for an answer to each read, so a missing answer is reported as unknown.
fn one_for_each<K: Ord, T>(asked: Vec<K>, readings: Vec<(K, Reading<T>)>) -> Vec<(K, Reading<T>)> {
    let mut readings = BTreeMap::from_iter(readings);
    asked
        .into_iter()
        .map(|key| {
            readings.remove_entry(&key).unwrap_or_else(|| (key, Reading::Unknown(unanswered())))
        })
        .collect()
}

fn unanswered() -> Failure {
    Failure::new("the provider gave no answer")
}
