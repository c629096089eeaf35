//! Which mounts on a node are dead, and whether new pods would get a working one (rule 12).

use super::view::{ACT_WITHIN, RECHECK_AFTER, may_trigger_recovery};
use super::{Halt, Planned, View};
use crate::model::{Drift, Location, PairKey, VolumeName};
use crate::plan::View as PairView;
use crate::recovery::{CloudMachine, Request, Restart, Wait};

impl<'a> View<'a> {
    /// The volumes that pods want, and whose disk the cloud has confirmed to have vanished or moved.
    pub(super) fn broken(&self) -> impl Iterator<Item = PairView<'a>> {
        self.pairs().filter(|volume| may_trigger_recovery(volume) && self.is_broken(volume))
    }

    fn is_broken(&self, volume: &PairView<'_>) -> bool {
        volume.pods_want()
            && volume.knows_machine()
            && (volume.has_dead_mount() || self.is_unrepaired(volume))
    }

    /// A disk that a verification has missed may be deleted, which takes longer to confirm.
    pub(super) fn is_there_for_a_new_pod(&self, volume: &PairView<'a>) -> Planned {
        if self.is_broken(volume) {
            self.is_available(volume)
        } else if volume.pair.check.missing_since().is_some() && volume.knows_machine() {
            Err(Wait::DiskUnavailable(volume.pair.title()).into())
        } else {
            Ok(())
        }
    }

    /// A monitor repairs nothing, so there the disagreement itself lasts.
    fn is_unrepaired(&self, volume: &PairView<'_>) -> bool {
        let differs = || matches!(volume.drift(), Some(Drift::NotAttached | Drift::Moved { .. }));
        // The VolumeAttachment is read first, as the stock programs may have begun a detach.
        (!volume.duties().attaches && volume.pair.write.is_idle() && differs())
            || self.differing.contains(volume.key)
    }

    /// Whether Berth has attached the disk again, or the stock attacher could.
    pub(super) fn is_available(&self, volume: &PairView<'a>) -> Planned {
        let is_available = if self.is_unrepaired(volume) {
            self.is_free_or_moved(volume)?
        } else {
            volume.attachment.is_some_and(|it| it.is_finished() && it.status.is_cleanly_attached())
                && volume.published_device().as_ref() == volume.pair.cloud.device()
        };
        if is_available { Ok(()) } else { Err(Wait::DiskUnavailable(volume.pair.title()).into()) }
    }

    fn is_free_or_moved(&self, volume: &PairView<'a>) -> Planned<bool> {
        let (driver, id) =
            volume.pair.driver().zip(volume.pair.machine()).ok_or(Wait::NoMachine)?;
        let (machine, disk) =
            (CloudMachine { driver: driver.clone(), id: id.clone() }, volume.pair.disk());
        let request = || Request::Locate(machine.clone(), disk.clone());
        let read = self.work.locations.get(disk).ok_or_else(|| Halt::Read(request()))?;
        let helps = |location: &Option<Location>| match location {
            Some(Location::Elsewhere(holders)) => holders.is_empty() || volume.is_shared(),
            // If somebody has put it back, only this read knows, and the mount is as dead.
            Some(Location::Here(_)) => true,
            Some(Location::Changing) | None => false,
        };
        let is_recent = self.is_within(RECHECK_AFTER);
        // Two reads follow each other here, so this one may be a little older than the other.
        Ok(helps(self.read(read, is_recent, request)?.0)
            && helps(self.read(read, self.is_within(5 * ACT_WITHIN), request)?.0))
    }

    /// Whether the next pod gets a new mount.
    pub(super) fn has_left(&self, volume: &VolumeName, restart: &Restart) -> bool {
        let world = self.world;
        if world.duties.attaches {
            let is_in_use = world.nodes.get(self.name).is_some_and(|it| it.in_use.contains(volume));
            let is_dead =
                world.node_states.get(self.name).and_then(|it| it.dead_mounts.get(volume));
            return !is_in_use || is_dead.is_none();
        }
        // The stock controller attaches again only under a new VolumeAttachment.
        let key = PairKey { node: self.name.clone(), volume: volume.clone() };
        let current = PairView::new(world, &key).and_then(|it| it.revision());
        current.is_none_or(|it| Some(&it.uid) != restart.attachment.as_ref())
    }
}
