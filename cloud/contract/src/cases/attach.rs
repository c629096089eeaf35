use std::collections::BTreeSet;

use berth_state::{Device, Outcome};

use super::{machine, several_reads, while_held};
use crate::{Fixture, eventually};

pub async fn attach_reports_the_device_that_the_cloud_shows(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let neighbour = f.disk_on(&node);
    let neighbours_device = f.device(&node, &neighbour);

    let outcome = f.attach(&node, &disk).await;

    assert_eq!(outcome, f.truly_attached(&node, &disk));
    assert_eq!(f.device(&node, &neighbour), neighbours_device);
}

pub async fn attach_is_not_reported_while_the_operation_runs(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let outcome = while_held(&f, f.attach(&node, &disk), several_reads(&f)).await;
    assert_eq!(outcome, f.truly_attached(&node, &disk));
}

pub async fn a_repeated_attach_is_done_without_a_call(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.attach(&node, &disk).await;
    f.cloud.take_calls();
    assert_eq!(f.attach(&node, &disk).await, f.truly_attached(&node, &disk));
    assert!(f.mutations().is_empty());
}

pub async fn an_attach_under_way_is_awaited_and_not_sent_again(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.cloud.hold_operations(true);
    // Dropping the first attempt stands for a process that is killed.
    tokio::select! {
        _ = f.attach(&node, &disk) => {}
        () = eventually(async || f.cloud.operations_pending() > 0) => {}
    }

    let outcome = while_held(&f, f.attach(&node, &disk), several_reads(&f)).await;

    assert_eq!(outcome, f.truly_attached(&node, &disk));
    assert_eq!(f.accepted_mutations(), 1);
}

pub async fn disks_that_arrive_together_get_different_devices(f: Fixture) {
    let node = f.cloud.add_machine("node", 16);
    let disks: Vec<_> = (0..16).map(|_| f.cloud.add_disk()).collect();

    let outcomes = f.apply(&f.batch(&node, &disks, &[])).await;

    for disk in &disks {
        assert_eq!(outcomes[&f.disk_id(disk)], f.truly_attached(&node, disk));
    }
    let devices: BTreeSet<_> = disks.iter().map(|disk| f.device(&node, disk)).collect();
    assert_eq!(devices.len(), disks.len());
}

pub async fn reserved_devices_are_avoided(f: Fixture) {
    let (probe, probe_disk) = (machine(&f, "probe"), f.cloud.add_disk());
    f.attach(&probe, &probe_disk).await;
    let favourite = f.device(&probe, &probe_disk).expect("a first choice");
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let mut batch = f.batch(&node, std::slice::from_ref(&disk), &[]);
    let others = f.cloud.devices().into_iter().take(3).map(Device::new);
    batch.reserved = others.chain([favourite]).collect();

    let outcome = f.apply_one(&batch).await;

    assert_eq!(outcome, f.truly_attached(&node, &disk));
    let device = f.device(&node, &disk).expect("attached");
    assert!(!batch.reserved.contains(&device), "{device} is reserved");
}

pub async fn held_elsewhere_names_the_holder(f: Fixture) {
    let (holder, node) = (machine(&f, "holder"), machine(&f, "node"));
    let disk = f.disk_on(&holder);

    let outcome = f.attach(&node, &disk).await;

    assert_eq!(outcome, Outcome::HeldElsewhere(vec![f.machine_id(&holder)]));
    assert!(f.device(&holder, &disk).is_some());
    assert_eq!(f.device(&node, &disk), None);
}

pub async fn a_shareable_disk_is_shared_only_on_request(f: Fixture) {
    let (holder, node) = (machine(&f, "holder"), machine(&f, "node"));
    let disk = f.cloud.add_shared_disk();
    let attached = f.cloud.attach_by_hand(&holder, &disk, None);
    attached.expect("the machine has room");

    let alone = f.attach(&node, &disk).await;
    assert_eq!(alone, Outcome::HeldElsewhere(vec![f.machine_id(&holder)]));
    assert_eq!(f.device(&node, &disk), None);

    let shared = f.attach_with(&node, &disk, |a| a.shared = true).await;
    assert_eq!(shared, f.truly_attached(&node, &disk));
    assert!(f.device(&holder, &disk).is_some());
}

pub async fn a_full_node_is_reported(f: Fixture) {
    let (node, disk) = (f.cloud.add_machine("node", 2), f.cloud.add_disk());
    f.disk_on(&node);
    f.disk_on(&node);
    assert_eq!(f.attach(&node, &disk).await, Outcome::NodeFull);
    assert_eq!(f.cloud.holders(&disk), []);
}

pub async fn attach_to_a_missing_machine_is_machine_gone(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.cloud.delete_machine(&node);
    assert_eq!(f.attach(&node, &disk).await, Outcome::MachineGone);
}

pub async fn attach_of_a_missing_disk_is_volume_gone(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.cloud.delete_disk(&disk);
    assert_eq!(f.attach(&node, &disk).await, Outcome::VolumeGone);
}
