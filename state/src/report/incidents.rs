//! Follows each outage from its cause to its end, and tells of overrides and forced detaches.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::overrides;
use crate::model::{
    Force, Happened, Incident, NamespacedName, NodeName, Outage, OutageCause, Override, PairKey,
    PvName, Time, Users, Wait,
};
use crate::pair::DiskState;
use crate::plan::View;
use crate::world::World;

/// With no scheduled pod for this long, the last one was probably deleted on purpose.
const ENDS_UNWANTED_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub(crate) struct Incidents {
    outbox: Vec<Incident>,
    outages: BTreeMap<PvName, Ongoing>,
    /// Nodes that recovery has given up on, and when each was last heard. They may still be Ready.
    silent_nodes: HashMap<NodeName, Time>,
    /// For each pair that a pod has left.
    last_pods: HashMap<PairKey, NamespacedName>,
    overrides: HashMap<PairKey, BTreeSet<Override>>,
}

#[derive(Clone)]
struct Ongoing {
    outage: Outage,
    /// The nodes that had the disk at the last look.
    attached_to: BTreeSet<NodeName>,
    /// Kept here, since for a while no pod may want the volume.
    pods: Vec<NamespacedName>,
    unwanted_since: Option<Time>,
}

impl Ongoing {
    fn lasts(&self, now: Time) -> bool {
        self.unwanted_since.is_none_or(|since| now < since + ENDS_UNWANTED_AFTER)
    }
}

impl Incidents {
    pub(crate) fn take(&mut self) -> Vec<Incident> {
        std::mem::take(&mut self.outbox)
    }

    pub(crate) fn outages(&self, now: Time) -> impl Iterator<Item = (&PvName, &Outage)> {
        self.outages.iter().filter(move |(_, it)| it.lasts(now)).map(|(pv, it)| (pv, &it.outage))
    }

    pub(crate) fn resume(&mut self, pv: PvName, outage: Outage, now: Time) {
        let (attached_to, pods) = (BTreeSet::from([outage.node.clone()]), Vec::new());
        self.outages.insert(pv, Ongoing { outage, attached_to, pods, unwanted_since: Some(now) });
    }

    pub(crate) fn on_pod_left(&mut self, key: PairKey, pod: NamespacedName) {
        self.last_pods.insert(key, pod);
    }

    pub(crate) fn on_pair_forgotten(&mut self, key: &PairKey, now: Time) {
        self.last_pods.remove(key);
        self.overrides.remove(key);
        self.outages.retain(|_, it| it.lasts(now));
    }

    /// Returns whether this is news.
    pub(crate) fn on_silence(&mut self, node: &NodeName, since: Option<Time>) -> bool {
        match since {
            Some(since) => self.silent_nodes.insert(node.clone(), since).is_none(),
            None => self.silent_nodes.remove(node).is_some(),
        }
    }

    pub(super) fn on_forced_detach(&mut self, view: &View<'_>, force: Force) {
        self.tell(view, Happened::ForcedDetach(force, view.pair.machine().cloned()));
    }

    /// `wait` is what the pair waits for.
    pub(crate) fn look_at(&mut self, view: &View<'_>, wait: Option<&Wait>) {
        self.compare_overrides(view);
        let Some(pv) = view.pair.pv() else { return };
        let is_lost = matches!(wait, Some(Wait::Disagreement(_)))
            || view.pair.repair.former_device().is_some();
        if !self.outages.get(pv).is_some_and(|it| it.lasts(view.world.now)) {
            let Some(outage) = self.new_outage(view, wait, is_lost) else { return };
            let (attached_to, pods) = (BTreeSet::from([outage.node.clone()]), Vec::new());
            let ongoing =
                Ongoing { outage: outage.clone(), attached_to, pods, unwanted_since: None };
            self.outages.insert(pv.clone(), ongoing);
            let (users, node) = (self.users_of_pair(view), outage.node.clone());
            self.outbox.push(Incident { users, node, what: Happened::OutageBegan(outage) });
        }
        self.follow(view, pv, is_lost);
    }

    /// A volume that several nodes share has no one time at which it is down.
    fn new_outage(&self, view: &View<'_>, wait: Option<&Wait>, is_lost: bool) -> Option<Outage> {
        let (world, node) = (view.world, &view.key.node);
        let down = |node: &NodeName| {
            Some(Outage::new(OutageCause::NodeDown, node.clone(), self.down_since(world, node)?))
        };
        let outage = match wait {
            Some(Wait::HeldByNode(holder)) => down(holder),
            _ if is_attached(view) => down(node),
            _ => None,
        };
        let lost = || Outage::new(OutageCause::DiskLost, node.clone(), world.now);
        outage.or_else(|| (is_lost || view.has_dead_mount()).then(lost)).filter(|_| {
            !view.pair.volume().multi_attach
                && !pods_that_want(view).is_empty()
                && !view.same_disk().any(|other| self.serves_a_pod(&other))
        })
    }

    fn follow(&mut self, view: &View<'_>, pv: &PvName, is_lost: bool) -> Option<()> {
        let (node, now, pods) = (&view.key.node, view.world.now, pods_that_want(view));
        let ongoing = self.outages.get_mut(pv)?;
        let is_lost = is_lost || awaits_confirmation(view, &ongoing.outage);
        ongoing.unwanted_since = pods.is_empty().then(|| ongoing.unwanted_since.unwrap_or(now));
        if !pods.is_empty() {
            ongoing.pods = pods;
        }
        if is_attached(view) && !is_lost {
            if ongoing.attached_to.insert(node.clone()) && view.pods_want() {
                self.tell(view, Happened::Attached);
            }
        } else if ongoing.attached_to.remove(node) && !is_lost {
            self.tell(view, Happened::Detached);
        }
        if self.serves_a_pod(view) && !is_lost {
            let Ongoing { outage, .. } = self.outages.remove(pv)?;
            let length = now.since(outage.since);
            self.tell(view, Happened::OutageEnded(outage, length));
        }
        Some(())
    }

    fn serves_a_pod(&self, view: &View<'_>) -> bool {
        view.pods_want()
            && view.is_listed()
            && is_attached(view)
            && !view.is_deleting()
            && !view.has_dead_mount()
            && self.down_since(view.world, &view.key.node).is_none()
    }

    fn down_since(&self, world: &World, node: &NodeName) -> Option<Time> {
        let is_unready = !world.nodes.get(node).is_some_and(|it| it.ready);
        let unready = is_unready.then(|| {
            let since = world.node_states.get(node).and_then(|it| it.history.unready_since());
            since.unwrap_or(world.now)
        });
        unready.into_iter().chain(self.silent_nodes.get(node).copied()).min()
    }

    fn compare_overrides(&mut self, view: &View<'_>) {
        let now = overrides::of_pair(view);
        let before = self.overrides.remove(view.key).unwrap_or_default();
        for it in before.difference(&now) {
            self.tell(view, Happened::OverrideRemoved(it.clone()));
        }
        for it in now.difference(&before) {
            self.tell(view, Happened::OverrideSet(it.clone()));
        }
        if !now.is_empty() {
            self.overrides.insert(view.key.clone(), now);
        }
    }

    fn tell(&mut self, view: &View<'_>, what: Happened) {
        let (users, node) = (self.users_of_pair(view), view.key.node.clone());
        self.outbox.push(Incident { users, node, what });
    }

    pub(crate) fn is_or_was_used_by(&self, view: &View<'_>, pod: &NamespacedName) -> bool {
        view.wants.iter().any(|it| it.pod.name == *pod) || self.last_pods.get(view.key) == Some(pod)
    }

    pub(crate) fn users_of_pair(&self, view: &View<'_>) -> Users {
        let mut users =
            view.pair.pv().map(|pv| self.users_of_pv(view.world, pv)).unwrap_or_default();
        users.volume = view.pair.title();
        if users.pods.is_empty() {
            users.pods = pods_that_want(view);
        }
        if users.pods.is_empty() {
            users.pods.extend(self.last_pods.get(view.key).cloned());
        }
        users
    }

    pub(crate) fn users_of_pv(&self, world: &World, name: &PvName) -> Users {
        let (pvs, volume) = (world.desired.pvs(), name.to_string());
        let pv = pvs.get(name);
        let disk = pv.and_then(|pv| pv.volume()).map(|it| world.clouds.disk_of(it));
        let pair = disk.as_ref().and_then(|disk| world.pairs.of_disk(disk).next());
        let mut pods = pair.map(|it| pods_that_want(&View::of(world, it))).unwrap_or_default();
        let ongoing = self.outages.get(name).filter(|it| it.lasts(world.now));
        if pods.is_empty() {
            pods.extend(ongoing.into_iter().flat_map(|it| it.pods.clone()));
        }
        let claim = pv.and_then(|pv| pv.claim.clone());
        let pv = pvs.uid(name).map(|uid| (name.clone(), uid.clone()));
        Users { volume, pv, claim, pods, is_down: ongoing.is_some() }
    }
}

/// A new leader starts from the VolumeAttachment, which may go on showing a disk that was lost.
fn awaits_confirmation(view: &View<'_>, outage: &Outage) -> bool {
    outage.cause == OutageCause::DiskLost
        && view.attachment.is_some_and(|it| it.created <= outage.since && it.deleted.is_none())
        && view.world.policy.sync_period.is_some()
        && view.knows_machine()
        && matches!(view.pair.cloud.disk(), DiskState::Recorded(_))
}

/// As far as Kubernetes says.
fn is_attached(view: &View<'_>) -> bool {
    view.attachment.map_or_else(
        || view.pair.attachment_name().is_none() && view.is_listed(),
        |attachment| attachment.status.attached,
    )
}

/// On any node.
fn pods_that_want(view: &View<'_>) -> Vec<NamespacedName> {
    let wants = view.same_disk().flat_map(|other| other.wants).chain(view.wants);
    BTreeSet::from_iter(wants.map(|want| want.pod.name.clone())).into_iter().collect()
}
