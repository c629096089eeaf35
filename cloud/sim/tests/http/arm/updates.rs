use std::{sync::mpsc, time::Duration};

use berth_sim::{
    Caching, CallKind, Cloud, DeltaCall, Disk, DiskSpec, OperationFailure, Quirks, VmKind,
};
use serde_json::{Value, json};

use super::{Azure, KINDS};

fn entry(disk: &Disk, lun: u8) -> Value {
    json!({ "lun": lun, "createOption": "Attach", "managedDisk": { "id": disk.handle } })
}

#[tokio::test]
async fn the_reply_lists_a_disk_before_the_guest_sees_it() {
    for kind in KINDS {
        let azure = Azure::start(kind).await;
        azure.hold_operations(true);
        let disk = json!({ "diskId": azure.disk.handle, "lun": 5, "caching": "ReadOnly" });
        let reply = azure.delta(json!({ "dataDisksToAttach": [disk] })).await;
        assert_eq!((reply.status, reply.header("location")), (200, None));
        assert_eq!(reply.json()["dataDisks"][0]["lun"], 5);
        assert_eq!(azure.poll(&reply).await["status"], "InProgress");
        assert_eq!(azure.provisioning_state().await, "Updating");
        assert_eq!(azure.disk_at(&azure.vm, "5"), None);

        azure.hold_operations(false);
        let operation = azure.poll(&reply).await;
        assert_eq!(operation["status"], "Succeeded");
        let ended = operation["endTime"].as_str().unwrap();
        assert_eq!(ended.len(), "2026-01-01T00:00:00.0000000+00:00".len());
        assert_eq!(azure.disk_at(&azure.vm, "5").as_ref(), Some(&azure.disk));
        let settings = &azure.data_disks(&azure.vm)[0].settings;
        assert_eq!(settings.caching, Caching::ReadOnly);
    }
}

#[tokio::test]
async fn a_leaving_disk_is_still_held_and_cannot_be_attached_again() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.attach(&[&azure.disk]).await;
    azure.hold_operations(true);
    let reply = azure.detach(&azure.disk).await;
    assert_eq!(reply.json()["dataDisks"][0]["toBeDetached"], true);
    assert_eq!(azure.holders(&azure.disk).len(), 1);
    let again = azure.attach(&[&azure.disk]).await;
    assert_eq!(again.refusal(), "409 AttachDiskWhileBeingDetached");
    azure.hold_operations(false);
    assert!(azure.holders(&azure.disk).is_empty());
}

#[tokio::test]
async fn one_bad_disk_refuses_its_whole_batch() {
    let azure = Azure::start(VmKind::Standalone).await;
    let (gone, forbidden) = (azure.add_disk(), azure.add_disk());
    azure.delete_disk(&gone);
    azure.set_disk_forbidden(&forbidden, true);
    let elsewhere = azure.add_disk_with(DiskSpec { zone: Some("2".into()), ..DiskSpec::default() });
    for (bad, refusal) in [
        (azure.held_disk(), "409 ConflictingUserInput"),
        (azure.boot_disk(&azure.vm), "409 ConflictingUserInput"),
        (gone, "404 NotFound"),
        (forbidden, "403 LinkedAuthorizationFailed"),
        (elsewhere, "400 BadRequest"),
    ] {
        assert_eq!(azure.attach(&[&azure.disk, &bad]).await.refusal(), refusal);
    }
    let too_many = [&azure.disk, &azure.add_disk(), &azure.add_disk()];
    let full = azure.attach(&too_many).await;
    assert!(full.body.contains("attached to a VM of this size is 2"));
    assert!(azure.data_disks(&azure.vm).is_empty());
}

#[tokio::test]
async fn luns_and_caching_modes_are_checked() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.attach(&[&azure.disk]).await;
    let large = azure.add_disk_with(DiskSpec { size_gb: 4096, ..DiskSpec::default() });
    for (lun, caching, text) in
        [(0, "None", "A disk at LUN 0"), (64, "None", "out of range"), (1, "ReadOnly", "caching")]
    {
        let disk = json!({ "diskId": large.handle, "lun": lun, "caching": caching });
        let reply = azure.delta(json!({ "dataDisksToAttach": [disk] })).await;
        assert_eq!(reply.refusal(), "400 InvalidParameter");
        assert!(reply.body.contains(text));
    }
}

#[tokio::test]
async fn a_newer_update_preempts_an_older_one_or_conflicts_with_it() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.hold_operations(true);
    let older = azure.attach(&[&azure.disk]).await;
    azure.attach(&[&azure.add_disk()]).await;
    let preempted = azure.poll(&older).await;
    assert_eq!(preempted["error"]["code"], "OperationPreempted");
    assert_eq!(azure.operations_pending(), 1);
    azure.set_quirks(Quirks::all());
    assert_eq!(azure.detach(&azure.disk).await.refusal(), "409 Conflict");
    azure.hold_operations(false);
    assert_eq!(azure.holders(&azure.disk).len(), 1);
}

#[tokio::test]
async fn only_if_match_keeps_a_whole_list_from_dropping_a_rivals_disk() {
    let azure = Azure::start(VmKind::Uniform).await;
    let (rivals, list) = (azure.add_disk(), json!([entry(&azure.disk, 1)]));
    let (read, fields) = (azure.get(azure.vm_id()).await, azure.other_fields(&azure.vm));
    azure.attach_before_next_update(&azure.vm, &rivals, None);
    let guarded = azure.put(list.clone(), read.header("etag").unwrap()).await;
    assert_eq!(guarded.refusal(), "412 PreconditionFailed");
    assert_eq!(azure.holders(&rivals).len(), 1);

    let (sender, heard) = mpsc::channel();
    azure.on_change(Box::new(move |change| {
        sender.send((change.kind, change.disk.clone())).unwrap();
    }));
    azure.put(list, "*").await;
    assert!(azure.holders(&rivals).is_empty());
    assert_eq!(azure.other_fields(&azure.vm), fields);
    let expected = [(CallKind::Detach, rivals), (CallKind::Attach, azure.disk.clone())];
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_whole_list_still_works_where_the_delta_call_does_not() {
    let azure = Azure::start(VmKind::Flexible).await;
    azure.set_delta_call(DeltaCall::Forbidden);
    assert_eq!(azure.attach(&[&azure.disk]).await.status, 403);
    azure.set_delta_call(DeltaCall::NotOffered);
    assert_eq!(azure.attach(&[&azure.disk]).await.status, 405);
    let mut listed = entry(&azure.disk, 3);
    azure.put(json!([listed]), "*").await;
    assert_eq!(azure.holders(&azure.disk), [(azure.vm.clone(), "3".into())]);
    listed["toBeDetached"] = true.into();
    azure.put(json!([listed]), "*").await;
    assert_eq!(azure.calls().last().unwrap().kind, CallKind::Detach);
    assert!(azure.holders(&azure.disk).is_empty());
}

#[tokio::test]
async fn a_leftover_entry_breaks_updates_until_it_is_detached() {
    let azure = Azure::with(|quirks| {
        quirks.errors_inside_operation = true;
        quirks.failed_attach_leaves_entry = true;
        quirks.leftover_breaks_updates = true;
    })
    .await;
    let held = azure.held_disk();
    for disk in [&held, &azure.disk] {
        let reply = azure.attach(&[disk]).await;
        assert_eq!(azure.poll(&reply).await["status"], "Failed");
    }
    assert_eq!(azure.provisioning_state().await, "Failed");
    assert_eq!(azure.data_disks(&azure.vm)[0].disk, held);
    assert_eq!(azure.disk_at(&azure.vm, "0"), None);

    azure.detach(&held).await;
    azure.attach(&[&azure.disk]).await;
    assert_eq!(azure.provisioning_state().await, "Succeeded");
    assert_eq!(azure.holders(&azure.disk).len(), 1);
    assert_eq!(azure.holders(&held).len(), 1);
}

#[tokio::test]
async fn a_retried_leftover_never_takes_a_disk_that_is_held() {
    let azure = Azure::start(VmKind::Standalone).await;
    let held = azure.held_disk();
    azure.leave_failed_entry(&azure.vm, &held).unwrap();
    azure.leave_failed_entry(&azure.vm, &azure.disk).unwrap();
    azure.put(Value::Null, "*").await;
    assert_eq!(azure.provisioning_state().await, "Succeeded");
    assert_eq!(azure.holders(&azure.disk).len(), 1);
    assert_eq!(azure.holders(&held).len(), 1);
}

#[tokio::test]
async fn a_failed_operation_may_have_taken_effect_in_part_or_in_full() {
    let azure = Azure::with(|quirks| quirks.bad_disk_spares_batch = true).await;
    let reply = azure.attach(&[&azure.held_disk(), &azure.disk]).await;
    assert_eq!(azure.poll(&reply).await["status"], "Failed");
    for (lands, holders) in [(false, 1), (true, 0)] {
        let (code, message) = ("DataDisksForceDetached", String::new());
        let failure = OperationFailure { code, message, lands };
        azure.fail_next_operation(&azure.vm, failure);
        let reply = azure.detach(&azure.disk).await;
        assert_eq!(azure.poll(&reply).await["error"]["code"], code);
        assert_eq!(azure.holders(&azure.disk).len(), holders);
    }
}

#[tokio::test]
async fn a_busy_disk_leaves_only_by_force() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.attach(&[&azure.disk]).await;
    azure.set_busy(&azure.disk, true);
    let reply = azure.detach(&azure.disk).await;
    assert_eq!(azure.poll(&reply).await["status"], "Failed");
    let forced = json!({ "diskId": azure.disk.handle, "detachOption": "ForceDetach" });
    azure.delta(json!({ "dataDisksToDetach": [forced] })).await;
    assert!(azure.calls().last().unwrap().force);
    assert!(azure.holders(&azure.disk).is_empty());
}

#[tokio::test]
async fn a_location_is_an_empty_202_until_done_and_must_not_be_altered() {
    let azure = Azure::with(|quirks| quirks.omits_async_operation = true).await;
    azure.hold_operations(true);
    let reply = azure.attach(&[&azure.disk]).await;
    let location = reply.header("location").unwrap();
    let waiting = azure.follow(location).await;
    assert_eq!((waiting.status, &*waiting.body), (202, ""));
    azure.hold_operations(false);
    assert_eq!(azure.follow(location).await.status, 200);
    let altered = location.replace("2024-07-01", "2024-03-01");
    assert_eq!(azure.follow(&altered).await.status, 400);
}

#[tokio::test]
async fn a_deleted_vm_can_be_slow_to_free_its_disks() {
    let azure = Azure::start(VmKind::Uniform).await;
    azure.attach(&[&azure.disk]).await;
    azure.mark_for_deletion(&azure.vm);
    let going = azure.detach(&azure.disk).await;
    assert!(going.body.contains("marked for deletion"));
    azure.set_release_lag(Duration::from_secs(3600));
    azure.delete_machine(&azure.vm);
    assert_eq!(azure.detach(&azure.disk).await.refusal(), "404 NotFound");
    let next = azure.add_machine("b", 1);
    assert!(azure.attach_by_hand(&next, &azure.disk, None).is_err());
    azure.set_release_lag(Duration::ZERO);
    assert!(azure.attach_by_hand(&next, &azure.disk, None).is_ok());
}

#[tokio::test]
async fn a_burst_of_updates_on_one_vm_is_throttled() {
    let azure = Azure::start(VmKind::Standalone).await;
    let mut reply = azure.detach(&azure.disk).await;
    let headroom = reply.header("x-ms-ratelimit-remaining-resource").unwrap();
    assert!(headroom.contains("AttachDetachVMDisksResource;11,"));
    for _ in 0..20 {
        reply = azure.detach(&azure.disk).await;
        if reply.status != 200 {
            break;
        }
    }
    assert_eq!(reply.refusal(), "429 TooManyRequests");
    assert!(reply.header("retry-after").is_some() && azure.calls().len() > 12);
    assert_eq!(azure.put(json!([]), "*").await.status, 200);
}
