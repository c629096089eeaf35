//! Pods.

use berth_state::recovery::PodHealth;
use berth_state::{Backing, NamespacedName, NodeName, Pod, PodVolume};
use prost::Message;
use serde::Deserialize;

use super::in_tree::{Place, PodSource};
use super::{Extract, Kind, Meta, Unused, if_set};

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[prost(message, repeated, tag = 1)]
    volumes: Vec<Volume>,
    #[prost(string, tag = 10)]
    node_name: String,
    #[prost(int32, tag = 25)]
    priority: i32,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    #[serde(flatten)]
    source: PodSource,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[prost(string, tag = 1)]
    phase: String,
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<Container>,
    #[prost(message, repeated, tag = 10)]
    init_container_statuses: Vec<Container>,
    #[prost(message, repeated, tag = 13)]
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(message, required, tag = 2)]
    state: ContainerState,
    #[prost(bool, tag = 4)]
    ready: bool,
    #[prost(uint32, tag = 5)]
    restart_count: u32,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct ContainerState {
    #[prost(message, optional, tag = 1)]
    waiting: Option<Unused>,
    #[prost(message, optional, tag = 3)]
    terminated: Option<Unused>,
}

impl Kind for Pod {
    const NAME: &str = "Pod";
    const PATH: &str = "/api/v1/pods";
    type Key = NamespacedName;
    type Spec = Spec;
    type Status = Status;

    fn key(meta: &Meta) -> NamespacedName {
        meta.namespaced()
    }

    fn slim(meta: Meta, spec: Spec, status: Status) -> Self {
        let containers = [
            &status.init_container_statuses,
            &status.container_statuses,
            &status.ephemeral_container_statuses,
        ];
        // A container with no state at all counts as running.
        let none_runs = containers
            .into_iter()
            .flatten()
            .all(|it| it.state.terminated.is_some() || it.state.waiting.is_some());
        let mut volumes: Vec<_> =
            spec.volumes.into_iter().filter_map(|volume| volume.slim(&meta)).collect();
        // Collecting reuses the far larger allocation of what was parsed.
        volumes.shrink_to_fit();
        Self {
            node: if_set(&spec.node_name),
            terminated: matches!(status.phase.as_str(), "Succeeded" | "Failed")
                || (meta.deleted().is_some() && none_runs),
            priority: spec.priority,
            volumes,
        }
    }
}

impl Extract for PodHealth {
    type From = Pod;

    fn extract(meta: &Meta, spec: &Spec, status: &Status) -> Self {
        let may_have_disk = |it: &Volume| {
            let place = Place::Inline { name: &it.name, namespace: &meta.namespace };
            it.source.persistent_volume_claim.is_some()
                || it.source.ephemeral.is_some()
                || it.source.translate(&place) != Backing::NeedsNoAttach
        };
        let is_watched = status.phase == "Running"
            && meta.deleted().is_none()
            && spec.volumes.iter().any(may_have_disk);
        let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        let mut health = Self::default();
        health.node = is_watched.then(|| NodeName::new(&spec.node_name));
        health.is_ready = status.container_statuses.iter().all(|it| it.ready);
        health.restarts = containers.fold(0, |sum, it| it.restart_count.saturating_add(sum));
        health
    }
}

impl Volume {
    fn slim(self, pod: &Meta) -> Option<PodVolume> {
        let claim = |name: &str| NamespacedName::new(&pod.namespace, name);
        if let Some(source) = &self.source.persistent_volume_claim {
            Some(PodVolume::Claim(claim(&source.claim_name)))
        } else if self.source.ephemeral.is_some() {
            Some(PodVolume::OwnedClaim(claim(&format!("{}-{}", pod.name, self.name))))
        } else {
            let backing = self
                .source
                .translate(&Place::Inline { name: &self.name, namespace: &pod.namespace });
            (backing != Backing::NeedsNoAttach).then_some(PodVolume::Inline(backing))
        }
    }
}
