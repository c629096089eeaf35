//! One volume at a time, in a quiet cluster.

use std::time::Duration;

use berth_tests::Cluster;

use super::{pause, rounds, warmed_up};
use crate::contender::{Column, Setup};
use crate::fleet::{self, Fleet};
use crate::report::{Results, Row};

pub(crate) const SLOW_CLOUD: Duration = Duration::from_secs(3);
const SLOW_SAMPLES: usize = 2;
/// How long after an attach its writes are still counted.
const LATE_WRITES: Duration = Duration::from_millis(1500);
const COUNTED_ATTACHES: usize = 3;

pub(crate) async fn run(cluster: &Cluster, results: &mut Results) {
    for column in rounds(results.size.runs, &Column::COMPARED) {
        time(cluster, column, results).await;
        fleet::empty(&cluster.api).await;
    }
    for column in Column::COMPARED {
        count_writes(cluster, column, results).await;
        fleet::empty(&cluster.api).await;
    }
}

async fn time(cluster: &Cluster, column: Column, results: &mut Results) {
    let samples = results.size.samples;
    let mut fleet = Fleet::idle(cluster, column, samples + 1, samples + SLOW_SAMPLES + 1).await;
    let contender = warmed_up(cluster, column, &mut fleet, Setup::default()).await;
    let (volumes, slow_volumes) = fleet.volumes.split_at(samples);
    for (nodes, volume) in fleet.nodes.windows(2).zip(volumes) {
        results.add_time(Row::Attach, column, contender.time_attach(&nodes[0], volume).await);
        pause().await;
        let took = contender.time_move(&nodes[0], &nodes[1], volume).await;
        results.add_time(Row::Move, column, took);
        pause().await;
    }
    if column.is_berth() {
        fleet.cloud.set_operation_time(SLOW_CLOUD);
        for (node, volume) in fleet.nodes.iter().zip(slow_volumes) {
            fleet.cloud.take_calls();
            results.add_time(Row::SlowAttach, column, contender.time_attach(node, volume).await);
            let calls = fleet.cloud.take_calls();
            let polls = calls.iter().skip_while(|call| !call.is_mutation()).skip(1);
            results.add(Row::Polls, column, polls.count() as f64);
        }
    }
}

/// One at a time, so that no two attaches share a write.
async fn count_writes(cluster: &Cluster, column: Column, results: &mut Results) {
    let mut fleet = Fleet::idle(cluster, column, COUNTED_ATTACHES, COUNTED_ATTACHES + 1).await;
    let setup = Setup { audited: true, ..Setup::default() };
    let contender = warmed_up(cluster, column, &mut fleet, setup).await;
    for (node, volume) in fleet.nodes.iter().zip(&fleet.volumes) {
        let before = cluster.plane.writes_by_berth().len();
        contender.time_attach(node, volume).await;
        tokio::time::sleep(LATE_WRITES).await;
        let writes = cluster.plane.writes_by_berth().split_off(before);
        let events = writes.iter().filter(|write| write.ends_with(" events")).count();
        results.add(Row::Writes, column, (writes.len() - events) as f64);
        results.add(Row::Events, column, events as f64);
    }
}
