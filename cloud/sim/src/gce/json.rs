//! Resources as the API shows them: 64-bit numbers as strings, and no empty lists.

use serde_json::{Value, json};

use super::{
    error::{Error, Result},
    estate::{Estate, Instance, Pd},
    link::{Link, region_of, region_url, zone_url},
    operation::{Operation, Progress},
};

pub(super) fn set_list(object: &mut Value, key: &str, items: impl IntoIterator<Item: Into<Value>>) {
    let items: Vec<Value> = items.into_iter().map(Into::into).collect();
    if !items.is_empty() {
        object[key] = items.into();
    }
}

/// The members that every zonal or regional resource has.
fn resource(kind: &str, link: &Link, id: u64) -> Value {
    let mut shown =
        json!({ "kind": kind, "id": id.to_string(), "name": link.name(), "selfLink": link.url() });
    let (key, url) = location(link);
    shown[key] = url.into();
    shown
}

fn location(link: &Link) -> (&'static str, String) {
    if link.is_regional() {
        ("region", region_url(link.project(), link.location()))
    } else {
        ("zone", zone_url(link.project(), link.location()))
    }
}

pub(super) fn instance(estate: &Estate, link: &Link, instance: &Instance) -> Value {
    let mut shown = resource("compute#instance", link, instance.id);
    shown["status"] = instance.status.name().into();
    let disks = instance.attachments.iter().enumerate().map(|(index, held)| {
        json!({
            "kind": "compute#attachedDisk",
            "type": "PERSISTENT",
            "mode": held.mode,
            "source": held.disk.url(),
            "deviceName": held.device,
            "index": index,
            "boot": held.boot,
            "autoDelete": held.boot,
            "interface": "SCSI",
            "diskSizeGb": estate.disks.get(&held.disk).map(|disk| disk.size_gb.to_string()),
        })
    });
    let ssd =
        instance.has_local_ssd.then(|| json!({"type": "SCRATCH", "deviceName": "local-ssd-0"}));
    set_list(&mut shown, "disks", disks.chain(ssd));
    shown
}

pub(super) fn disk(link: &Link, disk: &Pd) -> Value {
    let mut shown = resource("compute#disk", link, disk.id);
    shown["status"] = "READY".into();
    shown["sizeGb"] = disk.size_gb.to_string().into();
    shown["type"] = format!("{}/diskTypes/{}", location(link).1, disk.kind.name()).into();
    if let Some(mode) = disk.kind.access_mode() {
        shown["accessMode"] = json!(mode);
    }
    if link.is_regional() {
        let zones = disk.zones.iter().map(|zone| zone_url(link.project(), zone));
        set_list(&mut shown, "replicaZones", zones);
    }
    if !disk.labels.values.is_empty() {
        shown["labels"] = json!(disk.labels.values);
    }
    shown["labelFingerprint"] = disk.labels.fingerprint().into();
    set_list(&mut shown, "users", disk.users.iter().map(Link::url));
    shown
}

pub(super) fn operation(operation: &Operation) -> Value {
    let mut shown = resource("compute#operation", &operation.link, operation.id);
    shown["operationType"] = operation.work.operation_type().into();
    shown["targetLink"] = operation.target.url().into();
    shown["targetId"] = operation.target_id.to_string().into();
    shown["status"] = operation.status().into();
    shown["progress"] = if operation.is_done() { 100 } else { 0 }.into();
    shown["insertTime"] = format!("{:.3}", operation.inserted).into();
    if let Some(request_id) = &operation.request_id {
        shown["clientOperationId"] = request_id.as_str().into();
    }
    if let Progress::Done(Err(error)) = &operation.progress {
        error.write_into(&mut shown);
    }
    shown
}

pub(super) fn zone(estate: &Estate, project: &str, zone: &str) -> Value {
    json!({
        "kind": "compute#zone",
        "name": zone,
        "status": zone_status(estate, zone),
        "region": region_url(project, region_of(zone)),
        "selfLink": zone_url(project, zone),
    })
}

pub(super) fn zone_status(estate: &Estate, zone: &str) -> &'static str {
    if estate.zones_down.contains(zone) { "DOWN" } else { "UP" }
}

pub(super) fn region(estate: &Estate, project: &str, region: &str) -> Result<Value> {
    let zones = estate.zones.iter().filter(|zone| region_of(zone) == region);
    let zones: Vec<_> = zones.map(|zone| zone_url(project, zone)).collect();
    if zones.is_empty() {
        return Err(Error::not_found(&format!("projects/{project}/regions/{region}")));
    }
    Ok(json!({
        "kind": "compute#region",
        "name": region,
        "status": "UP",
        "zones": zones,
        "selfLink": region_url(project, region),
    }))
}
