//! The instances and disks of every project.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Gce,
    error::{Error, Result},
    labels::Labels,
    link::{Link, region_of},
    spec::{AttachMode, InstanceStatus, PdSpec, PdType, Replication},
};

const BOOT_DEVICE: &str = "persistent-disk-0";
/// Beyond both `i64` and the whole numbers of `f64`, so that a client which uses either is caught.
const FIRST_ID: u64 = 9_300_000_000_000_000_001;

pub(super) struct Instance {
    pub(super) id: u64,
    pub(super) status: InstanceStatus,
    pub(super) has_local_ssd: bool,
    /// The most disks that it takes, counting the boot disk.
    pub(super) disk_limit: usize,
    pub(super) attachments: Vec<Attachment>,
}

impl Instance {
    pub(super) fn at(&self, device: &str) -> Option<&Attachment> {
        self.attachments.iter().find(|held| held.device == device)
    }
}

pub(super) struct Attachment {
    pub(super) disk: Link,
    pub(super) device: String,
    pub(super) mode: AttachMode,
    pub(super) boot: bool,
}

pub(super) struct Pd {
    pub(super) id: u64,
    pub(super) kind: PdType,
    pub(super) size_gb: u64,
    pub(super) zones: Vec<String>,
    pub(super) users: BTreeSet<Link>,
    pub(super) labels: Labels,
}

pub(super) struct Estate {
    pub(super) instances: BTreeMap<Link, Instance>,
    pub(super) disks: BTreeMap<Link, Pd>,
    /// A project or a zone exists from when something is first put there.
    pub(super) projects: BTreeSet<String>,
    pub(super) zones: BTreeSet<String>,
    pub(super) zones_down: BTreeSet<String>,
    pub(super) page_size: Option<usize>,
    ids_issued: u64,
}

impl Default for Estate {
    fn default() -> Self {
        Self {
            instances: BTreeMap::new(),
            disks: BTreeMap::new(),
            projects: [Gce::PROJECT.to_owned()].into(),
            zones: Gce::ZONES.map(str::to_owned).into(),
            zones_down: BTreeSet::new(),
            page_size: None,
            ids_issued: 0,
        }
    }
}

impl Estate {
    pub(super) fn instance(&self, link: &Link) -> Result<&Instance> {
        self.instances.get(link).ok_or_else(|| Error::not_found(link.path()))
    }

    pub(super) fn disk(&self, link: &Link) -> Result<&Pd> {
        self.disks.get(link).ok_or_else(|| Error::not_found(link.path()))
    }

    pub(super) fn attachment(&self, instance: &Link, disk: &Link) -> Option<&Attachment> {
        self.instances.get(instance)?.attachments.iter().find(|held| held.disk == *disk)
    }

    /// Replaces any instance of that name.
    pub(super) fn add_instance(&mut self, link: &Link, slots: usize) {
        self.delete_instance(link);
        let instance = Instance {
            id: self.next_id(),
            status: InstanceStatus::Running,
            has_local_ssd: false,
            disk_limit: slots.saturating_add(1),
            attachments: Vec::new(),
        };
        self.instances.insert(link.clone(), instance);
        let disk = link.namesake("disks");
        self.put_disk(&disk, &[link.location()], PdSpec::default());
        let device = BOOT_DEVICE.to_owned();
        self.connect(link, Attachment { disk, device, mode: AttachMode::ReadWrite, boot: true });
    }

    pub(super) fn add_disk(&mut self, spec: PdSpec<'_>) -> Link {
        let name = spec.name.map_or_else(|| self.new_disk_name(), str::to_owned);
        let (link, zones) = match spec.replication {
            Replication::Zonal(zone) => {
                (Link::zonal(spec.project, zone, "disks", &name), vec![zone])
            }
            Replication::Regional(zones @ [zone, _]) => {
                (Link::regional(spec.project, region_of(zone), "disks", &name), zones.into())
            }
        };
        self.put_disk(&link, &zones, spec);
        link
    }

    /// Replaces any disk of that name.
    pub(super) fn put_disk(&mut self, link: &Link, zones: &[&str], spec: PdSpec<'_>) {
        self.delete_disk(link);
        let zones: Vec<_> = zones.iter().map(|&zone| zone.to_owned()).collect();
        self.projects.insert(link.project().to_owned());
        self.zones.extend(zones.iter().cloned());
        let PdSpec { kind, size_gb, .. } = spec;
        let disk = Pd {
            id: self.next_id(),
            kind,
            size_gb,
            zones,
            users: BTreeSet::new(),
            labels: Labels::default(),
        };
        self.disks.insert(link.clone(), disk);
    }

    pub(super) fn delete_instance(&mut self, link: &Link) {
        for held in self.instances.remove(link).into_iter().flat_map(|gone| gone.attachments) {
            self.disconnect(link, &held.disk);
            if held.boot {
                self.delete_disk(&held.disk);
            }
        }
    }

    pub(super) fn delete_disk(&mut self, link: &Link) {
        self.disconnect_everywhere(link);
        self.disks.remove(link);
    }

    pub(super) fn connect(&mut self, link: &Link, attachment: Attachment) {
        if let Some(instance) = self.instances.get_mut(link)
            && let Some(disk) = self.disks.get_mut(&attachment.disk)
        {
            disk.users.insert(link.clone());
            instance.attachments.push(attachment);
        }
    }

    pub(super) fn disconnect(&mut self, instance: &Link, disk: &Link) {
        if let Some(instance) = self.instances.get_mut(instance) {
            instance.attachments.retain(|held| held.disk != *disk);
        }
        if let Some(disk) = self.disks.get_mut(disk) {
            disk.users.remove(instance);
        }
    }

    pub(super) fn disconnect_everywhere(&mut self, disk: &Link) {
        for user in self.disks.get(disk).map(|disk| disk.users.clone()).unwrap_or_default() {
            self.disconnect(&user, disk);
        }
    }

    pub(super) fn new_disk_name(&self) -> String {
        format!("pvc-{:08}", self.ids_issued)
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.ids_issued += 1;
        FIRST_ID + self.ids_issued
    }
}
