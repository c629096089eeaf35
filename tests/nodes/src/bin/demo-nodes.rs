//! The story that `scripts/demo nodes` tells. Every time and count that it prints is measured.

use std::io;
use std::time::Instant;

use berth_nodes::{Owner, RealCluster, Release, Workload, WritingPod};
use berth_sim::{Arm, VmKind};
use berth_tests::{Node, User, until_interrupted};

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

    let started = begin("Install: Helm installs Berth's image in controller mode.");
    let release = Release::install(&cluster, &arm, "mode=controller,fenceNodes=true").await;
    release.test(&cluster).await;
    end("Its pods are Ready and `helm test` has passed", started);

    let started = begin("Attach: a StatefulSet's pod is scheduled to n1.");
    let db = cluster.add_workload("db", Owner::StatefulSet, &first).await;
    let old = writes(&db, &first, started).await;

    let started = begin("Move: n1 is cordoned, and the pod is deleted.");
    cluster.kubectl(&["cordon", &first.name]).await;
    cluster.kubectl(&["delete", "pod", &old.name]).await;
    let new = writes(&db, &second, started).await;
    let acknowledged = db.last_record_of(&old);
    println!(
        "  It read back {} records, and had acknowledged {acknowledged} on n1.",
        new.read_back
    );

    if keep {
        cluster.kubectl(&["uncordon", &first.name]).await;
        println!("\nLeft running until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.plane.kubeconfig(User::Admin).display());
        println!("  kubectl get nodes,pods,volumeattachments --all-namespaces");
        println!("  kubectl -n berth exec deploy/berth -- berth status");
        std::future::pending::<()>().await;
    }

    begin("Judge: the machines lose power, and the disk's image is read.");
    assert_eq!(cluster.judge().await, [], "the judge has findings");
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
