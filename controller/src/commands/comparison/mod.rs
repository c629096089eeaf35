//! One comparison of cluster and cloud. Like the controller's, it reports a disagreement only after
//! a fresh read of that disk, and never an operation in flight.
//!
//! What a read means is decided by the same functions as in the controller. Only the timing is a
//! command's own, since it has begun no operation by which to judge the age of a read.

mod dangling;
mod published;

use std::collections::{BTreeMap, BTreeSet};

use berth_provider::{Provider, Urgency};
use berth_state::{DiskId, Failure, Inspection, Location, MachineId, PairKey, PairReport, Reading};
use futures::future::join_all;

use self::dangling::Dangling;
use super::power;
use super::session::Session;
use super::terminal::with_progress;

pub(super) use published::Answer;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// Only the machines that the given pairs are on.
    Pairs,
    /// Every machine of the cluster, which also finds dangling disks.
    Cluster,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("is gone")]
    Gone,
    /// Its ID names no account, so the machines that were found may be in another.
    #[error("is gone, or is in an account that these credentials cannot see")]
    GoneOrHidden,
}

#[derive(Default)]
pub(super) struct Comparison {
    /// Only for volumes that have a provider.
    pub answers: BTreeMap<PairKey, Answer>,
    pub dangling: Vec<Dangling>,
    /// Machines of the given pairs that the cloud does not find, though it finds others.
    pub missing: BTreeMap<MachineId, Missing>,
    /// Reads that failed, and so may have hidden a dangling disk.
    pub failures: Vec<Failure>,
}

pub(super) async fn compare(
    session: &Session,
    inspection: &Inspection,
    pairs: &[PairReport],
    extent: Extent,
) -> anyhow::Result<Comparison> {
    let mut comparison = Comparison::default();
    let clouds = session
        .providers
        .values()
        .filter(|provider| provider.dialect().capabilities().lists)
        .map(|provider| compare_in(provider.as_ref(), inspection, pairs, extent));
    for part in with_progress("Asking the cloud", join_all(clouds)).await {
        comparison.answers.extend(part.answers);
        comparison.dangling.extend(part.dangling);
        comparison.missing.extend(part.missing);
        comparison.failures.extend(part.failures);
    }
    if !comparison.dangling.is_empty()
        || comparison.answers.values().any(|answer| matches!(answer, Answer::Differs(_)))
    {
        comparison.excuse_changes(pairs, &session.inspect().await?);
    }
    Ok(comparison)
}

impl Comparison {
    /// A controller may have begun something while the cloud was being asked.
    fn excuse_changes(&mut self, pairs: &[PairReport], later: &Inspection) {
        let attachments: BTreeMap<_, _> =
            later.pairs().into_iter().map(|pair| (pair.key, pair.attachment)).collect();
        for pair in pairs.iter().filter(|it| attachments.get(&it.key) != Some(&it.attachment)) {
            self.answers.entry(pair.key.clone()).and_modify(|answer| *answer = Answer::InFlux);
        }
        self.dangling.retain(|it| later.dangling(&it.machine, &it.disk).is_some());
    }
}

async fn compare_in(
    provider: &dyn Provider,
    inspection: &Inspection,
    pairs: &[PairReport],
    extent: Extent,
) -> Comparison {
    let dialect = provider.dialect();
    let driver = dialect.driver();
    let pairs: Vec<_> = pairs
        .iter()
        .filter(|pair| pair.driver.as_ref() == Some(&driver) && pair.attachment.is_some())
        .collect();
    let machines: BTreeSet<_> = match extent {
        Extent::Pairs => pairs.iter().filter_map(|pair| pair.machine.clone()).collect(),
        Extent::Cluster => inspection.machines(&driver).into_iter().collect(),
    };
    let readings = BTreeMap::from_iter(
        provider.verify_volumes_are_attached(&Vec::from_iter(machines), Urgency::Shared).await,
    );

    let mut comparison = Comparison::default();
    comparison.failures.extend(readings.values().filter_map(failure_of));
    let machines_of_pairs = pairs.iter().filter_map(|pair| pair.machine.as_ref());
    let not_found: BTreeSet<_> =
        machines_of_pairs.filter(|it| readings.get(*it) == Some(&Reading::NotFound)).collect();
    let mut suspects = Vec::new();
    for pair in pairs {
        match published::first_look(inspection, dialect.as_ref(), pair, &readings) {
            Ok(answer) => drop(comparison.answers.insert(pair.key.clone(), answer)),
            Err(question) => suspects.push((pair, question)),
        }
    }
    let sightings = match extent {
        Extent::Pairs => Vec::new(),
        Extent::Cluster => dangling::suspects(inspection, &driver, &readings),
    };
    if suspects.is_empty() && sightings.is_empty() && not_found.is_empty() {
        return comparison;
    }

    // Rule 7: an earlier read could still show the state before the last operation.
    tokio::time::sleep(dialect.pacing().read_lag).await;
    let locate = async |machine: &MachineId, disk: &DiskId| {
        provider.locate(machine, std::slice::from_ref(disk)).await.pop().map(|(_, reading)| reading)
    };
    let locations =
        join_all(suspects.iter().map(|(_, (machine, disk))| locate(machine, disk))).await;
    let lost_disks =
        suspects.iter().zip(&locations).filter(|(_, it)| **it == Some(Reading::NotFound));
    let in_doubt = lost_disks.map(|((_, (machine, _)), _)| *machine).chain(not_found.clone());
    let powers = match BTreeSet::from_iter(in_doubt.cloned()) {
        machines if machines.is_empty() => Vec::new(),
        machines => power::read_with_others(provider, inspection, machines).await,
    };
    let finds_account_of = |machine| power::finds_account_of(dialect.as_ref(), &powers, machine);
    for ((pair, (machine, _)), location) in suspects.iter().zip(locations) {
        let answer = published::second_look(pair, location, finds_account_of(machine));
        comparison.answers.insert(pair.key.clone(), answer);
    }
    for (machine, reading) in powers.iter().filter(|(machine, _)| not_found.contains(machine)) {
        if *reading == Reading::NotFound && finds_account_of(machine) {
            let is_certain = dialect.names_account(machine);
            let missing = if is_certain { Missing::Gone } else { Missing::GoneOrHidden };
            comparison.missing.insert(machine.clone(), missing);
        }
    }
    let locations = join_all(sightings.iter().map(|it| locate(&it.machine, &it.disk))).await;
    comparison.failures.extend(locations.iter().flatten().filter_map(failure_of));
    let confirmed = sightings
        .into_iter()
        .zip(locations)
        .filter(|(_, location)| matches!(location, Some(Reading::Found(Location::Here(_)))));
    comparison.dangling = confirmed.map(|(sighting, _)| sighting).collect();
    comparison
}

fn failure_of<T>(reading: &Reading<T>) -> Option<Failure> {
    if let Reading::Unknown(failure) = reading { Some(failure.clone()) } else { None }
}
