//! What the clouds have said about machines, and the calls that they have yet to answer.

mod absence;
mod calls;
mod power;

use std::collections::BTreeSet;

pub(crate) use self::absence::{Absence, Absences, Span};
pub(crate) use self::calls::Calls;
pub(crate) use self::power::PowerStates;
use crate::clouds::Cloud;
use crate::model::{MachineId, NodeId, Reading};

/// A machine, with the node ID by which the driver knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub machine: MachineId,
    pub node_id: NodeId,
}

pub(crate) fn found_in<T>(
    readings: &[(MachineId, Reading<T>)],
) -> impl Iterator<Item = &MachineId> {
    let found = readings.iter().filter(|(_, reading)| matches!(reading, Reading::Found(_)));
    found.map(|(machine, _)| machine)
}

/// The accounts in which one request found a machine.
pub(crate) fn accounts_in<'a, T>(
    cloud: &Cloud,
    readings: &'a [(MachineId, Reading<T>)],
) -> BTreeSet<&'a str> {
    found_in(readings).map(|machine| cloud.account(machine)).collect()
}

/// Whether the credentials are probably for another account or region.
pub(crate) fn finds_nothing<T>(readings: &[(MachineId, Reading<T>)]) -> bool {
    !readings.is_empty() && readings.iter().all(|(_, reading)| matches!(reading, Reading::NotFound))
}
