//! Switching a live cluster to Berth and back.

use berth_tests::paths::*;
use berth_tests::{Scene, StockAttacher, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::{EBS_LEASE, STOCK_CONTROLLER};

#[tokio::test]
async fn stock_to_berth_to_stock_leaves_every_disk_attached() {
    let scene = Scene::aws().await;
    let nodes = [scene.node("n1").await, scene.node("n2").await];
    let start_stock = || {
        (
            scene.plane.controller_manager(&[STOCK_CONTROLLER]),
            StockAttacher::for_cloud(&scene.api, &nodes),
        )
    };
    let _other_attacher =
        StockAttacher::for_drivers(&scene.api, |driver| driver == "other.example");
    let stock = start_stock();
    let volumes = [scene.volume("a").await, scene.volume("b").await];
    for (node, volume) in nodes.iter().zip(&volumes) {
        scene.run_pod(&volume.name, node, volume).await;
    }
    scene.add_csi_volume("other", "other.example", "handle").await;
    scene.add_pod("other", "n1", "other").await;
    scene.add_pod_with("iscsi", "n1", json!({"iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2026-01.example:a", "lun": 0}})).await;
    eventually("all three are listed", async || scene.listed("n1").await.len() == 3).await;
    let (attachments, node_list) = (
        scene.api.try_get(ATTACHMENTS, "").await.unwrap(),
        scene.api.try_get(NODES, "").await.unwrap(),
    );
    let listed = [scene.listed("n1").await, scene.listed("n2").await];
    let devices = || volumes.each_ref().map(|volume| volume.cloud.holders(&volume.disk));
    let devices_before = devices();

    drop(stock);
    let mut berth = scene.berth(&["--leader-elect"]).await;
    for (node, volume) in nodes.iter().zip(&volumes) {
        eventually("it has Berth's record", async || {
            scene.attachment(node, volume).await["metadata"]["annotations"]["berth/attachment"]
                .is_string()
        })
        .await;
    }
    berth.verifies(3).await;
    berth.signal(Signal::TERM);
    berth.exited().await;

    let _stock = start_stock();
    eventually("the attacher has its lease back", async || {
        scene.lease_holder(EBS_LEASE).await == "stock-attacher"
    })
    .await;
    for state in scene.api.changes_since(ATTACHMENTS, &attachments).await {
        let was_there = attachments["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|old| old["metadata"]["uid"] == state["metadata"]["uid"]);
        assert!(
            was_there
                && state["status"]["attached"] == true
                && state["metadata"]["deletionTimestamp"].is_null(),
            "{state}"
        );
    }
    for state in scene.api.changes_since(NODES, &node_list).await {
        let expected = &listed[usize::from(state["metadata"]["name"] == "n2")];
        assert_eq!(
            state["status"]["volumesAttached"].as_array().unwrap().len(),
            expected.len(),
            "{state}"
        );
    }
    assert_eq!([scene.listed("n1").await, scene.listed("n2").await], listed);
    assert_eq!((devices(), scene.mutations().len()), (devices_before, 0));

    scene.move_pod("a", &nodes[1], &volumes[0]).await;
    scene.mounted(&nodes[1], &volumes[0]).await;
}

#[tokio::test]
async fn berth_finishes_what_the_stock_programs_left_half_done() {
    let scene = Scene::aws().await;
    let node = scene.node("n1").await;
    let controller = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let attacher = StockAttacher::for_cloud(&scene.api, std::slice::from_ref(&node));
    let mut volumes = Vec::new();
    for name in ["leaving", "finalized", "unrecorded", "unwanted"] {
        volumes.push(scene.volume(name).await);
        scene.run_pod(name, &node, volumes.last().unwrap()).await;
    }
    let [leaving, finalized, unrecorded, unwanted] = &volumes[..] else { unreachable!() };
    scene.delete_pod("finalized").await;
    scene.released(&node, finalized).await;

    drop(attacher);
    let arriving = scene.volume("arriving").await;
    scene.add_pod("arriving", &node.name, "arriving").await;
    scene.delete_pod("leaving").await;
    eventually("an attach and a detach wait for the attacher", async || {
        scene.attachment(&node, &arriving).await.is_object()
            && scene.attachment(&node, leaving).await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    drop(controller);
    scene.api.delete(PVS, "finalized").await;
    for volume in [unrecorded, unwanted] {
        scene
            .api
            .patch(
                ATTACHMENTS,
                &volume.attachment_name(&node),
                json!({"metadata": {"finalizers": null}}),
            )
            .await;
        scene.api.delete(ATTACHMENTS, &volume.attachment_name(&node)).await;
    }
    scene.delete_pod("unwanted").await;
    let before = scene.api.try_get(NODES, "").await.unwrap();

    let _berth = scene.berth(&["--leader-elect"]).await;
    scene.mounted(&node, &arriving).await;
    scene.mountable(&node, unrecorded).await;
    eventually("the unwanted disk is off", async || unwanted.holders().is_empty()).await;
    scene.released(&node, unwanted).await;
    scene.released(&node, leaving).await;
    eventually("the PV is gone", async || scene.api.get(PVS, "finalized").await.is_null()).await;
    let history = scene.api.changes_since(NODES, &before).await;
    assert!(history.iter().all(|node| {
        node["status"]["volumesAttached"].to_string().contains(&unrecorded.disk.handle)
    }));
}

#[tokio::test]
async fn the_stock_programs_finish_what_berth_left_half_done() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, moving) = scene.base().await;
    let arriving = scene.volume("arriving").await;
    scene.cloud().hold_operations(true);
    scene.move_pod("db", &second, &moving).await;
    scene.add_pod("arriving", &first.name, "arriving").await;
    eventually("both are under way", async || scene.cloud().operations_pending() == 2).await;
    drop(berth);
    scene.cloud().hold_operations(false);

    let _stock = (
        scene.plane.controller_manager(&[STOCK_CONTROLLER]),
        StockAttacher::for_cloud(&scene.api, &[first.clone(), second.clone()]),
    );
    scene.mounted(&first, &arriving).await;
    scene.mounted(&second, &moving).await;
    scene.released(&first, &moving).await;
}
