//! A full cluster as the engine sees it, made on demand from a node's number and a slot on it, so
//! that the benchmark itself holds none of it. Names are as long as real ones on EC2.

use std::sync::Arc;

use berth_state::{
    Attachment, AttachmentName, Backing, BootId, Claim, ClaimRef, Csi, CsiNode, Device, DiskId,
    DriverName, MachineId, NamespacedName, Node, NodeId, NodeName, Object, PersistentVolume, Pod,
    PodVolume, ProviderId, PvName, Record, Revision, Slot, Source, Status, Time, Uid, Version,
    Volume, VolumeHandle, VolumeName,
};

use crate::size::VOLUMES_PER_NODE;

pub(super) const DEVICE_KEY: &str = "devicePath";
/// The slot of each node's one volume that is bound and not attached.
pub(super) const SPARE: usize = VOLUMES_PER_NODE;

pub(super) fn driver() -> DriverName {
    "ebs.csi.aws.com".into()
}

pub(super) fn object<K, T>(key: K, uid: Uid, version: Version, content: T) -> Object<K, T> {
    Object { key, revision: Revision { uid, version }, content: Ok(content) }
}

pub(super) fn uid(kind: &str, number: impl std::fmt::Display) -> Uid {
    Uid::new(format!("{kind:-<16}{number:0>20}"))
}

/// Every name below ends with its number.
pub(super) fn number_in(name: &str) -> usize {
    name.rsplit('-').next().and_then(|end| end.parse().ok()).expect("the name ends with a number")
}

fn number(node: usize, slot: usize) -> usize {
    node * 100 + slot
}

fn node_name(node: usize) -> NodeName {
    NodeName::new(format!("worker-eu-west-1a-{node:08}"))
}

fn node_id(node: usize) -> NodeId {
    NodeId::new(format!("i-{node:017}"))
}

fn handle(node: usize, slot: usize) -> VolumeHandle {
    VolumeHandle::new(format!("vol-{:017}", number(node, slot)))
}

fn pv_name(node: usize, slot: usize) -> PvName {
    PvName::new(format!("pvc-{:036}", number(node, slot)))
}

fn claim_name(node: usize, slot: usize) -> NamespacedName {
    NamespacedName::new("databases", &format!("data-db-{}", number(node, slot)))
}

pub(super) fn device(slot: usize) -> Device {
    Device::new(format!("/dev/xvd-{slot}"))
}

pub(super) fn slots(node: usize) -> Vec<Slot> {
    let disk = |slot| DiskId::new(handle(node, slot).as_str());
    (0..SPARE).map(|slot| Slot { disk: disk(slot), device: device(slot), settled: true }).collect()
}

pub(super) fn node(node: usize, in_use: usize, version: Version) -> Object<NodeName, Node> {
    let names = |count| (0..count).map(|slot| VolumeName::csi(&driver(), &handle(node, slot)));
    let content = Node {
        managed: true,
        ready: true,
        provider_id: Some(ProviderId::new(format!("aws:///eu-west-1a/{}", node_id(node)))),
        boot_id: Some(BootId::new(uid("boot", node).as_str())),
        attached: names(SPARE).map(|name| (name, Box::default())).collect(),
        in_use: names(in_use).collect(),
        ..Node::default()
    };
    object(node_name(node), uid("node", node), version, content)
}

pub(super) fn csi_node(node: usize, version: Version) -> Object<NodeName, CsiNode> {
    let content = CsiNode { ids: [(driver(), node_id(node))].into() };
    object(node_name(node), uid("csinode", node), version, content)
}

pub(super) fn claim(node: usize, slot: usize, version: Version) -> Object<NamespacedName, Claim> {
    let content = Claim { volume: Some(pv_name(node, slot)), bound: true, controller: None };
    object(claim_name(node, slot), uid("claim", number(node, slot)), version, content)
}

pub(super) fn pv(node: usize, slot: usize, version: Version) -> Object<PvName, PersistentVolume> {
    let identity = "storage.kubernetes.io/csiProvisionerIdentity";
    let csi = Csi {
        driver: driver(),
        handle: handle(node, slot),
        attributes: Arc::new(
            [(identity.into(), format!("1700000000000-8081-{}", driver()))].into(),
        ),
        read_only: false,
        fs_type: Some("ext4".into()),
        migrated: false,
    };
    let name = VolumeName::csi(&csi.driver, &csi.handle);
    let claim_uid = Some(uid("claim", number(node, slot)));
    let content = PersistentVolume {
        backing: Backing::Attachable(Arc::new(Volume {
            name,
            multi_attach: false,
            csi: Some(csi),
        })),
        claim: Some(ClaimRef { name: claim_name(node, slot), uid: claim_uid }),
        deleting: false,
        finalizer: true,
        paused: false,
        force_detach_from: None,
    };
    object(pv_name(node, slot), uid("pv", number(node, slot)), version, content)
}

pub(super) fn attachment(
    node: usize,
    slot: usize,
    version: Version,
) -> Object<AttachmentName, Attachment> {
    let record = Record {
        handle: handle(node, slot),
        machine: MachineId::new(node_id(node).as_str()),
        node_id: node_id(node),
        repairs: Vec::new(),
        repair_held: false,
        restart_pods: [].into(),
        settles_at: None,
        boot: Some(BootId::new(uid("boot", node).as_str())),
    };
    let metadata = [(DEVICE_KEY.into(), device(slot).to_string())].into();
    let content = Attachment {
        status: Status { attached: true, metadata, ..Status::default() },
        ..new_attachment(node_name(node), Source::Pv(pv_name(node, slot)), record)
    };
    let name = AttachmentName::of(&handle(node, slot), &driver(), &node_name(node));
    object(name, uid("attachment", number(node, slot)), version, content)
}

pub(super) fn new_attachment(node: NodeName, source: Source, record: Record) -> Attachment {
    Attachment {
        driver: driver(),
        node,
        source,
        created: Time::EPOCH,
        deleted: None,
        finalizer: true,
        node_id: Some(record.node_id.clone()),
        record: Some(record),
        status: Status::default(),
    }
}

/// Those in the slots of attached volumes have a claim.
pub(super) fn pod(node: usize, slot: usize, version: Version) -> Object<NamespacedName, Pod> {
    pod_with(node, slot, slot < SPARE, version)
}

pub(super) fn pod_with_spare_volume(node: usize, version: Version) -> Object<NamespacedName, Pod> {
    pod_with(node, SPARE, true, version)
}

fn pod_with(
    node: usize,
    slot: usize,
    claim: bool,
    version: Version,
) -> Object<NamespacedName, Pod> {
    let volumes = if claim { vec![PodVolume::Claim(claim_name(node, slot))] } else { Vec::new() };
    let content = Pod { node: Some(node_name(node)), volumes, ..Pod::default() };
    let name = NamespacedName::new("databases", &format!("db-{}", number(node, slot)));
    object(name, uid("pod", version.0), version, content)
}
