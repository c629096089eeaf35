//! What only Azure has: nodes that do not name their VM, and whole-list updates.

use berth_sim::{Arm, Machine, VmKind};
use berth_tests::{Berth, Node, Scene};
use serde_json::json;
use tempfile::NamedTempFile;

async fn berth_with_azure_json(scene: &Scene, flag: &str) -> Berth {
    let file = NamedTempFile::new().unwrap();
    let config = json!({"subscriptionId": Arm::SUBSCRIPTION, "resourceGroup": Arm::GROUP});
    std::fs::write(&file, config.to_string()).unwrap();
    scene.berth(&[&format!("--azure-config={}", file.path().display()), flag]).await
}

/// A node of this name on `machine`, as k3s registers it.
async fn k3s_node(scene: &Scene, name: &str, machine: Machine) -> Node {
    let node = Node { name: name.into(), machine, cloud: scene.cloud().clone() };
    scene.add_node(name, &format!("k3s://{name}")).await;
    scene.add_csi_node(name, node.cloud.driver(), name).await;
    scene.kubelets.boot(&node);
    node
}

#[tokio::test]
async fn a_disk_moves_between_k3s_nodes_by_whole_list_updates() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let _berth = berth_with_azure_json(&scene, "--azure-whole-list-updates").await;
    let from = k3s_node(&scene, "n1", scene.cloud().add_machine("n1", 8)).await;
    let to = k3s_node(&scene, "n2", scene.cloud().add_machine("n2", 8)).await;
    let volume = scene.volume("data").await;

    scene.run_pod("db", &from, &volume).await;
    scene.move_pod("db", &to, &volume).await;

    scene.mounted(&to, &volume).await;
    scene.released(&from, &volume).await;
    let actions: Vec<_> = scene.mutations().into_iter().map(|call| call.action).collect();
    assert_eq!(actions, ["PatchVm"; 3]);
}
