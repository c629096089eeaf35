//! Azure's node plugin mounts whatever sits at the published LUN.

use std::collections::BTreeSet;

use berth_sim::VmKind;
use berth_tests::paths::*;
use berth_tests::{Scene, eventually};

async fn sixteen_disks(kind: VmKind, kill: bool) {
    let scene = Scene::azure(kind).await;
    let mut berth = scene.berth(&[]).await;
    let node = scene.node("n1").await;
    let mut volumes = Vec::new();
    for index in 0..16 {
        volumes.push(scene.volume(&format!("v{index}")).await);
    }
    // An update takes longer than the pods take to arrive.
    scene.cloud().hold_operations(true);
    futures::future::join_all(
        volumes.iter().map(|volume| scene.add_pod(&volume.name, &node.name, &volume.name)),
    )
    .await;
    eventually("the first update runs", async || {
        scene.api.list(ATTACHMENTS).await.len() == 16 && scene.cloud().operations_pending() > 0
    })
    .await;
    if kill {
        drop(berth);
        berth = scene.berth(&[]).await;
    }
    berth.metric_reaches("berth_waiting_volumes", "", 16).await;
    scene.cloud().hold_operations(false);

    for volume in &volumes {
        scene.mounted(&node, volume).await;
    }
    let luns: BTreeSet<_> = volumes.iter().map(|volume| volume.device_on(&node).unwrap()).collect();
    assert_eq!(luns.len(), 16);
    assert!(scene.mutations().len() <= 3, "{:#?}", scene.mutations());
}

#[tokio::test]
async fn sixteen_disks_take_at_most_three_updates() {
    sixteen_disks(VmKind::Standalone, false).await;
}

#[tokio::test]
async fn sixteen_disks_take_at_most_three_updates_through_a_kill() {
    sixteen_disks(VmKind::Uniform, true).await;
}

#[tokio::test]
async fn a_lost_disk_keeps_its_lun_from_a_newcomer_and_returns_to_it() {
    let scene = Scene::azure(VmKind::Flexible).await;
    let _berth = scene.berth(&["--attach-detach-reconcile-sync-period=1h"]).await;
    let (node, _, lost) = scene.base().await;
    let lun = lost.device_on(&node);
    scene.cloud().detach_by_hand(&node.machine, &lost.disk);

    let newcomer = scene.volume("newcomer").await;
    scene.run_pod("newcomer", &node, &newcomer).await;
    assert_ne!(newcomer.device_on(&node), lun);

    // A new pod for an attached volume has it checked at once.
    scene.add_pod("second", &node.name, "data").await;
    scene.mountable(&node, &lost).await;
    assert_eq!(lost.device_on(&node), lun);
}

#[tokio::test]
async fn swapped_disks_are_never_shown_at_one_lun() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let berth = scene.berth(&[]).await;
    let (node, _, first) = scene.base().await;
    let second = scene.volume("second").await;
    scene.run_pod("second", &node, &second).await;
    drop(berth);
    let before = scene.api.try_get(ATTACHMENTS, "").await.unwrap();

    let luns = [&second, &first].map(|volume| volume.device_on(&node).unwrap());
    for volume in [&first, &second] {
        scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    }
    for (volume, lun) in [&first, &second].into_iter().zip(&luns) {
        scene.cloud().attach_by_hand(&node.machine, &volume.disk, Some(lun)).unwrap();
    }
    let _berth = scene.berth(&[]).await;
    scene.mountable(&node, &first).await;
    scene.mountable(&node, &second).await;
    scene.event("db", "VolumeDeviceChanged", "").await;

    let history = scene.api.changes_since(ATTACHMENTS, &before).await;
    let shown = before["items"].as_array().unwrap().iter().chain(&history);
    let mut current = std::collections::BTreeMap::new();
    for attachment in shown {
        current.insert(
            attachment["metadata"]["name"].to_string(),
            attachment["status"]["attachmentMetadata"]["LUN"].as_str(),
        );
        let published: Vec<_> = current.values().flatten().collect();
        assert_eq!(published.len(), published.iter().collect::<BTreeSet<_>>().len(), "{current:?}");
    }
    assert!(history.len() >= 3, "a swap takes at least one clear and two publishes");
}
