//! How long a StatefulSet's pod is without its volume after a fault, in each mode.

use std::time::{Duration, Instant};

use berth_tests::paths::{CSI_NODES, NODES};
use berth_tests::{Berth, Database, Scene};
use futures::future::join_all;
use serde::Serialize;

use crate::report::Results;

pub(crate) const PATIENCE: Duration = Duration::from_secs(130);
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Fault {
    PowerOff,
    PowerOffAndNodeDeleted,
    PowerOffWithLeader,
    DiskDetached,
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Remedy {
    Controller,
    Attacher,
    Monitor,
    /// `controller` mode with `--fence-nodes`, and no recovery.
    FenceOnly,
    /// The stock programs, and a monitor that changes nothing.
    Stock,
}

impl Fault {
    const ALL: [Self; 5] = [
        Self::PowerOff,
        Self::PowerOffAndNodeDeleted,
        Self::PowerOffWithLeader,
        Self::DiskDetached,
        Self::Hang,
    ];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::PowerOff => "Power-off",
            Self::PowerOffAndNodeDeleted => "Power-off, and the Node is deleted",
            Self::PowerOffWithLeader => "Power-off of the leader's node",
            Self::DiskDetached => "Disk detached, from when it is noticed",
            Self::Hang => "Machine hangs, powered off after 30 s",
        }
    }

    pub(crate) fn target(self, remedy: Remedy) -> Option<Duration> {
        Some(Duration::from_secs(match (self, remedy) {
            (_, Remedy::FenceOnly | Remedy::Stock) => return None,
            (Self::PowerOff | Self::PowerOffAndNodeDeleted, Remedy::Controller) => 13,
            (Self::PowerOffAndNodeDeleted, _) => return None,
            (Self::PowerOff | Self::DiskDetached, _) => 15,
            (Self::PowerOffWithLeader, _) => 20,
            (Self::Hang, _) => SILENCE.as_secs() + 10,
        }))
    }
}

impl Remedy {
    pub(crate) const ALL: [Self; 5] =
        [Self::Controller, Self::Attacher, Self::Monitor, Self::FenceOnly, Self::Stock];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::FenceOnly => "Only --fence-nodes",
            Self::Stock => "Stock",
            recovering => recovering.mode(),
        }
    }

    fn mode(self) -> &'static str {
        match self {
            Self::Controller | Self::FenceOnly => "controller",
            Self::Attacher => "attacher",
            Self::Monitor | Self::Stock => "monitor",
        }
    }

    async fn start_berth(self, db: &Database) -> Berth {
        let power_off = format!("--power-off-unresponsive-after={}s", SILENCE.as_secs());
        let parts: &[&str] = match self {
            Self::FenceOnly => &["--fence-nodes"],
            Self::Stock => &[],
            _ => &["--fast-failover", "--restart-broken-pods", &power_off],
        };
        db.berth(&[&["--leader-elect", "--mode", self.mode()], parts].concat()).await
    }
}

/// The columns of a row run at the same time, since they spend it waiting for timers.
pub(crate) async fn run(results: &mut Results) {
    for fault in Fault::ALL.repeat(results.size.slow_runs) {
        let mut clusters = Vec::new();
        for remedy in Remedy::ALL {
            let db = Database::beside(remedy.mode(), Scene::gce().await).await;
            let leader = remedy.start_berth(&db).await;
            db.deploy().await;
            let standby = remedy.start_berth(&db).await;
            clusters.push((db, leader, standby));
        }
        let outages = clusters.iter().map(|(db, leader, _)| outage(db, leader, fault));
        for (remedy, outage) in Remedy::ALL.into_iter().zip(join_all(outages).await) {
            results.add_outage(fault, remedy, outage);
        }
    }
}

/// `None` if it outlasts the benchmark's patience.
async fn outage(db: &Database, leader: &Berth, fault: Fault) -> Option<Duration> {
    let ([home, ..], pod) = (&db.nodes, db.pod_uid().await);
    db.next_heartbeat().await;
    let mut started = Instant::now();
    match fault {
        Fault::PowerOff => db.power_off(home),
        Fault::PowerOffAndNodeDeleted => {
            db.power_off(home);
            db.api.delete(NODES, &home.name).await;
            db.api.delete(CSI_NODES, &home.name).await;
        }
        Fault::PowerOffWithLeader => {
            db.power_off(home);
            leader.kill();
        }
        Fault::DiskDetached => {
            db.cordon_the_others(true).await;
            db.cloud().detach_by_hand(&home.machine, &db.volume.disk);
            db.event(Database::POD, "VolumeNotAttached", "").await;
            started = Instant::now();
        }
        Fault::Hang => db.kubelets.set_reporting(home, false),
    }
    tokio::time::timeout(PATIENCE, db.replaced(&pod)).await.ok().map(|_| started.elapsed())
}
