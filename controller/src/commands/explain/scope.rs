//! Which attachments belong in an explanation.

use std::collections::BTreeSet;

use berth_state::{
    DiskId, Inspection, NamespacedName, NodeName, PairReport, PersistentVolume, PodVolume, PvName,
    Uid, Volume, VolumeName,
};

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
    pub(super) fn of_pv(session: &Session, inspection: &Inspection, pv: &PvName) -> Self {
        let volume = inspection.pv(pv).and_then(PersistentVolume::volume);
        Self::of_volume(session, inspection, Some(pv), volume.map(AsRef::as_ref))
    }

    pub(super) fn of_claim(
        session: &Session,
        inspection: &Inspection,
        claim: &NamespacedName,
    ) -> Option<Self> {
        Some(Self::of_pv(session, inspection, inspection.claim(claim)?.volume.as_ref()?))
    }

    pub(super) fn of_pod_volume(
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
