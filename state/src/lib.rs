//! Desired state, actual state and the reconciler, as a pure state machine.
//!
//! [`Event`]s and the time go into an [`Engine`]; [`Action`]s and the next deadline come out.
//! Nothing here does I/O or reads a clock, so a seed replays exactly.
//!
//! `docs/architecture.md` says which module owns which fact. Comments cite the safety rules of
//! `docs/safety.md` by number.

// Each group imports only from the groups above it.
mod index;
mod model;

mod clock;
mod clouds;
mod duties;
mod verify;

mod cache;
mod limits;
mod machine;

mod node;

mod pair;

mod world;

mod plan;

mod report;

mod engine;

pub mod recovery;

pub use engine::{Engine, Inspection, PairReport, Verdict};
pub use model::*;
pub use report::{CloudSummary, PartialSummary, Summary, WaitSummary, remount_commands};
pub use verify::{Finding, compare_listing, compare_location};
