//! One comparison of cluster and cloud. Like the controller's, it reports a disagreement only after
//! a fresh read of that disk, and never an operation in flight.

use std::collections::{BTreeMap, BTreeSet};

use berth_provider::{Provider, Urgency};
use berth_state::*;
use futures::future::join_all;

use super::session::Session;
use super::terminal::with_progress;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    Agrees,
    Differs(Drift),
    InFlux,
    Unknown(Failure),
}

#[derive(Default)]
pub(super) struct Comparison {
    /// Only for volumes that have a provider.
    pub answers: BTreeMap<PairKey, Answer>,
    pub dangling: Vec<Dangling>,
    /// Reads that failed, and so may have hidden a dangling disk.
    pub failures: Vec<Failure>,
}

pub(super) struct Dangling {
    pub driver: DriverName,
    pub pv: PvName,
    pub node: NodeName,
    pub machine: MachineId,
    disk: DiskId,
}

/// `sweep` also looks at machines that none of `pairs` is on, for dangling disks.
pub(super) async fn compare(
    session: &Session,
    inspection: &Inspection,
    pairs: &[PairReport],
    sweep: bool,
) -> anyhow::Result<Comparison> {
    let mut comparison = Comparison::default();
    let clouds = session
        .providers
        .values()
        .map(|provider| compare_in(provider.as_ref(), inspection, pairs, sweep));
    for part in with_progress("Asking the cloud", join_all(clouds)).await {
        comparison.answers.extend(part.answers);
        comparison.dangling.extend(part.dangling);
        comparison.failures.extend(part.failures);
    }
    // A controller may have begun something while the cloud was being asked.
    if !comparison.dangling.is_empty()
        || comparison.answers.values().any(|answer| matches!(answer, Answer::Differs(_)))
    {
        let later = session.inspect().await?.pairs();
        let attachments: BTreeMap<_, _> =
            later.iter().map(|pair| (&pair.key, &pair.attachment)).collect();
        for pair in
            pairs.iter().filter(|pair| attachments.get(&pair.key) != Some(&&pair.attachment))
        {
            comparison
                .answers
                .entry(pair.key.clone())
                .and_modify(|answer| *answer = Answer::InFlux);
        }
        let recorded = recorded(&later);
        comparison.dangling.retain(|it| !recorded.contains(&(&it.disk, &it.machine)));
    }
    Ok(comparison)
}

fn recorded(pairs: &[PairReport]) -> BTreeSet<(&DiskId, &MachineId)> {
    pairs
        .iter()
        .filter(|pair| pair.attachment.is_some())
        .filter_map(|pair| pair.disk.as_ref().zip(pair.machine.as_ref()))
        .collect()
}

async fn compare_in(
    provider: &dyn Provider,
    inspection: &Inspection,
    pairs: &[PairReport],
    sweep: bool,
) -> Comparison {
    let dialect = provider.dialect();
    let driver = dialect.driver();
    let pairs: Vec<_> = pairs
        .iter()
        .filter(|pair| pair.driver.as_ref() == Some(&driver) && pair.attachment.is_some())
        .collect();
    let machines: BTreeSet<_> = if sweep {
        inspection.machines(&driver).into_iter().collect()
    } else {
        pairs.iter().filter_map(|pair| pair.machine.clone()).collect()
    };
    let readings = BTreeMap::from_iter(
        provider.verify_volumes_are_attached(&Vec::from_iter(machines), Urgency::Shared).await,
    );

    let mut comparison = Comparison::default();
    comparison.failures.extend(readings.values().filter_map(failure_of));
    let mut suspects = Vec::new();
    for pair in pairs {
        match first_look(inspection, &driver, pair, &readings) {
            Ok(answer) => drop(comparison.answers.insert(pair.key.clone(), answer)),
            Err(question) => suspects.push((pair, question)),
        }
    }
    let everything = if sweep { inspection.pairs() } else { Vec::new() };
    let recorded = recorded(&everything);
    let mut sightings = Vec::new();
    for (machine, reading) in readings.iter().filter(|_| sweep) {
        let (Reading::Found(slots), Some(node)) = (reading, inspection.node_on(machine)) else {
            continue;
        };
        for disk in
            slots.iter().map(|slot| &slot.disk).filter(|disk| !recorded.contains(&(disk, machine)))
        {
            let sighting = |pv: &PvName| Dangling {
                driver: driver.clone(),
                pv: pv.clone(),
                node: node.clone(),
                machine: machine.clone(),
                disk: disk.clone(),
            };
            sightings.extend(inspection.pv_of_disk(disk).map(sighting));
        }
    }
    if suspects.is_empty() && sightings.is_empty() {
        return comparison;
    }

    tokio::time::sleep(dialect.pacing().read_lag).await;
    let locate = async |machine: &MachineId, disk: &DiskId| {
        provider.locate(machine, std::slice::from_ref(disk)).await.pop().map(|(_, reading)| reading)
    };
    let locations =
        join_all(suspects.iter().map(|(_, (machine, disk))| locate(machine, disk))).await;
    for ((pair, (machine, _)), location) in suspects.iter().zip(locations) {
        let witnessed = readings.iter().any(|(other, reading)| {
            matches!(reading, Reading::Found(_))
                && dialect.account(other) == dialect.account(machine)
        });
        comparison.answers.insert(pair.key.clone(), second_look(pair, location, witnessed));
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

/// The answer, or else what to read again.
fn first_look<'a>(
    inspection: &Inspection,
    driver: &DriverName,
    pair: &'a PairReport,
    readings: &BTreeMap<MachineId, Reading<Vec<Slot>>>,
) -> Result<Answer, (&'a MachineId, &'a DiskId)> {
    let (Some(machine), Some(disk)) = (&pair.machine, &pair.disk) else {
        return Ok(Answer::Unknown(Failure::new(
            "its handle or its node's ID is not one that Berth serves",
        )));
    };
    if !pair.is_finished() {
        return Ok(Answer::InFlux);
    }
    if inspection
        .machine_of(&pair.key.node, driver)
        .is_some_and(|current| current.is_ok_and(|current| current != *machine))
    {
        return Ok(Answer::Differs(Drift::MachineReplaced { former: machine.clone() }));
    }
    let as_published = |slot: &Slot| {
        slot.disk == *disk
            && slot.settled
            && pair.device.as_ref().is_none_or(|device| *device == slot.device)
    };
    match readings.get(machine) {
        Some(Reading::Unknown(failure)) => Ok(Answer::Unknown(failure.clone())),
        Some(Reading::Found(slots)) if slots.iter().any(as_published) => Ok(Answer::Agrees),
        _ => Err((machine, disk)),
    }
}

fn second_look(pair: &PairReport, location: Option<Reading<Location>>, witnessed: bool) -> Answer {
    match location {
        Some(Reading::Found(Location::Here(actual))) => {
            match pair.device.clone().filter(|published| *published != actual) {
                Some(published) => Answer::Differs(Drift::Moved { published, actual }),
                None => Answer::Agrees,
            }
        }
        Some(Reading::Found(Location::Changing)) => Answer::InFlux,
        Some(Reading::Found(Location::Elsewhere(_))) => Answer::Differs(Drift::NotAttached),
        Some(Reading::NotFound) if witnessed => Answer::Differs(Drift::NotAttached),
        Some(Reading::Unknown(failure)) => Answer::Unknown(failure),
        Some(Reading::NotFound) | None => Answer::Unknown(Failure::new(
            "the cloud finds neither machine nor disk; check the account and region",
        )),
    }
}
