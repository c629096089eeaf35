//! The one-shot commands, with no controller running. `INSTA_UPDATE=always` rewrites the snapshots.

use std::process::Stdio;

use berth_sim::{CallKind, Fault, FaultRule, VmKind};
use berth_tests::paths::*;
use berth_tests::{Berth, Scene, StockAttacher, User, eventually, output_of};
use insta::assert_snapshot;
use serde_json::{Value, json};

/// The exit code and the output, with ages and the leader's name masked.
async fn run(scene: &Scene, line: &str) -> String {
    let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = scene.command(name);
    command
        .args(arguments.split_whitespace())
        .env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    let output = output_of(command).await;
    let mask =
        |word: &str| match word.trim_end_matches(':').strip_suffix('s').map(str::parse::<u32>) {
            Some(Ok(_)) => format!("{:1$}", "…", word.len()),
            _ if word.starts_with("berth_") => "LEADER".into(),
            _ => word.to_owned(),
        };
    let masked: Vec<_> = output
        .stdout
        .split_inclusive('\n')
        .map(|line| line.split(' ').map(mask).collect::<Vec<_>>().join(" "))
        .collect();
    let masked = masked.concat().replace("…   ", "… ").replace("…  ", "… ");
    format!("$ berth {line}\n{masked}{}(exit {})\n", output.stderr, output.code)
}

async fn json_of(scene: &Scene, line: &str) -> Value {
    let mut command = scene.command(line.split(' ').next().unwrap());
    command
        .args(line.split(' ').skip(1))
        .args(["-o", "json"])
        .env("KUBECONFIG", scene.plane.kubeconfig(User::Berth));
    serde_json::from_str(&output_of(command).await.stdout).unwrap()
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
            "volume": "elsewhere", "node": "n2", "pods": ["default/misplaced"], "device": "/dev/xvdaa",
            "state": "attached", "reason": null, "message": null, "seconds": null,
        })
    );
    assert_eq!((scene.plane.writes_by_berth(), scene.mutations().len()), before);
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
        run(&scene, "explain node/n2").await.contains("it fenced 1 and")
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
