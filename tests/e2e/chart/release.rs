//! The chart, rendered or installed.

use std::path::PathBuf;
use std::process::{Command, Output};

use berth_tests::{Berth, Finished, Scene, User, eventually_some, output_of, program, repository};
use serde_json::{Value, json};

pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/berth/deployments";
pub(crate) const OWN_PODS: &str = "/api/v1/namespaces/berth/pods";
const ACCOUNT: &str = "system:serviceaccount:berth:berth";
pub(crate) const VALUES: &str =
    "image.repository=registry.example/berth,aws.enabled=true,aws.region=us-east-1,syncPeriod=1s";

pub(crate) fn template(values: &str) -> Output {
    template_command(values).output().unwrap()
}

fn template_command(values: &str) -> Command {
    let mut helm = program("helm");
    helm.args(["template", "berth", "--namespace=berth", "--kube-version=1.34.3", "--set", values]);
    helm.arg(repository().join("charts/berth"));
    helm
}

/// The objects that the chart makes of [`VALUES`] and these.
pub(crate) struct Rendered(pub Vec<Value>);

impl Rendered {
    pub(crate) fn with(values: &Value) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, values.to_string()).unwrap();
        let output = template_command(VALUES).arg("--values").arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(serde_saphyr::from_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap())
    }

    pub(crate) fn first(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    /// A replica, the test's pod, and the one that runs before an uninstall.
    pub(crate) fn pods(&self) -> [&Value; 3] {
        [&self.first("Deployment")["spec"]["template"], self.hook("test"), self.hook("pre-delete")]
    }

    pub(crate) fn hook(&self, event: &str) -> &Value {
        self.0.iter().find(|it| it["metadata"]["annotations"]["helm.sh/hook"] == event).unwrap()
    }
}

pub(crate) fn arguments_of(pod: &Value) -> impl Iterator<Item = &str> {
    pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap())
}

pub(crate) struct Release<'a>(pub &'a Scene);

impl Release<'_> {
    pub(crate) async fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        let mut helm = program("helm");
        helm.current_dir(repository())
            .env("HOME", self.0.plane.path("home"))
            .env("KUBECONFIG", self.0.plane.kubeconfig(User::Admin));
        helm.arg("--namespace=berth").args(arguments);
        let output = output_of(helm).await;
        if output.code == 0 { Ok(output.stdout) } else { Err(output.stderr) }
    }

    pub(crate) async fn set(&self, values: &str) -> Result<String, String> {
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

    /// An upgrade with `--reuse-values`.
    pub(crate) async fn change(&self, values: &str) -> Result<String, String> {
        self.helm(&["upgrade", "berth", "charts/berth", "--reuse-values", "--set", values]).await
    }

    async fn token(&self) -> String {
        let path = "/api/v1/namespaces/berth/serviceaccounts/berth/token";
        let reply = self.0.api.create(path, json!({"spec": {}})).await;
        reply["status"]["token"].as_str().unwrap().into()
    }

    pub(crate) async fn kubeconfig(&self) -> PathBuf {
        let name = format!("chart-{}", fastrand::u64(..));
        self.0.plane.kubeconfig_with_token(&name, &self.token().await)
    }

    /// The priority level at which the API server serves a read by the chart's service account.
    pub(crate) async fn priority_of(&self, path: &str) -> Value {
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

    pub(crate) fn command(&self, pod: &Value) -> Command {
        let mut command = Berth::command();
        command.args(arguments_of(pod));
        command
            .envs(self.0.cloud().berth_env())
            .env("BERTH_AWS_ENDPOINT_URL", self.0.cloud().endpoint())
            .env("BERTH_GCE_ENDPOINT", self.0.cloud().endpoint());
        command
    }

    pub(crate) async fn start_pod(&self) -> Berth {
        self.start_pod_as(|command| command).await
    }

    /// `image` may put another binary into the pod's command.
    pub(crate) async fn start_pod_as(&self, image: fn(Command) -> Command) -> Berth {
        let deployment = self.0.api.get(DEPLOYMENTS, "berth").await;
        let command = image(self.command(&deployment["spec"]["template"]));
        Berth::spawn(command, &self.0.plane, &self.kubeconfig().await).ready().await
    }

    pub(crate) async fn hook(&self, event: &str) -> Value {
        let hooks = self.helm(&["get", "hooks", "berth"]).await.unwrap();
        Rendered(serde_saphyr::from_multiple(&hooks).unwrap()).hook(event).clone()
    }

    /// Runs a hook's pod to its end.
    pub(crate) async fn run(&self, pod: &Value) -> Finished {
        let strictly = format!("{OWN_PODS}?dryRun=All&fieldValidation=Strict");
        let mut copy = pod.clone();
        copy["metadata"] = json!({"name": "copy", "labels": pod["metadata"]["labels"]});
        self.0.api.create(&strictly, copy).await;
        let mut command = self.command(pod);
        command.env("KUBECONFIG", self.kubeconfig().await);
        output_of(command).await
    }

    pub(crate) async fn assert_test_hook_passes(&self) {
        let output = self.run(&self.hook("test").await).await;
        assert_eq!(output.code, 0, "{output:#?}");
    }

    /// Plays kubelet for the pod that Helm waits for. If Helm refuses, this returns that pod's log.
    pub(crate) async fn uninstall(&self) -> Result<(), String> {
        const POD: &str = "berth-check-leaving";
        let api = &self.0.api;
        let kubelet = async {
            let pod = eventually_some("Helm has made the hook's pod", async || {
                Some(api.get(OWN_PODS, POD).await).filter(|pod| pod["status"]["phase"] == "Pending")
            })
            .await;
            let output = self.run(&pod).await;
            let phase = if output.code == 0 { "Succeeded" } else { "Failed" };
            api.set_status(OWN_PODS, POD, json!({"phase": phase})).await;
            output.stdout + &output.stderr
        };
        let (helm, log) = tokio::join!(self.helm(&["uninstall", "berth"]), kubelet);
        helm.map(drop).map_err(|message| log + &message)
    }

    /// Each right is `verb resource[/subresource]`, and for a lease also its name.
    pub(crate) async fn assert_denied(&self, rights: &[&str]) {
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
