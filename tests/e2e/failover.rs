//! A node dies. The tests beside the real node lifecycle, taint eviction and pod GC controllers
//! keep their default timings, and print how long the disk took; none asserts on that.

use std::time::Instant;

use berth_sim::{Power, VmKind};
use berth_tests::paths::*;
use berth_tests::{Node, Scene, StockAttacher, User, Volume, eventually, output_of};
use serde_json::json;

use crate::STOCK_CONTROLLER;

on_every_cloud!(a_mounted_disk_stays_until_its_machine_is_stopped);

async fn a_mounted_disk_stays_until_its_machine_is_stopped(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    scene.kubelets.set_reporting(&first, false);
    scene.set_ready(&first.name, false).await;
    scene.move_pod("db", &second, &volume).await;
    berth.waits_because("still-mounted").await;
    scene.cloud().set_power(&first.machine, Power::Hibernated);
    scene.event(&volume.attachment_name(&first), "DetachHeld", "hibernated").await;
    assert_eq!(volume.holders(), std::slice::from_ref(&first.machine));

    let powered_off = Instant::now();
    scene.power_off(&first);
    scene.mountable(&second, &volume).await;
    println!("mountable {:.1?} after the power-off", powered_off.elapsed());
    assert!(scene.mutations().iter().all(|call| !call.force));
    assert_eq!(
        berth
            .metric(
                "attach_detach_controller_attachdetach_controller_forced_detaches",
                "machine-stopped"
            )
            .await,
        1.0
    );
}

#[tokio::test]
async fn a_taint_or_an_annotation_ends_a_hold_and_only_the_annotation_forces() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (node, _, annotated) = scene.base().await;
    let tainted = scene.volume("tainted").await;
    scene.run_pod("tainted", &node, &tainted).await;
    scene.kubelets.set_can_unmount(&node, false);
    scene.delete_pod("db").await;
    scene.delete_pod("tainted").await;
    berth.metric_reaches("berth_waiting_volumes", "still-mounted", 2).await;

    scene.annotate(PVS, "data", "berth/force-detach", Some(&node.name)).await;
    scene.released(&node, &annotated).await;
    assert_eq!(tainted.holders().len(), 1);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
    scene.api.patch(NODES, &node.name, json!({"spec": {"taints": [taint]}})).await;
    scene.released(&node, &tainted).await;

    let forced = |volume: &berth_tests::Volume| {
        scene.mutations().iter().any(|call| call.force && call.disks.contains(&volume.disk))
    };
    assert_eq!((forced(&annotated), forced(&tainted)), (true, false));
    // Both were asked for, and both would have corrupted a file system: the stand-in saw that.
    assert_eq!(scene.kubelets.take_violations().len(), 2);
}

async fn a_disk_leaves_a_dead_node(mode: &str, delete_node: bool) {
    let scene = Scene::aws().await;
    let mut controllers = vec![
        "node-lifecycle-controller",
        "taint-eviction-controller",
        "pod-garbage-collector-controller",
    ];
    controllers.extend((mode != "controller").then_some(STOCK_CONTROLLER));
    let _stock = scene.plane.controller_manager(&controllers);
    let nodes = [scene.node("n1").await, scene.node("n2").await, scene.node("n3").await];
    let _attacher = (mode == "monitor").then(|| StockAttacher::for_cloud(&scene.api, &nodes));
    let _berth = scene.berth(&["--fence-nodes", "--leader-elect", "--mode", mode]).await;
    let ([dead, next, _], volume) = (&nodes, scene.volume("data").await);
    scene.run_pod("db", dead, &volume).await;

    let powered_off = Instant::now();
    scene.power_off(dead);
    if delete_node {
        scene.api.delete(NODES, &dead.name).await;
    }
    // What a StatefulSet does.
    eventually("Kubernetes has removed the pod", async || {
        scene.api.get(PODS, "db").await.is_null()
    })
    .await;
    let evicted = powered_off.elapsed();
    scene.add_pod("db", &next.name, "data").await;
    scene.mountable(next, &volume).await;
    println!(
        "{mode}, Node deleted: {delete_node}: pod gone after {evicted:.1?}, mountable after {:.1?}",
        powered_off.elapsed()
    );
    scene.released(dead, &volume).await;

    if !delete_node {
        let other = json!({"key": "example.com/other", "effect": "NoSchedule"});
        let mut taints = scene.api.get(NODES, &dead.name).await["spec"]["taints"].take();
        assert!(
            taints
                .as_array()
                .unwrap()
                .iter()
                .any(|taint| taint["value"] == "berth" && taint["effect"] == "NoExecute")
        );
        taints.as_array_mut().unwrap().push(other.clone());
        scene.api.patch(NODES, &dead.name, json!({"spec": {"taints": taints}})).await;
        scene.power_on(dead).await;
        eventually("only the other taint is left", async || {
            scene.api.get(NODES, &dead.name).await["spec"]["taints"] == json!([other])
        })
        .await;
    }
}

#[tokio::test]
async fn a_controller_fences_a_dead_node() {
    a_disk_leaves_a_dead_node("controller", false).await;
}

#[tokio::test]
async fn an_attacher_fences_a_dead_node() {
    a_disk_leaves_a_dead_node("attacher", false).await;
}

#[tokio::test]
async fn a_monitor_fences_a_dead_node() {
    a_disk_leaves_a_dead_node("monitor", false).await;
}

#[tokio::test]
async fn a_controller_frees_the_disk_of_a_deleted_node() {
    a_disk_leaves_a_dead_node("controller", true).await;
}

#[tokio::test]
async fn an_attacher_frees_the_disk_of_a_deleted_node() {
    a_disk_leaves_a_dead_node("attacher", true).await;
}

/// As the stock attacher leaves it: `data` is attached to `n1`, whose Node is gone and whose machine
/// runs. The pod `db` wants it on `n2`.
async fn left_behind_on_azure() -> (Scene, Node, Node, Volume) {
    let scene = Scene::azure(VmKind::Standalone).await;
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    drop(berth);
    scene.annotate(ATTACHMENTS, &volume.attachment_name(&first), "berth/attachment", None).await;
    scene.power_off(&first);
    scene.cloud().set_power(&first.machine, Power::Running);
    scene.api.delete(CSI_NODES, &first.name).await;
    scene.api.delete(NODES, &first.name).await;
    scene.move_pod("db", &second, &volume).await;
    (scene, first, second, volume)
}

#[tokio::test]
async fn a_stock_attachment_ends_with_its_node_and_machine() {
    let (scene, first, second, volume) = left_behind_on_azure().await;
    scene.cloud().delete_machine(&first.machine);
    let _berth = scene.berth(&[]).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
}

#[tokio::test]
async fn the_advice_of_explain_frees_a_disk_whose_node_is_gone() {
    let (scene, first, second, volume) = left_behind_on_azure().await;
    let berth = scene.berth(&[]).await;
    berth.waits_because("still-mounted").await;
    eventually("the machine is on record", async || {
        scene.attachment(&first, &volume).await["metadata"]["annotations"]["berth/attachment"]
            .is_string()
    })
    .await;
    assert_eq!(volume.holders(), std::slice::from_ref(&first.machine));

    let mut explain = scene.command("explain");
    explain.arg("pod/db").env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    let advice = output_of(explain).await.stdout;
    let machine = first.machine.provider_id.trim_start_matches("azure://").to_lowercase();
    assert!(advice.contains(&format!("Power off machine {machine} ")), "{advice}");
    scene.cloud().set_power(&first.machine, berth_sim::Power::Stopped);
    scene.mounted(&second, &volume).await;
}
