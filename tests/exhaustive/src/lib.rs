//! Runs the real [`berth_state::Engine`] through every interleaving of a small cluster, with
//! Stateright. `docs/exhaustive-check.md` gives the bounds, and says what is left out.

#![cfg(feature = "check")]

mod api;
mod berth;
mod check;
mod clock;
mod cloud;
mod fingerprint;
mod kubelet;
mod messages;
mod names;
mod properties;
mod recovery;
mod steps;
mod stock;
mod world;

pub use check::{Bounds, Report, check};
pub use recovery::{Outage, check_recovery};
