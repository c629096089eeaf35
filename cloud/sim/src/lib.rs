//! Clouds on loopback, for the real SDKs to talk to.
//!
//! Each simulator enforces what its cloud enforces and misbehaves on demand. A test written
//! against [`Cloud`] runs on all of them; what only one cloud can do is on that cloud's own type.
//!
//! ```text
//! request ─▶ server ─▶ faults ─▶ credentials ─▶ quotas ─▶ model ─▶ call log ─▶ latency ─▶ reply
//!                                                           ▲
//!                                  a test's own hands ──────┘
//! ```
//!
//! Nothing runs in the background: an operation whose time has come ends when the model is next
//! looked at. No code is shared with the providers, so one misreading cannot hide in both.

mod arm;
mod bucket;
mod calls;
mod cloud;
mod controls;
mod csi;
mod ec2;
mod fault;
mod gce;
mod hypervisor;
mod listener;
mod schedule;
mod server;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use arm::{
    Arm, Caching, DataDisk, DeltaCall, DiskSettings, DiskSpec, Oddity, OperationFailure, Placement,
    PowerState, Quirks, TokenRequest, VmKind,
};
pub use calls::{Call, CallKind};
pub use cloud::{Change, Cloud, Disk, Machine, Power, SimError};
pub use controls::Controls;
pub use csi::{CsiCapability, CsiDriver, CsiMode, Listed, PublishRequest, UnpublishRequest};
pub use ec2::{Ec2, InstanceState, Visibility};
pub use fault::{Fault, FaultRule};
pub use gce::{
    AccessMode, AttachMode, Gce, InstanceStatus, OperationError, PdSpec, PdType, Permission,
    QuotaGroup, Replication,
};
pub use hypervisor::{Hypervisor, MachineState};

/// Ignores poison, so that one failed test is not buried under the failures that would follow.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
