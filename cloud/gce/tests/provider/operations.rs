//! Operations that overlap, fail, or outlive the process that began them.

use std::collections::BTreeSet;

use berth_contract::eventually;
use berth_provider::CallResult;
use berth_sim::{CallKind, Cloud, Fault, FaultRule, OperationError, Permission, Power, QuotaGroup};
use berth_state::{Location, Outcome, Reading};
use futures::future::join;

use crate::support::{Google, assert_refused};

async fn pending(google: &Google, count: usize) {
    eventually(async || google.gce.operations_pending() == count).await;
}

/// Runs `work` while a held operation is polled twice, does `meanwhile`, and lets it end.
async fn behind_held(
    google: &Google,
    work: impl Future<Output = Outcome>,
    meanwhile: impl Fn(),
) -> Outcome {
    google.gce.take_calls();
    let release = async {
        let polls =
            || google.gce.calls().into_iter().filter(|it| it.action == "zoneOperations.get");
        eventually(async || polls().count() >= 2).await;
        assert!(google.mutations().is_empty());
        meanwhile();
        google.gce.hold_operations(false);
    };
    join(work, release).await.0
}

#[tokio::test]
async fn every_change_has_a_request_id_of_its_own() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    for _ in 0..2 {
        google.attach(&node, &disk).await;
        google.detach(&node, &disk).await;
    }
    let ids: BTreeSet<_> = google.mutations().into_iter().filter_map(|it| it.request_id).collect();
    assert_eq!((ids.len(), google.mutations().len()), (4, 4));
}

#[tokio::test]
async fn an_attach_waits_for_a_detach_whose_reply_an_earlier_process_lost() {
    let mut google = Google::start().await;
    let node = google.node("node");
    let disk = google.disk_on(&node);
    google.gce.hold_operations(true);
    google.gce.inject(FaultRule::new(Fault::LoseReply).on(CallKind::Detach));
    assert!(matches!(google.detach(&node, &disk).await, Outcome::Unknown(_)));
    google.restart(&google.environment(None), &google.gce.endpoint());

    let outcome = behind_held(&google, google.attach(&node, &disk), || ()).await;

    assert_eq!(outcome, google.truly_attached(&node, &disk));
    assert_eq!((google.accepted_mutations(), google.gce.operations_pending()), (1, 0));
}

#[tokio::test]
async fn a_detach_waits_for_somebody_elses_attach() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.gce.hold_operations(true);
    google.attach_as_somebody_else(&node, &disk).await;
    assert_eq!(google.locate(&node, &disk).await, Reading::Found(Location::Changing));

    assert_eq!(behind_held(&google, google.detach(&node, &disk), || ()).await, Outcome::Detached);

    assert_eq!((google.gce.holders(&disk), google.gce.operations_pending()), (vec![], 0));
}

#[tokio::test]
async fn an_operation_on_one_disk_casts_no_doubt_on_another() {
    let google = Google::start().await;
    let node = google.node("node");
    let (leaving, staying) = (google.disk_on(&node), google.disk_on(&node));
    google.gce.hold_operations(true);
    let meanwhile = async {
        pending(&google, 1).await;
        let here = Location::Here(google.device(&node, &staying).unwrap());
        assert_eq!(google.locate(&node, &staying).await, Reading::Found(here));
        google.gce.hold_operations(false);
    };
    assert_eq!(join(google.detach(&node, &leaving), meanwhile).await.0, Outcome::Detached);
}

#[tokio::test]
async fn an_attach_to_an_instance_that_is_made_again_is_not_taken_for_done() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.gce.hold_operations(true);
    let make_again = async {
        pending(&google, 1).await;
        google.node("node");
        google.gce.hold_operations(false);
    };
    let (outcome, ()) = join(google.attach(&node, &disk), make_again).await;
    assert_refused(&outcome, "RESOURCE_NOT_FOUND");
    assert_eq!(google.attach(&node, &disk).await, google.truly_attached(&node, &disk));
}

#[tokio::test]
async fn a_stopped_instance_gives_no_right_to_detach_from_its_running_successor() {
    let google = Google::start().await;
    let node = google.node("node");
    let disk = google.disk_on(&node);
    google.gce.set_power(&node, Power::Stopped);
    google.gce.hold_operations(true);
    google.gce.inject(FaultRule::new(Fault::LoseReply).on(CallKind::Detach));
    let detach = || google.detach_with(&node, &disk, |it| it.only_if_stopped = true);
    assert!(matches!(detach().await, Outcome::Unknown(_)));

    // As a stateful instance group does.
    let make_again = || drop(google.gce.attach_by_hand(&google.node("node"), &disk, None).unwrap());
    assert_eq!(behind_held(&google, detach(), make_again).await, Outcome::NotStopped);
    assert!(google.device(&node, &disk).is_some());
}

#[tokio::test]
async fn an_operation_that_fails_says_how() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    let attach = async |error| {
        google.gce.fail_next_operation(error);
        google.attach(&node, &disk).await
    };
    assert_refused(&attach(OperationError::Unsupported).await, "UNSUPPORTED_OPERATION");
    assert!(matches!(attach(OperationError::RateExceeded).await, Outcome::Throttled { .. }));
    assert!(matches!(attach(OperationError::Internal).await, Outcome::Unknown(_)));
}

#[tokio::test]
async fn nothing_is_changed_or_concluded_without_sight_of_the_operations() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.gce.deny(Permission::ZoneOperationsList);
    assert_refused(&google.attach(&node, &disk).await, "compute.zoneOperations.list");
    assert_refused(&google.detach(&node, &disk).await, "compute.zoneOperations.list");
    assert!(google.mutations().is_empty());
}

#[tokio::test]
async fn a_403_for_the_quota_is_throttling_and_reaches_the_budget() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.gce.set_quota(QuotaGroup::Writes, 0);
    assert_eq!(google.attach(&node, &disk).await, Outcome::Throttled { retry_after: None });
    assert_eq!(google.mutations()[0].status, 403);
    let throttled = ("instances.attachDisk", CallResult::Throttled { retry_after: None });
    assert!(google.host.recorded_calls().contains(&throttled));
}

#[tokio::test]
async fn one_instances_full_queue_pauses_no_other_call() {
    let google = Google::start().await;
    let node = google.node("node");
    let disks: Vec<_> = (0..33).map(|_| google.gce.add_disk()).collect();
    google.gce.hold_operations(true);
    let release = async {
        eventually(async || google.mutations().len() == disks.len()).await;
        google.gce.hold_operations(false);
    };
    let (outcomes, ()) = join(google.apply(&google.batch(&node, &disks, &[])), release).await;

    let throttled = outcomes.values().filter(|it| matches!(it, Outcome::Throttled { .. }));
    assert_eq!(throttled.count(), 1);
    let results: Vec<_> = google.host.recorded_calls().into_iter().map(|(_, it)| it).collect();
    assert!(results.contains(&CallResult::ResourceThrottled));
    assert!(!results.iter().any(|it| matches!(it, CallResult::Throttled { .. })));
}
