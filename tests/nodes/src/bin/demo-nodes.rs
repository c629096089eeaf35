//! The story that `scripts/demo nodes` tells. Every time and count that it prints is measured.

use std::io;
use std::time::Instant;

use berth_nodes::{Finding, Owner, RealCluster, Release, Workload, WritingPod};
use berth_sim::{Arm, Power, VmKind};
use berth_tests::{Node, User, until_interrupted};

const SETTINGS: &str =
    "mode=controller,syncPeriod=5s,recovery.fastFailover=true,recovery.restartBrokenPods=true";

#[tokio::main]
async fn main() -> io::Result<()> {
    until_interrupted(story(std::env::args().any(|argument| argument == "--keep"))).await
}

async fn story(keep: bool) -> io::Result<()> {
    let started = begin("Boot: a control plane, a simulated Azure, and two virtual machines.");
    let arm = Arm::start(VmKind::Standalone).await?;
    let mut cluster = RealCluster::start_for_chart(arm.clone(), 2).await;
    let (first, second) = (cluster.nodes[0].clone(), cluster.nodes[1].clone());
    end("Both kubelets are Ready", started);

    let started =
        begin("Install: Helm installs Berth's image in controller mode, with recovery on.");
    let release = Release::install(&cluster, &arm, SETTINGS).await;
    release.test(&cluster).await;
    end("Its pods are Ready and `helm test` has passed", started);

    let started = begin("Attach: a StatefulSet's pod is scheduled to n1.");
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    writes(&db, &first, started).await;

    let started = begin("Heal: someone detaches the disk in the cloud, and the pod's writes fail.");
    cluster.kubectl(&["cordon", &second.name]).await;
    cluster.cloud.detach_by_hand(&first.machine, &db.volume.disk);
    db.fails_on(&first).await;
    let old = writes(&db, &first, started).await;
    cluster.kubectl(&["uncordon", &second.name]).await;

    let started = begin("Fail over: n1 loses power, with one of Berth's two replicas.");
    cluster.set_power(&first, Power::Stopped).await;
    let new = writes(&db, &second, started).await;
    let acknowledged = db.last_record_of(&old);
    println!(
        "  It read back {} records, and had acknowledged {acknowledged} on n1.",
        new.read_back
    );

    if keep {
        cluster.set_power(&first, Power::Running).await;
        println!("\nLeft running until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.plane.kubeconfig(User::Admin).display());
        println!("  kubectl get nodes,pods,volumeattachments --all-namespaces");
        println!("  kubectl -n berth exec deploy/berth -- berth status");
        std::future::pending::<()>().await;
    }

    begin("Judge: the machines lose power, and the disk's image is read.");
    let [detached, failed] = ["db", "db"].map(String::from);
    let by_hand = [
        Finding::DetachedWhileMounted { volume: detached },
        Finding::FailedWrites { volume: failed },
    ];
    assert_eq!(cluster.judge().await, by_hand, "the judge has other findings");
    println!("  Every acknowledged record is there, and fsck finds nothing.");
    Ok(())
}

fn begin(title: &str) -> Instant {
    println!("\n{title}");
    Instant::now()
}

fn end(outcome: &str, started: Instant) {
    println!("  {outcome} after {} s.", started.elapsed().as_secs());
}

async fn writes(db: &Workload, node: &Node, started: Instant) -> WritingPod {
    let pod = db.writes_on(node).await;
    let lun = db.volume.device_on(node).unwrap_or_default();
    end(&format!("{} writes to LUN {lun} of {}", pod.name, node.name), started);
    pod
}
