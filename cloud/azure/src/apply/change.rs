//! What an update asks of Azure, in both of its forms.

use azure_mgmt_compute::models::{
    AttachDetachDataDisksRequest, Caching, DataDisksToAttach, DataDisksToDetach, DeleteOption,
    DetachOption, DiskEncryptionSetParameters, SubResource,
};
use berth_state::{Attach, Failure};
use serde_json::{Value, json};

use crate::arm::Update;
use crate::id::{DiskPath, VmPath};
use crate::model::{Disk, Lun, Vm};

#[derive(Debug, PartialEq)]
pub(super) struct Options {
    caching: Caching,
    write_accelerator: bool,
    encryption_set: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Attach(Lun, Options),
    Detach {
        force: bool,
    },
    /// Leaves the entry out. A detach would be refused, as the disk does not exist.
    Remove,
}

pub(super) struct Change {
    pub(super) disk: DiskPath,
    pub(super) action: Action,
}

impl Options {
    /// The choices of the disk driver, so that a disk behaves the same whoever attached it.
    pub(super) fn choose(attach: &Attach, disk: &Disk, vm: &Vm) -> Result<Self, &'static str> {
        let mut attributes = attach.attributes.iter();
        let mode = attributes.find(|(key, _)| key.eq_ignore_ascii_case("cachingMode"));
        let caching = match mode.map(|(_, mode)| mode.as_str()) {
            None | Some("" | "ReadOnly") => Caching::ReadOnly,
            Some("ReadWrite") => Caching::ReadWrite,
            Some("None") => Caching::None,
            Some(_) => return Err("cachingMode must be None, ReadOnly or ReadWrite"),
        };
        Ok(Self {
            caching: if disk.supports_caching { caching } else { Caching::None },
            write_accelerator: disk.write_accelerator,
            encryption_set: disk.encryption_set.clone().or_else(|| vm.boot_encryption_set.clone()),
        })
    }
}

pub(super) fn delta(vm: &VmPath, changes: &[Change]) -> Update {
    let mut request = AttachDetachDataDisksRequest::new();
    for Change { disk, action } in changes {
        let disk_id = disk.to_string();
        match action {
            Action::Attach(lun, options) => request.data_disks_to_attach.push(DataDisksToAttach {
                disk_id,
                lun: Some((*lun).into()),
                caching: Some(options.caching.clone()),
                delete_option: delete_option(vm),
                disk_encryption_set: options.encryption_set.clone().map(|id| {
                    DiskEncryptionSetParameters { sub_resource: SubResource { id: Some(id) } }
                }),
                write_accelerator_enabled: Some(options.write_accelerator),
            }),
            Action::Detach { force } => request.data_disks_to_detach.push(DataDisksToDetach {
                disk_id,
                detach_option: force.then_some(DetachOption::ForceDetach),
            }),
            // Only a whole-list update can express this change.
            Action::Remove => {}
        }
    }
    Update::Delta(request)
}

/// Every entry that `changes` does not name is repeated just as it was read.
pub(super) fn whole_list(path: &VmPath, vm: &Vm, changes: &[Change]) -> Result<Update, Failure> {
    let unguarded =
        || Failure::new("the VM has no ETag, so replacing its disk list could undo another change");
    let etag = vm.etag.clone().filter(|etag| !etag.is_empty()).ok_or_else(unguarded)?;
    let mut data_disks = Vec::new();
    for entry in &vm.data_disks {
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(entry.json.get())
            .map_err(|_| Failure::new("one of the VM's disks cannot be read"))?;
        let change = changes.iter().find(|change| entry.disk == Some(change.disk.id()));
        match change.map(|change| &change.action) {
            Some(Action::Remove) => continue,
            Some(Action::Detach { force }) => {
                fields.insert("toBeDetached".into(), true.into());
                fields.extend(
                    force.then(|| ("detachOption".into(), json!(DetachOption::ForceDetach))),
                );
            }
            Some(Action::Attach(..)) | None => {}
        }
        data_disks.push(fields.into());
    }
    for Change { disk, action } in changes {
        if let Action::Attach(lun, options) = action {
            data_disks.push(new_entry(path, disk, *lun, options));
        }
    }
    Ok(Update::WholeList { data_disks, etag })
}

fn new_entry(vm: &VmPath, disk: &DiskPath, lun: Lun, options: &Options) -> Value {
    let mut entry = json!({
        "lun": i32::from(lun),
        "name": disk.name,
        "createOption": "Attach",
        "caching": options.caching,
        "writeAcceleratorEnabled": options.write_accelerator,
        "managedDisk": {"id": disk.to_string()},
    });
    if let Some(id) = &options.encryption_set {
        entry["managedDisk"]["diskEncryptionSet"] = json!({"id": id});
    }
    if let Some(option) = delete_option(vm) {
        entry["deleteOption"] = json!(option);
    }
    entry
}

/// A volume must outlive its VM. Uniform scale sets have no such option, and keep attached disks.
fn delete_option(vm: &VmPath) -> Option<DeleteOption> {
    vm.pool.scale_set.is_none().then_some(DeleteOption::Detach)
}
