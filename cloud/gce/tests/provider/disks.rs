//! Kinds of disk, modes and device names.

use berth_sim::{AttachMode, Cloud, Disk, Gce, PdSpec};
use berth_state::{Location, Outcome, Reading};

use crate::support::{Google, assert_refused};

fn same_named_disks(google: &Google) -> [Disk; 2] {
    [Gce::PROJECT, "another-project"].map(|project| {
        google.gce.add_disk_with(PdSpec { name: Some("data"), project, ..PdSpec::default() })
    })
}

#[tokio::test]
async fn zonal_and_regional_disks_go_where_the_node_plugin_looks() {
    let google = Google::start().await;
    let node = google.node("node");
    for disk in [google.gce.add_disk(), google.regional_disk()] {
        let device = google.gce.fixed_device(&disk).unwrap();
        assert_eq!(google.attach(&node, &disk).await, Outcome::Attached(device.as_str().into()));
        assert_eq!(google.gce.disk_at(&node, &device), Some(disk.clone()));
        assert_eq!(google.detach(&node, &disk).await, Outcome::Detached);
        assert_eq!(google.gce.holders(&disk), []);
    }
}

#[tokio::test]
async fn readers_share_a_disk_and_keep_a_writer_out() {
    let google = Google::start().await;
    let (readers, disk) = ([google.node("a"), google.node("b")], google.gce.add_disk());
    for node in &readers {
        let outcome =
            google.attach_with(node, &disk, |it| (it.read_only, it.shared) = (true, true));
        assert_eq!(outcome.await, google.truly_attached(node, &disk));
        assert_eq!(google.gce.mode_of(node, &disk), Some(AttachMode::ReadOnly));
    }
    let writer = google.attach_with(&google.node("c"), &disk, |it| it.shared = true).await;
    assert_eq!(
        writer,
        Outcome::HeldElsewhere(readers.iter().map(|it| google.machine_id(it)).collect())
    );
    assert_refused(&google.attach(&readers[0], &disk).await, "already attached read-only");
}

#[tokio::test]
async fn a_same_named_disk_from_another_project_is_neither_taken_for_the_disk_nor_detached() {
    let google = Google::start().await;
    let (node, [ours, theirs]) = (google.node("node"), same_named_disks(&google));
    assert_eq!(google.attach(&node, &theirs).await, Outcome::Attached("data".into()));
    google.gce.take_calls();

    assert_refused(&google.attach(&node, &ours).await, &theirs.handle);
    assert_eq!(google.locate(&node, &ours).await, Reading::Found(Location::Elsewhere(Vec::new())));
    assert_eq!(google.detach(&node, &ours).await, Outcome::Detached);

    assert!(google.mutations().is_empty());
    assert_eq!(google.gce.disk_at(&node, "data"), Some(theirs));
}

#[tokio::test]
async fn a_reserved_device_name_goes_only_to_the_disk_that_had_it() {
    let google = Google::start().await;
    let (node, [disk, _]) = (google.node("node"), same_named_disks(&google));
    let mut batch = google.batch(&node, &[disk], &[]);
    batch.reserved.insert("data".into());
    assert_refused(&google.apply_one(&batch).await, "belongs to another volume");

    batch.attach[0].former_device = Some("data".into());
    assert_eq!(google.apply_one(&batch).await, Outcome::Attached("data".into()));
}

#[tokio::test]
async fn a_disk_under_another_device_name_is_reported_there_and_detached_from_there() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.gce.attach_by_hand(&node, &disk, Some("by-hand")).unwrap();
    assert_eq!(google.attach(&node, &disk).await, Outcome::Attached("by-hand".into()));
    assert_eq!(google.detach(&node, &disk).await, Outcome::Detached);
    assert_eq!(google.gce.holders(&disk), []);
}

#[tokio::test]
async fn a_disk_is_taken_by_force_only_from_a_holder_that_is_named() {
    let google = Google::start().await;
    let (holder, disk) = (google.node("holder"), google.regional_disk());
    let node = google.gce.add_machine_in(Gce::PROJECT, Gce::ZONES[1], "node", 8);
    google.gce.attach_by_hand(&holder, &disk, None).unwrap();
    google.gce.set_zone_outage(Gce::ZONE);
    let attach = async |named: Option<&_>| {
        let take_from = Vec::from_iter(named.map(|it| google.machine_id(it)));
        google.attach_with(&node, &disk, |it| it.take_from.clone_from(&take_from)).await
    };

    let held = Outcome::HeldElsewhere(vec![google.machine_id(&holder)]);
    assert_eq!(attach(None).await, held);
    assert_eq!(attach(Some(&google.node("bystander"))).await, held);
    assert!(google.mutations().is_empty());

    assert_eq!(attach(Some(&holder)).await, google.truly_attached(&node, &disk));
    assert_eq!(google.device(&holder, &disk), None);
}

#[tokio::test]
async fn a_full_instance_is_reported_with_compute_engines_message() {
    let google = Google::start().await;
    let message = google.why_full(&google.gce.add_machine("full", 0), &google.gce.add_disk()).await;
    assert!(message.contains("Exceeded limit 'maximum_persistent_disks'"), "{message}");
}

#[tokio::test]
async fn a_file_system_is_shared_only_among_readers() {
    let expected = [
        "Filesystem ROX",
        "Block ROX",
        "Block RWX",
        "Block RWO RWX",
        "Block ROX RWX",
        "Block RWO ROX RWX",
    ];
    assert_eq!(Google::start().await.shared_volumes(), expected);
}
