//! The requests, as the stock external-attacher builds them.

use berth_provider::Secrets;
use berth_state::{Attach, DiskId, Failure, MachineId, VolumeAccess};

use crate::dialect::drivers_own;
use crate::driver::Driver;
use crate::messages::{AccessMode, AccessType, Empty, Mount, Publish, Unpublish, VolumeCapability};

pub(crate) fn publish(
    driver: &Driver,
    machine: &MachineId,
    attach: &Attach,
    secrets: Secrets,
) -> Result<Publish, Failure> {
    let Unpublish { volume_id, node_id, secrets } = unpublish(machine, &attach.disk, secrets)?;
    let access = attach.attributes.access();
    let access = access.ok_or_else(|| Failure::new("the PersistentVolume does not exist"))?;
    let options = attach.attributes.options().cloned().unwrap_or_default();
    let access_type = if access.block {
        AccessType::Block(Empty {})
    } else {
        let fs_type = options.fs_type.as_deref().unwrap_or(&driver.settings.default_fs_type);
        let mount_flags = options.mount_flags.iter().map(ToString::to_string).collect();
        AccessType::Mount(Mount { fs_type: fs_type.into(), mount_flags })
    };
    let access_mode = access_mode(
        options.translated_access.unwrap_or(access),
        driver.identity.tells_single_writers_apart,
    )?;
    let context = attach.attributes.iter().map(|(key, value)| (key.clone(), value.clone()));
    Ok(Publish {
        volume_id,
        node_id,
        volume_capability: Some(VolumeCapability {
            access_type: Some(access_type),
            access_mode: Some(access_mode),
        }),
        readonly: attach.read_only && driver.identity.publishes_read_only,
        secrets,
        volume_context: context.collect(),
    })
}

pub(crate) fn unpublish(
    machine: &MachineId,
    disk: &DiskId,
    secrets: Secrets,
) -> Result<Unpublish, Failure> {
    Ok(Unpublish {
        volume_id: drivers_own(disk.as_str(), "volume handle").map_err(Failure::new)?.into(),
        node_id: drivers_own(machine.as_str(), "node ID").map_err(Failure::new)?.into(),
        secrets: secrets.expose(),
    })
}

fn access_mode(access: VolumeAccess, tells_writers_apart: bool) -> Result<AccessMode, Failure> {
    let VolumeAccess { single_pod, read_write_once, read_write_many, read_only_many, .. } = access;
    Ok(match (read_write_many, read_only_many, read_write_once) {
        (true, ..) if !single_pod => AccessMode::MULTI_NODE_MULTI_WRITER,
        (false, true, false) => AccessMode::MULTI_NODE_READER_ONLY,
        (false, false, true) => match (tells_writers_apart, single_pod) {
            (false, _) => AccessMode::SINGLE_NODE_WRITER,
            (true, true) => AccessMode::SINGLE_NODE_SINGLE_WRITER,
            (true, false) => AccessMode::SINGLE_NODE_MULTI_WRITER,
        },
        _ => {
            return Err(Failure::new(
                "CSI has no access mode for the PersistentVolume's set of them; keep only one",
            ));
        }
    })
}
