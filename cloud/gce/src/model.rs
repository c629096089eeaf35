//! The few fields that Berth reads of an instance and of a disk.

use std::collections::BTreeMap;

use berth_provider::replies::AtMost;
use berth_state::{Device, Failure, MachineId, Power, Slot};
use serde::Deserialize;

use crate::id::{DiskPath, InstancePath};

/// Twice what any machine type takes.
const MAX_DISKS: usize = 256;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Instance {
    pub(crate) name: String,
    #[serde(default)]
    status: String,
    #[serde(default)]
    disks: AtMost<AttachedDisk, MAX_DISKS>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AttachedDisk {
    /// A local SSD has none.
    source: Option<String>,
    pub(crate) device_name: Device,
    #[serde(default)]
    pub(crate) mode: Mode,
    #[serde(default)]
    boot: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Mode {
    ReadOnly,
    #[default]
    ReadWrite,
}

impl Instance {
    pub(crate) const FIELDS: &str = "name,status,disks(source,deviceName,mode,boot)";

    pub(crate) fn power(&self) -> Power {
        match self.status.as_str() {
            "RUNNING" => Power::Running,
            "TERMINATED" | "STOPPED" => Power::Stopped,
            "SUSPENDED" => Power::Hibernated,
            _ => Power::Changing,
        }
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        let slot = |entry: &AttachedDisk| {
            let disk = entry.disk().filter(|_| !entry.boot)?.id();
            Some(Slot { disk, device: entry.device_name.clone(), settled: true })
        };
        self.disks.entries.iter().filter_map(slot).collect()
    }

    /// By source, since disks of two projects can have one name. A boot disk is an error.
    pub(crate) fn data_disk(&self, disk: &DiskPath) -> Result<Option<&AttachedDisk>, Failure> {
        match self.disks.entries.iter().find(|entry| entry.disk().as_ref() == Some(disk)) {
            Some(entry) if entry.boot => Err(Failure::new(format!(
                "{disk} is the instance's boot disk, which Berth never touches"
            ))),
            entry => Ok(entry),
        }
    }

    pub(crate) fn has_local_ssd(&self) -> bool {
        self.disks.entries.iter().any(|entry| entry.source.is_none())
    }

    pub(crate) fn at(&self, device: &Device) -> Option<&AttachedDisk> {
        self.disks.entries.iter().find(|entry| entry.device_name == *device)
    }
}

impl AttachedDisk {
    pub(crate) fn disk(&self) -> Option<DiskPath> {
        DiskPath::from_link(self.source.as_deref()?)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Disk {
    /// Required, so that a reply about something else does not read as a free disk.
    #[serde(rename = "name")]
    _name: String,
    #[serde(default)]
    users: Vec<String>,
    pub(crate) id: Option<String>,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    /// A change of the labels is refused unless this fingerprint still matches them.
    #[serde(default)]
    pub(crate) label_fingerprint: String,
}

impl Disk {
    pub(crate) const FIELDS: &str = "name,users,id,labels,labelFingerprint";

    /// A user that does not parse still counts as a holder.
    pub(crate) fn holders(&self) -> Vec<MachineId> {
        let id = |link: &String| {
            InstancePath::from_link(link).map_or_else(|| MachineId::new(link), |path| path.id())
        };
        self.users.iter().map(id).collect()
    }

    pub(crate) fn holders_besides(&self, instance: &InstancePath) -> Vec<MachineId> {
        let (mut holders, own) = (self.holders(), instance.id());
        holders.retain(|holder| *holder != own);
        holders
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_instance_that_is_off_is_stopped() {
        let power = |status| {
            Instance::deserialize(json!({"name": "node", "status": status})).unwrap().power()
        };
        assert_eq!(["TERMINATED", "STOPPED"].map(power), [Power::Stopped; 2]);
        assert_eq!(power("SUSPENDED"), Power::Hibernated);
        for status in ["STOPPING", "SUSPENDING", "PENDING_STOP", "REPAIRING", "STAGING", ""] {
            assert_eq!(power(status), Power::Changing, "{status}");
        }
    }

    #[test]
    fn a_local_ssd_takes_a_device_name_and_is_no_slot() {
        let json = json!({"name": "node", "disks": [{"deviceName": "local-ssd-0"}]});
        let instance = Instance::deserialize(json).unwrap();
        assert_eq!(instance.slots(), []);
        assert!(instance.at(&"local-ssd-0".into()).is_some());
    }
}
