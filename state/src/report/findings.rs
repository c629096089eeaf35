//! What the leader knows of the clouds. It looks only at what is wrong, so it is cheap to ask.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Reporter;
use crate::model::{CloudFindings, Drift, OutageCause, Wait};
use crate::plan::{View, machine_behind};
use crate::world::World;

/// An ordinary unmount is reported by then.
const HELD_AFTER: Duration = Duration::from_secs(10);

impl Reporter {
    pub(crate) fn cloud_findings(&self, world: &World) -> CloudFindings {
        let mut findings = CloudFindings::default();
        let mut holders = BTreeSet::new();
        for driver in world.clouds.drivers().filter(|driver| world.verifies(driver)) {
            let last_good = self.sweeps.get(driver).and_then(|it| it.last_good);
            findings.verified.push((driver.clone(), last_good));
        }
        for (key, progress) in &self.pairs {
            let Some((view, (wait, since))) = View::new(world, key).zip(progress.wait.as_ref())
            else {
                continue;
            };
            match wait {
                Wait::Disagreement(drift) => findings.disagreements.push((
                    view.pair.title(),
                    key.node.clone(),
                    drift.clone(),
                )),
                Wait::StillMounted(_)
                    if world.now >= *since + HELD_AFTER && view.knows_machine() =>
                {
                    let machine = view.pair.driver().cloned().zip(view.pair.machine().cloned());
                    holders.extend(machine.map(|(driver, it)| (key.node.clone(), driver, it)));
                }
                _ => {}
            }
        }
        for (machine, disks) in self.dangling.values().flatten() {
            for (disk, _) in disks.iter().filter(|(_, sighting)| sighting.is_confirmed) {
                let drift = Drift::Dangling { holder: machine.clone() };
                let found = world.dangling(machine, disk);
                findings
                    .disagreements
                    .extend(found.map(|(node, pv)| (pv.to_string(), node.clone(), drift)));
            }
        }
        let outages = self.incidents.iter().flat_map(|it| it.outages(world.now));
        for (_, outage) in outages.filter(|(_, it)| it.cause == OutageCause::NodeDown) {
            let machine = machine_behind(world, &outage.node);
            holders.extend(machine.map(|(driver, it)| (outage.node.clone(), driver, it)));
        }
        findings.disagreements.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        findings.holders = holders.into_iter().collect();
        findings
    }
}
