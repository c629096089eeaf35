//! Rules 3 and 4: which device a VolumeAttachment may show.

use std::collections::BTreeSet;

use super::View;
use crate::pair::Presence;
use crate::world::World;
use crate::*;

impl View<'_> {
    /// The device in the VolumeAttachment's metadata. Kubelet uses it whatever `attached` says.
    pub(crate) fn shown(&self) -> Option<Device> {
        self.world.shown_by(self.attachment?)
    }

    /// Whether kubelet could find another disk at the shown device.
    pub(super) fn shows_wrong_device(&self) -> bool {
        let Some(shown) = self.shown() else { return false };
        if self.former_machine().is_some() {
            return true;
        }
        match &self.pair.presence {
            Presence::Present(device) => *device != shown,
            Presence::Reported(device) => *device != shown || self.is_taken_by_neighbour(&shown),
            _ => self.pair.device_taken || self.is_taken_by_neighbour(&shown),
        }
    }

    fn is_taken_by_neighbour(&self, device: &Device) -> bool {
        let there = Presence::Present(device.clone());
        let mut others = self.world.actual.pairs_on_node(&self.key.node);
        others.any(|(_, other)| {
            other.presence == there
                && other.disk != self.pair.disk
                && other.machine() == self.pair.machine()
        })
    }

    /// Whether a VolumeAttachment of another disk on this node shows the device, or soon may.
    pub(crate) fn is_shown_by_another(&self, device: &Device) -> bool {
        let actual = &self.world.actual;
        let offered = actual.pairs_on_node(&self.key.node).any(|(_, other)| {
            other.disk != self.pair.disk
                && other.volume.driver() == self.pair.volume.driver()
                && other.offered_devices().any(|it| it == device)
        });
        let same_disk = |name: &AttachmentName| {
            let pair = actual.pair_of(name).and_then(|key| actual.pair(key));
            pair.is_some_and(|pair| pair.disk == self.pair.disk)
        };
        offered
            || actual.attachments_by_node.get(&self.key.node).any(|name| {
                let other = actual
                    .attachments
                    .get(name)
                    .filter(|other| Some(&other.driver) == self.pair.volume.driver());
                other.and_then(|other| self.world.shown_by(other)).as_ref() == Some(device)
                    && !same_disk(name)
            })
    }

    /// After a shuffle, every wrong value on the node is cleared before a right one is published.
    pub(super) fn may_publish(&self, device: &Device) -> bool {
        let correcting = self.pair.former_device.is_some();
        let others_wrong =
            || self.neighbours().any(|other| other.shows_wrong_device() && !other.is_paused());
        // The cloud has since shown another disk there, and a fresh read is due.
        let outdated = self.pair.suspect && self.is_taken_by_neighbour(device);
        !(outdated || self.is_shown_by_another(device) || (correcting && others_wrong()))
    }
}

impl World {
    pub(crate) fn shown_by(&self, attachment: &Attachment) -> Option<Device> {
        let key = self.clouds.get(&attachment.driver)?.device_key();
        attachment.status.metadata.get(key).map(Device::new)
    }

    /// The devices of a node that no newcomer may be given.
    pub(crate) fn reserved_devices(
        &self,
        node: &NodeName,
        driver: &DriverName,
    ) -> BTreeSet<Device> {
        let actual = &self.actual;
        let attachments =
            actual.attachments_by_node.get(node).filter_map(|name| actual.attachments.get(name));
        let shown = attachments
            .filter(|attachment| attachment.driver == *driver)
            .filter_map(|attachment| self.shown_by(attachment));
        let pairs =
            actual.pairs_on_node(node).filter(|(_, pair)| pair.volume.driver() == Some(driver));
        let kept = pairs.flat_map(|(_, pair)| {
            pair.presence
                .device()
                .into_iter()
                .chain(&pair.former_device)
                .chain(pair.offered_devices())
        });
        shown.chain(kept.cloned()).collect()
    }
}
