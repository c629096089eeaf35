//! Claims, PersistentVolumes and CSIDrivers.

use std::sync::Arc;

use berth_state::{
    Attributes, Backing, Claim, ClaimRef, Csi, CsiDriver, DriverName, NamespacedName,
    PersistentVolume, PublishOptions, PvName, Text, Uid, Volume, VolumeAccess, VolumeHandle,
    VolumeName,
};
use serde::Deserialize;

use super::in_tree::{InTree, Place, translated_access};
use super::{Kind, Meta, Unused};
use crate::cluster::keys;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimStatus {
    phase: String,
}

impl Kind for Claim {
    const NAME: &str = "PersistentVolumeClaim";
    const PATH: &str = "/api/v1/persistentvolumeclaims";
    type Key = NamespacedName;
    type Spec = ClaimSpec;
    type Status = ClaimStatus;

    fn key(meta: &Meta) -> NamespacedName {
        meta.namespaced()
    }

    fn slim(meta: Meta, spec: ClaimSpec, status: ClaimStatus) -> Self {
        Self {
            volume: (!spec.volume_name.is_empty()).then(|| PvName::new(spec.volume_name)),
            bound: status.phase == "Bound",
            controller: meta
                .owner_references
                .into_iter()
                .find(|owner| owner.controller == Some(true))
                .map(|owner| owner.uid),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PvSpec {
    access_modes: AccessModes,
    volume_mode: Option<String>,
    mount_options: Box<[Text]>,
    claim_ref: Option<Reference>,
    csi: Option<CsiSource>,
    #[serde(flatten)]
    in_tree: InTree,
}

#[derive(Default, Deserialize)]
pub(super) struct AccessModes(Vec<String>);

impl AccessModes {
    pub(super) fn allow_many_nodes(&self) -> bool {
        self.0.is_empty() || self.has("ReadWriteMany") || self.has("ReadOnlyMany")
    }

    fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|mode| mode == wanted)
    }

    pub(super) fn are_read_only(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|mode| mode == "ReadOnlyMany")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
    uid: Option<Uid>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiSource {
    driver: DriverName,
    volume_handle: VolumeHandle,
    #[serde(default)]
    volume_attributes: Attributes,
    #[serde(default)]
    read_only: bool,
    fs_type: Option<Box<str>>,
    controller_publish_secret_ref: Option<Reference>,
}

impl PvSpec {
    pub(super) fn csi_volume(&mut self) -> Option<Arc<Volume>> {
        let source = self.csi.take()?;
        let (driver, handle) = (source.driver, source.volume_handle);
        let volume = Volume {
            name: VolumeName::csi(&driver, &handle),
            multi_attach: self.access_modes.allow_many_nodes(),
            csi: Some(Csi {
                driver,
                handle,
                attributes: Arc::new(source.volume_attributes),
                read_only: source.read_only,
                fs_type: source.fs_type,
                migrated: false,
            }),
        };
        Some(self.with_usage(volume, source.controller_publish_secret_ref))
    }

    fn with_usage(&self, volume: Volume, secret: Option<Reference>) -> Arc<Volume> {
        let (modes, mut access) = (&self.access_modes, VolumeAccess::default());
        access.single_pod = modes.has("ReadWriteOncePod");
        access.read_write_once = modes.has("ReadWriteOnce") || access.single_pod;
        access.read_write_many = modes.has("ReadWriteMany");
        access.read_only_many = modes.has("ReadOnlyMany");
        access.block = self.volume_mode.as_deref() == Some("Block");
        let mut options = PublishOptions::default();
        options.mount_flags.clone_from(&self.mount_options);
        options.secret = secret.map(|it| NamespacedName::new(&it.namespace, &it.name));
        with_usage(volume, access, options)
    }
}

/// Adds what a driver is told besides the attributes.
pub(super) fn with_usage(
    mut volume: Volume,
    mut access: VolumeAccess,
    mut options: PublishOptions,
) -> Arc<Volume> {
    if let Some(csi) = &mut volume.csi {
        access.read_only = csi.read_only;
        options.fs_type = csi.fs_type.as_deref().filter(|it| !it.is_empty()).map(Text::from);
        options.translated_access = translated_access(csi, access);
        let attributes = Arc::make_mut(&mut csi.attributes);
        attributes.set_access(access);
        attributes.set_options(options);
    }
    Arc::new(volume)
}

impl Kind for PersistentVolume {
    const NAME: &str = "PersistentVolume";
    const PATH: &str = "/api/v1/persistentvolumes";
    type Key = PvName;
    type Spec = PvSpec;
    type Status = Unused;

    fn key(meta: &Meta) -> PvName {
        PvName::new(&meta.name)
    }

    fn slim(meta: Meta, mut spec: PvSpec, _: Unused) -> Self {
        let backing = spec.csi_volume().map(Backing::Attachable).unwrap_or_else(|| {
            let claim_namespace = spec.claim_ref.as_ref().map(|claim| claim.namespace.as_str());
            let place = Place::Pv { meta: &meta, modes: &spec.access_modes, claim_namespace };
            match spec.in_tree.translate(&place) {
                Backing::Attachable(volume) => {
                    Backing::Attachable(spec.with_usage(Arc::unwrap_or_clone(volume), None))
                }
                other => other,
            }
        });
        let mut pv = Self {
            backing,
            claim: spec.claim_ref.map(|claim| ClaimRef {
                name: NamespacedName::new(&claim.namespace, &claim.name),
                uid: claim.uid,
            }),
            deleting: meta.deletion_timestamp.is_some(),
            finalizer: false,
            paused: meta.is_paused(),
            force_detach_from: meta.force_detach_from(),
        };
        let driver = pv.volume().and_then(|volume| volume.driver());
        pv.finalizer =
            driver.is_some_and(|driver| meta.finalizers.contains(&keys::finalizer(driver)));
        pv
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DriverSpec {
    attach_required: Option<bool>,
}

impl Kind for CsiDriver {
    const NAME: &str = "CSIDriver";
    const PATH: &str = "/apis/storage.k8s.io/v1/csidrivers";
    type Key = DriverName;
    type Spec = DriverSpec;
    type Status = Unused;

    fn key(meta: &Meta) -> DriverName {
        DriverName::new(&meta.name)
    }

    fn slim(_: Meta, spec: DriverSpec, _: Unused) -> Self {
        Self { attach_required: spec.attach_required != Some(false) }
    }
}
