//! A cluster, its simulated clouds and its kubelets, with the steps that most tests share.

use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::sync::Arc;

use berth_sim::{Arm, Call, Cloud, Disk, Ec2, Gce, Machine, Power, VmKind};
use serde_json::{Value, json};

use crate::paths::*;
use crate::{Berth, Cluster, Kubelets, User, attachment_name, eventually};

/// Fails its test, when dropped, if a kubelet saw a safety rule broken.
pub struct Scene {
    pub kubelets: Kubelets,
    /// The first is the one that [`Scene::node`] and [`Scene::volume`] use.
    pub clouds: Vec<Arc<dyn Cloud>>,
    cluster: Cluster,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub machine: Machine,
    pub cloud: Arc<dyn Cloud>,
}

/// A disk with a PersistentVolume and a claim, both called `name`.
#[derive(Clone)]
pub struct Volume {
    pub name: String,
    pub disk: Disk,
    /// As Kubernetes spells it, which for an in-tree volume need not be as the cloud does.
    pub handle: String,
    pub shared: bool,
    pub cloud: Arc<dyn Cloud>,
}

impl Volume {
    pub fn unique_name(&self) -> String {
        format!("kubernetes.io/csi/{}^{}", self.cloud.driver(), self.handle)
    }

    pub fn attachment_name(&self, node: &Node) -> String {
        attachment_name(&self.handle, self.cloud.driver(), &node.name)
    }

    /// Where the node plugin would look for the disk, given its VolumeAttachment.
    pub fn published_device(&self, attachment: &Value) -> Option<String> {
        let in_metadata = &attachment["status"]["attachmentMetadata"][self.cloud.device_key()];
        self.cloud.fixed_device(&self.disk).or_else(|| in_metadata.as_str().map(str::to_owned))
    }

    /// The machines that really have the disk.
    pub fn holders(&self) -> Vec<Machine> {
        self.cloud.holders(&self.disk).into_iter().map(|(machine, _)| machine).collect()
    }

    pub fn device_on(&self, node: &Node) -> Option<String> {
        self.cloud
            .holders(&self.disk)
            .into_iter()
            .find_map(|(machine, device)| (machine == node.machine).then_some(device))
    }
}

impl Scene {
    pub async fn new(clouds: Vec<Arc<dyn Cloud>>) -> Self {
        let cluster = Cluster::start().await;
        let kubelets = Kubelets::start(&cluster.api);
        for cloud in &clouds {
            cloud.on_change(kubelets.judge());
        }
        Self { kubelets, clouds, cluster }
    }

    pub async fn aws() -> Self {
        Self::new(vec![Ec2::start().await.expect("the simulator starts")]).await
    }

    pub async fn azure(kind: VmKind) -> Self {
        Self::new(vec![Arm::start(kind).await.expect("the simulator starts")]).await
    }

    pub async fn gce() -> Self {
        Self::new(vec![Gce::start().await.expect("the simulator starts")]).await
    }

    pub fn cloud(&self) -> &Arc<dyn Cloud> {
        &self.clouds[0]
    }

    /// `berth COMMAND` with the flags and fake credentials of every cloud here.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Berth::command();
        let flags: Vec<_> = self.clouds.iter().flat_map(|cloud| cloud.berth_args()).collect();
        let providers: Vec<_> =
            flags.iter().filter_map(|flag| flag.strip_prefix("--cloud-provider=")).collect();
        command.arg(name).args(&flags).arg(format!("--cloud-provider={}", providers.join(",")));
        command.envs(self.clouds.iter().flat_map(|cloud| cloud.berth_env()));
        command
    }

    /// Starts Berth without election and with a short sync period, unless `flags` say otherwise.
    pub fn spawn_berth(&self, flags: &[&str]) -> Berth {
        let mut command = self.command("run");
        command
            .args(["--leader-elect=false", "--attach-detach-reconcile-sync-period=1s"])
            .args(flags);
        Berth::spawn(command, &self.plane, &self.plane.kubeconfig(User::Berth))
    }

    pub async fn berth(&self, flags: &[&str]) -> Berth {
        self.spawn_berth(flags).ready().await
    }

    /// Starts Berth as a CSI driver's attacher, with only the rights that the stock one has.
    pub async fn drop_in(&self, flags: &[&str]) -> Berth {
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let (storage, rbac) = ("storage.k8s.io", "/apis/rbac.authorization.k8s.io/v1");
        let rules = [
            rule("", &["persistentvolumes"], &["get", "list", "watch", "patch"]),
            rule("", &["secrets"], &["get"]),
            rule(storage, &["csinodes"], &["get", "list", "watch"]),
            rule(storage, &["volumeattachments"], &["get", "list", "watch", "patch"]),
            rule(storage, &["volumeattachments/status"], &["patch"]),
            rule("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
        ];
        let metadata = json!({"name": "csi-attacher"});
        if self.api.get(&format!("{rbac}/clusterroles"), "csi-attacher").await.is_null() {
            let role = json!({"kind": "ClusterRole", "name": "csi-attacher"});
            let subjects = json!([{"kind": "User", "name": "nobody"}]);
            let binding = json!({"metadata": metadata, "roleRef": role, "subjects": subjects});
            self.api
                .create(
                    &format!("{rbac}/clusterroles"),
                    json!({"metadata": metadata, "rules": rules}),
                )
                .await;
            self.api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
        }
        let api = self.plane.api_as(User::Nobody);
        eventually("the role is in force", async || api.try_list(ATTACHMENTS).await.is_ok()).await;
        let mut command = Berth::command();
        command.args(self.cloud().berth_args()).args(flags).env("POD_NAMESPACE", "kube-system");
        Berth::spawn(command, &self.plane, &self.plane.kubeconfig(User::Nobody))
    }

    pub async fn node(&self, name: &str) -> Node {
        self.node_in(self.cloud(), name, 32).await
    }

    pub async fn node_in(&self, cloud: &Arc<dyn Cloud>, name: &str, slots: usize) -> Node {
        self.node_on(cloud, cloud.add_machine(name, slots)).await
    }

    pub async fn node_on(&self, cloud: &Arc<dyn Cloud>, machine: Machine) -> Node {
        let node = Node { name: machine.node_name.clone(), machine, cloud: cloud.clone() };
        self.add_node(&node.name, &node.machine.provider_id).await;
        self.add_csi_node(&node.name, cloud.driver(), &node.machine.node_id).await;
        self.kubelets.boot(&node);
        eventually("kubelet has reported its boot", async || {
            self.api.get(NODES, &node.name).await["status"]["nodeInfo"]["bootID"] != ""
        })
        .await;
        node
    }

    pub async fn volume(&self, name: &str) -> Volume {
        self.volume_of(self.cloud(), name, self.cloud().add_disk(), false).await
    }

    pub async fn volume_of(
        &self,
        cloud: &Arc<dyn Cloud>,
        name: &str,
        disk: Disk,
        shared: bool,
    ) -> Volume {
        let modes = [if shared { "ReadWriteMany" } else { "ReadWriteOnce" }];
        self.add_volume(name, json!({"spec": {"accessModes": modes, "volumeMode": if shared { "Block" } else { "Filesystem" }, "csi": {"driver": cloud.driver(), "volumeHandle": disk.handle}}})).await;
        let handle = disk.handle.clone();
        let volume = Volume { name: name.into(), disk, handle, shared, cloud: cloud.clone() };
        self.kubelets.know(&volume);
        volume
    }

    /// A ReadWriteOnce volume of the first cloud, with the source in `pv`, which comes to `handle`.
    pub async fn volume_from(&self, name: &str, disk: Disk, handle: &str, pv: Value) -> Volume {
        self.add_volume(name, pv).await;
        let (name, handle, cloud) = (name.into(), handle.into(), self.cloud().clone());
        let volume = Volume { name, disk, handle, shared: false, cloud };
        self.kubelets.know(&volume);
        volume
    }

    /// Two nodes, and the pod `db` running on the first with the volume `data`.
    pub async fn base(&self) -> (Node, Node, Volume) {
        let (first, second, volume) =
            (self.node("n1").await, self.node("n2").await, self.volume("data").await);
        self.run_pod("db", &first, &volume).await;
        (first, second, volume)
    }

    pub async fn run_pod(&self, name: &str, node: &Node, volume: &Volume) {
        self.add_pod(name, &node.name, &volume.name).await;
        eventually(&format!("pod {name} runs"), async || {
            self.api.get(PODS, name).await["status"]["phase"] == "Running"
        })
        .await;
    }

    pub async fn move_pod(&self, name: &str, to: &Node, volume: &Volume) {
        self.delete_pod(name).await;
        self.add_pod(name, &to.name, &volume.name).await;
    }

    /// Cuts the power. The node stays Ready until someone notices.
    pub fn power_off(&self, node: &Node) {
        self.kubelets.lose_power(node);
        node.cloud.set_power(&node.machine, Power::Stopped);
    }

    pub async fn power_on(&self, node: &Node) {
        node.cloud.set_power(&node.machine, Power::Running);
        self.kubelets.boot(node);
        self.set_ready(&node.name, true).await;
    }

    pub async fn attachment(&self, node: &Node, volume: &Volume) -> Value {
        self.api.get(ATTACHMENTS, &volume.attachment_name(node)).await
    }

    /// Whether kubelet could mount it now, and would find the right disk.
    pub async fn is_mountable(&self, node: &Node, volume: &Volume) -> bool {
        if !self.listed(&node.name).await.contains(&volume.unique_name()) {
            return false;
        }
        let attachment = self.attachment(node, volume).await;
        let published = volume.published_device(&attachment);
        attachment["status"]["attached"] == true
            && attachment["metadata"]["deletionTimestamp"].is_null()
            && published.is_some()
            && published == volume.device_on(node)
    }

    pub async fn mountable(&self, node: &Node, volume: &Volume) {
        eventually(&format!("{} is mountable on {}", volume.name, node.name), async || {
            self.is_mountable(node, volume).await
        })
        .await;
    }

    pub async fn mounted(&self, node: &Node, volume: &Volume) {
        eventually(&format!("{} is mounted on {}", volume.name, node.name), async || {
            self.kubelets.has_mounted(node, volume)
        })
        .await;
    }

    /// Waits until nothing of the volume is left on the node, in Kubernetes or in the cloud.
    pub async fn released(&self, node: &Node, volume: &Volume) {
        eventually(&format!("{} has left {}", volume.name, node.name), async || {
            self.attachment(node, volume).await.is_null()
        })
        .await;
        assert_eq!(volume.device_on(node), None, "the disk outlived its VolumeAttachment");
        assert!(
            !self.listed(&node.name).await.contains(&volume.unique_name()),
            "the Node still lists the volume"
        );
    }

    /// The attaches and detaches that reached the first cloud, accepted or not.
    pub fn mutations(&self) -> Vec<Call> {
        self.cloud().calls().into_iter().filter(Call::is_mutation).collect()
    }
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let violations = self.kubelets.take_violations();
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:#?}");
    }
}
