//! The stock attacher's finalizer on PersistentVolumes. Berth's own detach does not need the
//! PersistentVolume, but that attacher's does, should the cluster switch back.

use super::{Engine, Item};
use crate::time::{Backoff, Retry};
use crate::*;

#[derive(Default)]
pub(super) struct PvWrite {
    in_flight: Option<Uid>,
    retry: Retry,
}

impl Engine {
    pub(super) fn reconcile_pv(&mut self, name: &PvName) {
        if self.pv_writes.get(name).is_some_and(|write| write.in_flight.is_some()) {
            return;
        }
        let Some((uid, driver, present)) = self.finalizer_change(name) else {
            self.pv_writes.remove(name);
            return;
        };
        let write = self.pv_writes.entry(name.clone()).or_default();
        if self.world.now < write.retry.at {
            return self.agenda.mark_at(Item::Pv(name.clone()), write.retry.at);
        }
        write.in_flight = Some(uid.clone());
        self.actions.push(Action::PvFinalizer { pv: name.clone(), uid, driver, present });
    }

    /// As with the stock attacher, the finalizer outlives a detach and goes with the volume.
    fn finalizer_change(&self, name: &PvName) -> Option<(Uid, DriverName, bool)> {
        let (desired, actual) = (&self.world.desired, &self.world.actual);
        let pv = desired.pvs.get(name).filter(|pv| !pv.paused && pv.finalizer == pv.deleting)?;
        let volume = pv.volume()?;
        let driver = volume.driver().filter(|driver| self.world.serves(driver))?;
        let mut pairs = actual.pairs_of_disk(&self.world.disk_of(volume));
        let needed = actual.attachments_by_pv.get(name).next().is_some()
            || pairs.any(|(_, pair)| pair.pv() == Some(name) && (pair.creating || pair.may_hold()));
        let uid = desired.pvs.uid(name)?;
        (needed != pv.finalizer).then(|| (uid.clone(), driver.clone(), needed))
    }

    pub(super) fn on_pv_reply(&mut self, name: &PvName, reply: Reply<PvName, PersistentVolume>) {
        let Some(write) = self.pv_writes.get_mut(name) else { return };
        let Some(uid) = write.in_flight.take() else { return };
        // Also after a success, which then paces a write that does not stick.
        write.retry.fail(Backoff::API, self.world.now, &mut self.jitter);
        let pvs = &mut self.world.desired.pvs;
        let delta = match reply {
            Reply::Done(object) => pvs.replied(object),
            Reply::Gone => pvs.vanished(name, &uid),
            Reply::Conflict | Reply::Failed(_) => None,
        };
        if let Some(delta) = delta {
            self.pv_changed(delta);
        }
        self.agenda.mark(Item::Pv(name.clone()));
    }
}
