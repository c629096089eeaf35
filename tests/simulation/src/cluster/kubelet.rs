//! Kubelet's half of the handshake: report the volume in use, find it in `volumesAttached`, find
//! its VolumeAttachment attached, and mount whatever sits at the published device.
//!
//! As on real nodes, a mount belongs to the volume and not to a pod. A pod that arrives before the
//! unstage inherits it, dead or not. One that arrives later mounts afresh, and `volumesInUse` shows
//! that only if a status tick falls in between. A boot ends every mount.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_state::*;

use crate::cloud::{DEVICE_KEY, disk_of};
use crate::*;

const REACTION: Duration = millis(500);
const STATUS_TICK: Duration = seconds(10);

pub(crate) struct Kubelet {
    pub node: NodeName,
    /// When its machine took the node's name.
    pub started: Time,
    pub boots: u32,
    pub partitioned: bool,
    pub cannot_unmount: bool,
    pub mounts: BTreeMap<VolumeName, Mount>,
    /// The disks that were ever taken from under a mount.
    pub has_lost: BTreeMap<DiskId, Time>,
    /// Counts its series of Lease renewals, so that an earlier one ends.
    pub(super) renewals: u32,
    /// How far its clock is off, in microseconds.
    pub(super) skew: i64,
    wanted: BTreeMap<VolumeName, Arc<Volume>>,
    /// What it last wrote to `volumesInUse`.
    reported: BTreeSet<VolumeName>,
    /// Found in `volumesAttached` once. Kubelet does not look there again.
    admitted: BTreeSet<VolumeName>,
    sync_due: bool,
    tick_due: bool,
}

pub(crate) struct Mount {
    pub since: Time,
    /// The cloud disk under it, until that goes away.
    pub disk: Option<DiskId>,
    /// Since when it has been without its cloud disk.
    pub lost: Option<Time>,
}

impl Kubelet {
    pub(super) fn new(node: NodeName, started: Time) -> Self {
        let (mounts, wanted, reported, admitted) = Default::default();
        Self {
            node,
            started,
            boots: 0,
            partitioned: false,
            cannot_unmount: false,
            mounts,
            has_lost: BTreeMap::new(),
            renewals: 0,
            skew: 0,
            wanted,
            reported,
            admitted,
            sync_due: false,
            tick_due: false,
        }
    }

    /// Only a kubelet that starts registers a Node, and it goes through the handshake again.
    pub(super) fn start_over(&mut self) {
        (self.reported, self.admitted) = Default::default();
    }

    pub(super) fn lose_memory(&mut self) {
        (self.mounts, self.wanted, self.reported, self.admitted) = Default::default();
        self.boots += 1;
    }

    pub(crate) fn lose_disk(&mut self, disk: &DiskId, now: Time) {
        for mount in self.mounts.values_mut().filter(|it| it.disk.as_ref() == Some(disk)) {
            (mount.disk, mount.lost) = (None, Some(now));
            self.has_lost.insert(disk.clone(), now);
        }
    }

    fn in_use(&self) -> BTreeSet<VolumeName> {
        self.wanted.keys().chain(self.mounts.keys()).cloned().collect()
    }
}

impl World {
    pub(crate) fn kubelet(&mut self, machine: &MachineId) -> &mut Kubelet {
        self.kubelets.get_mut(machine).expect("a machine with a kubelet")
    }

    pub(crate) fn boot_of(&self, machine: &MachineId) -> BootId {
        boot_id(machine, &self.kubelets[machine])
    }

    /// Whether the machine's kubelet runs and reaches the API server.
    pub(crate) fn is_heard(&self, machine: &MachineId) -> bool {
        self.cloud.power(machine) == Some(Power::Running)
            && self.kubelets.get(machine).is_some_and(|kubelet| !kubelet.partitioned)
    }

    pub(super) fn wake_kubelets_of(&mut self, node: &NodeName) {
        let kubelets = self.kubelets.iter().filter(|(_, it)| it.node == *node && !it.sync_due);
        for machine in kubelets.map(|(machine, _)| machine.clone()).collect::<Vec<_>>() {
            self.wake_kubelet(machine);
        }
    }

    pub(crate) fn wake_kubelet(&mut self, machine: MachineId) {
        if self.is_heard(&machine) && !std::mem::replace(&mut self.kubelet(&machine).sync_due, true)
        {
            self.soon(REACTION, move |world| {
                world.kubelet(&machine).sync_due = false;
                if world.is_heard(&machine) {
                    world.sync_volumes(&machine);
                    world.schedule_status(machine);
                }
            });
        }
    }

    fn sync_volumes(&mut self, machine: &MachineId) {
        let kubelet = self.kubelets.get_mut(machine).expect("a machine with a kubelet");
        let here = self.api.wanted().filter(|(node, _)| **node == kubelet.node);
        kubelet.wanted = here.map(|(_, volume)| (volume.name.clone(), volume.clone())).collect();
        kubelet.admitted.retain(|volume| kubelet.wanted.contains_key(volume));
        kubelet.mounts.retain(|volume, _| {
            let stays = kubelet.cannot_unmount || kubelet.wanted.contains_key(volume);
            if !stays {
                self.trace.line("kubelet", format_args!("{machine} unmounts {volume}"));
            }
            stays
        });

        let node = self.api.nodes.get(&kubelet.node);
        let (mut mountable, mut progressed) = (Vec::new(), false);
        for (name, volume) in
            kubelet.wanted.iter().filter(|(it, _)| !kubelet.mounts.contains_key(*it))
        {
            if kubelet.admitted.contains(name) {
                mountable.push(volume.clone());
            } else if kubelet.reported.contains(name)
                && node.is_some_and(|it| it.attached.contains_key(name))
            {
                progressed |= kubelet.admitted.insert(name.clone());
            }
        }
        for volume in mountable {
            self.try_mount(machine, &volume);
        }
        if progressed {
            self.wake_kubelet(machine.clone());
        }
    }

    /// The device that a VolumeAttachment sends the node plugin to.
    pub(crate) fn shown_device(&self, attachment: &Attachment) -> Option<Device> {
        self.device_shown_by(&attachment.status, self.api.volume_behind(&attachment.source))
    }

    /// Kubelet ignores an `attachError` once `attached` is true.
    pub(crate) fn device_shown_by(&self, status: &Status, volume: &Volume) -> Option<Device> {
        match self.cloud.flavor {
            Flavor::Fixed if status.attached => {
                self.cloud.flavor.device_named_after(&disk_of(volume)?)
            }
            Flavor::Fixed => None,
            Flavor::Csi { .. } if !status.attached => None,
            Flavor::Names | Flavor::Luns | Flavor::Csi { .. } => {
                status.metadata.get(DEVICE_KEY).map(Device::new)
            }
        }
    }

    fn try_mount(&mut self, machine: &MachineId, volume: &Volume) {
        let attachment = self.api.attachment_of(&self.kubelets[machine].node, &volume.name);
        let attached = attachment.filter(|it| it.status.attached && it.deleted.is_none());
        let disk = attached
            .and_then(|it| self.shown_device(it))
            .and_then(|device| self.cloud.disk_at(machine, device.as_str()))
            .cloned();
        if (volume.csi.is_some() && attached.is_none())
            || (disk_of(volume).is_some() && disk.is_none())
        {
            return;
        }
        self.trace.line("kubelet", format_args!("{machine} mounts {} from {disk:?}", volume.name));
        self.check_mount(machine, volume, disk.as_ref());
        // What a mount of the wrong disk does to that disk is not kubelet's to report.
        let (now, is_wrong) = (self.now(), disk != disk_of(volume));
        self.kubelet(machine).has_lost.extend(disk_of(volume).zip(is_wrong.then_some(now)));
        let mount =
            Mount { since: now, disk: disk.filter(|_| !is_wrong), lost: is_wrong.then_some(now) };
        self.kubelet(machine).mounts.insert(volume.name.clone(), mount);
    }

    fn schedule_status(&mut self, machine: MachineId) {
        let kubelet = &self.kubelets[&machine];
        let Some(node) = self.api.nodes.get(&kubelet.node).filter(|_| !kubelet.tick_due) else {
            return;
        };
        let in_use = kubelet.in_use();
        let booted = node.boot_id == Some(boot_id(&machine, kubelet));
        if node.ready && booted && node.in_use == in_use && kubelet.reported == in_use {
            return;
        }
        self.kubelet(&machine).tick_due = true;
        self.soon(STATUS_TICK, move |world| {
            world.kubelet(&machine).tick_due = false;
            if world.is_heard(&machine) {
                world.write_status(&machine);
                world.wake_kubelet(machine);
            }
        });
    }

    fn write_status(&mut self, machine: &MachineId) {
        let kubelet = self.kubelets.get_mut(machine).expect("a machine with a kubelet");
        self.api.nodes.edit(&kubelet.node.clone(), |node| {
            kubelet.reported = kubelet.in_use();
            node.in_use = kubelet.reported.clone();
            node.boot_id = Some(boot_id(machine, kubelet));
            node.ready = true;
        });
    }
}

pub(super) fn boot_id(machine: &MachineId, kubelet: &Kubelet) -> BootId {
    BootId::new(format!("{machine}#{}", kubelet.boots))
}
