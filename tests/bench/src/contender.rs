//! The programs that are compared, behind the same few steps.

use std::time::{Duration, Instant};

use berth_tests::{Api, Berth, Cluster, Node, Process, User, Volume, free_port, paths};
use futures::join;
use reqwest::Method;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::bare_client::BareClient;
use crate::fleet::Fleet;
use crate::observer::{Mountable, Observer};
use crate::{attacher, manifests};

const STOCK_CONTROLLER: &str = "persistentvolume-attach-detach-controller";
const SCRAPE_EVERY: Duration = Duration::from_secs(15);
const NO_RATE_LIMIT: &[&str] = &["--kube-api-qps=100000", "--kube-api-burst=100000"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Column {
    Ec2,
    Azure,
    /// Azure, with every node in one uniform scale set.
    ScaleSet,
    Gce,
    Shipped,
    Lifted,
    Limit,
}

impl Column {
    pub(crate) const CLOUDS: [Self; 3] = [Self::Ec2, Self::Azure, Self::Gce];
    pub(crate) const COMPARED: [Self; 6] =
        [Self::Ec2, Self::Azure, Self::Gce, Self::Shipped, Self::Lifted, Self::Limit];

    pub(crate) fn is_berth(self) -> bool {
        self < Self::Shipped
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Ec2 => "Berth, EC2",
            Self::Azure => "Berth, Azure",
            Self::ScaleSet => "Berth, scale set",
            Self::Gce => "Berth, GCE",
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
    _scrapes: JoinSet<()>,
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
        // The last contender was killed, and its leases would have to run out.
        let deleted = cluster.api.send(Method::DELETE, paths::LEASES, None).await;
        deleted.expect("the leases are deleted");
        Self::start_beside(cluster, column, fleet, setup).await
    }

    /// Leaves the Leases to whoever holds them.
    pub(crate) async fn start_beside(
        cluster: &Cluster,
        column: Column,
        fleet: &Fleet,
        setup: Setup,
    ) -> Self {
        let (api, plane) = (cluster.api.clone(), &cluster.plane);
        let user = if setup.audited { User::Berth } else { User::Admin };
        let observer = Observer::start(&api).await;
        fleet.cloud.enforce_quotas(!setup.unmetered);
        let port = free_port();
        let serves_metrics = [
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--authorization-always-allow-paths=/metrics",
        ];
        let stock = async |flags: &[&str]| Program::Stock {
            _attacher: attacher::start(plane.api_as(user)).await,
            controller: plane.controller_manager_as(
                user,
                &[STOCK_CONTROLLER],
                &[flags, &serves_metrics].concat(),
            ),
        };
        let program = match column {
            Column::Shipped => stock(&[]).await,
            Column::Lifted => stock(NO_RATE_LIMIT).await,
            Column::Limit => Program::Bare(BareClient::new(plane.api_as(user), &fleet.nodes)),
            Column::Ec2 | Column::Azure | Column::ScaleSet | Column::Gce => {
                let mut command = Berth::command();
                command.arg("run").args(fleet.cloud.berth_args()).envs(fleet.cloud.berth_env());
                command
                    .args(setup.unmetered.then_some("--cloud-call-budget=false"))
                    .args(setup.flags);
                Program::Berth(Berth::spawn(command, plane, &plane.kubeconfig(user)))
            }
        };
        let mut scrapes = JoinSet::new();
        match &program {
            Program::Berth(berth) => {
                drop(scrapes.spawn(scrape(format!("http://{}", berth.address))))
            }
            Program::Stock { .. } => {
                drop(scrapes.spawn(scrape(format!("https://127.0.0.1:{port}"))))
            }
            Program::Bare(_) => {}
        }
        Self { program, observer, api, _scrapes: scrapes }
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
            let device = device.or_else(|| node.cloud.fixed_device(&volume.disk));
            let published = (node.machine.clone(), device.expect("a device is published"));
            assert_eq!(volume.cloud.holders(&volume.disk), [published], "the cloud disagrees");
        }
        mountable.at
    }
}

/// A contender that cannot be scraped would be spared that work, so it ends the benchmark.
async fn scrape(server: String) {
    // The stock controller makes up its certificate, and this is loopback.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let client = client.build().expect("a client can be built");
    loop {
        tokio::time::sleep(SCRAPE_EVERY).await;
        let reply = client.get(format!("{server}/metrics")).send().await;
        let read = async { reply?.error_for_status()?.bytes().await };
        if let Err(error) = read.await {
            eprintln!("cannot scrape {server}: {error}");
            std::process::exit(1);
        }
    }
}
