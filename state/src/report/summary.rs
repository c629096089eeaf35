//! A snapshot for the gauges. It walks every pair, so it is made only when someone asks, and can
//! be made a few nodes at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Reporter;
use crate::model::{Direction, DriverName, NodeName, Role, Time, Wait};
use crate::plan::View;
use crate::world::World;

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

/// A summary whose counts of volumes still lack some nodes.
#[derive(Debug)]
#[non_exhaustive]
pub struct PartialSummary {
    summary: Summary,
    uncounted: Vec<NodeName>,
}

impl PartialSummary {
    pub(crate) fn count(&mut self, world: &World, nodes: usize) {
        for node in self.uncounted.drain(self.uncounted.len().saturating_sub(nodes)..) {
            world
                .pairs
                .on_node(&node)
                .for_each(|found| self.summary.count(&View::of(world, found)));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.uncounted.is_empty()
    }

    pub fn into_summary(self) -> Summary {
        self.summary
    }
}

impl Reporter {
    pub(crate) fn begin_summary(&self, world: &World, role: Role, now: Time) -> PartialSummary {
        let mut summary = Summary {
            role,
            waits: self.pair_waits(world, now).chain(self.pod_waits(world, now)).collect(),
            clouds: world.clouds.drivers().map(|driver| self.cloud(world, driver)).collect(),
            fenced_nodes: world.nodes.iter().filter(|(_, node)| node.fenced).count(),
            fences_held: self.fences.values().filter(|(is_held, _)| *is_held).count(),
            unidentified_attachments: world.attachments.unidentified().count(),
            ..Summary::default()
        };
        summary.waits.sort_by(|a, b| (b.age, &a.volume, &a.node).cmp(&(a.age, &b.volume, &b.node)));
        PartialSummary { summary, uncounted: world.pairs.nodes().cloned().collect() }
    }

    fn pair_waits(&self, world: &World, now: Time) -> impl Iterator<Item = WaitSummary> {
        self.pairs.iter().filter_map(move |(key, progress)| {
            let (pair, (wait, _)) = (world.pairs.get(key)?, progress.wait.clone()?);
            let task = pair.work.task()?;
            let (volume, node) = (pair.title(), key.node.clone());
            Some(WaitSummary {
                volume,
                node,
                direction: task.direction,
                wait,
                age: now.since(task.since),
            })
        })
    }

    fn pod_waits(&self, world: &World, now: Time) -> impl Iterator<Item = WaitSummary> {
        let pods =
            self.pods.iter().filter_map(|(name, it)| Some((world.desired.resolution(name)?, it)));
        pods.flat_map(move |(pod, waiting)| {
            pod.problems.values().map(move |problem| WaitSummary {
                volume: problem.claim.as_ref().unwrap_or(&pod.pod.name).to_string(),
                node: pod.node.clone(),
                direction: Direction::Attach,
                wait: Wait::Unresolved(problem.cause.clone()),
                age: now.since(waiting.since),
            })
        })
    }

    fn cloud(&self, world: &World, driver: &DriverName) -> CloudSummary {
        let sweep = self.sweeps.get(driver).copied().unwrap_or_default();
        let machines = self.dangling.get(driver).into_iter().flat_map(|it| it.values());
        CloudSummary {
            driver: driver.clone(),
            leased: world.leased.contains(driver),
            last_good_verification: sweep.last_good,
            unverified_machines: sweep.unverified_machines,
            dangling_volumes: machines
                .flat_map(BTreeMap::values)
                .filter(|it| it.is_confirmed)
                .count(),
        }
    }
}

impl Summary {
    fn count(&mut self, view: &View<'_>) {
        let plugin = view.key.volume.plugin();
        if view.pods_want() {
            *self.desired.entry(plugin.clone()).or_default() += 1;
            *self.in_use.entry((view.key.node.clone(), plugin.clone())).or_default() +=
                view.wants.len();
        }
        if view.attachment.is_some() || view.is_listed() {
            *self.actual.entry(plugin).or_default() += 1;
        }
        if view.has_dead_mount() {
            self.pods_needing_restart += view.wants.len();
        }
    }
}
