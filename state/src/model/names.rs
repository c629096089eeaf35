//! Names and identifiers, one type each, so that one cannot be passed for another.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::Text;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Text);

        impl $name {
            pub fn new(name: impl AsRef<str>) -> Self {
                Self(name.as_ref().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self::new(name)
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

names! {
    /// The name of a Node and of its CSINode.
    NodeName,
    /// The name of a PersistentVolume.
    PvName,
    /// The name of a VolumeAttachment.
    AttachmentName,
    /// The name of a CSI driver.
    DriverName,
    /// A CSI `volumeHandle`, as the PersistentVolume writes it.
    VolumeHandle,
    /// The unique name under which a Node's status lists a volume.
    VolumeName,
    /// What a CSI driver calls a node, from its CSINode.
    NodeId,
    /// A Node's `spec.providerID`.
    ProviderId,
    /// Changes whenever a node's machine boots.
    BootId,
    /// Tells an object from an earlier one of the same name.
    Uid,
    /// A disk in its provider's canonical form: equal disks have equal IDs.
    DiskId,
    /// A machine in its provider's canonical form.
    MachineId,
    /// Where a disk appears on a machine: a device name or a LUN.
    Device,
    /// `NAMESPACE/NAME` of the Lease that an installation of Berth elects its leader with.
    LeaseName,
    /// As `kubectl --selector` takes it. The API server evaluates it.
    LabelSelector,
}

const CSI_PREFIX: &str = "kubernetes.io/csi/";

impl VolumeName {
    pub fn csi(driver: &DriverName, handle: &VolumeHandle) -> Self {
        Self::new(format!("{CSI_PREFIX}{driver}^{handle}"))
    }

    /// The driver and handle, if this names a CSI volume.
    pub fn as_csi(&self) -> Option<(DriverName, VolumeHandle)> {
        let (driver, handle) = self.csi_parts()?;
        Some((driver.into(), handle.into()))
    }

    fn csi_parts(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix(CSI_PREFIX)?.split_once('^')
    }

    /// The volume plugin as the stock metrics label it.
    pub fn plugin(&self) -> String {
        match self.csi_parts() {
            Some((driver, _)) => format!("kubernetes.io/csi:{driver}"),
            None => self.0.split('/').take(2).collect::<Vec<_>>().join("/"),
        }
    }
}

impl AttachmentName {
    /// The name that kubelet looks up.
    pub fn of(handle: &VolumeHandle, driver: &DriverName, node: &NodeName) -> Self {
        let digest = Sha256::new()
            .chain_update(handle.as_str())
            .chain_update(driver.as_str())
            .chain_update(node.as_str())
            .finalize();
        Self::new(format!("csi-{}", hex::encode(digest)))
    }
}

/// The namespace and name of a pod or a claim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespacedName {
    pub namespace: Text,
    pub name: Text,
}

impl NamespacedName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One volume on one node: the unit that the reconciler decides about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PairKey {
    pub node: NodeName,
    pub volume: VolumeName,
}

impl fmt::Display for PairKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.volume, self.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attachment_name_is_the_one_kubelet_computes() {
        let name = AttachmentName::of(
            &"vol-0123456789abcdef0".into(),
            &"ebs.csi.aws.com".into(),
            &"node-1".into(),
        );
        assert_eq!(
            name.as_str(),
            "csi-6590c3c4d4f850f3e8f4f8c40d5e10ee6664e18fa6365341856e1e13d0a7d0e4"
        );
    }

    #[test]
    fn a_handle_may_hold_slashes_and_carets() {
        let parts = (DriverName::new("d"), VolumeHandle::new("/a/b^c"));
        let name = VolumeName::csi(&parts.0, &parts.1);
        assert_eq!(name.as_csi(), Some(parts));
        assert_eq!(name.plugin(), "kubernetes.io/csi:d");
    }

    #[test]
    fn other_plugins_are_not_csi() {
        let name = VolumeName::new("kubernetes.io/iscsi/10.0.0.1:iqn.x:0");
        assert_eq!(name.as_csi(), None);
        assert_eq!(name.plugin(), "kubernetes.io/iscsi");
    }
}
