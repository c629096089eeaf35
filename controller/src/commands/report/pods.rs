//! The flags, logs and metrics of Berth's pods, through the API server.

use std::time::Duration;

use serde_json::{Value, json};

use super::Archive;
use crate::cluster::api::{Api, Request, escape};
use crate::cluster::raw::{self, Selector, items, name_of, text};
use crate::commands::leases::Leader;

const MAX_PODS: usize = 10;
const MAX_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn collect(api: &Api, leader: Option<&Leader>, archive: &mut Archive) {
    let labels = Selector::Labels("app.kubernetes.io/name=berth");
    let listed = raw::list(api, "/api/v1/pods", labels, Some).await;
    let mut pods = listed.unwrap_or_else(|error| {
        archive.skipped.push(format!("Berth's pods: {error}"));
        Vec::new()
    });
    // A sidecar is in a pod with other labels.
    if let Some((namespace, name)) = leader.and_then(Leader::pod)
        && !pods.iter().any(|pod| name_of(pod) == name)
    {
        pods.splice(0..0, raw::find(api, &raw::pods_in(namespace), name).await.ok().flatten());
    }
    if pods.is_empty() {
        archive.skipped.push("flags, logs and metrics: no pod of Berth was found".into());
    }
    let port = leader.and_then(|it| it.record.installation.as_ref()?.http_port);
    for pod in pods.iter().take(MAX_PODS) {
        collect_pod(api, pod, port, archive).await;
    }
}

async fn collect_pod(api: &Api, pod: &Value, port: Option<u16>, archive: &mut Archive) {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), name_of(pod));
    let is_berth = |it: &&Value| it["name"] == "berth";
    let folder = format!("pods/{}/{}", escape(namespace), escape(name));
    // Another container's flags and log may hold anything.
    let Some(container) = items(&pod["spec"]["containers"]).find(is_berth) else {
        return archive.skipped.push(format!("{folder}: it has no container called berth"));
    };
    let state = items(&pod["status"]["containerStatuses"]).find(is_berth);
    let description = json!({
        "image": container["image"],
        "args": Vec::from_iter(items(&container["args"]).map(text).map(without_password)),
        "variables": Vec::from_iter(items(&container["env"]).map(|it| &it["name"])),
        "resources": container["resources"],
        "node": pod["spec"]["nodeName"],
        "status": state,
    });
    archive.add_json(&format!("{folder}/container.json"), anyhow::Ok(description));

    let path = format!("{}/{}", raw::pods_in(namespace), escape(name));
    let log = format!("{path}/log?container=berth&tailLines=20000&limitBytes={MAX_BYTES}");
    let has_restarted = state.is_some_and(|it| it["restartCount"].as_u64() > Some(0));
    let port = container["ports"][0]["containerPort"].as_u64().or(port.map(u64::from));
    for (file, path) in [
        ("log.txt", Some(log.clone())),
        ("previous-log.txt", has_restarted.then(|| format!("{log}&previous=true"))),
        ("metrics.txt", port.map(|port| format!("{path}:{port}/proxy/metrics"))),
    ] {
        let Some(path) = path else { continue };
        let reply = api.call_now(Request::get(path).reply_limit(MAX_BYTES), TIMEOUT).await;
        archive.add(&format!("{folder}/{file}"), reply);
    }
}

/// Berth refuses such a URL, but the flag is still in its pod.
fn without_password(argument: &str) -> String {
    match argument.split_once("://").and_then(|(head, rest)| Some((head, rest.rsplit_once('@')?.1)))
    {
        Some((head, host)) => format!("{head}://…@{host}"),
        None => argument.into(),
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn a_pod_gives_its_flags_logs_and_metrics_and_no_secret() {
        let berth = json!({
            "name": "berth",
            "args": ["run", "--gce-endpoint=https://me:hunter2@gateway"],
            "env": [{"name": "AZURE_CLIENT_SECRET", "value": "hunter2"}],
            "ports": [{"containerPort": 8080}],
        });
        let pod = json!({
            "metadata": {"namespace": "b", "name": "p", "annotations": {"applied": "hunter2"}},
            "spec": {"containers": [{"name": "other", "args": ["hunter2"]}, berth]},
        });
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [pod]}).to_string();
        let routes = Router::new()
            .route("/api/v1/pods", get(async move || list))
            .route("/api/v1/namespaces/b/pods/p/log", get(async || "a line"))
            .route(
                "/api/v1/namespaces/b/pods/{port}/proxy/metrics",
                get(async || "berth_leader 1"),
            );
        let mut archive = Archive::default();
        collect(&Api::served_by(routes).await, None, &mut archive).await;

        let text: String =
            archive.files.iter().map(|(_, it)| String::from_utf8_lossy(it)).collect();
        for expected in ["https://…@gateway", "AZURE_CLIENT_SECRET", "a line", "berth_leader 1"] {
            assert!(text.contains(expected), "{expected} is not in {text}");
        }
        assert!(
            !text.contains("hunter2") && archive.skipped.is_empty(),
            "{text} {:?}",
            archive.skipped
        );
    }
}
