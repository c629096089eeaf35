//! One actor at a time.

use std::time::{Instant, UNIX_EPOCH};

use berth_tests::paths::*;
use berth_tests::{Berth, Scene, StockAttacher, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::{EBS_LEASE, STOCK_CONTROLLER};

const ELECT: &[&str] = &["--leader-elect"];

async fn leader_and_standby(scene: &Scene) -> (Berth, Berth) {
    let leader = scene.berth(ELECT).await;
    leader.metric_reaches("berth_driver_lease_held", "", 1).await;
    let standby = scene.berth(ELECT).await;
    assert_eq!(standby.metric("berth_leader", "").await, 0.0);
    (leader, standby)
}

async fn the_standby_takes_both_leases_after(signal: Signal, flags: &[&str]) {
    let scene = Scene::aws().await;
    let mut leader = scene.berth(&[ELECT, flags].concat()).await;
    let (first, second, volume) = scene.base().await;
    let standby = scene.berth(ELECT).await;
    let _rival = StockAttacher::for_cloud(&scene.api, &[first.clone(), second.clone()]);
    let before = scene.api.try_get(LEASES, "").await.unwrap();

    let signalled = Instant::now();
    leader.signal(signal);
    assert_eq!(leader.exited().await.success(), signal == Signal::TERM);
    standby.logs("leading, with every cache synced").await;
    println!("the standby led {:.1?} after {signal:?}", signalled.elapsed());
    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    assert_eq!(standby.metric("berth_leader", "").await, 1.0);
    assert_eq!(scene.lease_holder(EBS_LEASE).await, scene.lease_holder("berth").await);
    let history = scene.api.changes_since(LEASES, &before).await;
    let mut driver_lease = history.iter().filter(|lease| lease["metadata"]["name"] == EBS_LEASE);
    assert!(driver_lease.all(|lease| {
        lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with("berth_"))
    }));
}

#[tokio::test]
async fn the_standby_takes_both_leases_after_a_kill() {
    the_standby_takes_both_leases_after(Signal::KILL, &[]).await;
}

/// The lease would outlast the test, so only its release can explain the takeover.
#[tokio::test]
async fn the_standby_takes_both_leases_at_once_after_a_sigterm() {
    the_standby_takes_both_leases_after(Signal::TERM, &["--leader-elect-lease-duration=1h"]).await;
}

#[tokio::test]
async fn a_leader_paused_past_its_lease_does_nothing_when_it_wakes() {
    let scene = Scene::aws().await;
    let (paused, successor) = leader_and_standby(&scene).await;
    let (first, second, volume) = scene.base().await;
    scene.event("db", "SuccessfulAttachVolume", "").await;

    // It will wake to find this attach finished, and would then publish it.
    scene.cloud().hold_operations(true);
    let late = scene.volume("late").await;
    scene.add_pod("late", &first.name, "late").await;
    eventually("the cloud is attaching", async || scene.cloud().operations_pending() == 1).await;
    paused.signal(Signal::STOP);
    scene.cloud().hold_operations(false);
    scene.mounted(&first, &late).await;
    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    successor.verifies(3).await;
    let before =
        (scene.plane.writes_by_berth(), scene.mutations().len(), scene.lease_holder("berth").await);

    paused.signal(Signal::CONT);
    paused.logs("lost the lease").await;
    let paused = paused.ready().await;
    successor.verifies(3).await;
    assert_eq!(
        (scene.plane.writes_by_berth(), scene.mutations().len(), scene.lease_holder("berth").await),
        before
    );
    assert_eq!(paused.metric("berth_leader", "").await, 0.0);
}

#[tokio::test]
async fn a_leader_that_lost_the_api_server_leads_again_when_it_returns() {
    let mut scene = Scene::aws().await;
    let berth = scene.berth(ELECT).await;
    let (first, second, volume) = scene.base().await;
    scene.plane.kill_api_server();
    berth.logs("lost the lease").await;
    scene.plane.start_api_server().await;
    let returned = Instant::now();
    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    println!("a move ended {:.1?} after the API server's return", returned.elapsed());
    scene.released(&first, &volume).await;
}

#[tokio::test]
async fn a_leader_that_takes_its_own_lease_again_keeps_the_count_of_fenced_nodes() {
    let mut scene = Scene::gce().await;
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let record = json!({"forced": {"fenced": {"n9": now}, "timedOut": {}}}).to_string();
    let metadata = json!({"name": "berth", "annotations": {"berth/leader": record}});
    scene.api.create(LEASES, json!({"metadata": metadata})).await;
    let berth = scene.berth(ELECT).await;
    berth.logs("took the lease").await;
    scene.plane.kill_api_server();
    berth.logs("lost the lease").await;
    scene.plane.start_api_server().await;
    eventually("it leads again", async || berth.log().matches("took the lease").count() == 2).await;
    let record = scene.api.get(LEASES, "berth").await["metadata"]["annotations"].to_string();
    assert!(record.contains("n9"), "{record}");
}

#[tokio::test]
async fn the_stock_attachers_lease_keeps_berth_out_of_the_cloud() {
    let scene = Scene::aws().await;
    let (nodes, volume) =
        ([scene.node("n1").await, scene.node("n2").await], scene.volume("data").await);
    let attacher = StockAttacher::for_cloud(&scene.api, &nodes);
    eventually("the attacher holds its lease", async || {
        scene.lease_holder(EBS_LEASE).await == "stock-attacher"
    })
    .await;
    let berth = scene.berth(ELECT).await;
    scene.run_pod("db", &nodes[0], &volume).await;
    scene.move_pod("db", &nodes[1], &volume).await;
    scene.mounted(&nodes[1], &volume).await;
    assert_eq!(
        (scene.mutations().len(), berth.metric("berth_driver_lease_held", "").await),
        (0, 0.0)
    );

    drop(attacher);
    scene.move_pod("db", &nodes[0], &volume).await;
    scene.mounted(&nodes[0], &volume).await;
    assert_eq!(berth.metric("berth_driver_lease_held", "").await, 1.0);
}

#[tokio::test]
async fn berth_stands_down_for_the_stock_controller_and_not_for_one_edit() {
    let scene = Scene::aws().await;
    let _lifecycle = scene.plane.controller_manager(&["node-lifecycle-controller"]);
    let berth = scene.berth(ELECT).await;
    let (first, second, volume) = scene.base().await;
    scene.api.set_status(NODES, &first.name, json!({"volumesAttached": []})).await;
    scene.mountable(&first, &volume).await;
    assert_eq!(berth.metric("berth_standing_down", "").await, 0.0);

    // Berth would win each race to make the same write. On a paused node the stock controller does.
    let _stock = scene.plane.controller_manager(&[STOCK_CONTROLLER]);
    scene.annotate(NODES, &second.name, "berth/paused", Some("true")).await;
    let mut round = 0;
    eventually("berth stands down", async || {
        round += 1;
        let name = format!("iscsi-{round}");
        scene.add_pod_with(&name, &second.name, json!({"iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2026-01.example:a", "lun": round}})).await;
        eventually("the stock controller lists it", async || scene.listed(&second.name).await.len() == round).await;
let sweeps = berth.sweeps().await;
let is_down = async || berth.metric("berth_standing_down", "").await == 1.0;
eventually("some time has passed", async || berth.sweeps().await > sweeps || is_down().await).await;
is_down().await
    })
    .await;
    berth.logs("is the stock attach/detach controller").await;
    assert_eq!(berth.get("readyz").await.unwrap().0, 200);
}
