//! In `attacher` mode: a disk that an earlier process kept attached between two VolumeAttachments.
//!
//! Only `volumesInUse` still tells of it. Rule 2: a pair that has the same disk under another
//! spelling of the handle must wait for that unmount too.

use std::time::Duration;

use super::View;
use crate::*;

/// Kubelet also reports a volume that it only waits for. If it is the kept one, then by this time
/// the stock controller's sync has made its next VolumeAttachment.
const RECORDED_WITHIN: Duration = Duration::from_secs(4 * 60);

impl View<'_> {
    /// A time to come, if the disk may be mounted here under a spelling that no pair holds.
    pub(crate) fn may_be_kept_until(&self) -> Option<Time> {
        let cloud = self.serving_cloud().filter(|_| self.mode() == Mode::Attacher)?;
        let ((_, in_use), machine) = (self.kubelets_word()?, self.pair.machine()?);
        let respelt = in_use.iter().filter(|name| {
            let named = || self.world.disk_of(&Volume::named((*name).clone()));
            **name != self.key.volume && cloud.disk_on(&named(), machine) == self.pair.disk
        });
        let doubts = respelt.filter_map(|name| {
            let key = PairKey { node: self.key.node.clone(), volume: name.clone() };
            let since = match View::new(self.world, &key) {
                Some(twin) if twin.pair.may_hold() || self.heirs().any(|heir| heir == key) => {
                    return None;
                }
                Some(twin) if twin.awaits_attachment() => {
                    twin.pair.progress.work.map(|(_, since)| since)
                }
                // Otherwise the doubt lasts until the unmount.
                _ => None,
            };
            Some(since.unwrap_or(self.now()) + RECORDED_WITHIN)
        });
        doubts.max().filter(|until| self.now() < *until)
    }

    /// Aliases that want the disk or may have it mounted, and have a record of their own.
    /// The disk passes to them instead of being detached.
    pub(crate) fn heirs(&self) -> impl Iterator<Item = PairKey> {
        let heirs = self.twins().filter(|it| it.key.node == self.key.node && it.awaits_adoption());
        let recorded = self.wanted_aliases().filter(|alias| {
            alias.attachment.is_some_and(|it| it.finalizer)
                && alias.pair.binding.is_some()
                && !alias.pair.may_hold()
        });
        heirs.chain(recorded).map(|heir| heir.key.clone())
    }

    fn awaits_attachment(&self) -> bool {
        self.pods_want() && self.node.is_some() && self.attachment.is_none()
    }

    fn awaits_adoption(&self) -> bool {
        self.mode() == Mode::Attacher
            && self.attachment.is_some_and(|it| it.finalizer && it.deleted.is_none())
            && !self.pair.may_hold()
            && self.former_machine().is_none()
            && self.is_in_use()
    }
}
