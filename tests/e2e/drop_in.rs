//! Berth as the `csi-attacher` container of a driver's own manifest.

use std::process::Command;

use berth_sim::{CallKind, Cloud};
use berth_tests::paths::*;
use berth_tests::{Berth, built_program, eventually, output_of};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::STOCK_CONTROLLER;
use crate::csi::scene;

const LEASE: &str = "external-attacher-leader-disk-csi-example-com";
const FINALIZER: &str = "external-attacher/disk-csi-example-com";

#[tokio::test]
async fn it_serves_the_stock_controller_on_the_attachers_flags_rights_routes_and_lease() {
    let (scene, driver) = scene().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let flags =
        ["-v", "5", "-leader-election", "--metrics-path=/m", "-reconcile-sync=1s", "--resync=1h"];
    let berth = scene.drop_in(&flags).await.ready().await;
    let (first, second, volume) = scene.base().await;

    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    driver.detach_by_hand(&second.machine, &volume.disk);
    scene.mountable(&second, &volume).await;

    assert_eq!(berth.get("healthz/leader-election").await.unwrap().0, 200);
    let series = r#"csi_sidecar_operations_seconds_count{driver_name="disk.csi.example.com",method_name="/csi.v1.Controller/ControllerUnpublishVolume",grpc_status_code="OK"} 1"#;
    assert!(berth.get("m").await.unwrap().1.contains(series));
    let leases = scene.api.list("/apis/coordination.k8s.io/v1/leases").await;
    let is_berths = |it: &&Value| it["spec"]["holderIdentity"].to_string().contains("berth_");
    let held: Vec<_> = leases.iter().filter(is_berths).map(|it| &it["metadata"]["name"]).collect();
    assert_eq!(held, [LEASE]);
    let log = berth.log();
    assert!(!log.contains("forbidden"), "{log}");
    assert_eq!(log.matches("in place of the external-attacher").count(), 1);
}

#[tokio::test]
async fn it_takes_over_from_the_stock_attacher_and_leaves_what_that_needs_to_come_back() {
    let (scene, driver) = scene().await;
    let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
    let (name, id) = (volume.attachment_name(&node), &node.machine.node_id);
    let device = driver.attach_by_hand(&node.machine, &volume.disk, None).unwrap();
    let annotations = json!({"csi.alpha.kubernetes.io/node-id": id});
    let metadata = json!({"name": name, "finalizers": [FINALIZER], "annotations": annotations});
    let spec = json!({"attacher": driver.driver(), "nodeName": "n1", "source": {"persistentVolumeName": "data"}});
    scene.api.create(ATTACHMENTS, json!({"metadata": metadata, "spec": spec})).await;
    let status =
        json!({"attached": true, "attachmentMetadata": {"devicePath": device, "odd": "kept"}});
    scene.api.set_status(ATTACHMENTS, &name, status.clone()).await;

    let mut berth =
        scene.drop_in(&["--leader-election", "--reconcile-sync=1s"]).await.ready().await;
    berth.verifies(3).await;
    eventually("the PersistentVolume has the finalizer", async || {
        scene.api.get(PVS, "data").await["metadata"]["finalizers"].to_string().contains(FINALIZER)
    })
    .await;
    berth.signal(Signal::TERM);
    assert!(berth.exited().await.success());

    let attachment = scene.attachment(&node, &volume).await;
    assert_eq!(
        (&attachment["status"], &attachment["metadata"]["finalizers"]),
        (&status, &json!([FINALIZER]))
    );
    assert_eq!(attachment["metadata"]["annotations"]["csi.alpha.kubernetes.io/node-id"], **id);
    assert!(scene.mutations().is_empty());
    assert!(scene.api.get(LEASES, LEASE).await["spec"]["holderIdentity"].is_null());
}

#[tokio::test]
async fn a_standby_makes_no_call_until_the_lease_is_its_own() {
    let (scene, _) = scene().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let spec = json!({"holderIdentity": "stock", "leaseDurationSeconds": 3600});
    scene.api.create(LEASES, json!({"metadata": {"name": LEASE}, "spec": spec})).await;
    let berth = scene.drop_in(&["--leader-election"]).await.ready().await;
    let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
    scene.add_pod("db", "n1", "data").await;
    eventually("it is asked for", async || !scene.attachment(&node, &volume).await.is_null()).await;
    berth.logs("standing by").await;
    assert!(scene.cloud().calls().is_empty());

    scene.api.patch(LEASES, LEASE, json!({"spec": {"holderIdentity": null}})).await;
    scene.mounted(&node, &volume).await;
}

#[tokio::test]
async fn the_drivers_error_is_shown_on_the_attachment() {
    let (scene, driver) = scene().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let berth = scene.drop_in(&[]).await.ready().await;
    (0..1000).for_each(|_| driver.fail_next(CallKind::Attach, 9));
    let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
    scene.add_pod("db", "n1", "data").await;

    let words = "ControllerPublishVolume: FailedPrecondition: an error on demand";
    eventually("the error shows", async || {
        scene.attachment(&node, &volume).await["status"]["attachError"].to_string().contains(words)
    })
    .await;
    berth.logs(words).await;
}

#[tokio::test]
async fn an_unpublish_that_finds_nothing_shows_the_drivers_own_words() {
    let (scene, driver) = scene().await;
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    let berth = scene.drop_in(&[]).await.ready().await;
    let (node, _, volume) = scene.base().await;
    (0..1000).for_each(|_| driver.fail_next(CallKind::Detach, 5));
    scene.delete_pod("db").await;

    let words = "ControllerUnpublishVolume: NotFound: an error on demand";
    eventually("the error shows", async || {
        scene.attachment(&node, &volume).await["status"]["detachError"]["message"] == words
    })
    .await;
    berth.logs(words).await;
}

#[tokio::test]
async fn under_the_attachers_name_it_needs_no_argument_and_has_that_help() {
    let folder = tempfile::tempdir().unwrap();
    let attacher = folder.path().join("csi-attacher");
    std::os::unix::fs::symlink(built_program("berth"), &attacher).unwrap();
    let help = |mut command: Command| {
        command.arg("--help");
        output_of(command)
    };
    assert!(help(Command::new(attacher)).await.stdout.contains("--worker-threads"));
    assert!(!help(Berth::command()).await.stdout.contains("--worker-threads"));
}
