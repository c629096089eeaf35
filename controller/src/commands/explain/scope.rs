//! Which attachments belong in an explanation.

use std::collections::BTreeSet;

use berth_state::{
    DiskId, Inspection, NamespacedName, NodeName, PairReport, PersistentVolume, Pod, PodVolume,
    PvName, Uid, Volume, VolumeName,
};
use serde_json::Value;

use crate::cluster::slim;
use crate::commands::objects::Object;
use crate::commands::session::Session;

pub(super) enum Scope {
    Node(NodeName),
    /// One disk, under every name that Kubernetes has for it.
    Disk {
        pv: Option<PvName>,
        name: Option<VolumeName>,
        disks: BTreeSet<DiskId>,
    },
}

impl Scope {
    /// `pod` is the whole object, if it is a pod that exists.
    pub(super) fn of(
        session: &Session,
        inspection: &Inspection,
        object: &Object,
        pod: Option<&Value>,
    ) -> Vec<Self> {
        match object {
            Object::Claim(name) => Vec::from_iter(Self::of_claim(session, inspection, name)),
            Object::Pv(name) => vec![Self::of_pv(session, inspection, name)],
            Object::Node(name) => vec![Self::Node(name.clone())],
            Object::Pod(_) => {
                let pod = pod.and_then(|it| slim::parse::<Pod>(&it.into()).ok());
                let Some((uid, Ok(pod))) = pod.map(|it| (it.revision.uid, it.content)) else {
                    return Vec::new();
                };
                pod.volumes
                    .iter()
                    .filter_map(|it| Self::of_pod_volume(session, inspection, it, &uid))
                    .collect()
            }
        }
    }

    pub(super) fn of_pv(session: &Session, inspection: &Inspection, pv: &PvName) -> Self {
        let volume = inspection.pv(pv).and_then(PersistentVolume::volume);
        Self::of_volume(session, inspection, Some(pv), volume.map(AsRef::as_ref))
    }

    fn of_claim(
        session: &Session,
        inspection: &Inspection,
        claim: &NamespacedName,
    ) -> Option<Self> {
        Some(Self::of_pv(session, inspection, inspection.claim(claim)?.volume.as_ref()?))
    }

    fn of_pod_volume(
        session: &Session,
        inspection: &Inspection,
        volume: &PodVolume,
        pod: &Uid,
    ) -> Option<Self> {
        if let PodVolume::Claim(claim) | PodVolume::OwnedClaim(claim) = volume {
            return Self::of_claim(session, inspection, claim);
        }
        let volume = inspection.follow(volume, pod).ok()??;
        Some(Self::of_volume(session, inspection, None, Some(&volume)))
    }

    pub(super) fn of_volume(
        session: &Session,
        inspection: &Inspection,
        pv: Option<&PvName>,
        volume: Option<&Volume>,
    ) -> Self {
        let mut disks = BTreeSet::new();
        if let Some(csi) = volume.and_then(|volume| volume.csi.as_ref())
            && let Some(dialect) = session.providers.get(&csi.driver).map(|it| it.dialect())
            && let Ok(disk) = dialect.disk(&csi.handle)
        {
            // A handle may leave its zone or account to the machine.
            let machines = inspection.machines(&csi.driver);
            disks.extend(machines.iter().map(|machine| dialect.disk_on(&disk, machine)));
            disks.insert(disk);
        }
        Self::Disk { pv: pv.cloned(), name: volume.map(|volume| volume.name.clone()), disks }
    }

    pub(super) fn covers(&self, pair: &PairReport) -> bool {
        match self {
            Self::Node(node) => pair.key.node == *node,
            Self::Disk { pv, name, disks } => {
                (pv.is_some() && pair.pv == *pv)
                    || name.as_ref() == Some(&pair.key.volume)
                    || pair.disk.as_ref().is_some_and(|disk| disks.contains(disk))
            }
        }
    }
}
