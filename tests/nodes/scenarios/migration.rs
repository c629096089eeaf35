//! The steps of `docs/migration.md`, with Berth as a pod from its image, on the chart's rights.

use berth_guest::Outcome;
use berth_nodes::{Attaching, Owner, RealCluster, Release, Workload, WritingPod};
use berth_tests::{StockAttacher, eventually, output_of, run};
use serde_json::json;

use crate::support::{azure, carries_on, nodes};

const DRIVER_LEASE: &str = "external-attacher-leader-disk-csi-azure-com";

/// A pod that changes nodes in each mode that attaches, to show that it does.
struct Traveller {
    workload: Workload,
    pod: WritingPod,
}

impl Traveller {
    async fn moves(&mut self, cluster: &RealCluster) {
        let [mut from, mut to] = nodes(cluster);
        if self.workload.volume.device_on(&to).is_some() {
            (from, to) = (to, from);
        }
        cluster.kubectl(&["cordon", &from.name]).await;
        cluster.kubectl(&["delete", "pod", &self.pod.name]).await;
        self.pod = carries_on(&self.workload, &self.pod, &to).await;
        cluster.kubectl(&["uncordon", &from.name]).await;
    }
}

async fn driver_lease_goes_to(cluster: &RealCluster, holder: &str) {
    eventually(&format!("{holder} holds the driver's lease"), async || {
        cluster.lease_holder(DRIVER_LEASE).await.starts_with(holder)
    })
    .await;
}

/// `check --leaving` looks for the driver's pod. The stand-in runs on the host, so no scheduler gets it.
async fn show_attacher_pod(cluster: &RealCluster) {
    let containers =
        [json!({"name": "csi-attacher", "image": "none", "args": ["--leader-election"]})];
    let spec = json!({"schedulerName": "none", "containers": containers});
    let pod = json!({"metadata": {"name": "csi-azuredisk-controller"}, "spec": spec});
    cluster.api.create("/api/v1/namespaces/kube-system/pods", pod).await;
}

#[tokio::test]
async fn a_pod_writes_throughout_the_migration_from_the_stock_programs_and_back() {
    let arm = azure().await;
    let mut cluster = RealCluster::start_for_chart(arm.clone(), 2).await;
    let [first, second] = nodes(&cluster);
    cluster.restart_controller_manager(Attaching::Stock);
    let attacher = StockAttacher::for_cloud(&cluster.api, &cluster.nodes);
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let workload = cluster.add_workload("traveller", Owner::StatefulSet, &second).await;
    let pod = db.writes_on(&first).await;
    let mut traveller = Traveller { pod: workload.writes_on(&second).await, workload };

    let release = Release::install(&cluster, &arm, "mode=monitor,replicas=1").await;
    release.test(&cluster).await;
    run(&mut cluster.command("verify")).await;

    let mut check = cluster.command("check");
    check.arg("--mode=attacher");
    let check = output_of(check).await;
    assert!(check.code == 1 && check.stdout.contains("stock-attacher"), "{check:?}");
    drop(attacher);
    release.upgrade(&cluster, "mode=attacher").await;
    driver_lease_goes_to(&cluster, "berth").await;
    release.test(&cluster).await;
    traveller.moves(&cluster).await;

    cluster.restart_controller_manager(Attaching::Berth);
    release.upgrade(&cluster, "mode=controller,confirmLeavingMode=attacher").await;
    release.upgrade(&cluster, "confirmLeavingMode=").await;
    release.test(&cluster).await;
    traveller.moves(&cluster).await;

    release.upgrade(&cluster, "mode=attacher,confirmLeavingMode=controller").await;
    cluster.restart_controller_manager(Attaching::Stock);
    release.upgrade(&cluster, "mode=monitor,confirmLeavingMode=attacher").await;
    let _attacher = StockAttacher::for_cloud(&cluster.api, &cluster.nodes);
    driver_lease_goes_to(&cluster, "stock-attacher").await;
    show_attacher_pod(&cluster).await;
    run(cluster.command("check").arg("--leaving")).await;
    release.uninstall(&cluster).await;
    traveller.moves(&cluster).await;

    db.writes_on(&first).await;
    let reports = db.reports();
    let is_next = |(number, report): (u64, &berth_guest::Report)| {
        report.pod == pod.uid && report.outcome == Outcome::Synced(number)
    };
    assert!((1..).zip(&reports[1..]).all(is_next), "db was interrupted: {reports:?}");
    assert_eq!(cluster.judge().await, []);
}
