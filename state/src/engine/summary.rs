//! A snapshot for the gauges. It walks every pair, so it is made only when someone asks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Engine;
use crate::plan::View;
use crate::*;

#[derive(Debug, Default)]
pub struct Summary {
    pub role: Role,
    /// By volume plugin.
    pub desired: BTreeMap<String, usize>,
    pub actual: BTreeMap<String, usize>,
    /// Volumes of scheduled pods, by node and volume plugin.
    pub in_use: BTreeMap<(NodeName, String), usize>,
    /// The oldest first.
    pub waits: Vec<WaitSummary>,
    pub clouds: Vec<CloudSummary>,
    pub pods_needing_restart: usize,
    pub fenced_nodes: usize,
    pub fences_held: usize,
    pub unidentified_attachments: usize,
}

#[derive(Debug)]
pub struct WaitSummary {
    pub volume: String,
    pub node: NodeName,
    pub direction: Direction,
    pub wait: Wait,
    pub age: Duration,
}

#[derive(Debug)]
pub struct CloudSummary {
    pub driver: DriverName,
    pub leased: bool,
    pub last_good_verification: Option<Time>,
    pub unverified_machines: usize,
    pub dangling_volumes: usize,
}

impl Engine {
    pub fn summary(&self, now: Time) -> Summary {
        let (desired, actual) = (&self.world.desired, &self.world.actual);
        let mut summary = Summary {
            role: self.standing.role.clone(),
            fenced_nodes: actual
                .nodes
                .keys()
                .filter(|name| actual.nodes.get(name).is_some_and(|node| node.fenced))
                .count(),
            fences_held: actual.records.values().filter(|record| record.fence_held).count(),
            unidentified_attachments: actual.strays.len(),
            ..Summary::default()
        };
        for view in actual.pairs().filter_map(|(key, _)| View::new(&self.world, key)) {
            summary.add(&view, now);
        }
        for (pod, waiting) in
            desired.unresolved().filter_map(|pod| Some((pod, self.pod_waits.get(&pod.pod.name)?)))
        {
            summary.waits.extend(pod.problems.values().map(|problem| WaitSummary {
                volume: problem.claim.as_ref().unwrap_or(&pod.pod.name).to_string(),
                node: pod.node.clone(),
                direction: Direction::Attach,
                wait: Wait::Unresolved(problem.cause.clone()),
                age: now.since(waiting.since),
            }));
        }
        summary.waits.sort_by(|a, b| (b.age, &a.volume, &a.node).cmp(&(a.age, &b.volume, &b.node)));
        for (driver, verifier) in &self.verifiers {
            let sightings = verifier.dangling.values().flat_map(BTreeMap::values);
            summary.clouds.push(CloudSummary {
                driver: driver.clone(),
                leased: self.world.leased.contains(driver),
                last_good_verification: verifier.last_good,
                unverified_machines: verifier.unverified_machines,
                dangling_volumes: sightings.filter(|sighting| sighting.confirmed).count(),
            });
        }
        summary
    }
}

impl Summary {
    fn add(&mut self, view: &View<'_>, now: Time) {
        let (pair, plugin) = (view.pair, view.key.volume.plugin());
        if view.pods_want() {
            *self.desired.entry(plugin.clone()).or_default() += 1;
            *self.in_use.entry((view.key.node.clone(), plugin.clone())).or_default() +=
                view.wants.len();
        }
        if view.attachment.is_some() || view.is_listed() {
            *self.actual.entry(plugin).or_default() += 1;
        }
        self.pods_needing_restart += view.pods_on_dead_mount().len();
        if let (Some((direction, since)), Some((wait, _))) =
            (pair.progress.work, &pair.progress.wait)
        {
            let (volume, node) = (pair.title(), view.key.node.clone());
            self.waits.push(WaitSummary {
                volume,
                node,
                direction,
                wait: wait.clone(),
                age: now.since(since),
            });
        }
    }
}
