//! The volume sources that Kubernetes has built in. Most are translated to CSI exactly as kubelet
//! translates them, since both sides must arrive at the same names.

use std::sync::Arc;

use berth_state::{
    Attributes, Backing, Csi, DriverName, Failure, PublishOptions, Volume, VolumeAccess,
    VolumeHandle, VolumeName,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Meta;
use super::storage::{AccessModes, with_usage};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InTree {
    aws_elastic_block_store: Option<Box<Source>>,
    azure_disk: Option<Box<Source>>,
    azure_file: Option<Box<Source>>,
    gce_persistent_disk: Option<Box<Source>>,
    cinder: Option<Box<Source>>,
    vsphere_volume: Option<Box<Source>>,
    portworx_volume: Option<Box<Source>>,
    iscsi: Option<Box<Source>>,
    fc: Option<Box<Source>>,
    flex_volume: Option<IgnoredAny>,
}

/// The fields of all the sources; each uses a few.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    #[serde(
        rename = "volumeID",
        alias = "diskURI",
        alias = "pdName",
        alias = "volumePath",
        alias = "shareName",
        alias = "iqn"
    )]
    id: String,
    fs_type: String,
    read_only: bool,
    partition: i32,
    kind: Option<String>,
    caching_mode: String,
    storage_policy_name: String,
    secret_name: String,
    secret_namespace: Option<String>,
    target_portal: String,
    lun: Option<i32>,
    #[serde(rename = "targetWWNs")]
    target_wwns: Vec<String>,
    wwids: Vec<String>,
}

pub(super) enum Place<'a> {
    Pv { meta: &'a Meta, modes: &'a AccessModes, claim_namespace: Option<&'a str> },
    Inline { name: &'a str, namespace: &'a str },
}

impl Place<'_> {
    fn multi_attach(&self, if_inline: bool) -> bool {
        match self {
            Self::Pv { modes, .. } => modes.allow_many_nodes(),
            Self::Inline { .. } => if_inline,
        }
    }
}

const PD_DRIVER: &str = "pd.csi.storage.gke.io";

/// An in-tree persistent disk could claim modes that no such disk has, and is then ReadWriteOnce.
pub(super) fn translated_access(csi: &Csi, mut access: VolumeAccess) -> Option<VolumeAccess> {
    let is_impossible = access.read_write_many || (access.read_write_once && access.read_only_many);
    (access.read_write_once, access.read_write_many, access.read_only_many) = (true, false, false);
    (csi.migrated && csi.driver.as_str() == PD_DRIVER && is_impossible).then_some(access)
}

type Translation = fn(&Source, &Place<'_>) -> Result<Volume, String>;

impl InTree {
    pub(super) fn translate(&self, place: &Place<'_>) -> Backing {
        let translations: [(_, Translation); _] = [
            (&self.aws_elastic_block_store, elastic_block_store),
            (&self.azure_disk, managed_disk),
            (&self.azure_file, file_share),
            (&self.gce_persistent_disk, persistent_disk),
            (&self.cinder, cinder),
            (&self.vsphere_volume, vsphere),
            (&self.portworx_volume, portworx),
            (&self.iscsi, iscsi),
            (&self.fc, fibre_channel),
        ];
        match translations
            .into_iter()
            .find_map(|(source, translate)| Some(translate(source.as_ref()?, place)))
        {
            Some(Ok(volume)) if matches!(place, Place::Inline { .. }) => {
                // As its VolumeAttachment will have it.
                let mut access = VolumeAccess::default();
                access.read_only_many = volume.multi_attach;
                access.read_write_once = !volume.multi_attach;
                Backing::Attachable(with_usage(volume, access, PublishOptions::default()))
            }
            Some(Ok(volume)) => Backing::Attachable(Arc::new(volume)),
            Some(Err(cause)) => Backing::Invalid(Failure::new(cause)),
            None if self.flex_volume.is_some() => Backing::Flex,
            None => Backing::NeedsNoAttach,
        }
    }
}

impl Source {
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
                fs_type: (!self.fs_type.is_empty()).then(|| self.fs_type.as_str().into()),
                migrated: true,
            }),
        }
    }
}

fn those_set<'a, const N: usize>(attributes: [(&'a str, &'a str); N]) -> Vec<(&'a str, &'a str)> {
    attributes.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn elastic_block_store(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let handle = match source.id.strip_prefix("aws://") {
        None => Some(source.id.as_str()),
        Some(url) => url
            .split_once('/')
            .map(|(_zone, path)| path.trim_matches('/'))
            .filter(|id| id.starts_with("vol-") && !id.contains('/')),
    };
    let handle = handle.ok_or_else(|| {
        format!("volumeID {:?} is malformed: expected aws://ZONE/vol-ID", source.id)
    })?;
    Ok(source.migrated(
        "ebs.csi.aws.com",
        handle,
        place.multi_attach(false),
        &[("partition", &source.partition.to_string())],
    ))
}

fn managed_disk(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    if let Some(kind) = source.kind.as_ref().filter(|kind| !kind.eq_ignore_ascii_case("Managed")) {
        return Err(format!("azureDisk of kind {kind:?} has no CSI driver; only Managed has"));
    }
    let attributes = those_set([
        ("kind", "Managed"),
        ("cachingmode", &source.caching_mode),
        ("fstype", &source.fs_type),
    ]);
    Ok(source.migrated("disk.csi.azure.com", &source.id, place.multi_attach(false), &attributes))
}

fn file_share(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let account = source
        .secret_name
        .strip_prefix("azure-storage-account-")
        .and_then(|rest| rest.strip_suffix("-secret"));
    let (group, account, name, namespace) = match place {
        Place::Pv { meta, claim_namespace, .. } => {
            let namespace =
                source.secret_namespace.as_deref().or(*claim_namespace).unwrap_or("default");
            (
                meta.annotations.file_resource_group.as_deref().unwrap_or_default(),
                account,
                meta.name.as_str(),
                namespace,
            )
        }
        Place::Inline { name, namespace } => ("", account, *name, *namespace),
    };
    let handle = format!(
        "{group}#{}#{}#{name}#{namespace}",
        account.unwrap_or(&source.secret_name),
        source.id
    );
    Ok(source.migrated("file.csi.azure.com", &handle, place.multi_attach(true), &[]))
}

fn persistent_disk(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let (zones, multi_attach) = match place {
        Place::Pv { meta, modes, .. } => {
            let mut labels = [&meta.labels.old_zone, &meta.labels.zone].into_iter().flatten();
            (labels.find(|zones| !zones.is_empty()).map(String::as_str), modes.are_read_only())
        }
        Place::Inline { .. } => (None, source.read_only),
    };
    let location = match zones {
        Some(zones) if zones.contains("__") => format!("regions/{}", region_of(zones)?),
        zone => format!("zones/{}", zone.unwrap_or("UNSPECIFIED")),
    };
    let partition =
        if source.partition == 0 { String::new() } else { source.partition.to_string() };
    let handle = format!("projects/UNSPECIFIED/{location}/disks/{}", source.id);
    Ok(source.migrated(PD_DRIVER, &handle, multi_attach, &[("partition", &partition)]))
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

fn cinder(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    Ok(source.migrated("cinder.csi.openstack.org", &source.id, place.multi_attach(false), &[]))
}

fn vsphere(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let attributes = those_set([("storagepolicyname", &source.storage_policy_name)]);
    Ok(source.migrated(
        "csi.vsphere.vmware.com",
        &source.id,
        place.multi_attach(false),
        &attributes,
    ))
}

fn portworx(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    // Its readOnly decides an inline volume's access mode, and is not carried over itself.
    let writable = Source { fs_type: source.fs_type.clone(), ..Source::default() };
    Ok(writable.migrated("pxd.portworx.com", &source.id, place.multi_attach(source.read_only), &[]))
}

fn iscsi(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let name = format!(
        "kubernetes.io/iscsi/{}:{}:{}",
        source.target_portal,
        source.id,
        source.lun.unwrap_or(0)
    );
    Ok(Volume { name: VolumeName::new(name), multi_attach: place.multi_attach(true), csi: None })
}

fn fibre_channel(source: &Source, place: &Place<'_>) -> Result<Volume, String> {
    let name = match source.lun.filter(|_| !source.target_wwns.is_empty()) {
        Some(lun) => format!("kubernetes.io/fc/[{}]:{lun}", source.target_wwns.join(" ")),
        None => format!("kubernetes.io/fc/[{}]", source.wwids.join(" ")),
    };
    Ok(Volume { name: VolumeName::new(name), multi_attach: place.multi_attach(true), csi: None })
}
