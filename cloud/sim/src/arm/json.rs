//! VMs and disks, as ARM shows them.

use serde_json::{Value, json};

use super::{
    Arm,
    key::{Key, boot_disk_id, compute_path, guid, last_segment},
    model::{Departure, Entry, Link, ManagedDisk, Vm},
    spec::{Oddity, PowerState, VmKind},
    tenant::Tenant,
};

const CREATED: &str = "2026-01-01T00:00:00.0000000+00:00";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Model,
    ModelAndStatus,
    StatusOnly,
}

/// Where a resource is shown, which decides how its ids are spelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shown {
    Alone,
    InList,
}

impl Tenant {
    pub(super) fn show_vm(&self, vm: &Vm, detail: Detail, shown: Shown) -> Value {
        let mut json = match detail {
            Detail::StatusOnly => json!({}),
            Detail::Model | Detail::ModelAndStatus => self.model(vm, shown),
        };
        json["id"] = self.spell(&vm.id, shown).into();
        json["name"] = vm.name().into();
        json["location"] = Arm::LOCATION.into();
        json["type"] = "Microsoft.Compute/virtualMachines".into();
        json["properties"]["vmId"] = guid(vm.serial).into();
        json["properties"]["provisioningState"] = vm.provisioning_state().into();
        if detail != Detail::Model {
            json["properties"]["instanceView"] = self.instance_view(vm);
        }
        match vm.placement.kind {
            VmKind::Standalone => {}
            VmKind::Uniform => {
                json["type"] = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines".into();
                json["instanceId"] = last_segment(&vm.id).into();
            }
            VmKind::Flexible => {
                let id = self.spell(&scale_set_id(vm), shown);
                json["properties"]["virtualMachineScaleSet"] = json!({ "id": id });
            }
        }
        json
    }

    fn model(&self, vm: &Vm, shown: Shown) -> Value {
        let mut json = vm.other_fields.clone();
        json["etag"] = vm.etag().into();
        json["properties"]["timeCreated"] = CREATED.into();
        json["properties"]["storageProfile"] = self.storage_profile(vm, shown);
        if let Some(zone) = &vm.placement.zone {
            json["zones"] = json!([zone]);
        }
        if vm.troubles.oddity == Some(Oddity::UnknownValues) {
            json["identity"] = json!({ "type": "SystemAssigned,UserAssigned" });
            json["properties"]["timeCreated"] = "0001-01-01T00:00:00".into();
            json["properties"]["storageProfile"]["osDisk"]["osType"] = "FreeBSD".into();
        }
        json
    }

    pub(super) fn storage_profile(&self, vm: &Vm, shown: Shown) -> Value {
        let boot_disk = boot_disk_id(&Key::new(&vm.id));
        let mut managed_disk = self.managed_disk(&boot_disk, shown);
        let encryption_set = (self.disks.get(&Key::new(&boot_disk)))
            .and_then(|disk| disk.spec.encryption_set.as_ref());
        if let Some(id) = encryption_set {
            managed_disk["diskEncryptionSet"] = json!({ "id": id });
        }
        let data_disks = match vm.troubles.oddity {
            Some(Oddity::UnreadableDisks) => json!([{ "lun": "first", "managedDisk": 7 }]),
            _ => (vm.entries.iter()).map(|entry| self.data_disk(entry, shown)).collect(),
        };
        let mut json = json!({
            "osDisk": {
                "osType": "Linux",
                "name": last_segment(&boot_disk),
                "createOption": "FromImage",
                "caching": "ReadWrite",
                "managedDisk": managed_disk,
                "deleteOption": "Delete",
            },
        });
        if vm.has_ephemeral_os_disk {
            json["osDisk"]["diffDiskSettings"] = json!({ "option": "Local" });
        }
        json["dataDisks"] = data_disks;
        json
    }

    fn data_disk(&self, entry: &Entry, shown: Shown) -> Value {
        let settings = &entry.settings;
        let id = match shown {
            Shown::Alone if self.quirks.lower_case_disk_ids => entry.disk.as_str(),
            _ => &entry.spelling,
        };
        let mut json = json!({
            "lun": entry.lun,
            "name": last_segment(id),
            "createOption": "Attach",
            "caching": settings.caching,
            "writeAcceleratorEnabled": settings.write_accelerator,
            "deleteOption": if settings.deleted_with_vm { "Delete" } else { "Detach" },
            "diskSizeGB": self.disks.get(&entry.disk).map(|disk| disk.spec.size_gb),
            "toBeDetached": entry.leaving.is_some(),
        });
        json["managedDisk"] = self.managed_disk(id, shown);
        if let Some(id) = &settings.encryption_set {
            json["managedDisk"]["diskEncryptionSet"] = json!({ "id": id });
        }
        if entry.leaving == Some(Departure::Forced) {
            json["detachOption"] = "ForceDetach".into();
        }
        json
    }

    fn managed_disk(&self, id: &str, shown: Shown) -> Value {
        let sku = self.disks.get(&Key::new(id)).map(|disk| &disk.spec.sku);
        json!({ "storageAccountType": sku, "id": self.spell(id, shown) })
    }

    pub(super) fn instance_view(&self, vm: &Vm) -> Value {
        let mut statuses = vec![provisioning_status(vm.provisioning_state())];
        let power = match vm.power {
            PowerState::Running => Some("running"),
            PowerState::Stopped => Some("stopped"),
            PowerState::Deallocated | PowerState::Hibernated => Some("deallocated"),
            PowerState::Unreported => None,
            _ if self.quirks.omits_changing_power => None,
            PowerState::Starting => Some("starting"),
            PowerState::Stopping => Some("stopping"),
            PowerState::Deallocating => Some("deallocating"),
        };
        statuses.extend(power.map(|power| status(&format!("PowerState/{power}"), "Info")));
        if vm.power == PowerState::Hibernated {
            statuses.push(status("HibernationState/Hibernated", "Info"));
        }
        if vm.troubles.oddity == Some(Oddity::UnknownValues) {
            statuses.push(status("OSState/specialized", "Verbose"));
        }
        let mut json = json!({ "computerName": vm.machine.node_name, "statuses": statuses });
        if !self.quirks.omits_disk_statuses {
            json["disks"] = disk_views(vm);
        }
        json
    }

    pub(super) fn show_disk(&self, disk: &ManagedDisk, shown: Shown) -> Value {
        let spec = &disk.spec;
        let holders = self.managed_by(disk);
        let mut json = json!({
            "id": self.spell(&disk.id, shown),
            "name": last_segment(&disk.id),
            "type": "Microsoft.Compute/disks",
            "location": Arm::LOCATION,
            "tags": spec.tags,
            "sku": { "name": spec.sku },
            "properties": {
                "creationData": { "createOption": "Empty" },
                "diskSizeGB": spec.size_gb,
                "diskState": if holders.is_empty() { "Unattached" } else { self.held_state(disk) },
                "encryption": match &spec.encryption_set {
                    Some(id) => json!({
                        "type": "EncryptionAtRestWithCustomerKey",
                        "diskEncryptionSetId": id,
                    }),
                    None => json!({ "type": "EncryptionAtRestWithPlatformKey" }),
                },
                "provisioningState": "Succeeded",
                "timeCreated": CREATED,
            },
        });
        if let Some(zone) = &spec.zone {
            json["zones"] = json!([zone]);
        }
        if disk.is_shared() {
            json["properties"]["maxShares"] = spec.max_shares.into();
        }
        if let Some(first) = holders.first() {
            json["managedBy"] = first.as_str().into();
            if disk.is_shared() {
                json["managedByExtended"] = holders.into();
            }
        }
        json
    }

    fn held_state(&self, disk: &ManagedDisk) -> &'static str {
        let mut listings = self.listings(disk).peekable();
        let deallocated = listings.peek().is_some()
            && listings.all(|(vm, _)| vm.power == PowerState::Deallocated);
        if deallocated && self.quirks.reserved_when_deallocated { "Reserved" } else { "Attached" }
    }

    fn spell(&self, id: &str, shown: Shown) -> String {
        match shown {
            Shown::Alone => id.to_owned(),
            Shown::InList => self.as_listed(id),
        }
    }
}

pub(super) fn scale_set_id(vm: &Vm) -> String {
    let group = compute_path(&vm.placement.subscription, &vm.placement.group);
    format!("{group}/virtualMachineScaleSets/{}", vm.placement.scale_set)
}

fn disk_views(vm: &Vm) -> Value {
    let view = |id: &str, state| {
        let statuses = [provisioning_status(state)];
        json!({ "name": last_segment(id), "statuses": statuses })
    };
    let data_disks = vm.entries.iter().map(|entry| {
        let state = match (entry.link, entry.leaving) {
            (Link::Attached, None) => "Succeeded",
            (Link::Failed, None) => "Failed",
            _ if vm.operation.is_some() => "Updating",
            _ => "Failed",
        };
        view(&entry.spelling, state)
    });
    let boot_disk = view(&boot_disk_id(&Key::new(&vm.id)), "Succeeded");
    [boot_disk].into_iter().chain(data_disks).collect()
}

fn provisioning_status(state: &str) -> Value {
    match state {
        "Failed" => status("ProvisioningState/failed/InternalDiskManagementError", "Error"),
        _ => status(&format!("ProvisioningState/{}", state.to_lowercase()), "Info"),
    }
}

fn status(code: &str, level: &str) -> Value {
    json!({ "code": code, "level": level })
}
