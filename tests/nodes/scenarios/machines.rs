//! Machines that lose power, or are changed or replaced behind Kubernetes' back.

use berth_nodes::{Owner, RealCluster, Release};
use berth_sim::Power;
use berth_tests::eventually;
use berth_tests::paths::ATTACHMENTS;

use crate::support::{all_clear, azure, carries_on, nodes, swap_luns};

#[tokio::test]
async fn disks_whose_luns_were_swapped_while_the_machine_was_off_are_mounted_rightly() {
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&[]).await;
    let one = cluster.add_workload("one", Owner::StatefulSet, &node).await;
    let other = cluster.add_workload("other", Owner::StatefulSet, &node).await;
    let pods = [one.writes_on(&node).await, other.writes_on(&node).await];

    cluster.set_power(&node, Power::Stopped).await;
    swap_luns(&node, [&one, &other]);
    for volume in [&one.volume, &other.volume] {
        eventually("the new LUN is published", async || {
            let attachment = cluster.api.get(ATTACHMENTS, &volume.attachment_name(&node)).await;
            volume.published_device(&attachment) == volume.device_on(&node)
        })
        .await;
    }
    cluster.set_power(&node, Power::Running).await;

    for workload in [&one, &other] {
        workload.writes_on(&node).await;
    }
    all_clear(&cluster, &berth, &pods[0]).await;
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_machine_replaced_under_its_name_gets_the_disk_and_leaves_no_warning() {
    let arm = azure().await;
    let mut cluster = RealCluster::start(arm.clone(), 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &node).await;
    let pod = db.writes_on(&node).await;

    cluster.set_power(&node, Power::Stopped).await;
    arm.recreate_machine(&node.machine);
    cluster.event(&pod.name, "VolumeNotAttached", "").await;

    assert_eq!(db.writes_on(&node).await.uid, pod.uid);
    assert_eq!(cluster.calls_on(&node, "NodeStageVolume").await, 2);
    all_clear(&cluster, &berth, &pod).await;
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_node_that_loses_power_is_fenced_and_takes_pods_again_on_its_return() {
    let arm = azure().await;
    let mut cluster = RealCluster::start_for_chart(arm.clone(), 2).await;
    let [first, second] = nodes(&cluster);
    // One of its two replicas loses power too.
    Release::install(&cluster, &arm, "mode=controller,fenceNodes=true").await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let pod = db.writes_on(&first).await;

    cluster.set_power(&first, Power::Stopped).await;
    cluster.event(&first.name, "NodeFenced", "").await;
    let pod = carries_on(&db, &pod, &second).await;

    cluster.set_power(&first, Power::Running).await;
    cluster.takes_pods(&first).await;
    eventually("kubelet has let go", async || !cluster.is_in_use(&first, &db.volume).await).await;
    assert_eq!(cluster.calls_on(&first, "NodeStageVolume").await, 1);
    assert_eq!(db.writes_on(&second).await.uid, pod.uid);

    cluster.drain(&second).await;
    carries_on(&db, &pod, &first).await;
    assert_eq!(cluster.judge().await, []);
}
