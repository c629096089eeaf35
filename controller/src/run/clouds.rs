//! Reads of the clouds that only inform people: the first login, and the power of machines that
//! keep a pod waiting. No decision uses them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_provider::{Provider, Urgency};
use berth_state::{
    CloudFindings, DriverName, Engine, MachineId, NodeName, Outage, PvName, Reading, Time,
};
use tokio::sync::watch;

use crate::election::{Disagreement, Findings, PowerReading, PowerState};
use crate::history::{Announcement, Announcer};
use crate::logging::shortened;
use crate::logins::Logins;
use crate::metrics::Metrics;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Questions {
    now: Time,
    found: CloudFindings,
    outages: Vec<(PvName, Outage)>,
    /// For each cloud that has yet to accept the credentials: a machine to ask about, if any.
    logins: Vec<(DriverName, Option<MachineId>)>,
}

pub(super) struct Asker {
    providers: BTreeMap<DriverName, Arc<dyn Provider>>,
    logins: Arc<Logins>,
    metrics: Arc<Metrics>,
    announcer: Announcer,
    power: BTreeMap<NodeName, PowerReading>,
    next_login: Time,
}

impl Questions {
    pub(super) fn of(engine: &Engine, logins: &Logins, now: Time) -> Self {
        let with_machine = |driver| {
            let machine = engine.machines(&driver).pop();
            (driver, machine)
        };
        let unproven = logins.unproven().into_iter().filter(|_| engine.is_synced());
        let (mut found, mut outages) = (engine.cloud_findings(), engine.outages(now));
        found.holders.truncate(Findings::MAX_ENTRIES);
        outages.truncate(Findings::MAX_ENTRIES);
        Self { now, found, outages, logins: unproven.map(with_machine).collect() }
    }

    fn findings(&self, power: &BTreeMap<NodeName, PowerReading>) -> Findings {
        let CloudFindings { verified, disagreements, .. } = &self.found;
        let verified = verified.iter().map(|(it, at)| (it.clone(), at.map(Time::unix_seconds)));
        let shown = disagreements.iter().take(Findings::MAX_ENTRIES);
        let shown = shown.map(|(volume, node, drift)| Disagreement {
            volume: shortened(volume),
            node: node.clone(),
            kind: drift.label().into(),
            message: shortened(drift),
        });
        Findings {
            verified: verified.collect(),
            disagreements: shown.collect(),
            power: power.clone(),
            outages: self.outages.iter().map(|(pv, it)| (pv.clone(), it.clone().into())).collect(),
            omitted: disagreements.len().saturating_sub(Findings::MAX_ENTRIES),
        }
    }
}

impl Asker {
    pub(super) fn new(
        providers: BTreeMap<DriverName, Arc<dyn Provider>>,
        logins: Arc<Logins>,
        metrics: Arc<Metrics>,
        announcer: Announcer,
    ) -> Self {
        let (power, next_login) = Default::default();
        Self { providers, logins, metrics, announcer, power, next_login }
    }

    pub(super) async fn run(
        mut self,
        mut questions: watch::Receiver<Arc<Questions>>,
        findings: watch::Sender<Findings>,
    ) {
        while questions.changed().await.is_ok() {
            let asked = questions.borrow_and_update().clone();
            let holders = &asked.found.holders;
            self.power.retain(|node, last| {
                holders.iter().any(|(it, _, machine)| it == node && *machine == last.machine)
            });
            // A cloud that hangs must not keep the rest from the Lease.
            findings.send_replace(asked.findings(&self.power));
            self.log_in(&asked).await;
            self.read_power(&asked).await;
            findings.send_replace(asked.findings(&self.power));
        }
    }

    async fn log_in(&mut self, asked: &Questions) {
        let due = asked.now >= self.next_login;
        for (driver, machine) in asked.logins.iter().filter(|_| due) {
            self.next_login = asked.now + READ_AGAIN_AFTER;
            // Until a node has the driver there is nothing to ask about, and no disk to attach.
            let readings = match self.providers.get(driver).zip(machine.clone()) {
                Some((provider, machine)) => {
                    provider.verify_volumes_are_attached(&[machine], Urgency::Shared).await
                }
                None => Vec::new(),
            };
            let failure = readings.into_iter().find_map(|(_, reading)| match reading {
                Reading::Unknown(failure) => Some(failure),
                _ => None,
            });
            let cause = failure.as_ref().map(shortened);
            self.metrics.record_cloud_up(driver, failure.is_none());
            if self.logins.record(driver, failure) && cause.is_some() {
                tracing::error!(driver = driver.as_str(), cause, "cannot read the cloud");
            }
        }
    }

    async fn read_power(&mut self, asked: &Questions) {
        for (driver, provider) in &self.providers {
            let is_due = |node: &NodeName| {
                let last = self.power.get(node).map(|it| Time::from_unix_seconds(it.at));
                last.is_none_or(|last| asked.now >= last + READ_AGAIN_AFTER)
            };
            let due =
                asked.found.holders.iter().filter(|(node, it, _)| it == driver && is_due(node));
            let nodes: BTreeMap<_, _> = due.map(|(node, _, it)| (it.clone(), node)).collect();
            if nodes.is_empty() {
                continue;
            }
            for (machine, reading) in provider.power(&Vec::from_iter(nodes.keys().cloned())).await {
                let Some(node) = nodes.get(&machine).copied() else { continue };
                let (state, at) = (PowerState::from(&reading), asked.now.unix_seconds());
                let reading = PowerReading { machine, state, at };
                let last = self.power.insert(node.clone(), reading.clone());
                if state != PowerState::Unreadable && last.is_none_or(|it| it.state != state) {
                    self.announcer.announce(Announcement::of_power(node, &reading));
                }
            }
        }
    }
}
