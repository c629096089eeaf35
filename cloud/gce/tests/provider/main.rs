//! The provider against the Compute Engine simulator.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

mod cleanup_label;
mod contract;
mod credentials;
mod disks;
mod open_handles;
mod operations;
mod quotas;
mod reads;
mod replies;
mod support;
