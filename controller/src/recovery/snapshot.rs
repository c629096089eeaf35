//! The live read of a node, its Lease and its pods that every act of recovery rests on.

use anyhow::bail;
use berth_state::recovery::{Lease, Node, Owner, Pod, Settings, Snapshot};
use berth_state::{Failure, LabelSelector, NodeName, PodRef, Uid};
use futures::future::{OptionFuture, try_join_all};
use http::StatusCode;
use serde_json::Value;

use super::Reader;
use crate::cluster::api::{Api, Error, Request};
use crate::cluster::raw::{self, items, text};
use crate::cluster::requests::{path_of, reply};
use crate::cluster::slim::{self, Kind};
use crate::cluster::taints::OwnTaint;

impl Reader {
    /// Each pod is read by name. A list by node would make some API servers read every pod in etcd.
    pub(super) async fn snapshot(
        &self,
        node: &NodeName,
        pods: &[PodRef],
        with_lease: bool,
    ) -> Result<Snapshot, Failure> {
        let get = async |path| self.api.call_for_object(Request::get(path), || true).await;
        let lease = OptionFuture::from(with_lease.then(|| get(path_of::<Lease>(node.as_str()))));
        let pods = try_join_all(pods.iter().map(|pod| self.pod(pod)));
        let (node, lease, pods) = tokio::join!(get(path_of::<Node>(node.as_str())), lease, pods);
        Ok(Snapshot::new(reply(node), lease.map(reply), pods?.into_iter().flatten().collect()))
    }

    /// `None` if the pod is gone.
    async fn pod(&self, id: &PodRef) -> Result<Option<(Uid, Pod)>, Error> {
        let selector = self.settings.pod_selector.as_ref();
        let selected = self.whole_pod(id, selector).await?;
        let (is_unselected, object) = match selected {
            None if selector.is_some() => (true, self.whole_pod(id, None).await?),
            selected => (false, selected),
        };
        let Some(object) = object else { return Ok(None) };
        let mut pod = slim_pod(&object)?;
        pod.is_unselected = is_unselected;
        Ok(Some((id.uid.clone(), pod)))
    }

    pub(super) async fn whole_pod(
        &self,
        PodRef { name, uid }: &PodRef,
        selector: Option<&LabelSelector>,
    ) -> Result<Option<Value>, Error> {
        let pods = raw::pods_in(&name.namespace);
        let pod = raw::find_selected(&self.api, &pods, &name.name, selector).await?;
        Ok(pod.filter(|pod| pod["metadata"]["uid"] == uid.as_str()))
    }
}

fn slim_pod(object: &Value) -> Result<Pod, Error> {
    let (metadata, (version, meta)) = (&object["metadata"], slim::meta_of(&object.into())?);
    let tolerates = |own: OwnTaint| !own.taint().keeps_away(object);
    let mut pod = Pod::default();
    (pod.version, pod.is_paused) = (version, meta.is_paused());
    pod.owner = owner_of(metadata);
    pod.is_deleting = !metadata["deletionTimestamp"].is_null();
    // The scheduler's binding leaves no trace here, so whoever owns the field made the pod with it.
    pod.is_pinned = items(&metadata["managedFields"])
        .any(|manager| !manager["fieldsV1"]["f:spec"]["f:nodeName"].is_null());
    pod.has_ephemeral_claim =
        items(&object["spec"]["volumes"]).any(|it| !it["ephemeral"].is_null());
    pod.tolerates_fence = tolerates(OwnTaint::Fence);
    pod.tolerates_failover_taint = tolerates(OwnTaint::Failover);
    pod.tolerates_restart_taint = tolerates(OwnTaint::Restart);
    Ok(pod)
}

fn owner_of(metadata: &Value) -> Owner {
    let owner = items(&metadata["ownerReferences"]).find(|it| it["controller"] == true);
    match owner.map(|it| (text(&it["kind"]), Uid::new(text(&it["uid"])))) {
        // The owner of a static pod's mirror.
        None | Some(("Node", _)) => Owner::None,
        Some(("DaemonSet", uid)) => Owner::DaemonSet(uid),
        Some((_, uid)) => Owner::Controller(uid),
    }
}

/// The API server evaluates the selectors, so it also judges their syntax. An outage is no verdict.
pub(crate) async fn check_selectors(api: &Api, settings: &Settings) -> anyhow::Result<()> {
    for (flag, selector) in [
        ("--recovery-pod-selector", &settings.pod_selector),
        ("--power-off-node-selector", &settings.power_off_node_selector),
    ] {
        if selector.is_some()
            && let Err(error) = raw::find_selected(api, Node::PATH, "any", selector.as_ref()).await
            && error.status() == Some(StatusCode::BAD_REQUEST)
        {
            bail!("{flag} is not a label selector: {error}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(mut metadata: Value, spec: &Value) -> Pod {
        for field in ["name", "uid", "resourceVersion"] {
            metadata[field] = "1".into();
        }
        slim_pod(&json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn only_a_controller_that_makes_pods_again_counts_as_an_owner() {
        let owner = |kind, controller| {
            let owners = json!([{"kind": kind, "uid": "o", "controller": controller}]);
            pod(json!({"ownerReferences": owners}), &json!({})).owner
        };
        assert_eq!(owner("Cluster", true), Owner::Controller("o".into()));
        assert_eq!(owner("DaemonSet", true), Owner::DaemonSet("o".into()));
        assert_eq!([owner("Node", true), owner("StatefulSet", false)], [Owner::None, Owner::None]);
    }

    #[test]
    fn a_pod_is_pinned_only_if_its_maker_named_the_node() {
        let is_pinned = |fields: Value| {
            let managers = json!([{"fieldsV1": {"f:spec": fields}}]);
            pod(json!({"managedFields": managers}), &json!({"nodeName": "n1"})).is_pinned
        };
        assert!(is_pinned(json!({"f:nodeName": {}})) && !is_pinned(json!({"f:volumes": {}})));
    }

    #[test]
    fn an_ephemeral_volume_and_a_pause_are_seen() {
        let paused = json!({"annotations": {"berth/paused": "true"}});
        let marked = pod(paused, &json!({"volumes": [{"name": "scratch", "ephemeral": {}}]}));
        let plain = pod(json!({}), &json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}));
        assert!(marked.is_paused && marked.has_ephemeral_claim);
        assert!(!plain.is_paused && !plain.has_ephemeral_claim);
    }
}
