//! Every order of recovery's reads and writes, and of the faults around one silent node.
//!
//! Recovery's rules are about seconds, so time is exact here, and a run ends after a fixed time. The
//! engine's own writes take effect at once, since the other check explores their orders.

mod process;
mod steps;
mod witness;

use stateright::{Model, Property};

use self::steps::{Step, World};
use crate::check::{Report, explore};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Outage {
    /// The machine loses power.
    Stop,
    /// The machine runs and falls silent, and Berth may power it off.
    Hang,
}

struct Cluster {
    outage: Outage,
    faults: u8,
}

pub fn check_recovery(outage: Outage, faults: u8, max_steps: usize) -> Report {
    explore(Cluster { outage, faults }, max_steps)
}

impl Model for Cluster {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self.outage, self.faults)]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        steps.extend(world.steps());
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        Some(world.after(step))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("rule 11: silence proves nothing", |_, it: &World| {
                !it.witness.has_seen_rash_failover
            }),
            Property::always("rule 13: power off only the odd one out", |_, it: &World| {
                !it.witness.has_seen_rash_power_off
            }),
            Property::always("rule 14: every taint ends", |_, it: &World| {
                !it.has_ended() || !it.keeps_needless_record()
            }),
            Property::always("the disk leaves a machine that stays off", |_, it: &World| {
                !it.has_ended() || !it.is_owed_a_failover() || it.has_moved()
            }),
            Property::sometimes("the disk moves with no fault", |cluster: &Self, it: &World| {
                it.has_moved() && it.faults_left == cluster.faults
            }),
            Property::sometimes("the disk moves after all faults", |_, it: &World| {
                it.has_moved() && it.faults_left == 0
            }),
        ]
    }
}
