//! Questions about the past and present that the rules share.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_state::*;

use crate::cloud::disk_of;
use crate::time::earlier_by;
use crate::*;

/// No cache and no answer is older than this: the sum of the longest delays that can follow each other.
pub(super) const STALEST: Duration = seconds(75);

pub(super) fn has_true_record(attachment: &Attachment) -> bool {
    attachment.record.as_ref().is_some_and(|it| it.machine.as_str() != crate::chaos::OUTSIDER)
}

impl World {
    /// Berth must know whatever has been true since then.
    pub(super) fn horizon(&self) -> Time {
        self.recently().max(self.process.started)
    }

    pub(super) fn recently(&self) -> Time {
        self.since_before(self.now())
    }

    /// The earliest time whose news Berth may still have been acting on at `time`.
    pub(super) fn since_before(&self, time: Time) -> Time {
        let outages = self.checker.watch_outages.iter();
        let felt = outages.filter(|(from, to)| *from <= time && time <= *to + STALEST);
        earlier_by(felt.map(|(from, _)| *from).min().unwrap_or(time), STALEST)
    }

    pub(super) fn read_lag(&self) -> Duration {
        self.cloud.flavor.pacing().read_lag
    }

    /// The earliest state of the cloud that Berth may still be acting on.
    pub(super) fn oldest_cloud_read(&self) -> Time {
        self.clock.ago(STALEST + self.read_lag())
    }

    /// Whether something about the API objects is false, or has not been true for long enough.
    pub(super) fn may_seem_false(&self, has_held_since: impl Fn(Time) -> bool) -> bool {
        let cached_since = self.clock.ago(STALEST).max(self.process.started);
        !has_held_since(self.now())
            || self.excuse(Excuse::StaleCache, !has_held_since(cached_since))
            || self.excuse(Excuse::WatchOutage, !has_held_since(self.horizon()))
    }

    /// The last machine to have taken the node's name.
    pub(super) fn machine_behind(&self, node: &NodeName) -> Option<&MachineId> {
        let machines = self.kubelets.iter().filter(|(_, it)| it.node == *node);
        machines.max_by_key(|(_, it)| it.started).map(|(machine, _)| machine)
    }

    /// When another machine first took the node's name after that time.
    pub(super) fn replaced_after(&self, node: &NodeName, time: Time) -> Option<Time> {
        let starts = self.kubelets.values().filter(|it| it.node == *node).map(|it| it.started);
        starts.filter(|start| *start > time).min()
    }

    /// A process that has not seen the next machine boot can only go by the CSINode.
    pub(super) fn was_replaced_unseen(&self, node: &NodeName, machine: &MachineId) -> bool {
        let replaced = self.replaced_after(node, self.kubelets[machine].started);
        replaced.is_some_and(|at| at < self.process.started)
            && self.machines_recently_behind(node).contains(machine)
    }

    /// Those that ran the node's kubelet, or that its CSINode named, while Berth may not know better.
    pub(super) fn machines_recently_behind(&self, node: &NodeName) -> BTreeSet<MachineId> {
        let ran = self.kubelets.iter().filter(|(_, it)| {
            it.node == *node
                && self.replaced_after(node, it.started).is_none_or(|at| at >= self.recently())
        });
        let named = self.machines_named_since(node, self.recently());
        ran.map(|(machine, _)| machine.clone()).chain(named).collect()
    }

    fn machines_named_since(
        &self,
        node: &NodeName,
        since: Time,
    ) -> impl Iterator<Item = MachineId> {
        let states = self.api.csi_nodes.stored_since(node, since);
        states.filter_map(|it| Some(it.ids.get(CLOUD_DRIVER)?.as_str().into()))
    }

    /// A CSINode that is missing names no machine, and so not another one either.
    pub(super) fn may_name_another_machine(&self, node: &NodeName, machine: &MachineId) -> bool {
        self.may_seem_false(|since| self.machines_named_since(node, since).all(|it| it == *machine))
    }

    pub(super) fn machine_named_by(&self, node: &NodeName) -> Option<MachineId> {
        Some(self.api.csi_nodes.get(node)?.ids.get(CLOUD_DRIVER)?.as_str().into())
    }

    pub(super) fn pod_wants(&self, pod: &Pod, node: &NodeName, volume: &VolumeName) -> bool {
        pod.node.as_ref() == Some(node) && self.api.volumes_of(pod).any(|it| it.name == *volume)
    }

    /// From when to when each pod has wanted the volume on the node.
    pub(super) fn wanted_spans(&self, node: &NodeName, volume: &VolumeName) -> Vec<(Time, Time)> {
        let pods = &self.api.pods;
        let spans = |name| pods.spans(name, |pod| self.pod_wants(pod, node, volume));
        pods.names().flat_map(spans).collect()
    }

    fn was_wanted_since(&self, node: &NodeName, volume: &VolumeName, since: Time) -> bool {
        let pods = &self.api.pods;
        pods.names().any(|pod| pods.always_since(pod, since, |it| self.pod_wants(it, node, volume)))
    }

    pub(super) fn may_seem_unwanted(&self, node: &NodeName, volume: &VolumeName) -> bool {
        // A pod whose own PersistentVolume is unreadable is tied to a twin only by kubelet's word.
        let is_untraceable = || {
            let (named, since) = (Volume::named(volume.clone()), self.horizon());
            self.pvs_of(&named).count() > 1
                && !self.pvs_of(&named).all(|pv| self.api.pvs.always_since(&pv, since, |_| true))
                && !self.api.nodes.always_since(node, since, |it| it.in_use.contains(volume))
        };
        self.may_seem_false(|since| self.was_wanted_since(node, volume, since))
            || self.excuse(Excuse::UnreadablePodVolume, is_untraceable())
    }

    /// Whether Berth may have seen no pod want the volume for so long, up to `at`.
    pub(super) fn may_seem_unwanted_for(
        &self,
        node: &NodeName,
        volume: &VolumeName,
        span: Duration,
        at: Time,
    ) -> bool {
        let (start, wanted) = (earlier_by(at, span), self.wanted_spans(node, volume));
        let was_seen =
            |(from, to): &(Time, Time)| *to > start && *from < self.since_before(at.min(*to));
        wanted.iter().any(|(from, _)| *from <= start) && !wanted.iter().any(was_seen)
    }

    pub(super) fn may_seem_stopped(&self, machine: &MachineId) -> bool {
        let mut past = self.cloud.machines[machine].between(self.oldest_cloud_read(), self.now());
        matches!(self.cloud.power(machine), None | Some(Power::Stopped))
            || self.excuse(Excuse::StoppedRecently, past.any(|it| it.power == Some(Power::Stopped)))
    }

    pub(super) fn node_may_seem_stopped(&self, node: &NodeName) -> bool {
        let was_stopped = |it: &MachineId| self.may_seem_stopped(it);
        self.machine_behind(node).is_some_and(was_stopped)
            || self.excuse(
                Excuse::FormerMachine,
                self.machines_recently_behind(node).iter().any(was_stopped),
            )
    }

    /// The last machine that Berth must have seen a CSINode name, even if that CSINode is gone.
    pub(super) fn last_known_machine(&self, node: &NodeName) -> Option<MachineId> {
        let mut states = self.api.csi_nodes.between(node, Time::EPOCH, self.recently()).into_iter();
        states.rfind(Option::is_some)??.ids.get(CLOUD_DRIVER).map(|id| id.as_str().into())
    }

    pub(super) fn pvs_of(&self, volume: &Volume) -> impl Iterator<Item = PvName> {
        let disk = disk_of(volume);
        let same = move |other: &Volume| {
            other.name == volume.name || (disk.is_some() && disk_of(other) == disk)
        };
        self.api
            .volumes
            .iter()
            .filter(move |(_, it)| same(it))
            .map(|(claim, _)| PvName::new(&claim.name))
    }

    pub(super) fn may_seem_unpaused(&self, node: &NodeName, volume: &Volume) -> bool {
        self.may_seem_false(|since| {
            (!self.is_drop_in && self.api.nodes.always_since(node, since, |node| node.paused))
                || self
                    .pvs_of(volume)
                    .any(|pv| self.api.pvs.always_since(&pv, since, |it| it.paused))
        })
    }

    /// The VolumeAttachments of a cloud disk, under any spelling.
    pub(super) fn attachments_of(&self, disk: &DiskId) -> impl Iterator<Item = &Attachment> {
        let attachments = self.api.attachments.iter().map(|(_, attachment)| attachment);
        attachments
            .filter(move |it| disk_of(self.api.volume_behind(&it.source)).as_ref() == Some(disk))
    }

    /// One with no true record, whose PersistentVolume Berth cannot read. Only the cloud guards it.
    pub(super) fn has_nameless_attachment(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.records_of(machine, disk).any(|it| {
            let readable = |pv| self.api.pvs.always_since(pv, self.recently(), |_| true);
            !has_true_record(it) && !it.source.pv().is_none_or(readable)
        })
    }

    /// The machine that a later process would find on the VolumeAttachment.
    pub(super) fn recorded_machine(&self, attachment: &Attachment) -> Option<MachineId> {
        let handle = &self.api.volume_behind(&attachment.source).csi.as_ref()?.handle;
        match attachment.record.as_ref().filter(|record| record.handle == *handle) {
            Some(record) => Some(record.machine.clone()),
            None => Some(attachment.node_id.as_ref()?.as_str().into()),
        }
    }

    pub(super) fn records_of(
        &self,
        machine: &MachineId,
        disk: &DiskId,
    ) -> impl Iterator<Item = &Attachment> {
        self.attachments_of(disk)
            .filter(move |it| it.finalizer && self.recorded_machine(it).as_ref() == Some(machine))
    }
}
