//! The provider against the ARM simulator.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

mod batches;
mod busy;
mod contract;
mod credentials;
mod deleted_disks;
mod disks;
mod fallback;
mod luns;
mod node_names;
mod operations;
mod quotas;
mod reads;
mod replies;
mod secret;
mod support;
