//! From the last release to this one and back, with that release's own binary and chart.

use std::process::Command;

use berth_tests::paths::*;
use berth_tests::{Berth, Database, Scene, User, eventually, program, run};
use serde_json::json;

use super::read;
use super::release::Release;
use crate::STOCK_CONTROLLER;

/// `scripts/test` builds it from that commit, for Compute Engine only.
const RELEASED: &str = "berth-1d20eaf";

/// The same arguments and environment, for the released binary.
fn released(today: Command) -> Command {
    let mut command = Command::new(program(RELEASED).get_program());
    command.env_clear().args(today.get_args());
    command.envs(today.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

async fn install_released(release: &Release<'_>, values: &str) {
    let binary = std::fs::canonicalize(program(RELEASED).get_program()).unwrap();
    let chart = binary.with_file_name("charts").join("berth");
    let usual = "image.repository=registry.example/berth,syncPeriod=1s,gce.enabled=true,\
        gce.attacherLeaseNamespace=default";
    let install = ["install", "berth", chart.to_str().unwrap(), "--create-namespace"];
    release.helm(&[&install[..], &["--set", usual, "--set", values]].concat()).await.unwrap();
}

/// As a Deployment does it: one more replica, then one fewer. The standby goes first.
async fn roll(release: &Release<'_>, replicas: &mut [Berth; 2], image: fn(Command) -> Command) {
    if replicas[0].metric("berth_leader", "").await == 1.0 {
        replicas.swap(0, 1);
    }
    for replica in replicas {
        let mut old = std::mem::replace(replica, release.start_pod_as(image).await);
        assert!(!old.log().contains("forbidden"));
        old.terminate().await;
    }
}

async fn upgrades_and_rolls_back_with_work_in_flight(mode: &str) {
    let scene = Scene::gce().await;
    let _stock = (mode == "attacher").then(|| scene.plane.controller_manager(&[STOCK_CONTROLLER]));
    let release = Release(&scene);
    install_released(&release, &format!("mode={mode}")).await;
    let mut replicas = [release.start_pod_as(released).await, release.start_pod_as(released).await];
    let (first, second, moving) = scene.base().await;
    let (third, resting) = (scene.node("n3").await, scene.volume("resting").await);
    scene.run_pod("resting", &third, &resting).await;
    let at_rest = scene.attachment(&third, &resting).await;

    for (from, to, is_rollback) in [(&first, &second, false), (&second, &first, true)] {
        let arriving = scene.volume(&format!("new-{}", to.name)).await;
        scene.cloud().hold_operations(true);
        scene.move_pod("db", to, &moving).await;
        scene.add_pod(&arriving.name, &third.name, &arriving.name).await;
        eventually("the cloud is detaching one disk and attaching another", async || {
            scene.cloud().operations_pending() == 2
        })
        .await;

        if is_rollback {
            release.helm(&["rollback", "berth"]).await.unwrap();
            roll(&release, &mut replicas, released).await;
        } else {
            release.change("image.tag=next").await.unwrap();
            roll(&release, &mut replicas, |today| today).await;
        }
        eventually("a new replica leads", async || {
            let [one, other] = &replicas;
            one.metric("berth_leader", "").await + other.metric("berth_leader", "").await == 1.0
        })
        .await;
        for replica in &replicas {
            let (_, metrics) = replica.get("metrics").await.unwrap();
            assert_eq!(metrics.contains("berth_recovery_acts"), !is_rollback, "the wrong binary");
        }
        scene.cloud().hold_operations(false);
        scene.mounted(to, &moving).await;
        scene.mounted(&third, &arriving).await;
        scene.released(from, &moving).await;
    }
    assert_eq!(scene.api.list(ATTACHMENTS).await.len(), 4);
    let now = scene.attachment(&third, &resting).await;
    assert_eq!(
        (&now["metadata"]["uid"], &now["status"]),
        (&at_rest["metadata"]["uid"], &at_rest["status"])
    );
    assert!(
        scene.is_mountable(&third, &resting).await
            && !scene.kubelets.has_dead_mount(&third, &resting)
    );
    assert!(replicas.iter().all(|replica| !replica.log().contains("forbidden")));
}

#[tokio::test]
async fn a_controller_upgrades_from_the_release_and_rolls_back_with_work_in_flight() {
    upgrades_and_rolls_back_with_work_in_flight("controller").await;
}

#[tokio::test]
async fn an_attacher_upgrades_from_the_release_and_rolls_back_with_work_in_flight() {
    upgrades_and_rolls_back_with_work_in_flight("attacher").await;
}

#[tokio::test]
async fn the_releases_values_can_be_reused_with_all_of_its_monitoring_on() {
    let scene = Scene::gce().await;
    let release = Release(&scene);
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
        let spec = json!({"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        let name = format!("{plural}.monitoring.coreos.com");
        scene.api.create(definitions, json!({"metadata": {"name": name}, "spec": spec})).await;
        eventually("the kind is served", async || {
            scene
                .api
                .try_get("/apis/monitoring.coreos.com", "v1")
                .await
                .is_ok_and(|it| it.to_string().contains(kind))
        })
        .await;
    }
    let values = "mode=attacher,confirmLeavingMode=controller,serviceMonitor.enabled=true,\
        prometheusRule.enabled=true,grafanaDashboard.enabled=true,networkPolicy.enabled=true";
    install_released(&release, values).await;
    release.change("image.tag=next").await.unwrap();
    let rules = "/apis/monitoring.coreos.com/v1/namespaces/berth/prometheusrules";
    let rules = scene.api.get(rules, "berth").await["spec"].to_string();
    assert!(rules.contains("BerthVolumeDown") && !rules.contains("runbook_url"), "{rules}");
}

async fn roll_back(db: &Database, mut berth: Berth) -> Berth {
    berth.terminate().await;
    let mut command = released(db.command("run"));
    command.args(["--fence-nodes", "--attach-detach-reconcile-sync-period=1s"]);
    let old = Berth::spawn(command, &db.plane, &db.plane.kubeconfig(User::Berth)).ready().await;
    old.verifies(2).await;
    old
}

/// Runs the line of `docs/upgrading.md` that begins so, for the first node.
async fn follow_the_docs(db: &Database, start: &str) {
    let docs = read("docs/upgrading.md");
    let line = docs.lines().find(|line| line.starts_with(start)).unwrap().replace("NODE", "n1");
    let mut kubectl = program("kubectl");
    kubectl.env("HOME", db.plane.path("home")).env("KUBECONFIG", db.plane.kubeconfig(User::Admin));
    run(kubectl.args(line.split(' ').skip(1))).await;
}

#[tokio::test]
async fn after_a_rollback_in_a_failover_the_release_lifts_the_taints_and_leaves_the_annotations() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let berth = db.berth(&["--leader-elect", "--fast-failover"]).await;
    let ([home, ..], pod) = (&db.nodes, db.deploy().await);
    db.cloud().hold_operations(true);
    db.power_off(home);
    db.event(Database::POD, "PodFailedOver", "").await;
    db.set_ready(&home.name, false).await;
    eventually("the node has both taints", async || db.taints().await.len() == 2).await;

    let _old = roll_back(&db, berth).await;
    db.cloud().hold_operations(false);
    assert_ne!(db.replaced(&pod).await.name, home.name);
    db.power_on(home).await;
    eventually("the taints are lifted", async || db.taints().await.is_empty()).await;
    let annotations = db.api.get(NODES, &home.name).await["metadata"]["annotations"].take();
    assert!(
        annotations["berth/recovery"].is_string() && annotations["berth/fenced-by"].is_string()
    );
    follow_the_docs(&db, "kubectl annotate node NODE").await;
    db.is_left_clean().await;
}

#[tokio::test]
async fn after_a_rollback_in_a_pod_restart_the_taint_stays_until_a_person_removes_it() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let berth = db.berth(&["--leader-elect", "--restart-broken-pods"]).await;
    let ([home, ..], pod) = (&db.nodes, db.deploy().await);
    db.cordon_the_others(true).await;
    db.kubelets.set_can_unmount(home, false);
    db.cloud().detach_by_hand(&home.machine, &db.volume.disk);
    db.event(Database::POD, "PodRestarted", "").await;

    let old = roll_back(&db, berth).await;
    db.kubelets.set_can_unmount(home, true);
    db.released(home, &db.volume).await;
    old.verifies(2).await;
    assert_eq!(db.taints().await, ["berth/restarting-pods:NoSchedule"]);
    follow_the_docs(&db, "kubectl taint node NODE berth/").await;
    follow_the_docs(&db, "kubectl annotate node NODE").await;
    db.is_left_clean().await;
    assert_eq!(db.replaced(&pod).await.name, home.name);
}
