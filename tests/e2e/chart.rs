//! The real helm against the local API server. No kubelet runs, so the tests start the binary
//! themselves, with the arguments and the token that the chart's pod would have.

use std::path::PathBuf;
use std::process::{Command, Output};

use berth_sim::{Arm, VmKind};
use berth_tests::paths::*;
use berth_tests::{
    Berth, Database, Scene, StockAttacher, User, eventually, output_of, program, repository,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{EBS_LEASE, STOCK_CONTROLLER};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/berth/deployments";
const ACCOUNT: &str = "system:serviceaccount:berth:berth";
const VALUES: &str =
    "image.repository=registry.example/berth,aws.enabled=true,aws.region=us-east-1,syncPeriod=1s";

fn template(values: &str) -> Output {
    let mut helm = program("helm");
    helm.args(["template", "berth", "--namespace=berth", "--kube-version=1.34.3", "--set", values]);
    helm.arg(repository().join("charts/berth")).output().unwrap()
}

fn arguments_of(pod: &Value) -> impl Iterator<Item = &str> {
    pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap())
}

struct Release<'a>(&'a Scene);

impl Release<'_> {
    async fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        let mut helm = program("helm");
        helm.current_dir(repository())
            .env("HOME", self.0.plane.path("home"))
            .env("KUBECONFIG", self.0.plane.kubeconfig(User::Admin));
        helm.arg("--namespace=berth").args(arguments);
        let output = output_of(helm).await;
        if output.code == 0 { Ok(output.stdout) } else { Err(output.stderr) }
    }

    async fn set(&self, values: &str) -> Result<String, String> {
        self.helm(&[
            "upgrade",
            "--install",
            "--create-namespace",
            "berth",
            "charts/berth",
            "--set",
            VALUES,
            "--set",
            values,
        ])
        .await
    }

    async fn token(&self) -> String {
        let path = "/api/v1/namespaces/berth/serviceaccounts/berth/token";
        let reply = self.0.api.create(path, json!({"spec": {}})).await;
        reply["status"]["token"].as_str().unwrap().into()
    }

    async fn kubeconfig(&self) -> PathBuf {
        let name = format!("chart-{}", fastrand::u64(..));
        self.0.plane.kubeconfig_with_token(&name, &self.token().await)
    }

    /// The priority level at which the API server serves a read by the chart's service account.
    async fn priority_of(&self, path: &str) -> Value {
        let config = std::fs::read(self.kubeconfig().await).unwrap();
        let config: Value = serde_json::from_slice(&config).unwrap();
        let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
        let roots = std::fs::read(self.0.plane.path("apiserver.crt")).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(&roots).unwrap();
        let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().build().unwrap();
        let request = client.get(format!("{server}{path}")).bearer_auth(self.token().await);
        let reply = request.send().await.unwrap();
        let uid = reply.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap();
        let levels = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations";
        let levels = self.0.api.list(levels).await;
        levels.iter().find(|it| it["metadata"]["uid"] == uid).unwrap()["metadata"]["name"].clone()
    }

    fn command(&self, pod: &Value) -> Command {
        let mut command = Berth::command();
        command.args(arguments_of(pod));
        command
            .envs(self.0.cloud().berth_env())
            .env("BERTH_AWS_ENDPOINT_URL", self.0.cloud().endpoint())
            .env("BERTH_GCE_ENDPOINT", self.0.cloud().endpoint());
        command
    }

    async fn start_pod(&self) -> Berth {
        let deployment = self.0.api.get(DEPLOYMENTS, "berth").await;
        Berth::spawn(
            self.command(&deployment["spec"]["template"]),
            &self.0.plane,
            &self.kubeconfig().await,
        )
        .ready()
        .await
    }

    async fn assert_test_hook_passes(&self) {
        let hook: Value =
            serde_saphyr::from_str(&self.helm(&["get", "hooks", "berth"]).await.unwrap()).unwrap();
        self.0
            .api
            .create("/api/v1/namespaces/berth/pods?dryRun=All&fieldValidation=Strict", hook.clone())
            .await;
        let mut command = self.command(&hook);
        command.env("KUBECONFIG", self.kubeconfig().await);
        let output = output_of(command).await;
        assert_eq!(output.code, 0, "{output:#?}");
    }

    /// Each right is `verb resource[/subresource]`, and for a lease also its name.
    async fn assert_denied(&self, rights: &[&str]) {
        let never = [
            "get secrets",
            "list secrets",
            "patch pods",
            "delete persistentvolumes",
            "delete nodes",
            "update nodes",
            "update leases kube-controller-manager",
        ];
        for right in never.iter().chain(rights) {
            let words: Vec<_> = right.split(' ').chain([""]).collect();
            let (resource, subresource) = words[1].split_once('/').unwrap_or((words[1], ""));
            let group = match resource {
                "volumeattachments" => "storage.k8s.io",
                "leases" => "coordination.k8s.io",
                _ => "",
            };
            let attributes = json!({"verb": words[0], "group": group, "resource": resource, "subresource": subresource, "name": words[2], "namespace": "kube-system"});
            let review = json!({"spec": {"user": ACCOUNT, "resourceAttributes": attributes}});
            assert_eq!(
                self.0
                    .api
                    .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
                    .await["status"]["allowed"],
                false,
                "{right}"
            );
        }
    }
}

#[tokio::test]
async fn a_first_install_monitors_and_may_change_nothing() {
    let scene = Scene::aws().await;
    let (node, volume, release) =
        (scene.node("n1").await, scene.volume("data").await, Release(&scene));
    let _stock = (
        scene.plane.controller_manager(&[STOCK_CONTROLLER]),
        StockAttacher::for_cloud(&scene.api, std::slice::from_ref(&node)),
    );
    let notes =
        release.set("networkPolicy.enabled=true,grafanaDashboard.enabled=true").await.unwrap();
    assert!(notes.contains("installed in monitor mode"), "{notes}");
    assert!(scene.api.get("/api/v1/namespaces/berth/resourcequotas", "berth").await.is_object());
    let berth = release.start_pod().await;
    scene.run_pod("db", &node, &volume).await;
    release.assert_test_hook_passes().await;

    scene.cloud().detach_by_hand(&node.machine, &volume.disk);
    scene.event("db", "VolumeNotAttached", "").await;
    let attacher_lease = format!("update leases {EBS_LEASE}");
    let writes = [
        "patch nodes",
        "delete pods",
        "patch pods/status",
        "patch nodes/status",
        "patch persistentvolumes",
        "create volumeattachments",
        "patch volumeattachments",
        "patch volumeattachments/status",
        "delete volumeattachments",
        &attacher_lease,
    ];
    release.assert_denied(&writes).await;
    assert!(!berth.log().contains("forbidden"));

    release.set("fenceNodes=true").await.unwrap();
    drop(berth);
    let _berth = release.start_pod().await;
    scene.power_off(&node);
    scene.set_ready(&node.name, false).await;
    scene.event(&node.name, "NodeFenced", "").await;
    release.assert_denied(&writes[1..]).await;
}

#[tokio::test]
async fn recovery_works_on_the_charts_rights_which_last_while_a_taint_does() {
    let db = Database::beside("monitor", Scene::aws().await).await;
    let release = Release(&db);
    release.set("recovery.restartBrokenPods=true").await.unwrap();
    release.assert_denied(&["patch pods/status"]).await;
    let mut check = db.command("check");
    check.args(["--mode=monitor", "--fast-failover"]).env("KUBECONFIG", release.kubeconfig().await);
    let check = output_of(check).await;
    assert!(check.code == 1 && check.stdout.contains("patch pods/status, get leases"), "{check:?}");

    let all = "recovery.restartBrokenPods=true,recovery.fastFailover=true,\
        recovery.powerOffUnresponsiveAfter=30s,recovery.namespaces={default,db},recovery.podSelector=app=db";
    release.set(all).await.unwrap();
    let berth = release.start_pod().await;
    let pod = db.deploy().await;
    release.assert_test_hook_passes().await;
    db.kubelets.set_reporting(&db.nodes[0], false);
    db.replaced(&pod).await;
    assert!(!berth.log().contains("forbidden"));

    // The first upgrade keeps the right in any case, and the second only for the taint.
    drop(berth);
    for _ in 0..2 {
        release.set("recovery=null").await.unwrap();
    }
    let _berth = release.start_pod().await;
    db.power_on(&db.nodes[0]).await;
    db.is_left_clean().await;
    release.set("recovery=null").await.unwrap();
    release.assert_denied(&["patch nodes", "delete pods", "patch pods/status"]).await;
}

#[test]
fn a_value_keeps_the_right_to_lift_taints_where_the_chart_cannot_see_the_cluster() {
    let may_patch_nodes = |values: &str| {
        let rendered = template(&format!("{VALUES},{values}")).stdout;
        String::from_utf8_lossy(&rendered).contains("[nodes], verbs: [get, patch]")
    };
    assert!(may_patch_nodes("recovery.keepRightToLiftTaints=true"));
    assert!(!may_patch_nodes("recovery.keepRightToLiftTaints=false"));
}

#[tokio::test]
async fn an_attacher_does_its_job_on_the_charts_rights() {
    let scene = Scene::aws().await;
    let (_stock, release) = (scene.plane.controller_manager(&[STOCK_CONTROLLER]), Release(&scene));
    release.set("mode=attacher,attacherLeaseNamespace=default").await.unwrap();
    let berth = release.start_pod().await;
    let (first, second, volume) = scene.base().await;
    release.assert_test_hook_passes().await;
    scene.move_pod("db", &second, &volume).await;
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    release.assert_denied(&["patch nodes", "patch nodes/status", "create volumeattachments"]).await;
    assert!(!berth.log().contains("forbidden"));
}

#[tokio::test]
async fn a_controller_for_compute_engine_does_its_job_on_the_charts_rights() {
    let scene = Scene::gce().await;
    let release = Release(&scene);
    let values =
        "mode=controller,aws.enabled=false,gce.enabled=true,gce.credentialsSecret.name=key";
    let namespace = json!({"metadata": {"name": "gce-pd-csi-driver"}});
    scene.api.create("/api/v1/namespaces", namespace).await;
    release.set(values).await.unwrap();
    let berth = release.start_pod().await;
    scene.base().await;
    let beside_the_driver =
        scene.api.list(&LEASES.replace("kube-system", "gce-pd-csi-driver")).await;
    let names: Vec<_> = beside_the_driver.iter().map(|it| &it["metadata"]["name"]).collect();
    assert_eq!(names, ["external-attacher-leader-pd-csi-storage-gke-io"]);
    release.assert_test_hook_passes().await;
    release.assert_denied(&[&format!("update leases {EBS_LEASE}")]).await;
    assert!(!berth.log().contains("forbidden"));
}

#[tokio::test]
async fn a_controller_goes_through_upgrade_rollback_and_uninstall_with_work_in_flight() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    release.set("mode=controller").await.unwrap();
    let mut berth = release.start_pod().await;
    let (first, second, volume) = scene.base().await;
    release.assert_test_hook_passes().await;
    release.assert_denied(&["patch nodes", "delete pods"]).await;

    let forgotten = release
        .helm(&["upgrade", "berth", "charts/berth", "--set", "logLevel=debug"])
        .await
        .unwrap_err();
    assert!(forgotten.contains("confirmLeavingMode=controller"), "{forgotten}");
    let no_cloud = release.set("mode=controller,aws.enabled=false").await.unwrap_err();
    assert!(no_cloud.contains("Set aws.enabled=true"), "{no_cloud}");

    let begin_a_move = async |to| {
        scene.cloud().hold_operations(true);
        scene.move_pod("db", to, &volume).await;
        eventually("the cloud is detaching", async || scene.cloud().operations_pending() == 1)
            .await;
    };
    for (to, rollback) in [(&second, false), (&first, true)] {
        begin_a_move(to).await;
        let changed = if rollback {
            release.helm(&["rollback", "berth"]).await
        } else {
            release.set("mode=controller,logFormat=json").await
        };
        changed.unwrap();
        let successor = release.start_pod().await;
        assert_eq!(successor.log().starts_with('{'), !rollback);
        berth.signal(Signal::TERM);
        assert!(berth.exited().await.success());
        berth = successor;
        scene.cloud().hold_operations(false);
        scene.mounted(to, &volume).await;
    }
    assert!(!berth.log().contains("forbidden"));

    scene.released(&second, &volume).await;
    begin_a_move(&second).await;
    release.set("mode=monitor,confirmLeavingMode=controller").await.unwrap();
    release.helm(&["uninstall", "berth"]).await.unwrap();
    berth.signal(Signal::TERM);
    assert!(berth.exited().await.success());
    scene.cloud().hold_operations(false);
    let _stock = (
        scene.plane.controller_manager(&[STOCK_CONTROLLER]),
        StockAttacher::for_cloud(&scene.api, &[first.clone(), second.clone()]),
    );
    scene.mounted(&second, &volume).await;
    scene.released(&first, &volume).await;
    assert_eq!(scene.api.list(ATTACHMENTS).await.len(), 1);
}

#[tokio::test]
async fn a_confirmation_to_leave_a_mode_serves_one_upgrade() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    let upgrade = async |values| {
        release.helm(&["upgrade", "berth", "charts/berth", "--reuse-values", "--set", values]).await
    };
    release.set("mode=attacher,gce.enabled=true,gce.attacherLeaseNamespace=default").await.unwrap();
    upgrade("gce.enabled=false,confirmLeavingMode=attacher").await.unwrap();

    let stale = upgrade("mode=monitor").await.unwrap_err();
    assert!(stale.contains("left over from the last upgrade"), "{stale}");
    upgrade("confirmLeavingMode=").await.unwrap();
    upgrade("mode=monitor,confirmLeavingMode=attacher").await.unwrap();
}

#[tokio::test]
async fn leases_and_other_requests_have_the_priority_of_the_stock_controllers() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    let lease = format!("{LEASES}/berth-monitor");
    // A null removes the value, as --reuse-values does for a release that never had it.
    for (values, of_leases, of_others) in [
        ("flowSchemas=null,httpPort=null", "leader-election", "workload-high"),
        ("flowSchemas=false", "workload-low", "workload-low"),
    ] {
        release.set(values).await.unwrap();
        eventually(&format!("{values} gives {of_leases} and {of_others}"), async || {
            release.priority_of(&lease).await == of_leases
                && release.priority_of(NODES).await == of_others
        })
        .await;
    }
}

#[tokio::test]
async fn azure_is_configured_by_the_drivers_secret_and_no_other_secret_may_be_read() {
    let scene = Scene::azure(VmKind::Standalone).await;
    let release = Release(&scene);
    let config = json!({"tenantId": Arm::TENANT_ID, "aadClientId": Arm::CLIENT_ID, "aadClientSecret": Arm::CLIENT_SECRET});
    let secret = json!({"metadata": {"name": "azure-cloud-provider"}, "stringData": {"cloud-config": config.to_string()}});
    scene.api.create("/api/v1/namespaces/kube-system/secrets", secret).await;
    let values = "mode=controller,aws.enabled=false,azure.enabled=true,\
        azure.driverSecret=kube-system/azure-cloud-provider";
    release.set(values).await.unwrap();
    release.assert_denied(&["get secrets another"]).await;

    // With no credentials in the environment.
    let pod = scene.api.get(DEPLOYMENTS, "berth").await["spec"]["template"].take();
    let mut run = Berth::command();
    run.args(arguments_of(&pod)).args(scene.cloud().berth_args());
    let berth = Berth::spawn(run, &scene.plane, &release.kubeconfig().await).ready().await;
    scene.base().await;
    assert!(!berth.log().contains(Arm::CLIENT_SECRET));

    let verify = async |secret: &str| {
        let mut verify = Berth::command();
        verify
            .arg("verify")
            .args(scene.cloud().berth_args())
            .arg("--azure-config-secret")
            .arg(secret);
        verify.env("KUBECONFIG", release.kubeconfig().await);
        output_of(verify).await
    };
    let output = verify("kube-system/azure-cloud-provider").await;
    assert_eq!(output.code, 0, "{output:#?}");
    let output = verify("kube-system/another").await;
    assert!(output.code == 2 && output.stdout.contains("403 Forbidden"), "{output:#?}");
}

#[tokio::test]
async fn both_pods_can_use_the_hosts_network_and_an_upgrade_then_needs_no_spare_node() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    let values = "hostNetwork=true,httpPort=10269,dnsPolicy=ClusterFirstWithHostNet,\
        hostAliases[0].ip=127.0.0.2,hostAliases[0].hostnames={ec2.example},\
        networkPolicy.enabled=true,aws.podIdentity=true";
    release.set(values).await.unwrap();
    let deployment = scene.api.get(DEPLOYMENTS, "berth").await["spec"].take();
    let hook: Value =
        serde_saphyr::from_str(&release.helm(&["get", "hooks", "berth"]).await.unwrap()).unwrap();
    for pod in [&deployment["template"]["spec"], &hook["spec"]] {
        assert_eq!(pod["hostNetwork"], true);
        assert_eq!(pod["dnsPolicy"], "ClusterFirstWithHostNet");
        assert_eq!(pod["hostAliases"], json!([{"ip": "127.0.0.2", "hostnames": ["ec2.example"]}]));
    }
    assert_eq!(deployment["strategy"]["rollingUpdate"]["maxSurge"], 0);
    let pod = &deployment["template"];
    assert_eq!(pod["spec"]["containers"][0]["ports"][0]["containerPort"], 10269);
    assert!(arguments_of(pod).any(|argument| argument == "--http-endpoint=:10269"));

    let policies = "/apis/networking.k8s.io/v1/namespaces/berth/networkpolicies";
    let policy = scene.api.get(policies, "berth").await.to_string();
    assert!(policy.contains("169.254.170.23/32") && policy.contains("fd00:ec2::23/128"));
}

#[test]
fn a_wrong_combination_of_values_says_what_to_set() {
    let cases = [
        ("image.repository=", "set image.repository"),
        ("aws.enabled=false", "azure.enabled=true or gce.enabled=true"),
        ("aws.region=", "set aws.region"),
        ("aws.roleArn=arn,aws.podIdentity=true", "only one of aws.roleArn"),
        ("azure.enabled=true", "set azure.workloadIdentity.clientId"),
        (
            "azure.configSecret.name=a,azure.configHostPath=/b",
            "only one of azure.configSecret.name",
        ),
        ("gce.workloadIdentity.serviceAccount=a,gce.credentialsSecret.name=b", "only one of gce."),
        ("azure.driverSecret=azure-cloud-provider", "driverSecret"),
        ("gce.projectId=a", "projectId"),
        ("serviceAccount.create=false", "set serviceAccount.name"),
        ("extraArgs={--mode=controller}", "from extraArgs"),
        ("extraArgs={--fast-failover}", "from extraArgs"),
        ("recovery.powerOffUnresponsiveAfter=2m", "needs recovery.fastFailover=true"),
        ("recovery.powerOffUnresponsiveAfter=120", "powerOffUnresponsiveAfter"),
        ("fencenodes=true", "fencenodes"),
        ("mode=observer", "mode"),
        ("syncPeriod=30", "syncPeriod"),
    ];
    for (values, words) in cases {
        let output = template(&format!("{VALUES},{values}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(words), "{values}: {message}");
    }
}

#[test]
fn a_driver_under_another_name_gets_its_flag_and_the_right_to_its_own_lease() {
    let values = "mode=attacher,gce.enabled=true,gce.driverName=pd.example.com";
    let rendered = String::from_utf8(template(&format!("{VALUES},{values}")).stdout).unwrap();
    for words in
        ["--cloud-driver-name=gce=pd.example.com", ",pd.example.com=", "leader-pd-example-com"]
    {
        assert!(rendered.contains(words), "{words}: {rendered}");
    }
    assert!(!rendered.contains("pd-csi-storage-gke-io") && rendered.contains(crate::EBS_LEASE));
}

#[test]
fn identities_and_monitoring_reach_their_objects() {
    let values = "aws.roleArn=arn,azure.enabled=true,azure.workloadIdentity.clientId=client,azure.configSecret.name=cloud,\
        serviceMonitor.enabled=true,serviceMonitor.labels.team=a,prometheusRule.enabled=true,prometheusRule.runbookUrl=https://wiki.example/berth";
    let objects: Vec<Value> = serde_saphyr::from_multiple(
        str::from_utf8(&template(&format!("{VALUES},{values}")).stdout).unwrap(),
    )
    .unwrap();
    let of = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();

    let annotations =
        json!({"eks.amazonaws.com/role-arn": "arn", "azure.workload.identity/client-id": "client"});
    assert_eq!(of("ServiceAccount")["metadata"]["annotations"], annotations);
    for pod in [&of("Deployment")["spec"]["template"], of("Pod")] {
        assert_eq!(pod["metadata"]["labels"]["azure.workload.identity/use"], "true");
        assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], "cloud");
        let arguments = pod["spec"]["containers"][0]["args"].to_string();
        assert!(
            arguments.contains("--cloud-provider=aws,azure")
                && arguments.contains("--azure-config="),
            "{arguments}"
        );
    }
    assert_eq!(of("ServiceMonitor")["metadata"]["labels"]["team"], "a");
    let rules = &of("PrometheusRule")["spec"]["groups"][0]["rules"];
    assert_eq!(rules[0]["annotations"]["runbook_url"], "https://wiki.example/berth#berthnoleader");
    assert!(!rules.to_string().contains("BerthDriverLeaseNotHeld"));
}

#[test]
fn a_google_identity_comes_from_the_metadata_server_or_a_secret() {
    let render = |identity: &str| {
        let values =
            "aws.enabled=false,gce.enabled=true,gce.project=shop,networkPolicy.enabled=true";
        let output = template(&format!("{VALUES},{values},{identity}")).stdout;
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(str::from_utf8(&output).unwrap()).unwrap();
        ["ServiceAccount", "Pod", "NetworkPolicy"]
            .map(|kind| objects.iter().find(|object| object["kind"] == kind).unwrap().clone())
    };
    let [account, pod, policy] = render("gce.workloadIdentity.serviceAccount=berth@shop");
    assert_eq!(account["metadata"]["annotations"]["iam.gke.io/gcp-service-account"], "berth@shop");
    assert!(pod["spec"]["containers"][0]["args"].to_string().contains("--gce-project=shop"));
    assert!(policy.to_string().contains("169.254.169.254/32"));

    let [_, pod, policy] = render("gce.credentialsSecret.name=key");
    let (container, secret) = (&pod["spec"]["containers"][0], &pod["spec"]["volumes"][0]["secret"]);
    let [folder, file] = [&container["volumeMounts"][0]["mountPath"], &secret["items"][0]["path"]]
        .map(|part| part.as_str().unwrap());
    let variable =
        json!({"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": format!("{folder}/{file}")});
    assert_eq!((&container["env"][0], &secret["secretName"]), (&variable, &json!("key")));
    assert!(!policy.to_string().contains("169.254"));
}

#[test]
fn every_alert_is_tested_has_a_runbook_entry_and_uses_metrics_that_exist() {
    let output = program("promtool")
        .args(["test", "rules"])
        .arg(repository().join("tests/e2e/alerts.yaml"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let read = |path: &str| std::fs::read_to_string(repository().join(path)).unwrap();
    let (alerts, runbook, tests) = (
        read("charts/berth/files/alerts.yaml"),
        read("docs/operations.md"),
        read("tests/e2e/alerts.yaml"),
    );
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(runbook.contains(&format!("### {name}\n")) && tests.contains(name), "{name}");
    }
    let (queries, reference) =
        (alerts + &read("charts/berth/files/dashboard.json"), read("docs/reference.md"));
    for metric in queries
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("berth_"))
    {
        assert!(reference.contains(&format!("`{metric}`")), "{metric}");
    }
}
