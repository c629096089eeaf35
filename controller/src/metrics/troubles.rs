//! Gauges for outages and overrides, and the names by which an alert reaches a volume's team.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_state::{Engine, Outage, Override, PvName, Summary, Time, Users};
use prometheus_client::registry::Registry;

use super::gauges::{Gauges, stuck_operations};
use super::register;

/// Of outages, and of each kind of override.
const MAX_SERIES: usize = 100;

#[derive(Default)]
pub(crate) struct Troubles {
    outages: Vec<(PvName, Outage, Duration)>,
    overrides: Vec<Override>,
    users: BTreeMap<PvName, Users>,
}

impl Troubles {
    pub(crate) fn of(engine: &Engine, summary: &Summary, now: Time) -> Self {
        let with_age = |(pv, outage): (_, Outage)| (pv, outage.clone(), now.since(outage.since));
        let outages: Vec<_> =
            engine.outages(now).into_iter().take(MAX_SERIES).map(with_age).collect();
        let mut room = BTreeMap::new();
        let is_leader = summary.role != berth_state::Role::Standby;
        let mut overrides = if is_leader { Vec::from_iter(engine.overrides()) } else { Vec::new() };
        overrides.retain(|it| room.entry(it.label()).or_insert(0..MAX_SERIES).next().is_some());

        let stuck = stuck_operations(summary).map(|it| PvName::new(&it.volume));
        let named =
            outages.iter().map(|(pv, ..)| pv).chain(overrides.iter().filter_map(Override::pv));
        let users_of = |pv: PvName| Some((pv.clone(), engine.users_of_pv(&pv)?));
        let users = stuck.chain(named.cloned()).filter_map(users_of).collect();
        Self { outages, overrides, users }
    }

    pub(super) fn gauges(&self) -> Registry {
        let mut registry = Registry::default();
        let mut family = |name, help| Gauges(register(&mut registry, name, help));
        let outages = family(
            "berth_volume_outage_seconds",
            "Time for which a pod has needed a volume and could not use it",
        );
        for (pv, outage, age) in &self.outages {
            let (node, cause) = (("node", outage.node.as_str()), ("cause", outage.cause.label()));
            outages.age([("volume", pv.as_str()), node, cause], *age);
        }
        let overrides =
            family("berth_override", "1 for an annotation or a taint that changes what Berth does");
        for it in &self.overrides {
            let (volume, node) =
                (it.pv().map_or("", PvName::as_str), it.node().unwrap_or_default());
            overrides.add([("kind", it.label()), ("volume", volume), ("node", node)], 1);
        }
        let info =
            family("berth_volume_info", "The claim and a pod of each volume in another series");
        for (pv, Users { claim, pods, .. }) in &self.users {
            let (claim, pod) = (claim.as_ref().map(|it| &it.name), pods.first());
            let labels = [
                ("volume", pv.as_str()),
                ("claim_namespace", claim.or(pod).map_or("", |it| &it.namespace)),
                ("claim", claim.map_or("", |it| &it.name)),
                ("using_pod", pod.map_or("", |it| &it.name)),
            ];
            info.add(labels, 1);
        }
        registry
    }
}
