//! Which pods use a node's volumes, and which of them Berth may delete.

use std::collections::{BTreeMap, BTreeSet};

use super::view::{ACT_WITHIN, RECHECK_AFTER};
use super::{Planned, View};
use crate::model::{PodRef, Revision, Uid};
use crate::plan::View as PairView;
use crate::recovery::{Obstacle, Owner, Pod, PodRevision, Wait};

/// A pod, as a live read showed it, with the volumes that it wants on the node.
pub(super) struct User<'a> {
    pub id: &'a PodRef,
    pub pod: &'a Pod,
    pub volumes: Vec<PairView<'a>>,
}

pub(super) fn wanting<'a>(volumes: impl Iterator<Item = PairView<'a>>) -> BTreeSet<&'a PodRef> {
    volumes.flat_map(|volume| volume.wants).map(|want| &want.pod).collect()
}

impl<'a> View<'a> {
    /// The pods that hold attached volumes. One that Berth is restarting still does.
    pub(super) fn holders(&self) -> Planned<Vec<User<'a>>> {
        self.users(self.attached(), |pod| self.work.has_force_deleted(pod))
    }

    pub(super) fn users_to_restart(
        &self,
        volumes: impl Iterator<Item = PairView<'a>>,
    ) -> Planned<Vec<User<'a>>> {
        self.users(volumes, |pod| self.work.has_deleted(pod))
    }

    /// The pods that want these volumes and still exist.
    fn users(
        &self,
        volumes: impl Iterator<Item = PairView<'a>>,
        is_dealt_with: impl Fn(&Uid) -> bool,
    ) -> Planned<Vec<User<'a>>> {
        let mut ids = wanting(volumes);
        ids.retain(|id| !is_dealt_with(&id.uid));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (pods, _) = self.pods_read(self.is_within(RECHECK_AFTER))?;
        if !ids.iter().all(|id| pods.contains_key(&id.uid)) {
            self.pods_read(self.is_within(ACT_WITHIN))?;
        }
        Ok(ids.into_iter().filter_map(|id| self.user(id, pods)).collect())
    }

    fn user(&self, id: &'a PodRef, pods: &'a BTreeMap<Uid, Pod>) -> Option<User<'a>> {
        let volumes = self.pairs().filter(|it| it.wants.iter().any(|want| want.pod == *id));
        Some(User { id, pod: pods.get(&id.uid)?, volumes: volumes.collect() })
    }

    /// Rule 11.
    pub(super) fn may_move(&self, user: &User<'_>) -> Result<(), Wait> {
        // Such a pod can land on the dead node again and again.
        let has_returned =
            user.pod.tolerates_failover_taint && self.work.is_new_since_failover(&user.id.uid);
        self.may_delete(user)?;
        user.refuse_if(matches!(user.pod.owner, Owner::DaemonSet(_)), Obstacle::DaemonSet)?;
        user.refuse_if(user.pod.tolerates_fence || has_returned, Obstacle::Tolerates)
    }

    /// Rule 12.
    pub(super) fn may_restart(&self, user: &User<'_>) -> Result<(), Wait> {
        self.may_delete(user)?;
        user.refuse_if(user.pod.tolerates_restart_taint, Obstacle::Tolerates)
    }

    fn may_delete(&self, user: &User<'_>) -> Result<(), Wait> {
        let (pod, namespaces) = (user.pod, &self.facts.settings.namespaces);
        let is_elsewhere = !namespaces.is_empty() && !namespaces.contains(&user.id.name.namespace);
        user.refuse_if(pod.is_unselected || is_elsewhere, Obstacle::NotSelected)?;
        user.is_not_paused()?;
        user.refuse_if(pod.owner == Owner::None, Obstacle::NoOwner)?;
        user.refuse_if(pod.has_ephemeral_claim, Obstacle::EphemeralClaim)?;
        user.refuse_if(pod.is_pinned, Obstacle::Pinned)
    }
}

impl User<'_> {
    pub(super) fn owner(&self) -> Option<&Uid> {
        match &self.pod.owner {
            Owner::None => None,
            Owner::DaemonSet(uid) | Owner::Controller(uid) => Some(uid),
        }
    }

    pub(super) fn revision(&self) -> PodRevision {
        let at = Revision { uid: self.id.uid.clone(), version: self.pod.version };
        PodRevision { name: self.id.name.clone(), at }
    }

    pub(super) fn is_not_paused(&self) -> Result<(), Wait> {
        let is_paused = self.pod.is_paused || self.volumes.iter().any(PairView::is_paused);
        self.refuse_if(is_paused, Obstacle::Paused)
    }

    fn refuse_if(&self, applies: bool, obstacle: Obstacle) -> Result<(), Wait> {
        if applies { Err(Wait::Pod(self.id.name.clone(), obstacle)) } else { Ok(()) }
    }
}
