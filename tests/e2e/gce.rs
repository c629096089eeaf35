//! What only Compute Engine has: devices and handles that follow from names, and `force-attach`.

use std::sync::Arc;

use berth_sim::{Cloud, Disk, Gce, PdSpec, Replication};
use berth_tests::paths::*;
use berth_tests::{Node, Scene, StockAttacher, User, Volume, eventually, output_of};
use serde_json::{Value, json};

use crate::STOCK_CONTROLLER;

async fn start() -> (Arc<Gce>, Scene) {
    let gce = Gce::start().await.unwrap();
    (gce.clone(), Scene::new(vec![gce]).await)
}

async fn with_attributes(scene: &Scene, name: &str, disk: Disk, attributes: Value) -> Volume {
    let csi = json!({"driver": scene.cloud().driver(), "volumeHandle": disk.handle, "volumeAttributes": attributes});
    scene.volume_from(name, disk.clone(), &disk.handle, json!({"spec": {"csi": csi}})).await
}

/// An in-tree PersistentVolume that names neither the project nor the zone.
async fn migrated(scene: &Scene, name: &str, disk: &Disk) -> Volume {
    let pd_name = disk.handle.rsplit('/').next().unwrap();
    let handle = format!("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{pd_name}");
    let pv = json!({"spec": {"gcePersistentDisk": {"pdName": pd_name}}});
    scene.volume_from(name, disk.clone(), &handle, pv).await
}

async fn shows_error(scene: &Scene, node: &Node, volume: &Volume, words: &str) {
    eventually(&format!("the VolumeAttachment says {words:?}"), async || {
        scene.attachment(node, volume).await["status"].to_string().contains(words)
    })
    .await;
}

#[tokio::test]
async fn a_stock_attachment_with_no_device_key_is_inherited_as_it_is() {
    let (_, scene) = start().await;
    let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
    let stock = (
        scene.plane.controller_manager(&[STOCK_CONTROLLER]),
        StockAttacher::for_cloud(&scene.api, std::slice::from_ref(&node)),
    );
    scene.run_pod("db", &node, &volume).await;
    drop(stock);
    let name = volume.attachment_name(&node);
    let published = &scene.attachment(&node, &volume).await["status"]["attachmentMetadata"];
    assert_eq!(*published, Value::Null);
    let metadata = json!({"disk-size": "10"});
    scene.api.set_status(ATTACHMENTS, &name, json!({"attachmentMetadata": metadata})).await;

    let berth = scene.berth(&[]).await;
    eventually("it has Berth's record", async || {
        scene.attachment(&node, &volume).await["metadata"]["annotations"]["berth/attachment"]
            .is_string()
    })
    .await;
    berth.verifies(3).await;

    assert_eq!(scene.plane.writes_by_berth(), ["patch volumeattachments"]);
    assert_eq!(berth.metric("berth_disagreements_total", "").await, 0.0);
    assert!(scene.mutations().is_empty());
}

#[tokio::test]
async fn only_the_data_cache_keys_are_published() {
    let (gce, scene) = start().await;
    let (_berth, node) = (scene.berth(&[]).await, scene.node("n1").await);
    let cache = json!({"data-cache-size": "10", "data-cache-mode": "writethrough"});
    let cached = with_attributes(&scene, "cached", gce.add_disk(), cache.clone()).await;
    let plain = scene.volume("plain").await;
    for (volume, metadata) in [(cached, cache), (plain, Value::Null)] {
        scene.run_pod(&volume.name, &node, &volume).await;
        assert_eq!(
            scene.attachment(&node, &volume).await["status"]["attachmentMetadata"],
            metadata
        );
    }
}

#[tokio::test]
async fn a_migrated_handle_and_a_complete_one_are_one_disk() {
    let (gce, scene) = start().await;
    let berth = scene.berth(&[]).await;
    let (first, second, complete) = scene.base().await;
    let old = migrated(&scene, "old", &complete.disk).await;

    // Only the node that has the disk gets it under its other name, and giving that name up takes
    // it from nobody.
    let give_up = async || {
        scene.delete_pod("old").await;
        eventually("only one VolumeAttachment is left", async || {
            scene.api.list(ATTACHMENTS).await.len() == 1
        })
        .await;
    };
    scene.run_pod("old", &first, &old).await;
    give_up().await;
    scene.add_pod("old", &second.name, "old").await;
    berth.waits_because("held-by-node").await;
    berth.verifies(2).await;
    give_up().await;
    assert_eq!(scene.mutations().len(), 1);

    scene.add_pod("old", &second.name, "old").await;
    scene.delete_pod("db").await;
    scene.mounted(&second, &old).await;

    // Verification knows it under the cloud's name, also after a restart.
    drop(berth);
    let berth = scene.berth(&[]).await;
    berth.verifies(1).await;
    gce.take_calls();
    berth.verifies(3).await;
    assert!(gce.calls().iter().all(|call| call.action == "instances.get"), "{:?}", gce.calls());
    scene.delete_pod("old").await;
    scene.released(&second, &old).await;
}

#[tokio::test]
async fn a_device_name_stays_with_its_disk_while_that_is_pulled_out() {
    let (gce, scene) = start().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let (berth, node) = (scene.berth(&["--mode=attacher"]).await, scene.node("n1").await);
    let disk_named_data = async |name, project| {
        let disk = gce.add_disk_with(PdSpec { name: Some("data"), project, ..PdSpec::default() });
        scene.volume_of(scene.cloud(), name, disk, false).await
    };
    let (ours, theirs) =
        (disk_named_data("ours", Gce::PROJECT).await, disk_named_data("theirs", "other").await);
    scene.run_pod("ours", &node, &ours).await;
    scene.annotate(PVS, "ours", "berth/paused", Some("true")).await;
    gce.detach_by_hand(&node.machine, &ours.disk);
    berth.waits_because("paused").await;

    scene.add_pod("theirs", &node.name, "theirs").await;
    let owner = format!("belongs to projects/{}/", Gce::PROJECT);
    shows_error(&scene, &node, &theirs, &owner).await;
    scene.annotate(PVS, "ours", "berth/paused", None).await;
    scene.mountable(&node, &ours).await;

    scene.delete_pod("ours").await;
    scene.mounted(&node, &theirs).await;
}

#[tokio::test]
async fn a_disk_under_a_name_that_the_node_plugin_cannot_find_is_not_published() {
    let (gce, scene) = start().await;
    let _berth = scene.berth(&[]).await;
    let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
    gce.attach_by_hand(&node.machine, &volume.disk, Some("by-hand")).unwrap();
    scene.add_pod("db", &node.name, "data").await;
    shows_error(&scene, &node, &volume, "attached as by-hand").await;
    assert_eq!((scene.listed(&node.name).await.len(), scene.mutations().len()), (0, 0));

    gce.detach_by_hand(&node.machine, &volume.disk);
    scene.mounted(&node, &volume).await;
}

#[tokio::test]
async fn a_disk_follows_its_node_to_an_instance_made_again_under_the_same_name() {
    let (gce, scene) = start().await;
    // No sweep will come to the rescue.
    let _berth = scene.berth(&["--attach-detach-reconcile-sync-period=1h"]).await;
    let (node, _, volume) = scene.base().await;
    scene.power_off(&node);
    gce.delete_machine(&node.machine);
    assert_eq!(gce.add_machine("n1", 8), node.machine);
    scene.power_on(&node).await;
    scene.mounted(&node, &volume).await;
    scene.event("db", "VolumeNotAttached", "").await;
}

#[tokio::test]
async fn force_attach_takes_a_disk_from_a_failed_zone_only_once_a_person_forces_it() {
    let (gce, scene) = start().await;
    let berth = scene.berth(&[]).await;
    let lost = scene.node("n1").await;
    let machine = gce.add_machine_in(Gce::PROJECT, Gce::ZONES[1], "n2", 8);
    let spare = scene.node_on(scene.cloud(), machine).await;
    let regional = async |name, force| {
        let replication = Replication::Regional([Gce::ZONES[0], Gce::ZONES[1]]);
        let disk = gce.add_disk_with(PdSpec { replication, ..PdSpec::default() });
        let volume = with_attributes(&scene, name, disk, json!({"force-attach": force})).await;
        scene.run_pod(name, &lost, &volume).await;
        volume
    };
    let (forcible, plain) = (regional("forcible", "true").await, regional("plain", "false").await);

    gce.set_zone_outage(Gce::ZONE);
    scene.power_off(&lost);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
    scene.api.patch(NODES, &lost.name, json!({"spec": {"taints": [taint]}})).await;
    scene.annotate(PVS, "plain", "berth/force-detach", Some(&lost.name)).await;
    for volume in [&forcible, &plain] {
        scene.move_pod(&volume.name, &spare, volume).await;
        shows_error(&scene, &lost, volume, "503").await;
    }
    berth.verifies(3).await;
    assert_eq!(scene.mutations().len(), 2);

    scene.annotate(PVS, "forcible", "berth/force-detach", Some(&lost.name)).await;
    scene.mounted(&spare, &forcible).await;
    assert_eq!(forcible.holders(), std::slice::from_ref(&spare.machine));
    assert_eq!(plain.holders(), std::slice::from_ref(&lost.machine));

    // A pod that returns to the old node is not offered the disk that it no longer has.
    scene.api.patch(NODES, &lost.name, json!({"spec": {"taints": null}})).await;
    scene.add_pod("returning", &lost.name, "forcible").await;
    berth.waits_because("confirming").await;
    berth.verifies(2).await;
    assert!(!scene.listed(&lost.name).await.contains(&forcible.unique_name()));
    scene.delete_pod("returning").await;

    gce.end_zone_outage(Gce::ZONE);
    scene.released(&lost, &forcible).await;
    scene.mounted(&spare, &plain).await;
    assert!(scene.is_mountable(&spare, &forcible).await);
    assert_eq!(scene.mutations().iter().filter(|call| call.force).count(), 1);
}

#[tokio::test]
async fn check_and_verify_pass_and_check_names_a_missing_permission() {
    let (gce, scene) = start().await;
    let berth = scene.berth(&["--log-level=trace"]).await;
    let (node, _, _) = scene.base().await;
    scene.run_pod("old", &node, &migrated(&scene, "old", &gce.add_disk()).await).await;
    let run = async |name| {
        let mut command = scene.command(name);
        command.env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
        output_of(command).await
    };
    let verified = run("verify").await;
    assert_eq!(verified.code, 0, "{verified:#?}");
    let checked = run("check").await;
    assert!(checked.stdout.contains("the credentials read all 2 machines"), "{checked:#?}");
    assert_eq!(checked.code, 0, "{checked:#?}");

    gce.deny(berth_sim::Permission::ZoneOperationsList);
    let denied = run("check").await;
    assert!(
        denied.code != 0 && denied.stdout.contains("compute.zoneOperations.list"),
        "{denied:#?}"
    );

    let file: Value =
        serde_json::from_slice(&std::fs::read(gce.credentials_file()).unwrap()).unwrap();
    let secrets = [&file["client_secret"], &file["refresh_token"], &json!(gce.issue_token())];
    assert!(secrets.iter().all(|secret| !berth.log().contains(secret.as_str().unwrap())));
}

#[tokio::test]
async fn a_handle_with_the_projects_number_is_attached_verified_and_moved() {
    let (gce, scene) = start().await;
    let (berth, disk) = (scene.berth(&[]).await, gce.add_disk());
    let (from, to) = (scene.node("n1").await, scene.node("n2").await);
    let handle = disk.handle.replace(Gce::PROJECT, Gce::PROJECT_NUMBER);
    let pv = json!({"spec": {"csi": {"driver": gce.driver(), "volumeHandle": handle}}});
    let volume = scene.volume_from("data", disk, &handle, pv).await;

    scene.run_pod("db", &from, &volume).await;
    berth.verifies(2).await;
    scene.move_pod("db", &to, &volume).await;

    scene.mounted(&to, &volume).await;
    scene.released(&from, &volume).await;
    assert_eq!(berth.metric("berth_disagreements_total", "").await, 0.0);
    assert_eq!(scene.mutations().len(), 3);
}
