//! A wrong field number would read another field, or none. So a real API server sends the same
//! objects in both encodings, with a value of its own in every field that Berth reads.

use std::fmt::Debug;

use berth_state::recovery::{self, Lease, PodHealth};
use berth_state::{Attachment, Claim, CsiDriver, CsiNode, Node, PersistentVolume, Pod};
use berth_tests::paths::*;
use berth_tests::{Cluster, User};
use clap::Parser;
use serde_json::{Value, json};

use crate::cli::ClusterFlags;
use crate::cluster::api::{Api, REQUEST_TIMEOUT, Request};
use crate::cluster::config;
use crate::cluster::encoding::Encoded;
use crate::cluster::pager::{Pager, Selector};
use crate::cluster::slim::{Kind, parse};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    cluster: ClusterFlags,
}

async fn connect(cluster: &Cluster) -> Api {
    let path = cluster.plane.kubeconfig(User::Admin);
    let flags = Flags::parse_from(["berth", "--kubeconfig", path.to_str().unwrap()]).cluster;
    Api::new(config::load(&flags).await.unwrap(), &flags).unwrap()
}

async fn assert_alike<K: Kind<Key: Debug + PartialEq> + Debug + PartialEq>(
    api: &Api,
    count: usize,
) {
    let pager = || Pager::new(api, K::PATH, Selector::All);
    let (json, protobuf) = (pager().next().await, pager().prefer_protobuf().next().await);
    let (json, protobuf) = (json.unwrap().items, protobuf.unwrap().items);
    assert_eq!((json.len(), protobuf.len()), (count, count), "{}", K::NAME);
    for (json, protobuf) in json.iter().zip(&protobuf) {
        assert!(matches!((json, protobuf), (Encoded::Json(_), Encoded::Protobuf(_))));
        let [json, protobuf] = [json, protobuf].map(|it| parse::<K>(it).unwrap());
        assert!(json.content.is_ok(), "{:?}", json.content);
        assert_eq!((protobuf.key, protobuf.revision), (json.key, json.revision));
        assert_eq!(protobuf.content, json.content);
    }
}

fn sources() -> Vec<Value> {
    let disk = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    vec![
        json!({"awsElasticBlockStore": {"volumeID": "vol-1", "fsType": "xfs", "partition": 2, "readOnly": true}}),
        json!({"gcePersistentDisk": {"pdName": "pd", "fsType": "xfs", "partition": 2, "readOnly": true}}),
        json!({"azureDisk": {"diskName": "d", "diskURI": disk, "cachingMode": "None", "fsType": "xfs", "readOnly": true, "kind": "Managed"}}),
        json!({"azureDisk": {"diskName": "d", "diskURI": "https://blob", "kind": "Shared"}}),
        json!({"azureFile": {"secretName": "secret", "shareName": "share", "readOnly": true}}),
        json!({"cinder": {"volumeID": "c", "fsType": "xfs", "readOnly": true}}),
        json!({"portworxVolume": {"volumeID": "p", "fsType": "xfs", "readOnly": true}}),
        json!({"vsphereVolume": {"volumePath": "[store] v.vmdk", "fsType": "xfs", "storagePolicyName": "gold"}}),
        json!({"iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2026-01.example:a", "lun": 3}}),
        json!({"fc": {"targetWWNs": ["1", "2"], "lun": 4}}),
        json!({"fc": {"wwids": ["5", "6"]}}),
        json!({"flexVolume": {"driver": "vendor/driver"}}),
        json!({"nfs": {"server": "192.0.2.1", "path": "/"}}),
    ]
}

/// Returns how many PersistentVolumes it made.
async fn add_volumes(cluster: &Cluster) -> usize {
    let secret = json!({"name": "login", "namespace": "vault"});
    let csi = json!({"driver": "d", "volumeHandle": "h", "readOnly": true, "fsType": "xfs", "volumeAttributes": {"a": "b"}, "controllerPublishSecretRef": secret});
    let file = json!({"secretName": "secret", "shareName": "share", "secretNamespace": "vault"});
    let mut specs = sources();
    specs.extend([json!({"csi": csi}), json!({"azureFile": file})]);
    for (index, mut spec) in specs.iter().cloned().enumerate() {
        spec["accessModes"] = json!(["ReadWriteOnce", "ReadOnlyMany"]);
        spec["volumeMode"] = "Block".into();
        spec["mountOptions"] = json!(["noatime"]);
        let annotations = json!({"berth/paused": "true", "berth/force-detach": "n1", "kubernetes.io/azure-file-resource-group": "g"});
        let labels = json!({"topology.kubernetes.io/zone": "a-b-c"});
        let metadata = json!({"annotations": annotations, "labels": labels, "finalizers": ["external-attacher/d"]});
        let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u", "controller": true}]);
        let pv = json!({"metadata": metadata, "spec": spec});
        cluster.add_owned_volume(&format!("pv-{index}"), pv, owners).await;
    }
    cluster.api.delete(PVS, "pv-0").await;
    cluster.add_csi_volume("plain", "d", "plain").await;
    specs.len() + 1
}

async fn add_pods(cluster: &Cluster) {
    let api = &cluster.api;
    let class = json!({"metadata": {"name": "low"}, "value": -7});
    api.create("/apis/scheduling.k8s.io/v1/priorityclasses", class).await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}});
    let mut volumes = sources();
    volumes.push(json!({"persistentVolumeClaim": {"claimName": "data"}}));
    volumes.push(json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}));
    volumes.iter_mut().zip(0..).for_each(|(it, index)| it["name"] = format!("v{index}").into());
    let container = |name| json!([{"name": name, "image": "none"}]);
    let spec = json!({"nodeName": "n1", "priorityClassName": "low", "volumes": volumes, "containers": container("main"), "initContainers": container("first")});
    let state = |name, state: &str, restarts| json!([{"name": name, "state": {state: {}}, "ready": true, "restartCount": restarts}]);
    let statuses = [
        json!({"containerStatuses": state("main", "running", 2), "initContainerStatuses": state("first", "terminated", 5)}),
        json!({"containerStatuses": state("main", "waiting", 0), "initContainerStatuses": state("first", "terminated", 0)}),
        json!({"ephemeralContainerStatuses": state("debug", "running", 0)}),
    ];
    for (index, mut status) in statuses.into_iter().enumerate() {
        let name = format!("pod-{index}");
        api.create(PODS, json!({"metadata": {"name": name, "finalizers": ["a/b"]}, "spec": spec}))
            .await;
        status["phase"] = "Running".into();
        api.set_status(PODS, &name, status).await;
        if index > 0 {
            api.delete(PODS, &name).await;
        }
    }
}

async fn add_nodes(cluster: &Cluster) {
    let api = &cluster.api;
    cluster.add_node("n1", "cloud://machine").await;
    let taint = |value, effect| json!({"key": "node.kubernetes.io/out-of-service", "value": value, "effect": effect});
    let annotations = json!({"berth/power-off": "true", "berth/fenced-by": "ns/berth"});
    let metadata =
        json!({"annotations": annotations, "labels": {"node-role.kubernetes.io/master": ""}});
    let spec = json!({"taints": [taint("berth", "NoExecute"), taint("berth", "NoSchedule")]});
    api.patch(NODES, "n1", json!({"metadata": metadata, "spec": spec})).await;
    let attached = json!([{"name": "listed", "devicePath": "/dev/a"}]);
    let status = json!({"nodeInfo": {"bootID": "boot"}, "volumesInUse": ["used"], "volumesAttached": attached});
    api.set_status(NODES, "n1", status).await;
    api.create(NODES, json!({"metadata": {"name": "plain"}})).await;
    cluster.add_csi_node("n1", "d", "id").await;
    api.create(CSI_NODES, json!({"metadata": {"name": "plain"}})).await;
    let spec = json!({"leaseDurationSeconds": 17, "renewTime": "2026-01-02T03:04:05.678901Z"});
    api.create(NODE_LEASES, json!({"metadata": {"name": "n1"}, "spec": spec})).await;
}

async fn add_attachments(cluster: &Cluster) {
    let api = &cluster.api;
    api.create(CSI_DRIVERS, json!({"metadata": {"name": "d"}, "spec": {"attachRequired": false}}))
        .await;
    let inline =
        json!({"accessModes": ["ReadOnlyMany"], "csi": {"driver": "d", "volumeHandle": "h"}});
    let sources = [json!({"persistentVolumeName": "pv"}), json!({"inlineVolumeSpec": inline})];
    for (name, source) in ["a", "b"].into_iter().zip(sources) {
        let record = r#"{"handle":"h","machine":"m","nodeId":"id"}"#;
        let annotations =
            json!({"csi.alpha.kubernetes.io/node-id": "id", "berth/attachment": record});
        let metadata = json!({"name": name, "annotations": annotations, "finalizers": ["external-attacher/d"]});
        let spec = json!({"attacher": "d", "nodeName": "n1", "source": source});
        api.create(ATTACHMENTS, json!({"metadata": metadata, "spec": spec})).await;
    }
    let full = json!({"message": "full", "time": "2026-01-02T03:04:05Z", "errorCode": 8});
    let status = json!({"attached": true, "attachmentMetadata": {"LUN": "3"}, "attachError": full, "detachError": {"message": "busy"}});
    api.set_status(ATTACHMENTS, "a", status).await;
    api.delete(ATTACHMENTS, "a").await;
}

#[tokio::test]
async fn every_kind_and_every_refusal_reads_the_same_from_protobuf_as_from_json() {
    let cluster = Cluster::start().await;
    let (api, volumes) = (connect(&cluster).await, add_volumes(&cluster).await);
    add_pods(&cluster).await;
    add_nodes(&cluster).await;
    add_attachments(&cluster).await;

    assert_alike::<PersistentVolume>(&api, volumes).await;
    assert_alike::<Claim>(&api, volumes).await;
    assert_alike::<(PodHealth, Pod)>(&api, 3).await;
    assert_alike::<(recovery::Node, Node)>(&api, 2).await;
    assert_alike::<CsiNode>(&api, 2).await;
    assert_alike::<Lease>(&api, 1).await;
    assert_alike::<CsiDriver>(&api, 1).await;
    assert_alike::<Attachment>(&api, 2).await;

    let missing = || Request::get(format!("{NODES}/missing"));
    let refusal = async |request| api.call_now(request, REQUEST_TIMEOUT).await.unwrap_err();
    let in_protobuf = refusal(missing().prefer_protobuf()).await;
    assert!(in_protobuf.is_not_found() && in_protobuf == refusal(missing()).await);
}
