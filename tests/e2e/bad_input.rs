//! What cannot be served is held with its reason, and holds nothing else.

use berth_tests::paths::*;
use berth_tests::{Scene, StockAttacher, User, eventually, output_of};
use serde_json::json;

#[tokio::test]
async fn each_bad_volume_is_held_with_its_reason_and_delays_no_other() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (node, driver) = (scene.node("n1").await, scene.cloud().driver());
    scene.add_node("bare", "aws:///us-east-1a/i-0123456789abcdef0").await;
    scene.add_node("hyperpod", "").await;
    scene.add_csi_node("hyperpod", driver, "hyperpod-abc-i-0123456789abcdef0").await;

    scene.add_csi_volume("malformed", driver, "vol-*\u{1b}[2J").await;
    scene.add_csi_volume("local", driver, "local-ebs://dev/xvdbz").await;
    scene.add_csi_volume("missing", driver, "vol-0123456789abcdef0").await;
    scene.add_csi_volume("boot", driver, &scene.cloud().boot_disk(&node.machine).handle).await;
    scene
        .add_volume(
            "in-tree",
            json!({"spec": {"awsElasticBlockStore": {"volumeID": "aws://zone/snap-1"}}}),
        )
        .await;
    scene.add_volume("flex", json!({"spec": {"flexVolume": {"driver": "vendor/driver"}}})).await;
    for name in ["unbound", "no-csinode", "hyperpod"] {
        scene.volume(name).await;
    }
    scene.api.set_status(CLAIMS, "unbound", json!({"phase": "Pending"})).await;
    berth.verifies(2).await;
    let cases = [
        ("malformed", "n1", "is malformed"),
        ("local", "n1", "node-local"),
        ("missing", "n1", "does not find the disk"),
        ("boot", "n1", "root volume"),
        ("in-tree", "n1", "aws://zone/snap-1"),
        ("flex", "n1", "FlexVolume is not supported"),
        ("unbound", "n1", "default/unbound is not bound"),
        ("no-claim", "n1", "does not exist"),
        ("no-csinode", "bare", "CSINode does not list driver"),
        ("hyperpod", "hyperpod", "HyperPod"),
    ];
    for (name, node, _) in cases {
        scene.add_pod(name, node, name).await;
    }
    let good = scene.volume("good").await;
    scene.run_pod("good", &node, &good).await;
    for (name, _, words) in cases {
        scene.event(name, "FailedAttachVolume", words).await;
    }
    assert_eq!(scene.mutations().len(), 1);
    assert!(!berth.log().contains('\u{1b}'));

    scene.api.set_status(CLAIMS, "unbound", json!({"phase": "Bound"})).await;
    scene.event("unbound", "SuccessfulAttachVolume", "").await;
    // A refused boot disk must not strand its VolumeAttachment either.
    for (name, ..) in cases {
        scene.delete_pod(name).await;
    }
    eventually("only the good attachment is left", async || {
        scene.api.list(ATTACHMENTS).await.len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_restart_among_missing_and_damaged_objects_detaches_nothing() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (node, _, volume) = scene.base().await;
    let other = scene.volume("other").await;
    scene.run_pod("other", &node, &other).await;
    drop(berth);

    scene.api.delete(CLAIMS, "data").await;
    scene.api.delete(CSI_NODES, &node.name).await;
    scene
        .annotate(
            ATTACHMENTS,
            &other.attachment_name(&node),
            "berth/attachment",
            Some("{\"handle\": 7"),
        )
        .await;
    let berth = scene.berth(&[]).await;
    berth.waits_because("possibly-wanted").await;
    berth.verifies(3).await;
    assert!(scene.is_mountable(&node, &volume).await && scene.is_mountable(&node, &other).await);
    assert_eq!(scene.mutations().len(), 2);

    // The record alone is enough for a detach.
    scene.api.patch(PVS, "data", json!({"metadata": {"finalizers": null}})).await;
    scene.api.delete(PVS, "data").await;
    scene.delete_pod("db").await;
    scene.released(&node, &volume).await;
}

#[tokio::test]
async fn a_very_long_name_is_shortened_and_its_cause_is_kept() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&["--log-level=debug"]).await;
    let (node, long) = (scene.node("n1").await, "x".repeat(100_000));
    scene.add_csi_volume("long", "other.example", &long).await;
    scene.add_pod("long-handle", &node.name, "long").await;
    scene.add_pod("long-claim", &node.name, &long).await;
    let event = scene.event("long-claim", "FailedAttachVolume", "").await;
    assert!(event["message"].as_str().unwrap().ends_with("does not exist"), "{event}");

    let _attacher = StockAttacher::for_drivers(&scene.api, |driver| driver == "other.example");
    scene.event("long-handle", "SuccessfulAttachVolume", "").await;
    assert_eq!(berth.log().lines().map(str::len).find(|length| *length > 10_000), None);
}

#[tokio::test]
async fn pods_too_large_for_one_page_stop_neither_the_controller_nor_a_command() {
    let scene = Scene::aws().await;
    // JSON takes six bytes for each, so that the forty come to 288 MB.
    let container = json!({"name": "main", "image": "none", "args": ["<".repeat(1_200_000)]});
    for index in 0..40 {
        let metadata = json!({"name": format!("large-{index}"), "namespace": "kube-public"});
        let pod = json!({"metadata": metadata, "spec": {"containers": [container]}});
        scene.api.create("/api/v1/namespaces/kube-public/pods", pod).await;
    }
    let mut status = scene.command("status");
    status.env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    let output = output_of(status).await;
    assert_eq!(output.code, 0, "{output:#?}");

    let _berth = scene.berth(&[]).await;
    scene.base().await;
}
