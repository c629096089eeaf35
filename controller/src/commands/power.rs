//! Reads the power of machines, and tells a machine that is gone from credentials that find nothing.

use std::collections::{BTreeMap, BTreeSet};

use berth_provider::Provider;
use berth_state::{Dialect, Inspection, MachineId, NodeName, PairReport, Power, Reading};

use super::session::Session;
use super::terminal::{age, with_progress};
use crate::election::{PowerReading, PowerState};

/// More than one, since a Node may still be Ready just after its machine was deleted.
const OTHERS_PER_ACCOUNT: usize = 3;

/// A reading of the leader's that is older than this is no ground for advice.
const TRUSTED_FOR_SECONDS: u64 = 60;

/// By this command's own reads, or else by the leader's.
pub(super) struct PowerStates {
    own: BTreeMap<MachineId, PowerReading>,
    leaders: BTreeMap<NodeName, PowerReading>,
    now: u64,
}

impl PowerStates {
    /// Reads the machines of these pairs. The inspection then plans with those that a detach waits for.
    pub(super) async fn gather(
        session: &Session,
        inspection: &mut Inspection,
        is_wanted: impl Fn(&PairReport) -> bool,
    ) -> Self {
        let (pairs, now) = (inspection.pairs(), session.clock.now().unix_seconds());
        let mut leaders = session.findings().map(|it| it.power.clone()).unwrap_or_default();
        leaders.retain(|_, it| now.saturating_sub(it.at) <= TRUSTED_FOR_SECONDS);
        let mut own = BTreeMap::new();
        for (driver, provider) in session.clouds() {
            let wanted =
                pairs.iter().filter(|it| it.driver.as_ref() == Some(driver) && is_wanted(it));
            let machines: BTreeSet<_> = wanted.filter_map(|pair| pair.machine.clone()).collect();
            if machines.is_empty() {
                continue;
            }
            let read = read_with_others(provider.as_ref(), inspection, machines);
            let readings = with_progress("Reading power states", read).await;
            for (machine, reading) in &readings {
                let state = PowerState::from(reading);
                own.insert(
                    machine.clone(),
                    PowerReading { machine: machine.clone(), state, at: now },
                );
            }
            inspection.set_power(driver, readings);
        }
        Self { own, leaders, now }
    }

    pub(super) fn of(&self, pair: &PairReport) -> Option<&PowerReading> {
        let recorded =
            pair.attachment.as_ref().and_then(|(_, it)| Some(&it.record.as_ref()?.machine));
        let machine = pair.machine.as_ref().or(recorded);
        // The node may have another machine than the one that holds this disk.
        let leaders = self
            .leaders
            .get(&pair.key.node)
            .filter(|it| machine.is_none_or(|own| *own == it.machine));
        machine.and_then(|it| self.own.get(it)).or(leaders)
    }

    /// A sentence, if advice about this node rests on a reading of the leader's.
    pub(super) fn caveat(&self, node: &NodeName) -> Option<String> {
        let reading = self.leaders.get(node).filter(|it| !self.own.contains_key(&it.machine))?;
        let age = age(self.now.saturating_sub(reading.at));
        Some(format!(
            "The leader read its power {age} ago. Make sure that nobody has started it since."
        ))
    }

    pub(super) fn describe(&self, PowerReading { machine, state, at }: &PowerReading) -> String {
        if self.own.contains_key(machine) {
            format!("the machine {state}")
        } else {
            format!(
                "the machine {state}, as the leader read {} ago",
                age(self.now.saturating_sub(*at))
            )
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
