//! A volume's source as the API has it. A pod and a PersistentVolume number the same fields differently.

use berth_state::{Backing, Failure};
use prost::Message;
use serde::Deserialize;

use super::{Place, Translate, Translated};
use crate::cluster::slim::Unused;
use crate::cluster::slim::storage::CsiSource;

/// An inline `csi` volume is never attached, so it is not read.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::cluster::slim) struct PodSource {
    #[prost(message, optional, tag = 3)]
    gce_persistent_disk: Option<PersistentDisk>,
    #[prost(message, optional, tag = 4)]
    aws_elastic_block_store: Option<ElasticBlockStore>,
    #[prost(message, optional, tag = 8)]
    iscsi: Option<Iscsi>,
    #[prost(message, optional, tag = 10)]
    pub persistent_volume_claim: Option<ClaimSource>,
    #[prost(message, optional, tag = 12)]
    flex_volume: Option<Unused>,
    #[prost(message, optional, tag = 13)]
    cinder: Option<Cinder>,
    #[prost(message, optional, tag = 17)]
    fc: Option<FibreChannel>,
    #[prost(message, optional, tag = 18)]
    azure_file: Option<FileShare>,
    #[prost(message, optional, tag = 20)]
    vsphere_volume: Option<Vsphere>,
    #[prost(message, optional, tag = 22)]
    azure_disk: Option<ManagedDisk>,
    #[prost(message, optional, tag = 24)]
    portworx_volume: Option<Portworx>,
    #[prost(message, optional, tag = 29)]
    pub ephemeral: Option<Unused>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::cluster::slim) struct PvSource {
    #[prost(message, optional, tag = 1)]
    gce_persistent_disk: Option<PersistentDisk>,
    #[prost(message, optional, tag = 2)]
    aws_elastic_block_store: Option<ElasticBlockStore>,
    #[prost(message, optional, tag = 7)]
    iscsi: Option<Iscsi>,
    #[prost(message, optional, tag = 8)]
    cinder: Option<Cinder>,
    #[prost(message, optional, tag = 10)]
    fc: Option<FibreChannel>,
    #[prost(message, optional, tag = 12)]
    flex_volume: Option<Unused>,
    #[prost(message, optional, tag = 13)]
    azure_file: Option<FileShare>,
    #[prost(message, optional, tag = 14)]
    vsphere_volume: Option<Vsphere>,
    #[prost(message, optional, tag = 16)]
    azure_disk: Option<ManagedDisk>,
    #[prost(message, optional, tag = 18)]
    portworx_volume: Option<Portworx>,
    #[prost(message, optional, tag = 22)]
    pub csi: Option<CsiSource>,
}

macro_rules! translate {
    ($($source:ty),*) => {$(
        impl $source {
            pub(in crate::cluster::slim) fn translate(&self, place: &Place<'_>) -> Backing {
                let translated = in_place(&self.aws_elastic_block_store, place)
                    .or_else(|| in_place(&self.azure_disk, place))
                    .or_else(|| in_place(&self.azure_file, place))
                    .or_else(|| in_place(&self.gce_persistent_disk, place))
                    .or_else(|| in_place(&self.cinder, place))
                    .or_else(|| in_place(&self.vsphere_volume, place))
                    .or_else(|| in_place(&self.portworx_volume, place))
                    .or_else(|| in_place(&self.iscsi, place))
                    .or_else(|| in_place(&self.fc, place));
                match translated {
                    Some(Ok(volume)) => Backing::Attachable(place.complete(volume)),
                    Some(Err(cause)) => Backing::Invalid(Failure::new(cause)),
                    None if self.flex_volume.is_some() => Backing::Flex,
                    None => Backing::NeedsNoAttach,
                }
            }
        }
    )*};
}

translate!(PodSource, PvSource);

fn in_place(source: &Option<impl Translate>, place: &Place<'_>) -> Option<Translated> {
    source.as_ref().map(|it| it.translate(place))
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::cluster::slim) struct ClaimSource {
    #[prost(string, tag = 1)]
    pub claim_name: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ElasticBlockStore {
    #[prost(string, tag = 1)]
    #[serde(rename = "volumeID")]
    pub id: String,
    #[prost(string, tag = 2)]
    pub fs_type: String,
    #[prost(int32, tag = 3)]
    pub partition: i32,
    #[prost(bool, tag = 4)]
    pub read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PersistentDisk {
    #[prost(string, tag = 1)]
    pub pd_name: String,
    #[prost(string, tag = 2)]
    pub fs_type: String,
    #[prost(int32, tag = 3)]
    pub partition: i32,
    #[prost(bool, tag = 4)]
    pub read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ManagedDisk {
    #[prost(string, tag = 2)]
    #[serde(rename = "diskURI")]
    pub id: String,
    #[prost(string, tag = 3)]
    pub caching_mode: String,
    #[prost(string, tag = 4)]
    pub fs_type: String,
    #[prost(bool, tag = 5)]
    pub read_only: bool,
    #[prost(string, optional, tag = 6)]
    pub kind: Option<String>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FileShare {
    #[prost(string, tag = 1)]
    pub secret_name: String,
    #[prost(string, tag = 2)]
    pub share_name: String,
    #[prost(bool, tag = 3)]
    pub read_only: bool,
    #[prost(string, optional, tag = 4)]
    pub secret_namespace: Option<String>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Cinder {
    #[prost(string, tag = 1)]
    #[serde(rename = "volumeID")]
    pub id: String,
    #[prost(string, tag = 2)]
    pub fs_type: String,
    #[prost(bool, tag = 3)]
    pub read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Portworx {
    #[prost(string, tag = 1)]
    #[serde(rename = "volumeID")]
    pub id: String,
    #[prost(string, tag = 2)]
    pub fs_type: String,
    #[prost(bool, tag = 3)]
    pub read_only: bool,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Vsphere {
    #[prost(string, tag = 1)]
    pub volume_path: String,
    #[prost(string, tag = 2)]
    pub fs_type: String,
    #[prost(string, tag = 3)]
    pub storage_policy_name: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Iscsi {
    #[prost(string, tag = 1)]
    pub target_portal: String,
    #[prost(string, tag = 2)]
    pub iqn: String,
    #[prost(int32, tag = 3)]
    pub lun: i32,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FibreChannel {
    #[prost(string, repeated, tag = 1)]
    #[serde(rename = "targetWWNs")]
    pub target_wwns: Vec<String>,
    #[prost(int32, optional, tag = 2)]
    pub lun: Option<i32>,
    #[prost(string, repeated, tag = 5)]
    pub wwids: Vec<String>,
}
