//! The real kube-controller-manager and Berth get the same cluster and the same changes, and must
//! arrive at the same VolumeAttachments and `volumesAttached`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use berth_sim::Cloud;
use berth_tests::paths::*;
use berth_tests::{Cluster, Scene, StockAttacher};
use serde_json::{Value, json};

use crate::STOCK_CONTROLLER;

const SEED: u64 = 1;
const RANDOM_STEPS: usize = 30;
const NODES_USED: [&str; 3] = ["n1", "n2", "unmanaged"];
/// The stock controller shows no sign of being done, and polls every half second.
const QUIET: Duration = Duration::from_millis(1500);
const BOUND: Duration = Duration::from_secs(60);

/// One kind of volume: its PersistentVolume, if any, and how a pod names it.
struct Kind {
    name: String,
    pv: Option<Value>,
    source: Value,
}

fn kinds(ec2: &dyn Cloud) -> Vec<Kind> {
    let csi = |driver: &str, handle: &str| json!({"spec": {"csi": {"driver": driver, "volumeHandle": handle}}});
    let with_modes = |mut pv: Value, mode: &str| {
        pv["spec"]["accessModes"] = json!([mode]);
        pv
    };
    let zoned = |zones: &str, disk: &str| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zones}}, "spec": {"gcePersistentDisk": {"pdName": disk}}});
    let in_tree = |tag: &str| {
        let uri =
            format!("/subscriptions/s/resourceGroups/G/providers/Microsoft.Compute/disks/{tag}");
        [
            (
                "ebs",
                json!({"awsElasticBlockStore": {"volumeID": format!("aws://us-east-1a/{}", ec2.add_disk().handle), "fsType": "xfs", "partition": 1}}),
            ),
            (
                "azure",
                json!({"azureDisk": {"diskName": tag, "diskURI": uri, "kind": "Managed", "cachingMode": "None"}}),
            ),
            ("gce", json!({"gcePersistentDisk": {"pdName": tag, "readOnly": true}})),
            ("cinder", json!({"cinder": {"volumeID": tag, "readOnly": true}})),
            (
                "vsphere",
                json!({"vsphereVolume": {"volumePath": format!("[store] {tag}.vmdk"), "fsType": "xfs"}}),
            ),
            ("portworx", json!({"portworxVolume": {"volumeID": tag}})),
            (
                "iscsi",
                json!({"iscsi": {"targetPortal": "192.0.2.1:3260", "iqn": format!("iqn.2026-01.example:{tag}"), "lun": 2}}),
            ),
            ("fc", json!({"fc": {"targetWWNs": [tag, "b"], "lun": 1}})),
            ("fc-wwid", json!({"fc": {"wwids": [tag, "b"]}})),
            (
                "file",
                json!({"azureFile": {"secretName": "azure-storage-account-acct-secret", "shareName": tag}}),
            ),
            ("nfs", json!({"nfs": {"server": "192.0.2.1", "path": "/"}})),
        ]
    };
    let pvs = [
        ("served", csi(ec2.driver(), &ec2.add_disk().handle)),
        (
            "served-many",
            json!({"spec": {"accessModes": ["ReadWriteMany"], "volumeMode": "Block", "csi": {"driver": ec2.driver(), "volumeHandle": ec2.add_shared_disk().handle}}}),
        ),
        ("other", csi("declared.example", "a/b")),
        ("undeclared", csi("undeclared.example", "h")),
        ("no-attach", csi("no-attach.example", "h")),
        ("twin-1", csi("declared.example", "twin")),
        ("twin-2", csi("declared.example", "twin")),
        ("write-many", with_modes(csi("declared.example", "rwx"), "ReadWriteMany")),
        ("read-many", with_modes(csi("declared.example", "rox"), "ReadOnlyMany")),
        ("zonal", zoned("us-east1-b", "zonal")),
        ("regional", zoned("us-east1-b__us-east1-c", "regional")),
    ];
    let pvs = pvs
        .map(|(name, pv)| (name.to_owned(), pv))
        .into_iter()
        .chain(in_tree("pv").map(|(name, spec)| (format!("pv-{name}"), json!({"spec": spec}))));
    let inline = in_tree("inline")
        .into_iter()
        .chain([("csi", json!({"csi": {"driver": "declared.example"}}))]);
    pvs.map(|(name, pv)| Kind {
        source: json!({"persistentVolumeClaim": {"claimName": name}}),
        name,
        pv: Some(pv),
    })
    .chain(inline.map(|(name, source)| Kind { name: format!("inline-{name}"), pv: None, source }))
    .collect()
}

#[derive(Debug, PartialEq)]
struct Outcome {
    attachments: BTreeMap<String, Value>,
    listed: Vec<BTreeSet<String>>,
}

async fn outcome(cluster: &Cluster) -> Outcome {
    let mut attachments = BTreeMap::new();
    for mut it in cluster.api.list(ATTACHMENTS).await {
        // Of two PersistentVolumes with one handle, either may be named.
        if let Some(name) =
            it["spec"]["source"].get_mut("persistentVolumeName").filter(|name| **name == "twin-2")
        {
            *name = "twin-1".into();
        }
        let state = json!([
            it["spec"],
            it["status"]["attached"],
            it["metadata"]["deletionTimestamp"].is_string()
        ]);
        attachments.insert(it["metadata"]["name"].to_string(), state);
    }
    Outcome {
        attachments,
        listed: futures::future::join_all(NODES_USED.map(|node| cluster.listed(node))).await,
    }
}

struct Both<'a>([&'a Cluster; 2]);

impl Both<'_> {
    async fn apply(&self, change: impl AsyncFn(&Cluster)) {
        for cluster in self.0 {
            change(cluster).await;
        }
    }

    async fn agree(&self, step: &str) -> Outcome {
        let (started, mut quiet_since, mut last) = (Instant::now(), Instant::now(), None);
        loop {
            let (stock, berth) = (outcome(self.0[0]).await, outcome(self.0[1]).await);
            if stock != berth || last.as_ref() != Some(&stock) {
                quiet_since = Instant::now();
            } else if quiet_since.elapsed() >= QUIET {
                return stock;
            }
            if started.elapsed() > BOUND {
                let only = |a: &Outcome, b: &Outcome| {
                    json!(
                        a.attachments
                            .iter()
                            .filter(|(name, it)| b.attachments.get(*name) != Some(it))
                            .collect::<Vec<_>>()
                    )
                };
                assert_eq!(
                    (only(&stock, &berth).to_string(), &stock.listed),
                    (only(&berth, &stock).to_string(), &berth.listed),
                    "stock and Berth after: {step}"
                );
            }
            last = Some(stock);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Kubelet's report: everything that is listed, or nothing.
    async fn set_in_use(&self, node: &str, in_use: bool) {
        let volumes = if in_use { self.0[0].listed(node).await } else { BTreeSet::new() };
        self.apply(async |cluster| {
            drop(cluster.api.set_status(NODES, node, json!({"volumesInUse": volumes})).await)
        })
        .await;
    }
}

#[tokio::test]
async fn berth_and_the_stock_controller_agree_after_every_step() {
    let (stock, scene) = (Cluster::start().await, Scene::aws().await);
    let (both, ec2) = (Both([&stock, &scene]), scene.cloud().as_ref());
    let kinds = kinds(ec2);
    for node in NODES_USED {
        let machine = ec2.add_machine(node, 16);
        both.apply(async |cluster| {
            cluster.add_node(node, &machine.provider_id).await;
            cluster.add_csi_node(node, ec2.driver(), &machine.node_id).await;
            // As kubelet writes it. The stock controller still asks it about Portworx.
            let migrated = "storage.alpha.kubernetes.io/migrated-plugins";
            cluster
                .annotate(CSI_NODES, node, migrated, Some("kubernetes.io/portworx-volume"))
                .await;
        })
        .await;
    }
    both.apply(async |cluster| {
        cluster.annotate(NODES, "unmanaged", "volumes.kubernetes.io/controller-managed-attach-detach", None).await;
        for (driver, attach) in [("declared.example", true), ("no-attach.example", false), ("file.csi.azure.com", false)] {
            cluster.api.create(CSI_DRIVERS, json!({"metadata": {"name": driver}, "spec": {"attachRequired": attach}})).await;
        }
        for kind in &kinds {
            if let Some(pv) = &kind.pv {
                cluster.add_volume(&kind.name, pv.clone()).await;
            }
            cluster.add_pod_with(&format!("{}-a", kind.name), "n1", kind.source.clone()).await;
        }
        let template = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        for (name, owned) in [("owner", true), ("stranger", false)] {
            let pod = cluster.add_pod_with(name, "n2", json!({"ephemeral": {"volumeClaimTemplate": template}})).await;
            let owners = owned.then(|| json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"], "controller": true}]));
            cluster.add_owned_volume(&format!("{name}-data"), json!({"spec": {"csi": {"driver": "declared.example", "volumeHandle": name}}}), json!(owners)).await;
        }
    })
    .await;
    let _attachers = [
        StockAttacher::for_drivers(&stock.api, |_| true),
        StockAttacher::for_drivers(&scene.api, |driver| driver != "ebs.csi.aws.com"),
    ];
    let _controllers =
        (stock.plane.controller_manager(&[STOCK_CONTROLLER]), scene.berth(&[]).await);

    let first = both.agree("every kind on n1").await;
    assert_eq!(
        (first.attachments.len(), first.listed[0].len(), first.listed[1].len()),
        (22, 27, 1)
    );

    // With two managed nodes, a volume never has two waiting nodes to choose between.
    let mut pods: BTreeSet<_> = kinds.iter().map(|kind| format!("{}-a", kind.name)).collect();
    for kind in &kinds {
        both.apply(async |cluster| {
            drop(cluster.add_pod_with(&format!("{}-b", kind.name), "n2", kind.source.clone()).await)
        })
        .await;
        pods.insert(format!("{}-b", kind.name));
    }
    both.agree("every kind wanted on n2 as well").await;

    let mut random = fastrand::Rng::with_seed(SEED);
    for _ in 0..RANDOM_STEPS {
        let node = NODES_USED[random.usize(..2)];
        let step = match random.u32(..10) {
            0 | 1 => {
                let in_use = random.bool();
                both.set_in_use(node, in_use).await;
                format!("volumesInUse of {node}: {in_use}")
            }
            2 => {
                let taints = random.bool().then(|| json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}]));
                both.apply(async |cluster| {
                    drop(cluster.api.patch(NODES, node, json!({"spec": {"taints": taints}})).await)
                })
                .await;
                format!("taints of {node}: {taints:?}")
            }
            _ => {
                let mut changes = Vec::new();
                // Only one of the two PVs with the same handle: two changes to one volume in a step could race.
                for kind in
                    random.choose_multiple(kinds.iter().filter(|kind| kind.name != "twin-2"), 6)
                {
                    let pod = format!("{}-{}", kind.name, if random.bool() { "a" } else { "b" });
                    let target = NODES_USED[random.usize(..3)];
                    if pods.insert(pod.clone()) {
                        both.apply(async |cluster| {
                            drop(cluster.add_pod_with(&pod, target, kind.source.clone()).await)
                        })
                        .await;
                    } else if random.u32(..4) == 0 {
                        both.apply(async |cluster| {
                            drop(
                                cluster
                                    .api
                                    .set_status(PODS, &pod, json!({"phase": "Succeeded"}))
                                    .await,
                            )
                        })
                        .await;
                    } else {
                        both.apply(async |cluster| cluster.delete_pod(&pod).await).await;
                        pods.remove(&pod);
                    }
                    changes.push(pod);
                }
                format!("pods {changes:?}")
            }
        };
        both.agree(&step).await;
    }

    both.apply(async |cluster| cluster.api.delete(PODS, "").await).await;
    both.set_in_use("n1", false).await;
    both.set_in_use("n2", false).await;
    let last = both.agree("no pods").await;
    assert_eq!(last, Outcome { attachments: BTreeMap::new(), listed: vec![BTreeSet::new(); 3] });
}
