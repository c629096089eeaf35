//! Recovery, beside the real scheduler and the real controllers of StatefulSets and nodes.

use berth_sim::{Call, Power, VmKind};
use berth_tests::paths::{NODES, PODS};
use berth_tests::{Database, Finished, Scene, User, eventually, output_of};
use serde_json::{Value, json};

const FAILOVER_TAINT: &str = "node.kubernetes.io/out-of-service:NoSchedule";
const POWER_OFF: [&str; 2] = ["--fast-failover", "--power-off-unresponsive-after=30s"];

async fn command(db: &Database, words: &[&str]) -> Finished {
    let mut command = db.command(words[0]);
    command.args(&words[1..]).env("KUBECONFIG", db.plane.kubeconfig(User::Berth));
    output_of(command).await
}

async fn prints(db: &Database, words: &[&str], text: &str) {
    let what = format!("berth {words:?} prints {text:?}");
    eventually(&what, async || command(db, words).await.stdout.contains(text)).await;
}

fn power_offs(db: &Database) -> usize {
    db.cloud().calls().into_iter().filter(Call::is_power_off).count()
}

async fn fails_over_and_heals(mode: &str, scene: Scene) {
    let db = Database::beside(mode, scene).await;
    let berth = db.berth(&["--mode", mode, "--fast-failover", "--restart-broken-pods"]).await;
    let ([home, ..], first) = (&db.nodes, db.deploy().await);

    db.cordon_the_others(true).await;
    db.cloud().detach_by_hand(&home.machine, &db.volume.disk);
    assert_eq!(db.replaced(&first).await.name, home.name);
    db.event(Database::POD, "PodRestarted", "vanished or moved on node n1").await;
    db.is_left_clean().await;

    db.cordon_the_others(false).await;
    let second = db.pod_uid().await;
    db.power_off(home);
    assert_ne!(db.replaced(&second).await.name, home.name);
    db.event(Database::POD, "PodFailedOver", "is stopped").await;
    assert!(db.taints().await.contains(&FAILOVER_TAINT.into()));
    let leaving = command(&db, &["check", "--leaving"]).await;
    assert!(leaving.stdout.contains("n1 would keep Berth's out-of-service taint"), "{leaving:?}");
    assert!(leaving.stdout.contains("kubectl annotate node n1 berth/recovery-"), "{leaving:?}");

    db.power_on(home).await;
    db.is_left_clean().await;
    for act in ["restart-pod", "force-delete"] {
        assert_eq!(berth.metric("berth_recovery_acts_total", &format!("\"{act}\"")).await, 1.0);
    }
    assert!(mode != "monitor" || db.mutations().is_empty());
}

#[tokio::test]
async fn a_controller_heals_a_dead_mount_and_fails_over() {
    fails_over_and_heals("controller", Scene::aws().await).await;
}

#[tokio::test]
async fn an_attacher_heals_a_dead_mount_and_fails_over() {
    fails_over_and_heals("attacher", Scene::azure(VmKind::Standalone).await).await;
}

#[tokio::test]
async fn a_monitor_heals_a_dead_mount_and_fails_over() {
    fails_over_and_heals("monitor", Scene::gce().await).await;
}

on_every_cloud!(a_machine_that_hangs_is_powered_off_once);

async fn a_machine_that_hangs_is_powered_off_once(scene: Scene) {
    let db = Database::beside("controller", scene).await;
    let berth = db.berth(&POWER_OFF).await;
    let ([home, ..], pod) = (&db.nodes, db.deploy().await);
    db.cloud().hold_power_offs(true);
    db.kubelets.set_reporting(home, false);
    db.event(&home.name, "MachinePoweredOff", "runs").await;
    berth.verifies(3).await;
    assert_eq!(
        (db.pod_uid().await, db.volume.holders()),
        (pod.clone(), vec![home.machine.clone()])
    );

    db.power_off(home);
    assert_ne!(db.replaced(&pod).await.name, home.name);
    assert_eq!((power_offs(&db), berth.metric("berth_powered_off_nodes", "").await), (1, 1.0));
    db.power_on(home).await;
    db.is_left_clean().await;
}

#[tokio::test]
async fn the_guards_of_a_power_off_read_the_real_objects() {
    let db = Database::beside("controller", Scene::aws().await).await;
    let berth = db
        .berth(&[POWER_OFF[0], POWER_OFF[1], "--leader-elect", "--power-off-node-selector=pool=db"])
        .await;
    let ([home, ..], pod) = (&db.nodes, db.deploy().await);
    db.kubelets.set_reporting(home, false);
    berth.metric_reaches("berth_recovery_waiting_nodes", "not-selected", 1).await;

    db.cordon_the_others(true).await;
    db.api.patch(NODES, "n1", json!({"metadata": {"labels": {"pool": "db"}}})).await;
    db.api
        .patch(PODS, Database::POD, json!({"metadata": {"annotations": {"berth/paused": "true"}}}))
        .await;
    prints(&db, &["status"], "db-0 or one of its volumes has the annotation berth/paused").await;
    db.annotate(PODS, Database::POD, "berth/paused", None).await;
    prints(&db, &["status"], "no node that is being heard can take its pods").await;
    db.cloud().add_local_disk(&home.machine);
    prints(&db, &["status"], "is on, and Berth waits: a stop would erase").await;
    assert_eq!((power_offs(&db), db.pod_uid().await), (0, pod.clone()));

    db.cordon_the_others(false).await;
    db.annotate(NODES, "n1", "berth/power-off", Some("true")).await;
    db.replaced(&pod).await;
}

#[tokio::test]
async fn with_every_part_off_the_commands_say_what_each_would_do() {
    let db = Database::beside("controller", Scene::azure(VmKind::Standalone).await).await;
    let _berth = db.berth(&["--leader-elect"]).await;
    let ([home, ..], pod) = (&db.nodes, db.deploy().await);
    let recovery = async || {
        let status = command(&db, &["status", "-o", "json"]).await.stdout;
        serde_json::from_str::<Value>(&status).unwrap()["recovery"].take()
    };
    assert_eq!(recovery().await, json!([]));

    db.cloud().detach_by_hand(&home.machine, &db.volume.disk);
    let restart = "Node n1: --restart-broken-pods is off. With it, Berth would restart the pods";
    prints(&db, &["explain", "pod/db-0"], restart).await;
    db.kubelets.set_reporting(home, false);
    prints(&db, &["status"], "-after is off. With it, Berth would power the machine off").await;
    db.power_off(home);
    prints(&db, &["explain", "node/n1"], "--fast-failover is off. With it, Berth would taint")
        .await;
    let row = &recovery().await[0];
    assert_eq!((&row["part"], &row["enabled"]), (&json!("fast-failover"), &json!(false)));
    assert_eq!((db.pod_uid().await, db.taints().await), (pod, vec![]));
}

#[tokio::test]
async fn a_pod_outside_the_selector_is_left_and_a_leader_with_no_flag_lifts_the_taint() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let berth = db.berth(&["--fast-failover", "--recovery-pod-selector=app in (web, cache)"]).await;
    let [home, ..] = &db.nodes;
    db.deploy().await;
    db.power_off(home);
    db.event("n1", "RecoveryHeld", "db-0 is outside --recovery-namespaces or").await;
    db.event("n1", "NodeFenced", "").await;
    assert_eq!(berth.metric("berth_recovery_acts_total", "force-delete").await, 0.0);

    drop(berth);
    let _berth = db.berth(&[]).await;
    db.cloud().set_power(&home.machine, Power::Running);
    db.is_left_clean().await;
}

#[tokio::test]
async fn a_pod_with_a_finalizer_is_marked_failed_and_keeps_the_finalizer() {
    let db = Database::beside("controller", Scene::aws().await).await;
    let _berth = db.berth(&["--fast-failover"]).await;
    let [home, ..] = &db.nodes;
    db.deploy().await;
    let finalizers = json!(["example.com/hold"]);
    db.api.patch(PODS, Database::POD, json!({"metadata": {"finalizers": finalizers}})).await;
    db.power_off(home);
    db.event(Database::POD, "PodFailedOver", "").await;
    db.released(home, &db.volume).await;
    let pod = db.api.get(PODS, Database::POD).await;
    assert_eq!(
        (&pod["status"]["phase"], &pod["metadata"]["finalizers"]),
        (&json!("Failed"), &finalizers)
    );
    assert!(pod["status"]["conditions"].to_string().contains("DisruptionTarget"));
}

#[tokio::test]
async fn a_pod_whose_template_names_the_node_is_not_restarted() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let _berth = db.berth(&["--restart-broken-pods"]).await;
    let pod = db.deploy_with(json!({"nodeName": "n1"})).await;
    db.cloud().detach_by_hand(&db.nodes[0].machine, &db.volume.disk);
    db.event("n1", "RecoveryHeld", "gets its node's name from its template").await;
    assert_eq!((db.pod_uid().await, db.taints().await), (pod, vec![]));
}

#[tokio::test]
async fn a_container_that_turns_unready_has_its_disk_verified_without_a_sweep() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let flags = ["--restart-broken-pods", "--attach-detach-reconcile-sync-period=1h"];
    let berth = db.berth(&flags).await;
    let pod = db.deploy().await;
    let sweeps = berth.sweeps().await;
    db.cloud().detach_by_hand(&db.nodes[0].machine, &db.volume.disk);
    let container =
        json!({"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 0});
    db.api.set_status(PODS, Database::POD, json!({"containerStatuses": [container]})).await;
    db.replaced(&pod).await;
    assert_eq!(berth.sweeps().await, sweeps);
}

#[tokio::test]
async fn flags_of_recovery_that_cannot_work_are_refused_with_the_cause() {
    let scene = Scene::aws().await;
    let cases: [(&[&str], _, _); 5] = [
        (&[POWER_OFF[1]], 2, "needs --fast-failover"),
        (&[POWER_OFF[0], "--power-off-unresponsive-after=29s"], 2, "at least 30s"),
        (&[POWER_OFF[0], "--cloud-provider="], 2, "need a --cloud-provider"),
        (&["--recovery-namespaces=Prod"], 2, "a Kubernetes name"),
        (&["--recovery-pod-selector=a in b"], 1, "--recovery-pod-selector is not a label selector"),
    ];
    for (flags, code, words) in cases {
        let mut run = scene.command("run");
        run.args(flags).env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
        let output = output_of(run).await;
        assert!(output.code == code && output.stderr.contains(words), "{flags:?}: {output:?}");
    }
    let mut in_a_pod = scene.command("run");
    in_a_pod.args(POWER_OFF).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    assert!(output_of(in_a_pod).await.stderr.contains("needs --node-name"));
}
