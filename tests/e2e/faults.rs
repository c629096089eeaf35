//! Kills and outages. Nothing may be lost, leaked or attached twice.

use berth_sim::{CallKind, Fault, FaultRule};
use berth_tests::paths::*;
use berth_tests::{Scene, eventually};
use rustix::process::Signal;

on_every_cloud!(
    an_attach_that_outlives_a_kill_and_its_pod_is_not_leaked,
    a_detach_that_outlives_a_kill_is_finished,
    a_full_node_is_reported_with_the_clouds_own_message
);

async fn a_full_node_is_reported_with_the_clouds_own_message(scene: Scene) {
    let _berth = scene.berth(&[]).await;
    let node = scene.node_in(scene.cloud(), "n1", 1).await;
    scene.run_pod("first", &node, &scene.volume("first").await).await;
    let second = scene.volume("second").await;
    scene.add_pod("second", &node.name, "second").await;
    let words = "no free slot for another disk: ";
    scene.event("second", "FailedAttachVolume", words).await;
    eventually("the VolumeAttachment has the message too", async || {
        scene.attachment(&node, &second).await["status"]["attachError"].to_string().contains(words)
    })
    .await;
}

async fn an_attach_that_outlives_a_kill_and_its_pod_is_not_leaked(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (node, kept, dropped) =
        (scene.node("n1").await, scene.volume("kept").await, scene.volume("dropped").await);
    scene.cloud().hold_operations(true);
    scene.add_pod("dropped", &node.name, "dropped").await;
    eventually("the cloud is attaching", async || scene.cloud().operations_pending() == 1).await;
    scene.add_pod("kept", &node.name, "kept").await;
    berth.metric_reaches("berth_waiting_volumes", "", 2).await;
    drop(berth);

    scene.delete_pod("dropped").await;
    let berth = scene.berth(&[]).await;
    berth.waits_because("settling").await;
    scene.cloud().hold_operations(false);
    scene.mounted(&node, &kept).await;
    scene.released(&node, &dropped).await;
    assert_eq!(scene.cloud().operations_pending(), 0);
}

async fn a_detach_that_outlives_a_kill_is_finished(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    scene.cloud().hold_operations(true);
    scene.move_pod("db", &second, &volume).await;
    eventually("the cloud is detaching", async || scene.cloud().operations_pending() == 1).await;
    drop(berth);

    let berth = scene.berth(&[]).await;
    berth.waits_because("held-by-node").await;
    assert!(scene.attachment(&second, &volume).await.is_null());
    scene.cloud().hold_operations(false);
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    assert_eq!(
        scene
            .mutations()
            .iter()
            .filter(|call| call.kind == CallKind::Detach && call.status < 300)
            .count(),
        1
    );
}

#[tokio::test]
async fn work_resumes_after_the_api_server_restarts_and_missed_deletions_are_found() {
    let mut scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, moved) = scene.base().await;
    let stays = scene.volume("stays").await;
    scene.run_pod("stays", &first, &stays).await;

    scene.plane.kill_api_server();
    berth.logs("cannot list and watch").await;
    assert_eq!(berth.get("healthz").await.unwrap().0, 200);
    // Paused, it cannot see the deletion happen: only a relist can find it.
    berth.signal(Signal::STOP);
    scene.plane.start_api_server().await;
    scene.move_pod("db", &second, &moved).await;
    berth.signal(Signal::CONT);

    scene.mounted(&second, &moved).await;
    scene.released(&first, &moved).await;
    assert!(scene.is_mountable(&first, &stays).await);
    assert_eq!(scene.mutations().iter().filter(|call| call.disks.contains(&stays.disk)).count(), 1);
}

async fn a_move_waits_out(fault: Fault, words: &str) {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, moved) = scene.base().await;
    let (stays, new) = (scene.volume("stays").await, scene.volume("new").await);
    scene.run_pod("stays", &first, &stays).await;

    scene.cloud().inject(FaultRule::new(fault));
    scene.move_pod("db", &second, &moved).await;
    scene.add_pod("new", &second.name, "new").await;
    scene.event("new", "FailedAttachVolume", words).await;
    eventually("the detach shows its error", async || {
        scene.attachment(&first, &moved).await["status"]["detachError"].is_object()
    })
    .await;
    berth.metric_reaches("berth_unverified_machines", "", 2).await;
    assert_eq!((moved.holders(), new.holders()), (vec![first.machine.clone()], vec![]));
    assert!(scene.is_mountable(&first, &stays).await);

    scene.cloud().clear_faults();
    scene.mounted(&second, &moved).await;
    scene.mounted(&second, &new).await;
    scene.released(&first, &moved).await;
    assert_eq!(scene.api.list(ATTACHMENTS).await.len(), 3);
}

#[tokio::test]
async fn a_move_waits_out_a_403() {
    a_move_waits_out(Fault::Forbidden, "UnauthorizedOperation").await;
}

#[tokio::test]
async fn a_move_waits_out_a_500() {
    a_move_waits_out(Fault::ServerError, "InternalError").await;
}

#[tokio::test]
async fn a_move_waits_out_throttling() {
    a_move_waits_out(Fault::Throttle { retry_after: None }, "RequestLimitExceeded").await;
}

#[tokio::test]
async fn a_move_survives_changes_that_fail_or_lose_their_reply() {
    let scene = Scene::aws().await;
    let _berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    for kind in [CallKind::Attach, CallKind::Detach] {
        for fault in [Fault::ServerError, Fault::Throttle { retry_after: None }, Fault::LoseReply] {
            scene.cloud().inject(FaultRule::new(fault).on(kind).times(1));
        }
    }
    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
}

#[tokio::test]
async fn a_volume_attachment_deleted_by_hand_does_not_take_a_mounted_disk_with_it() {
    let scene = Scene::aws().await;
    let _berth = scene.berth(&[]).await;
    let (node, _, volume) = scene.base().await;
    let before = scene.attachment(&node, &volume).await;
    scene.api.delete(ATTACHMENTS, &volume.attachment_name(&node)).await;
    scene.mountable(&node, &volume).await;
    assert_ne!(
        scene.attachment(&node, &volume).await["metadata"]["uid"],
        before["metadata"]["uid"]
    );
    assert_eq!(scene.mutations().len(), 1);
}
