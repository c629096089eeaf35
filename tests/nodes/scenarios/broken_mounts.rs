//! A disk is detached in the cloud while its pod runs.

use berth_nodes::{Finding, Owner, RealCluster, Workload};
use berth_tests::{Berth, Node, eventually, run};

use crate::support::{all_clear, azure, carries_on, explain, nodes};

/// Returns once Berth has attached it again, and has warned the pod.
async fn pull_disk(cluster: &RealCluster, db: &Workload, node: &Node, pod: &str) {
    node.cloud.detach_by_hand(&node.machine, &db.volume.disk);
    cluster.event(pod, "PodRestartNeeded", "").await;
    eventually("the disk is back", async || db.volume.device_on(node).is_some()).await;
}

/// No record is lost by it.
pub(crate) fn harm_of_the_detach() -> [Finding; 2] {
    [
        Finding::DetachedWhileMounted { volume: "db".into() },
        Finding::FailedWrites { volume: "db".into() },
    ]
}

/// Runs the commands that `explain` prints, as they are.
async fn follow_advice(cluster: &RealCluster, berth: &Berth, pod: &str) {
    assert_eq!(berth.metric("berth_pods_needing_restart", "").await, 1.0);
    let advice = explain(cluster, pod).await;
    let commands: Vec<_> =
        advice.lines().filter(|line| line.trim().starts_with("kubectl")).collect();
    assert!(!commands.is_empty(), "{advice}");
    run(cluster.client("timeout").args(["300", "sh", "-ec", &commands.join("\n")])).await;
}

#[tokio::test]
async fn the_advice_heals_a_statefulsets_pod_whose_disk_was_detached() {
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::StatefulSet, &node).await;
    let pod = db.writes_on(&node).await;

    pull_disk(&cluster, &db, &node, &pod.name).await;
    assert_eq!(db.fails_on(&node).await, pod.uid);

    follow_advice(&cluster, &berth, &pod.name).await;
    let pod = carries_on(&db, &pod, &node).await;
    all_clear(&cluster, &berth, &pod).await;
    assert_eq!(cluster.judge().await, harm_of_the_detach());
}

#[tokio::test]
async fn a_deployments_next_pod_inherits_the_dead_mount_and_its_warning_until_the_advice_heals_it()
{
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&[]).await;
    let db = cluster.add_workload("db", Owner::Deployment, &node).await;
    let first = db.writes_on(&node).await;

    pull_disk(&cluster, &db, &node, &first.name).await;
    cluster.kubectl(&["delete", "pod", &first.name]).await;
    let second = db.name_of_pod(&db.fails_on(&node).await).await;
    assert_eq!(cluster.calls_on(&node, "NodeUnstageVolume").await, 0);
    cluster.event(&second, "PodRestartNeeded", "").await;

    follow_advice(&cluster, &berth, &second).await;
    let third = carries_on(&db, &first, &node).await;
    all_clear(&cluster, &berth, &third).await;
    assert_eq!(cluster.judge().await, harm_of_the_detach());
}
