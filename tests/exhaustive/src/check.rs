//! Hands the world to Stateright, and reports what it found.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use berth_state::{Mode, Policy};
use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

use crate::names::Disk;
use crate::properties;
use crate::steps::Step;
use crate::world::World;

/// How much is explored. There are always two nodes, and each pod moves once.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub mode: Mode,
    /// One or two. Each has a pod of its own.
    pub volumes: u8,
    pub faults: u8,
    /// Whether the first attach is explored too. If not, the pods start with their disks mounted.
    pub first_attach: bool,
    /// Whether all messages may overtake each other. If not, that takes a fault.
    pub any_order: bool,
    pub verification: bool,
    /// The check gives up, and fails, after this many steps.
    pub max_steps: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            mode: Mode::Controller,
            volumes: 1,
            faults: 2,
            first_attach: false,
            any_order: false,
            verification: false,
            max_steps: 2_000_000,
        }
    }
}

impl Bounds {
    pub(crate) fn disks(&self) -> &'static [Disk] {
        if self.volumes < 2 { &[Disk::X] } else { &Disk::ALL }
    }

    pub(crate) fn policy(&self) -> Policy {
        let sync_period = self.verification.then_some(Duration::from_secs(10));
        Policy { mode: self.mode, sync_period, ..Policy::default() }
    }

    /// Takes the first step each time, until a pod would move.
    fn mount_disks(&self, mut world: World) -> Option<World> {
        loop {
            match *world.steps(self).iter().find(|step| world.faults_in(**step) == 0)? {
                Step::MovePod(_) => return Some(world),
                step => world = world.after(step, self)?,
            }
        }
    }
}

/// Stateright's view of the bounds.
pub(crate) struct Cluster(pub Bounds);

impl Model for Cluster {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        let world = World::new(&self.0);
        if self.0.first_attach { vec![world] } else { Vec::from_iter(self.0.mount_disks(world)) }
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        steps.extend(world.steps(&self.0));
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        world.after(step, &self.0)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(&self.0)
    }
}

/// What a check found.
pub struct Report {
    states: usize,
    steps: usize,
    depth: usize,
    failures: Vec<String>,
}

impl Report {
    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        write!(f, "{} states, {} steps, depth {}", self.states, self.steps, self.depth)
    }
}

pub fn check(bounds: Bounds) -> Report {
    explore(Cluster(bounds), bounds.max_steps)
}

/// Explores breadth first, so that a counterexample is short. One thread keeps the result the
/// same from run to run.
pub(crate) fn explore<M>(model: M, max_steps: usize) -> Report
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Hash + PartialEq + Send + Sync,
    M::Action: Clone + fmt::Debug + PartialEq,
{
    let builder = model.checker().finish_when(HasDiscoveries::AnyFailures);
    let checker = builder.target_state_count(max_steps).spawn_bfs().join();
    let (mut found, mut failures, mut unreached) = (checker.discoveries(), Vec::new(), Vec::new());
    for Property { expectation, name, condition } in checker.model().properties() {
        match (expectation, found.remove(name)) {
            (Expectation::Always, Some(path)) => {
                // Stateright's path may go on past the first state that breaks the property.
                let path = path.into_vec().into_iter();
                let sound = path.take_while(|(world, _)| condition(checker.model(), world));
                let steps: Vec<_> = sound.filter_map(|(_, step)| step).collect();
                failures.push(format!("{name}: broken after {} steps", steps.len()));
                failures.extend(steps.iter().map(|step| format!("    {step:?}")));
            }
            (Expectation::Sometimes, None) => unreached.push(format!("{name}: never happens")),
            _ => {}
        }
    }
    let steps = checker.state_count();
    if steps >= max_steps {
        failures.push(format!("gave up after {steps} steps"));
    }
    // A search that stopped early says nothing about what can be reached.
    let failures = if failures.is_empty() { unreached } else { failures };
    Report { states: checker.unique_state_count(), steps, depth: checker.max_depth(), failures }
}
