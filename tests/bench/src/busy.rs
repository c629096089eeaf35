//! Fills a cluster with nodes that are full of pods and attached volumes, as the stock programs
//! leave them.
//!
//! Making 150,000 pods through the API server would take half an hour. So it makes one node's
//! objects, and those of the others are copies in etcd, with other names of the same lengths.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_tests::{Cluster, Node, Volume, eventually, paths};
use serde_json::{Value, json};

use crate::fleet::{self, Fleet};
use crate::manifests;
use crate::size::{PODS_PER_NODE, VOLUMES_PER_NODE};

/// What Berth lists, and so what the limit reads.
pub(crate) const COLLECTIONS: [&str; 7] = [
    "/api/v1/pods",
    "/api/v1/persistentvolumeclaims",
    paths::PVS,
    paths::NODES,
    paths::CSI_NODES,
    paths::CSI_DRIVERS,
    paths::ATTACHMENTS,
];
/// A shorter one, such as a LUN, is the same on every node.
const SHORTEST_NAME: usize = 8;

struct BusyNode<'a> {
    node: &'a Node,
    /// With their devices.
    volumes: Vec<(Volume, String)>,
}

/// One node's objects as etcd holds them.
struct Original {
    /// The node's [`BusyNode::names`], and then every UID.
    names: AhoCorasick,
    entries: Vec<[Vec<u8>; 2]>,
}

pub(crate) async fn fill(cluster: &mut Cluster, fleet: &Fleet) {
    let etcd = Etcd::of(cluster);
    let (mut originals, mut copies) = (HashMap::new(), Vec::new());
    for node in fleet.nodes.iter().map(BusyNode::in_cloud) {
        let names = node.names();
        let lengths: Vec<_> = names.iter().map(String::len).collect();
        match originals.entry(lengths.clone()) {
            Entry::Occupied(_) => copies.push((lengths, names)),
            Entry::Vacant(place) => drop(place.insert(node.create(cluster, &etcd).await)),
        }
    }
    fleet.add_volumes(&cluster.api).await;
    // It would otherwise keep every copy a second time, as a recent change.
    cluster.plane.kill_api_server();
    fleet::for_each(&copies, |(lengths, names)| etcd.put(originals[lengths].copy(names))).await;
    cluster.api = cluster.plane.start_api_server().await;
    for collection in COLLECTIONS {
        let from_its_cache = format!("{collection}?resourceVersion=0&labelSelector=none");
        eventually("the API server has filled its cache", async || {
            cluster.api.discard_list(&from_its_cache).await.is_ok()
        })
        .await;
    }
    until_quiet(cluster).await;
}

pub(crate) async fn until_quiet(cluster: &Cluster) {
    let used = || cluster.plane.api_server().processor_time().expect("it runs");
    eventually("the API server is quiet", async || {
        let before = used();
        tokio::time::sleep(Duration::from_secs(2)).await;
        used() - before < Duration::from_millis(200)
    })
    .await;
}

impl<'a> BusyNode<'a> {
    fn in_cloud(node: &'a Node) -> Self {
        let attached = |index| {
            let volume = fleet::new_volume(&node.cloud, format!("data-{}-{index}", node.name));
            let device = node.cloud.attach_by_hand(&node.machine, &volume.disk, None);
            (volume, device.expect("it has room"))
        };
        Self { node, volumes: (0..VOLUMES_PER_NODE).map(attached).collect() }
    }

    /// All that differs from one node's objects to another's.
    fn names(&self) -> Vec<String> {
        let Node { name, machine, .. } = self.node;
        let of_volumes = self.volumes.iter().flat_map(|(volume, device)| {
            [volume.handle.clone(), volume.attachment_name(self.node), device.clone()]
        });
        let of_node = [name, &machine.node_id, &machine.provider_id].map(String::clone);
        of_node.into_iter().chain(of_volumes).filter(|it| it.len() >= SHORTEST_NAME).collect()
    }

    async fn create(&self, cluster: &Cluster, etcd: &Etcd) -> Original {
        let (api, node) = (&cluster.api, self.node);
        let volumes: Vec<_> = self.volumes.iter().map(|(volume, _)| volume.clone()).collect();
        fleet::add_node(cluster, node, &volumes).await;
        for (volume, device) in &self.volumes {
            fleet::add_volume(api, volume, true).await;
            let status =
                json!({"attached": true, "attachmentMetadata": {node.cloud.device_key(): device}});
            api.create(paths::ATTACHMENTS, manifests::attachment(node, volume)).await;
            api.set_status(paths::ATTACHMENTS, &volume.attachment_name(node), status).await;
        }
        for index in 0..PODS_PER_NODE {
            let (name, volume) = (pod_name(node, index), volumes.get(index));
            api.create(paths::PODS, manifests::pod(&name, node, volume)).await;
            api.set_status(paths::PODS, &name, manifests::running(&name)).await;
        }

        let mentions_node = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(&node.name);
        let mut entries = etcd.all().await;
        entries.retain(|[_, value]| mentions_node(value));
        let mut uids = BTreeSet::new();
        for collection in COLLECTIONS {
            let own = api
                .list(collection)
                .await
                .into_iter()
                .filter(|it| it.to_string().contains(&node.name));
            uids.extend(own.filter_map(|it| Some(it["metadata"]["uid"].as_str()?.to_owned())));
        }
        assert_eq!(entries.len(), uids.len(), "each object has one entry in etcd");
        let names = self.names().into_iter().chain(uids);
        let names = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(names);
        Original { names: names.expect("the names are few"), entries }
    }
}

pub(crate) fn pod_name(node: &Node, index: usize) -> String {
    format!("pod-{}-{index}", node.name)
}

impl Original {
    fn copy(&self, names: &[String]) -> Vec<[Vec<u8>; 2]> {
        let uids = std::iter::repeat_with(|| {
            format!(
                "00000000-0000-4000-{:04x}-{:012x}",
                fastrand::u16(..),
                fastrand::u64(..1 << 48)
            )
        });
        let names: Vec<_> =
            names.iter().cloned().chain(uids).take(self.names.patterns_len()).collect();
        let renamed = |bytes: &Vec<u8>| self.names.replace_all_bytes(bytes, &names);
        self.entries.iter().map(|entry| entry.each_ref().map(renamed)).collect()
    }
}

/// Through its JSON gateway.
struct Etcd {
    client: reqwest::Client,
    url: String,
}

impl Etcd {
    fn of(cluster: &Cluster) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
        Self {
            client: client.expect("a client can be built"),
            url: cluster.plane.etcd_url().into(),
        }
    }

    async fn call(&self, method: &str, request: Value) -> Value {
        let request =
            self.client.post(format!("{}/v3/kv/{method}", self.url)).body(request.to_string());
        let reply = request.send().await.and_then(reqwest::Response::error_for_status);
        let body = reply.expect("etcd takes the request").bytes().await.expect("etcd answers");
        serde_json::from_slice(&body).expect("the answer is JSON")
    }

    async fn all(&self) -> Vec<[Vec<u8>; 2]> {
        let [from, to] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let reply = self.call("range", json!({"key": from, "range_end": to})).await;
        let decoded = |text: &Value| {
            BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).expect("it is Base64")
        };
        let entries = reply["kvs"].as_array().into_iter().flatten();
        entries.map(|entry| [&entry["key"], &entry["value"]].map(decoded)).collect()
    }

    async fn put(&self, entries: Vec<[Vec<u8>; 2]>) {
        let encoded =
            entries.into_iter().map(|entry| entry.map(|bytes| BASE64_STANDARD.encode(bytes)));
        let puts = encoded.map(|[key, value]| json!({"requestPut": {"key": key, "value": value}}));
        self.call("txn", json!({"success": puts.collect::<Value>()})).await;
    }
}
