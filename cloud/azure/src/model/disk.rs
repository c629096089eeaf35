//! A managed disk.

use std::collections::{BTreeMap, BTreeSet};

use berth_state::MachineId;
use serde::Deserialize;

use crate::id::{self, VmPath};

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    pub(crate) holders: BTreeSet<MachineId>,
    pub(crate) max_shares: usize,
    pub(crate) supports_caching: bool,
    pub(crate) write_accelerator: bool,
    pub(crate) encryption_set: Option<String>,
}

const SMALLEST_UNCACHED_GIB: u64 = 4096;
const UNCACHED_SKUS: [&str; 2] = ["PremiumV2_LRS", "UltraSSD_LRS"];

impl Disk {
    /// A holder whose ID has an unknown form could be any machine.
    pub(crate) fn may_be_held_by(&self, machine: &MachineId) -> bool {
        let may_be =
            |holder: &MachineId| holder == machine || VmPath::parse(holder.as_str()).is_none();
        self.holders.iter().any(may_be)
    }

    /// Other machines have every share, so the disk is neither on this one nor arriving.
    pub(crate) fn is_taken_by_others(&self, machine: &MachineId) -> bool {
        self.holders.len() >= self.max_shares.max(1) && !self.may_be_held_by(machine)
    }

    pub(crate) fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let wire: Wire = serde_json::from_slice(json)?;
        let properties = wire.properties;
        let holders = wire.managed_by.iter().chain(wire.managed_by_extended.iter().flatten());
        let max_shares = properties.max_shares.unwrap_or(1);
        let sku = wire.sku.and_then(|sku| sku.name).unwrap_or_default();
        let mut tags = wire.tags.iter().flatten();
        Ok(Self {
            holders: holders.filter(|id| !id.is_empty()).map(|id| id::holder(id)).collect(),
            max_shares,
            supports_caching: max_shares <= 1
                && properties.size_gib.unwrap_or(0) < SMALLEST_UNCACHED_GIB
                && !UNCACHED_SKUS.iter().any(|name| name.eq_ignore_ascii_case(&sku)),
            write_accelerator: tags.any(|(name, value)| {
                name.eq_ignore_ascii_case("writeacceleratorenabled")
                    && value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case("true"))
            }),
            encryption_set: properties.encryption.and_then(|it| it.disk_encryption_set_id),
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    managed_by: Option<String>,
    managed_by_extended: Option<Vec<String>>,
    sku: Option<Sku>,
    tags: Option<BTreeMap<String, Option<String>>>,
    /// Required, so that an empty `{}` is not taken for an unattached disk.
    properties: Properties,
}

#[derive(Deserialize)]
struct Sku {
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    #[serde(rename = "diskSizeGB")]
    size_gib: Option<u64>,
    max_shares: Option<usize>,
    encryption: Option<Encryption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Encryption {
    disk_encryption_set_id: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn disk(json: Value) -> Disk {
        Disk::parse(json.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn large_shared_and_ultra_disks_take_no_cache() {
        assert!(disk(json!({"properties": {"diskSizeGB": 4095}})).supports_caching);
        for json in [
            json!({"properties": {"diskSizeGB": 4096}}),
            json!({"properties": {"maxShares": 2}}),
            json!({"properties": {}, "sku": {"name": "UltraSSD_LRS"}}),
            json!({"properties": {}, "sku": {"name": "premiumv2_lrs"}}),
        ] {
            assert!(!disk(json).supports_caching);
        }
    }

    #[test]
    fn a_holder_of_an_unknown_kind_still_holds() {
        let json =
            json!({"properties": {}, "managedBy": "/Pool", "managedByExtended": ["/pool", ""]});
        assert_eq!(disk(json).holders, [MachineId::new("/pool")].into());
    }

    #[test]
    fn an_empty_reply_is_not_a_free_disk() {
        assert!(Disk::parse(b"{}").is_err());
    }
}
