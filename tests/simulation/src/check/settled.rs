//! Rule 10: once faults stop, every volume that can be attached is, nothing leaks, and writes stop.

use std::time::Duration;

use berth_state::*;

use super::{Verdict, ensure};
use crate::cloud::{disk_of, may_share};
use crate::*;

/// Room for the unmount timeout, and for the longest backoff after it.
const BOUND: Duration = minutes(15);
const STRIDE: Duration = seconds(30);
/// Longer than any backoff.
const QUIET: Duration = minutes(6);

impl World {
    pub(crate) fn settle(&mut self) -> Verdict {
        let (mut deadline, mut extended, mut held_a_restart) = (self.now() + BOUND, false, false);
        loop {
            let changes = self.checker.changes;
            // Recovery asks only every 30 s whether a disk has been freed.
            let is_waiting = !self.recovery_summary().waits.is_empty();
            self.try_run(if is_waiting { 2 * STRIDE } else { STRIDE })?;
            self.remove_dangling_disks();
            self.delete_forgotten_attachments();
            self.clear_wrong_devices();
            held_a_restart |= self.holds_a_restart();
            let verdict = self.judge_rest().and_then(|()| {
                ensure(
                    self.checker.changes == changes,
                    Rule::Settles,
                    format_args!("the writes do not stop"),
                )
            });
            if verdict.is_ok() {
                break;
            }
            if self.now() < deadline {
                continue;
            }
            if self
                .excuse(Excuse::RepairHeld, !extended && (held_a_restart || self.holds_a_repair()))
            {
                (deadline, extended) = (deadline + REPAIR_WINDOW, true);
            } else if !extended && self.delete_pods_that_keep_a_contested_disk() {
                (deadline, extended) = (deadline + BOUND, true);
            } else {
                let waits = self.summary().waits;
                self.trace.line("berth", format_args!("waits for {waits:?}"));
                self.record(verdict);
            }
        }
        let changes = self.checker.changes;
        self.try_run(QUIET)?;
        self.require(
            self.checker.changes == changes,
            Rule::Settles,
            format_args!("it writes at rest"),
        );
        self.record(self.judge_rest());
        self.checker.verdict()
    }

    /// Such a repair waits for its hour.
    fn holds_a_repair(&self) -> bool {
        self.api
            .attachments
            .iter()
            .any(|(_, it)| it.record.as_ref().is_some_and(|it| it.repair_held))
            || self.holds_a_restart()
            || self.summary().waits.iter().any(|it| it.wait == Wait::RepairLimit)
    }

    /// What Berth only reports, the operator puts right.
    fn remove_dangling_disks(&mut self) {
        let candidates = self.cloud.machines.keys().flat_map(|machine| {
            self.cloud.slots(machine).iter().map(move |slot| (machine.clone(), slot.disk.clone()))
        });
        let dangling = candidates.filter(|(machine, disk)| {
            let in_recovery =
                |it: &Attachment| self.machine_named_by(&it.node).as_ref() != Some(machine);
            let Some(device) = self.cloud.device_of(machine, disk) else { return false };
            let misnamed =
                self.cloud.flavor.device_named_after(disk).is_some_and(|it| it != *device);
            // A CSI driver's list is no proof, so a new VolumeAttachment does not adopt the disk.
            let blocks_another_node =
                self.cloud.flavor.is_csi()
                    && self.records_of(machine, disk).all(|it| !it.status.attached)
                    && self.cloud.machines.keys().any(|other| {
                        other != machine && self.records_of(other, disk).next().is_some()
                    });
            (misnamed && self.is_wanted_on(machine, disk))
                || blocks_another_node
                || self.is_kept_and_wanted_elsewhere(machine, disk)
                || self.records_of(machine, disk).all(|it| {
                    in_recovery(it)
                        && (!self.policy.recover_dangling || self.is_wanted_on(machine, disk))
                })
        });
        for (machine, disk) in dangling.collect::<Vec<_>>() {
            if self.excuse_if_any(self.cause_to_dangle(&machine, &disk)) {
                self.detach_by_hand(machine.as_str(), disk.as_str());
                self.checker.changes += 1;
            }
        }
    }

    /// Pods on two nodes want one disk, and the stock controller has given its VolumeAttachment to one.
    /// On the other, an alias that never attached is being deleted. Berth cannot tell whether the
    /// disk is mounted there and must not take it, so the operator deletes that side's pods.
    fn delete_pods_that_keep_a_contested_disk(&mut self) -> bool {
        let contested = self.api.wanted().filter(|(node, volume)| {
            let is_leaving_alias =
                |it: &Attachment| it.node == **node && it.deleted.is_some() && !it.status.attached;
            let has_it_elsewhere = |(other, same): (&NodeName, &std::sync::Arc<Volume>)| {
                same.name == volume.name && self.api.attachment_of(other, &same.name).is_some()
            };
            self.policy.mode == Mode::Attacher
                && !may_share(volume)
                && disk_of(volume)
                    .is_some_and(|disk| self.attachments_of(&disk).any(is_leaving_alias))
                && self.api.attachment_of(node, &volume.name).is_none()
                && self.api.wanted().any(has_it_elsewhere)
        });
        let contested: Vec<_> =
            contested.map(|(node, it)| (node.clone(), it.name.clone())).collect();
        self.delete_pods_that_want(&contested);
        !contested.is_empty()
    }

    fn delete_pods_that_want(&mut self, volumes: &[(NodeName, VolumeName)]) {
        let users = self.api.pods.iter().filter(|(_, pod)| {
            volumes.iter().any(|(node, volume)| self.pod_wants(pod, node, volume))
        });
        for name in users.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.api.pods.remove(&name);
        }
    }

    /// A monitor cannot correct a device, so its taint stays until the operator has removed the pods.
    fn clear_wrong_devices(&mut self) {
        let is_wrong = |it: &Attachment| {
            let place =
                self.machine_named_by(&it.node).zip(disk_of(self.api.volume_behind(&it.source)));
            place.is_some_and(|(machine, disk)| {
                self.cloud.device_of(&machine, &disk) != self.shown_device(it).as_ref()
            })
        };
        let attachments = self.api.attachments.iter().map(|(_, it)| it);
        let tainted = attachments.filter(|it| {
            self.policy.mode == Mode::Monitor && self.api.marks(&it.node).has_restart_taint
        });
        let wrong = tainted.filter(|it| it.status.attached && is_wrong(it));
        let pair =
            |it: &Attachment| (it.node.clone(), self.api.volume_behind(&it.source).name.clone());
        let wrong: Vec<_> = wrong.map(pair).collect();
        self.delete_pods_that_want(&wrong);
    }

    /// Berth deletes only those that keep a disk from a pod.
    pub(super) fn delete_forgotten_attachments(&mut self) {
        let forgotten = self.api.attachments.iter().filter(|(_, it)| {
            let volume = self.api.volume_behind(&it.source);
            let blocks = |(node, other): (&NodeName, &std::sync::Arc<Volume>)| {
                *node != it.node
                    && disk_of(other) == disk_of(volume)
                    && !may_share(volume)
                    && self.api.attachment_of(node, &other.name).is_some()
            };
            self.policy.mode == Mode::Attacher
                && it.deleted.is_none()
                && !self.stock_controller_knows(&it.node, &volume.name)
                && self.excuse(
                    Excuse::UnusedAttachment,
                    self.is_drop_in || !self.api.wanted().any(blocks),
                )
        });
        for name in forgotten.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.api.delete_attachment(&name);
            self.checker.changes += 1;
        }
    }

    /// It was kept for a pod, and the stock controller gave the next VolumeAttachment to another node.
    fn is_kept_and_wanted_elsewhere(&self, machine: &MachineId, disk: &DiskId) -> bool {
        let mut living = self.attachments_of(disk).filter(|it| it.deleted.is_none()).peekable();
        self.dangles_because(machine, disk, Excuse::KeptForReturningPod)
            && self.is_wanted_on(machine, disk)
            && living.peek().is_some()
            && living.all(|it| self.machine_named_by(&it.node).as_ref() != Some(machine))
    }

    /// Then kubelet reports the disk in use there, and Berth may not take it.
    fn is_wanted_on(&self, machine: &MachineId, disk: &DiskId) -> bool {
        self.api.wanted().any(|(node, volume)| {
            disk_of(volume).as_ref() == Some(disk)
                && self.machine_named_by(node).as_ref() == Some(machine)
        })
    }

    fn judge_rest(&self) -> Verdict {
        let fenced = self.api.nodes.iter().find(|(_, node)| node.fenced).map(|(name, _)| name);
        ensure(fenced.is_none(), Rule::Settles, format_args!("{fenced:?} stays fenced"))?;
        self.judge_marks_at_rest()?;
        ensure(!self.holds_a_repair(), Rule::Settles, format_args!("a repair stays held"))?;
        ensure(self.cloud.is_idle(), Rule::Settles, format_args!("the cloud stays busy"))?;
        if self.policy.mode == Mode::Monitor {
            return Ok(());
        }
        for (node, volume) in self.api.wanted() {
            let served = self.is_usable(node, volume) || self.cannot_be_attached(node, volume);
            ensure(served, Rule::Settles, format_args!("{} is not usable on {node}", volume.name))?;
        }
        self.judge_mount_warnings()?;
        self.judge_leaks()
    }

    fn judge_leaks(&self) -> Verdict {
        for (_, it) in self.api.attachments.iter() {
            let volume = self.api.volume_behind(&it.source);
            // Only a publish can show that a CSI driver's volume is there to keep for a returning pod.
            let awaits_publish =
                || self.cloud.flavor.is_csi() && self.cannot_be_attached(&it.node, volume);
            let volume = &volume.name;
            let needed =
                self.api.is_wanted(&it.node, volume) && (it.deleted.is_none() || awaits_publish());
            ensure(
                needed,
                Rule::Settles,
                format_args!("the VolumeAttachment of {volume} on {} stays", it.node),
            )?;
        }
        for (name, node) in self.api.nodes.iter() {
            let stale = node.attached.keys().find(|volume| !self.api.is_wanted(name, volume));
            ensure(stale.is_none(), Rule::Settles, format_args!("{name} still lists {stale:?}"))?;
        }
        for machine in self.cloud.machines.keys() {
            let mut disks = self.cloud.slots(machine).iter().map(|slot| &slot.disk);
            let leaked = disks.find(|disk| self.records_of(machine, disk).next().is_none());
            ensure(
                leaked.is_none(),
                Rule::Settles,
                format_args!("{leaked:?} is leaked on {machine}"),
            )?;
        }
        Ok(())
    }

    /// Whether a new pod could mount the volume, and would find the right disk.
    pub(crate) fn is_usable(&self, node: &NodeName, volume: &Volume) -> bool {
        let listed =
            self.api.nodes.get(node).is_some_and(|it| it.attached.contains_key(&volume.name));
        let Some(attachment) = self.api.attachment_of(node, &volume.name) else {
            return listed && volume.csi.is_none();
        };
        let in_place = disk_of(volume).is_none_or(|disk| {
            let device =
                self.machine_named_by(node).and_then(|it| self.cloud.device_of(&it, &disk));
            device.is_some() && device == self.shown_device(attachment).as_ref()
        });
        let status = &attachment.status;
        listed
            && in_place
            && attachment.deleted.is_none()
            && status.attached
            && status.attach_error.is_none()
    }

    /// Whether rule 4 keeps the only device that this disk can have for another that is wanted.
    fn yields_to_a_namesake(&self, node: &NodeName, volume: &Volume) -> bool {
        let device = |volume| self.cloud.flavor.device_named_after(&disk_of(volume)?);
        let shown = |it: &Volume| self.shown_device(self.api.attachment_of(node, &it.name)?);
        let Some(device) = device(volume).filter(|_| shown(volume).is_none()) else { return false };
        // One that this node lost, by hand or with its machine, keeps its device while it waits to come back.
        let displaced = |other: &Volume| {
            let taken = self.machine_named_by(node).zip(disk_of(other));
            (self.api.attachment_of(node, &other.name).zip(taken)).is_some_and(
                |(attachment, (machine, disk))| {
                    (self.placed_by_hand(&machine, &disk).is_some()
                        || self.replaced_after(node, attachment.created).is_some())
                        && self.cloud.holders(&disk).any(|holder| *holder != machine)
                        && self.cloud.flavor.device_named_after(&disk).as_ref() == Some(&device)
                },
            )
        };
        self.api.wanted().any(|(there, other)| {
            there == node
                && disk_of(other) != disk_of(volume)
                && (shown(other).as_ref() == Some(&device) || displaced(other))
        })
    }

    pub(super) fn cannot_be_attached(&self, node: &NodeName, volume: &Volume) -> bool {
        let is_full = |node: &NodeName| {
            let machine = self.machine_named_by(node).filter(|_| disk_of(volume).is_some());
            machine.is_some_and(|it| self.cloud.slots(&it).len() >= self.cloud.capacity)
        };
        if is_full(node)
            || self.excuse(Excuse::DeviceNameTaken, self.yields_to_a_namesake(node, volume))
        {
            return true;
        }
        let is_same = |other: &Volume| {
            other.name == volume.name
                || (disk_of(volume).is_some() && disk_of(other) == disk_of(volume))
        };
        let rivals: Vec<_> =
            self.api.wanted().filter(|(_, other)| !may_share(volume) && is_same(other)).collect();
        let unknown_to_stock = |node: &NodeName, volume: &VolumeName| {
            self.policy.mode == Mode::Attacher && !self.stock_controller_knows(node, volume)
        };
        let has_disk = |there: &NodeName, other: &Volume| {
            let attachment = self.api.attachment_of(there, &other.name);
            self.is_usable(there, other)
                || (unknown_to_stock(there, &other.name)
                    && attachment.is_some_and(|it| it.status.attached))
        };
        let is_promised = rivals.iter().any(|(there, other)| {
            self.api.attachment_of(there, &other.name).is_some()
                && (is_full(there) || self.yields_to_a_namesake(there, volume))
        });
        // One disk on one machine is one attachment, under any number of names. But the stock
        // controller gives each name to one node, whether or not that can have the disk.
        let awaits_stock = unknown_to_stock(node, &volume.name)
            && rivals.iter().any(|(there, other)| has_disk(there, other));
        let is_in_doubt = self.cloud.flavor.is_csi()
            && rivals.iter().any(|(there, other)| {
                *there != node && self.api.attachment_of(there, &other.name).is_some()
            });
        rivals.iter().any(|(there, other)| *there != node && has_disk(there, other))
            || self.excuse(Excuse::TwoAttachmentsInDoubt, is_in_doubt)
            || self.excuse(Excuse::PromisedToFullNode, is_promised)
            || self.excuse(Excuse::StockControllerWaits, awaits_stock)
    }
}
