//! The one-shot commands, with no controller running. `INSTA_UPDATE=always` rewrites the snapshots.

use std::process::Stdio;

use berth_sim::{CallKind, Fault, FaultRule, VmKind};
use berth_tests::paths::*;
use berth_tests::{Berth, Finished, Scene, StockAttacher, User, eventually, output_of};
use insta::assert_snapshot;
use serde_json::{Value, json};

async fn output_for(scene: &Scene, user: User, line: &str) -> Finished {
    let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = scene.command(name);
    command.args(arguments.split_whitespace()).env("KUBECONFIG", scene.plane.kubeconfig(user));
    output_of(command).await
}

/// The exit code and the output, with ages in seconds and the leader's name masked.
async fn run(scene: &Scene, line: &str) -> String {
    let output = output_for(scene, User::Berth, line).await;
    let mask =
        |word: &str| match word.trim_end_matches(':').strip_suffix('s').map(str::parse::<u32>) {
            Some(Ok(_)) => "…".into(),
            _ if word.starts_with("berth_") => "LEADER".into(),
            _ => word.to_owned(),
        };
    let masked = output.stdout.split_inclusive('\n');
    let masked: String =
        masked.map(|line| line.split(' ').map(mask).collect::<Vec<_>>().join(" ")).collect();
    format!("$ berth {line}\n{masked}{}(exit {})\n", output.stderr, output.code)
}

async fn json_of(scene: &Scene, line: &str) -> Value {
    let output = output_for(scene, User::Berth, &format!("{line} -o json")).await;
    serde_json::from_str(&output.stdout).unwrap()
}

fn hours_ago(hours: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours)).to_string()
}

async fn backdate_scheduling(scene: &Scene, pod: &str, hours: i64) {
    let condition =
        json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": hours_ago(hours)});
    scene.api.set_status(PODS, pod, json!({"conditions": [condition]})).await;
}

/// The pod `db` has moved to n2, and n1, which is Ready, has not reported the unmount.
async fn held_on_a_ready_node() -> (Scene, String) {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    drop(berth);
    scene.kubelets.set_reporting(&first, false);
    scene.move_pod("db", &second, &volume).await;
    (scene, volume.attachment_name(&first))
}

#[tokio::test]
async fn explain_and_status_show_where_a_pod_is_stuck() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&[]).await;
    let (first, second, volume) = scene.base().await;
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]});
    let elsewhere = scene.volume("elsewhere").await;
    scene
        .api
        .patch(
            PVS,
            "elsewhere",
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}}}}),
        )
        .await;
    scene.run_pod("misplaced", &second, &elsewhere).await;
    scene.add_csi_volume("odd", scene.cloud().driver(), "vol-\u{1b}[2J").await;
    scene.add_pod("odd", "n2", "odd").await;
    scene.add_pod("no-claim", "n2", "missing").await;

    let driver = json!({"name": scene.cloud().driver(), "nodeID": first.machine.node_id, "allocatable": {"count": 1}});
    scene.api.delete(CSI_NODES, "n1").await;
    scene
        .api
        .create(CSI_NODES, json!({"metadata": {"name": "n1"}, "spec": {"drivers": [driver]}}))
        .await;
    let terminating = scene.volume("terminating").await;
    scene.run_pod("terminating", &first, &terminating).await;
    scene.kubelets.set_reporting(&first, false);
    scene.api.send(reqwest::Method::DELETE, &format!("{PODS}/terminating"), None).await.unwrap();
    scene.set_ready("n1", false).await;
    scene.move_pod("db", &second, &volume).await;
    berth.waits_because("still-mounted").await;
    drop(berth);
    for (pod, hours) in [("db", 2), ("odd", 3), ("no-claim", 4)] {
        backdate_scheduling(&scene, pod, hours).await;
    }
    let before = (scene.plane.writes_by_berth(), scene.mutations().len());

    let mut transcript = Vec::new();
    for line in [
        "explain pod/db",
        "explain pod/misplaced",
        "explain pod/terminating",
        "explain pod/no-claim",
        "explain pvc/odd",
        "explain pv/none",
        "explain pod/db -n other",
        "explain node/n1",
        "status",
        "status -n other",
    ] {
        transcript.push(run(&scene, line).await);
    }
    scene.cloud().inject(FaultRule::new(Fault::Forbidden));
    transcript.push(run(&scene, "explain pv/data").await);
    assert_snapshot!(transcript.join("\n"));

    let attachments =
        &json_of(&scene, "explain pod/db").await["tree"]["children"][0]["children"][0]["children"];
    assert_eq!(
        [0, 1].map(|index| attachments[index]["problem"]["reason"].clone()),
        ["held-by-node", "still-mounted"]
    );
    let rows = json_of(&scene, "status").await["attachments"].take();
    assert_eq!(
        rows.as_array().unwrap().last().unwrap(),
        &json!({
            "claim": "default/elsewhere", "machine": second.machine.node_id, "attachment": elsewhere.attachment_name(&second),
            "volume": "elsewhere", "node": "n2", "pods": ["default/misplaced"], "device": "/dev/xvdaa",
            "state": "attached", "reason": null, "message": null, "seconds": null,
        })
    );
    assert_eq!((scene.plane.writes_by_berth(), scene.mutations().len()), before);
}

#[tokio::test]
async fn a_hold_on_a_ready_node_is_as_old_as_the_leaders_event_and_not_as_the_waiting_pod() {
    let (scene, attachment) = held_on_a_ready_node().await;
    backdate_scheduling(&scene, "db", 5).await;
    let age_of_hold = async || {
        let rows = json_of(&scene, "status").await["attachments"].take();
        let hold = rows.as_array().unwrap().iter().find(|row| row["reason"] == "still-mounted");
        hold.unwrap()["seconds"].as_u64()
    };
    let report = async |name: &str, time: String| {
        let about = json!({"kind": "VolumeAttachment", "name": attachment});
        let event = json!({"metadata": {"name": name}, "involvedObject": about, "reason": "DetachHeld", "firstTimestamp": time});
        scene.api.create(EVENTS, event).await;
    };
    report("of-an-earlier-attachment", hours_ago(9)).await;
    assert_eq!(age_of_hold().await, None);
    report("of-this-one", hours_ago(0)).await;
    assert!(age_of_hold().await.is_some_and(|seconds| seconds < 3600));
}

#[tokio::test]
async fn the_advice_on_a_hold_follows_from_the_node_the_power_and_the_mode() {
    let (scene, _) = held_on_a_ready_node().await;
    let advice = async |flags: &str| {
        json_of(&scene, &format!("explain pod/db {flags}")).await["advice"].to_string()
    };
    assert!(advice("").await.starts_with("[\"Let kubelet unmount data."));
    scene.set_ready("n1", false).await;
    for (flags, words, forces) in [
        ("", "Berth then detaches the disk", false),
        ("--mode=monitor", "Berth only monitors", false),
        ("--cloud-provider=", "Make sure in the cloud", true),
    ] {
        let advice = advice(flags).await;
        assert!(advice.contains(words), "{advice}");
        assert_eq!(advice.contains("berth force-detach pv/data --node n1"), forces, "{advice}");
    }
}

on_every_cloud!(a_deleted_machine_is_called_gone_and_the_credentials_are_not_blamed);

async fn a_deleted_machine_is_called_gone_and_the_credentials_are_not_blamed(scene: Scene) {
    let berth = scene.berth(&[]).await;
    let (first, _, volume) = scene.base().await;
    drop(berth);
    scene.power_off(&first);
    scene.cloud().delete_machine(&first.machine);
    scene.set_ready(&first.name, false).await;
    scene.delete_pod("db").await;
    // An EC2 instance's ID names no account, so finding another proves less there.
    let is_certain = scene.cloud().driver() != "ebs.csi.aws.com";
    for line in [&format!("explain pv/{}", volume.name), "status"] {
        let text = run(&scene, line).await;
        assert!(text.contains(" is gone"), "{text}");
        assert_eq!(text.contains("is gone, or is in an account"), !is_certain, "{text}");
        for blame in ["account and region", "cannot be asked", "starting or stopping"] {
            assert!(!text.contains(blame), "{text}");
        }
    }
}

#[tokio::test]
async fn no_machine_is_called_gone_while_the_cloud_finds_none() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let berth = scene.berth(&[]).await;
    let (first, second, _) = scene.base().await;
    drop(berth);
    for node in [first, second] {
        scene.power_off(&node);
        scene.cloud().delete_machine(&node.machine);
    }
    scene.delete_pod("db").await;
    let text = run(&scene, "explain pv/data").await;
    assert!(
        text.contains("may still have it mounted") && !text.contains("machine is gone"),
        "{text}"
    );
}

#[tokio::test]
async fn explain_needs_only_the_right_to_list_and_says_that_it_cannot_read_the_lease() {
    let (scene, _) = held_on_a_ready_node().await;
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let rules =
        json!([{"apiGroups": ["", "storage.k8s.io"], "resources": ["*"], "verbs": ["list"]}]);
    let role = json!({"metadata": {"name": "list"}, "rules": rules});
    scene.api.create(&format!("{rbac}/clusterroles"), role).await;
    let binding = json!({
        "metadata": {"name": "list"},
        "roleRef": {"kind": "ClusterRole", "name": "list"},
        "subjects": [{"kind": "User", "name": "nobody"}],
    });
    scene.api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
    let explain = async || output_for(&scene, User::Nobody, "explain pod/db").await;
    eventually("explain may run", async || explain().await.code == 0).await;
    let text = explain().await.stdout;
    assert!(text.contains("it is still attached to node n1"), "{text}");
    assert!(text.contains("Cannot tell whether a Berth leads"), "{text}");
}

#[tokio::test]
async fn explain_and_status_name_a_pod_whose_mount_broke_until_it_has_a_new_one() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let _berth = scene.berth(&[]).await;
    let (node, _, volume) = scene.base().await;
    scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    scene.mountable(&node, &volume).await;
    let reason = async || json_of(&scene, "status").await["attachments"][0]["reason"].take();
    eventually("status names the restart", async || reason().await == "restart-needed").await;
    let text = run(&scene, "explain pod/db").await;
    assert!(text.contains("kubectl delete pod db -n default"), "{text}");

    scene.delete_pod("db").await;
    scene.released(&node, &volume).await;
    scene.run_pod("db", &node, &volume).await;
    eventually("all is well", async || reason().await.is_null()).await;
}

#[tokio::test]
async fn explain_asks_the_cloud_and_lists_the_cluster_as_often_for_three_lost_disks_as_for_one() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let berth = scene.berth(&[]).await;
    let (node, _, first) = scene.base().await;
    let volumes = [first, scene.volume("second").await, scene.volume("third").await];
    let claims = volumes.each_ref().map(
        |volume| json!({"name": volume.name, "persistentVolumeClaim": {"claimName": volume.name}}),
    );
    let containers = [json!({"name": "main", "image": "none"})];
    let spec = json!({"nodeName": node.name, "containers": containers, "volumes": claims});
    scene.api.create(PODS, json!({"metadata": {"name": "three"}, "spec": spec})).await;
    for volume in &volumes {
        scene.mountable(&node, volume).await;
    }
    drop(berth);
    for volume in &volumes {
        scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    }
    let lists = || {
        let audit = std::fs::read_to_string(scene.plane.path("audit.log")).unwrap();
        audit.matches(&format!(r"{ATTACHMENTS}?\u0026limit=500")).count()
    };
    for (pod, disks) in [("db", 1), ("three", 3)] {
        let before = lists();
        let text = run(&scene, &format!("explain pod/{pod}")).await;
        assert_eq!(text.matches("; differs").count(), disks, "{text}");
        assert_eq!(lists() - before, 2, "one list before the cloud is asked, and one after");
    }
}

#[tokio::test]
async fn explain_shows_a_holder_that_has_the_disk_under_another_handle() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let berth = scene.berth(&[]).await;
    let (_, second, volume) = scene.base().await;
    drop(berth);
    scene.add_csi_volume("alias", scene.cloud().driver(), &volume.handle.to_uppercase()).await;
    scene.add_pod("other", &second.name, "alias").await;
    for target in ["pod/other", "pvc/alias", "pv/alias"] {
        let text = run(&scene, &format!("explain {target}")).await;
        assert!(text.contains("attachment data on n1: wanted by default/db"), "{text}");
    }
}

#[tokio::test]
async fn verify_calls_no_disk_dangling_beside_a_volume_attachment_that_it_cannot_tell() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let (node, volume) = (scene.node("n1").await, scene.volume("restored").await);
    scene.cloud().attach_by_hand(&node.machine, &volume.disk, Some("0")).unwrap();
    assert_eq!(json_of(&scene, "verify").await["disagreements"][0]["kind"], "dangling");

    let source = json!({"persistentVolumeName": "deleted"});
    let spec = json!({"attacher": scene.cloud().driver(), "nodeName": "n1", "source": source});
    let attachment = json!({"metadata": {"name": volume.attachment_name(&node)}, "spec": spec});
    scene.api.create(ATTACHMENTS, attachment).await;
    let report = json_of(&scene, "verify").await;
    assert_eq!(report["disagreements"], json!([]));
    assert_eq!(report["drivers"][scene.cloud().driver()]["unchecked"], 1);
}

#[tokio::test]
async fn verify_tells_agreement_from_difference_and_from_not_knowing() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let mut transcript = vec![run(&scene, "verify").await];
    let berth = scene.berth(&[]).await;
    let _attacher = StockAttacher::for_drivers(&scene.api, |driver| driver == "other.example");
    let (node, _, lost) = scene.base().await;
    let (moved, dangling) = (scene.volume("moved").await, scene.volume("dangling").await);
    scene.run_pod("moved", &node, &moved).await;
    scene.add_csi_volume("other", "other.example", "handle").await;
    scene.add_pod("other", &node.name, "other").await;
    scene.event("other", "SuccessfulAttachVolume", "").await;
    drop(berth);
    transcript.push(run(&scene, "verify").await);
    transcript.push(run(&scene, "verify --cloud-provider=").await);

    scene.cloud().detach_by_hand(&node.machine, &lost.disk);
    scene.cloud().detach_by_hand(&node.machine, &moved.disk);
    scene.cloud().attach_by_hand(&node.machine, &moved.disk, Some("7")).unwrap();
    scene.cloud().attach_by_hand(&node.machine, &dangling.disk, Some("9")).unwrap();
    for line in ["verify", "verify -o json", "verify -n other", "status"] {
        transcript.push(run(&scene, line).await);
    }
    scene.cloud().inject(FaultRule::new(Fault::ServerError));
    transcript.push(run(&scene, "verify").await);
    transcript.push(run(&scene, "verify --kubeconfig=/nonexistent").await);
    assert_snapshot!(transcript.join("\n"));
}

#[tokio::test]
async fn check_names_each_cause_and_its_remedy() {
    let scene = Scene::aws().await;
    let berth = scene.berth(&["--leader-elect", "--fence-nodes"]).await;
    let (_, second, _) = scene.base().await;
    let mut transcript = vec![run(&scene, "check").await];

    scene.power_off(&second);
    scene.set_ready(&second.name, false).await;
    scene.event(&second.name, "NodeFenced", "").await;
    eventually("the Lease counts the fence", async || {
        run(&scene, "explain node/n2").await.contains("it fenced 1 of")
    })
    .await;
    transcript.push(run(&scene, "check --leaving").await);
    drop(berth);

    let holder =
        json!({"spec": {"holderIdentity": "stock-attacher", "leaseDurationSeconds": 3600}});
    scene.api.patch(LEASES, crate::EBS_LEASE, holder).await;
    for (name, label, container) in [
        ("kube-controller-manager-n0", "kube-controller-manager", "kube-controller-manager"),
        ("ebs-csi-controller-0", "csi", "csi-attacher"),
    ] {
        let pod = json!({"metadata": {"name": name, "labels": {"component": label}}, "spec": {"containers": [{"name": container, "image": "none"}]}});
        scene.api.create("/api/v1/namespaces/kube-system/pods", pod).await;
    }
    scene.add_node("bare", "").await;
    scene.add_node("hyperpod", "").await;
    scene.add_csi_node("hyperpod", scene.cloud().driver(), "hyperpod-a-i-0123456789abcdef0").await;
    scene.cloud().inject(FaultRule::new(Fault::Forbidden).on(CallKind::Detach));
    transcript.push(run(&scene, "check --service-account=berth -n berth").await);
    transcript.push(run(&scene, "check --leaving").await);
    assert_snapshot!(
        transcript
            .join("\n")
            .replace(scene.api.get("", "version").await["gitVersion"].as_str().unwrap(), "VERSION")
    );
    assert_eq!(json_of(&scene, "check").await["ok"], false);
}

#[tokio::test]
async fn check_finds_an_attacher_that_holds_its_lease_in_another_namespace() {
    let scene = Scene::aws().await;
    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"holderIdentity": "stock", "leaseDurationSeconds": 3600, "renewTime": now});
    let lease = json!({"metadata": {"name": crate::EBS_LEASE}, "spec": spec});
    scene.api.create(&LEASES.replace("kube-system", "default"), lease).await;
    let text = run(&scene, "check --mode=attacher").await;
    assert!(text.contains("Add ebs.csi.aws.com=default to --attacher-lease-namespace."), "{text}");
    for value in ["default", "ebs.csi.aws.com=default", "other.example=kube-system,default"] {
        let check = format!("check --mode=attacher --attacher-lease-namespace={value}");
        let text = run(&scene, &check).await;
        assert!(text.contains("its stock attacher, stock, holds the lease"), "{text}");
    }
}

#[tokio::test]
async fn completion_knows_the_flags_and_a_closed_pipe_is_quiet() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let mut command = Berth::command();
        command.args(["completion", shell]);
        assert!(output_of(command).await.stdout.contains("fence-nodes"), "{shell}");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Berth::command()
        .args(["completion", "bash"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
