//! Makes and reads API objects. No scheduler or binder runs, so it does their part too.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{items, text};
use crate::paths::*;
use crate::{Api, ControlPlane, eventually_some};

pub struct Cluster {
    pub api: Api,
    pub plane: ControlPlane,
}

pub fn attachment_name(handle: &str, driver: &str, node: &str) -> String {
    format!("csi-{}", hex::encode(Sha256::digest(format!("{handle}{driver}{node}"))))
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_for_kubelets(&[]).await
    }

    /// With an etcd that lets the API server answer a consistent list from its cache.
    pub async fn start_on_recent_etcd() -> Self {
        let (plane, api) = ControlPlane::start(&[], "recent-etcd").await;
        Self { api, plane }
    }

    /// For real kubelets on nodes of these names.
    pub async fn start_for_kubelets(nodes: &[&str]) -> Self {
        let (plane, api) = ControlPlane::start(nodes, "etcd").await;
        Self { api, plane }
    }

    /// A Ready node that leaves attaching to a controller.
    pub async fn add_node(&self, name: &str, provider_id: &str) {
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"providerID": provider_id}, "status": status});
        self.api.create(NODES, node).await;
    }

    pub async fn add_csi_node(&self, name: &str, driver: &str, node_id: &str) {
        let spec = json!({"drivers": [{"name": driver, "nodeID": node_id}]});
        self.api.create(CSI_NODES, json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    pub async fn set_ready(&self, node: &str, ready: bool) {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "Unknown" }});
        self.api.set_status(NODES, node, json!({"conditions": [condition]})).await;
    }

    /// A PersistentVolume and a claim of the same name, bound to each other. `pv` holds the source
    /// and whatever else differs from a ReadWriteOnce volume.
    pub async fn add_volume(&self, name: &str, pv: Value) {
        self.add_owned_volume(name, pv, Value::Null).await;
    }

    pub async fn add_owned_volume(&self, name: &str, mut pv: Value, owners: Value) {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name});
        let claim = self
            .api
            .create(
                CLAIMS,
                json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": spec}),
            )
            .await;
        pv["metadata"]["name"] = name.into();
        pv["spec"]["capacity"] = json!({"storage": "1Gi"});
        pv["spec"]["claimRef"] =
            json!({"namespace": "default", "name": name, "uid": claim["metadata"]["uid"]});
        if pv["spec"]["accessModes"].is_null() {
            pv["spec"]["accessModes"] = json!(["ReadWriteOnce"]);
        }
        self.api.create(PVS, pv).await;
        self.api.set_status(CLAIMS, name, json!({"phase": "Bound"})).await;
    }

    pub async fn add_csi_volume(&self, name: &str, driver: &str, handle: &str) {
        self.add_volume(name, json!({"spec": {"csi": {"driver": driver, "volumeHandle": handle}}}))
            .await;
    }

    pub async fn add_pod(&self, name: &str, node: &str, claim: &str) -> Value {
        self.add_pod_with(name, node, json!({"persistentVolumeClaim": {"claimName": claim}})).await
    }

    /// A pod with one volume, called `data`.
    pub async fn add_pod_with(&self, name: &str, node: &str, mut volume: Value) -> Value {
        volume["name"] = "data".into();
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}], "volumes": [volume]});
        self.api.create(PODS, json!({"metadata": {"name": name}, "spec": spec})).await
    }

    pub async fn delete_pod(&self, name: &str) {
        self.api.delete(PODS, name).await;
    }

    pub async fn annotate(&self, collection: &str, name: &str, key: &str, value: Option<&str>) {
        self.api.patch(collection, name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    /// The names in a Node's `volumesAttached`.
    pub async fn listed(&self, node: &str) -> BTreeSet<String> {
        let node = self.api.get(NODES, node).await;
        items(&node["status"]["volumesAttached"])
            .map(|volume| text(&volume["name"]).to_owned())
            .collect()
    }

    pub async fn events(&self, about: &str, reason: &str) -> Vec<Value> {
        self.api
            .list(&format!(
                "{EVENTS}?fieldSelector=involvedObject.name%3D{about},reason%3D{reason}"
            ))
            .await
    }

    /// Waits for an event whose message holds `words`.
    pub async fn event(&self, about: &str, reason: &str, words: &str) -> Value {
        eventually_some(&format!("{about} has an event {reason} that says {words:?}"), async || {
            self.events(about, reason)
                .await
                .into_iter()
                .find(|event| text(&event["message"]).contains(words))
        })
        .await
    }

    pub async fn lease_holder(&self, name: &str) -> String {
        text(&self.api.get(LEASES, name).await["spec"]["holderIdentity"]).to_owned()
    }
}
