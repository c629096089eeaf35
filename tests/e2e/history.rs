//! The morning after: `berth history` and `berth report`.

use std::process::Command;

use berth_sim::{Arm, VmKind};
use berth_tests::paths::*;
use berth_tests::{Scene, eventually, output_of};
use serde_json::Value;

use crate::operating::{assert_says, from_laptop, prints, with_cloud};

#[tokio::test]
async fn a_failover_is_told_with_its_length_after_a_restart_and_once_the_events_have_expired() {
    let scene = Scene::aws().await;
    let flags = ["--leader-elect", "--fence-nodes"];
    let mut berth = scene.berth(&flags).await;
    let (first, second, volume) = scene.base().await;
    scene.power_off(&first);
    scene.set_ready("n1", false).await;
    prints(&scene, "history pvc/data", "NodeFenced").await;
    prints(&scene, "history pvc/data", "of node n1 is stopped").await;
    eventually("the Lease has the outage", async || {
        scene.api.get(LEASES, "berth").await.to_string().contains("node-down")
    })
    .await;
    berth.terminate().await;

    let mut berth = scene.berth(&flags).await;
    scene.move_pod("db", &second, &volume).await;
    let forced = scene.event("data", "ForcedDetach", "is stopped").await;
    assert_eq!(forced["involvedObject"]["kind"], "PersistentVolumeClaim");
    berth
        .logs(r#"reason="ForcedDetach" node="n1" pv="data" pvc="default/data" pod="default/db""#)
        .await;
    berth.metric_reaches("berth_outage_duration_seconds_count", "node-down", 1).await;
    prints(&scene, "history pod/db", "Volume data was down for").await;
    berth.terminate().await;
    scene.api.send(reqwest::Method::DELETE, EVENTS, None).await.unwrap();

    for target in ["pod/db", "pvc/data", "pv/data"] {
        let output = from_laptop(&scene, &format!("history {target} -o json")).await;
        let history: Value = serde_json::from_str(&output.stdout).unwrap();
        let mut reasons: Vec<_> = history["timeline"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["reason"].as_str().unwrap())
            .collect();
        reasons.retain(|it| {
            !it.starts_with("Pod") && !["MachinePowerState", "FailedAttachVolume"].contains(it)
        });
        assert_eq!(
            reasons,
            [
                "OutageBegan",
                "NodeFenced",
                "ForcedDetach",
                "VolumeDetached",
                "VolumeAttached",
                "OutageEnded"
            ]
        );
        let [outage] = &history["outages"].as_array().unwrap()[..] else { panic!("{history}") };
        assert!(outage["cause"] == "node-down" && outage["seconds"].is_u64(), "{outage}");
    }
    assert_says(
        &from_laptop(&scene, "history node/n1").await,
        0,
        &["NodeFenced", "Berth's record goes back to"],
    );
    for line in ["status", "explain pod/db"] {
        assert_says(
            &from_laptop(&scene, line).await,
            0,
            &["ago: Detaching volume data from node n1 without an unmount"],
        );
    }
    assert_says(
        &from_laptop(&scene, "history pod/none --strict").await,
        1,
        &["There is no pod default/none now"],
    );
}

#[tokio::test]
async fn a_repair_leaves_events_on_the_claim() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let _berth = scene.berth(&["--leader-elect"]).await;
    let (node, _, volume) = scene.base().await;
    scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    scene.event("data", "OutageBegan", "vanished or moved").await;
    scene.event("data", "VolumeAttached", "to node n1").await;
    prints(&scene, "history pod/db", "no end is on record").await;
}

#[tokio::test]
async fn a_report_has_each_part_and_no_secret_and_replaces_no_file() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let _berth = scene.berth(&["--leader-elect"]).await;
    scene.base().await;
    scene.event("db", "SuccessfulAttachVolume", "").await;
    let file = scene.plane.path("report.tar.gz");
    let line = format!("report --file {}", file.display());
    assert_says(&with_cloud(&scene, &line).await, 0, &["Skipped flags, logs and metrics", "Wrote"]);
    assert_says(&with_cloud(&scene, &line).await, 1, &["File exists"]);

    let mut tar = Command::new("tar");
    tar.arg("-xzOf").arg(&file);
    let content = output_of(tar).await;
    let parts = [
        "Kubernetes: v1.",
        "ok    leader",
        "default/data",
        "\"fenceNodes\"",
        "\"entries\"",
        "SuccessfulAttachVolume",
    ];
    assert_says(&content, 0, &parts);
    assert!(!content.stdout.contains(Arm::CLIENT_SECRET));
}
