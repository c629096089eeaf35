//! Claims, PersistentVolumes and CSIDrivers.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_state::{
    Backing, Claim, ClaimRef, Csi, CsiDriver, DriverName, NamespacedName, NodeName,
    PersistentVolume, PublishOptions, PvName, Text, Volume, VolumeAccess, VolumeHandle, VolumeName,
};
use prost::Message;
use serde::Deserialize;

use super::in_tree::{Place, PvSource, translated_access};
use super::{Kind, Meta, Unused, if_set};
use crate::cluster::keys;

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    #[prost(string, tag = 3)]
    volume_name: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimStatus {
    #[prost(string, tag = 1)]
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
            volume: if_set(&spec.volume_name),
            bound: status.phase == "Bound",
            controller: meta.controller(),
        }
    }
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PvSpec {
    #[prost(message, required, tag = 2)]
    #[serde(flatten)]
    source: PvSource,
    #[prost(string, repeated, tag = 3)]
    access_modes: Vec<String>,
    #[prost(message, optional, tag = 4)]
    claim_ref: Option<Reference>,
    #[prost(string, repeated, tag = 7)]
    mount_options: Vec<String>,
    #[prost(string, optional, tag = 8)]
    volume_mode: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct AccessModes<'a>(&'a [String]);

impl AccessModes<'_> {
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

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    #[prost(string, tag = 2)]
    namespace: String,
    #[prost(string, tag = 3)]
    name: String,
    #[prost(string, tag = 4)]
    uid: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct SecretReference {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    namespace: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CsiSource {
    #[prost(string, tag = 1)]
    driver: String,
    #[prost(string, tag = 2)]
    volume_handle: String,
    #[prost(bool, tag = 3)]
    read_only: bool,
    #[prost(string, tag = 4)]
    fs_type: String,
    #[prost(btree_map = "string, string", tag = 5)]
    volume_attributes: BTreeMap<String, String>,
    #[prost(message, optional, tag = 6)]
    controller_publish_secret_ref: Option<SecretReference>,
}

impl PvSpec {
    fn modes(&self) -> AccessModes<'_> {
        AccessModes(&self.access_modes)
    }

    pub(super) fn csi_volume(&mut self) -> Option<Arc<Volume>> {
        let source = self.source.csi.take()?;
        let (driver, handle) =
            (DriverName::new(source.driver), VolumeHandle::new(source.volume_handle));
        let volume = Volume {
            name: VolumeName::csi(&driver, &handle),
            multi_attach: self.modes().allow_many_nodes(),
            csi: Some(Csi {
                driver,
                handle,
                attributes: Arc::new(source.volume_attributes.into_iter().collect()),
                read_only: source.read_only,
                fs_type: if_set(&source.fs_type),
                migrated: false,
            }),
        };
        Some(self.with_usage(volume, source.controller_publish_secret_ref))
    }

    fn with_usage(&self, volume: Volume, secret: Option<SecretReference>) -> Arc<Volume> {
        let (modes, mut access) = (self.modes(), VolumeAccess::default());
        access.single_pod = modes.has("ReadWriteOncePod");
        access.read_write_once = modes.has("ReadWriteOnce") || access.single_pod;
        access.read_write_many = modes.has("ReadWriteMany");
        access.read_only_many = modes.has("ReadOnlyMany");
        access.block = self.volume_mode.as_deref() == Some("Block");
        let mut options = PublishOptions::default();
        options.mount_flags = self.mount_options.iter().map(|it| it.as_str().into()).collect();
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
            let place = Place::Pv { meta: &meta, modes: spec.modes(), claim_namespace };
            match spec.source.translate(&place) {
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
                uid: if_set(&claim.uid),
            }),
            deleting: meta.deleted().is_some(),
            finalizer: false,
            paused: meta.is_paused(),
            force_detach_from: meta
                .annotation(keys::FORCE_DETACH_ANNOTATION)
                .map(|node| NodeName::new(node.trim().to_ascii_lowercase())),
        };
        let driver = pv.volume().and_then(|volume| volume.driver());
        pv.finalizer =
            driver.is_some_and(|driver| meta.finalizers.contains(&keys::finalizer(driver)));
        pv
    }
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DriverSpec {
    #[prost(bool, optional, tag = 1)]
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
