//! VMs whose update goes on and on.

use std::time::Duration;

use berth_contract::eventually;
use berth_sim::{CallKind, Cloud, Disk, Fault, FaultRule, Machine, Power};
use berth_state::Outcome;

use crate::support::{Azure, hurried, skip};

fn hold(azure: &Azure) {
    azure.arm.enforce_quotas(false);
    azure.arm.hold_operations(true);
}

/// A disk whose attach is still under way.
async fn arriving(azure: &Azure, node: &Machine) -> Disk {
    let disk = azure.arm.add_disk();
    hold(azure);
    let outcome = hurried(azure.attach(node, &disk)).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    disk
}

async fn release_after_updates(azure: &Azure, count: usize) {
    eventually(async || azure.accepted_mutations() == count).await;
    azure.arm.hold_operations(false);
}

#[tokio::test]
async fn a_slow_operation_is_handed_back_and_then_awaited_without_a_second_update() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = arriving(&azure, &node).await;

    assert!(matches!(hurried(azure.attach(&node, &disk)).await, Outcome::Unknown(_)));
    azure.arm.hold_operations(false);

    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn failing_polls_are_sat_out_past_the_first_minute() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.arm.inject(FaultRule::new(Fault::ServerError).on(CallKind::Poll).times(4));
    let age = async {
        eventually(async || azure.count("GetOperation") > 0).await;
        for _ in 0..2 {
            let polls = azure.count("GetOperation");
            skip(Duration::from_secs(35)).await;
            eventually(async || azure.count("GetOperation") > polls).await;
        }
    };
    let (outcome, ()) = tokio::join!(azure.attach(&node, &disk), age);
    assert_eq!(outcome, azure.truly_attached(&node, &disk));
    assert_eq!(azure.count("GetOperation"), 5);
}

#[tokio::test]
async fn a_detach_from_a_stopped_vm_overtakes_another_disks_update() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.disk_on(&node);
    arriving(&azure, &node).await;
    azure.arm.set_power(&node, Power::Stopped);

    let detach = azure.detach_with(&node, &disk, |d| d.only_if_stopped = true);
    assert_eq!(tokio::join!(detach, release_after_updates(&azure, 2)).0, Outcome::Detached);
}

#[tokio::test]
async fn a_detach_from_a_running_vm_leaves_an_arriving_disk_alone() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.disk_on(&node);
    arriving(&azure, &node).await;

    assert!(matches!(hurried(azure.detach(&node, &disk)).await, Outcome::Refused(_)));
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn a_failed_leftover_does_not_block_an_updating_vm() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.disk_on(&node);
    let leftover = arriving(&azure, &node).await;
    azure.arm.leave_failed_entry(&node, &leftover).unwrap();

    let both = async { tokio::join!(azure.detach(&node, &disk), release_after_updates(&azure, 2)) };
    assert_eq!(hurried(both).await.0, Outcome::Detached);
}
