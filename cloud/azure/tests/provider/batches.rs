//! Many disks on one VM.

use berth_contract::eventually;
use berth_sim::{Cloud, DiskSpec, OperationFailure};
use berth_state::Outcome;

use crate::support::{Azure, args, assert_refused, in_every_azure};

#[tokio::test]
async fn sixteen_attaches_and_a_detach_take_one_update() {
    let azure = Azure::plain().await;
    let (node, disks) = (azure.node(32), azure.disks(16));
    let leaving = azure.disk_on(&node);

    let outcomes = azure.apply(&azure.batch(&node, &disks, std::slice::from_ref(&leaving))).await;

    azure.assert_attached(&outcomes, &node, &disks);
    assert_eq!(outcomes[&azure.disk_id(&leaving)], Outcome::Detached);
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn a_restart_halfway_through_sixteen_disks_costs_no_update_and_no_lun() {
    in_every_azure(async |mut azure| {
        let (node, disks) = (azure.node(16), azure.disks(16));
        azure.arm.hold_operations(true);
        let half = azure.batch(&node, &disks[..8], &[]);
        tokio::select! {
            _ = azure.apply(&half) => {}
            () = eventually(async || azure.arm.operations_pending() > 0) => {}
        }
        azure.restart(&azure.arm.berth_env().into_iter().collect(), &args(&azure.arm));

        let looks = azure.count("GetVm");
        let release = async {
            eventually(async || azure.count("GetVm") >= looks + 2).await;
            azure.arm.hold_operations(false);
        };
        let all = azure.batch(&node, &disks, &[]);
        let (outcomes, ()) = tokio::join!(azure.apply(&all), release);

        azure.assert_attached(&outcomes, &node, &disks);
        assert_eq!(azure.accepted_mutations(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_nearly_full_vm_takes_the_disks_that_fit() {
    in_every_azure(async |azure| {
        let (node, disks) = (azure.node(8), azure.disks(5));
        let old: Vec<_> = (0..6).map(|_| azure.disk_on(&node)).collect();

        let outcomes = azure.apply(&azure.batch(&node, &disks, &[])).await;

        azure.assert_attached(&outcomes, &node, &disks[..2]);
        assert_eq!(outcomes.values().filter(|it| **it == Outcome::NodeFull).count(), 3);

        let outcomes = azure.apply(&azure.batch(&node, &disks[2..], &old[..3])).await;
        azure.assert_attached(&outcomes, &node, &disks[2..]);
    })
    .await;
}

#[tokio::test]
async fn a_disk_that_azure_refuses_holds_back_no_other() {
    in_every_azure(async |azure| {
        let (node, good) = (azure.node(16), azure.disks(7));
        let bad =
            azure.arm.add_disk_with(DiskSpec { zone: Some("3".into()), ..DiskSpec::default() });
        let disks = [&good[..3], std::slice::from_ref(&bad), &good[3..]].concat();

        let outcomes = azure.apply(&azure.batch(&node, &disks, &[])).await;

        azure.assert_attached(&outcomes, &node, &good);
        assert_refused(&outcomes[&azure.disk_id(&bad)], "BadRequest: Disk");
        assert!(azure.mutations().len() <= 3);
    })
    .await;
}

#[tokio::test]
async fn disks_that_cannot_be_attached_never_reach_an_update() {
    let azure = Azure::plain().await;
    let (node, mut disks) = (azure.node(8), azure.disks(3));
    disks.push(azure.disk_on(&azure.arm.add_machine("other", 8)));
    azure.arm.delete_disk(&disks[1]);
    azure.arm.set_disk_forbidden(&disks[2], true);

    let outcomes = azure.apply(&azure.batch(&node, &disks, &[])).await;

    azure.assert_attached(&outcomes, &node, &disks[..1]);
    assert_eq!(outcomes[&azure.disk_id(&disks[1])], Outcome::VolumeGone);
    assert_refused(&outcomes[&azure.disk_id(&disks[2])], "AuthorizationFailed");
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn a_failure_that_names_no_disk_splits_the_batch() {
    let azure = Azure::plain().await;
    let (node, disks) = (azure.node(8), azure.disks(4));
    let failure =
        OperationFailure { code: "InternalError", message: "Broken.".into(), lands: false };
    azure.arm.fail_next_operation(&node, failure);

    let outcomes = azure.apply(&azure.batch(&node, &disks, &[])).await;

    azure.assert_attached(&outcomes, &node, &disks);
    let sizes: Vec<_> = azure.mutations().iter().map(|call| call.disks.len()).collect();
    assert_eq!(sizes, [4, 2, 2]);
}

#[tokio::test]
async fn a_refusal_that_is_about_the_vm_is_not_split() {
    let azure = Azure::plain().await;
    let (node, disks) = (azure.node(8), azure.disks(4));
    azure.arm.mark_for_deletion(&node);

    for outcome in azure.apply(&azure.batch(&node, &disks, &[])).await.values() {
        assert_refused(outcome, "delet");
    }
    assert!(azure.mutations().len() <= 1);
}

#[tokio::test]
async fn a_lock_or_a_missing_right_on_one_disk_holds_back_no_other() {
    for (status, code) in [(409, "ScopeLocked"), (403, "AuthorizationFailed")] {
        let azure = Azure::plain().await;
        let (node, disks) = (azure.node(8), azure.disks(3));
        azure.arm.refuse_disk(&disks[2], status, code, &format!("Scope '{}'.", disks[2].handle));

        let outcomes = azure.apply(&azure.batch(&node, &disks, &[])).await;

        azure.assert_attached(&outcomes, &node, &disks[..2]);
        assert_refused(&outcomes[&azure.disk_id(&disks[2])], code);
    }
}
