//! `--csi-address`, on a simulated driver.

use std::sync::Arc;

use berth_sim::{Cloud, CsiCapability, CsiDriver, CsiMode, Gce, Listed};
use berth_tests::paths::*;
use berth_tests::{Database, Scene, User, Volume, eventually, output_of};
use serde_json::{Value, json};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

pub(crate) async fn with_driver(driver: CsiDriver) -> (Scene, Arc<CsiDriver>) {
    let driver = Arc::new(driver);
    (Scene::new(vec![driver.clone()]).await, driver)
}

pub(crate) async fn scene() -> (Scene, Arc<CsiDriver>) {
    with_driver(CsiDriver::start().unwrap()).await
}

/// `spec` is added to a PersistentVolume's.
async fn volume_with(scene: &Scene, mut spec: Value) -> Volume {
    let disk = scene.cloud().add_disk();
    spec["csi"]["driver"] = scene.cloud().driver().into();
    spec["csi"]["volumeHandle"] = disk.handle.clone().into();
    scene.volume_from("data", disk.clone(), &disk.handle, json!({"spec": spec})).await
}

async fn volume_with_secret(scene: &Scene) -> Volume {
    let secret = json!({"namespace": "default", "name": "login"});
    volume_with(scene, json!({"csi": {"controllerPublishSecretRef": secret}})).await
}

async fn output(scene: &Scene, command: &str) -> (i32, String) {
    let mut command = scene.command(command);
    command.arg("--kubeconfig").arg(scene.plane.kubeconfig(User::Admin));
    let output = output_of(command).await;
    (output.code, output.stdout)
}

#[tokio::test]
async fn a_volume_is_attached_moved_and_published_again() {
    let (scene, _) = scene().await;
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    let context = json!({"devicePath": volume.device_on(&first), "serial": volume.handle});
    assert_eq!(scene.attachment(&first, &volume).await["status"]["attachmentMetadata"], context);

    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    assert_eq!(output(&scene, "verify").await.0, 0);

    scene.cloud().detach_by_hand(&second.machine, &volume.disk);
    scene.event("db", "VolumeNotAttached", "").await;
    scene.mountable(&second, &volume).await;
    assert_eq!(berth.metric("berth_driver_verified", "").await, 1.0);
    assert_eq!(berth.metric("berth_pods_needing_restart", "").await, 0.0);
}

#[tokio::test]
async fn the_request_says_all_that_the_persistent_volume_does() {
    use CsiCapability::{PublishReadonly, PublishUnpublishVolume, SingleNodeMultiWriter};
    let capabilities = [PublishUnpublishVolume, PublishReadonly, SingleNodeMultiWriter];
    let (scene, driver) = with_driver(CsiDriver::start_with(Some(&capabilities)).unwrap()).await;
    let _berth = scene.berth(&["--csi-default-fstype=ext4"]).await;
    let csi = json!({"fsType": "xfs", "readOnly": true, "volumeAttributes": {"pool": "fast"}});
    let spec =
        json!({"accessModes": ["ReadWriteOncePod"], "mountOptions": ["noatime"], "csi": csi});
    let (node, volume) = (scene.node("n1").await, volume_with(&scene, spec).await);

    scene.run_pod("db", &node, &volume).await;

    let [request] = &driver.publishes()[..] else { panic!("not one publish") };
    assert_eq!((&request.volume_id, &request.node_id), (&volume.handle, &node.machine.node_id));
    assert_eq!((request.mode(), request.readonly), (CsiMode::SingleNodeSingleWriter, true));
    assert_eq!(request.mount(), Some(("xfs", &["noatime".to_owned()][..])));
    assert_eq!(request.volume_context, [("pool".into(), "fast".into())].into());
}

#[tokio::test]
async fn a_secret_is_read_for_each_call_and_is_neither_stored_nor_logged() {
    let (scene, driver) = scene().await;
    driver.require_secret("password", "right-s3cret");
    let berth = scene.berth(&["--log-level=trace"]).await;
    let (node, volume) = (scene.node("n1").await, volume_with_secret(&scene).await);
    scene.add_pod("db", "n1", "data").await;
    scene.event("db", "FailedAttachVolume", "cannot read Secret default/login").await;

    let secret = |value| json!({"metadata": {"name": "login"}, "stringData": {"password": value}});
    scene.api.create(SECRETS, secret("wrong-\"s3cret")).await;
    let error =
        async || scene.attachment(&node, &volume).await["status"]["attachError"].to_string();
    eventually("the driver refuses the secret", async || error().await.contains("[hidden]")).await;
    scene.api.patch(SECRETS, "login", secret("right-s3cret")).await;
    scene.mounted(&node, &volume).await;

    let stored = json!([scene.api.list(ATTACHMENTS).await, scene.api.list(EVENTS).await]);
    let (_, metrics) = berth.get("metrics").await.unwrap();
    for text in [stored.to_string(), berth.log(), metrics] {
        assert!(!text.contains("s3cret"), "{text}");
    }
}

#[tokio::test]
async fn a_detach_after_a_restart_needs_neither_the_persistent_volume_nor_the_node() {
    let (scene, driver) = scene().await;
    driver.require_secret("password", "right");
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"password": "right"}});
    scene.api.create(SECRETS, secret).await;
    let berth = scene.drop_in(&[]).await.ready().await;
    let (node, volume) = (scene.node("n1").await, volume_with_secret(&scene).await);
    let name = volume.attachment_name(&node);
    let source = json!({"persistentVolumeName": "data"});
    let spec = json!({"attacher": driver.driver(), "nodeName": "n1", "source": source});
    scene.api.create(ATTACHMENTS, json!({"metadata": {"name": name}, "spec": spec})).await;
    eventually("it is attached", async || {
        scene.attachment(&node, &volume).await["status"]["attached"] == true
    })
    .await;
    drop(berth);

    scene.api.patch(PVS, "data", json!({"metadata": {"finalizers": null}})).await;
    for (collection, name) in
        [(PVS, "data"), (NODES, "n1"), (CSI_NODES, "n1"), (ATTACHMENTS, &name)]
    {
        scene.api.delete(collection, name).await;
    }
    assert!(scene.api.get(PVS, "data").await.is_null());
    let _berth = scene.drop_in(&[]).await;

    scene.released(&node, &volume).await;
    let [request] = &driver.unpublishes()[..] else { panic!("not one unpublish") };
    assert_eq!(request.node_id, node.machine.node_id);
}

#[tokio::test]
async fn a_volume_whose_secret_never_existed_is_released_without_a_call() {
    let (scene, _) = scene().await;
    let _berth = scene.berth(&[]).await;
    let (node, volume) = (scene.node("n1").await, volume_with_secret(&scene).await);
    scene.add_pod("db", "n1", "data").await;
    scene.event("db", "FailedAttachVolume", "cannot read Secret").await;
    scene.delete_pod("db").await;
    scene.released(&node, &volume).await;
    assert!(scene.mutations().is_empty());
}

#[tokio::test]
async fn an_in_tree_persistent_disk_gets_the_access_mode_of_the_stock_translation() {
    let (scene, driver) = scene().await;
    driver.rename("pd.csi.storage.gke.io");
    let _berth = scene.berth(&[]).await;
    let source = json!({"pdName": "data"});
    let spec =
        json!({"accessModes": ["ReadWriteOnce", "ReadOnlyMany"], "gcePersistentDisk": source});
    scene.node("n1").await;
    scene.add_volume("data", json!({"spec": spec})).await;
    scene.add_pod("db", "n1", "data").await;
    eventually("it is published", async || !driver.publishes().is_empty()).await;
    assert_eq!(driver.publishes()[0].mode(), CsiMode::SingleNodeWriter);
}

#[tokio::test]
async fn an_entry_that_is_missing_from_the_list_causes_no_call() {
    let (scene, driver) = scene().await;
    let berth = scene.berth(&[]).await;
    let (_, _, volume) = scene.base().await;
    driver.list_as(&volume.disk, Listed::NotAtAll);
    // Past the 10 s in which no list contradicts an attach.
    berth.verifies(15).await;
    assert_eq!((scene.mutations().len(), berth.metric("berth_repairs_total", "").await), (1, 0.0));
    assert_eq!(output(&scene, "verify").await.0, 2);
}

#[tokio::test]
async fn a_driver_that_does_not_list_its_nodes_is_said_not_to_be_verified() {
    let capabilities = [CsiCapability::PublishUnpublishVolume, CsiCapability::ListVolumes];
    let (scene, driver) = with_driver(CsiDriver::start_with(Some(&capabilities)).unwrap()).await;
    let berth = scene.berth(&[]).await;
    scene.base().await;

    for command in ["status", "check", "verify"] {
        let (_, text) = output(&scene, command).await;
        assert!(text.contains("so they are not verified"), "{command}: {text}");
    }
    let (_, metrics) = berth.get("metrics").await.unwrap();
    assert!(metrics.contains(r#"berth_driver_verified{driver="disk.csi.example.com"} 0"#));
    assert!(!metrics.contains("berth_last_verification_timestamp_seconds{"), "{metrics}");
    assert!(driver.calls().iter().all(|call| call.is_mutation()));
}

#[tokio::test]
async fn a_driver_with_nothing_to_attach_gets_its_attachments_marked_and_no_finalizer() {
    for capabilities in [None, Some(&[][..])] {
        let (scene, driver) = with_driver(CsiDriver::start_with(capabilities).unwrap()).await;
        let _berth = scene.berth(&[]).await;
        let (node, volume) = (scene.node("n1").await, scene.volume("data").await);
        scene.add_pod("db", "n1", "data").await;
        eventually("it is listed", async || !scene.listed("n1").await.is_empty()).await;

        let attachment = scene.attachment(&node, &volume).await;
        assert_eq!(attachment["status"], json!({"attached": true}));
        assert!(attachment["metadata"]["finalizers"].is_null() && driver.calls().is_empty());
        scene.delete_pod("db").await;
        scene.released(&node, &volume).await;
    }
}

#[tokio::test]
async fn a_driver_that_is_slow_to_start_or_restarts_is_waited_for() {
    let (scene, driver) = scene().await;
    driver.stop().unwrap();
    driver.set_ready(false);
    let berth = scene.spawn_berth(&[]);
    berth.logs("waiting for the CSI driver").await;
    driver.listen().unwrap();
    berth.logs("not ready").await;
    driver.set_ready(true);
    let berth = berth.ready().await;
    let (_, second, volume) = scene.base().await;

    driver.stop().unwrap();
    scene.move_pod("db", &second, &volume).await;
    berth.waits_because("detaching").await;
    driver.listen().unwrap();
    scene.mounted(&second, &volume).await;
}

#[tokio::test]
async fn beside_a_cloud_fast_failover_moves_the_drivers_volume_too() {
    for mode in ["controller", "attacher"] {
        let (cloud, driver) = (Gce::start().await.unwrap(), Arc::new(CsiDriver::start().unwrap()));
        let scene = Scene::new(vec![driver.clone(), cloud.clone()]).await;
        let machines = ["n1", "n2", "n3"].map(|name| cloud.add_machine(name, 8));
        machines.iter().for_each(|it| driver.set_provider_id(&it.node_name, &it.provider_id));
        let db = Database::beside(mode, scene).await;
        let _berth = db.berth(&["--fast-failover", &format!("--mode={mode}")]).await;
        let pod = db.deploy().await;

        db.power_off(&db.nodes[0]);
        cloud.set_power(&machines[0], berth_sim::Power::Stopped);

        assert_ne!(db.replaced(&pod).await.name, "n1");
        assert_eq!(db.volume.device_on(&db.nodes[0]), None);
    }
}

#[tokio::test]
async fn a_clouds_driver_is_served_under_another_name() {
    let scene = Scene::gce().await;
    let _berth = scene.berth(&["--cloud-driver-name=gce=pd.example.com", "--leader-elect"]).await;
    let (machine, disk) = (scene.cloud().add_machine("n1", 8), scene.cloud().add_disk());
    scene.add_node(&machine.node_name, &machine.provider_id).await;
    scene.add_csi_node(&machine.node_name, "pd.example.com", &machine.node_id).await;
    scene.add_csi_volume("data", "pd.example.com", &disk.handle).await;

    scene.add_pod("db", &machine.node_name, "data").await;

    eventually("it is attached", async || !scene.cloud().holders(&disk).is_empty()).await;
    assert!(!scene.lease_holder("external-attacher-leader-pd-example-com").await.is_empty());
}
