//! Rule 1: which other pairs keep a disk from this one.

use super::{DetachPermit, View};
use crate::clouds::Cloud;
use crate::model::{Csi, Direction, Force, PersistentVolume, Volume, Wait};
use crate::pair::Entry;

impl<'a> View<'a> {
    /// Whether several nodes may have the disk. Every PersistentVolume for it must agree.
    pub(crate) fn is_shared(&self) -> bool {
        let allows = |volume: &Volume| {
            let access = volume.csi.as_ref().and_then(|csi| csi.attributes.access());
            volume.multi_attach
                && self.cloud().zip(access).is_none_or(|(cloud, access)| cloud.shares(access))
        };
        allows(self.pair.volume())
            && self.pvs().filter_map(PersistentVolume::volume).all(|volume| allows(volume))
    }

    /// Whether this pair has its disk, or has a claim on it.
    pub(crate) fn claims_disk(&self) -> bool {
        let pair = self.pair;
        let is_recorded = self.attachment.is_some() || pair.write.is_creating();
        let is_listed = || pair.work.entry() == Entry::List || self.may_be_listed();
        if self.serving_cloud().is_some() {
            pair.may_hold() || (is_recorded && !self.is_deleting())
        } else if pair.attachment_name().is_some() {
            is_recorded || is_listed() || pair.cloud.is_only_listed()
        } else {
            is_listed() || pair.may_hold()
        }
    }

    /// Fails if a pair of the same disk for which `holds` is true stands in the way of an attach.
    pub(super) fn exclusive(&self, holds: impl Fn(&View<'a>) -> bool) -> Result<(), Wait> {
        let is_shared = self.is_shared();
        let yields = |other: &View<'_>| {
            (is_shared && other.key.node != self.key.node)
                || self.is_alias_of(other)
                || self.may_take_from(other)
        };
        let holder = self.competitors().find(|other| holds(other) && !yields(other));
        holder.map_or(Ok(()), |holder| Err(Wait::HeldByNode(holder.key.node.clone())))
    }

    /// The holders that let go in the attach itself, by the cloud's own force option.
    pub(crate) fn forced_holders(&self) -> impl Iterator<Item = View<'a>> {
        self.competitors()
            .filter(|other| other.pair.machine().is_some() && self.may_take_from(other))
    }

    /// That takes a person's annotation, and an ordinary detach that was tried and has failed.
    fn may_take_from(&self, holder: &View<'_>) -> bool {
        let failure = holder.pair.cloud.failed(Direction::Detach).map(|it| &it.cause);
        let allows_it =
            |(cloud, csi): (&Cloud, &Csi)| cloud.can_take_over(self.pair.disk(), &csi.attributes);
        matches!(failure, Some(Wait::Refused(_) | Wait::OutcomeUnknown(_)))
            && self.world.sees_cluster()
            && holder.key.node != self.key.node
            && holder.is_deleting()
            && !holder.is_paused()
            && holder.permit_after_withdrawal() == Ok(DetachPermit::Forced(Force::Annotation))
            && self.serving_cloud().zip(self.pair.volume().csi.as_ref()).is_some_and(allows_it)
    }
}
