//! The VM of a node that has no `azure://` providerID. Like the disk driver, Berth takes the VM of the
//! node's name in the resource group of `azure.json`.

use std::collections::HashSet;
use std::sync::Mutex;

use berth_provider::lock;
use berth_state::{MachineId, NodeId, Unserved};

use crate::id::{ResourceGroup, VmPath};

const MAX_REMEMBERED: usize = 100_000;
/// A scale set ends its nodes' names in the instance ID, in this many digits of base 36.
const INSTANCE_DIGITS: usize = 6;

#[derive(Debug, Default)]
pub(crate) struct NodeNames {
    group: Option<ResourceGroup>,
    /// `vmType` rules scale sets out.
    are_all_standalone: bool,
    guesses: Mutex<HashSet<MachineId>>,
    /// The nodes whose last providerID named a VM other than the one of their name.
    named_otherwise: Mutex<HashSet<NodeId>>,
}

impl NodeNames {
    pub(crate) fn new(group: Option<ResourceGroup>, are_all_standalone: bool) -> Self {
        Self { group, are_all_standalone, ..Self::default() }
    }

    pub(crate) fn guess(&self, node: &NodeId) -> Result<MachineId, Unserved> {
        let refuse = |why| Unserved(format!("the Node has no azure:// providerID, and {why}"));
        let group = self.group.as_ref().ok_or_else(|| {
            refuse(
                "azure.json has no valid subscriptionId and resourceGroup to find its VM by name",
            )
        })?;
        if !self.are_all_standalone && may_be_in_a_scale_set(node.as_str()) {
            return Err(refuse(
                "its name is like those in a scale set; set the providerID, or set vmType to \
                 standard in azure.json if the VM is standalone",
            ));
        }
        // A Node that registers again lacks its providerID until the cloud controller sets it.
        if lock(&self.named_otherwise).contains(node) {
            return Err(refuse(
                "its last one did not name the VM of the node's name; wait for the cloud \
                 controller to set the providerID, or set it by hand",
            ));
        }
        let vm = VmPath::standalone(group, node.as_str()).filter(|vm| !vm.is_stand_in());
        let machine = vm.ok_or_else(|| refuse("its name cannot be that of a VM"))?.id();
        let mut guesses = lock(&self.guesses);
        if guesses.len() >= MAX_REMEMBERED && !guesses.contains(&machine) {
            return Err(refuse("Berth is tracking too many such nodes; restart it"));
        }
        guesses.insert(machine.clone());
        Ok(machine)
    }

    /// Notes that the node's providerID names this VM.
    pub(crate) fn confirm(&self, node: &NodeId, machine: &MachineId) {
        lock(&self.guesses).remove(machine);
        let by_name = self.group.as_ref().and_then(|it| VmPath::standalone(it, node.as_str()));
        let mut named_otherwise = lock(&self.named_otherwise);
        if by_name.is_none_or(|vm| vm.id() == *machine) {
            named_otherwise.remove(node);
        } else if named_otherwise.len() < MAX_REMEMBERED {
            named_otherwise.insert(node.clone());
        }
    }

    pub(crate) fn is_guess(&self, machine: &MachineId) -> bool {
        lock(&self.guesses).contains(machine)
    }
}

/// The first of those digits is 0 until a scale set has made 60 million instances.
fn may_be_in_a_scale_set(node: &str) -> bool {
    let digits = node.as_bytes().last_chunk::<INSTANCE_DIGITS>();
    digits.is_some_and(|digits| digits[0] == b'0' && digits.iter().all(u8::is_ascii_alphanumeric))
}
