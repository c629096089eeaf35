//! Stand-ins for kubelet and the node plugin. They follow the real handshake, and check each mount
//! and each cloud change against the truth.
//!
//! As on real nodes, a mount belongs to the volume and not to a pod: it stays while any pod there
//! wants the volume, even once its disk has gone and come back. Unlike a real kubelet, these report
//! `volumesInUse` at once, and not on a 10 s tick.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use berth_sim::{CallKind, Change, Power};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::api::{Refusal, items, text};
use crate::paths::*;
use crate::{Api, Node, Volume};

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub struct Kubelets {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    api: Api,
    bell: Arc<Notify>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    hosts: BTreeMap<String, Host>,
    volumes: BTreeMap<String, Volume>,
    violations: Vec<String>,
}

struct Host {
    node: Node,
    /// False once it has lost power or the network. Its mounts then stay as they are.
    reporting: bool,
    can_unmount: bool,
    boot_id: String,
    mounts: BTreeSet<String>,
    /// Volumes that were attached since they were last mounted, which does not revive a mount.
    dead_mounts: BTreeSet<String>,
    last_heartbeat: Option<Instant>,
}

impl Kubelets {
    pub fn start(api: &Api) -> Self {
        let shared =
            Arc::new(Shared { api: api.clone(), bell: Arc::default(), state: Mutex::default() });
        let mut tasks = JoinSet::new();
        for collection in [PODS, NODES, ATTACHMENTS] {
            tasks.spawn(api.clone().ring_on_change(collection, shared.bell.clone()));
        }
        let kubelets = shared.clone();
        tasks.spawn(async move {
            loop {
                // A failed request is tried again in the next round, as the real kubelet does.
                let _ = kubelets.round().await;
                let _ = tokio::time::timeout(RETRY, kubelets.bell.notified()).await;
            }
        });
        Self { shared, _tasks: tasks }
    }

    /// Starts, or boots again, the kubelet of a node.
    pub fn boot(&self, node: &Node) {
        let host = Host {
            node: node.clone(),
            reporting: true,
            can_unmount: true,
            boot_id: format!("{:032x}", fastrand::u128(..)),
            mounts: BTreeSet::new(),
            dead_mounts: BTreeSet::new(),
            last_heartbeat: None,
        };
        self.shared.state().hosts.insert(node.name.clone(), host);
    }

    pub(crate) fn know(&self, volume: &Volume) {
        self.shared.state().volumes.insert(volume.name.clone(), volume.clone());
    }

    pub fn set_reporting(&self, node: &Node, reporting: bool) {
        self.shared.with_host(node, |host| host.reporting = reporting);
    }

    pub fn set_can_unmount(&self, node: &Node, can: bool) {
        self.shared.with_host(node, |host| host.can_unmount = can);
    }

    pub(crate) fn lose_power(&self, node: &Node) {
        self.shared
            .with_host(node, |host| (host.reporting, host.mounts) = (false, BTreeSet::new()));
    }

    pub fn has_mounted(&self, node: &Node, volume: &Volume) -> bool {
        self.shared.with_host(node, |host| host.mounts.contains(&volume.name)).unwrap_or_default()
    }

    /// Whether its pods there get I/O errors, though they run and the disk is attached.
    pub fn has_dead_mount(&self, node: &Node, volume: &Volume) -> bool {
        let is_dead = |host: &mut Host| host.dead_mounts.contains(&volume.name);
        self.has_mounted(node, volume) && self.shared.with_host(node, is_dead) == Some(true)
    }

    /// Each of these would have destroyed data.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.state().violations)
    }

    /// Judges each change that a cloud accepts.
    pub(crate) fn judge(&self) -> Box<dyn Fn(&Change) + Send + Sync> {
        let shared = Arc::downgrade(&self.shared);
        Box::new(move |change| shared.upgrade().into_iter().for_each(|shared| shared.judge(change)))
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_host<T>(&self, node: &Node, change: impl FnOnce(&mut Host) -> T) -> Option<T> {
        self.state().hosts.get_mut(&node.name).map(change)
    }

    fn judge(&self, Change { kind, machine, disk, power }: &Change) {
        let mut state = self.state();
        let Some(volume) = state.volumes.values().find(|volume| volume.disk == *disk) else {
            return;
        };
        // Two volumes may name one disk.
        let is_the_disk =
            |name: &String| state.volumes.get(name).is_some_and(|it| it.disk == *disk);
        let mut users = state.hosts.values().filter(|host| host.mounts.iter().any(is_the_disk));
        let violation = if *kind == CallKind::Detach {
            let mounted =
                users.any(|host| host.node.machine == *machine) && *power != Power::Stopped;
            mounted.then(|| {
                format!("{} was detached from {} while mounted", volume.name, machine.node_name)
            })
        } else {
            let other = users.find(|host| host.node.machine != *machine && !volume.shared);
            other.map(|host| {
                format!(
                    "{} was attached to {} while mounted on {}",
                    volume.name, machine.node_name, host.node.name
                )
            })
        };
        let name = volume.name.clone();
        state.violations.extend(violation);
        let Some(host) = state.hosts.values_mut().find(|host| host.node.machine == *machine) else {
            return;
        };
        if *kind == CallKind::Attach {
            host.dead_mounts.insert(name);
        } else if *power == Power::Stopped {
            // Berth may have cut the power, which no test has told this kubelet.
            host.mounts.clear();
        }
    }

    async fn round(&self) -> Result<(), Refusal> {
        let (pods, objects) = (self.api.try_list(PODS).await?, self.api.try_list(NODES).await?);
        for object in &objects {
            let node = self
                .state()
                .hosts
                .get(text(&object["metadata"]["name"]))
                .filter(|host| host.reporting)
                .map(|host| host.node.clone());
            if let Some(node) = node {
                self.heartbeat(&node).await?;
                self.sync(&node, object, &pods).await?;
            }
        }
        Ok(())
    }

    async fn heartbeat(&self, node: &Node) -> Result<(), Refusal> {
        let due =
            |host: &mut Host| host.last_heartbeat.is_none_or(|last| last.elapsed() >= HEARTBEAT);
        if self.with_host(node, due) == Some(true) {
            let lease = json!({"metadata": {"name": node.name}, "spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
            if self.api.try_patch(NODE_LEASES, &node.name, lease.clone()).await.is_err() {
                self.api.send(Method::POST, NODE_LEASES, Some(&lease)).await?;
            }
            self.with_host(node, |host| host.last_heartbeat = Some(Instant::now()));
        }
        Ok(())
    }

    async fn sync(&self, node: &Node, object: &Value, pods: &[Value]) -> Result<(), Refusal> {
        let lives_here = |pod: &&Value| {
            pod["spec"]["nodeName"] == *node.name
                && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        };
        let (wanted, in_use, boot_id) = {
            let mut state = self.state();
            let State { hosts, volumes, .. } = &mut *state;
            let Some(host) = hosts.get_mut(&node.name).filter(|host| host.reporting) else {
                return Ok(());
            };
            let volume_of = |pod: &Value| {
                volumes
                    .get(text(&pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]))
                    .cloned()
            };
            let wanted: Vec<_> = pods
                .iter()
                .filter(lives_here)
                .filter_map(|pod| Some((pod, volume_of(pod)?)))
                .collect();
            host.mounts.retain(|name| {
                !host.can_unmount || wanted.iter().any(|(_, volume)| volume.name == *name)
            });
            let held = host.mounts.iter().filter_map(|name| volumes.get(name));
            let in_use: BTreeSet<_> = held
                .chain(wanted.iter().map(|(_, volume)| volume))
                .map(Volume::unique_name)
                .collect();
            (wanted, in_use, host.boot_id.clone())
        };
        let status = &object["status"];
        if status["nodeInfo"]["bootID"] != boot_id
            || !items(&status["volumesInUse"]).map(text).eq(in_use.iter().map(String::as_str))
        {
            let status = json!({"volumesInUse": in_use, "nodeInfo": {"bootID": boot_id}});
            let path = format!("{}/status", node.name);
            self.api.try_patch(NODES, &path, json!({"status": status})).await?;
        }
        for (pod, volume) in wanted {
            let (name, uid) = (text(&pod["metadata"]["name"]), &pod["metadata"]["uid"]);
            // A deleted pod goes before its volume is unstaged, so a replacement can come first.
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                self.api.send(Method::DELETE, &format!("{PODS}/{name}"), Some(&options)).await?;
                continue;
            }
            let mounted =
                self.with_host(node, |host| host.mounts.contains(&volume.name)) == Some(true);
            if (mounted || (lists(object, &volume) && self.mount(node, &volume).await?))
                && pod["status"]["phase"] != "Running"
            {
                let container = json!({"name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}});
                let status = json!({"metadata": {"uid": uid}, "status": {"phase": "Running", "containerStatuses": [container]}});
                let _ = self.api.try_patch(PODS, &format!("{name}/status"), status).await;
            }
        }
        Ok(())
    }

    /// The volume is in `volumesInUse` by now. Both reads are live.
    async fn mount(&self, node: &Node, volume: &Volume) -> Result<bool, Refusal> {
        if !lists(&self.api.try_get(NODES, &node.name).await?, volume) {
            return Ok(false);
        }
        let attachment =
            self.api.try_get(ATTACHMENTS, &volume.attachment_name(node)).await.unwrap_or_default();
        if attachment["status"]["attached"] != true
            || !attachment["metadata"]["deletionTimestamp"].is_null()
        {
            return Ok(false);
        }
        let device = volume.published_device(&attachment).unwrap_or_default();
        let found = node.cloud.disk_at(&node.machine, &device);
        let mut state = self.state();
        match found {
            Some(disk) if disk == volume.disk => {
                let host = state
                    .hosts
                    .get_mut(&node.name)
                    .filter(|host| host.reporting && host.node.machine == node.machine);
                return Ok(host.is_some_and(|host| {
                    host.dead_mounts.remove(&volume.name);
                    host.mounts.insert(volume.name.clone())
                }));
            }
            Some(other) => state.violations.push(format!(
                "{} would have mounted {} as {}",
                node.name, other.handle, volume.name
            )),
            None => {}
        }
        Ok(false)
    }
}

fn lists(node: &Value, volume: &Volume) -> bool {
    items(&node["status"]["volumesAttached"]).any(|entry| entry["name"] == *volume.unique_name())
}
