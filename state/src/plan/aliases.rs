//! One disk on one machine is one attachment, whatever Kubernetes calls the disk or the machine.
//!
//! A handle can be spelt in two ways, and a machine can register under a second name. Each name has
//! its own VolumeAttachment. The disk is attached for the first and detached for the last.

use super::View;
use crate::{Failure, MachineId, Unresolved, Wait};

impl<'a> View<'a> {
    /// Whether the other pair has this disk on, or on its way to, the machine behind this node.
    pub(super) fn is_alias_of(&self, other: &View<'_>) -> bool {
        let Some(machine) = self.serving_cloud().and(self.own_machine()) else { return false };
        other.pair.machine() == Some(machine)
            && other.former_machine().is_none()
            && other.pair.disk == self.disk_on(machine)
    }

    /// Whether the disk is here under another name, so that this pair gives it to nobody new.
    pub(super) fn is_attached_under_alias(&self) -> bool {
        let actual = &self.world.actual;
        let here = self.own_machine().into_iter().flat_map(|it| actual.pairs_on_machine(it));
        self.others(here).any(|other| other.pair.may_hold() && self.is_alias_of(&other))
    }

    /// The pairs that want the disk to stay on this pair's machine.
    pub(super) fn wanted_aliases(&self) -> impl Iterator<Item = View<'a>> {
        let actual = &self.world.actual;
        let nodes = self.pair.machine().into_iter().flat_map(|it| actual.nodes_by_machine.get(it));
        self.others(nodes.flat_map(|node| actual.pairs_on_node(node))).filter(|other| {
            other.pair.volume.driver() == self.pair.volume.driver()
                && other.is_wanted()
                && other.pods_want()
                && !other.is_deleting()
                && other.is_alias_of(self)
        })
    }

    /// The disk stays until an alias that wants it has a record to take it over with.
    pub(super) fn no_alias_wants_it(&self) -> Result<(), Wait> {
        match self.wanted_aliases().next() {
            Some(alias) => Err(Wait::PossiblyWanted(Unresolved::Invalid(Failure::new(format!(
                "{} is the same disk, and is wanted on the same machine",
                alias.pair.title()
            ))))),
            None => Ok(()),
        }
    }

    fn own_machine(&self) -> Option<&'a MachineId> {
        let machine = &self.target().ok()?.machine;
        let is_free = self.attachment.is_none() && !self.pair.may_hold();
        (is_free || self.former_machine().is_none()).then_some(machine)
    }
}
