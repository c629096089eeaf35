//! A pod that writes to a volume, and the controller that keeps it running.

use std::sync::Arc;
use std::time::Instant;

use berth_guest::{Outcome, Report};
use berth_tests::paths::PODS;
use berth_tests::{Api, Node, Volume, eventually_some};
use serde_json::{Value, json};

use crate::reports::Reports;

/// This many records show that a pod really writes.
const ENOUGH_RECORDS: usize = 5;

#[derive(Clone, Copy)]
pub enum Owner {
    StatefulSet,
    /// With the `Recreate` strategy. Its pods take a while to stop, as a database does, so a deleted
    /// one is still there when its replacement arrives.
    Deployment,
}

/// It has the name of its volume.
pub struct Workload {
    pub volume: Volume,
    api: Api,
    reports: Arc<Reports>,
}

#[derive(Clone, Debug)]
pub struct WritingPod {
    pub name: String,
    pub uid: String,
    /// How many records it found when it started.
    pub read_back: u64,
}

impl Workload {
    /// Its pod goes to `home` whenever that node takes pods.
    pub(crate) async fn create(
        api: &Api,
        reports: &Arc<Reports>,
        volume: Volume,
        owner: Owner,
        home: &Node,
    ) -> Self {
        let (name, template) = (&volume.name, pod_template(&volume.name, home));
        let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let collection = match owner {
            Owner::StatefulSet => "statefulsets",
            Owner::Deployment => {
                spec["strategy"] = json!({"type": "Recreate"});
                spec["template"]["spec"]["containers"][0]["lifecycle"] =
                    json!({"preStop": {"sleep": {"seconds": 10}}});
                "deployments"
            }
        };
        let path = format!("/apis/apps/v1/namespaces/default/{collection}");
        api.create(&path, json!({"metadata": {"name": name}, "spec": spec})).await;
        Self { volume, api: api.clone(), reports: reports.clone() }
    }

    /// Waits until a pod on that node has synced new records.
    pub async fn writes_on(&self, node: &Node) -> WritingPod {
        let uid = self.next_reports(node, "writes", |it| matches!(it, Outcome::Synced(_))).await;
        let read_back = self.reports().into_iter().find_map(|report| match report.outcome {
            Outcome::ReadBack(records) if report.pod == uid => Some(records),
            _ => None,
        });
        let read_back = read_back.expect("a writer reads before it writes");
        WritingPod { name: self.name_of_pod(&uid).await, uid, read_back }
    }

    /// Waits until a pod on that node fails to write, and returns its UID.
    pub async fn fails_on(&self, node: &Node) -> String {
        self.next_reports(node, "fails", |it| matches!(it, Outcome::Failed(_))).await
    }

    /// The highest number that the pod has acknowledged.
    pub fn last_record_of(&self, pod: &WritingPod) -> u64 {
        let records = self.reports.acknowledged(&self.volume.name).into_iter();
        records.filter(|it| it.pod == pod.uid).map(|it| it.number).max().unwrap_or_default()
    }

    pub fn first_write_of(&self, pod: &WritingPod) -> Instant {
        self.reports.first_write_of(&pod.uid).expect("the pod has written")
    }

    pub fn reports(&self) -> Vec<Report> {
        self.reports.about(&self.volume.name)
    }

    pub async fn name_of_pod(&self, uid: &str) -> String {
        let pods = self.api.list(PODS).await;
        let pod = pods.iter().find(|pod| pod["metadata"]["uid"] == uid);
        pod.and_then(|pod| pod["metadata"]["name"].as_str()).expect("the pod exists").into()
    }

    /// Waits for a run of such reports from one pod, and returns its UID.
    async fn next_reports(&self, node: &Node, what: &str, is_such: fn(&Outcome) -> bool) -> String {
        let earlier = self.reports().len();
        eventually_some(&format!("{} {what} on {}", self.volume.name, node.name), async || {
            let reports = self.reports();
            let latest = reports[earlier..].last_chunk::<ENOUGH_RECORDS>()?;
            let pod = &latest[0].pod;
            let fits = |it: &Report| it.pod == *pod && it.node == node.name && is_such(&it.outcome);
            latest.iter().all(fits).then(|| pod.clone())
        })
        .await
    }
}

fn pod_template(volume: &str, home: &Node) -> Value {
    let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let at_home = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [home.name]});
    let preference = json!({"weight": 100, "preference": {"matchExpressions": [at_home]}});
    json!({
        "metadata": {"labels": {"app": volume}},
        "spec": {
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}},
            "containers": [{
                "name": "writer",
                "image": "local.test/writer:1",
                "imagePullPolicy": "Never",
                "args": ["/data", volume, "$(NODE)", "$(POD_UID)"],
                "env": [field("NODE", "spec.nodeName"), field("POD_UID", "metadata.uid")],
                "securityContext": {"runAsUser": 0},
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": volume}}],
        },
    })
}
