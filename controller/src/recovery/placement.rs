//! What a power-off would cost, and where the node's pods could go. It judges taints and affinity
//! to nodes, and neither free resources nor affinity between pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_state::recovery::Placement;
use berth_state::{Failure, Node, NodeName, PersistentVolume, PodRef, PvName};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Reader;
use crate::cluster::affinity;
use crate::cluster::api::Api;
use crate::cluster::raw::{self, Selector, items, name_of, text};
use crate::cluster::slim::Kind;
use crate::cluster::taints::Taint;

/// When a zone is cut off, all its nodes ask at once, and must not each list the cluster.
const LISTS_SERVE_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct SharedLists(Mutex<Option<(Instant, Listed)>>);

type Listed = Result<Arc<Lists>, Failure>;

struct Lists {
    nodes: Vec<Value>,
    pvs: BTreeMap<PvName, Value>,
}

impl SharedLists {
    async fn get(&self, api: &Api) -> Listed {
        let mut last = self.0.lock().await;
        if let Some((_, lists)) = last.as_ref().filter(|(at, _)| at.elapsed() < LISTS_SERVE_FOR) {
            return lists.clone();
        }
        let lists = tokio::try_join!(
            raw::list(api, Node::PATH, Selector::All, |it| Some(scheduling_part_of(&it))),
            raw::list(api, PersistentVolume::PATH, Selector::All, |it| affinity_of(&it)),
        );
        let lists =
            lists.map(|(nodes, pvs)| Arc::new(Lists { nodes, pvs: pvs.into_iter().collect() }));
        last.insert((Instant::now(), lists.map_err(Failure::from))).1.clone()
    }
}

impl Reader {
    pub(super) async fn placement(
        &self,
        name: &NodeName,
        pods: &[(PodRef, Vec<PvName>)],
    ) -> Result<Placement, Failure> {
        let (api, selector) = (&self.api, self.settings.power_off_node_selector.as_ref());
        let mut placement = Placement::default();
        let selected = raw::find_selected(api, Node::PATH, name.as_str(), selector).await?;
        let Some(node) = selected else { return Ok(placement) };
        placement.is_selected = true;

        let Lists { nodes, pvs } = &*self.lists.get(api).await?;
        let others: Vec<_> = nodes.iter().filter(|it| name_of(it) != name.as_str()).collect();
        let local = pvs.iter().find(|(_, pv)| is_local(pv, &node, &others));
        placement.local_volume = local.map(|(name, _)| name.clone());
        for (id, names) in pods {
            let Some(pod) = self.whole_pod(id, None).await? else { continue };
            let volumes: Vec<_> = names.iter().filter_map(|name| pvs.get(name)).collect();
            let takers = others.iter().filter(|other| can_take(other, &pod, &volumes));
            let takers = takers.map(|other| NodeName::new(name_of(other)));
            placement.other_nodes.insert(id.uid.clone(), takers.collect());
        }
        Ok(placement)
    }
}

fn scheduling_part_of(node: &Value) -> Value {
    let metadata = json!({"name": name_of(node), "labels": node["metadata"]["labels"]});
    json!({"metadata": metadata, "spec": node["spec"]})
}

/// `None` for a volume that every node can use.
fn affinity_of(pv: &Value) -> Option<(PvName, Value)> {
    let spec = &pv["spec"];
    let affinity = spec.get("nodeAffinity")?;
    let kept =
        json!({"nodeAffinity": affinity, "local": spec["local"], "hostPath": spec["hostPath"]});
    Some((PvName::new(name_of(pv)), json!({"spec": kept})))
}

/// A CSI driver's local volume is known only by an affinity for this one node. A cloud's disk may
/// have that too, in a zone with one node.
fn is_local(pv: &Value, node: &Value, others: &[&Value]) -> bool {
    let spec = &pv["spec"];
    let terms = items(&spec["nodeAffinity"]["required"]["nodeSelectorTerms"]);
    let mut requirements =
        terms.flat_map(|it| items(&it["matchExpressions"]).chain(items(&it["matchFields"])));
    let is_by_place = requirements
        .all(|it| ["/zone", "/region"].iter().any(|end| text(&it["key"]).ends_with(end)));
    let is_path = !spec["local"].is_null() || !spec["hostPath"].is_null();
    affinity::admits(pv, node)
        && (is_path || !is_by_place && !others.iter().any(|other| affinity::admits(pv, other)))
}

fn can_take(node: &Value, pod: &Value, volumes: &[&Value]) -> bool {
    node["spec"]["unschedulable"] != true
        && !items(&node["spec"]["taints"]).any(|taint| Taint::of(taint).keeps_away(pod))
        && affinity::pod_admits(pod, node)
        && volumes.iter().all(|pv| affinity::admits(pv, node))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONE: &str = "topology.kubernetes.io/zone";

    fn node(name: &str, zone: &str) -> Value {
        json!({"metadata": {"name": name, "labels": {ZONE: zone, "topology.example/node": name}}})
    }

    fn needing(key: &str, value: &str) -> Value {
        let terms =
            json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
        json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})
    }

    #[test]
    fn a_volume_for_one_node_is_local_and_a_disk_in_a_zone_of_one_node_is_not() {
        let local = |pv: &Value| is_local(pv, &node("n1", "a"), &[&node("n2", "b")]);
        assert!(local(&needing("topology.example/node", "n1")));
        assert!(!local(&needing("topology.example/node", "n2")));
        let mut zonal = needing(ZONE, "a");
        assert!(!local(&zonal));
        zonal["spec"]["local"] = json!({"path": "/mnt/data"});
        assert!(local(&zonal));
    }

    #[test]
    fn a_node_takes_a_pod_only_if_it_admits_the_pod_and_all_its_volumes() {
        let (pod, zonal) = (json!({"spec": {}}), needing(ZONE, "a"));
        let with_spec = |spec: Value| {
            let mut node = node("n2", "a");
            node["spec"] = spec;
            node
        };
        assert!(can_take(&node("n2", "a"), &pod, &[&zonal]));
        assert!(!can_take(&node("n2", "b"), &pod, &[&zonal]));
        assert!(!can_take(&with_spec(json!({"unschedulable": true})), &pod, &[]));
        let tainted = |effect| with_spec(json!({"taints": [{"key": "gpu", "effect": effect}]}));
        assert!(!can_take(&tainted("NoSchedule"), &pod, &[]));
        assert!(can_take(&tainted("PreferNoSchedule"), &pod, &[]));
        let picky = json!({"spec": {"nodeSelector": {ZONE: "b"}}});
        assert!(!can_take(&node("n2", "a"), &picky, &[]));
    }
}
