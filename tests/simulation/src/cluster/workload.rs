//! Volumes and pods, as users make them.

use std::sync::Arc;

use berth_state::*;

use crate::*;

/// A CSI driver that Berth has no provider for.
pub const FOREIGN_DRIVER: &str = "foreign";

pub fn csi_volume(driver: &str, handle: &str) -> Volume {
    Volume::named(VolumeName::csi(&driver.into(), &handle.into()))
}

pub fn cloud_volume(handle: &str) -> Volume {
    csi_volume(CLOUD_DRIVER, handle)
}

/// A cloud disk with the access modes ReadWriteOnce and ReadWriteMany.
pub fn many_node_volume(handle: &str, block: bool) -> Volume {
    let (mut volume, mut access) = (cloud_volume(handle), VolumeAccess::default());
    (access.read_write_once, access.read_write_many, access.block) = (true, true, block);
    volume.csi.iter_mut().for_each(|csi| Arc::make_mut(&mut csi.attributes).set_access(access));
    Volume { multi_attach: true, ..volume }
}

pub fn allow_take_over(volume: &mut Volume) {
    let attributes: Attributes =
        [(TAKE_OVER_ATTRIBUTE.into(), String::new())].into_iter().collect();
    volume.csi.iter_mut().for_each(|csi| csi.attributes = Arc::new(attributes.clone()));
}

pub fn iscsi_volume(target: &str) -> Volume {
    Volume::named(VolumeName::new(format!("kubernetes.io/iscsi/{target}")))
}

/// Pods and claims share one namespace.
pub fn claim_name(name: &str) -> NamespacedName {
    NamespacedName::new("db", name)
}

pub(crate) fn attachment_name(volume: &Volume, node: &NodeName) -> Option<AttachmentName> {
    volume.csi.as_ref().map(|csi| AttachmentName::of(&csi.handle, &csi.driver, node))
}

impl World {
    /// A cloud disk, with a PersistentVolume and a claim, all of this name.
    pub fn add_disk(&mut self, name: &str) {
        self.add_volume(name, cloud_volume(name));
    }

    /// A PersistentVolume and a claim of this name, bound to each other.
    pub fn add_volume(&mut self, name: &str, volume: Volume) {
        let (api, claim, volume) = (&mut self.api, claim_name(name), Arc::new(volume));
        api.volumes.insert(claim.clone(), volume.clone());
        api.claims.create(
            claim.clone(),
            Claim { volume: Some(name.into()), bound: true, controller: None },
        );
        let uid = api.claims.revision(&claim).map(|it| it.uid.clone());
        let pv = PersistentVolume {
            backing: Backing::Attachable(volume),
            claim: Some(ClaimRef { name: claim, uid }),
            deleting: false,
            finalizer: false,
            paused: false,
            force_detach_from: None,
        };
        api.pvs.create(name.into(), pv);
    }

    /// Replaces any pod of this name.
    pub fn start_pod(&mut self, name: &str, node: &str, claims: &[&str]) {
        let volumes = claims.iter().map(|claim| PodVolume::Claim(claim_name(claim)));
        self.start_pod_with(name, node, volumes.collect());
    }

    pub fn start_pod_with(&mut self, name: &str, node: &str, volumes: Vec<PodVolume>) {
        let pod = Pod { node: Some(node.into()), volumes, ..Pod::default() };
        self.api.pods.create(claim_name(name), pod);
    }

    pub fn delete_pod(&mut self, name: &str) {
        self.api.pods.remove(&claim_name(name));
    }
}

impl Api {
    /// The volumes that a pod needs attached.
    pub(crate) fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Volume>> {
        let volumes = pod.volumes.iter().filter(|_| !pod.terminated).filter_map(|it| match it {
            PodVolume::Claim(claim) | PodVolume::OwnedClaim(claim) => self.volumes.get(claim),
            PodVolume::Inline(Backing::Attachable(volume)) => Some(volume),
            PodVolume::Inline(_) => None,
        });
        volumes.filter(|volume| {
            let driver = volume.driver().and_then(|driver| self.drivers.get(driver));
            driver.is_none_or(|driver| driver.attach_required)
        })
    }

    /// Each pod's need for each of its volumes.
    pub(crate) fn wanted(&self) -> impl Iterator<Item = (&NodeName, &Arc<Volume>)> {
        let pods = self.pods.iter().filter_map(|(_, pod)| Some((pod.node.as_ref()?, pod)));
        pods.flat_map(|(node, pod)| self.volumes_of(pod).map(move |volume| (node, volume)))
    }

    pub(crate) fn is_wanted(&self, node: &NodeName, volume: &VolumeName) -> bool {
        self.wanted().any(|(there, wanted)| there == node && wanted.name == *volume)
    }

    pub(crate) fn volume_behind<'a>(&'a self, source: &'a Source) -> &'a Arc<Volume> {
        match source {
            Source::Pv(pv) => {
                let mut volumes = self.volumes.iter();
                volumes.find(|(claim, _)| *claim.name == *pv.as_str()).expect("a known volume").1
            }
            Source::Inline(volume) => volume,
        }
    }

    pub(crate) fn source_of(&self, volume: &Arc<Volume>) -> Source {
        match self.volumes.iter().find(|(_, known)| known.name == volume.name) {
            Some((claim, _)) => Source::Pv(PvName::new(&claim.name)),
            None => Source::Inline(volume.clone()),
        }
    }

    pub(crate) fn attachment_of(
        &self,
        node: &NodeName,
        volume: &VolumeName,
    ) -> Option<&Attachment> {
        let mut attachments = self.attachments.iter().map(|(_, attachment)| attachment);
        attachments.find(|it| it.node == *node && self.volume_behind(&it.source).name == *volume)
    }
}
