//! The rows of the table, grouped by the cluster that they need.

pub(crate) mod burst;
pub(crate) mod heartbeats;
pub(crate) mod large;
pub(crate) mod leases;
pub(crate) mod lone;
pub(crate) mod slow_cloud;

use std::time::Duration;

use berth_tests::Cluster;

use crate::contender::{Column, Contender, Setup};
use crate::fleet::Fleet;

/// Starts a contender, and has it attach one of the fleet's volumes, so that it is known to be up
/// and its connections are open. That volume leaves the fleet.
async fn warmed_up(
    cluster: &Cluster,
    column: Column,
    fleet: &mut Fleet,
    setup: Setup,
) -> Contender {
    let contender = Contender::start(cluster, column, fleet, setup).await;
    let volume = fleet.volumes.pop().expect("the fleet has a spare volume");
    contender.time_attach(&fleet.nodes[0], &volume).await;
    pause().await;
    contender
}

/// Lets the last work's writes end. It varies, because the stock controller works in ticks of
/// 100 ms and a fixed pause would meet the same part of one each time.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(150..250))).await;
}

/// Each run takes the columns in turn, so that a machine that slows down slows them all.
fn rounds(runs: usize, columns: &[Column]) -> impl Iterator<Item = Column> {
    columns.repeat(runs).into_iter()
}
