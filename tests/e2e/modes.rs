//! `attacher` and `monitor`, beside the real stock controller.

use berth_tests::paths::*;
use berth_tests::{Scene, StockAttacher, eventually};
use serde_json::json;

use crate::STOCK_CONTROLLER;

on_every_cloud!(an_attacher_serves_the_stock_controller_and_repairs_in_place);

async fn an_attacher_serves_the_stock_controller_and_repairs_in_place(scene: Scene) {
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let berth = scene.berth(&["--mode=attacher"]).await;
    let (first, second, volume) = scene.base().await;

    let before = scene.api.try_get(ATTACHMENTS, "").await.unwrap();
    scene.cloud().detach_by_hand(&first.machine, &volume.disk);
    scene.event("db", "VolumeNotAttached", "").await;
    scene.mountable(&first, &volume).await;
    let history = scene.api.changes_since(ATTACHMENTS, &before).await;
    assert!(!history.is_empty());
    for state in history {
        assert_eq!(
            (&state["metadata"]["uid"], &state["status"]["attached"]),
            (&before["items"][0]["metadata"]["uid"], &json!(true))
        );
    }

    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    let allowed = [
        "patch volumeattachments",
        "patch volumeattachments/status",
        "patch persistentvolumes",
        "create events",
    ];
    assert_eq!(
        scene.plane.writes_by_berth().into_iter().find(|write| !allowed.contains(&write.as_str())),
        None
    );
    assert_eq!(berth.metric("berth_standing_down", "").await, 0.0);
}

#[tokio::test]
async fn a_pod_that_returns_while_its_attachment_is_being_deleted_gets_its_disk() {
    let scene = Scene::aws().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let berth = scene.berth(&["--mode=attacher"]).await;
    let (node, _, volume) = scene.base().await;
    let device = volume.device_on(&node);

    // The pause holds the window open.
    scene.annotate(PVS, "data", "berth/paused", Some("true")).await;
    berth.verifies(2).await;
    scene.delete_pod("db").await;
    eventually("it is being deleted", async || {
        scene.attachment(&node, &volume).await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    scene.add_pod("db", &node.name, "data").await;
    eventually("kubelet claims it again", async || {
        scene.api.get(NODES, &node.name).await["status"]["volumesInUse"][0].is_string()
    })
    .await;
    scene.annotate(PVS, "data", "berth/paused", None).await;

    scene.mounted(&node, &volume).await;
    assert_eq!((volume.device_on(&node), scene.mutations().len()), (device, 1));
}

#[tokio::test]
async fn a_monitor_reports_disagreements_and_not_the_stock_programs_work() {
    let scene = Scene::azure(berth_sim::VmKind::Standalone).await;
    let nodes = [scene.node("n1").await, scene.node("n2").await];
    let volume = scene.volume("data").await;
    let _stock = (
        scene.plane.controller_manager(&[STOCK_CONTROLLER]),
        StockAttacher::for_cloud(&scene.api, &nodes),
    );
    let berth = scene.berth(&["--mode=monitor", "--leader-elect"]).await;
    for node in nodes.iter().cycle().take(6) {
        scene.run_pod("db", node, &volume).await;
        scene.delete_pod("db").await;
    }
    scene.run_pod("db", &nodes[0], &volume).await;
    berth.verifies(2).await;
    assert_eq!(scene.plane.writes_by_berth(), [""; 0]);

    scene.cloud().detach_by_hand(&nodes[0].machine, &volume.disk);
    assert_eq!(scene.event("db", "VolumeNotAttached", "").await["type"], "Warning");
    scene.event("data", "OutageBegan", "").await;
    berth.verifies(3).await;
    assert_eq!(berth.metric("berth_disagreements_total", "not-attached").await, 1.0);
    assert_eq!(scene.plane.writes_by_berth(), ["create events"; 2]);
    assert_eq!((scene.mutations().len(), volume.holders().len()), (0, 0));
    assert!(scene.lease_holder("berth-monitor").await.starts_with("berth_"));
    assert_eq!(
        scene.lease_holder("external-attacher-leader-disk-csi-azure-com").await,
        "stock-attacher"
    );
}
