//! Many pods at once.

use std::time::{Duration, Instant};

use berth_tests::{Cluster, eventually, paths};
use futures::future::join_all;
use tokio::sync::Semaphore;

use super::{rounds, warmed_up};
use crate::contender::{Column, Setup};
use crate::fleet::{self, CLIENTS, Fleet};
use crate::report::{Results, Row};

/// EC2's published bucket for `AttachVolume`.
const ATTACH_BURST: usize = 50;
const ATTACHES_PER_SECOND: u32 = 5;

pub(crate) async fn run(cluster: &Cluster, results: &mut Results) {
    let size = results.size;
    for run in 0..size.runs {
        let runs_now = |column: &Column| *column != Column::Shipped || run < size.slow_runs;
        for column in Column::COMPARED.into_iter().filter(runs_now) {
            let setup = Setup { unmetered: true, ..Setup::default() };
            let took = time(cluster, column, setup, results).await;
            results.add_time(Row::Burst, column, took);
        }
    }
}

pub(crate) async fn run_under_quota(cluster: &Cluster, results: &mut Results) {
    for column in rounds(results.size.slow_runs, &[Column::Ec2]) {
        let took = time(cluster, column, Setup::default(), results).await;
        results.add_time(Row::BurstUnderQuota, column, took);
    }
    let queued = results.size.burst_pods().saturating_sub(ATTACH_BURST);
    let allowed = Duration::from_secs(queued as u64) / ATTACHES_PER_SECOND;
    results.add_time(Row::BurstUnderQuota, Column::Limit, allowed);
}

/// From the first pod's creation until the last volume is mountable.
async fn time(cluster: &Cluster, column: Column, setup: Setup, results: &Results) -> Duration {
    let size = results.size;
    let mut fleet = Fleet::idle(cluster, column, size.burst_nodes, size.burst_pods() + 1).await;
    let contender = warmed_up(cluster, column, &mut fleet, setup).await;
    let (clients, started) = (Semaphore::new(CLIENTS), Instant::now());
    let pods = fleet.nodes.iter().cycle().zip(&fleet.volumes).map(async |(node, volume)| {
        let client = clients.acquire().await;
        let mountable = contender.create_pod(node, volume).await;
        drop(client);
        mountable.await
    });
    let last = join_all(pods).await.into_iter().max().expect("there are pods");
    // The finalizers yield to the other writes, and must not be left undone.
    eventually("every PersistentVolume has its finalizer", async || {
        let pvs = cluster.api.list(paths::PVS).await;
        pvs.iter().all(|pv| pv["metadata"]["finalizers"].is_array())
    })
    .await;
    drop(contender);
    fleet::empty(&cluster.api).await;
    last - started
}
