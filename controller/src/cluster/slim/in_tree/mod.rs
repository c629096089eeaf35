//! The volume sources that Kubernetes has built in. Most are translated to CSI exactly as kubelet
//! translates them, since both sides must arrive at the same names.

mod sources;

use std::sync::Arc;

use berth_state::{
    Attributes, Csi, DriverName, PublishOptions, Volume, VolumeAccess, VolumeHandle, VolumeName,
};

use self::sources::{
    Cinder, ElasticBlockStore, FibreChannel, FileShare, Iscsi, ManagedDisk, PersistentDisk,
    Portworx, Vsphere,
};
pub(super) use self::sources::{PodSource, PvSource};
use super::storage::{AccessModes, with_usage};
use super::{Meta, if_set};

const FILE_RESOURCE_GROUP_ANNOTATION: &str = "kubernetes.io/azure-file-resource-group";
const ZONE_LABELS: [&str; 2] =
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];

pub(super) enum Place<'a> {
    Pv { meta: &'a Meta, modes: AccessModes<'a>, claim_namespace: Option<&'a str> },
    Inline { name: &'a str, namespace: &'a str },
}

impl Place<'_> {
    fn multi_attach(&self, if_inline: bool) -> bool {
        match self {
            Self::Pv { modes, .. } => modes.allow_many_nodes(),
            Self::Inline { .. } => if_inline,
        }
    }

    /// An inline volume gets the access mode that its VolumeAttachment will have.
    fn complete(&self, volume: Volume) -> Arc<Volume> {
        let Self::Inline { .. } = self else { return Arc::new(volume) };
        let mut access = VolumeAccess::default();
        access.read_only_many = volume.multi_attach;
        access.read_write_once = !volume.multi_attach;
        with_usage(volume, access, PublishOptions::default())
    }
}

const PD_DRIVER: &str = "pd.csi.storage.gke.io";

/// An in-tree persistent disk could claim modes that no such disk has, and is then ReadWriteOnce.
pub(super) fn translated_access(csi: &Csi, mut access: VolumeAccess) -> Option<VolumeAccess> {
    let is_impossible = access.read_write_many || (access.read_write_once && access.read_only_many);
    (access.read_write_once, access.read_write_many, access.read_only_many) = (true, false, false);
    (csi.migrated && csi.driver.as_str() == PD_DRIVER && is_impossible).then_some(access)
}

type Translated = Result<Volume, String>;

trait Translate {
    fn translate(&self, place: &Place<'_>) -> Translated;
}

/// What every translation to CSI carries over.
struct Mount<'a> {
    fs_type: &'a str,
    read_only: bool,
}

impl Mount<'_> {
    fn migrated(
        &self,
        driver: &str,
        handle: &str,
        multi_attach: bool,
        attributes: &[(&str, &str)],
    ) -> Volume {
        let (driver, handle) = (DriverName::new(driver), VolumeHandle::new(handle));
        let attributes: Attributes =
            attributes.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Volume {
            name: VolumeName::csi(&driver, &handle),
            multi_attach,
            csi: Some(Csi {
                driver,
                handle,
                attributes: Arc::new(attributes),
                read_only: self.read_only,
                fs_type: if_set(self.fs_type),
                migrated: true,
            }),
        }
    }
}

fn those_set<'a, const N: usize>(attributes: [(&'a str, &'a str); N]) -> Vec<(&'a str, &'a str)> {
    attributes.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

impl Translate for ElasticBlockStore {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let handle = match self.id.strip_prefix("aws://") {
            None => Some(self.id.as_str()),
            Some(url) => url
                .split_once('/')
                .map(|(_zone, path)| path.trim_matches('/'))
                .filter(|id| id.starts_with("vol-") && !id.contains('/')),
        };
        let handle = handle.ok_or_else(|| {
            format!("volumeID {:?} is malformed: expected aws://ZONE/vol-ID", self.id)
        })?;
        let mount = Mount { fs_type: &self.fs_type, read_only: self.read_only };
        Ok(mount.migrated(
            "ebs.csi.aws.com",
            handle,
            place.multi_attach(false),
            &[("partition", &self.partition.to_string())],
        ))
    }
}

impl Translate for ManagedDisk {
    fn translate(&self, place: &Place<'_>) -> Translated {
        if let Some(kind) = self.kind.as_ref().filter(|kind| !kind.eq_ignore_ascii_case("Managed"))
        {
            return Err(format!("azureDisk of kind {kind:?} has no CSI driver; only Managed has"));
        }
        let attributes = those_set([
            ("kind", "Managed"),
            ("cachingmode", &self.caching_mode),
            ("fstype", &self.fs_type),
        ]);
        let mount = Mount { fs_type: &self.fs_type, read_only: self.read_only };
        Ok(mount.migrated("disk.csi.azure.com", &self.id, place.multi_attach(false), &attributes))
    }
}

impl Translate for FileShare {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let account = self
            .secret_name
            .strip_prefix("azure-storage-account-")
            .and_then(|rest| rest.strip_suffix("-secret"));
        let (group, account, name, namespace) = match place {
            Place::Pv { meta, claim_namespace, .. } => {
                let namespace =
                    self.secret_namespace.as_deref().or(*claim_namespace).unwrap_or("default");
                (
                    meta.annotation(FILE_RESOURCE_GROUP_ANNOTATION).unwrap_or_default(),
                    account,
                    meta.name.as_str(),
                    namespace,
                )
            }
            Place::Inline { name, namespace } => ("".into(), account, *name, *namespace),
        };
        let handle = format!(
            "{group}#{}#{}#{name}#{namespace}",
            account.unwrap_or(&self.secret_name),
            self.share_name
        );
        let mount = Mount { fs_type: "", read_only: self.read_only };
        Ok(mount.migrated("file.csi.azure.com", &handle, place.multi_attach(true), &[]))
    }
}

impl Translate for PersistentDisk {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let (zones, multi_attach) = match place {
            Place::Pv { meta, modes, .. } => {
                let mut labels = ZONE_LABELS.iter().filter_map(|key| meta.label(key));
                (labels.find(|zones| !zones.is_empty()), modes.are_read_only())
            }
            Place::Inline { .. } => (None, self.read_only),
        };
        let location = match zones.as_deref() {
            Some(zones) if zones.contains("__") => format!("regions/{}", region_of(zones)?),
            zone => format!("zones/{}", zone.unwrap_or("UNSPECIFIED")),
        };
        let partition =
            if self.partition == 0 { String::new() } else { self.partition.to_string() };
        let handle = format!("projects/UNSPECIFIED/{location}/disks/{}", self.pd_name);
        let mount = Mount { fs_type: &self.fs_type, read_only: self.read_only };
        Ok(mount.migrated(PD_DRIVER, &handle, multi_attach, &[("partition", &partition)]))
    }
}

fn region_of(zones: &str) -> Result<&str, String> {
    let mut regions = zones.split("__").map(|zone| {
        zone.rsplit_once('-')
            .map(|(region, _)| region)
            .filter(|region| region.matches('-').count() == 1)
    });
    let first =
        regions.next().flatten().filter(|first| regions.all(|region| region == Some(first)));
    first.ok_or_else(|| format!("zone label {zones:?} does not name zones of one region"))
}

impl Translate for Cinder {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let mount = Mount { fs_type: &self.fs_type, read_only: self.read_only };
        Ok(mount.migrated("cinder.csi.openstack.org", &self.id, place.multi_attach(false), &[]))
    }
}

impl Translate for Vsphere {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let attributes = those_set([("storagepolicyname", &self.storage_policy_name)]);
        let mount = Mount { fs_type: &self.fs_type, read_only: false };
        Ok(mount.migrated(
            "csi.vsphere.vmware.com",
            &self.volume_path,
            place.multi_attach(false),
            &attributes,
        ))
    }
}

impl Translate for Portworx {
    fn translate(&self, place: &Place<'_>) -> Translated {
        // Its readOnly decides an inline volume's access mode, and is not carried over itself.
        let writable = Mount { fs_type: &self.fs_type, read_only: false };
        Ok(writable.migrated("pxd.portworx.com", &self.id, place.multi_attach(self.read_only), &[]))
    }
}

impl Translate for Iscsi {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let name = format!("kubernetes.io/iscsi/{}:{}:{}", self.target_portal, self.iqn, self.lun);
        Ok(Volume {
            name: VolumeName::new(name),
            multi_attach: place.multi_attach(true),
            csi: None,
        })
    }
}

impl Translate for FibreChannel {
    fn translate(&self, place: &Place<'_>) -> Translated {
        let name = match self.lun.filter(|_| !self.target_wwns.is_empty()) {
            Some(lun) => format!("kubernetes.io/fc/[{}]:{lun}", self.target_wwns.join(" ")),
            None => format!("kubernetes.io/fc/[{}]", self.wwids.join(" ")),
        };
        Ok(Volume {
            name: VolumeName::new(name),
            multi_attach: place.multi_attach(true),
            csi: None,
        })
    }
}
