//! Whole-list updates, where `attachDetachDataDisks` is not to be had.

use std::sync::Arc;

use berth_contract::TestHost;
use berth_sim::{Cloud, DeltaCall, Quirks};
use berth_state::Outcome;

use crate::support::{Azure, KINDS, in_every_azure};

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
