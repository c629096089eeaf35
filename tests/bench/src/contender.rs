//! The programs that are compared, behind the same few steps.

use std::time::{Duration, Instant};

use berth_tests::{Api, Berth, Cluster, Node, Process, User, Volume, paths};
use futures::join;
use reqwest::Method;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::bare_client::BareClient;
use crate::fleet::Fleet;
use crate::observer::{Mountable, Observer};
use crate::{attacher, manifests};

const STOCK_CONTROLLER: &str = "persistentvolume-attach-detach-controller";
const NO_RATE_LIMIT: &[&str] = &["--kube-api-qps=100000", "--kube-api-burst=100000"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Column {
    Ec2,
    Azure,
    Shipped,
    Lifted,
    Limit,
}

impl Column {
    pub(crate) const ALL: [Self; 5] =
        [Self::Ec2, Self::Azure, Self::Shipped, Self::Lifted, Self::Limit];
    pub(crate) const BERTH: [Self; 2] = [Self::Ec2, Self::Azure];

    pub(crate) fn is_berth(self) -> bool {
        Self::BERTH.contains(&self)
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Ec2 => "Berth, EC2",
            Self::Azure => "Berth, Azure",
            Self::Shipped => "Stock, shipped",
            Self::Lifted => "Stock, lifted",
            Self::Limit => "Limit",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Setup {
    /// Its requests go to the audit log, which slows them.
    pub audited: bool,
    /// Berth has no call budget, and the cloud no quotas.
    pub unmetered: bool,
    /// Berth's further flags.
    pub flags: &'static [&'static str],
}

/// Killed when dropped.
pub(crate) struct Contender {
    program: Program,
    observer: Observer,
    api: Api,
}

enum Program {
    Berth(Berth),
    Stock { controller: Process, _attacher: JoinSet<()> },
    Bare(BareClient),
}

impl Contender {
    /// Returns as soon as the program is spawned.
    pub(crate) async fn start(
        cluster: &Cluster,
        column: Column,
        fleet: &Fleet,
        setup: Setup,
    ) -> Self {
        let (api, plane) = (cluster.api.clone(), &cluster.plane);
        let user = if setup.audited { User::Berth } else { User::Admin };
        let observer = Observer::start(&api).await;
        // The last contender was killed, and its leases would have to run out.
        api.send(Method::DELETE, paths::LEASES, None).await.expect("the leases are deleted");
        fleet.cloud.enforce_quotas(!setup.unmetered);
        let stock = async |flags| Program::Stock {
            _attacher: attacher::start(plane.api_as(user)).await,
            controller: plane.controller_manager_as(user, &[STOCK_CONTROLLER], flags),
        };
        let program = match column {
            Column::Shipped => stock(&[]).await,
            Column::Lifted => stock(NO_RATE_LIMIT).await,
            Column::Limit => Program::Bare(BareClient::new(plane.api_as(user), &fleet.nodes)),
            Column::Ec2 | Column::Azure => {
                let mut command = Berth::command();
                command.arg("run").args(fleet.cloud.berth_args()).envs(fleet.cloud.berth_env());
                command
                    .args(setup.unmetered.then_some("--cloud-call-budget=false"))
                    .args(setup.flags);
                Program::Berth(Berth::spawn(command, plane, &plane.kubeconfig(user)))
            }
        };
        Self { program, observer, api }
    }

    pub(crate) fn berth(&self) -> Option<&Berth> {
        match &self.program {
            Program::Berth(berth) => Some(berth),
            Program::Stock { .. } | Program::Bare(_) => None,
        }
    }

    pub(crate) fn process(&self) -> Option<&Process> {
        match &self.program {
            Program::Berth(berth) => Some(berth),
            Program::Stock { controller, .. } => Some(controller),
            Program::Bare(_) => None,
        }
    }

    /// From the pod's creation to mountable.
    pub(crate) async fn time_attach(&self, node: &Node, volume: &Volume) -> Duration {
        let started = Instant::now();
        self.create_pod(node, volume).await.await - started
    }

    /// The old pod is deleted as the new one is created. No kubelet holds the volume.
    pub(crate) async fn time_move(&self, from: &Node, to: &Node, volume: &Volume) -> Duration {
        let (mountable, started) = (self.observer.expect(to, volume), Instant::now());
        let old_pod = manifests::pod_name(from, volume);
        join!(self.api.delete(paths::PODS, &old_pod), self.post_pod(to, volume));
        if let Program::Bare(client) = &self.program {
            client.relocate(from, to, volume).await;
        }
        self.confirm(to, volume, mountable.await) - started
    }

    /// Returns once the pod exists. What it returns tells when the volume became mountable.
    pub(crate) async fn create_pod<'a>(
        &'a self,
        node: &'a Node,
        volume: &'a Volume,
    ) -> impl Future<Output = Instant> + use<'a> {
        let mountable = self.observer.expect(node, volume);
        self.post_pod(node, volume).await;
        async move {
            if let Program::Bare(client) = &self.program {
                client.attach(node, volume).await;
            }
            self.confirm(node, volume, mountable.await)
        }
    }

    async fn post_pod(&self, node: &Node, volume: &Volume) {
        let pod = manifests::pod(&manifests::pod_name(node, volume), node, Some(volume));
        self.api.create(paths::PODS, pod).await;
    }

    /// Berth's time counts only if the cloud has the disk there, and nowhere else.
    fn confirm(&self, node: &Node, volume: &Volume, mountable: Mountable) -> Instant {
        if self.berth().is_some() {
            let device = mountable.published.get(node.cloud.device_key()).cloned();
            let published = (node.machine.clone(), device.expect("a device is published"));
            assert_eq!(volume.cloud.holders(&volume.disk), [published], "the cloud disagrees");
        }
        mountable.at
    }
}
