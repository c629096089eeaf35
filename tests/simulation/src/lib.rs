//! The real [`berth_state::Engine`] in a simulated world, on a fake clock.
//!
//! ```text
//!            ┌── watches, replies ──┐      ┌── outcomes, readings ──┐
//!            │                      ▼      ▼                        │
//! kubelets ─ API server ◀─ writes ── engine ── calls ─▶ provider ─ cloud
//!            └──────────────────▶  checker  ◀───────────────────────┘
//! ```
//!
//! A [`World`] is scripted by a scenario test, or by [`run_seed`] from a seed. Either way the
//! checker holds it against the safety rules at every step.

#![expect(clippy::expect_used, clippy::panic, reason = "test code")]

mod berth;
mod chaos;
mod check;
mod cloud;
mod cluster;
mod faults;
mod inspect;
mod seed;
mod time;
mod trace;
mod world;

pub use check::{Excuse, Rule, Violation};
pub use cloud::{CLOUD_DRIVER, Flavor, TAKE_OVER_ATTRIBUTE};
pub use cluster::{
    Api, FOREIGN_DRIVER, Marks, NodeTraits, Store, allow_take_over, claim_name, cloud_volume,
    csi_volume, iscsi_volume, many_node_volume,
};
pub use faults::Fault;
pub use seed::{Report, Totals, run_seed};
pub use time::{millis, minutes, seconds};
pub use world::{Setup, World};
