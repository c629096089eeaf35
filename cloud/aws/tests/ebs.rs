//! The real SDK against the EC2 simulator.

#![expect(clippy::unwrap_used, reason = "test code")]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::{Credentials, SharedCredentialsProvider};
use axum::Router;
use berth_aws::Ebs;
use berth_contract::{Fixture, TestHost, eventually};
use berth_sim::{CallKind, Cloud, Disk, Ec2, Fault, FaultRule, InstanceState, Machine, Visibility};
use berth_state::{Attributes, Device, Location, Outcome, Power, Reading};
use futures::future::{join, join_all};
use tokio::net::TcpListener;

async fn with_key(access_key: &str) -> (Arc<Ec2>, Fixture) {
    let ec2 = Ec2::start().await.unwrap();
    (ec2.clone(), calling(&ec2.endpoint(), ec2, access_key))
}

fn calling(endpoint: &str, ec2: Arc<Ec2>, access_key: &str) -> Fixture {
    let credentials = Credentials::new(access_key, Ec2::SECRET_ACCESS_KEY, None, None, "test");
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(Ec2::REGION))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build();
    let host = TestHost::new();
    let provider = Arc::new(Ebs::new(&config, Some(endpoint), host.clone()));
    Fixture { cloud: ec2, provider, host, calls_per_thousand_machines: 5 }
}

async fn fixture() -> Fixture {
    with_key(Ec2::ACCESS_KEY_ID).await.1
}

async fn one_of_each() -> (Arc<Ec2>, Fixture, Machine, Disk) {
    let (ec2, fixture) = with_key(Ec2::ACCESS_KEY_ID).await;
    let (machine, disk) = (ec2.add_machine("n1", 100), ec2.add_disk());
    (ec2, fixture, machine, disk)
}

fn attached(name: &str) -> Outcome {
    Outcome::Attached(Device::new(name))
}

fn accepted(fixture: &Fixture, kind: CallKind) -> usize {
    fixture.mutations().iter().filter(|call| call.kind == kind && call.status == 200).count()
}

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &str) {
    assert!(
        matches!(outcome, Outcome::Refused(failure) if failure.0.contains(words)),
        "{outcome:?}"
    );
}

#[track_caller]
fn assert_unknown(outcome: &Outcome, words: &str) {
    assert!(
        matches!(outcome, Outcome::Unknown(failure) if failure.0.contains(words)),
        "{outcome:?}"
    );
}

mod contract {
    berth_contract::suite!(super::fixture);
}

#[tokio::test]
async fn a_name_just_freed_is_not_used_next() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.attach_by_hand(&machine, &disk, Some("/dev/xvdaa")).unwrap();
    assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
    assert_eq!(fixture.attach(&machine, &disk).await, attached("/dev/xvdab"));
    assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
    assert_eq!(fixture.attach(&machine, &disk).await, attached("/dev/xvdac"));
}

#[tokio::test]
async fn a_name_that_is_taken_invisibly_is_skipped() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.hide_mapping(&machine, "/dev/xvdaa");
    assert_eq!(fixture.attach(&machine, &disk).await, attached("/dev/xvdab"));
}

#[tokio::test]
async fn an_attach_that_hangs_is_cancelled_and_made_on_another_name() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.hang_device(&machine, "/dev/xvdaa");
    let pass_the_deadline = async {
        eventually(async || accepted(&fixture, CallKind::Attach) == 1).await;
        ec2.backdate_attachment(&machine, &disk, Duration::from_secs(100));
    };
    let (outcome, ()) = join(fixture.attach(&machine, &disk), pass_the_deadline).await;
    assert_eq!(outcome, attached("/dev/xvdab"));
    assert_eq!(outcome, fixture.truly_attached(&machine, &disk));
    assert!(fixture.mutations().iter().all(|call| !call.force));
}

#[tokio::test]
async fn an_old_read_after_a_detach_does_not_stand_in_for_an_attach() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    fixture.attach(&machine, &disk).await;
    ec2.set_read_lag(Duration::from_secs(9));
    for round in 2..5 {
        assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
        assert_eq!(ec2.holders(&disk), []);
        let outcome = fixture.attach(&machine, &disk).await;
        assert_eq!(outcome, fixture.truly_attached(&machine, &disk));
        assert_eq!(accepted(&fixture, CallKind::Attach), round);
    }
}

#[tokio::test]
async fn an_old_read_after_a_detach_by_hand_does_not_stand_in_for_an_attach() {
    for reads_before in 0..2 {
        let (ec2, fixture, machine, disk) = one_of_each().await;
        fixture.attach(&machine, &disk).await;
        ec2.set_read_lag(Duration::from_secs(9));
        ec2.detach_by_hand(&machine, &disk);
        for _ in 0..reads_before {
            fixture.locate(&machine, &disk).await;
        }
        let outcome = fixture.attach(&machine, &disk).await;
        assert_eq!(outcome, fixture.truly_attached(&machine, &disk));
    }
}

#[tokio::test]
async fn a_read_from_before_the_attach_does_not_prove_a_detach() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_read_lag(Duration::from_secs(9));
    fixture.attach(&machine, &disk).await;
    ec2.set_operation_time(Duration::from_secs(1));
    assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
    assert_eq!(ec2.holders(&disk), []);
}

#[tokio::test]
async fn an_old_attachment_takes_one_detach_call() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.backdate_attachment(&machine, &disk, Duration::from_secs(3600));
    assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
    assert_eq!(fixture.mutations().len(), 1);
}

#[tokio::test]
async fn pending_operations_are_polled_in_one_call() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disks: Vec<_> = (0..30).map(|_| ec2.add_disk()).collect();
    ec2.hold_operations(true);
    let release = async {
        eventually(async || {
            ec2.calls().iter().any(|call| call.disks.len() == 30) && ec2.operations_pending() == 30
        })
        .await;
        ec2.take_calls();
        ec2.hold_operations(false);
    };
    let (outcomes, ()) =
        join(join_all(disks.iter().map(|disk| fixture.attach(&machine, disk))), release).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Attached(_))));
    assert!(fixture.reads() <= 4, "{} reads for 30 attaches", fixture.reads());
}

#[tokio::test]
async fn volumes_are_spread_over_the_cards() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    ec2.set_cards(&machine, 2);
    let mut cards = Vec::new();
    for _ in 0..3 {
        let disk = ec2.add_disk();
        fixture.attach(&machine, &disk).await;
        cards.push(ec2.card_of(&machine, &disk).unwrap());
    }
    // The root volume is on card 0.
    assert_eq!(cards, [1, 0, 1]);
}

#[tokio::test]
async fn sd_and_xvd_names_count_as_one() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.attach_by_hand(&machine, &ec2.add_disk(), Some("/dev/sdb")).unwrap();
    let mut batch = fixture.batch(&machine, std::slice::from_ref(&disk), &[]);
    let two_letters = "abd"
        .chars()
        .flat_map(|first| ('a'..='z').map(move |second| format!("/dev/xvd{first}{second}")));
    batch.reserved = two_letters.map(Device::new).collect::<BTreeSet<_>>();
    assert_eq!(fixture.apply_one(&batch).await, attached("/dev/xvdc"));
    assert_eq!(fixture.mutations().len(), 1);
}

#[tokio::test]
async fn an_attach_that_ec2_drops_points_at_the_kms_key() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.deny_kms(&disk);
    assert_unknown(&fixture.attach(&machine, &disk).await, "KMS");
}

#[tokio::test]
async fn an_accepted_attach_that_reads_omit_is_never_called_refused() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_attachments_hidden(&disk, true);
    assert_unknown(&fixture.attach(&machine, &disk).await, "does not show it");
    assert_unknown(&fixture.attach(&machine, &disk).await, "VolumeInUse");
    assert_eq!(ec2.holders(&disk).len(), 1);

    assert_eq!(fixture.detach(&machine, &disk).await, Outcome::Detached);
    assert_eq!(ec2.holders(&disk), []);
}

#[tokio::test]
async fn a_missing_right_on_the_kms_key_is_explained() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_grant_denied(&disk, true);
    let outcome = fixture.attach(&machine, &disk).await;
    assert_refused(&outcome, "CustomerKeyHasBeenRevoked");
    assert_refused(&outcome, "kms:CreateGrant");
}

#[tokio::test]
async fn the_keys_that_no_dry_run_tests_are_named_once_each() {
    const KEY: &str = "arn:aws:kms:us-east-1:111122223333:key/databases";
    let (ec2, fixture, _, plain) = one_of_each().await;
    let disks = [plain, ec2.add_disk(), ec2.add_disk()];
    let ids = disks.each_ref().map(|disk| fixture.disk_id(disk));
    assert_eq!(fixture.provider.caveats(&ids).await, []);

    disks[1..].iter().for_each(|disk| ec2.set_kms_key(disk, KEY));
    let caveats = fixture.provider.caveats(&ids).await;
    assert!(matches!(&caveats[..], [it] if it.finding.matches(KEY).count() == 1), "{caveats:?}");
}

#[tokio::test]
async fn a_nitro_instance_takes_every_device_name() {
    let (ec2, fixture) = with_key(Ec2::ACCESS_KEY_ID).await;
    let machine = ec2.add_machine("n1", 128);
    ec2.set_nitro(&machine);
    let two_letters = ec2.devices().into_iter().filter(|name| name.len() > "/dev/xvdb".len());
    for name in two_letters.filter(|name| !name.starts_with("/dev/xvdc")) {
        ec2.attach_by_hand(&machine, &ec2.add_disk(), Some(&name)).unwrap();
    }
    ec2.attach_by_hand(&machine, &ec2.add_disk(), Some("/dev/sda2")).unwrap();
    // That leaves as many names as EC2 takes calls at once, so none may be tried twice.
    let disks: Vec<_> = (77..127).map(|_| ec2.add_disk()).collect();
    let outcomes = fixture.apply(&fixture.batch(&machine, &disks, &[])).await;
    for disk in &disks {
        let outcome = &outcomes[&fixture.disk_id(disk)];
        assert!(matches!(outcome, Outcome::Attached(_)), "{outcome:?}");
        assert_eq!(*outcome, fixture.truly_attached(&machine, disk));
    }
    assert_eq!(fixture.why_full(&machine, &ec2.add_disk()).await, "no device name is free");
}

#[tokio::test]
async fn a_full_instance_is_reported_with_ec2s_message() {
    let (ec2, fixture, _, disk) = one_of_each().await;
    let message = fixture.why_full(&ec2.add_machine("full", 0), &disk).await;
    assert!(message.contains("AttachmentLimitExceeded: Instance"), "{message}");
}

#[tokio::test]
async fn only_a_block_volume_for_many_writers_is_shared() {
    let expected = ["Block RWX", "Block RWO RWX", "Block ROX RWX", "Block RWO ROX RWX"];
    assert_eq!(fixture().await.shared_volumes(), expected);
}

#[tokio::test]
async fn what_aws_manages_is_found_although_the_account_hides_it() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_machine_visibility(&machine, Visibility::Managed);
    ec2.set_disk_visibility(&disk, Visibility::Managed);
    assert_eq!(fixture.power(&machine).await, Reading::Found(Power::Running));
    assert_eq!(fixture.locate(&machine, &disk).await, Reading::Found(Location::Elsewhere(vec![])));
}

#[tokio::test]
async fn an_instance_id_does_not_name_its_account() {
    let (_, fixture, machine, _) = one_of_each().await;
    assert!(!fixture.provider.dialect().names_account(&fixture.machine_id(&machine)));
}

#[tokio::test]
async fn a_running_instance_that_no_listing_shows_keeps_its_mounted_volume() {
    for volume in [Visibility::Listed, Visibility::Unlisted] {
        let (ec2, fixture, machine, _) = one_of_each().await;
        let disk = fixture.disk_on(&machine);
        ec2.set_machine_visibility(&machine, Visibility::Unlisted);
        ec2.set_disk_visibility(&disk, volume);
        let outcome = fixture.detach_with(&machine, &disk, |it| it.only_if_stopped = true).await;
        assert_ne!(outcome, Outcome::Detached);
        assert_eq!((fixture.mutations().len(), ec2.holders(&disk).len()), (0, 1));
    }
}

#[tokio::test]
async fn a_volume_that_drops_out_of_listings_is_not_taken_for_detached() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.backdate_attachment(&machine, &disk, Duration::from_secs(3600));
    ec2.set_busy(&disk, true);
    let hide = async {
        eventually(async || accepted(&fixture, CallKind::Detach) == 1).await;
        ec2.set_disk_visibility(&disk, Visibility::Unlisted);
    };
    let (outcome, ()) = join(fixture.detach(&machine, &disk), hide).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    assert_eq!(ec2.holders(&disk).len(), 1);
}

#[tokio::test]
async fn a_volume_that_its_instance_lists_is_not_reported_as_gone() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.set_disk_visibility(&disk, Visibility::Unfindable);
    assert_refused(&fixture.detach(&machine, &disk).await, "the instance still lists it");
}

/// A provider that gets this body in reply to everything, from a stand-in on loopback.
async fn always_answered_with(body: String) -> Fixture {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let body = axum::body::Bytes::from(body);
    tokio::spawn(axum::serve(listener, Router::new().fallback(body)).into_future());
    calling(&endpoint, Ec2::start().await.unwrap(), Ec2::ACCESS_KEY_ID)
}

#[tokio::test]
async fn a_page_of_countless_tiny_entries_is_not_parsed() {
    let items = "<item/>".repeat(20_000);
    let fixture = always_answered_with(format!(
        "<DescribeInstancesResponse><reservationSet><item><instancesSet>{items}</instancesSet>\
         </item></reservationSet></DescribeInstancesResponse>"
    ))
    .await;
    let reading = fixture.power(&fixture.cloud.add_machine("n1", 4)).await;
    let is_it = matches!(&reading, Reading::Unknown(it) if it.0.contains("too many entries"));
    assert!(is_it, "{reading:?}");
}

#[tokio::test]
async fn a_reply_about_one_volume_may_not_be_as_large_as_a_page() {
    let fixture = always_answered_with(" ".repeat(5 << 20)).await;
    let machine = fixture.machine_id(&fixture.cloud.add_machine("n1", 4));
    let disk = fixture.disk_id(&fixture.cloud.add_disk());
    let failure = fixture.provider.dry_run(&machine, &disk).await.unwrap().unwrap_err();
    assert!(failure.0.contains("over 4 MiB"), "{failure}");
}

#[tokio::test]
async fn refusals_name_their_cause() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_disk_creating(&disk, true);
    assert_refused(&fixture.attach(&machine, &disk).await, "IncorrectState");
    ec2.set_disk_creating(&disk, false);
    ec2.set_instance_state(&machine, InstanceState::Pending);
    assert_refused(&fixture.attach(&machine, &disk).await, "IncorrectInstanceState");
    ec2.set_instance_state(&machine, InstanceState::Running);
    ec2.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Attach).times(1));
    assert_refused(&fixture.attach(&machine, &disk).await, "UnauthorizedOperation");
    ec2.set_zone_of_disk(&disk, "elsewhere-1z");
    assert_refused(&fixture.attach(&machine, &disk).await, "InvalidVolume.ZoneMismatch");
}

#[tokio::test]
async fn a_wrong_key_is_named_and_proves_nothing() {
    let (ec2, fixture) = with_key("AKIAWRONG").await;
    let machine = ec2.add_machine("n1", 4);
    let disk = fixture.disk_on(&machine);
    assert_refused(&fixture.detach(&machine, &disk).await, "AuthFailure");
}

#[tokio::test]
async fn a_terminating_instance_is_polled_until_it_releases_the_volume() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.set_instance_state(&machine, InstanceState::ShuttingDown);
    let terminate = async {
        eventually(async || fixture.reads() > 6).await;
        ec2.set_instance_state(&machine, InstanceState::Terminated);
    };
    assert_eq!(join(fixture.detach(&machine, &disk), terminate).await.0, Outcome::Detached);
    assert_eq!(fixture.mutations().len(), 1);
}

#[tokio::test]
async fn a_detach_is_not_sent_again_to_an_instance_that_has_started_since() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.set_power(&machine, berth_sim::Power::Stopped);
    ec2.hold_operations(true);
    let start_with_the_disk = async {
        eventually(async || accepted(&fixture, CallKind::Detach) == 1).await;
        ec2.detach_by_hand(&machine, &disk);
        ec2.attach_by_hand(&machine, &disk, None).unwrap();
        ec2.set_power(&machine, berth_sim::Power::Running);
        ec2.hold_operations(false);
    };
    let detach = fixture.detach_with(&machine, &disk, |detach| detach.only_if_stopped = true);
    let (outcome, ()) = join(detach, start_with_the_disk).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    assert_eq!((fixture.mutations().len(), ec2.holders(&disk).len()), (1, 1));
}

#[tokio::test]
async fn a_busy_volume_leaves_when_forced() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    let disk = fixture.disk_on(&machine);
    ec2.set_busy(&disk, true);
    let force = async {
        eventually(async || accepted(&fixture, CallKind::Detach) == 1 && fixture.reads() > 6).await;
        assert_eq!(ec2.holders(&disk).len(), 1);
        fixture.detach_with(&machine, &disk, |detach| detach.force = true).await
    };
    assert_eq!(
        join(fixture.detach(&machine, &disk), force).await,
        (Outcome::Detached, Outcome::Detached)
    );
}

#[tokio::test]
async fn a_stopped_instance_that_can_hibernate_is_doubted() {
    let (ec2, fixture, machine, _) = one_of_each().await;
    ec2.set_instance_state(&machine, InstanceState::HibernatedByGuest);
    assert_eq!(fixture.power(&machine).await, Reading::Found(Power::Hibernated));
}

#[tokio::test]
async fn short_and_empty_pages_are_followed_and_a_failed_one_means_unknown() {
    let (ec2, fixture) = with_key(Ec2::ACCESS_KEY_ID).await;
    let machines: Vec<_> = (0..12).map(|n| ec2.add_machine(&format!("n{n}"), 4)).collect();
    ec2.set_page_size(5);
    assert!(
        fixture
            .verify_all(&machines)
            .await
            .iter()
            .all(|reading| matches!(reading, Reading::Found(_)))
    );
    ec2.inject(FaultRule::new(Fault::Forbidden).after(2));
    assert!(
        fixture
            .verify_all(&machines)
            .await
            .iter()
            .all(|reading| matches!(reading, Reading::Unknown(_)))
    );
}

#[tokio::test]
async fn a_zone_outage_leaves_the_other_zones_readable() {
    let (ec2, fixture) = with_key(Ec2::ACCESS_KEY_ID).await;
    let machines = ["us-east-1a", "us-east-1b", "us-east-1b"]
        .map(|zone| ec2.add_machine_in_zone(zone, 4, zone));
    fixture.power_all(&machines).await;
    ec2.delete_machine(&machines[2]);
    ec2.set_zone_outage("us-east-1a");
    let readings = fixture.power_all(&machines).await;
    assert!(
        matches!(
            readings[..],
            [Reading::Unknown(_), Reading::Found(Power::Running), Reading::NotFound]
        ),
        "{readings:?}"
    );
}

#[tokio::test]
async fn a_volume_may_ask_to_be_initialized_before_it_is_published() {
    let (ec2, fixture, machine, disk) = one_of_each().await;
    ec2.set_initializing(&disk, true);
    let attributes =
        Arc::new(Attributes::from([("blockattachuntilinitialized".into(), "true".into())]));
    let asked = || ec2.calls().iter().filter(|call| call.action == "DescribeVolumeStatus").count();
    let finish = async {
        eventually(async || asked() >= 2).await;
        ec2.set_initializing(&disk, false);
    };
    let (outcome, ()) = join(
        fixture.attach_with(&machine, &disk, |attach| attach.attributes = attributes.clone()),
        finish,
    )
    .await;
    assert_eq!(outcome, fixture.truly_attached(&machine, &disk));
    assert!(asked() >= 3);
}

#[tokio::test]
async fn a_read_that_hangs_delays_no_later_attach() {
    let (ec2, fixture, machine, stuck) = one_of_each().await;
    ec2.inject(FaultRule::new(Fault::Delay(Duration::from_secs(3600))).on(CallKind::Read).times(1));
    let hanging = std::pin::pin!(fixture.attach(&machine, &stuck));
    let later = std::pin::pin!(async {
        eventually(async || fixture.reads() == 1).await;
        fixture.attach(&machine, &ec2.add_disk()).await
    });
    let first = futures::future::select(hanging, later).await;
    assert!(matches!(first, futures::future::Either::Right((Outcome::Attached(_), _))));
}
