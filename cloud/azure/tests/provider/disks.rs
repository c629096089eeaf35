//! The settings with which a disk is attached, by either call.

use std::sync::Arc;

use berth_sim::{Caching, Cloud, DeltaCall, DiskSettings, DiskSpec};
use berth_state::Outcome;

use crate::support::{Azure, assert_refused};

async fn settings(
    spec: DiskSpec,
    caching: Option<&str>,
    boot_encryption: Option<&str>,
) -> DiskSettings {
    let mut by_call = Vec::new();
    for delta_call in [DeltaCall::Offered, DeltaCall::NotOffered] {
        let azure = Azure::plain().await;
        azure.arm.set_delta_call(delta_call);
        let (node, disk) = (azure.node(8), azure.arm.add_disk_with(spec.clone()));
        if let Some(set) = boot_encryption {
            azure.arm.encrypt_boot_disk(&node, set);
        }
        let attributes = caching.map(|mode| ("CACHINGMODE".to_owned(), mode.to_owned()));
        let attributes = Arc::new(attributes.into_iter().collect());
        let outcome = azure.attach_with(&node, &disk, |a| a.attributes = Arc::clone(&attributes));
        assert_eq!(outcome.await, Outcome::Attached("0".into()));
        by_call.push(azure.arm.data_disks(&node).remove(0).settings);
    }
    assert_eq!(by_call[0], by_call[1]);
    by_call.remove(0)
}

#[tokio::test]
async fn by_default_a_disk_is_cached_for_reads_and_outlives_its_vm() {
    let expected = DiskSettings { caching: Caching::ReadOnly, ..DiskSettings::default() };
    assert_eq!(settings(DiskSpec::default(), None, None).await, expected);
}

#[tokio::test]
async fn the_volume_chooses_its_caching_unless_the_disk_takes_none() {
    let plain = DiskSpec::default;
    for (spec, expected) in [
        (plain(), Caching::ReadWrite),
        (DiskSpec { size_gb: 4096, ..plain() }, Caching::None),
        (DiskSpec { max_shares: 2, ..plain() }, Caching::None),
        (DiskSpec { sku: "PremiumV2_LRS".into(), ..plain() }, Caching::None),
    ] {
        assert_eq!(settings(spec, Some("ReadWrite"), None).await.caching, expected);
    }
}

#[tokio::test]
async fn an_unknown_caching_mode_is_refused() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    let attributes = Arc::new([("cachingMode".to_owned(), "Fast".to_owned())].into());
    let outcome = azure.attach_with(&node, &disk, |a| a.attributes = Arc::clone(&attributes));
    assert_refused(&outcome.await, "cachingMode");
}

#[tokio::test]
async fn a_tag_turns_the_write_accelerator_on() {
    let tags = [("writeAcceleratorEnabled".into(), "true".into())].into();
    assert!(settings(DiskSpec { tags, ..DiskSpec::default() }, None, None).await.write_accelerator);
}

#[tokio::test]
async fn the_encryption_set_is_the_disks_own_or_else_the_boot_disks() {
    for (own, expected) in [(Some("/own"), "/own"), (None, "/boot")] {
        let spec = DiskSpec { encryption_set: own.map(Into::into), ..DiskSpec::default() };
        let settings = settings(spec, None, Some("/boot")).await;
        assert_eq!(settings.encryption_set.as_deref(), Some(expected));
    }
}

#[tokio::test]
async fn a_disk_may_live_in_another_group_and_subscription() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.arm.add_disk_with(DiskSpec {
        subscription: "44444444-4444-4444-8444-444444444444".into(),
        group: "Data_(EU)".into(),
        ..DiskSpec::default()
    });
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
    assert_eq!(azure.detach(&node, &disk).await, Outcome::Detached);
    assert_eq!(azure.arm.holders(&disk), []);
}

#[tokio::test]
async fn a_shared_disk_with_no_share_left_names_its_holders() {
    let azure = Azure::plain().await;
    let disk = azure.arm.add_disk_with(DiskSpec { max_shares: 2, ..DiskSpec::default() });
    let holders = ["a", "b"].map(|name| {
        let holder = azure.arm.add_machine(name, 8);
        azure.arm.attach_by_hand(&holder, &disk, None).unwrap();
        azure.machine_id(&holder)
    });
    let outcome = azure.attach_with(&azure.node(8), &disk, |a| a.shared = true).await;
    assert_eq!(outcome, Outcome::HeldElsewhere(holders.into()));
}

#[tokio::test]
async fn a_race_for_a_shared_disk_with_shares_left_is_not_a_holder() {
    let azure = Azure::plain().await;
    let disk = azure.arm.add_shared_disk();
    azure.arm.refuse_disk(&disk, 409, "ConflictingUserInput", "The disk is already owned.");
    let outcome = azure.attach_with(&azure.node(8), &disk, |a| a.shared = true).await;
    assert_refused(&outcome, "ConflictingUserInput");
}

#[tokio::test]
async fn a_full_vm_is_reported_with_azures_message() {
    let azure = Azure::plain().await;
    let message = azure.why_full(&azure.node(0), &azure.arm.add_disk()).await;
    assert!(message.contains("attached to a VM of this size is 0"), "{message}");
}

#[tokio::test]
async fn only_a_block_volume_is_shared() {
    let expected =
        ["Block ROX", "Block RWX", "Block RWO RWX", "Block ROX RWX", "Block RWO ROX RWX"];
    assert_eq!(Azure::plain().await.shared_volumes(), expected);
}
