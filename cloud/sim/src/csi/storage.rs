//! The storage behind the driver, and what the CSI specification says that each call does to it.

use std::collections::{BTreeMap, BTreeSet};

use tonic::Status;

use super::messages::{
    CsiMode, ListEntry, ListRequest, ListResponse, ListedStatus, ListedVolume, PublishRequest,
    PublishResponse, UnpublishRequest,
};
use crate::{Disk, Machine, Power};

pub(super) const DEVICE_KEY: &str = "devicePath";

#[derive(Default)]
pub(super) struct Storage {
    /// By node ID.
    pub nodes: BTreeMap<String, Node>,
    /// By handle.
    pub volumes: BTreeMap<String, Volume>,
    /// By node name, for machines that are a cloud's.
    pub provider_ids: BTreeMap<String, String>,
    serial: usize,
}

pub(super) struct Node {
    pub machine: Machine,
    pub power: Power,
    slots: usize,
    /// The handle at each device.
    pub disks: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Volume {
    is_shareable: bool,
    holders: BTreeSet<String>,
    pub listed: Listed,
}

/// How `ListVolumes` shows a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listed {
    #[default]
    Truly,
    NotAtAll,
    WithoutStatus,
    OnNoNode,
}

pub(super) fn device(index: usize) -> String {
    format!("/dev/disk{index}")
}

impl Storage {
    pub(super) fn add_node(&mut self, name: &str, slots: usize) -> Machine {
        self.serial += 1;
        let node_id = format!("{name}/{}", self.serial);
        let provider_id = self.provider_ids.get(name).cloned();
        let provider_id = provider_id.unwrap_or_else(|| format!("example://{node_id}"));
        let machine = Machine { node_name: name.into(), node_id: node_id.clone(), provider_id };
        let node =
            Node { machine: machine.clone(), power: Power::Running, slots, disks: BTreeMap::new() };
        self.nodes.insert(node_id, node);
        machine
    }

    pub(super) fn add_volume(&mut self, is_shareable: bool) -> Disk {
        self.serial += 1;
        let handle = format!("volume-{}", self.serial);
        self.volumes.insert(handle.clone(), Volume { is_shareable, ..Volume::default() });
        Disk { handle }
    }

    pub(super) fn holders(&self, handle: &str) -> Vec<(Machine, String)> {
        let ids = self.volumes.get(handle).into_iter().flat_map(|volume| &volume.holders);
        let place = |node: &Node| {
            let (device, _) = node.disks.iter().find(|(_, it)| *it == handle)?;
            Some((node.machine.clone(), device.clone()))
        };
        ids.filter_map(|id| place(self.nodes.get(id)?)).collect()
    }

    pub(super) fn attach(
        &mut self,
        handle: &str,
        node_id: &str,
        at: Option<&str>,
    ) -> Result<String, Status> {
        let missing = |what: &str, id: &str| Status::not_found(format!("there is no {what} {id}"));
        let volume = self.volumes.get_mut(handle).ok_or_else(|| missing("volume", handle))?;
        let node = self.nodes.get_mut(node_id).ok_or_else(|| missing("node", node_id))?;
        if let Some((device, _)) = node.disks.iter().find(|(_, it)| *it == handle) {
            return Ok(device.clone());
        }
        if let Some(holder) = volume.holders.first().filter(|_| !volume.is_shareable) {
            return Err(Status::failed_precondition(format!("{handle} is published on {holder}")));
        }
        let mut devices = at.map(str::to_owned).into_iter().chain((0..).map(device));
        let free = devices.find(|it| !node.disks.contains_key(it));
        let free = free.filter(|_| node.disks.len() < node.slots).ok_or_else(|| {
            Status::resource_exhausted(format!("{node_id} takes {} volumes at most", node.slots))
        })?;
        node.disks.insert(free.clone(), handle.into());
        volume.holders.insert(node_id.into());
        Ok(free)
    }

    /// An empty node ID means every node.
    pub(super) fn detach(&mut self, handle: &str, node_id: &str) {
        let Some(volume) = self.volumes.get_mut(handle) else { return };
        for id in volume.holders.extract_if(.., |it| node_id.is_empty() || it == node_id) {
            if let Some(node) = self.nodes.get_mut(&id) {
                node.disks.retain(|_, it| it != handle);
            }
        }
    }

    pub(super) fn publish(&mut self, request: &PublishRequest) -> Result<PublishResponse, Status> {
        if request.mode() == CsiMode::Unknown || request.is_block() == request.mount().is_some() {
            return Err(Status::invalid_argument("the volume capability is incomplete"));
        }
        let device = self.attach(&request.volume_id, &request.node_id, None)?;
        let context = [(DEVICE_KEY.into(), device), ("serial".into(), request.volume_id.clone())];
        Ok(PublishResponse { publish_context: context.into() })
    }

    pub(super) fn unpublish(&mut self, request: &UnpublishRequest) -> Result<(), Status> {
        if !self.volumes.contains_key(&request.volume_id) {
            return Err(Status::not_found(format!("there is no volume {}", request.volume_id)));
        }
        self.detach(&request.volume_id, &request.node_id);
        Ok(())
    }

    pub(super) fn list(&self, request: &ListRequest) -> ListResponse {
        let mut rest = self.volumes.range(request.starting_token.clone()..);
        let size = usize::try_from(request.max_entries).ok().filter(|size| *size > 0);
        let page = rest.by_ref().take(size.unwrap_or(usize::MAX));
        let entries = page.filter_map(|(handle, volume)| {
            let holders = match volume.listed {
                Listed::NotAtAll => return None,
                Listed::WithoutStatus => None,
                Listed::OnNoNode => Some(Vec::new()),
                Listed::Truly => Some(volume.holders.iter().cloned().collect()),
            };
            Some(ListEntry {
                volume: Some(ListedVolume { capacity_bytes: 1 << 30, volume_id: handle.clone() }),
                status: holders.map(|published_node_ids| ListedStatus { published_node_ids }),
            })
        });
        let entries = entries.collect();
        ListResponse {
            entries,
            next_token: rest.next().map(|(it, _)| it.clone()).unwrap_or_default(),
        }
    }
}
