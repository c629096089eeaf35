//! All the models, and the loop that lets time pass for them.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_state::*;

use crate::berth::{Counted, Process};
use crate::check::Checker;
use crate::cloud::Cloud;
use crate::cluster::{Kubelet, Stock};
use crate::faults::Faults;
use crate::time::{Clock, Timeline};
use crate::trace::Trace;
use crate::*;

/// More steps than this within one second mean that something spins.
const MOST_STEPS_PER_SECOND: u32 = 20_000;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub policy: Policy,
    pub recovery: recovery::Settings,
    pub flavor: Flavor,
    /// The stock attacher starts with the driver's lease. In `monitor` mode it always does.
    pub stock_attacher: bool,
    /// Berth is told of no pod, claim, CSIDriver or Node.
    pub is_drop_in: bool,
}

type Task = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub api: Api,
    pub(crate) policy: Policy,
    pub(crate) recovery: recovery::Settings,
    pub(crate) flags_changed_at: Time,
    pub(crate) is_drop_in: bool,
    pub(crate) has_leases: bool,
    pub(crate) replaces_pods_at_once: bool,
    pub(crate) cloud: Cloud,
    pub(crate) kubelets: BTreeMap<MachineId, Kubelet>,
    pub(crate) stock: Stock,
    pub(crate) process: Process,
    /// What the leader would store on its Lease at each time.
    pub(crate) counted: Timeline<Counted>,
    pub(crate) steps_per_poll: usize,
    pub(crate) checker: Checker,
    pub(crate) faults: Faults,
    pub(crate) clock: Clock,
    pub(crate) rng: fastrand::Rng,
    pub(crate) trace: Trace,
    /// What the engine asked for. Kept only along with the trace.
    pub(crate) journal: Vec<Action>,
    pub(crate) recovery_journal: Vec<recovery::Action>,
    pub(crate) incidents: Vec<Incident>,
    tasks: BTreeMap<(Time, u64), Task>,
    scheduled: u64,
}

impl World {
    /// An empty cluster with no faults, in which Berth is about to be elected.
    pub fn new(setup: Setup) -> Self {
        Self::seeded(setup, fastrand::Rng::with_seed(0), true)
    }

    pub(crate) fn seeded(setup: Setup, rng: fastrand::Rng, traced: bool) -> Self {
        let Setup { policy, recovery, flavor, stock_attacher, is_drop_in } = setup;
        let clock = Clock::default();
        let mut world = Self {
            api: Api::new(&clock),
            cloud: Cloud::new(flavor, clock.clone()),
            kubelets: BTreeMap::new(),
            stock: Stock::new(stock_attacher || policy.mode == Mode::Monitor),
            process: Process::new(0, &policy, &recovery, (flavor, is_drop_in), clock.now()),
            is_drop_in,
            counted: Timeline::default(),
            steps_per_poll: usize::MAX,
            checker: Checker::default(),
            faults: Faults::default(),
            trace: Trace::new(clock.clone(), traced),
            journal: Vec::new(),
            tasks: BTreeMap::new(),
            scheduled: 0,
            recovery_journal: Vec::new(),
            incidents: Vec::new(),
            has_leases: recovery.fast_failover,
            replaces_pods_at_once: false,
            flags_changed_at: Time::EPOCH,
            policy,
            recovery,
            clock,
            rng,
        };
        world.start_process(Duration::ZERO);
        world
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Lets time pass. Panics if a safety rule is broken.
    pub fn run(&mut self, span: Duration) {
        if let Err(violation) = self.try_run(span) {
            panic!("{violation}");
        }
    }

    /// Runs until the condition holds, and panics if that takes longer than `limit`.
    #[track_caller]
    pub fn within(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) {
        let end = self.now() + limit;
        if let Err(violation) = self.advance(end, &condition) {
            panic!("{violation}");
        }
        assert!(condition(self), "not within {limit:?}; waiting for {:?}", self.summary().waits);
    }

    /// Runs for `span`, and panics as soon as the condition does not hold.
    #[track_caller]
    pub fn throughout(&mut self, span: Duration, condition: impl Fn(&Self) -> bool) {
        let start = self.now();
        if let Err(violation) = self.advance(start + span, &|world| !condition(world)) {
            panic!("{violation}");
        }
        assert!(condition(self), "held for only {:?} of {span:?}", self.now().since(start));
    }

    pub(crate) fn try_run(&mut self, span: Duration) -> Result<(), Violation> {
        self.advance(self.now() + span, &|_| false)
    }

    fn advance(&mut self, end: Time, stop: &dyn Fn(&Self) -> bool) -> Result<(), Violation> {
        let (mut second, mut steps) = (0, 0);
        loop {
            self.announce_changes();
            self.checker.verdict()?;
            if stop(self) || !self.step(end) {
                return Ok(());
            }
            let now = self.now().unix_seconds();
            (second, steps) = (now, if now == second { steps + 1 } else { 0 });
            self.require(steps < MOST_STEPS_PER_SECOND, Rule::Settles, format_args!("it spins"));
        }
    }

    /// Does the next thing that is due by `end`, if there is one.
    fn step(&mut self, end: Time) -> bool {
        let turn = self.process.next_turn.filter(|turn| *turn <= end);
        let until = turn.unwrap_or(end);
        if let Some(next) = self.tasks.first_entry().filter(|next| next.key().0 <= until) {
            self.clock.advance_to(next.key().0);
            next.remove()(self);
            return true;
        }
        self.clock.advance_to(until);
        turn.inspect(|_| self.give_engine_a_turn()).is_some()
    }

    pub(crate) fn after(&mut self, delay: Duration, task: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.tasks.insert((self.now() + delay, self.scheduled), Box::new(task));
    }

    /// Schedules the task after a random delay.
    pub(crate) fn soon(&mut self, longest: Duration, task: impl FnOnce(&mut Self) + 'static) {
        let delay = self.up_to(longest);
        self.after(delay, task);
    }

    pub(crate) fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(0..=longest.as_micros() as u64))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.trace.text());
        }
    }
}
