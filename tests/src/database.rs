//! A StatefulSet among the real scheduler and controllers, so that a deleted pod is replaced as it
//! is in a cluster.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::paths::{NODE_LEASES, NODES, PODS};
use crate::{Node, Process, Scene, StockAttacher, Volume, eventually, eventually_some};

const CONTROLLERS: [&str; 5] = [
    "statefulset-controller",
    "persistentvolume-binder-controller",
    "node-lifecycle-controller",
    "taint-eviction-controller",
    "pod-garbage-collector-controller",
];

/// Three nodes, and the volume `data` for the pod [`Self::POD`].
pub struct Database {
    pub nodes: [Node; 3],
    pub volume: Volume,
    _programs: (Process, Process, Option<StockAttacher>),
    scene: Scene,
}

impl Database {
    pub const POD: &str = "db-0";

    /// Starts the stock programs that a Berth in this mode leaves in place.
    pub async fn beside(mode: &str, scene: Scene) -> Self {
        let attaching =
            (mode != "controller").then_some("persistentvolume-attach-detach-controller");
        let controllers: Vec<_> = CONTROLLERS.into_iter().chain(attaching).collect();
        let (manager, scheduler) =
            (scene.plane.controller_manager(&controllers), scene.plane.scheduler());
        let nodes = [scene.node("n1").await, scene.node("n2").await, scene.node("n3").await];
        for node in &nodes {
            scene.api.set_status(NODES, &node.name, json!({"allocatable": {"pods": "10"}})).await;
        }
        let attacher = (mode == "monitor").then(|| StockAttacher::for_cloud(&scene.api, &nodes));
        let volume = scene.volume("data").await;
        Self { nodes, volume, _programs: (manager, scheduler, attacher), scene }
    }

    /// Returns the pod's UID once it runs on the first node.
    pub async fn deploy(&self) -> Value {
        self.deploy_with(json!({})).await
    }

    /// `pod` holds further fields of the pod's spec.
    pub async fn deploy_with(&self, mut pod: Value) -> Value {
        pod["containers"] = json!([{"name": "main", "image": "none"}]);
        pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let labels = json!({"app": "db"});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        self.cordon_the_others(true).await;
        let set = json!({"metadata": {"name": "db"}, "spec": spec});
        self.api.create("/apis/apps/v1/namespaces/default/statefulsets", set).await;
        self.replaced(&Value::Null).await;
        self.cordon_the_others(false).await;
        self.pod_uid().await
    }

    pub async fn cordon_the_others(&self, is_cordoned: bool) {
        for node in &self.nodes[1..] {
            self.api
                .patch(NODES, &node.name, json!({"spec": {"unschedulable": is_cordoned}}))
                .await;
        }
    }

    pub async fn pod_uid(&self) -> Value {
        self.api.get(PODS, Self::POD).await["metadata"]["uid"].take()
    }

    /// Waits until another pod than `old` runs on a sound mount, and returns its node.
    pub async fn replaced(&self, old: &Value) -> &Node {
        eventually_some("a new pod runs on a sound mount", async || {
            let pod = self.api.get(PODS, Self::POD).await;
            let node = self.nodes.iter().find(|node| pod["spec"]["nodeName"] == *node.name)?;
            (pod["metadata"]["uid"] != *old
                && pod["status"]["phase"] == "Running"
                && self.is_mountable(node, &self.volume).await
                && !self.kubelets.has_dead_mount(node, &self.volume))
            .then_some(node)
        })
        .await
    }

    /// Returns just after the first node's next heartbeat. A fault then takes longest to notice.
    pub async fn next_heartbeat(&self) {
        let renewal = async || self.api.get(NODE_LEASES, "n1").await["spec"]["renewTime"].take();
        let last = renewal().await;
        eventually("the Lease is renewed", async || renewal().await != last).await;
    }

    /// Berth's taints on the first node, as `key:effect`.
    pub async fn taints(&self) -> Vec<String> {
        let node = self.api.get(NODES, "n1").await;
        let own = crate::api::items(&node["spec"]["taints"]).filter(|it| it["value"] == "berth");
        own.map(|it| [&it["key"], &it["effect"]].map(crate::api::text).join(":")).collect()
    }

    pub async fn is_left_clean(&self) {
        eventually("the first node has no taint or annotation of Berth's", async || {
            let annotations = self.api.get(NODES, "n1").await["metadata"]["annotations"].take();
            self.taints().await.is_empty() && !annotations.to_string().contains("berth/")
        })
        .await;
    }
}

impl Deref for Database {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}
