//! What a scenario can ask about the world. A volume goes by the name of its claim.

use std::sync::Arc;

use berth_state::*;

use crate::berth::{Kind, is_change};
use crate::cloud::DEVICE_KEY;
use crate::cluster::attachment_name;
use crate::*;

impl World {
    fn volume(&self, claim: &str) -> &Volume {
        self.api.volumes.get(&claim_name(claim)).expect("a known claim")
    }

    pub fn node(&self, node: &str) -> &Node {
        self.api.nodes.get(&node.into()).expect("a Node")
    }

    pub fn attachment_name(&self, node: &str, volume: &str) -> AttachmentName {
        attachment_name(self.volume(volume), &node.into()).expect("a CSI volume")
    }

    pub fn attachment(&self, node: &str, volume: &str) -> Option<&Attachment> {
        self.api.attachment_of(&node.into(), &self.volume(volume).name)
    }

    /// The device in the VolumeAttachment's metadata.
    pub fn published(&self, node: &str, volume: &str) -> Option<&str> {
        self.attachment(node, volume)?.status.metadata.get(DEVICE_KEY).map(String::as_str)
    }

    pub fn is_listed(&self, node: &str, volume: &str) -> bool {
        let node = self.api.nodes.get(&node.into());
        node.is_some_and(|node| node.attached.contains_key(&self.volume(volume).name))
    }

    /// Listed, attached, and published at the device where the cloud has it.
    pub fn is_mountable(&self, node: &str, volume: &str) -> bool {
        self.is_usable(&node.into(), self.volume(volume))
    }

    pub fn is_mounted(&self, machine: &str, volume: &str) -> bool {
        self.kubelets[machine].mounts.contains_key(&self.volume(volume).name)
    }

    /// Mounted, and on its disk still.
    pub fn can_write(&self, machine: &str, volume: &str) -> bool {
        let mount = self.kubelets[machine].mounts.get(&self.volume(volume).name);
        mount.is_some_and(|mount| mount.disk.is_some())
    }

    /// The text of an event.
    pub fn message(&self, notice: &Notice) -> String {
        self.process.engine.message(notice)
    }

    /// Where the cloud has the disk, once it has arrived and until it starts to leave.
    pub fn device(&self, machine: &str, disk: &str) -> Option<&str> {
        self.cloud.device_of(&machine.into(), &disk.into()).map(Device::as_str)
    }

    /// Also while the disk is arriving or leaving.
    pub fn holds(&self, machine: &str, disk: &str) -> bool {
        self.cloud.slot_of(&machine.into(), &disk.into()).is_some()
    }

    pub fn summary(&self) -> Summary {
        self.process.engine.summary(self.now())
    }

    /// `None` for a machine that is gone.
    pub fn power(&self, machine: &str) -> Option<Power> {
        self.cloud.power(&machine.into())
    }

    pub fn pod_uid(&self, pod: &str) -> Option<Uid> {
        Some(self.api.pods.revision(&claim_name(pod))?.uid.clone())
    }

    pub fn marks(&self, node: &str) -> Marks {
        self.api.marks(&node.into())
    }

    pub fn recovery_summary(&self) -> recovery::Summary {
        self.process.recovery.summary()
    }

    pub fn recovery_wait(&self, node: &str, part: recovery::Part) -> Option<recovery::Wait> {
        self.recovery_summary().waits.remove(&(node.into(), part))
    }

    pub fn recovery_requests(&self) -> impl Iterator<Item = &recovery::Request> {
        self.recovery_journal.iter().filter_map(|action| match action {
            recovery::Action::Request(_, request) => Some(request),
            _ => None,
        })
    }

    /// The text of each event of recovery with this reason.
    pub fn recovery_events(&self, reason: &str) -> Vec<String> {
        let events = self.recovery_journal.iter().filter_map(|action| match action {
            recovery::Action::Notify(it) if it.note.reason() == reason => Some(it.to_string()),
            _ => None,
        });
        events.collect()
    }

    /// What a command would see now, with or without the flags for the cloud.
    pub fn inspection(&self, with_cloud: bool) -> Inspection {
        let list = |kind| [Api::list_started(kind)].into_iter().chain(self.api.list(kind));
        let cloud = with_cloud.then(|| Arc::new(self.cloud.flavor) as Arc<dyn Dialect>);
        let events = Kind::ALL.into_iter().flat_map(list);
        Inspection::new(self.policy.clone(), cloud.into_iter().collect(), events, self.now())
    }

    /// Why Berth says that the volume waits on the node.
    pub fn wait(&self, node: &str, volume: &str) -> Option<Wait> {
        let mut waits = self.summary().waits.into_iter();
        let about = |name: &str| name == volume || name == claim_name(volume).to_string();
        waits.find(|it| it.node.as_str() == node && about(&it.volume)).map(|it| it.wait)
    }

    /// All that Berth has asked for since [`Self::forget_actions`].
    pub fn actions(&self) -> &[Action] {
        &self.journal
    }

    pub fn incidents(&self) -> &[Incident] {
        &self.incidents
    }

    pub fn outages(&self) -> Vec<(PvName, Outage)> {
        self.process.engine.outages(self.now())
    }

    pub fn forget_actions(&mut self) {
        self.incidents.clear();
        self.journal.clear();
        self.recovery_journal.clear();
    }

    /// Writes to the API server, other than events, and changes to the cloud.
    pub fn changes(&self) -> Vec<&Action> {
        self.journal.iter().filter(|action| is_change(action)).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &CloudRequest> {
        self.journal.iter().filter_map(|action| match action {
            Action::Cloud(_, request) => Some(request),
            _ => None,
        })
    }

    /// Reads of single disks.
    pub fn locates(&self) -> usize {
        self.calls().filter(|it| matches!(it, CloudRequest::Locate { .. })).count()
    }

    pub fn verifications(&self, wanted: Scope) -> usize {
        self.calls()
            .filter(|it| matches!(it, CloudRequest::Verify { scope, .. } if *scope == wanted))
            .count()
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.calls().filter_map(|call| match call {
            CloudRequest::Apply(batch) => Some(batch),
            _ => None,
        })
    }

    pub fn attaches(&self) -> Vec<&Attach> {
        self.batches().flat_map(|batch| &batch.attach).collect()
    }

    pub fn detaches(&self) -> Vec<&Detach> {
        self.batches().flat_map(|batch| &batch.detach).collect()
    }

    /// The events with this reason.
    pub fn events(&self, reason: &str) -> Vec<&Notice> {
        let notices = self.journal.iter().filter_map(|action| match action {
            Action::Notify(notice) => Some(notice),
            _ => None,
        });
        notices.filter(|notice| notice.note.reason() == reason).collect()
    }

    pub fn measurements(&self) -> impl Iterator<Item = &Measurement> {
        self.journal.iter().filter_map(|action| match action {
            Action::Measure(measurement) => Some(measurement),
            _ => None,
        })
    }
}
