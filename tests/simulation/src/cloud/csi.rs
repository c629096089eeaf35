//! What is left of the cloud's answers once a CSI driver has passed them on.

use berth_state::*;

use super::DEVICE_KEY;
use crate::{Flavor, Rule, World};

impl World {
    pub fn list_on_no_node(&mut self, disk: &str) {
        self.cloud.wrongly_listed.insert(disk.into());
    }

    pub(super) fn check_csi_request(&mut self, request: &CloudRequest) {
        let is_possible = match request {
            CloudRequest::Apply(batch) => !batch.detach.iter().any(|it| it.only_if_stopped),
            CloudRequest::Power { .. } => false,
            _ => self.cloud.flavor == Flavor::Csi { lists: true },
        };
        let fault = format_args!("the driver cannot answer {request:?}");
        self.require(is_possible, Rule::UnknownIsNotAbsent, fault);
    }

    /// A driver lists a disk until it has left, and never says that something is not found.
    pub(super) fn as_csi_read(&self, mut event: Event) -> Event {
        let is_hidden = |disk: &DiskId| self.cloud.wrongly_listed.contains(disk);
        let unknown = || Failure::new("the list lacks it");
        match &mut event {
            _ if !self.cloud.flavor.is_csi() => {}
            Event::Verified { machines, .. } => {
                for (_, reading) in machines {
                    match reading {
                        Reading::Found(slots) => {
                            slots.retain(|slot| !is_hidden(&slot.disk));
                            slots.iter_mut().for_each(|slot| slot.settled = true);
                        }
                        Reading::NotFound => *reading = Reading::Found(Vec::new()),
                        Reading::Unknown(_) => {}
                    }
                }
            }
            Event::Located { disks, .. } => {
                for (disk, reading) in disks {
                    match reading {
                        Reading::NotFound => *reading = Reading::Unknown(unknown()),
                        _ if is_hidden(disk) => {
                            *reading = Reading::Found(Location::Elsewhere(Vec::new()));
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        event
    }

    pub(super) fn as_csi_outcome(
        &self,
        direction: Direction,
        machine: &MachineId,
        outcome: Outcome,
    ) -> ExplainedOutcome {
        let is_gone = self.cloud.power(machine).is_none() && !self.finds_nothing();
        match (outcome, direction) {
            (Outcome::Attached(device), _) => {
                let context = [(DEVICE_KEY.into(), device.to_string())].into();
                ExplainedOutcome::published(device, context)
            }
            (Outcome::MachineGone, Direction::Detach) if is_gone => Outcome::Detached.into(),
            (Outcome::MachineGone, Direction::Detach) => Outcome::VolumeGone.into(),
            (Outcome::HeldElsewhere(_) | Outcome::MachineGone | Outcome::VolumeGone, _) => {
                Outcome::Refused(Failure::new("FailedPrecondition or NotFound")).into()
            }
            (Outcome::Throttled { .. }, _) => Outcome::Unknown(Failure::new("Unavailable")).into(),
            (outcome, _) => outcome.into(),
        }
    }
}
