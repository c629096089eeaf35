//! The installs, upgrades and uninstalls that the chart refuses, and those that it must not.

use berth_tests::paths::*;
use berth_tests::{Scene, User, output_of};
use serde_json::{Value, json};

use super::read;
use super::release::{DEPLOYMENTS, OWN_PODS, Release};

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MANAGER: &str = "kube-controller-manager";

async fn add_system_pod(scene: &Scene, metadata: Value, mut container: Value) {
    container["image"] = "none".into();
    let pod = json!({"metadata": metadata, "spec": {"containers": [container]}});
    scene.api.create(SYSTEM_PODS, pod).await;
}

async fn add_manager(scene: &Scene, node: &str, controllers: &str) {
    let command = [MANAGER, &format!("--controllers={controllers}")];
    let container = json!({"name": MANAGER, "command": command});
    add_system_pod(scene, json!({"name": format!("{MANAGER}-{node}")}), container).await;
}

#[tokio::test]
async fn controller_mode_is_refused_while_the_stock_controller_runs() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    add_manager(&scene, "a", "*,-persistentvolume-attach-detach-controller").await;
    add_manager(&scene, "b", "*").await;
    let words = "controller is on in kube-system: kube-controller-manager-b. In";
    let install = release.set("mode=controller").await.unwrap_err();
    assert!(install.contains(words), "{install}");
    release.set("mode=monitor").await.unwrap();
    let change = release.change("mode=controller").await.unwrap_err();
    assert!(change.contains(words), "{change}");

    let stale = "mode=controller,ignoreControllerManagerPods={kube-controller-manager-b}";
    release.change(stale).await.unwrap();
    // A stock controller that comes back must not keep a fix from being rolled out.
    release.set("mode=controller,image.tag=next").await.unwrap();
}

#[tokio::test]
async fn the_chart_and_check_agree_on_which_pods_run_the_stock_controller() {
    let scene = Scene::aws().await;
    let off = "--controllers=*,-attachdetach";
    let owned_by =
        |kind| json!([{"apiVersion": "v1", "kind": kind, "name": "owner", "uid": "owner"}]);
    let named = |args: Value| json!({"name": MANAGER, "args": args});
    let shell =
        |flag| json!({"name": MANAGER, "command": ["sh", "-c", format!("exec m {flag} -v")]});
    let plain = || json!({"name": "main"});
    let cases = [
        (true, json!({"labels": {"component": MANAGER}}), plain()),
        (true, json!({"labels": {"k8s-app": MANAGER}}), plain()),
        (
            true,
            json!({"name": format!("{MANAGER}-a"), "ownerReferences": owned_by("Node")}),
            plain(),
        ),
        (
            false,
            json!({"name": format!("{MANAGER}-b"), "ownerReferences": owned_by("Job")}),
            plain(),
        ),
        (true, json!({}), json!({"name": "main", "command": [format!("/bin/{MANAGER}")]})),
        (false, json!({}), plain()),
        (true, json!({}), named(json!(["--controllers=attachdetach,-attachdetach"]))),
        (false, json!({}), named(json!(["--controllers=*", "--controllers=-attachdetach"]))),
        (false, json!({}), named(json!(["--controllers", "*,-attachdetach"]))),
        (false, json!({}), named(json!(["--controllers=tokencleaner"]))),
        (true, json!({}), shell(r"--controllers=\*,tokencleaner".into())),
        (false, json!({}), shell("--controllers='*,-attachdetach'".into())),
        (false, json!({}), shell(format!("\\\n\t{off}"))),
    ];
    let mut running = Vec::new();
    for (index, (is_on, mut metadata, container)) in cases.into_iter().enumerate() {
        let name = metadata["name"].as_str().map_or(format!("pod-{index:02}"), str::to_owned);
        metadata["name"] = name.as_str().into();
        add_system_pod(&scene, metadata, container).await;
        running.extend(is_on.then_some(name));
    }
    running.sort();
    let refusal = Release(&scene).set("mode=controller").await.unwrap_err();
    assert!(refusal.contains(&format!(": {}. In", running.join(", "))), "{refusal}");

    let mut check = scene.command("check");
    check.arg("--mode=controller").env("KUBECONFIG", scene.plane.kubeconfig(User::Admin));
    let check = output_of(check).await.stdout;
    assert!(check.contains(&format!("is on in {} and 1 more", running[..5].join(", "))), "{check}");
}

#[tokio::test]
async fn an_unchanged_values_file_applies_again_and_so_does_a_new_image() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=attacher").await.unwrap();
    let file = "mode=controller,confirmLeavingMode=attacher";
    for values in [file, file, &format!("{file},image.tag=next")] {
        release.set(values).await.unwrap();
    }
    let pod = scene.api.get(DEPLOYMENTS, "berth").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["image"], "registry.example/berth:next");

    let forgotten = release.set("confirmLeavingMode=attacher").await.unwrap_err();
    assert!(forgotten.contains("set confirmLeavingMode=controller"), "{forgotten}");
}

#[tokio::test]
async fn a_confirmation_that_is_left_over_may_stay_and_confirms_nothing() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=attacher,gce.enabled=true,gce.attacherLeaseNamespace=default").await.unwrap();
    release.change("gce.enabled=false,confirmLeavingMode=attacher").await.unwrap();
    release.change("image.tag=next").await.unwrap();

    for values in ["mode=monitor", "aws.enabled=false,gce.enabled=true"] {
        let stale = release.change(values).await.unwrap_err();
        assert!(stale.contains("left over from the last upgrade"), "{stale}");
    }
    release.change("confirmLeavingMode=").await.unwrap();
    release.change("mode=monitor,confirmLeavingMode=attacher").await.unwrap();
}

#[tokio::test]
async fn forgotten_values_are_noticed_though_they_named_the_deployment() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=attacher,fullnameOverride=disks").await.unwrap();
    let forgotten = release.set("logLevel=debug").await.unwrap_err();
    assert!(forgotten.contains("This release is in attacher mode"), "{forgotten}");
}

#[tokio::test]
async fn the_test_hook_fails_until_a_replica_leads() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    scene.node("n1").await;
    release.set("mode=controller,strictReadiness=true").await.unwrap();
    let output = release.run(&release.hook("test").await).await;
    assert!(output.code == 1 && output.stdout.contains("no Berth holds a Lease"), "{output:#?}");
    let berth = release.start_pod().await;
    berth.metric_reaches("berth_driver_lease_held", "", 1).await;
    release.assert_test_hook_passes().await;
}

#[tokio::test]
async fn an_uninstall_waits_for_berths_taint_and_leaves_only_what_the_docs_list() {
    let scene = Scene::aws().await;
    let (node, release) = (scene.node("n1").await, Release(&scene));
    let attacher = json!({"name": "csi-attacher"});
    add_system_pod(&scene, json!({"name": "ebs-csi-controller-0"}), attacher).await;
    release.set("fenceNodes=true").await.unwrap();
    let berth = release.start_pod().await;
    scene.power_off(&node);
    scene.set_ready(&node.name, false).await;
    scene.event(&node.name, "NodeFenced", "").await;

    let refusal = release.uninstall().await.unwrap_err();
    assert!(refusal.contains("node n1 would keep Berth's out-of-service taint"), "{refusal}");
    assert!(scene.api.get(DEPLOYMENTS, "berth").await.is_object());
    // Helm takes no upgrade after a refused uninstall, until this.
    release.helm(&["rollback", "berth", "1"]).await.unwrap();
    release.change("logLevel=debug").await.unwrap();

    scene.power_on(&node).await;
    scene.event(&node.name, "NodeUnfenced", "").await;
    release.uninstall().await.unwrap();
    drop(berth);
    assert!(scene.api.list(DEPLOYMENTS).await.is_empty());
    assert!(scene.api.list(OWN_PODS).await.is_empty());
    let docs = read("docs/install.md");
    let clean_up = docs.lines().find(|line| line.contains("delete lease")).unwrap();
    let leases = scene.api.list(LEASES).await;
    let names = leases.iter().map(|lease| lease["metadata"]["name"].as_str().unwrap());
    let left: Vec<_> = names.filter(|name| !name.starts_with("apiserver-")).collect();
    assert!(left.contains(&"berth-monitor"), "{left:?}");
    assert!(left.iter().all(|name| clean_up.split(' ').any(|word| word == *name)), "{left:?}");
}

#[tokio::test]
async fn an_uninstall_that_leaves_no_attacher_is_refused_unless_hooks_are_skipped() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=attacher").await.unwrap();
    let refusal = release.uninstall().await.unwrap_err();
    assert!(refusal.contains("ebs.csi.aws.com would have no attacher"), "{refusal}");
    release.helm(&["uninstall", "berth", "--no-hooks"]).await.unwrap();
    assert!(scene.api.list(DEPLOYMENTS).await.is_empty());
}

#[tokio::test]
async fn a_monitor_can_be_uninstalled_where_the_platform_hides_the_attacher() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=monitor").await.unwrap();
    release.uninstall().await.unwrap();
    assert!(scene.api.list(DEPLOYMENTS).await.is_empty());
}
