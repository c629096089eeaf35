//! `berth pause`, `resume` and `force-detach`.

use std::io::Write;
use std::process::Stdio;

use berth_tests::paths::*;
use berth_tests::{Berth, Node, Scene, User, Volume, output_of};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::operating::{assert_says, from_laptop, prints, with_cloud};

async fn annotation(scene: &Scene, key: &str) -> Value {
    scene.api.get(PVS, "data").await["metadata"]["annotations"][key].take()
}

/// The pod has moved to n2, and n1 runs and does not report the unmount.
async fn held(scene: &Scene) -> (Berth, Node, Volume) {
    let berth = scene.berth(&["--leader-elect"]).await;
    let (first, second, volume) = scene.base().await;
    scene.kubelets.set_reporting(&first, false);
    scene.move_pod("db", &second, &volume).await;
    berth.waits_because("still-mounted").await;
    (berth, second, volume)
}

#[tokio::test]
async fn force_detach_shows_the_power_asks_waits_and_cleans_up() {
    let scene = Scene::aws().await;
    let (_berth, second, volume) = held(&scene).await;
    let warning = ["the machine is running", "its data will be corrupted", "nothing was changed"];
    assert_says(&with_cloud(&scene, "force-detach pvc/data").await, 1, &warning);
    assert!(annotation(&scene, "berth/force-detach").await.is_null());

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"Y\r\n").unwrap();
    let mut command = scene.command("force-detach");
    command.arg("pvc/data").env("KUBECONFIG", scene.plane.kubeconfig(User::Berth)).stdin(reader);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(annotation(&scene, "berth/force-detach").await.is_null());
    scene.mountable(&second, &volume).await;
    scene.event("data", "ForcedDetach", "berth/force-detach").await;
    scene.kubelets.take_violations();
}

#[tokio::test]
async fn in_attacher_mode_force_detach_deletes_the_attachment_too() {
    let scene = Scene::aws().await;
    let (mut berth, _, volume) = held(&scene).await;
    berth.terminate().await;
    let _berth = scene.berth(&["--leader-elect", "--mode=attacher"]).await;
    prints(&scene, "status", "attacher mode").await;
    assert_says(
        &from_laptop(&scene, "force-detach pv/data --yes").await,
        0,
        &["Detached volume data from node n1"],
    );
    assert!(volume.holders().is_empty());
    scene.kubelets.take_violations();
}

#[tokio::test]
async fn a_force_that_nobody_carries_out_is_taken_back() {
    let scene = Scene::aws().await;
    let (mut berth, ..) = held(&scene).await;
    berth.terminate().await;
    let output = from_laptop(&scene, "force-detach pvc/data --yes --timeout=1s").await;
    assert_says(&output, 1, &["Warning: no Berth leads", "has not left the node in time"]);
    assert!(annotation(&scene, "berth/force-detach").await.is_null());
}

#[tokio::test]
async fn force_detach_refuses_where_it_would_only_lie_in_wait() {
    let scene = Scene::aws().await;
    let _berth = scene.berth(&[]).await;
    scene.base().await;
    for (line, words) in [
        ("pvc/data", "pod default/db on that node still wants the volume"),
        ("pvc/data --mode=monitor", "in monitor mode Berth detaches nothing"),
        ("pvc/data --node n2", "is not attached to n2"),
        ("node/n1", "name the volume"),
        ("pvc/none", "there is no claim default/none"),
    ] {
        let mut command = scene.command("force-detach");
        command
            .arg("-y")
            .args(line.split(' '))
            .env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
        assert_says(&output_of(command).await, 1, &[words]);
    }
    assert!(annotation(&scene, "berth/force-detach").await.is_null());
}

#[tokio::test]
async fn force_detach_refuses_a_volume_that_a_pod_with_a_deleted_claim_may_use() {
    let scene = Scene::aws().await;
    let mut berth = scene.berth(&[]).await;
    let (first, _, volume) = scene.base().await;
    berth.terminate().await;
    scene.api.delete(CLAIMS, "data").await;
    let output = with_cloud(&scene, "force-detach pv/data --mode=attacher --yes").await;
    assert_says(&output, 1, &["may still use the volume"]);
    assert!(scene.attachment(&first, &volume).await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn force_detach_refuses_if_the_pod_returns_while_it_asks() {
    let scene = Scene::aws().await;
    let (_berth, ..) = held(&scene).await;
    let mut command = scene.command("force-detach");
    command.arg("pvc/data").env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let mut shown = BufReader::new(child.stdout.take().unwrap());
    shown.read_until(b']', &mut Vec::new()).await.unwrap();
    scene.add_pod("back", "n1", "data").await;
    child.stdin.take().unwrap().write_all(b"y\n").await.unwrap();
    let refusal = String::from_utf8(child.wait_with_output().await.unwrap().stderr).unwrap();
    assert!(refusal.contains("pod default/back on that node still wants"), "{refusal}");
}

#[tokio::test]
async fn a_paused_volume_stays_until_it_is_resumed() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&["--leader-elect"]).await;
    let (_, second, volume) = scene.base().await;
    assert_says(
        &with_cloud(&scene, "pause pvc/data").await,
        1,
        &["the machine is running", "[y/N]"],
    );
    assert_says(&from_laptop(&scene, "pause pvc/data -y").await, 0, &["Paused volume data"]);
    scene.event("data", "OverrideSet", "berth/paused").await;
    scene.move_pod("db", &second, &volume).await;
    berth.waits_because("paused").await;
    assert_says(&from_laptop(&scene, "explain pod/db").await, 0, &["berth resume pv/data"]);
    assert_says(&from_laptop(&scene, "resume pv/data -y").await, 0, &["Resumed volume data"]);
    assert!(scene.is_mountable(&second, &volume).await);
    assert!(annotation(&scene, "berth/paused").await.is_null());
}
