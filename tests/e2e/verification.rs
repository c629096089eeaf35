//! The cloud changes behind Kubernetes' back.

use berth_tests::paths::*;
use berth_tests::{Node, Scene, eventually};
use serde_json::json;

on_every_cloud!(a_disk_pulled_out_in_the_cloud_is_attached_again_and_its_pod_is_warned);

async fn a_disk_pulled_out_in_the_cloud_is_attached_again_and_its_pod_is_warned(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (node, _, volume) = scene.base().await;
    scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    scene.event("db", "VolumeNotAttached", "not attached").await;
    scene.event("db", "PodRestartNeeded", "kubectl delete pod db").await;
    scene.mountable(&node, &volume).await;
    assert_eq!(berth.metric("berth_repairs_total", "").await, 1.0);

    // The warning lasts through a restart, and passes to a pod that inherits the mount.
    drop(berth);
    let berth = scene.berth(&[]).await;
    berth.metric_reaches("berth_pods_needing_restart", "", 1).await;
    scene.run_pod("replacement", &node, &volume).await;
    scene.delete_pod("db").await;
    scene
        .event("replacement", "PodRestartNeeded", &format!("kubectl cordon {} && ", node.name))
        .await;
    assert!(scene.kubelets.has_dead_mount(&node, &volume));

    scene.power_off(&node);
    scene.power_on(&node).await;
    eventually("the boot has ended the warning", async || {
        let record = &scene.attachment(&node, &volume).await["metadata"]["annotations"];
        record["berth/attachment"].as_str().is_some_and(|it| !it.contains("restartPods"))
    })
    .await;
    assert!(!scene.kubelets.has_dead_mount(&node, &volume));
}

#[tokio::test]
async fn a_disk_follows_its_node_to_a_new_instance() {
    let scene = Scene::aws().await;
    // No sweep will come to the rescue.
    let _berth = scene.berth(&["--attach-detach-reconcile-sync-period=1h"]).await;
    let (old, _, volume) = scene.base().await;
    scene.power_off(&old);
    scene.cloud().delete_machine(&old.machine);

    let new = Node { machine: scene.cloud().add_machine("n1", 8), ..old };
    scene.api.delete(CSI_NODES, &new.name).await;
    scene.add_csi_node(&new.name, scene.cloud().driver(), &new.machine.node_id).await;
    scene.power_on(&new).await;
    scene.mounted(&new, &volume).await;
    scene.event("db", "VolumeNotAttached", "").await;
    let annotations = &scene.attachment(&new, &volume).await["metadata"]["annotations"];
    assert_eq!(annotations["csi.alpha.kubernetes.io/node-id"], *new.machine.node_id);
}

#[tokio::test]
async fn a_node_made_again_on_another_instance_is_no_evidence_of_an_unmount() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (old, _, volume) = scene.base().await;
    scene.kubelets.set_reporting(&old, false);
    scene.api.delete(CSI_NODES, &old.name).await;
    scene.api.delete(NODES, &old.name).await;
    let new = scene.node("n1").await;
    berth.waits_because("on-former-machine").await;
    berth.verifies(3).await;
    assert_eq!(volume.holders(), std::slice::from_ref(&old.machine));
    assert_eq!(scene.listed(&new.name).await.len(), 0);

    scene.cloud().set_power(&old.machine, berth_sim::Power::Stopped);
    scene.mounted(&new, &volume).await;
}

#[tokio::test]
async fn a_paused_volume_is_reported_and_left_alone() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (node, _, volume) = scene.base().await;
    scene.annotate(PVS, "data", "berth/paused", Some("true")).await;
    scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    berth.waits_because("paused").await;
    berth.verifies(3).await;
    assert_eq!((volume.holders(), scene.listed(&node.name).await.len()), (vec![], 1));

    scene.annotate(PVS, "data", "berth/paused", None).await;
    scene.mountable(&node, &volume).await;
}

#[tokio::test]
async fn a_dangling_disk_is_reported_and_recovered_only_on_request() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (holder, node, volume) =
        (scene.node("n1").await, scene.node("n2").await, scene.volume("data").await);
    scene.cloud().attach_by_hand(&holder.machine, &volume.disk, None).unwrap();
    scene.add_pod("db", &node.name, "data").await;
    scene.event("db", "FailedAttachVolume", &holder.machine.node_id).await;
    scene.event("data", "DanglingVolume", &holder.machine.node_id).await;
    assert_eq!(volume.holders(), std::slice::from_ref(&holder.machine));

    drop(berth);
    let _berth = scene.berth(&["--recover-dangling"]).await;
    scene.mounted(&node, &volume).await;
    scene.event("db", "RecoveringDanglingVolume", "").await;
    assert_eq!(scene.attachment(&holder, &volume).await, json!(null));
}
