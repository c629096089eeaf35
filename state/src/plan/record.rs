//! Berth's record on a VolumeAttachment: what is written there, and what is believed of it.

use super::View;
use crate::machine::Binding;
use crate::model::{MachineId, NodeId, Record, Status, Time};
use crate::node::{DeadMount, KubeletRun};
use crate::pair::Inherited;

impl<'a> View<'a> {
    /// The record that the VolumeAttachment should carry.
    pub(super) fn record_for(&self, binding: &Binding) -> Option<Record> {
        let pair = self.pair;
        Some(Record {
            handle: pair.volume().csi.as_ref()?.handle.clone(),
            machine: binding.machine.clone(),
            node_id: binding.node_id.clone(),
            repairs: pair.repair.times().into(),
            repair_held: pair.repair.is_held(),
            restart_pods: self.dead_mount().map(DeadMount::stored).unwrap_or_default(),
            settles_at: pair.cloud.stored_late_attach(),
            boot: pair.mount.boot().cloned(),
        })
    }

    /// Rule 8: the stored record, if it is this volume's and no other attacher has acted since.
    pub(crate) fn valid_record(&self) -> Option<&'a Record> {
        let (attachment, csi) = (self.attachment?, self.pair.volume().csi.as_ref()?);
        attachment.record.as_ref().filter(|record| {
            record.handle == csi.handle && attachment.node_id.as_ref() == Some(&record.node_id)
        })
    }

    /// The machine that the VolumeAttachment names, by the record or else by the stock annotation.
    pub(crate) fn stored_binding(&self) -> Option<Binding> {
        let (attachment, cloud, known) = (self.attachment?, self.cloud()?, self.pair.binding());
        if let Some(record) = self.valid_record()
            && let Ok(machine) = cloud.stored_machine(record.machine.as_str())
        {
            return Some(Binding { machine, node_id: record.node_id.clone() });
        }
        match &attachment.node_id {
            _ if self.stand_in_machine().is_some() => None,
            // The providerID may have changed since, so a machine that was once found is kept.
            Some(node_id) if known.is_none_or(|known| known.node_id != *node_id) => {
                let provider_id = self.node.and_then(|node| node.provider_id.as_ref());
                Some(Binding {
                    machine: cloud.machine(node_id, provider_id).ok()?,
                    node_id: node_id.clone(),
                })
            }
            None if known.is_none() && self.pair.may_hold() => self.target().ok().cloned(),
            _ => None,
        }
    }

    pub(crate) fn stock_node_id(&self) -> NodeId {
        let annotated = self.attachment.and_then(|it| it.node_id.clone());
        annotated.unwrap_or_else(|| NodeId::new(self.key.node.as_str()))
    }

    /// For a VolumeAttachment that has outlived its Node, and whose machine was never known.
    fn stand_in_machine(&self) -> Option<MachineId> {
        let is_orphaned =
            self.pair.binding().is_none() && self.attachment.is_some() && self.node.is_none();
        self.cloud()
            .filter(|_| is_orphaned)?
            .stand_in_machine(self.pair.disk(), &self.stock_node_id())
    }

    /// The machine from which to ask where the disk is.
    pub(crate) fn machine_to_ask(&self) -> Option<MachineId> {
        let stand_in =
            || self.serving_cloud().filter(|_| self.pair.may_hold()).and(self.stand_in_machine());
        self.pair.machine().cloned().or_else(stand_in)
    }

    /// What another process left behind, on the assumption that its last call may still take effect.
    pub(crate) fn inherited(&self) -> Inherited {
        let (attachment, record, duties) = (self.attachment, self.valid_record(), self.duties());
        let is_listed = self.is_listed() && duties.controls;
        let handle = self.pair.volume().csi.as_ref().map(|csi| &csi.handle);
        let boot =
            record.map_or(self.node.and_then(|it| it.boot_id.as_ref()), |it| it.boot.as_ref());
        let is_node_older =
            self.node.is_some_and(|node| attachment.is_none_or(|it| node.created <= it.created));
        // Rule 1: the stock attacher stores no boot, but this process may have seen a new one.
        let rebooted_at = self.node_state.and_then(|it| it.history.rebooted_at());
        let is_same_boot = |kubelet: &KubeletRun| match record {
            Some(_) => boot.is_none() || kubelet.boot.as_ref() == boot,
            None => rebooted_at.zip(attachment).is_none_or(|(at, it)| at < it.created),
        };
        Inherited {
            attachment: self.revision().map(|it| it.uid.clone()).zip(attachment.cloned()),
            record: record.cloned(),
            is_record_lost: attachment
                .and_then(|it| it.record.as_ref())
                .is_some_and(|it| Some(&it.handle) != handle),
            published_device: self.published_device(),
            fixed_device: self.fixed_device(),
            // A VolumeAttachment that no attacher has taken up or finished says less than the entry.
            is_only_listed: is_listed
                && attachment.is_none_or(|it| match self.cloud() {
                    Some(_) => !it.finalizer && it.status == Status::default(),
                    None => !it.status.attached && it.deleted.is_none(),
                }),
            // Berth withdraws before it deletes, and lists a disk that it leaves attached.
            may_be_removed: attachment.is_some_and(|it| match it.deleted {
                None => it.status.attached && !is_listed && duties.controls,
                Some(_) => is_listed || duties.serves_stock_controller(),
            }),
            calls_end_at: self
                .serving_cloud()
                .map_or(Time::EPOCH, |it| self.world.now + it.pacing.settling_time),
            boot: boot.cloned(),
            reporter: self.kubelet().filter(|it| is_node_older && is_same_boot(it)),
        }
    }
}
