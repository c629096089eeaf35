//! A wrong LUN is someone else's data.

use berth_sim::Cloud;
use berth_state::{Location, Outcome, Reading};

use crate::support::{Azure, in_every_azure};

fn at(lun: &str) -> Outcome {
    Outcome::Attached(lun.into())
}

#[tokio::test]
async fn a_lost_disk_returns_to_its_lun_and_no_other_disk_takes_it() {
    in_every_azure(async |azure| {
        let (node, disks) = (azure.node(8), azure.disks(2));
        let mut batch = azure.batch(&node, &disks, &[]);
        batch.reserved.insert("0".into());
        batch.attach[1].former_device = Some("0".into());

        let outcomes = azure.apply(&batch).await;

        azure.assert_attached(&outcomes, &node, &disks);
        assert_eq!(outcomes[&azure.disk_id(&disks[1])], at("0"));
    })
    .await;
}

#[tokio::test]
async fn a_lost_disk_whose_lun_is_taken_gets_another() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    let squatter = azure.disk_on(&node);
    let outcome = azure.attach_with(&node, &disk, |a| a.former_device = Some("0".into()));
    assert_eq!(outcome.await, at("1"));
    assert_eq!(azure.arm.disk_at(&node, "0"), Some(squatter));
}

#[tokio::test]
async fn a_disk_moved_by_hand_is_reported_where_it_is() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    assert_eq!(azure.attach(&node, &disk).await, at("0"));
    azure.arm.detach_by_hand(&node, &disk);
    azure.arm.attach_by_hand(&node, &disk, Some("5")).unwrap();

    assert_eq!(azure.locate(&node, &disk).await, Reading::Found(Location::Here("5".into())));
    let outcome = azure.attach_with(&node, &disk, |a| a.former_device = Some("0".into()));
    assert_eq!(outcome.await, at("5"));
}

#[tokio::test]
async fn a_lun_that_another_writer_takes_first_is_chosen_again() {
    in_every_azure(async |azure| {
        let (node, disk, rival) = (azure.node(8), azure.arm.add_disk(), azure.arm.add_disk());
        azure.arm.attach_before_next_update(&node, &rival, Some(0));

        assert_eq!(azure.attach(&node, &disk).await, at("1"));

        assert_eq!(azure.arm.disk_at(&node, "0"), Some(rival));
        assert_eq!(azure.arm.disk_at(&node, "1"), Some(disk));
    })
    .await;
}

#[tokio::test]
async fn a_vm_whose_luns_are_all_reserved_is_full() {
    let azure = Azure::plain().await;
    let mut batch = azure.batch(&azure.node(8), &azure.disks(1), &[]);
    batch.reserved = azure.arm.devices().iter().map(|lun| lun.as_str().into()).collect();
    assert_eq!(azure.apply_one(&batch).await, Outcome::NodeFull);
    assert!(azure.mutations().is_empty());
}
