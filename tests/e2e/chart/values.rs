//! What each value makes of the chart's objects.

use std::collections::BTreeMap;

use berth_tests::{Scene, program, repository};
use serde_json::{Value, json};

use super::read;
use super::release::{DEPLOYMENTS, Release, Rendered, VALUES, arguments_of, template};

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
        ("image.digest=latest", "digest"),
        ("fullnameOverride=Disks", "fullnameOverride"),
        ("serviceMonitor.interval=often", "interval"),
        ("prometheusRule.overrides.BerthNoLeader.severity=none", "severity"),
        ("prometheusRule.enabled=true,prometheusRule.overrides.NoLeader.for=1m", "no such alert"),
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
fn a_value_keeps_the_right_to_lift_taints_where_the_chart_cannot_see_the_cluster() {
    let may_patch_nodes = |values: &str| {
        let rendered = template(&format!("{VALUES},{values}")).stdout;
        String::from_utf8_lossy(&rendered).contains("[nodes], verbs: [get, patch]")
    };
    assert!(may_patch_nodes("recovery.keepRightToLiftTaints=true"));
    assert!(!may_patch_nodes("recovery.keepRightToLiftTaints=false"));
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
fn identities_reach_their_objects() {
    let values = "aws.roleArn=arn,azure.enabled=true,azure.workloadIdentity.clientId=client,azure.configSecret.name=cloud";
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

#[tokio::test]
async fn both_pods_can_use_the_hosts_network_and_an_upgrade_then_needs_no_spare_node() {
    let scene = Scene::aws().await;
    let release = Release(&scene);
    let values = "hostNetwork=true,httpPort=10269,dnsPolicy=ClusterFirstWithHostNet,\
        hostAliases[0].ip=127.0.0.2,hostAliases[0].hostnames={ec2.example},\
        networkPolicy.enabled=true,aws.podIdentity=true";
    release.set(values).await.unwrap();
    let deployment = scene.api.get(DEPLOYMENTS, "berth").await["spec"].take();
    let hook = release.hook("test").await;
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
fn a_digest_pins_the_image_of_every_pod() {
    let digest = format!("sha256:{}", "0".repeat(64));
    for (tag, name) in [("", "berth"), ("v1", "berth:v1")] {
        for pod in Rendered::with(&json!({"image": {"digest": digest, "tag": tag}})).pods() {
            assert_eq!(
                pod["spec"]["containers"][0]["image"],
                format!("registry.example/{name}@{digest}")
            );
        }
    }
}

#[test]
fn a_spread_constraint_selects_the_replicas_unless_it_has_a_selector() {
    let own = json!({"topologyKey": "rack", "labelSelector": {"matchLabels": {"a": "b"}}});
    let constraints = json!([{"topologyKey": "zone", "maxSkew": 1}, own]);
    let rendered = Rendered::with(&json!({"topologySpreadConstraints": constraints}));
    let spec = &rendered.first("Deployment")["spec"];
    assert_eq!(
        spec["template"]["spec"]["topologySpreadConstraints"],
        json!([{"topologyKey": "zone", "maxSkew": 1, "labelSelector": spec["selector"]}, own])
    );
}

#[test]
fn a_name_and_common_labels_reach_every_object_and_leave_the_selector_alone() {
    let on = json!({"enabled": true});
    let rendered = Rendered::with(&json!({
        "fullnameOverride": "disks", "commonLabels": {"team": "1", "app.kubernetes.io/name": "other"},
        "recovery": {"fastFailover": true}, "azure": {"enabled": true, "driverSecret": "a/b"},
        "serviceMonitor": on, "prometheusRule": on, "grafanaDashboard": on, "networkPolicy": on,
    }));
    for object in &rendered.0 {
        assert!(object["metadata"]["name"].as_str().unwrap().contains("disks"), "{object}");
    }
    for object in rendered.0.iter().chain(rendered.pods()) {
        let labels = &object["metadata"]["labels"];
        assert_eq!(
            [&labels["team"], &labels["app.kubernetes.io/name"]],
            ["1", "berth"],
            "{object}"
        );
    }
    let selector = |it: &Rendered| it.first("Deployment")["spec"]["selector"].clone();
    assert_eq!(selector(&rendered), selector(&Rendered::with(&json!({}))));
}

#[test]
fn the_chart_grants_rights_unless_it_is_told_not_to() {
    // A null removes the value, as --reuse-values does for a release that never had it.
    for (rbac, grants) in [(json!(null), 4), (json!({"create": false}), 0)] {
        let rendered = Rendered::with(&json!({"rbac": rbac}));
        let is_grant = |it: &&Value| it["apiVersion"] == "rbac.authorization.k8s.io/v1";
        assert_eq!(rendered.0.iter().filter(is_grant).count(), grants);
        assert_eq!(rendered.first("ServiceAccount")["metadata"]["name"], "berth");
    }
}

#[test]
fn extra_flags_for_the_cloud_reach_the_hooks_in_one_word_and_in_two() {
    let shared = ["--gce-endpoint", "http://a", "--kube-api-qps=9", "--azure-whole-list-updates"];
    let all = [&shared[..2], &["--max-forced-nodes", "3"], &shared[2..], &["--recover-dangling"]]
        .concat();
    let rendered = Rendered::with(&json!({"extraArgs": all}));
    for (pod, last) in rendered.pods().into_iter().zip([&all[..], &shared, &shared]) {
        let arguments: Vec<_> = arguments_of(pod).collect();
        assert!(arguments.ends_with(last), "{arguments:?}");
    }
}

#[test]
fn readiness_is_strict_only_on_request_and_of_the_hooks_only_the_test_is() {
    let strict_flags = |values: Value| {
        let rendered = Rendered::with(&values);
        rendered
            .pods()
            .map(|pod| arguments_of(pod).filter(|it| it.contains("strict")).collect::<String>())
    };
    assert_eq!(strict_flags(json!({})), ["", "--strict", ""]);
    assert_eq!(
        strict_flags(json!({"strictReadiness": true})),
        ["--strict-readiness", "--strict", ""]
    );
}

#[test]
fn a_replica_is_told_its_pod_once_even_if_extra_env_does_that_too() {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let env = [field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace")];
    for extra in [&env[..0], &env[..1]] {
        let rendered = Rendered::with(&json!({"extraEnv": extra}));
        assert_eq!(rendered.pods()[0]["spec"]["containers"][0]["env"], json!(env));
    }
}

#[test]
fn the_readme_lists_every_value_with_its_default() {
    fn flatten(path: &str, schema: &Value, value: &Value, rows: &mut BTreeMap<String, Value>) {
        let Some(properties) = schema["properties"].as_object() else {
            rows.insert(path[1..].into(), value.clone());
            return;
        };
        for (key, schema) in properties.iter().filter(|(key, _)| *key != "global") {
            flatten(&format!("{path}.{key}"), schema, &value[key], rows);
        }
    }
    let schema = serde_json::from_str(&read("charts/berth/values.schema.json")).unwrap();
    let values = serde_saphyr::from_str(&read("charts/berth/values.yaml")).unwrap();
    let mut expected = BTreeMap::new();
    flatten("", &schema, &values, &mut expected);

    let mut helm = program("helm");
    let readme = helm.args(["show", "readme"]).arg(repository().join("charts/berth")).output();
    let readme = String::from_utf8(readme.unwrap().stdout).unwrap();
    let rows = readme.lines().filter(|line| line.starts_with("| `")).map(|line| {
        let cells: Vec<_> = line.split('`').collect();
        (cells[1].to_owned(), serde_saphyr::from_str::<Value>(cells[3]).unwrap())
    });
    assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected);
}
