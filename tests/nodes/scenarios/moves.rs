//! A volume follows its pod.

use std::sync::Arc;

use berth_nodes::{Owner, RealCluster};
use berth_sim::{Cloud, Ec2, Gce};
use berth_tests::paths::ATTACHMENTS;
use berth_tests::{Berth, eventually};

use crate::support::{azure, carries_on, nodes};

#[tokio::test]
async fn a_pod_writes_to_the_disk_that_berth_attached() {
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let _berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &node).await;

    assert_eq!(db.writes_on(&node).await.read_back, 0);
    assert_eq!(db.volume.holders(), [node.machine]);
    assert_eq!(cluster.judge().await, []);
}

/// The second node has a disk already, at the LUN or device name that the volume had on the first.
async fn drain_and_move(cloud: Arc<dyn Cloud>) {
    let mut cluster = RealCluster::start(cloud, 2).await;
    let [first, second] = nodes(&cluster);
    let _berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let neighbour = cluster.add_workload("neighbour", Owner::StatefulSet, &second).await;
    let (pod, stays) = (db.writes_on(&first).await, neighbour.writes_on(&second).await);

    cluster.drain(&first).await;
    carries_on(&db, &pod, &second).await;
    assert_eq!(neighbour.writes_on(&second).await.uid, stays.uid);
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_drained_pod_reads_its_records_on_another_node_on_azure() {
    drain_and_move(azure().await).await;
}

#[tokio::test]
async fn a_drained_pod_reads_its_records_on_another_node_on_aws() {
    drain_and_move(Ec2::start().await.unwrap()).await;
}

#[tokio::test]
async fn a_drained_pod_reads_its_records_on_another_node_on_compute_engine() {
    drain_and_move(Gce::start().await.unwrap()).await;
}

#[tokio::test]
async fn a_move_ends_though_berth_is_killed_in_its_detach_and_in_its_attach() {
    let mut cluster = RealCluster::start(azure().await, 2).await;
    let ([first, second], cloud) = (nodes(&cluster), cluster.cloud.clone());
    let berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let pod = db.writes_on(&first).await;

    // Each successor leads while the operation of the killed Berth is still under way.
    let replace = async |killed: Berth| {
        eventually("an operation is under way", async || cloud.operations_pending() > 0).await;
        drop(killed);
        let successor = cluster.berth(&[]).await;
        successor.verifies(2).await;
        successor
    };
    cloud.hold_operations(true);
    cluster.drain(&first).await;
    let berth = replace(berth).await;
    assert_eq!(db.volume.holders(), std::slice::from_ref(&first.machine));

    // This ends the detach. Nothing else runs before the next line, so the attach is held too.
    cloud.hold_operations(false);
    assert_eq!(db.volume.holders(), []);
    cloud.hold_operations(true);
    let _berth = replace(berth).await;
    assert_eq!(db.volume.holders(), []);

    cloud.hold_operations(false);
    carries_on(&db, &pod, &second).await;
    // It stays for as long as the killed Berth's detach could still take effect.
    eventually("the first VolumeAttachment is gone", async || {
        cluster.api.get(ATTACHMENTS, &db.volume.attachment_name(&first)).await.is_null()
    })
    .await;
    assert_eq!(cluster.judge().await, []);
}
