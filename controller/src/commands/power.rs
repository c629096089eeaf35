//! Reads the power of machines, and tells a machine that is gone from credentials that find nothing.

use std::collections::{BTreeMap, BTreeSet};

use berth_provider::Provider;
use berth_state::{Dialect, Inspection, MachineId, Power, Reading, Verdict, Wait};

use super::session::Session;
use super::terminal::with_progress;

/// More than one, since a Node may still be Ready just after its machine was deleted.
const OTHERS_PER_ACCOUNT: usize = 3;

/// Gives the inspection the power state of each machine that a detach is waiting for.
pub(super) async fn read_holders(session: &Session, inspection: &mut Inspection) {
    let pairs = inspection.pairs();
    for (driver, provider) in session.clouds() {
        let held = pairs.iter().filter(|pair| {
            pair.driver.as_ref() == Some(driver)
                && matches!(
                    pair.verdict,
                    Verdict::Waiting(Wait::StillMounted(_) | Wait::OnFormerMachine(..))
                )
        });
        let machines: BTreeSet<_> = held.filter_map(|pair| pair.machine.clone()).collect();
        if !machines.is_empty() {
            let read = read_with_others(provider.as_ref(), inspection, machines);
            let readings = with_progress("Reading power states", read).await;
            inspection.set_power(driver, readings);
        }
    }
}

/// Also reads other machines of the same accounts, Ready ones first: "not found" counts only where
/// the credentials find something (rule 6).
pub(super) async fn read_with_others(
    provider: &dyn Provider,
    inspection: &Inspection,
    mut machines: BTreeSet<MachineId>,
) -> Vec<(MachineId, Reading<Power>)> {
    let dialect = provider.dialect();
    let mut others = inspection.machines(&dialect.driver());
    others.retain(|machine| !machines.contains(machine));
    others.sort_by_cached_key(|machine| {
        !inspection
            .node_on(machine)
            .and_then(|name| inspection.node(name))
            .is_some_and(|it| it.ready)
    });
    let mut room: BTreeMap<_, _> =
        machines.iter().map(|it| (dialect.account(it).to_owned(), 0..OTHERS_PER_ACCOUNT)).collect();
    machines.extend(
        others
            .into_iter()
            .filter(|it| room.get_mut(dialect.account(it)).and_then(Iterator::next).is_some()),
    );
    provider.power(&Vec::from_iter(machines)).await
}

/// Whether one of the machines that were found is in this machine's account.
pub(super) fn finds_account_of(
    dialect: &dyn Dialect,
    readings: &[(MachineId, Reading<Power>)],
    machine: &MachineId,
) -> bool {
    readings.iter().any(|(other, reading)| {
        matches!(reading, Reading::Found(_)) && dialect.account(other) == dialect.account(machine)
    })
}
