//! The real engine and the real recovery, as one process runs them.

use std::sync::Arc;

use berth_state::recovery::{self, Recovery, Settings};
use berth_state::{Dialect, Engine, Event, Policy, Time};

use crate::cloud::LunDialect;
use crate::messages;
use crate::names::DRIVER;

#[derive(Clone, Hash)]
pub(super) struct Process {
    engine: Engine,
    recovery: Recovery,
}

#[derive(Clone, Hash)]
#[expect(clippy::large_enum_variant, reason = "most inputs are of the large kind")]
pub(super) enum Input {
    Engine(Event),
    Recovery(recovery::Input),
}

#[derive(Clone, Hash)]
pub(super) enum Request {
    Engine(messages::Request),
    Recovery(recovery::Request),
}

impl Process {
    pub(super) fn elected(settings: Settings, now: Time) -> Self {
        let policy =
            Policy { sync_period: None, fence_nodes: settings.fast_failover, ..Policy::default() };
        let mut engine = Engine::new(policy, [Arc::new(LunDialect) as Arc<dyn Dialect>], 0);
        engine.handle(Event::Elected, now);
        engine.handle(Event::DriverLease { driver: DRIVER.clone(), held: true }, now);
        Self { recovery: Recovery::new(settings, &mut engine, 0), engine }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.engine.next_deadline().into_iter().chain(self.recovery.next_deadline()).min()
    }

    pub(super) fn run(&mut self, inputs: Vec<Input>, now: Time) -> Vec<Request> {
        let Self { engine, recovery } = self;
        for input in inputs {
            match input {
                Input::Engine(event) => engine.handle(event, now),
                Input::Recovery(input) => recovery.handle(input, engine, now),
            }
        }
        let of_engine = engine.poll(now).into_iter().flat_map(messages::Request::all_in);
        let mut requests: Vec<_> = of_engine.map(Request::Engine).collect();
        for action in recovery.poll(engine, now) {
            if let recovery::Action::Request(_, request) = action {
                requests.push(Request::Recovery(request));
            }
        }
        engine.reset_reporting_and_jitter();
        recovery.reset_reporting_and_jitter();
        requests
    }
}
