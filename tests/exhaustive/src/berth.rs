//! The real engine, as a value that many states can share.

use std::sync::Arc;
use std::time::Duration;

use berth_state::{Dialect, Engine, Event, Policy, Time};

use crate::cloud::LunDialect;
use crate::fingerprint::Digest;
use crate::messages::Request;
use crate::names::DRIVER;

pub(crate) struct Berth {
    engine: Engine,
    pub digest: Digest,
    /// When it was polled.
    pub polled_at: Time,
    /// What that poll asked for.
    pub requests: Vec<Arc<Request>>,
}

impl Berth {
    /// A process that gets its leases and its lists at once.
    pub(crate) fn start(policy: Policy, lists: &[Event], now: Time) -> Arc<Self> {
        let engine = Engine::new(policy, [Arc::new(LunDialect) as Arc<dyn Dialect>], 0);
        let leases = [Event::Elected, Event::DriverLease { driver: DRIVER.clone(), held: true }];
        Self::run(engine, leases.iter().chain(lists), now)
    }

    pub(crate) fn after(&self, event: Option<&Event>, now: Time) -> Arc<Self> {
        Self::run(self.engine.clone(), event, now)
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.engine.next_deadline()
    }

    fn run<'a>(
        mut engine: Engine,
        events: impl IntoIterator<Item = &'a Event>,
        mut now: Time,
    ) -> Arc<Self> {
        // The engine gives each call an instant of its own. This keeps the clock in step with it.
        let mut next_instant = || {
            now = now + Duration::from_nanos(1);
            now
        };
        events.into_iter().for_each(|event| engine.handle(event.clone(), next_instant()));
        let polled_at = next_instant();
        let actions = engine.poll(polled_at).into_iter();
        let requests = actions.flat_map(Request::all_in).map(Arc::new).collect();
        engine.reset_reporting_and_jitter();
        Arc::new(Self { digest: Digest::of(&engine), engine, polled_at, requests })
    }
}
