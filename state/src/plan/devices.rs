//! Rules 3 and 4: which device a VolumeAttachment may publish.

use std::collections::BTreeSet;

use super::View;
use crate::model::{Device, DiskId, Drift};
use crate::pair::DiskState;

impl View<'_> {
    /// The device that the VolumeAttachment sends kubelet to.
    pub(crate) fn published_device(&self) -> Option<Device> {
        self.cloud()?.published_device(&self.attachment?.status, Some(self.pair.disk()))
    }

    /// The only device at which the node plugin can find the disk, if there is no choice.
    pub(super) fn fixed_device(&self) -> Option<Device> {
        self.cloud()?.fixed_device(self.pair.disk())
    }

    /// How the cloud differs from the VolumeAttachment. Only a finished one is judged, so the stock
    /// programs' work in flight never counts.
    pub(crate) fn drift(&self) -> Option<Drift> {
        self.attachment.filter(|attachment| attachment.is_finished())?;
        match (self.former_machine(), self.pair.cloud.disk(), self.published_device()) {
            (Some(former), ..) => Some(Drift::MachineReplaced { former: former.clone() }),
            (_, DiskState::Absent, _) => Some(Drift::NotAttached),
            (_, DiskState::Confirmed(actual), Some(published)) if *actual != published => {
                Some(Drift::Moved { published, actual: actual.clone() })
            }
            _ => None,
        }
    }

    /// Whether kubelet could find another disk at the published device.
    pub(crate) fn publishes_wrong_device(&self) -> bool {
        let Some(published) = self.published_device() else { return false };
        match self.pair.cloud.disk() {
            _ if self.former_machine().is_some() => true,
            DiskState::Confirmed(device) => *device != published,
            DiskState::Recorded(device) => {
                *device != published || self.has_other_disk_at(&published)
            }
            _ => self.pair.check.is_device_taken() || self.has_other_disk_at(&published),
        }
    }

    /// After a shuffle, every wrong value on the node is cleared before a right one is published.
    pub(super) fn may_publish(&self, device: &Device) -> bool {
        let is_correcting = self.pair.repair.former_device().is_some();
        let others_are_wrong =
            || self.same_node().any(|it| it.publishes_wrong_device() && !it.is_paused());
        // The cloud has since shown another disk there, and a fresh read is due.
        let is_outdated = self.pair.check.is_suspect() && self.has_other_disk_at(device);
        !(is_outdated
            || self.is_published_by_another(device)
            || (is_correcting && others_are_wrong()))
    }

    /// Whether a VolumeAttachment of another disk on this node publishes the device, or soon may.
    pub(super) fn is_published_by_another(&self, device: &Device) -> bool {
        let own = Some(self.pair.disk());
        self.published_on_node().any(|(disk, published)| disk != own && published == *device)
    }

    /// The devices of the node that no newcomer may be given.
    pub(super) fn reserved_devices(&self) -> BTreeSet<Device> {
        let pairs = self
            .world
            .pairs
            .on_node(&self.key.node)
            .filter(|(_, it)| it.driver() == self.pair.driver());
        let held = pairs
            .flat_map(|(_, it)| it.cloud.device().into_iter().chain(it.repair.former_device()));
        self.published_on_node().map(|(_, device)| device).chain(held.cloned()).collect()
    }

    /// The devices that this driver's VolumeAttachments on the node publish or soon may, each with
    /// its disk if that is known.
    fn published_on_node(&self) -> impl Iterator<Item = (Option<&DiskId>, Device)> {
        let (world, driver) = (self.world, self.pair.driver());
        let stored = world.attachments.on_node(&self.key.node).filter_map(move |name| {
            let (cloud, attachment) = (
                self.cloud()?,
                world.attachments.get(name).filter(|it| Some(&it.driver) == driver)?,
            );
            let disk = world.pairs.of_attachment(name).map(|(_, pair)| pair.disk());
            // Kubelet goes to a fixed device during a repair too, for as long as `attached` is true.
            let fixed = || cloud.fixed_device(disk.filter(|_| attachment.status.attached)?);
            Some((disk, cloud.published_device(&attachment.status, disk).or_else(fixed)?))
        });
        let pairs =
            world.pairs.on_node(&self.key.node).filter(move |(_, it)| it.driver() == driver);
        stored.chain(pairs.flat_map(|(_, it)| {
            it.write.maybe_published().map(|device| (Some(it.disk()), device.clone()))
        }))
    }

    fn has_other_disk_at(&self, device: &Device) -> bool {
        let there = DiskState::Confirmed(device.clone());
        self.world.pairs.on_node(&self.key.node).any(|(_, other)| {
            *other.cloud.disk() == there
                && other.disk() != self.pair.disk()
                && other.machine() == self.pair.machine()
        })
    }
}
