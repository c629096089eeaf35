use std::sync::Arc;

use berth_nodes::{RealCluster, Workload, WritingPod};
use berth_sim::{Arm, VmKind};
use berth_tests::{Berth, Node, eventually};

pub(crate) async fn azure() -> Arc<Arm> {
    Arm::start(VmKind::Standalone).await.unwrap()
}

pub(crate) fn nodes<const N: usize>(cluster: &RealCluster) -> [Node; N] {
    std::array::from_fn(|index| cluster.nodes[index].clone())
}

/// Waits until another pod than `old` writes on that node, having read back all that `old` wrote.
pub(crate) async fn carries_on(workload: &Workload, old: &WritingPod, node: &Node) -> WritingPod {
    let new = workload.writes_on(node).await;
    assert_ne!(new.uid, old.uid);
    assert!(new.read_back >= workload.last_record_of(old), "{new:?} lacks records of {old:?}");
    assert_eq!(workload.volume.holders(), std::slice::from_ref(&node.machine));
    new
}

/// Gives each of two disks on the node the LUN of the other.
pub(crate) fn swap_luns(node: &Node, workloads: [&Workload; 2]) {
    let [one, other] = workloads.map(|workload| &workload.volume);
    let moves = [(one, other.device_on(node).unwrap()), (other, one.device_on(node).unwrap())];
    for (volume, _) in &moves {
        node.cloud.detach_by_hand(&node.machine, &volume.disk);
    }
    for (volume, lun) in &moves {
        node.cloud.attach_by_hand(&node.machine, &volume.disk, Some(lun)).unwrap();
    }
}

pub(crate) async fn explain(cluster: &RealCluster, pod: &str) -> String {
    let mut command = cluster.command("explain");
    command.arg(format!("pod/{pod}"));
    let output = berth_tests::output_of(command).await;
    assert_eq!(output.stderr, "");
    output.stdout
}

/// Waits until the metric and `explain` agree that the pod needs no restart.
pub(crate) async fn all_clear(cluster: &RealCluster, berth: &Berth, pod: &WritingPod) {
    eventually("no pod is said to need a restart", async || {
        berth.metric("berth_pods_needing_restart", "").await == 0.0
            && !explain(cluster, &pod.name).await.contains("kubectl")
    })
    .await;
}
