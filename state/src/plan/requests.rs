//! What is sent to the API server or the cloud for a step.

use super::{DetachPermit, Step, View};
use crate::model::{Attach, AttachmentRequest, Batch, Detach, Device, Direction, Force};

impl View<'_> {
    pub(crate) fn attachment_request(&self, step: &Step) -> Option<AttachmentRequest> {
        let driver = self.pair.driver()?.clone();
        let at = || self.revision().cloned();
        Some(match step {
            Step::Read => AttachmentRequest::Read,
            Step::Create(source, binding) => AttachmentRequest::Create {
                driver,
                node: self.key.node.clone(),
                source: source.clone(),
                record: binding.as_ref().and_then(|binding| self.record_for(binding)),
            },
            Step::Bind(binding) | Step::Annotate(binding) => AttachmentRequest::Bind {
                at: at()?,
                driver,
                record: self.record_for(binding)?,
                add_finalizer: !self.is_deleting(),
            },
            Step::SetStatus(status) => {
                AttachmentRequest::SetStatus { at: at()?, status: status.clone() }
            }
            Step::Delete(_) => AttachmentRequest::Delete { at: at()? },
            Step::RemoveFinalizer => AttachmentRequest::RemoveFinalizer { at: at()?, driver },
            Step::Rest
            | Step::Forget
            | Step::Wait(_)
            | Step::Attach
            | Step::Detach(_)
            | Step::HandOver => return None,
        })
    }

    pub(crate) fn attach_request(&self) -> Option<Batch> {
        let (pair, csi) = (self.pair, self.pair.volume().csi.as_ref()?);
        let mut batch = self.empty_batch(Direction::Attach)?;
        batch.reserved = self.reserved_devices();
        let earlier = self.world.calls.open_batch(&batch.machine).map_or(&[][..], |it| &it.attach);
        let is_claimed = |device: &Device| {
            self.is_published_by_another(device)
                || self.same_node().any(|other| other.pair.cloud.device() == Some(device))
                || earlier.iter().any(|other| other.former_device.as_ref() == Some(device))
        };
        // Wherever a person had put the disk, it can come back only to its fixed device.
        let former_device = match self.fixed_device() {
            Some(fixed) => batch.reserved.contains(&fixed).then_some(fixed),
            None => pair.repair.former_device().cloned(),
        };
        batch.attach.push(Attach {
            disk: pair.disk().clone(),
            named_disk: pair.named_disk().clone(),
            attributes: csi.attributes.clone(),
            read_only: csi.read_only,
            shared: self.is_shared(),
            former_device: former_device.filter(|device| !is_claimed(device)),
            take_from: self.forced_holders().filter_map(|it| it.pair.machine().cloned()).collect(),
        });
        Some(batch)
    }

    pub(crate) fn detach_request(&self, permit: DetachPermit) -> Option<Batch> {
        let detach = vec![Detach {
            disk: self.pair.disk().clone(),
            force: permit == DetachPermit::Forced(Force::Annotation),
            only_if_stopped: permit == DetachPermit::Forced(Force::MachineStopped)
                && self.knows_machine(),
        }];
        Some(Batch { detach, ..self.empty_batch(Direction::Detach)? })
    }

    fn empty_batch(&self, direction: Direction) -> Option<Batch> {
        // A detach is as urgent as the pods that wait for the disk elsewhere.
        let waiting = self.competitors().flat_map(|other| other.wants).chain(self.wants);
        let priority = match self.pair.cloud.failed(direction) {
            Some(failure) if failure.was_tried => Batch::RETRY_PRIORITY,
            _ => {
                waiting.map(|want| want.priority).max().unwrap_or(0).max(Batch::RETRY_PRIORITY + 1)
            }
        };
        let (attach, detach, reserved) = Default::default();
        Some(Batch { machine: self.pair.machine()?.clone(), attach, detach, reserved, priority })
    }
}
