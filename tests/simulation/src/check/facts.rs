//! Questions about the past and present that the rules share.

use std::time::Duration;

use berth_state::*;

use crate::cloud::disk_of;
use crate::*;

/// No cache and no answer is older than this: the sum of the longest delays that can follow each other.
const STALEST: Duration = seconds(75);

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
        let before = |time| self.clock.ago(self.now().since(time) + STALEST);
        let outages = self.checker.watch_outages.iter();
        let felt = outages.filter(|(from, to)| *from <= time && before(time) <= *to);
        before(felt.map(|(from, _)| *from).min().unwrap_or(time))
    }

    pub(super) fn machines_ever_behind(
        &self,
        node: &NodeName,
    ) -> impl Iterator<Item = &MachineId> + Clone {
        self.kubelets.iter().filter(move |(_, it)| it.node == *node).map(|(machine, _)| machine)
    }

    /// The machine that the CSINode has named for so long that Berth must know it.
    pub(super) fn undisputed_machine(&self, node: &NodeName) -> Option<MachineId> {
        let machine = self.machine_named_by(node)?;
        let names_it = |it: &CsiNode| it.ids.values().any(|id| id.as_str() == machine.as_str());
        self.api.csi_nodes.always_since(node, self.horizon(), names_it).then_some(machine)
    }

    pub(super) fn machine_named_by(&self, node: &NodeName) -> Option<MachineId> {
        Some(self.api.csi_nodes.get(node)?.ids.get(CLOUD_DRIVER)?.as_str().into())
    }

    pub(super) fn was_wanted_throughout(
        &self,
        node: &NodeName,
        volume: &VolumeName,
        from: Time,
        to: Time,
    ) -> bool {
        let wants = |pod: &Pod| {
            pod.node.as_ref() == Some(node) && self.api.volumes_of(pod).any(|it| it.name == *volume)
        };
        let pods = &self.api.pods;
        pods.names()
            .any(|pod| pods.between(pod, from, to).into_iter().all(|it| it.is_some_and(wants)))
    }

    pub(super) fn is_surely_wanted(&self, node: &NodeName, volume: &VolumeName) -> bool {
        // A pod whose own PersistentVolume is unreadable is tied to a twin only by kubelet's word.
        let pvs: Vec<_> = self.pvs_of(&Volume::named(volume.clone())).collect();
        let traceable = pvs.len() < 2
            || pvs.iter().all(|pv| self.api.pvs.always_since(pv, self.horizon(), |_| true))
            || self.api.nodes.always_since(node, self.horizon(), |it| it.in_use.contains(volume));
        traceable && self.was_wanted_throughout(node, volume, self.horizon(), self.now())
    }

    pub(super) fn was_stopped_recently(&self, machine: &MachineId) -> bool {
        // A provider's answer may itself be old.
        let from = self.clock.ago(STALEST + self.cloud.flavor.pacing().read_lag);
        let states: Vec<_> =
            self.cloud.machines[machine].between(from, self.now()).map(|it| it.power).collect();
        states.contains(&Some(Power::Stopped)) || states.last() == Some(&None)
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

    pub(super) fn was_forced_by_hand(&self, node: &NodeName, volume: &Volume, since: Time) -> bool {
        let names_node = |pv: &PersistentVolume| pv.force_detach_from.as_ref() == Some(node);
        self.pvs_of(volume).any(|pv| self.api.pvs.ever_since(&pv, since, names_node))
    }

    /// Whether, since then, the operator has allowed the volume to be taken while it is mounted.
    pub(super) fn may_be_forced(&self, node: &NodeName, volume: &Volume, since: Time) -> bool {
        let nodes = &self.api.nodes;
        let timeout_applies = self.policy.force_detach_on_timeout
            && (disk_of(volume).is_none() || self.policy.force_detach_running);
        let timed_out = timeout_applies
            && !nodes.always_since(node, since, |node| node.ready)
            && self.clock.elapsed() >= UNMOUNT_TIMEOUT
            && !self.was_wanted_throughout(
                node,
                &volume.name,
                since.min(self.clock.ago(minutes(5))),
                self.clock.ago(minutes(3)),
            );
        timed_out
            || nodes.ever_since(node, since, |node| node.out_of_service)
            || self.was_forced_by_hand(node, volume, since)
    }

    pub(super) fn is_surely_paused(&self, node: &NodeName, volume: &Volume) -> bool {
        self.api.nodes.always_since(node, self.horizon(), |node| node.paused)
            || self
                .pvs_of(volume)
                .any(|pv| self.api.pvs.always_since(&pv, self.horizon(), |pv| pv.paused))
    }

    /// The VolumeAttachments of a cloud disk, under any spelling.
    pub(super) fn attachments_of(&self, disk: &DiskId) -> impl Iterator<Item = &Attachment> {
        let attachments = self.api.attachments.iter().map(|(_, attachment)| attachment);
        attachments
            .filter(move |it| disk_of(self.api.volume_behind(&it.source)).as_ref() == Some(disk))
    }

    /// One with no true record, whose PersistentVolume Berth cannot read. Only the cloud guards it.
    pub(super) fn has_nameless_attachment(&self, disk: &DiskId) -> bool {
        self.attachments_of(disk).any(|it| {
            let readable = |pv| self.api.pvs.always_since(pv, self.recently(), |_| true);
            let recorded =
                it.record.as_ref().is_some_and(|it| it.machine.as_str() != crate::chaos::OUTSIDER);
            !recorded && !it.source.pv().is_none_or(readable)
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
