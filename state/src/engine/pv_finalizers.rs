//! The stock attacher's finalizer on PersistentVolumes. Berth's own detach does not need the
//! PersistentVolume, but that attacher's does, should the cluster switch back.

use crate::clock::{Backoff, Retry};
use crate::index::HashMap;
use crate::model::{Action, DriverName, PvName, Time, Uid};
use crate::world::World;

#[derive(Clone, Default)]
#[cfg_attr(feature = "fingerprint", derive(Hash))]
pub(super) struct PvFinalizers(HashMap<PvName, Write>);

#[derive(Clone, Default, Hash)]
struct Write {
    in_flight: Option<Uid>,
    retry: Retry,
}

impl PvFinalizers {
    /// Returns when to look at the PersistentVolume again.
    pub(super) fn reconcile(
        &mut self,
        world: &World,
        name: &PvName,
        requests: &mut Vec<Action>,
    ) -> Option<Time> {
        if self.0.get(name).is_some_and(|write| write.in_flight.is_some()) {
            return None;
        }
        let Some((uid, driver, present)) = needed_change(world, name) else {
            self.0.remove(name);
            return None;
        };
        let write = self.0.entry(name.clone()).or_default();
        if world.now < write.retry.at() {
            return Some(write.retry.at());
        }
        write.in_flight = Some(uid.clone());
        requests.push(Action::PvFinalizer { pv: name.clone(), uid, driver, present });
        None
    }

    /// Returns the UID that the request was about, or `None` for a duplicate reply.
    pub(super) fn on_reply(
        &mut self,
        name: &PvName,
        now: Time,
        jitter: &mut fastrand::Rng,
    ) -> Option<Uid> {
        let write = self.0.get_mut(name)?;
        // A success backs off too, which paces a write that does not stick.
        write.in_flight.take().inspect(|_| write.retry.fail(Backoff::API, now, jitter))
    }
}

/// As with the stock attacher, the finalizer outlives a detach and goes with the volume.
fn needed_change(world: &World, name: &PvName) -> Option<(Uid, DriverName, bool)> {
    let pvs = world.desired.pvs();
    let pv = pvs.get(name).filter(|pv| !pv.paused && pv.finalizer == pv.deleting)?;
    let volume = pv.volume()?;
    let driver = volume.driver().filter(|driver| world.serves(driver))?;
    let mut pairs = world.pairs.of_disk(&world.clouds.disk_of(volume));
    let is_needed = world.attachments.of_pv(name).next().is_some()
        || pairs.any(|(_, pair)| {
            pair.pv() == Some(name) && (pair.write.is_creating() || pair.may_hold())
        });
    (is_needed != pv.finalizer).then_some((pvs.uid(name)?.clone(), driver.clone(), is_needed))
}
