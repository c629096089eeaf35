//! VMs that list a disk which no longer exists.

use std::collections::BTreeSet;

use berth_contract::TestHost;
use berth_sim::{CallKind, Cloud, DeltaCall, Disk, Fault, FaultRule, Machine, Quirks, VmKind};
use berth_state::{Batch, Device, Outcome};

use crate::support::{Azure, assert_refused, in_every_azure};

async fn where_every_update_is_blocked() -> Azure {
    let quirks = Quirks { leftover_breaks_updates: true, ..Quirks::none() };
    Azure::start(VmKind::Standalone, quirks, TestHost::new()).await
}

fn listed(azure: &Azure, node: &Machine) -> Vec<Disk> {
    azure.arm.data_disks(node).into_iter().map(|entry| entry.disk).collect()
}

#[tokio::test]
async fn deleted_disks_are_removed_and_the_work_goes_on() {
    for call in [DeltaCall::Offered, DeltaCall::NotOffered] {
        in_every_azure(async |azure| {
            azure.arm.set_delta_call(call);
            let (node, arriving) = (azure.node(8), azure.disks(1));
            let (staying, leaving) = (azure.disk_on(&node), [azure.disk_on(&node)]);
            for _ in 0..2 {
                azure.arm.leave_deleted_entry(&node).unwrap();
            }

            let outcomes = azure.apply(&azure.batch(&node, &arriving, &leaving)).await;

            assert_eq!(listed(&azure, &node), [staying, arriving[0].clone()], "{outcomes:?}");
            azure.assert_attached(&outcomes, &node, &arriving);
            assert_eq!(outcomes[&azure.disk_id(&leaving[0])], Outcome::Detached);
        })
        .await;
    }
}

#[tokio::test]
async fn work_on_the_deleted_disk_itself_ends() {
    in_every_azure(async |azure| {
        let node = azure.node(8);
        let reserved = BTreeSet::from([Device::new("0")]);
        let disk = [azure.arm.leave_deleted_entry(&node).unwrap()];
        let detach = Batch { reserved, ..azure.batch(&node, &[], &disk) };
        assert_eq!(azure.apply_one(&detach).await, Outcome::Detached);
        let disk = [azure.arm.leave_deleted_entry(&node).unwrap()];
        assert_eq!(azure.attach(&node, &disk[0]).await, Outcome::VolumeGone);
        assert_eq!(listed(&azure, &node), []);
    })
    .await;
}

#[tokio::test]
async fn a_deleted_disk_does_not_switch_the_pool_to_whole_lists() {
    let azure = where_every_update_is_blocked().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.arm.leave_deleted_entry(&node).unwrap();
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert_eq!(azure.detach(&node, &disk).await, Outcome::Detached);
    assert_eq!(azure.count("PatchVm"), 1);
}

#[tokio::test]
async fn a_disk_that_is_called_missing_stays_if_a_read_or_the_vm_says_otherwise() {
    for (is_unfindable, omits_disk_statuses) in [(false, true), (true, false)] {
        let quirks = Quirks { omits_disk_statuses, ..Quirks::none() };
        let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
        let (node, disk) = (azure.node(8), azure.arm.add_disk());
        let mounted = azure.disk_on(&node);
        azure.arm.refuse_disk(&disk, 404, "NotFound", &format!("No disk {}", mounted.handle));
        azure.arm.set_disk_unfindable(&mounted, is_unfindable);

        assert_refused(&azure.attach(&node, &disk).await, "NotFound");

        assert_eq!(listed(&azure, &node), [mounted]);
    }
}

/// An outage in which both the update and the read miss a mounted disk that has no status.
async fn with_a_mounted_disk_missed() -> (Azure, Machine, Disk, Disk) {
    let quirks = Quirks { omits_disk_statuses: true, ..Quirks::none() };
    let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
    let (node, arriving) = (azure.node(8), azure.arm.add_disk());
    let mounted = azure.disk_on(&node);
    azure.arm.refuse_disk(&arriving, 404, "NotFound", &format!("No disk {}", mounted.handle));
    azure.arm.set_disk_unfindable(&mounted, true);
    (azure, node, mounted, arriving)
}

#[tokio::test]
async fn a_disk_that_is_not_found_stays_on_a_vm_whose_last_update_succeeded() {
    let (azure, node, mounted, arriving) = with_a_mounted_disk_missed().await;
    assert_refused(&azure.attach(&node, &arriving).await, "NotFound");
    assert_eq!(listed(&azure, &node), [mounted]);
}

#[tokio::test]
async fn a_disk_that_is_not_found_stays_while_its_lun_is_published() {
    let (azure, node, mounted, arriving) = with_a_mounted_disk_missed().await;
    azure.arm.leave_failed_entry(&node, &azure.arm.add_disk()).unwrap();
    let mut batch = azure.batch(&node, &[arriving], &[]);
    batch.reserved.insert(azure.device(&node, &mounted).unwrap());

    assert_refused(&azure.apply_one(&batch).await, "NotFound");

    assert!(listed(&azure, &node).contains(&mounted));
}

#[tokio::test]
async fn a_removal_that_is_forbidden_names_the_disk_and_the_way_out() {
    let azure = where_every_update_is_blocked().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    let deleted = azure.arm.leave_deleted_entry(&node).unwrap();
    azure.arm.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Detach));
    let outcome = azure.attach(&node, &disk).await;
    assert_refused(&outcome, deleted.handle.rsplit('/').next().unwrap());
    assert_refused(&outcome, "remove those entries from the VM by hand");

    azure.arm.detach_by_hand(&node, &deleted);
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
}
