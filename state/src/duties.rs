//! What each mode makes Berth responsible for. No other module looks at the mode.

use crate::model::Mode;

#[derive(Clone, Copy)]
pub(crate) struct Duties {
    /// Berth stands in for the stock attach/detach controller. Pods decide what is wanted, and
    /// Berth makes the VolumeAttachments and writes `volumesAttached`.
    pub controls: bool,
    /// Berth stands in for the attacher of each driver whose lease it holds. If not, it only reports.
    pub attaches: bool,
    /// False in a driver's own pod, with the stock attacher's rights. No pod, claim, CSIDriver or
    /// Node is known there, and the stock controller alone answers for rule 2.
    pub sees_nodes: bool,
}

impl Duties {
    pub(crate) fn of(mode: Mode) -> Self {
        let (controls, attaches) = (mode == Mode::Controller, mode != Mode::Monitor);
        Self { controls, attaches, sees_nodes: true }
    }

    pub(crate) fn of_drop_in_attacher() -> Self {
        Self { sees_nodes: false, ..Self::of(Mode::Attacher) }
    }

    /// Whether Berth attaches what the stock controller asks for.
    pub(crate) fn serves_stock_controller(self) -> bool {
        self.attaches && !self.controls
    }
}
