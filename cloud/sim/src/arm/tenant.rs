//! Every resource that the simulated principal can reach: making, finding and deleting them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    error::{Error, Result},
    key::{Key, boot_disk_id, compute_path, guid, last_segment, respell_group},
    model::{Entry, ManagedDisk, Troubles, Vm},
    operation::Operations,
    quirks::Quirks,
    spec::{DeltaCall, DiskSpec, Placement, PowerState, VmKind},
};
use crate::{Disk, Machine};

#[derive(Default)]
pub(super) struct Tenant {
    pub(super) vms: BTreeMap<Key, Vm>,
    pub(super) disks: BTreeMap<Key, ManagedDisk>,
    pub(super) operations: Operations,
    pub(super) quirks: Quirks,
    pub(super) delta_call: DeltaCall,
    pub(super) delta_refusal: Option<&'static str>,
    pub(super) release_lag: Duration,
    pub(super) page_size: Option<usize>,
    pub(super) failing_page: Option<usize>,
    pub(super) link_base: Option<String>,
    /// Subscriptions, resource groups and uniform scale sets. They outlive what was in them.
    containers: HashSet<Key>,
    /// How often each standalone VM's id has been asked for.
    uses: HashMap<Key, u64>,
    serials_issued: u64,
}

impl Tenant {
    fn next_serial(&mut self) -> u64 {
        self.serials_issued += 1;
        self.serials_issued
    }

    pub(super) fn add_vm(&mut self, name: &str, slots: usize, mut placement: Placement) -> Machine {
        let serial = self.next_serial();
        if placement.kind == VmKind::Standalone {
            self.avoid_namesakes(name, &mut placement);
        }
        let group = compute_path(&placement.subscription, &placement.group);
        let scale_set = &placement.scale_set;
        let (id, node_name) = match placement.kind {
            VmKind::Standalone => (format!("{group}/virtualMachines/{name}"), name.to_owned()),
            VmKind::Uniform => (
                format!("{group}/virtualMachineScaleSets/{scale_set}/virtualMachines/{serial}"),
                format!("{scale_set}{}", six_base36_digits(serial)).to_lowercase(),
            ),
            VmKind::Flexible => {
                (format!("{group}/virtualMachines/{scale_set}_{serial:08x}"), name.to_lowercase())
            }
        };
        let machine = Machine {
            node_id: node_name.clone(),
            node_name,
            provider_id: format!("azure://{}", respell_group(&id, str::to_lowercase)),
        };
        self.create_vm(id, machine.clone(), slots, placement);
        machine
    }

    /// A name used again in one group would be the same id, so it goes to a group of its own.
    fn avoid_namesakes(&mut self, name: &str, placement: &mut Placement) {
        let group = compute_path(&placement.subscription, &placement.group);
        let id = Key::new(&format!("{group}/virtualMachines/{name}"));
        let uses = self.uses.entry(id).or_default();
        *uses += 1;
        if *uses > 1 {
            placement.group = format!("{}_{uses}", placement.group);
        }
    }

    fn create_vm(&mut self, id: String, machine: Machine, slots: usize, placement: Placement) {
        let key = Key::new(&id);
        let mut boot_disk = ManagedDisk::new(boot_disk_id(&key), DiskSpec::default());
        boot_disk.boots = Some(key.clone());
        self.disks.insert(Key::new(&boot_disk.id), boot_disk);
        self.add_containers(&key);
        let vm = Vm {
            other_fields: usual_other_fields(&machine, &placement),
            machine,
            id,
            placement,
            serial: self.next_serial(),
            slots,
            power: PowerState::Running,
            has_ephemeral_os_disk: false,
            revision: 1,
            entries: Vec::new(),
            operation: None,
            troubles: Troubles::default(),
        };
        self.vms.insert(key, vm);
    }

    pub(super) fn recreate_vm(&mut self, key: &Key) {
        if let Some(old) = self.delete_vm(key) {
            self.create_vm(old.id, old.machine, old.slots, old.placement);
            // An etag of the old VM must not match the new one.
            if let Some(new) = self.vms.get_mut(key) {
                new.revision += old.revision;
            }
        }
    }

    pub(super) fn delete_vm(&mut self, key: &Key) -> Option<Vm> {
        let vm = self.vms.remove(key)?;
        self.operations.preempt(vm.operation);
        self.disks.remove(&Key::new(&boot_disk_id(key)));
        let holder = self.holder_id(&vm);
        for entry in &vm.entries {
            if entry.settings.deleted_with_vm && entry.guest_sees_it() {
                self.delete_disk(&entry.disk);
            } else if let Some(disk) = self.disks.get_mut(&entry.disk) {
                disk.listed_on.remove(key);
                if !entry.is_leftover() {
                    disk.orphaned_by = Some((holder.clone(), Instant::now()));
                }
            }
        }
        Some(vm)
    }

    pub(super) fn add_disk(&mut self, spec: DiskSpec) -> Disk {
        let name = guid(self.next_serial());
        let group = compute_path(&spec.subscription, &spec.group);
        let handle = format!("{group}/disks/pvc-{name}");
        let key = Key::new(&handle);
        self.add_containers(&key);
        self.disks.insert(key, ManagedDisk::new(handle.clone(), spec));
        Disk { handle }
    }

    pub(super) fn delete_disk(&mut self, key: &Key) {
        let deleted = self.disks.remove(key);
        for vm in deleted.into_iter().flat_map(|disk| disk.listed_on) {
            self.edit_entries(&vm, |entries| entries.retain(|entry| entry.disk != *key));
        }
    }

    fn add_containers(&mut self, key: &Key) {
        let containers = [Some(key.subscription()), key.group(), key.scale_set()];
        (self.containers).extend(containers.into_iter().flatten().map(Key::new));
    }

    /// The only way in which entries change, so that the etag and the disks' side keep in step.
    pub(super) fn edit_entries(&mut self, key: &Key, edit: impl FnOnce(&mut Vec<Entry>)) {
        let Some(vm) = self.vms.get_mut(key) else {
            return;
        };
        for entry in &vm.entries {
            if let Some(disk) = self.disks.get_mut(&entry.disk) {
                disk.listed_on.remove(key);
            }
        }
        edit(&mut vm.entries);
        vm.revision += 1;
        for entry in &vm.entries {
            if let Some(disk) = self.disks.get_mut(&entry.disk) {
                disk.listed_on.insert(key.clone());
            }
        }
    }

    pub(super) fn check_containers(&self, key: &Key) -> Result<()> {
        let containers = [
            (Some(key.subscription()), "SubscriptionNotFound"),
            (key.group(), "ResourceGroupNotFound"),
            (key.scale_set(), "ParentResourceNotFound"),
        ];
        containers.into_iter().try_for_each(|(id, code)| match id {
            Some(id) if !self.containers.contains(id) => Err(Error::not_found(code, id)),
            _ => Ok(()),
        })
    }

    pub(super) fn vm(&self, key: &Key) -> Result<&Vm> {
        self.check_containers(key)?;
        self.vms.get(key).ok_or_else(|| match key.scale_set() {
            None => Error::not_found("ResourceNotFound", key.as_str()),
            Some(_) if self.quirks.gone_instance_is_invalid_parameter => {
                let id = last_segment(key.as_str());
                let message = format!(
                    "The provided instanceId {id} is not an active Virtual Machine Scale Set VM \
                     instanceId."
                );
                Error::invalid_parameter("instanceIds", message)
            }
            Some(_) => Error::not_found("NotFound", key.as_str()),
        })
    }

    /// The handle that the disk was made with, or else the id as given.
    pub(super) fn handle(&self, id: &str) -> Disk {
        let known = self.disks.get(&Key::new(id));
        let handle = known.map_or(id, |disk| &disk.id).to_owned();
        Disk { handle }
    }

    /// Each VM that lists the disk, with its entry.
    pub(super) fn listings(&self, disk: &ManagedDisk) -> impl Iterator<Item = (&Vm, &Entry)> {
        let key = Key::new(&disk.id);
        let vms = disk.listed_on.iter().filter_map(|vm| self.vms.get(vm));
        vms.filter_map(move |vm| Some((vm, vm.entry(&key)?)))
    }

    /// The VMs that have a claim on the disk, as `managedBy` spells them.
    pub(super) fn managed_by(&self, disk: &ManagedDisk) -> Vec<String> {
        let booted = disk.boots.as_ref().and_then(|vm| self.vms.get(vm));
        let lingering = (disk.orphaned_by.as_ref())
            .filter(|(_, deleted_at)| deleted_at.elapsed() < self.release_lag);
        self.listings(disk)
            .filter_map(|(vm, entry)| (!entry.is_leftover()).then_some(vm))
            .chain(booted)
            .map(|vm| self.holder_id(vm))
            .chain(lingering.map(|(id, _)| id.clone()))
            .collect()
    }

    pub(super) fn holder_id(&self, vm: &Vm) -> String {
        let id = match vm.id.rsplit_once('/') {
            Some((parent, _)) if self.quirks.uniform_holder_by_name => {
                format!("{parent}/{}", vm.name())
            }
            _ => vm.id.clone(),
        };
        self.as_listed(&id)
    }

    /// An id as lists spell it.
    pub(super) fn as_listed(&self, id: &str) -> String {
        if self.quirks.upper_case_groups {
            respell_group(id, str::to_uppercase)
        } else {
            id.to_owned()
        }
    }
}

/// Includes a user-assigned identity, which a round trip through the generated models loses.
fn usual_other_fields(machine: &Machine, placement: &Placement) -> Value {
    let (subscription, group) = (&placement.subscription, &placement.group);
    let providers = format!("/subscriptions/{subscription}/resourceGroups/{group}/providers");
    let identity = format!("{providers}/Microsoft.ManagedIdentity/userAssignedIdentities/kubelet");
    let name = &machine.node_name;
    let interface = format!("{providers}/Microsoft.Network/networkInterfaces/{name}");
    json!({
        "tags": { "owner": "someone-else" },
        "identity": { "type": "UserAssigned", "userAssignedIdentities": { identity: {} } },
        "properties": {
            "hardwareProfile": { "vmSize": "Standard_D8s_v5" },
            "osProfile": { "computerName": name },
            "networkProfile": { "networkInterfaces": [{ "id": interface }] },
        },
    })
}

fn six_base36_digits(number: u64) -> String {
    let digit = |place| char::from_digit((number / 36_u64.pow(place) % 36) as u32, 36);
    (0..6).rev().filter_map(digit).collect()
}
