//! Whether a disk is where its VolumeAttachment says.

use std::collections::BTreeMap;

use berth_state::{
    Dialect, DiskId, Drift, Failure, Finding, Inspection, Location, MachineId, PairReport, Reading,
    Slot, compare_listing, compare_location,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Agrees,
    Differs(Drift),
    InFlux,
    Unknown(Failure),
}

/// The answer, or else what to read again.
pub(super) fn first_look<'a>(
    inspection: &Inspection,
    dialect: &dyn Dialect,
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
    if dialect.capabilities().knows_machines
        && inspection
            .machine_of(&pair.key.node, &dialect.driver())
            .is_some_and(|current| current.is_ok_and(|current| current != *machine))
    {
        return Ok(Answer::Differs(Drift::MachineReplaced { former: machine.clone() }));
    }
    match readings.get(machine) {
        Some(Reading::Unknown(failure)) => Ok(Answer::Unknown(failure.clone())),
        Some(Reading::Found(slots)) => {
            match compare_listing(disk, pair.device.as_ref(), slots).into() {
                Answer::Differs(_) => Err((machine, disk)),
                answer => Ok(answer),
            }
        }
        Some(Reading::NotFound) | None => Err((machine, disk)),
    }
}

/// Rule 6: "not found" counts only if these credentials find other machines of the account.
pub(super) fn second_look(
    pair: &PairReport,
    location: Option<Reading<Location>>,
    finds_account: bool,
) -> Answer {
    match location {
        Some(Reading::Found(location)) => compare_location(pair.device.as_ref(), &location).into(),
        Some(Reading::NotFound) if finds_account => Answer::Differs(Drift::NotAttached),
        Some(Reading::Unknown(failure)) => Answer::Unknown(failure),
        Some(Reading::NotFound) | None => Answer::Unknown(Failure::new(
            "the cloud finds neither machine nor disk; check the account and region",
        )),
    }
}

impl From<Finding> for Answer {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::Attached(_) => Self::Agrees,
            Finding::Differs(drift) => Self::Differs(drift),
            _ => Self::InFlux,
        }
    }
}
