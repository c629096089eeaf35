//! Whether each cloud has ever accepted this replica's credentials.

use std::collections::BTreeMap;
use std::sync::Mutex;

use berth_provider::lock;
use berth_state::{DriverName, Failure};

use crate::logging::{printable, shortened};

/// The clouds that have not, each with the last failure.
#[derive(Default)]
pub(crate) struct Logins(Mutex<BTreeMap<DriverName, Option<Failure>>>);

impl Logins {
    pub(crate) fn of(drivers: impl Iterator<Item = DriverName>) -> Self {
        Self(Mutex::new(drivers.map(|driver| (driver, None)).collect()))
    }

    /// One success is enough: a later outage of the cloud must not make every replica unready.
    /// Returns whether this is news.
    pub(crate) fn record(&self, driver: &DriverName, failure: Option<Failure>) -> bool {
        let mut unproven = lock(&self.0);
        match (unproven.get_mut(driver), failure) {
            (Some(last), Some(failure)) => last.replace(failure).is_none(),
            _ => unproven.remove(driver).is_some(),
        }
    }

    pub(crate) fn unproven(&self) -> Vec<DriverName> {
        lock(&self.0).keys().cloned().collect()
    }

    pub(crate) fn doubt(&self) -> Option<String> {
        let unproven = lock(&self.0);
        let (driver, failure) = unproven.iter().max_by_key(|(_, failure)| failure.is_some())?;
        Some(match failure {
            Some(failure) => {
                format!("the cloud of {driver} cannot be read: {}", printable(&shortened(failure)))
            }
            None => format!("the credentials for {driver} have not been tried yet"),
        })
    }
}
