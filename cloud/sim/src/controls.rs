//! The knobs and records that every simulator has.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::{Change, Hypervisor, Power, calls::CallLog, fault::Faults, lock};

type Observer = Arc<dyn Fn(&Change) + Send + Sync>;

/// The cloud-neutral part of a simulator. Tests reach it through [`Cloud`](crate::Cloud).
#[derive(Default)]
pub struct Controls {
    faults: Mutex<Faults>,
    log: Mutex<CallLog>,
    observers: Mutex<Vec<Observer>>,
    hypervisor: Mutex<Option<Weak<dyn Hypervisor>>>,
    latency: Mutex<Duration>,
    quotas_lifted: AtomicBool,
    power_offs_held: AtomicBool,
    delayed_mutations: AtomicUsize,
}

impl Controls {
    pub(crate) fn faults(&self) -> MutexGuard<'_, Faults> {
        lock(&self.faults)
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, CallLog> {
        lock(&self.log)
    }

    pub(crate) fn observe(&self, observer: Observer) {
        lock(&self.observers).push(observer);
    }

    pub(crate) fn announce(&self, change: &Change) {
        // Copied out, because an observer may call back into the cloud.
        let observers = lock(&self.observers).clone();
        for observer in observers {
            observer(change);
        }
    }

    pub(crate) fn hypervisor(&self) -> Option<Arc<dyn Hypervisor>> {
        lock(&self.hypervisor).as_ref()?.upgrade()
    }

    pub(crate) fn set_hypervisor(&self, hypervisor: Weak<dyn Hypervisor>) {
        *lock(&self.hypervisor) = Some(hypervisor);
    }

    pub(crate) fn latency(&self) -> Duration {
        *lock(&self.latency)
    }

    pub(crate) fn set_latency(&self, latency: Duration) {
        *lock(&self.latency) = latency;
    }

    pub(crate) fn quotas_enforced(&self) -> bool {
        !self.quotas_lifted.load(SeqCst)
    }

    pub(crate) fn enforce_quotas(&self, on: bool) {
        self.quotas_lifted.store(!on, SeqCst);
    }

    pub(crate) fn hold_power_offs(&self, held: bool) {
        self.power_offs_held.store(held, SeqCst);
    }

    /// What becomes of a machine when a power-off is accepted.
    pub(crate) fn power_after_stop(&self) -> Power {
        if self.power_offs_held.load(SeqCst) { Power::Stopping } else { Power::Stopped }
    }

    /// Read this before the model's own count, so that one passing between them is not missed.
    pub(crate) fn delayed_mutations(&self) -> usize {
        self.delayed_mutations.load(SeqCst)
    }

    /// Counts a mutation as delayed until the guard is dropped.
    pub(crate) fn delay_mutation(&self) -> DelayedMutation<'_> {
        self.delayed_mutations.fetch_add(1, SeqCst);
        DelayedMutation(self)
    }
}

pub(crate) struct DelayedMutation<'a>(&'a Controls);

impl Drop for DelayedMutation<'_> {
    fn drop(&mut self) {
        self.0.delayed_mutations.fetch_sub(1, SeqCst);
    }
}
