use std::{sync::Arc, time::Duration};

use berth_sim::{Cloud, Disk, Ec2, InstanceState, Machine, Power};

use crate::support::{Reply, attach, call, detach, ec2_request, eventually, pair};

async fn start() -> (Arc<Ec2>, Machine, Disk) {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 2), ec2.add_disk());
    (ec2, machine, disk)
}

/// The volume's state, then that of each attachment.
async fn states(ec2: &Ec2, disk: &Disk) -> String {
    let reply = call(ec2, "DescribeVolumes", &[("VolumeId.1", &disk.handle)]).await;
    reply.all("status").join(" ")
}

async fn describe(ec2: &Ec2, machine: &Machine) -> Reply {
    let parameters = [("InstanceId.1", &*machine.node_id)];
    call(ec2, "DescribeInstances", &parameters).await
}

#[tokio::test]
async fn the_guest_sees_a_disk_from_the_end_of_its_attach_to_the_end_of_its_detach() {
    let (ec2, machine, disk) = start().await;
    ec2.hold_operations(true);
    let reply = attach(&ec2, &machine, &disk, "/dev/sdf").await;
    assert_eq!(reply.all("status"), ["attaching"]);
    assert_eq!((ec2.holders(&disk).len(), ec2.operations_pending()), (0, 1));
    ec2.hold_operations(false);
    assert_eq!(states(&ec2, &disk).await, "in-use attached");

    ec2.hold_operations(true);
    detach(&ec2, &machine, &disk).await;
    assert_eq!(states(&ec2, &disk).await, "in-use detaching");
    assert_eq!(ec2.holders(&disk), [(machine, "/dev/sdf".into())]);
    ec2.hold_operations(false);
    assert_eq!(states(&ec2, &disk).await, "available");
    assert_eq!(ec2.operations_pending(), 0);
}

#[tokio::test]
async fn only_a_multi_attach_volume_takes_a_second_holder() {
    let (ec2, machine, disk) = start().await;
    let (other, shared) = (ec2.add_machine("b", 2), ec2.add_shared_disk());
    ec2.attach_by_hand(&machine, &disk, None).unwrap();
    ec2.attach_by_hand(&machine, &shared, None).unwrap();
    let refused = attach(&ec2, &other, &disk, "/dev/sdf").await;
    assert_eq!(refused.code(), "VolumeInUse");
    attach(&ec2, &other, &shared, "/dev/sdf").await;
    assert_eq!(ec2.holders(&shared).len(), 2);
}

#[tokio::test]
async fn names_slots_zones_and_states_limit_an_attach() {
    let (ec2, machine, disk) = start().await;
    let refusal = async |device| attach(&ec2, &machine, &disk, device).await;
    let by_hand = |device| ec2.attach_by_hand(&machine, &ec2.add_disk(), device);
    by_hand(Some("/dev/xvdf")).unwrap();
    ec2.hide_mapping(&machine, "/dev/sdg");
    for taken in ["/dev/sdf", "/dev/xvdg", "/dev/sda1"] {
        assert!(refusal(taken).await.body.contains("already in use"));
    }
    assert_eq!(refusal("/dev/nvme1").await.code(), "InvalidParameterValue");
    by_hand(None).unwrap();
    assert_eq!(refusal("/dev/sdh").await.code(), "AttachmentLimitExceeded");
    ec2.set_disk_creating(&disk, true);
    assert_eq!(refusal("/dev/sdh").await.code(), "IncorrectState");
    ec2.set_zone_of_disk(&disk, "us-east-1b");
    assert_eq!(refusal("/dev/sdh").await.code(), "InvalidVolume.ZoneMismatch");
    ec2.set_instance_state(&machine, InstanceState::Pending);
    assert_eq!(refusal("/dev/sdh").await.code(), "IncorrectInstanceState");
    ec2.delete_disk(&disk);
    assert_eq!(refusal("/dev/sdh").await.code(), "InvalidVolume.NotFound");
    ec2.delete_machine(&machine);
    assert_eq!(refusal("/dev/sdh").await.code(), "InvalidInstanceID.NotFound");
}

#[tokio::test]
async fn a_card_index_must_fit_the_instance_type() {
    let (ec2, machine, disk) = start().await;
    let place = vec![("Device", "/dev/sdf"), ("EbsCardIndex", "1")];
    let parameters = [pair(&machine, &disk), place].concat();
    assert_eq!(call(&ec2, "AttachVolume", &parameters).await.status, 400);
    ec2.set_cards(&machine, 2);
    call(&ec2, "AttachVolume", &parameters).await;
    assert_eq!(ec2.card_of(&machine, &disk), Some(1));

    let instance = describe(&ec2, &machine).await;
    let named = [("InstanceType.1", instance.all("instanceType")[0])];
    let types = call(&ec2, "DescribeInstanceTypes", &named).await;
    assert_eq!(types.all("maximumEbsCards"), ["2"]);
}

#[tokio::test]
async fn a_detach_from_the_wrong_instance_is_refused() {
    let (ec2, machine, disk) = start().await;
    let reply = detach(&ec2, &machine, &disk).await;
    assert!(reply.body.contains("is in the 'available' state"));
    let other = ec2.add_machine("b", 1);
    ec2.attach_by_hand(&other, &disk, None).unwrap();
    let reply = detach(&ec2, &machine, &disk).await;
    assert_eq!(reply.code(), "InvalidAttachment.NotFound");
}

#[tokio::test]
async fn the_root_volume_leaves_only_a_stopped_instance() {
    let (ec2, machine, _) = start().await;
    let root = ec2.boot_disk(&machine);
    assert_eq!(detach(&ec2, &machine, &root).await.code(), "IncorrectState");
    ec2.set_power(&machine, Power::Stopped);
    detach(&ec2, &machine, &root).await;
    assert!(ec2.holders(&root).is_empty());
}

#[tokio::test]
async fn an_instance_holds_its_disks_until_it_has_terminated() {
    let (ec2, machine, disk) = start().await;
    ec2.attach_by_hand(&machine, &disk, None).unwrap();
    ec2.set_instance_state(&machine, InstanceState::ShuttingDown);
    detach(&ec2, &machine, &disk).await;
    assert_eq!(states(&ec2, &disk).await, "in-use attached");
    ec2.set_instance_state(&machine, InstanceState::Terminated);
    assert_eq!(states(&ec2, &disk).await, "available");
    assert_eq!(describe(&ec2, &machine).await.all("name"), ["terminated"]);
}

#[tokio::test]
async fn a_hung_attach_stays_until_detached_and_a_denied_key_undoes_one() {
    let (ec2, machine, disk) = start().await;
    ec2.hang_device(&machine, "/dev/sdf");
    attach(&ec2, &machine, &disk, "/dev/sdf").await;
    assert_eq!(states(&ec2, &disk).await, "in-use attaching");
    detach(&ec2, &machine, &disk).await;
    ec2.deny_kms(&disk);
    assert_eq!(attach(&ec2, &machine, &disk, "/dev/sdg").await.code(), "ok");
    assert_eq!(states(&ec2, &disk).await, "available");
}

#[tokio::test]
async fn a_busy_volume_leaves_only_by_force() {
    let (ec2, machine, disk) = start().await;
    ec2.attach_by_hand(&machine, &disk, None).unwrap();
    ec2.set_busy(&disk, true);
    detach(&ec2, &machine, &disk).await;
    assert_eq!(states(&ec2, &disk).await, "in-use busy");
    let forced = [pair(&machine, &disk), vec![("Force", "true")]].concat();
    call(&ec2, "DetachVolume", &forced).await;
    assert!(ec2.calls().last().unwrap().force);
    assert_eq!(states(&ec2, &disk).await, "available");
}

#[tokio::test]
async fn lagging_reads_go_back_in_time_while_the_truth_does_not() {
    let (ec2, machine, disk) = start().await;
    ec2.attach_by_hand(&machine, &disk, None).unwrap();
    ec2.set_read_lag(Duration::from_secs(3600));
    detach(&ec2, &machine, &disk).await;
    for expected in ["available", "in-use attached", "available"] {
        assert_eq!(states(&ec2, &disk).await, expected);
        assert!(ec2.holders(&disk).is_empty());
    }
}

#[tokio::test]
async fn an_unknown_id_spoils_a_list_but_not_a_filter() {
    let (ec2, _, disk) = start().await;
    let ids = [("VolumeId.1", &*disk.handle), ("VolumeId.2", "vol-00000000")];
    let reply = call(&ec2, "DescribeVolumes", &ids).await;
    assert_eq!(reply.code(), "InvalidVolume.NotFound");
    assert!(reply.body.contains("vol-00000000"));
    let filter = [
        ("Filter.1.Name", "volume-id"),
        ("Filter.1.Value.1", &disk.handle),
        ("Filter.1.Value.2", "vol-00000000"),
    ];
    let reply = call(&ec2, "DescribeVolumes", &filter).await;
    assert_eq!(reply.all("volumeId"), [&disk.handle]);
}

#[tokio::test]
async fn a_describe_outside_the_limits_is_refused() {
    let (ec2, machine, _) = start().await;
    let values: Vec<_> = (1..=201).map(|n| format!("Filter.1.Value.{n}")).collect();
    let mut wide = vec![("Filter.1.Name", "instance-id")];
    wide.extend(values.iter().map(|value| (&**value, &**value)));
    let both = vec![("InstanceId.1", &*machine.node_id), ("MaxResults", "5")];
    for (parameters, code) in [
        (wide, "FilterLimitExceeded"),
        (both, "InvalidParameterCombination"),
        (vec![("MaxResults", "4")], "InvalidParameterValue"),
        (vec![("InstanceId.1", "i-x")], "InvalidInstanceID.Malformed"),
        (vec![("DryRun", "true")], "DryRunOperation"),
    ] {
        let reply = call(&ec2, "DescribeInstances", &parameters).await;
        assert_eq!(reply.code(), code);
    }
}

#[tokio::test]
async fn short_and_empty_pages_add_up_to_everything() {
    let ec2 = Ec2::start().await.unwrap();
    for _ in 0..3 {
        ec2.add_machine("a", 1);
    }
    ec2.set_page_size(2);
    let mut page = call(&ec2, "DescribeInstances", &[]).await;
    let mut sizes = vec![page.all("instanceId").len()];
    while let [token] = page.all("nextToken")[..] {
        page = call(&ec2, "DescribeInstances", &[("NextToken", token)]).await;
        sizes.push(page.all("instanceId").len());
    }
    assert_eq!(sizes, [2, 0, 1]);
}

#[tokio::test]
async fn a_zone_outage_spares_only_lists_of_instances_elsewhere() {
    let (ec2, machine, _) = start().await;
    let stricken = ec2.add_machine_in_zone("b", 1, "us-east-1b");
    ec2.set_zone_outage("us-east-1b");
    assert_eq!(describe(&ec2, &machine).await.status, 200);
    assert_eq!(describe(&ec2, &stricken).await.status, 503);
    assert_eq!(call(&ec2, "DescribeInstances", &[]).await.status, 503);
}

#[tokio::test]
async fn a_burst_empties_its_own_bucket_only() {
    let (ec2, machine, disk) = start().await;
    eventually(async || detach(&ec2, &machine, &disk).await.code() == "RequestLimitExceeded").await;
    assert!(ec2.calls().len() > 50);
    assert_eq!(states(&ec2, &disk).await, "available");
    ec2.enforce_quotas(false);
    assert_eq!(detach(&ec2, &machine, &disk).await.code(), "IncorrectState");
}

#[tokio::test]
async fn a_wrong_access_key_is_refused() {
    let ec2 = Ec2::start().await.unwrap();
    let request = ec2_request(&ec2, "WRONG", "DescribeVolumes", &[]);
    let reply = Reply::to(request).await.unwrap();
    assert_eq!((reply.status, reply.code()), (401, "AuthFailure"));
}
