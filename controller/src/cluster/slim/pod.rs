//! Pods.

use berth_state::recovery::PodHealth;
use berth_state::{Backing, NamespacedName, NodeName, Pod, PodVolume};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::in_tree::{InTree, Place};
use super::{Extract, Kind, Meta};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    node_name: String,
    priority: i32,
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    // An inline `csi` volume is never attached, so it is not read.
    #[serde(flatten)]
    in_tree: InTree,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: String,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    state: ContainerState,
    ready: bool,
    restart_count: u32,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<IgnoredAny>,
    waiting: Option<IgnoredAny>,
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
            node: (!spec.node_name.is_empty()).then(|| NodeName::new(spec.node_name)),
            terminated: matches!(status.phase.as_str(), "Succeeded" | "Failed")
                || (meta.deletion_timestamp.is_some() && none_runs),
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
            it.persistent_volume_claim.is_some()
                || it.ephemeral.is_some()
                || it.in_tree.translate(&place) != Backing::NeedsNoAttach
        };
        let is_watched = status.phase == "Running"
            && meta.deletion_timestamp.is_none()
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
        if let Some(source) = self.persistent_volume_claim {
            Some(PodVolume::Claim(claim(&source.claim_name)))
        } else if self.ephemeral.is_some() {
            Some(PodVolume::OwnedClaim(claim(&format!("{}-{}", pod.name, self.name))))
        } else {
            let backing = self
                .in_tree
                .translate(&Place::Inline { name: &self.name, namespace: &pod.namespace });
            (backing != Backing::NeedsNoAttach).then_some(PodVolume::Inline(backing))
        }
    }
}
