//! The two bodies that change a VM's disks, and the one plan that both come down to.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    error::{Error, Result},
    key::Key,
    model::{Departure, Entry},
    spec::{Caching, DiskSettings},
};

#[derive(Clone)]
pub(super) struct Arrival {
    pub(super) id: String,
    pub(super) lun: Option<i64>,
    pub(super) settings: DiskSettings,
}

#[derive(Clone, Default)]
pub(super) struct Plan {
    pub(super) attach: Vec<Arrival>,
    pub(super) detach: Vec<(String, Departure)>,
    /// Those of `detach` that a whole list leaves out.
    pub(super) omitted: Vec<String>,
    /// Entries that stay, as a whole list states them anew.
    pub(super) restate: Vec<Arrival>,
}

pub(super) enum Update {
    Delta(Plan),
    WholeList {
        /// `None` leaves the disks alone.
        disks: Option<Vec<(Arrival, Option<Departure>)>>,
        body: Map<String, Value>,
    },
}

impl Update {
    pub(super) fn delta(body: &[u8]) -> Result<Self> {
        let delta: Delta = parse(body)?;
        if delta.data_disks_to_attach.is_empty() && delta.data_disks_to_detach.is_empty() {
            let message = "The request names no disk to attach or to detach.";
            return Err(Error::invalid_parameter("dataDisksToAttach", message));
        }
        let attach = (delta.data_disks_to_attach.into_iter())
            .map(|disk| disk.options.arrival(disk.disk_id, disk.lun, disk.disk_encryption_set));
        let detach = (delta.data_disks_to_detach.into_iter())
            .map(|disk| (disk.disk_id, departure(disk.detach_option)));
        Ok(Self::Delta(Plan {
            attach: attach.collect(),
            detach: detach.collect(),
            ..Plan::default()
        }))
    }

    pub(super) fn whole_list(body: &[u8]) -> Result<Self> {
        let body: Map<String, Value> = parse(body)?;
        let listed = (body.get("properties"))
            .and_then(|properties| properties.pointer("/storageProfile/dataDisks"));
        let listed = Option::<Vec<Listed>>::deserialize(listed.unwrap_or(&Value::Null));
        let disks = (listed.map_err(invalid_content)?)
            .map(|disks| disks.into_iter().map(Listed::into_parts).collect());
        Ok(Self::WholeList { disks, body })
    }

    /// What this asks of a VM that has these entries.
    pub(super) fn plan(&self, entries: &[Entry]) -> Plan {
        let disks = match self {
            Self::Delta(plan) => return plan.clone(),
            Self::WholeList { disks: None, .. } => return Plan::default(),
            Self::WholeList { disks: Some(disks), .. } => disks,
        };
        let mut plan = Plan::default();
        let mut unmentioned: Vec<_> = entries.iter().collect();
        for (disk, leaving) in disks {
            let key = Key::new(&disk.id);
            let entry = unmentioned.extract_if(.., |entry| entry.disk == key).next();
            match (entry, leaving) {
                (Some(_), Some(how)) => plan.detach.push((disk.id.clone(), *how)),
                (None, Some(_)) => {}
                (Some(entry), None) if entry.leaving.is_none() => plan.restate.push(disk.clone()),
                (_, None) => plan.attach.push(disk.clone()),
            }
        }
        plan.omitted = unmentioned.into_iter().map(|entry| entry.spelling.clone()).collect();
        (plan.detach).extend(plan.omitted.iter().map(|id| (id.clone(), Departure::Graceful)));
        plan
    }

    /// Overwrites each of `fields` that the body states, and keeps those that it leaves out.
    pub(super) fn overwrite(&self, fields: &mut Value) {
        let Self::WholeList { body, .. } = self else {
            return;
        };
        for (name, sent) in body {
            match (fields.get_mut(name), sent) {
                (Some(Value::Object(properties)), _) if name == "properties" => {
                    for (name, property) in properties {
                        if let Some(sent) = sent.get(name) {
                            *property = sent.clone();
                        }
                    }
                }
                (None, _) | (_, Value::Null) => {}
                (Some(field), _) => *field = sent.clone(),
            }
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(invalid_content)
}

fn invalid_content(error: serde_json::Error) -> Error {
    let message = format!("The request content was invalid: {error}.");
    Error::bad_request("InvalidRequestContent", message)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Delta {
    data_disks_to_attach: Vec<ToAttach>,
    data_disks_to_detach: Vec<ToDetach>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToAttach {
    disk_id: String,
    lun: Option<i64>,
    disk_encryption_set: Option<Reference>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToDetach {
    disk_id: String,
    detach_option: Option<DetachOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    lun: i64,
    #[serde(rename = "createOption")]
    _create_option: String,
    managed_disk: ListedDisk,
    to_be_detached: Option<bool>,
    detach_option: Option<DetachOption>,
    #[serde(flatten)]
    options: Options,
}

impl Listed {
    fn into_parts(self) -> (Arrival, Option<Departure>) {
        let leaving = (self.to_be_detached == Some(true)).then(|| departure(self.detach_option));
        let disk = self.managed_disk;
        let arrival = (self.options).arrival(disk.id, Some(self.lun), disk.disk_encryption_set);
        (arrival, leaving)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedDisk {
    id: String,
    disk_encryption_set: Option<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    caching: Option<Caching>,
    write_accelerator_enabled: Option<bool>,
    delete_option: Option<DeleteOption>,
}

impl Options {
    fn arrival(self, id: String, lun: Option<i64>, encryption_set: Option<Reference>) -> Arrival {
        let settings = DiskSettings {
            caching: self.caching.unwrap_or_default(),
            write_accelerator: self.write_accelerator_enabled.unwrap_or_default(),
            encryption_set: encryption_set.map(|set| set.id),
            deleted_with_vm: matches!(self.delete_option, Some(DeleteOption::Delete)),
        };
        Arrival { id, lun, settings }
    }
}

#[derive(Deserialize)]
enum DeleteOption {
    Delete,
    Detach,
}

#[derive(Deserialize)]
enum DetachOption {
    ForceDetach,
}

fn departure(option: Option<DetachOption>) -> Departure {
    match option {
        Some(DetachOption::ForceDetach) => Departure::Forced,
        None => Departure::Graceful,
    }
}
