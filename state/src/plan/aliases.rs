//! One disk on one machine is one attachment, whatever Kubernetes calls the disk or the machine.
//!
//! A handle can be written in two ways, and a machine can register under a second name. Each alias
//! has its own VolumeAttachment. The disk is attached for the first and detached for the last.

use std::time::Duration;

use super::{Reason, View};
use crate::model::{Direction, MachineId, PairKey};
use crate::pair::DiskState;

/// Kubelet also reports a volume that it only waits for. If its disk was left attached, then by this
/// time the stock controller's sync has made its next VolumeAttachment.
const RECORDED_WITHIN: Duration = Duration::from_secs(4 * 60);

impl<'a> View<'a> {
    /// Whether the other pair has this disk on, or on its way to, the machine behind this node.
    pub(super) fn is_alias_of(&self, other: &View<'_>) -> bool {
        let Some(machine) = self.serving_cloud().and(self.own_machine()) else { return false };
        other.pair.machine() == Some(machine)
            && other.former_machine().is_none()
            && *other.pair.disk() == self.disk_on(machine)
    }

    /// Whether the disk is here under another name, so that this pair gives it to nobody new.
    pub(super) fn is_attached_under_alias(&self) -> bool {
        let here = self.own_machine().into_iter().flat_map(|it| self.world.pairs.on_machine(it));
        self.others(here).any(|other| other.pair.may_hold() && self.is_alias_of(&other))
    }

    /// The disk stays until an alias that wants it has a record to take it over with.
    pub(super) fn no_alias_wants_it(&self) -> Result<(), Reason> {
        self.wanted_aliases()
            .next()
            .map_or(Ok(()), |it| Err(Reason::WantedByAlias(it.pair.title())))
    }

    /// The aliases that want the disk or may have it mounted, and have a record of their own.
    /// The disk is handed over to them instead of being detached.
    pub(crate) fn adopters(&self) -> impl Iterator<Item = View<'a>> {
        let in_use = self.same_disk_and_machine().filter(|alias| {
            alias.key.node == self.key.node && !alias.is_deleting() && alias.is_in_use()
        });
        let wanted = self.wanted_aliases().filter(|alias| alias.pair.binding().is_some());
        in_use.chain(wanted).filter(|alias| {
            alias.attachment.is_some_and(|it| it.finalizer)
                && alias.former_machine().is_none()
                && !alias.pair.may_hold()
        })
    }

    /// Rule 2: an alias is between two VolumeAttachments, so the disk can be neither taken from it
    /// nor handed over to it.
    pub(super) fn may_be_mounted_under_alias(&self) -> bool {
        self.same_disk_and_machine().any(|alias| {
            alias.key.node == self.key.node
                && alias.attachment.is_none()
                && alias.pair.may_hold()
                && alias.is_in_use()
        }) || self.may_have_been_left_attached_under_alias()
    }

    /// If an earlier process left the disk attached, only `volumesInUse` still tells of it.
    fn may_have_been_left_attached_under_alias(&self) -> bool {
        let applies = self.duties().serves_stock_controller() && self.serving_cloud().is_some();
        let Some(((_, in_use), machine)) =
            applies.then(|| self.last_report().zip(self.pair.machine())).flatten()
        else {
            return false;
        };
        let mut aliases = in_use
            .iter()
            .filter(|name| **name != self.key.volume && self.is_meant_by(name, machine));
        aliases.any(|name| {
            let key = PairKey { node: self.key.node.clone(), volume: name.clone() };
            View::new(self.world, &key).is_none_or(|alias| {
                let awaits_attachment =
                    alias.pods_want() && alias.node.is_some() && alias.attachment.is_none();
                // If it awaits none, or the disk is there though this pair never attached it, the
                // doubt lasts until the unmount.
                let is_anothers = self.attachment.is_some_and(|it| !it.status.attached)
                    && matches!(self.pair.cloud.disk(), DiskState::Confirmed(_));
                let since = alias.pair.work.since().filter(|_| awaits_attachment && !is_anothers);
                !alias.pair.may_hold()
                    && self.adopters().all(|adopter| *adopter.key != key)
                    && since.is_none_or(|since| self.before(since + RECORDED_WITHIN))
            })
        })
    }

    fn wanted_aliases(&self) -> impl Iterator<Item = View<'a>> {
        let world = self.world;
        let nodes = self.pair.machine().into_iter().flat_map(|it| world.node_states.on_machine(it));
        self.others(nodes.flat_map(|node| world.pairs.on_node(node))).filter(|other| {
            other.pair.driver() == self.pair.driver()
                && other.direction() == Direction::Attach
                && other.pods_want()
                && other.is_alias_of(self)
        })
    }

    fn own_machine(&self) -> Option<&'a MachineId> {
        Some(&self.target().ok()?.machine)
    }
}
