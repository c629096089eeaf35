//! Whole-list updates, where `attachDetachDataDisks` is not to be had.

use std::sync::Arc;

use berth_azure::Flags;
use berth_contract::TestHost;
use berth_sim::{CallKind, Cloud, DeltaCall, Fault, FaultRule, Quirks};
use berth_state::Outcome;

use crate::support::{Azure, KINDS, args, assert_refused, in_every_azure};

#[tokio::test]
async fn the_fallback_is_taken_however_the_call_is_refused_and_then_remembered() {
    for refusal in [
        DeltaCall::Forbidden,
        DeltaCall::NotOffered,
        DeltaCall::Refused { status: 400, code: "BadRequest" },
        DeltaCall::Refused { status: 404, code: "NotFound" },
        DeltaCall::Refused { status: 501, code: "NotImplemented" },
    ] {
        let azure = Azure::plain().await;
        azure.arm.set_delta_call(refusal);
        let (node, disk) = (azure.node(8), azure.arm.add_disk());

        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
        assert_eq!(azure.detach(&node, &disk).await, Outcome::Detached);

        assert_eq!(azure.arm.holders(&disk), []);
        assert_eq!(azure.count("AttachDetachDataDisks"), 1, "{refusal:?}");
    }
}

#[tokio::test]
async fn the_fallback_is_taken_where_the_call_is_not_enabled() {
    for (status, code, message) in [
        (
            400,
            "BadRequest",
            "The subscription is not enabled for using the attach detach data disks API.",
        ),
        (
            409,
            "OperationNotAllowed",
            "The attach detach data disks API is not enabled for the region.",
        ),
    ] {
        let azure = Azure::plain().await;
        azure.arm.set_delta_call(DeltaCall::Refused { status, code });
        azure.arm.set_delta_refusal_message(message);
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    }
}

#[tokio::test]
async fn a_flag_selects_whole_lists_from_the_start() {
    let mut azure = Azure::plain().await;
    let mut flags = Flags::from(args(&azure.arm));
    flags.azure_whole_list_updates = true;
    let environment = azure.arm.berth_env().into_iter().collect();
    azure.fixture.provider = flags.connect_in(&environment, azure.host.clone()).await.unwrap();
    let (node, disk) = (azure.node(8), azure.arm.add_disk());

    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert_eq!(azure.detach(&node, &disk).await, Outcome::Detached);

    assert_eq!((azure.count("AttachDetachDataDisks"), azure.count("PatchVm")), (0, 2));
}

#[tokio::test]
async fn other_disks_and_fields_stay_as_they_were() {
    for kind in KINDS {
        let azure = Azure::start(kind, Quirks::none(), TestHost::new()).await;
        azure.arm.set_delta_call(DeltaCall::Forbidden);
        let (node, theirs, ours) = (azure.node(8), azure.arm.add_disk(), azure.arm.add_disk());
        let fields = azure.arm.other_fields(&node);
        let attributes = Arc::new([("cachingMode".to_owned(), "ReadWrite".to_owned())].into());
        azure.attach_with(&node, &theirs, |a| a.attributes = Arc::clone(&attributes)).await;
        let disks = azure.arm.data_disks(&node);

        assert_eq!(azure.attach(&node, &ours).await, azure.truly_attached(&node, &ours));
        assert_eq!(azure.detach(&node, &ours).await, Outcome::Detached);

        assert_eq!(azure.arm.data_disks(&node), disks);
        assert_eq!(azure.arm.other_fields(&node), fields);
    }
}

#[tokio::test]
async fn a_disk_that_another_writer_adds_meanwhile_is_kept() {
    in_every_azure(async |azure| {
        azure.arm.set_delta_call(DeltaCall::NotOffered);
        let (node, disk, rival) = (azure.node(8), azure.arm.add_disk(), azure.arm.add_disk());
        azure.arm.attach_before_next_update(&node, &rival, Some(7));

        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));

        assert_eq!(azure.arm.disk_at(&node, "7"), Some(rival));
    })
    .await;
}

#[tokio::test]
async fn a_forbidden_fallback_returns_to_the_first_refusal_and_splits() {
    let azure = Azure::plain().await;
    let (node, disks) = (azure.node(8), azure.disks(3));
    let leaving = azure.disk_on(&node);
    azure.arm.refuse_disk(&disks[2], 400, "BadRequest", "This kind of disk is not supported.");
    azure.arm.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Attach).after(1).times(1));

    let outcomes = azure.apply(&azure.batch(&node, &disks, std::slice::from_ref(&leaving))).await;

    azure.assert_attached(&outcomes, &node, &disks[..2]);
    assert_eq!(outcomes[&azure.disk_id(&leaving)], Outcome::Detached);
    assert_refused(&outcomes[&azure.disk_id(&disks[2])], "not supported");
    assert_eq!(azure.count("PatchVm"), 1);
}

#[tokio::test]
async fn with_both_calls_forbidden_the_narrower_right_is_named() {
    let azure = Azure::plain().await;
    azure.arm.set_delta_call(DeltaCall::Forbidden);
    azure.arm.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Attach).after(1));
    for outcome in azure.apply(&azure.batch(&azure.node(8), &azure.disks(4), &[])).await.values() {
        assert_refused(outcome, "attachDetachDataDisks/action");
    }
    assert_eq!(azure.mutations().len(), 2);
}
