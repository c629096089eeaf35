//! A VM of any kind.

use berth_provider::replies::AtMost;
use berth_state::{DiskId, Power, Slot};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Lun;
use crate::id::DiskPath;

/// Four times as many as there are LUNs.
const MAX_DATA_DISKS: usize = 256;

#[derive(Debug)]
pub(crate) struct Vm {
    pub(crate) etag: Option<String>,
    pub(crate) provisioning: Provisioning,
    pub(crate) power: Power,
    pub(crate) boot_disk: Option<DiskId>,
    pub(crate) has_ephemeral_boot_disk: bool,
    pub(crate) boot_encryption_set: Option<String>,
    /// What the VM is meant to hold. See [`Self::confirms_attached`] for what it really holds.
    pub(crate) data_disks: Vec<DataDisk>,
}

/// How the VM's last update went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provisioning {
    Succeeded,
    Failed,
    Deleting,
    /// Any other state, or none.
    UnderWay,
}

#[derive(Debug)]
pub(crate) struct DataDisk {
    pub(crate) lun: Lun,
    /// None for an unmanaged disk, which still takes up its LUN.
    pub(crate) disk: Option<DiskId>,
    pub(crate) leaving: bool,
    pub(crate) forced: bool,
    /// The result of this disk's last operation, if the instance view says that it has ended.
    pub(crate) provisioning: Option<Provisioning>,
    /// The entry as it came, for an update that must repeat it.
    pub(crate) json: Box<RawValue>,
}

impl Vm {
    pub(crate) fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let Wire { etag, properties } = serde_json::from_slice::<Wire<Properties>>(json)?;
        let view = properties.instance_view.unwrap_or_default();
        let storage = properties.storage_profile;
        let has_ephemeral_boot_disk =
            storage.os_disk.as_ref().is_some_and(|disk| disk.diff_disk_settings.is_some());
        let boot = storage.os_disk.and_then(|disk| disk.managed_disk).unwrap_or_default();
        let entries = storage.data_disks.unwrap_or_default().entries.into_iter();
        let state = properties.provisioning_state.unwrap_or_default();
        Ok(Self {
            etag,
            provisioning: match state.to_ascii_lowercase().as_str() {
                "succeeded" => Provisioning::Succeeded,
                "failed" | "canceled" => Provisioning::Failed,
                "deleting" => Provisioning::Deleting,
                _ => Provisioning::UnderWay,
            },
            power: view.power(),
            boot_disk: boot.disk(),
            has_ephemeral_boot_disk,
            boot_encryption_set: boot.disk_encryption_set.and_then(|set| set.id),
            data_disks: entries
                .map(|json| DataDisk::parse(json, &view))
                .collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn entry(&self, disk: &DiskId) -> Option<&DataDisk> {
        self.data_disks.iter().find(|entry| entry.disk.as_ref() == Some(disk))
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.provisioning, Provisioning::Succeeded | Provisioning::Failed)
    }

    /// Whether the disk is really there. A VM can be `Failed` for months over something else, such
    /// as an extension; then the disk's own status decides.
    pub(crate) fn confirms_attached(&self, entry: &DataDisk) -> bool {
        let provisioning_states = [Some(self.provisioning), entry.provisioning];
        !entry.leaving && provisioning_states.contains(&Some(Provisioning::Succeeded))
    }

    /// Whether any disk may be arriving or leaving. One without a status may be; a failed one is not.
    pub(crate) fn may_be_moving_disks(&self) -> bool {
        let has_failed = |entry: &DataDisk| entry.provisioning == Some(Provisioning::Failed);
        self.data_disks.iter().any(|entry| !self.confirms_attached(entry) && !has_failed(entry))
    }

    pub(crate) fn is_settled(&self, entry: &DataDisk) -> bool {
        self.is_idle() && self.confirms_attached(entry)
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        let slot = |entry: &DataDisk| {
            Some(Slot {
                disk: entry.disk.clone()?,
                device: entry.lun.device(),
                settled: self.is_settled(entry),
            })
        };
        self.data_disks.iter().filter_map(slot).collect()
    }
}

/// The power state alone, from a reply that may have no storage profile.
pub(crate) fn power_of(json: &[u8]) -> serde_json::Result<Power> {
    let wire: Wire<StatusOnly> = serde_json::from_slice(json)?;
    Ok(wire.properties.instance_view.power())
}

impl DataDisk {
    fn parse(json: Box<RawValue>, view: &InstanceView) -> serde_json::Result<Self> {
        let entry: Entry = serde_json::from_str(json.get())?;
        if entry.is_anonymous() {
            return Err(serde::de::Error::missing_field("managedDisk.id"));
        }
        Ok(Self {
            lun: entry.lun,
            disk: entry.managed_disk.and_then(|managed| managed.disk()),
            leaving: entry.to_be_detached.unwrap_or(false),
            forced: entry.detach_option.is_some(),
            provisioning: entry.name.and_then(|name| view.provisioning_of(&name)),
            json,
        })
    }
}

impl InstanceView {
    fn power(&self) -> Power {
        let has = |code| has_status(&self.statuses, code);
        if has("PowerState/running") {
            Power::Running
        } else if has("HibernationState/Hibernated") {
            Power::Hibernated
        } else if has("PowerState/stopped") || has("PowerState/deallocated") {
            Power::Stopped
        } else {
            Power::Changing
        }
    }

    /// The view knows disks by name only, so a name that occurs twice proves nothing.
    fn provisioning_of(&self, name: &str) -> Option<Provisioning> {
        let is_named =
            |disk: &&DiskView| disk.name.as_ref().is_some_and(|n| n.eq_ignore_ascii_case(name));
        let mut named = self.disks.iter().flatten().filter(is_named);
        let (Some(disk), None) = (named.next(), named.next()) else {
            return None;
        };
        let has = |code| has_status(&disk.statuses, code);
        if has("ProvisioningState/failed") {
            Some(Provisioning::Failed)
        } else {
            has("ProvisioningState/succeeded").then_some(Provisioning::Succeeded)
        }
    }
}

/// A code may go on with a reason, as in `ProvisioningState/failed/DiskBlobNotFound`.
fn has_status(statuses: &Option<Vec<Status>>, code: &str) -> bool {
    let mut codes = statuses.iter().flatten().filter_map(|status| status.code.as_ref());
    codes.any(|other| {
        let end = other.match_indices('/').nth(1).map_or(other.len(), |(at, _)| at);
        other[..end].eq_ignore_ascii_case(code)
    })
}

impl Entry {
    /// An existing managed disk without an ID could be any volume.
    fn is_anonymous(&self) -> bool {
        let has_id = self.managed_disk.as_ref().is_some_and(|disk| disk.id.is_some());
        let option = self.create_option.as_deref();
        !has_id && self.vhd.is_none() && option.is_none_or(|it| it.eq_ignore_ascii_case("Attach"))
    }
}

impl ManagedDisk {
    fn disk(&self) -> Option<DiskId> {
        DiskPath::parse(self.id.as_ref()?).map(|path| path.id())
    }
}

#[derive(Deserialize)]
struct Wire<P> {
    etag: Option<String>,
    properties: P,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    provisioning_state: Option<String>,
    /// Required, so that a partial reply does not pass for a VM without disks.
    storage_profile: StorageProfile,
    instance_view: Option<InstanceView>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatusOnly {
    instance_view: InstanceView,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageProfile {
    os_disk: Option<OsDisk>,
    data_disks: Option<AtMost<Box<RawValue>, MAX_DATA_DISKS>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OsDisk {
    diff_disk_settings: Option<IgnoredAny>,
    managed_disk: Option<ManagedDisk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    lun: Lun,
    name: Option<String>,
    managed_disk: Option<ManagedDisk>,
    vhd: Option<IgnoredAny>,
    create_option: Option<String>,
    to_be_detached: Option<bool>,
    detach_option: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedDisk {
    id: Option<String>,
    disk_encryption_set: Option<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    id: Option<String>,
}

#[derive(Default, Deserialize)]
struct InstanceView {
    statuses: Option<Vec<Status>>,
    disks: Option<Vec<DiskView>>,
}

#[derive(Deserialize)]
struct DiskView {
    name: Option<String>,
    statuses: Option<Vec<Status>>,
}

#[derive(Deserialize)]
struct Status {
    code: Option<String>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{entry, seeded, vm};

    #[test]
    fn a_listed_disk_is_settled_only_with_evidence() {
        for (state, provisioned, settled) in [
            ("Succeeded", false, true),
            ("Updating", true, false),
            ("Failed", false, false),
            ("Failed", true, true),
            ("SomethingNew", true, false),
        ] {
            let provisioned: &[_] = if provisioned { &["A"] } else { &[] };
            let vm = vm(state, &[entry("a", 3)], provisioned);
            assert_eq!(vm.slots()[0].settled, settled, "{state}");
        }
    }

    #[test]
    fn an_unmanaged_disk_has_a_lun_but_no_slot() {
        let vm = vm("Succeeded", &[json!({"lun": 0, "vhd": {"uri": "u"}})], &[]);
        assert_eq!((vm.data_disks.len(), vm.slots().len()), (1, 0));
    }

    #[test]
    fn a_partial_reply_is_not_a_vm_without_disks() {
        assert!(Vm::parse(br#"{"properties": {"provisioningState": "Succeeded"}}"#).is_err());
        assert!(
            Vm::parse(br#"{"properties": {"storageProfile": {"dataDisks": [{"lun": 0}]}}}"#)
                .is_err()
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_an_explicit_state_means_stopped(codes in prop::collection::vec(
            "PowerState/(running|stopp(ed|ing)|deallocat(ed|ing)|starting)|HibernationState/Hibernated|\\PC{0,9}",
            0..3,
        )) {
            let statuses: Vec<_> = codes.iter().map(|code| json!({"code": code})).collect();
            let json = json!({"properties": {"instanceView": {"statuses": statuses}}});
            let has = |word: &str| codes.iter().any(|code| code.ends_with(word));
            let stopped = (has("stopped") || has("deallocated")) && !has("Hibernated") && !has("running");
            let power = power_of(json.to_string().as_bytes()).unwrap();
            prop_assert_eq!(power == Power::Stopped, stopped);
        }
    }
}
