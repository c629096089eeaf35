//! What this process may do right now. It is checked just before every write and every cloud
//! change, on a monotonic clock, so that a process that was paused past its lease does nothing when
//! it wakes.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use berth_state::DriverName;
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Authority(Mutex<Grants>);

#[derive(Default)]
struct Grants {
    /// `--leader-elect=false`
    unconditional: bool,
    standing_down: bool,
    main_until: Option<Instant>,
    driver_until: HashMap<DriverName, Instant>,
}

impl Authority {
    pub(crate) fn is_leader(&self) -> bool {
        let grants = self.grants();
        grants.unconditional || grants.main_until.is_some_and(|until| Instant::now() < until)
    }

    /// A driver's lease counts only together with the main one.
    pub(super) fn holds_lease_of(&self, driver: &DriverName) -> bool {
        let leased = {
            let grants = self.grants();
            grants.unconditional
                || grants.driver_until.get(driver).is_some_and(|until| Instant::now() < *until)
        };
        leased && self.is_leader()
    }

    /// A change that was queued before a stand-down is not sent during it.
    pub(crate) fn may_send_change(&self, driver: &DriverName) -> bool {
        self.holds_lease_of(driver) && !self.grants().standing_down
    }

    /// Recovery takes no driver's lease, since it neither attaches nor detaches.
    pub(crate) fn may_recover(&self) -> bool {
        self.is_leader() && !self.grants().standing_down
    }

    pub(crate) fn set_standing_down(&self, standing_down: bool) {
        self.grants().standing_down = standing_down;
    }

    pub(crate) fn revoke(&self) {
        *self.grants() = Grants::default();
    }

    pub(super) fn grant_all(&self) {
        self.grants().unconditional = true;
    }

    pub(super) fn grant_main(&self, until: Instant) {
        self.grants().main_until = Some(until);
    }

    pub(super) fn grant_driver(&self, driver: &DriverName, until: Instant) {
        self.grants().driver_until.insert(driver.clone(), until);
    }

    fn grants(&self) -> MutexGuard<'_, Grants> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
