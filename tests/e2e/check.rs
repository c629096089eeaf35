//! What `berth check` must find before a cluster is migrated.

use berth_sim::{Arm, Ec2, VmKind};
use berth_tests::paths::PVS;
use berth_tests::{Finished, Scene, User, eventually, output_of};
use serde_json::{Value, json};

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";

async fn check(scene: &Scene, flags: &[&str]) -> Finished {
    let mut command = scene.command("check");
    command.args(flags).env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    output_of(command).await
}

/// The exit code, and one line that has both the grade and the words.
#[track_caller]
fn assert_reports(output: &Finished, code: i32, grade: &str, words: &str) {
    let found = output.stdout.lines().any(|line| line.starts_with(grade) && line.contains(words));
    assert!(output.code == code && found, "{grade} {words}\n{}{}", output.stdout, output.stderr);
}

async fn add_system_pod(scene: &Scene, metadata: Value, container: &str, command: &[&str]) {
    let container = json!({"name": container, "image": "none", "command": command});
    let pod = json!({"metadata": metadata, "spec": {"containers": [container]}});
    scene.api.create(SYSTEM_PODS, pod).await;
}

#[tokio::test]
async fn the_controller_manager_is_found_by_either_label_its_name_or_its_program() {
    let scene = Scene::aws().await;
    let by_label = |key: &str| json!({"name": "m", "labels": {key: "kube-controller-manager"}});
    for (metadata, program) in [
        (by_label("component"), "manager"),
        (by_label("k8s-app"), "manager"),
        (json!({"name": "kube-controller-manager-n0"}), "manager"),
        (json!({"name": "m"}), "/usr/local/bin/kube-controller-manager"),
    ] {
        let name = metadata["name"].as_str().unwrap().to_owned();
        add_system_pod(&scene, metadata, "main", &[program]).await;
        assert_reports(&check(&scene, &[]).await, 1, "FAIL", &format!("is on in {name}"));
        scene.api.delete(SYSTEM_PODS, &name).await;
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"});
    let exporter = json!({"name": "kube-controller-manager-exporter", "ownerReferences": [owner]});
    add_system_pod(&scene, exporter, "main", &["exporter"]).await;
    assert_reports(&check(&scene, &[]).await, 0, "warn", "no kube-controller-manager pod");
}

#[tokio::test]
async fn the_guides_controllers_flag_passes_and_one_that_enables_nothing_fails() {
    let scene = Scene::aws().await;
    let with_flag = async |flag: &str| {
        let metadata = json!({"name": "m", "labels": {"component": "kube-controller-manager"}});
        add_system_pod(&scene, metadata, "main", &["kube-controller-manager", flag]).await;
        let output = check(&scene, &[]).await;
        scene.api.delete(SYSTEM_PODS, "m").await;
        output
    };
    let nothing = with_flag(&format!("--controllers=-{}", crate::STOCK_CONTROLLER)).await;
    assert_reports(&nothing, 1, "FAIL", "m runs no controller at all");

    let guide = include_str!("../../docs/migration.md");
    let flag = guide.split('`').find(|code| code.starts_with("--controllers=")).unwrap();
    assert_reports(&with_flag(flag).await, 0, "ok", "the stock attach/detach controller is off");

    let list = flag.trim_start_matches("--controllers=");
    let stock = scene.plane.controller_manager(&[list]);
    eventually("the other controllers run", async || {
        scene.api.get("/api/v1/namespaces/default/serviceaccounts", "default").await.is_object()
    })
    .await;
    drop(stock);
}

#[tokio::test]
async fn a_controller_manager_that_runs_nothing_fails_beside_one_that_is_unchanged() {
    let scene = Scene::aws().await;
    let off = format!("--controllers=-{}", crate::STOCK_CONTROLLER);
    for (name, flag) in [("changed", off.as_str()), ("unchanged", "--v=2")] {
        add_system_pod(&scene, json!({"name": name}), "kube-controller-manager", &[flag]).await;
    }
    let output = check(&scene, &["--mode=attacher"]).await;
    assert_reports(&output, 1, "FAIL", " changed runs no controller at all");
}

#[tokio::test]
async fn a_service_account_that_may_not_read_the_clouds_secret_is_named() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let config = json!({"tenantId": Arm::TENANT_ID, "aadClientId": Arm::CLIENT_ID, "aadClientSecret": Arm::CLIENT_SECRET});
    let secret =
        json!({"metadata": {"name": "azure"}, "stringData": {"cloud-config": config.to_string()}});
    scene.api.create("/api/v1/namespaces/kube-system/secrets", secret).await;
    let flags = ["--azure-config-secret=kube-system/azure", "--service-account=berth", "-n=berth"];
    let words = "may not get the Secret kube-system/azure";
    assert_reports(&check(&scene, &flags).await, 1, "warn", words);

    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system";
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["azure"]});
    let role = json!({"metadata": {"name": "berth"}, "rules": [rule]});
    scene.api.create(&format!("{rbac}/roles"), role).await;
    let binding = json!({
        "metadata": {"name": "berth"},
        "roleRef": {"kind": "Role", "name": "berth"},
        "subjects": [{"kind": "ServiceAccount", "name": "berth", "namespace": "berth"}],
    });
    scene.api.create(&format!("{rbac}/rolebindings"), binding).await;
    eventually("the right is found", async || !check(&scene, &flags).await.stdout.contains(words))
        .await;
}

on_every_cloud!(a_volume_that_berth_would_refuse_fails_the_check);

async fn a_volume_that_berth_would_refuse_fails_the_check(scene: Scene) {
    scene.node("n1").await;
    scene.volume("good").await;
    scene.add_csi_volume("foreign", "other.example", "local-ebs://dev/xvdbz").await;
    assert_eq!(check(&scene, &["--mode=attacher"]).await.code, 0);

    scene.add_csi_volume("odd", scene.cloud().driver(), "local-ebs://dev/xvdbz").await;
    for (mode, code, grade) in
        [("controller", 1, "FAIL"), ("attacher", 1, "FAIL"), ("monitor", 0, "warn")]
    {
        let output = check(&scene, &[&format!("--mode={mode}")]).await;
        assert_reports(&output, code, grade, "does not serve odd (");
    }
}

#[tokio::test]
async fn inline_volumes_and_flex_volumes_are_checked_too() {
    let scene = Scene::azure(VmKind::Standalone).await;
    scene.node("n1").await;
    scene.add_volume("flex", json!({"spec": {"flexVolume": {"driver": "vendor/driver"}}})).await;
    assert_reports(&check(&scene, &[]).await, 0, "warn", "FlexVolume: flex");
    assert!(!check(&scene, &["--mode=attacher"]).await.stdout.contains("FlexVolume"));
    scene.api.delete(PVS, "flex").await;

    let disk = json!({"kind": "Managed", "diskName": "d", "diskURI": "/subscriptions/{sub-id}/d"});
    scene.add_pod_with("inline", "n1", json!({"azureDisk": disk})).await;
    assert_reports(&check(&scene, &[]).await, 1, "FAIL", "a volume of pod default/inline (");
}

#[tokio::test]
async fn an_attacher_that_waits_for_the_lease_is_a_warning_only_on_azure() {
    let waiting = ["attacher", "--leader-election"];
    let scene = Scene::azure(VmKind::Standalone).await;
    let pod = json!({"name": "csi-azuredisk-controller-0"});
    add_system_pod(&scene, pod, "csi-attacher", &waiting).await;
    let output = check(&scene, &["--mode=attacher"]).await;
    assert_reports(&output, 0, "warn", "pod csi-azuredisk-controller-0 waits for the lease");
    assert_reports(&check(&scene, &["--leaving"]).await, 0, "warn", "may hold outdated lists");
    drop(scene);

    let scene = Scene::aws().await;
    add_system_pod(&scene, json!({"name": "ebs-csi-controller-0"}), "csi-attacher", &waiting).await;
    assert!(!check(&scene, &["--mode=attacher"]).await.stdout.contains("ebs-csi-controller-0"));

    add_system_pod(&scene, json!({"name": "ebs-csi-controller-1"}), "csi-attacher", &["a"]).await;
    let output = check(&scene, &["--mode=attacher"]).await;
    assert_reports(&output, 0, "warn", "ebs-csi-controller-1 runs without --leader-election");
}

#[tokio::test]
async fn a_key_whose_rights_no_dry_run_tests_is_named() {
    let (ec2, key) = (Ec2::start().await.unwrap(), "arn:aws:kms:us-east-1:111122223333:key/mine");
    let scene = Scene::new(vec![ec2.clone()]).await;
    scene.node("n1").await;
    ec2.set_kms_key(&scene.volume("data").await.disk, key);
    assert_reports(&check(&scene, &[]).await, 0, "warn", key);
    assert!(!check(&scene, &["--mode=monitor"]).await.stdout.contains(key));
}
