//! Attach, move and detach, with nothing going wrong.

use berth_tests::paths::*;
use berth_tests::{Scene, eventually};
use serde_json::json;

on_every_cloud!(a_volume_is_attached_moved_and_released_with_the_stock_names);

async fn a_volume_is_attached_moved_and_released_with_the_stock_names(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    let finalizer = format!("external-attacher/{}", scene.cloud().driver().replace('.', "-"));

    let attachment = scene.attachment(&first, &volume).await;
    let spec = json!({"attacher": scene.cloud().driver(), "nodeName": first.name, "source": {"persistentVolumeName": "data"}});
    assert_eq!(attachment["spec"], spec);
    assert_eq!(attachment["metadata"]["finalizers"], json!([finalizer]));
    assert_eq!(
        attachment["metadata"]["annotations"]["csi.alpha.kubernetes.io/node-id"],
        *first.machine.node_id
    );
    let node = scene.api.get(NODES, &first.name).await;
    assert_eq!(
        node["status"]["volumesAttached"],
        json!([{"name": volume.unique_name(), "devicePath": ""}])
    );
    let event = scene
        .event("db", "SuccessfulAttachVolume", "AttachVolume.Attach succeeded for volume \"data\"")
        .await;
    assert_eq!(event["source"]["component"], "attachdetach-controller");

    // At rest: these five writes, and then none.
    berth.verifies(3).await;
    let mut writes = scene.plane.writes_by_berth();
    writes.sort();
    let expected = [
        "create events",
        "create volumeattachments",
        "patch nodes/status",
        "patch persistentvolumes",
        "patch volumeattachments/status",
    ];
    assert_eq!(writes, expected);
    assert_eq!(scene.mutations().len(), 1);
    assert_eq!(
        berth.metric("attachdetach_controller_total_volumes", "actual_state_of_world").await,
        1.0
    );

    scene.add_pod("next", &second.name, "data").await;
    scene.event("next", "FailedAttachVolume", "Multi-Attach error for volume \"data\"").await;
    assert_eq!(volume.holders(), std::slice::from_ref(&first.machine));
    scene.delete_pod("db").await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;

    scene.api.patch(PVS, "data", json!({"metadata": {"finalizers": ["example.com/other"]}})).await;
    scene.api.delete(PVS, "data").await;
    berth.verifies(2).await;
    assert!(
        scene.api.get(PVS, "data").await["metadata"]["finalizers"].to_string().contains(&finalizer)
    );
    scene.api.set_status(PODS, "next", json!({"phase": "Succeeded"})).await;
    scene.released(&second, &volume).await;
    eventually("only the other finalizer is left", async || {
        scene.api.get(PVS, "data").await["metadata"]["finalizers"] == json!(["example.com/other"])
    })
    .await;
}

#[tokio::test]
async fn a_migrated_in_tree_volume_is_attached_and_gives_up_its_finalizer() {
    let scene = Scene::aws().await;
    let _berth = scene.berth(&[]).await;
    let (node, disk) = (scene.node("n1").await, scene.cloud().add_disk());
    let source = json!({"volumeID": format!("aws://us-east-1a/{}", disk.handle)});
    scene.add_volume("old", json!({"spec": {"awsElasticBlockStore": source}})).await;
    scene.add_pod("db", &node.name, "old").await;
    scene.event("db", "SuccessfulAttachVolume", "\"old\"").await;
    assert_eq!(scene.cloud().holders(&disk).len(), 1);
    eventually("the PV has its finalizer", async || {
        scene.api.get(PVS, "old").await["metadata"]["finalizers"].is_array()
    })
    .await;

    scene.api.delete(PVS, "old").await;
    scene.api.delete(CLAIMS, "old").await;
    scene.delete_pod("db").await;
    eventually("the PV is gone", async || scene.api.get(PVS, "old").await.is_null()).await;
    assert_eq!(scene.cloud().holders(&disk), []);
}

#[tokio::test]
async fn a_shared_disk_goes_to_two_nodes_only_if_its_volume_allows_it() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, cloud) = (scene.node("n1").await, scene.node("n2").await, scene.cloud());
    let many = scene.volume_of(cloud, "many", cloud.add_shared_disk(), true).await;
    let once = scene.volume_of(cloud, "once", cloud.add_shared_disk(), false).await;
    scene.run_pod("many-1", &first, &many).await;
    scene.run_pod("many-2", &second, &many).await;
    scene.run_pod("once-1", &first, &once).await;
    scene.add_pod("once-2", &second.name, "once").await;
    berth.waits_because("held-by-node").await;
    assert_eq!((many.holders().len(), once.holders().len()), (2, 1));
}

#[tokio::test]
async fn a_full_node_says_so_and_takes_the_disk_when_a_slot_is_free() {
    let scene = Scene::aws().await;
    let _berth = scene.berth(&[]).await;
    let node = scene.node_in(scene.cloud(), "small", 1).await;
    let (first, second) = (scene.volume("first").await, scene.volume("second").await);
    scene.run_pod("first", &node, &first).await;
    scene.add_pod("second", &node.name, "second").await;
    eventually("the VolumeAttachment shows the limit", async || {
        scene.attachment(&node, &second).await["status"]["attachError"]["message"]
            .to_string()
            .contains("ResourceExhausted")
    })
    .await;
    scene.delete_pod("first").await;
    scene.mounted(&node, &second).await;
    assert!(scene.attachment(&node, &second).await["status"]["attachError"].is_null());
}

on_every_cloud!(a_file_system_goes_to_one_node_whatever_its_access_modes_say);

async fn a_file_system_goes_to_one_node_whatever_its_access_modes_say(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (first, second, cloud) = (scene.node("n1").await, scene.node("n2").await, scene.cloud());
    for (count, (name, mode)) in (1..).zip([("rwx", "ReadWriteMany"), ("rox", "ReadOnlyMany")]) {
        let disk = cloud.add_shared_disk();
        let handle = disk.handle.clone();
        let csi = json!({"driver": cloud.driver(), "volumeHandle": handle});
        let pv = json!({"spec": {"accessModes": ["ReadWriteOnce", mode], "csi": csi}});
        let volume = scene.volume_from(name, disk, &handle, pv).await;
        scene.run_pod(&format!("{name}-1"), &first, &volume).await;
        scene.add_pod(&format!("{name}-2"), &second.name, name).await;
        berth.metric_reaches("berth_waiting_volumes", "held-by-node", count).await;
        assert_eq!(volume.holders(), std::slice::from_ref(&first.machine));
    }
}

#[tokio::test]
async fn a_zone_label_that_changes_a_handle_moves_no_disk() {
    let scene = Scene::gce().await;
    let berth = scene.berth(&[]).await;
    let (node, disk) = (scene.node("n1").await, scene.cloud().add_disk());
    let parts: Vec<_> = disk.handle.split('/').collect();
    let (zone, name) = (parts[3], parts[5]);
    let handle = |zone| format!("projects/UNSPECIFIED/zones/{zone}/disks/{name}");
    let pv = json!({"spec": {"gcePersistentDisk": {"pdName": name}}});
    let old = scene.volume_from("data", disk.clone(), &handle("UNSPECIFIED"), pv).await;
    scene.run_pod("db", &node, &old).await;

    drop(berth);
    let mut new = old.clone();
    new.handle = handle(zone);
    scene.kubelets.set_reporting(&node, false);
    let label = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
    scene.api.patch(PVS, "data", label).await;
    scene.api.set_status(NODES, "n1", json!({"volumesInUse": [new.unique_name()]})).await;
    let calls = scene.mutations().len();
    let _berth = scene.berth(&[]).await;
    scene.mountable(&node, &new).await;
    eventually("the old name is gone", async || scene.attachment(&node, &old).await.is_null())
        .await;
    assert_eq!(scene.mutations().len(), calls);
    assert!(scene.events("db", "FailedAttachVolume").await.is_empty());
}
