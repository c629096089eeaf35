//! What a test can do to any cloud.

use std::{error::Error, fmt, sync::Weak, time::Duration};

use crate::{Call, CallKind, Controls, FaultRule, Hypervisor, MachineState};

/// A virtual machine, under the names that Kubernetes knows it by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Machine {
    pub node_name: String,
    /// The CSINode's `nodeID`.
    pub node_id: String,
    pub provider_id: String,
}

/// A disk, under its CSI volume handle.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Disk {
    pub handle: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Running,
    Stopping,
    Stopped,
    /// Looks stopped, but wakes with its file systems mounted.
    Hibernated,
}

/// An attach or a detach that the API accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: CallKind,
    pub machine: Machine,
    pub disk: Disk,
    /// The machine's power at the moment of acceptance.
    pub power: Power,
}

/// The cloud's refusal of something done by hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SimError {
    /// The code that the API would have answered with.
    pub code: &'static str,
    pub message: String,
}

impl fmt::Display for SimError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl Error for SimError {}

pub(crate) fn environment<const N: usize>(variables: [(&str, &str); N]) -> Vec<(String, String)> {
    variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// A simulated cloud. A control aimed at a machine or disk that does not exist does nothing.
pub trait Cloud: Send + Sync {
    /// The CSI driver's name.
    fn driver(&self) -> &'static str;

    /// The key of the publish context that names the device.
    fn device_key(&self) -> &'static str;

    /// The base URL, without a trailing slash.
    fn endpoint(&self) -> String;

    /// The flags that point `berth` at this cloud.
    fn berth_args(&self) -> Vec<String>;

    /// Credentials that this cloud accepts and no real one does.
    fn berth_env(&self) -> Vec<(String, String)>;

    /// Adds a running machine with room for `slots` data disks.
    ///
    /// Where the cloud allows, its node name is `name`, and a name used again gives a different
    /// machine under the same node name. Where ids are made of names, the two [`Machine`]s are equal.
    fn add_machine(&self, name: &str, slots: usize) -> Machine;

    fn add_disk(&self) -> Disk;

    /// Adds a disk that several machines can hold at once.
    fn add_shared_disk(&self) -> Disk;

    fn boot_disk(&self, machine: &Machine) -> Disk;

    /// Deletes the disk, even from under a machine.
    fn delete_disk(&self, disk: &Disk);

    /// Frees the machine's data disks. It is not found from now on.
    fn delete_machine(&self, machine: &Machine);

    fn set_power(&self, machine: &Machine, power: Power);

    /// Gives the machine a disk of its own, which a power-off may erase.
    fn add_local_disk(&self, _machine: &Machine) {}

    /// Attaches at once and returns the device: `device`, or else the disk's
    /// [`fixed_device`](Self::fixed_device), or else the first free one.
    fn attach_by_hand(
        &self,
        machine: &Machine,
        disk: &Disk,
        device: Option<&str>,
    ) -> Result<String, SimError>;

    /// Detaches at once.
    fn detach_by_hand(&self, machine: &Machine, disk: &Disk);

    /// Some valid device names, for [`attach_by_hand`](Self::attach_by_hand).
    fn devices(&self) -> Vec<String>;

    /// The only device at which the node plugin looks for this disk, on a cloud where that follows
    /// from the disk's name. A provider has no choice of device there.
    fn fixed_device(&self, _disk: &Disk) -> Option<String> {
        None
    }

    /// Whether the API's detach has a force option.
    fn has_forced_detach(&self) -> bool {
        true
    }

    /// Every machine whose guest can see the disk (attached, or still detaching), with the device.
    /// This is the truth, never an old read.
    fn holders(&self, disk: &Disk) -> Vec<(Machine, String)>;

    /// The disk that the guest would find at `device`. This too is the truth.
    fn disk_at(&self, machine: &Machine, device: &str) -> Option<Disk>;

    /// What a [`Hypervisor`] should run. `None` if the machine is gone, or if this cloud cannot
    /// have one.
    fn machine_state(&self, _machine: &Machine) -> Option<MachineState> {
        None
    }

    /// How many attaches and detaches have yet to end, counting those that are stuck and those
    /// that a [`Fault::Delay`](crate::Fault::Delay) still holds back.
    fn operations_pending(&self) -> usize;

    /// How long operations accepted from now on take. At zero, the default, the reply still says
    /// "in progress", and the first poll finds it done.
    fn set_operation_time(&self, time: Duration);

    /// Keeps accepted operations in progress until released.
    fn hold_operations(&self, held: bool);

    /// The state behind the methods below, which work alike on every cloud.
    fn controls(&self) -> &Controls;

    /// Delays every reply. The answer is computed first, so a slow read is old when it arrives.
    fn set_latency(&self, latency: Duration) {
        self.controls().set_latency(latency);
    }

    /// Puts real machines behind this cloud, for as long as `hypervisor` lives.
    fn set_hypervisor(&self, hypervisor: Weak<dyn Hypervisor>) {
        self.controls().set_hypervisor(hypervisor);
    }

    /// Leaves a machine stopping when its power-off is accepted, until its power is set by hand.
    fn hold_power_offs(&self, held: bool) {
        self.controls().hold_power_offs(held);
    }

    /// Turns the published token buckets on, as they start, or off.
    fn enforce_quotas(&self, on: bool) {
        self.controls().enforce_quotas(on);
    }

    /// Adds a rule. A call suffers one fault at most: that of the oldest rule that fires.
    fn inject(&self, rule: FaultRule) {
        self.controls().faults().add(rule);
    }

    fn clear_faults(&self) {
        self.controls().faults().clear();
    }

    /// The most recent calls, in the order in which they were answered.
    fn calls(&self) -> Vec<Call> {
        self.controls().log().to_vec()
    }

    /// Like [`calls`](Self::calls), and empties the log.
    fn take_calls(&self) -> Vec<Call> {
        self.controls().log().take()
    }

    /// Tells `observer` of each attach or detach that the API accepts, before the caller hears.
    ///
    /// No lock is held, so it may call back into the cloud. It should do so through a `Weak`, or
    /// the cloud is never dropped.
    fn on_change(&self, observer: Box<dyn Fn(&Change) + Send + Sync>) {
        self.controls().observe(observer.into());
    }
}
