//! Operations that fail, stall or hide, and the quotas on the way.

use std::time::Duration;

use berth_contract::{TestHost, eventually};
use berth_provider::{BudgetSettings, CallResult};
use berth_sim::{Arm, CallKind, Cloud, Fault, FaultRule, OperationFailure, Power, Quirks, VmKind};
use berth_state::{Location, Outcome, Reading};

use crate::support::{Azure, assert_refused, in_every_azure};

fn failure(code: &'static str, lands: bool) -> OperationFailure {
    OperationFailure { code, message: "It broke. Request ID: 17".into(), lands }
}

#[tokio::test]
async fn a_failed_attach_gives_azures_reason_and_leaves_no_entry() {
    in_every_azure(async |azure| {
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        azure.arm.fail_next_operation(&node, failure("DiskError", false));

        let outcome = azure.attach(&node, &disk).await;

        let (Outcome::Refused(reason) | Outcome::Unknown(reason)) = &outcome else {
            panic!("{outcome:?}");
        };
        assert_eq!(&*reason.0, "DiskError: It broke.");
        assert_eq!(azure.arm.data_disks(&node), []);
    })
    .await;
}

#[tokio::test]
async fn an_attach_that_takes_effect_in_a_failed_operation_is_kept() {
    in_every_azure(async |azure| {
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        azure.arm.fail_next_operation(&node, failure("VMExtensionProvisioningError", true));
        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
        assert!(
            azure
                .mutations()
                .iter()
                .all(|call| call.kind != CallKind::Detach || call.disks.is_empty())
        );
    })
    .await;
}

#[tokio::test]
async fn a_preempted_attach_that_took_no_effect_is_sent_again() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.arm.fail_next_operation(&node, failure("OperationPreempted", false));
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
}

#[tokio::test]
async fn an_entry_left_by_a_failed_attach_is_not_taken_for_the_disk() {
    in_every_azure(async |azure| {
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        azure.arm.leave_failed_entry(&node, &disk).unwrap();

        assert!(matches!(azure.verify(&node).await, Reading::Found(slots) if !slots[0].settled));
        assert_eq!(azure.locate(&node, &disk).await, Reading::Found(Location::Changing));
        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    })
    .await;
}

#[tokio::test]
async fn a_leftover_outside_the_batch_is_named_and_left_alone() {
    let quirks = Quirks { leftover_breaks_updates: true, ..Quirks::none() };
    let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
    let node = azure.node(8);
    azure.arm.leave_failed_entry(&node, &azure.arm.add_disk()).unwrap();

    for outcome in azure.apply(&azure.batch(&node, &azure.disks(4), &[])).await.values() {
        assert_refused(outcome, "AttachDiskWhileBeingDetached");
    }
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn a_stuck_detach_is_unknown_and_is_forced_only_on_request() {
    in_every_azure(async |azure| {
        let node = azure.node(8);
        let disk = azure.disk_on(&node);
        azure.arm.set_busy(&disk, true);

        assert!(matches!(azure.detach(&node, &disk).await, Outcome::Unknown(_)));
        assert!(azure.mutations().iter().all(|call| !call.force));

        assert_eq!(azure.detach_with(&node, &disk, |d| d.force = true).await, Outcome::Detached);
        assert_eq!(azure.arm.holders(&disk), []);
    })
    .await;
}

#[tokio::test]
async fn a_disk_wanted_again_after_a_failed_detach_is_really_attached() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.disk_on(&node);
    azure.arm.fail_next_operation(&node, failure("DiskError", false));
    assert!(matches!(azure.detach(&node, &disk).await, Outcome::Unknown(_)));

    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert!(!azure.arm.data_disks(&node)[0].to_be_detached);
}

#[tokio::test]
async fn a_deleted_vms_disk_is_detached_only_once_it_is_released() {
    let azure = Azure::plain().await;
    let (node, next) = (azure.node(8), azure.arm.add_machine("next", 8));
    let disk = azure.disk_on(&node);
    azure.arm.set_release_lag(Duration::from_secs(1));
    azure.arm.delete_machine(&node);

    assert_eq!(azure.detach(&node, &disk).await, Outcome::Detached);
    assert_eq!(azure.attach(&next, &disk).await, azure.truly_attached(&next, &disk));
}

#[tokio::test]
async fn without_the_right_to_poll_the_vm_is_watched_instead() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.arm.set_operation_time(Duration::from_millis(500));
    azure.arm.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Poll));
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert_eq!(azure.mutations().len(), 1);
}

#[tokio::test]
async fn no_token_follows_a_link_to_another_origin() {
    let azure = Azure::plain().await;
    let other = Arm::start(VmKind::Standalone).await.unwrap();
    let nodes = ["a", "b"].map(|name| azure.arm.add_machine(name, 8));
    let disk = azure.arm.add_disk();
    azure.arm.set_link_base(Some(&other.endpoint()));
    azure.arm.set_page_size(1);

    assert_eq!(azure.attach(&nodes[0], &disk).await, azure.truly_attached(&nodes[0], &disk));
    assert!(matches!(azure.verify_all(&nodes).await[1], Reading::Unknown(_)));

    assert!(other.calls().is_empty());
}

#[tokio::test]
async fn a_vm_that_starts_while_a_detach_queues_keeps_its_disk() {
    // A share so small that the second update waits for the subscription's budget.
    let settings = BudgetSettings { write_share: 0.009, ..BudgetSettings::default() };
    let host = TestHost::with_settings(settings);
    let azure = Azure::start(VmKind::Standalone, Quirks::none(), host).await;
    let (first, node) = (azure.arm.add_machine("first", 8), azure.node(8));
    let disk = azure.disk_on(&node);
    azure.arm.set_power(&node, Power::Stopped);
    azure.attach(&first, &azure.arm.add_disk()).await;
    azure.arm.take_calls();

    let start = async {
        eventually(async || azure.count("GetVm") > 0).await;
        azure.arm.set_power(&node, Power::Running);
    };
    let detach = azure.detach_with(&node, &disk, |d| d.only_if_stopped = true);

    assert_eq!(tokio::join!(detach, start).0, Outcome::NotStopped);
    assert!(azure.mutations().is_empty());
}

#[tokio::test]
async fn a_busy_vm_stays_inside_its_update_quota() {
    let azure = Azure::plain().await;
    let node = azure.node(16);
    for disk in azure.disks(12) {
        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    }
    assert!(!azure.was_throttled());
}

#[tokio::test]
async fn one_vms_quota_holds_up_no_other_vm() {
    let settings = BudgetSettings { enabled: false, ..BudgetSettings::default() };
    let host = TestHost::with_settings(settings);
    let azure = Azure::start(VmKind::Standalone, Quirks::none(), host).await;
    let node = azure.node(64);

    eventually(async || {
        let outcome = azure.attach(&node, &azure.arm.add_disk()).await;
        matches!(outcome, Outcome::Throttled { retry_after: Some(_) })
    })
    .await;

    let (_, last) = azure.host.recorded_calls().pop().unwrap();
    assert_eq!(last, CallResult::ResourceThrottled);
}

#[tokio::test]
async fn retry_after_pauses_the_whole_subscription() {
    let azure = Azure::plain().await;
    let (node, other) = (azure.node(8), azure.arm.add_machine("other", 8));
    let pause = Duration::from_secs(1);
    let retry_after = Some(pause);
    azure.arm.inject(FaultRule::new(Fault::Throttle { retry_after }).on(CallKind::Attach).times(1));

    let outcome = azure.attach(&node, &azure.arm.add_disk()).await;
    assert_eq!(outcome, Outcome::Throttled { retry_after });
    let throttled = azure.arm.take_calls().pop().unwrap();

    assert!(matches!(azure.verify(&other).await, Reading::Found(_)));
    assert!(azure.arm.calls()[0].at >= throttled.at + pause);
}

#[tokio::test]
async fn an_operation_is_not_polled_before_its_retry_after() {
    let quirks = Quirks { retry_after_on_operations: true, ..Quirks::none() };
    let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
    azure.attach(&azure.node(8), &azure.arm.add_disk()).await;
    let poll = azure.arm.calls().into_iter().find(|call| call.kind == CallKind::Poll);
    assert!(poll.unwrap().at >= azure.mutations()[0].at + Duration::from_secs(1));
}

#[tokio::test]
async fn every_request_is_accounted_for() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.attach(&node, &disk).await;
    azure.verify(&node).await;
    assert_eq!(azure.host.recorded_calls().len(), azure.reads() + azure.mutations().len());
}
