//! What the engine tells about outages and overrides. No decision depends on any of it.

use std::collections::BTreeSet;

use super::Engine;
use crate::model::{
    CloudFindings, DriverName, Incident, MachineId, NamespacedName, NodeName, Outage, Override,
    PairKey, PvName, Time, Users,
};
use crate::plan::View;
use crate::report::overrides;

impl Engine {
    /// From now on, call [`Self::take_incidents`] after each poll.
    pub fn note_incidents(&mut self) {
        self.reporter.incidents.get_or_insert_default();
    }

    pub fn take_incidents(&mut self) -> Vec<Incident> {
        self.reporter.incidents.as_mut().map(|it| it.take()).unwrap_or_default()
    }

    /// Takes up an outage whose beginning an earlier leader saw.
    pub fn resume_outage(&mut self, pv: PvName, outage: Outage) {
        let Some(incidents) = &mut self.reporter.incidents else { return };
        incidents.resume(pv, outage, self.world.now);
    }

    /// The oldest first.
    pub fn outages(&self, now: Time) -> Vec<(PvName, Outage)> {
        let all = self.reporter.incidents.iter().flat_map(|it| it.outages(now));
        let mut all: Vec<_> = all.map(|(pv, outage)| (pv.clone(), outage.clone())).collect();
        all.sort_by_key(|(_, outage)| outage.since);
        all
    }

    /// This looks at every Node.
    pub fn overrides(&self) -> BTreeSet<Override> {
        overrides::all(&self.world)
    }

    pub fn cloud_findings(&self) -> CloudFindings {
        self.reporter.cloud_findings(&self.world)
    }

    /// Sorted.
    pub fn machines(&self, driver: &DriverName) -> Vec<MachineId> {
        self.world.machines(driver)
    }

    pub fn users_of_pv(&self, pv: &PvName) -> Option<Users> {
        Some(self.reporter.incidents.as_ref()?.users_of_pv(&self.world, pv))
    }

    pub fn users_of_pair(&self, key: &PairKey) -> Option<Users> {
        Some(self.reporter.incidents.as_ref()?.users_of_pair(&View::new(&self.world, key)?))
    }

    /// Of each volume on the node that a pod wants, or has just left.
    pub fn users_on(&self, node: &NodeName) -> Vec<Users> {
        self.world.pairs.on_node(node).filter_map(|(key, _)| self.users_of_pair(key)).collect()
    }

    /// Of each volume that this pod has on the node, or has just left.
    pub fn users_of_pod(&self, node: &NodeName, pod: &NamespacedName) -> Vec<Users> {
        let Some(incidents) = &self.reporter.incidents else { return Vec::new() };
        let views = self.world.pairs.on_node(node).map(|pair| View::of(&self.world, pair));
        let own = views.filter(|view| incidents.is_or_was_used_by(view, pod));
        own.map(|view| Users { pods: vec![pod.clone()], ..incidents.users_of_pair(&view) })
            .collect()
    }

    /// Recovery has given up on a node that was last heard then, or hears it again.
    pub(crate) fn report_silence(&mut self, node: &NodeName, since: Option<Time>) {
        let Some(incidents) = &mut self.reporter.incidents else { return };
        if incidents.on_silence(node, since) && self.leadership.is_leading() {
            for pair in self.world.pairs.on_node(node) {
                incidents.look_at(&View::of(&self.world, pair), None);
            }
        }
    }
}
