//! Desired state, actual state and the reconciler, as a pure state machine.
//!
//! [`Event`]s and the time go into an [`Engine`]; [`Action`]s and the next deadline come out.
//! Nothing here does I/O or reads a clock, so a seed replays exactly.
//!
//! ```text
//! pods, claims, PVs ─▶ desired ─┐
//!                               ├─▶ plan (pure) ─▶ engine ─▶ actions
//! nodes, attachments ─▶ actual ─┘                    ▲          │
//!                                                    └─ results ┘
//! ```
//!
//! Comments cite the safety rules of `docs/safety.md` by number.

mod absence;
mod action;
mod actual;
mod attributes;
mod cloud;
mod dead_mount;
mod desired;
mod engine;
mod event;
mod index;
mod input;
mod mirror;
mod names;
mod notice;
mod objects;
mod pair;
mod plan;
mod policy;
mod power;
mod status;
mod text;
mod time;
mod wait;
mod world;

pub use action::*;
pub use attributes::Attributes;
pub use cloud::*;
pub use dead_mount::remount_commands;
pub use engine::{
    CloudSummary, Engine, Inspection, PairReport, Role, Summary, Verdict, WaitSummary,
};
pub use event::*;
pub use input::{Input, ObjectKind};
pub use names::*;
pub use notice::*;
pub use objects::*;
pub use policy::*;
pub use text::Text;
pub use time::Time;
pub use wait::*;
