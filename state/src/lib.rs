//! Desired state, actual state and the reconciler, as a pure state machine.

mod cloud;
mod names;

pub use cloud::*;
pub use names::*;
