//! What the unit tests share.

use berth_state::{Attach, DiskId};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::model::Vm;

pub(crate) const COMPUTE: &str = "/subscriptions/00000000-0000-0000-0000-00000000000a\
    /resourceGroups/Group/providers/Microsoft.Compute";

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn entry(name: &str, lun: u8) -> Value {
    json!({"lun": lun, "name": name, "managedDisk": {"id": format!("{COMPUTE}/disks/{name}")}})
}

/// A VM whose instance view confirms that the disks named in `provisioned` are attached.
pub(crate) fn vm(state: &str, entries: &[Value], provisioned: &[&str]) -> Vm {
    let view = |name| json!({"name": name, "statuses": [{"code": "ProvisioningState/succeeded"}]});
    let json = json!({"etag": "\"1\"", "properties": {
        "provisioningState": state,
        "storageProfile": {"dataDisks": entries},
        "instanceView": {"disks": provisioned.iter().map(view).collect::<Vec<_>>()},
    }});
    Vm::parse(json.to_string().as_bytes()).unwrap()
}

pub(crate) fn disk_id(name: &str) -> DiskId {
    DiskId::new(format!("{COMPUTE}/disks/{name}").to_lowercase())
}

pub(crate) fn attach(name: &str) -> Attach {
    Attach {
        disk: disk_id(name),
        named_disk: disk_id(name),
        attributes: Default::default(),
        read_only: false,
        shared: false,
        former_device: None,
        take_from: Vec::new(),
    }
}
