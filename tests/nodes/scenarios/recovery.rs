//! Berth ends the outage by itself. Each scenario prints how long the pod did not write.

use std::time::Instant;

use berth_nodes::{Attaching, Condition, Owner, RealCluster, Release, Workload, WritingPod};
use berth_sim::{Call, Power};
use berth_tests::paths::NODES;
use berth_tests::{Node, StockAttacher, eventually};

use crate::broken_mounts::harm_of_the_detach;
use crate::support::{all_clear, azure, carries_on, nodes};

const POWER_OFF: [&str; 2] = ["--fast-failover", "--power-off-unresponsive-after=30s"];

async fn ends(fault: &str, db: &Workload, old: &WritingPod, node: &Node) -> WritingPod {
    let started = Instant::now();
    let pod = carries_on(db, old, node).await;
    println!("{fault}: the pod writes again after {:.0?}", db.first_write_of(&pod) - started);
    pod
}

/// The old kubelet finds its pod gone, mounts nothing, and takes pods again.
async fn returns(cluster: &RealCluster, db: &Workload, node: &Node) {
    let staged = cluster.calls_on(node, "NodeStageVolume").await;
    cluster.set_power(node, Power::Running).await;
    cluster.takes_pods(node).await;
    eventually("kubelet has let go", async || !cluster.is_in_use(node, &db.volume).await).await;
    assert_eq!(cluster.calls_on(node, "NodeStageVolume").await, staged);
}

#[tokio::test]
async fn a_pod_writes_again_after_a_power_off_and_after_its_node_is_deleted() {
    let mut cluster = RealCluster::start(azure().await, 2).await;
    let [first, second] = nodes(&cluster);
    let _berth = cluster.berth(&["--fast-failover"]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let pod = db.writes_on(&first).await;

    cluster.set_power(&first, Power::Stopped).await;
    let pod = ends("Power-off", &db, &pod, &second).await;
    cluster.event(&pod.name, "PodFailedOver", "from node n1").await;
    returns(&cluster, &db, &first).await;

    cluster.set_power(&second, Power::Stopped).await;
    cluster.api.delete(NODES, &second.name).await;
    let pod = ends("Power-off, and the Node is deleted", &db, &pod, &first).await;
    cluster.event(&pod.name, "PodFailedOver", "its Node is deleted").await;
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_monitor_heals_a_deployments_dead_mount_and_fails_over_beside_the_stock_programs() {
    let mut cluster = RealCluster::start(azure().await, 2).await;
    let [first, second] = nodes(&cluster);
    cluster.restart_controller_manager(Attaching::Stock);
    let _attacher = StockAttacher::for_cloud(&cluster.api, &cluster.nodes);
    let _berth =
        cluster.berth(&["--mode=monitor", "--fast-failover", "--restart-broken-pods"]).await;
    cluster.kubectl(&["cordon", &second.name]).await;
    let db = cluster.add_workload("db", Owner::Deployment, &first).await;
    let pod = db.writes_on(&first).await;

    first.cloud.detach_by_hand(&first.machine, &db.volume.disk);
    db.fails_on(&first).await;
    let pod = ends("Disk detached, in monitor mode", &db, &pod, &first).await;

    cluster.kubectl(&["uncordon", &second.name]).await;
    cluster.set_power(&first, Power::Stopped).await;
    ends("Power-off, in monitor mode", &db, &pod, &second).await;
    assert!(!cluster.cloud.calls().iter().any(Call::is_mutation));
    assert_eq!(cluster.judge().await, harm_of_the_detach());
}

#[tokio::test]
async fn a_pod_whose_disk_was_detached_writes_again_on_the_only_node() {
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&["--restart-broken-pods"]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &node).await;
    let pod = db.writes_on(&node).await;

    node.cloud.detach_by_hand(&node.machine, &db.volume.disk);
    db.fails_on(&node).await;
    let pod = ends("Disk detached", &db, &pod, &node).await;
    assert_eq!(cluster.calls_on(&node, "NodeStageVolume").await, 2);
    all_clear(&cluster, &berth, &pod).await;
    assert_eq!(cluster.judge().await, harm_of_the_detach());
}

#[tokio::test]
async fn a_pod_writes_again_after_a_power_off_of_the_node_of_berths_leader() {
    let arm = azure().await;
    let mut cluster = RealCluster::start_for_chart(arm.clone(), 2).await;
    let settings = "mode=controller,recovery.fastFailover=true,recovery.restartBrokenPods=true";
    Release::install(&cluster, &arm, settings).await.test(&cluster).await;
    let holder = cluster.lease_holder("berth").await;
    let leader = holder.split('_').nth(1).unwrap();
    let leader = cluster.api.get("/api/v1/namespaces/berth/pods", leader).await;
    let [mut home, mut other] = nodes(&cluster);
    if leader["spec"]["nodeName"] == *other.name {
        (home, other) = (other, home);
    }
    let db = cluster.add_workload("db", Owner::StatefulSet, &home).await;
    let pod = db.writes_on(&home).await;

    cluster.set_power(&home, Power::Stopped).await;
    let pod = ends("Power-off of the leader's node", &db, &pod, &other).await;
    cluster.event(&pod.name, "PodFailedOver", "").await;
    assert_ne!(cluster.lease_holder("berth").await, holder);
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_machine_that_hangs_is_powered_off_but_not_while_every_node_is_silent() {
    let mut cluster = RealCluster::start(azure().await, 3).await;
    let [first, second, third] = nodes(&cluster);
    let berth = cluster.berth(&POWER_OFF).await;
    cluster.kubectl(&["cordon", &third.name]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let pod = db.writes_on(&first).await;

    for node in &cluster.nodes {
        cluster.set_condition(node, Condition::Hung).await;
    }
    berth.metric_reaches("berth_recovery_waiting_nodes", "most-nodes-silent", 1).await;
    berth.verifies(20).await;
    assert_eq!(berth.metric("berth_recovery_acts_total", "").await, 0.0);
    for node in &cluster.nodes {
        cluster.set_condition(node, Condition::Sound).await;
    }
    for node in [&first, &second] {
        cluster.takes_pods(node).await;
    }
    berth.metric_reaches("berth_heard_nodes", "", 3).await;
    assert_eq!(db.writes_on(&first).await.uid, pod.uid);

    cluster.set_condition(&first, Condition::Hung).await;
    ends("Machine hangs", &db, &pod, &second).await;
    cluster.event(&first.name, "MachinePoweredOff", "").await;
    returns(&cluster, &db, &first).await;
    assert_eq!(cluster.judge().await, []);
}

#[tokio::test]
async fn a_machine_that_is_cut_off_keeps_its_pod_and_its_disk() {
    let mut cluster = RealCluster::start(azure().await, 2).await;
    let [first, _] = nodes(&cluster);
    let berth = cluster.berth(&["--fast-failover", "--restart-broken-pods"]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let pod = db.writes_on(&first).await;

    cluster.set_condition(&first, Condition::CutOff).await;
    cluster.event(&first.name, "NodeNotReady", "").await;
    cluster.event(&first.name, "RecoveryHeld", "its machine is running").await;
    assert_eq!(berth.metric("berth_recovery_acts_total", "").await, 0.0);

    cluster.set_condition(&first, Condition::Sound).await;
    assert_eq!(db.writes_on(&first).await.uid, pod.uid);
    assert_eq!(cluster.judge().await, []);
}
