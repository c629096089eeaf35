//! The program around a provider, as a test plays it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use berth_provider::{BudgetSettings, CallResult, Host, SecretKey, lock};
use berth_state::Failure;

/// Holds the lease until told otherwise.
pub struct TestHost {
    settings: BudgetSettings,
    has_lease: AtomicBool,
    calls: Mutex<Vec<(&'static str, CallResult)>>,
    secrets: Mutex<HashMap<String, Result<Vec<u8>, Failure>>>,
}

impl TestHost {
    pub fn new() -> Arc<Self> {
        Self::with_settings(BudgetSettings::default())
    }

    pub fn with_settings(settings: BudgetSettings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            has_lease: AtomicBool::new(true),
            calls: Mutex::default(),
            secrets: Mutex::default(),
        })
    }

    pub fn set_lease(&self, held: bool) {
        self.has_lease.store(held, Ordering::SeqCst);
    }

    /// Sets what a read of `NAMESPACE/NAME/KEY` gives.
    pub fn set_secret(&self, path: &str, value: Result<Vec<u8>, Failure>) {
        lock(&self.secrets).insert(path.to_owned(), value);
    }

    /// The calls that the provider has accounted for.
    pub fn recorded_calls(&self) -> Vec<(&'static str, CallResult)> {
        self.calls().clone()
    }

    fn calls(&self) -> MutexGuard<'_, Vec<(&'static str, CallResult)>> {
        lock(&self.calls)
    }
}

#[async_trait]
impl Host for TestHost {
    fn budget_settings(&self) -> BudgetSettings {
        self.settings
    }

    fn may_change_cloud(&self) -> bool {
        self.has_lease.load(Ordering::SeqCst)
    }

    fn may_power_off(&self) -> bool {
        self.may_change_cloud()
    }

    fn record_call(&self, call: &'static str, result: CallResult) {
        self.calls().push((call, result));
    }

    async fn read_secret(&self, key: &SecretKey) -> Result<Option<Vec<u8>>, Failure> {
        lock(&self.secrets).get(&format!("{key}/{}", key.key)).cloned().transpose()
    }
}
