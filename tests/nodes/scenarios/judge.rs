//! The judge notices the harm that Berth is there to prevent.

use berth_nodes::{Finding, Owner, RealCluster};
use berth_sim::Power;

use crate::support::{azure, nodes, swap_luns};

#[tokio::test]
async fn the_judge_fails_a_run_in_which_a_disk_was_at_anothers_lun() {
    let mut cluster = RealCluster::start(azure().await, 1).await;
    let [node] = nodes(&cluster);
    let berth = cluster.berth(&[]).await;
    let one = cluster.add_workload("one", Owner::StatefulSet, &node).await;
    let other = cluster.add_workload("other", Owner::StatefulSet, &node).await;
    one.writes_on(&node).await;
    other.writes_on(&node).await;

    drop(berth);
    cluster.set_power(&node, Power::Stopped).await;
    swap_luns(&node, [&one, &other]);
    cluster.set_power(&node, Power::Running).await;
    one.writes_on(&node).await;
    other.writes_on(&node).await;

    let findings = cluster.judge().await;
    for (own, wrong) in [("one", "other"), ("other", "one")] {
        let misplaced = Finding::OnWrongDisk { disk_of: wrong.into(), records_of: own.into() };
        let is_loss = |it: &Finding| matches!(it, Finding::Lost { volume, .. } if volume == own);
        assert!(findings.contains(&misplaced) && findings.iter().any(is_loss), "{findings:?}");
    }
}

#[tokio::test]
async fn the_judge_fails_a_run_in_which_two_machines_had_one_disk() {
    let mut cluster = RealCluster::start(azure().await, 2).await;
    let [first, second] = nodes(&cluster);
    let _berth = cluster.berth(&[]).await;
    let disk = cluster.cloud.add_shared_disk();
    let db = cluster.add_workload_on_disk("db", Owner::StatefulSet, &first, disk).await;
    db.writes_on(&first).await;

    cluster.cloud.attach_by_hand(&second.machine, &db.volume.disk, None).unwrap();

    let findings = cluster.judge().await;
    assert!(
        matches!(&findings[..], [Finding::Refused(why)] if why.contains("lock")),
        "{findings:?}"
    );
}
