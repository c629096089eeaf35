//! What each mode makes Berth responsible for. No other module looks at the mode.

use crate::model::Mode;

#[derive(Clone, Copy)]
pub(crate) struct Duties {
    /// Berth stands in for the stock attach/detach controller. Pods decide what is wanted, and
    /// Berth makes the VolumeAttachments and writes `volumesAttached`.
    pub controls: bool,
    /// Berth stands in for the attacher of each driver whose lease it holds. If not, it only reports.
    pub attaches: bool,
}

impl Duties {
    pub(crate) fn of(mode: Mode) -> Self {
        Self { controls: mode == Mode::Controller, attaches: mode != Mode::Monitor }
    }

    /// Whether Berth attaches what the stock controller asks for.
    pub(crate) fn serves_stock_controller(self) -> bool {
        self.attaches && !self.controls
    }
}
