//! The provider against the simulated driver.

#![expect(clippy::unwrap_used, reason = "test code")]

use std::sync::Arc;
use std::time::Duration;

use berth_contract::{Fixture, TestHost, eventually};
use berth_csi::Settings;
use berth_sim::{CallKind, Cloud, CsiCapability, CsiDriver, CsiMode, Listed, PublishRequest};
use berth_state::{Attach, Location, Outcome, PublishOptions, Reading, VolumeAccess};
use futures::future::{join, join_all};

berth_contract::suite!(without_machines fixture);

async fn fixture() -> Fixture {
    usual().await.0
}

async fn usual() -> (Fixture, Arc<CsiDriver>) {
    connect(CsiDriver::start().unwrap(), |_| {}).await
}

async fn connect(
    driver: CsiDriver,
    change: impl FnOnce(&mut Settings),
) -> (Fixture, Arc<CsiDriver>) {
    let (driver, host) = (Arc::new(driver), TestHost::new());
    let mut settings = Settings::new(&driver.endpoint());
    change(&mut settings);
    let provider = berth_csi::connect(settings, host.clone()).await.unwrap();
    (Fixture { cloud: driver.clone(), provider, host, calls_per_thousand_machines: 1 }, driver)
}

/// The request for such a volume, or `None` if none is sent.
async fn request_for(
    capabilities: &[CsiCapability],
    adjust: impl FnMut(&mut Attach),
) -> Option<PublishRequest> {
    let all = [&[CsiCapability::PublishUnpublishVolume], capabilities].concat();
    let driver = CsiDriver::start_with(Some(&all)).unwrap();
    let (f, driver) = connect(driver, |it| it.default_fs_type = "ext4".into()).await;
    f.attach_with(&driver.add_machine("node", 8), &driver.add_disk(), adjust).await;
    driver.publishes().pop()
}

fn with_access(modes: &str) -> impl FnMut(&mut Attach) {
    let mut access = VolumeAccess::default();
    [
        access.single_pod,
        access.read_write_once,
        access.read_only_many,
        access.read_write_many,
        access.block,
    ] = ["RWOP", "RWO", "ROX", "RWX", "Block"].map(|mode| modes.contains(mode));
    move |attach| Arc::make_mut(&mut attach.attributes).set_access(access)
}

#[tokio::test]
async fn access_modes_are_the_stock_attachers() {
    use CsiMode::*;
    for (modes, usual, with_capability) in [
        ("RWO", Some(SingleNodeWriter), Some(SingleNodeMultiWriter)),
        ("RWOP", Some(SingleNodeWriter), Some(SingleNodeSingleWriter)),
        ("ROX", Some(MultiNodeReaderOnly), Some(MultiNodeReaderOnly)),
        ("RWO ROX RWX", Some(MultiNodeMultiWriter), Some(MultiNodeMultiWriter)),
        ("RWO ROX", None, None),
        ("RWOP RWX", None, None),
        ("", None, None),
    ] {
        let mode = async |can| request_for(can, with_access(modes)).await.map(|it| it.mode());
        assert_eq!(mode(&[]).await, usual, "{modes}");
        assert_eq!(mode(&[CsiCapability::SingleNodeMultiWriter]).await, with_capability, "{modes}");
    }
}

#[tokio::test]
async fn a_block_volume_has_no_file_system_and_another_gets_the_default() {
    let block = request_for(&[], with_access("RWO Block")).await.unwrap();
    assert!(block.is_block() && block.mount().is_none());
    assert_eq!(request_for(&[], |_| {}).await.unwrap().mount(), Some(("ext4", &[][..])));
}

#[tokio::test]
async fn read_only_is_sent_only_to_a_driver_that_takes_it() {
    let sent = async |can| request_for(can, |it| it.read_only = true).await.unwrap().readonly;
    assert!(sent(&[CsiCapability::PublishReadonly]).await && !sent(&[]).await);
}

#[tokio::test]
async fn a_volume_whose_persistent_volume_is_unknown_is_not_published() {
    assert_eq!(request_for(&[], |it| it.attributes = Arc::default()).await, None);
}

#[tokio::test]
async fn each_code_has_its_outcome() {
    let (f, driver) = usual().await;
    let (node, disk) = (driver.add_machine("node", 8), driver.add_disk());
    let kind = |outcome: Outcome| format!("{outcome:?}").split('(').next().unwrap().to_owned();
    for code in 1..=16 {
        let expected = match code {
            5 => ["Refused", "VolumeGone"],
            8 => ["NodeFull", "Unknown"],
            3 | 6 | 7 | 9 | 11 | 12 | 16 => ["Refused"; 2],
            _ => ["Unknown"; 2],
        };
        driver.fail_next(CallKind::Attach, code);
        driver.fail_next(CallKind::Detach, code);
        let outcomes = [f.attach(&node, &disk).await, f.detach(&node, &disk).await];
        assert_eq!(outcomes.map(kind), expected, "code {code}");
    }
}

#[tokio::test]
async fn a_full_node_comes_with_the_drivers_message() {
    let (f, driver) = usual().await;
    let message = f.why_full(&driver.add_machine("node", 0), &driver.add_disk()).await;
    assert!(message.contains("takes 0 volumes at most"), "{message}");
}

#[tokio::test]
async fn a_mount_flag_with_a_value_is_not_repeated_from_the_drivers_message() {
    let (f, driver) = usual().await;
    let (node, mut options) = (driver.add_machine("node", 8), PublishOptions::default());
    options.mount_flags = ["password=s3cret".into()].into();
    let quoting = berth_sim::Disk { handle: "password=s3cret".into() };
    let adjust = |it: &mut Attach| Arc::make_mut(&mut it.attributes).set_options(options.clone());
    let Outcome::Refused(failure) = f.attach_with(&node, &quoting, adjust).await else { panic!() };
    assert!(failure.0.ends_with("there is no volume [hidden]"), "{failure}");
}

#[tokio::test]
async fn a_timeout_and_a_broken_socket_are_unknown() {
    let driver = CsiDriver::start().unwrap();
    let (f, driver) = connect(driver, |it| it.timeout = Duration::from_secs(2)).await;
    let node = driver.add_machine("node", 8);
    driver.hold_operations(true);
    assert!(matches!(f.attach(&node, &driver.add_disk()).await, Outcome::Unknown(_)));

    let stop = async {
        eventually(async || driver.operations_pending() == 2).await;
        driver.stop().unwrap();
    };
    let (outcome, ()) = join(f.attach(&node, &driver.add_disk()), stop).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
}

#[tokio::test]
async fn nothing_is_sent_to_another_driver_that_has_taken_the_socket() {
    let (f, driver) = usual().await;
    let (node, disk) = (driver.add_machine("node", 8), driver.add_disk());
    driver.stop().unwrap();
    driver.rename("other.example.com");
    driver.listen().unwrap();
    eventually(async || format!("{:?}", f.verify(&node).await).contains("another name")).await;
    assert!(matches!(f.detach(&node, &disk).await, Outcome::Refused(_)));
    assert!(f.mutations().is_empty());
}

#[tokio::test]
async fn a_driver_that_never_starts_is_named_with_the_cause() {
    let driver = CsiDriver::start().unwrap();
    driver.stop().unwrap();
    let mut settings = Settings::new(&driver.endpoint());
    settings.start_timeout = Duration::from_millis(300);
    let error = berth_csi::connect(settings, TestHost::new()).await.err().unwrap().to_string();
    assert!(error.contains("csi.sock: No such file"), "{error}");
}

#[tokio::test]
async fn an_empty_node_id_is_never_taken_or_sent() {
    let (f, driver) = usual().await;
    let (node, dialect) = (driver.add_machine("node", 8), f.provider.dialect());
    assert!(dialect.machine(&" ".into(), None).is_err() && dialect.stored_machine("csi:").is_err());
    let mut batch = f.batch(&node, &[], &[f.disk_on(&node)]);
    batch.machine = "csi:".into();
    assert!(matches!(f.apply_one(&batch).await, Outcome::Refused(_)));
    assert!(driver.unpublishes().is_empty());
}

#[tokio::test]
async fn a_shared_volume_has_one_call_in_flight() {
    let (f, driver) = usual().await;
    let (nodes, disk) =
        (["a", "b", "c"].map(|it| driver.add_machine(it, 8)), driver.add_shared_disk());
    driver.set_operation_time(Duration::from_millis(20));
    let outcomes = join_all(nodes.iter().map(|node| f.attach(node, &disk))).await;
    assert!(outcomes.iter().all(|it| matches!(it, Outcome::Attached(_))), "{outcomes:?}");
}

#[tokio::test]
async fn only_an_entry_with_a_status_says_where_a_volume_is() {
    let (f, driver) = usual().await;
    let node = driver.add_machine("node", 8);
    let disk = f.disk_on(&node);
    for listed in [Listed::NotAtAll, Listed::WithoutStatus] {
        driver.list_as(&disk, listed);
        f.verify(&node).await;
        driver.take_calls();
        assert!(matches!(f.locate(&node, &disk).await, Reading::Unknown(_)));
        assert!(driver.calls().is_empty());
    }
    driver.list_as(&disk, Listed::OnNoNode);
    f.verify(&node).await;
    assert_eq!(f.locate(&node, &disk).await, Reading::Found(Location::Elsewhere(Vec::new())));
}

#[tokio::test]
async fn a_list_is_read_in_pages_and_begun_again_when_its_token_expires() {
    let (f, driver) = connect(CsiDriver::start().unwrap(), |it| it.max_entries = 2).await;
    let node = driver.add_machine("node", 8);
    (0..5).for_each(|_| drop(f.disk_on(&node)));
    driver.fail_next(CallKind::Read, 10);
    assert_eq!(f.verify(&node).await.map(|slots| slots.len()), Reading::Found(5));
    assert_eq!(f.reads(), 1 + 3);
}

#[tokio::test]
async fn many_reads_at_once_share_their_lists() {
    let (f, driver) = usual().await;
    let node = driver.add_machine("node", 50);
    let disks: Vec<_> = (0..50).map(|_| f.disk_on(&node)).collect();
    let readings = join_all(disks.iter().map(|disk| f.locate(&node, disk))).await;
    assert!(readings.iter().all(|it| matches!(it, Reading::Found(Location::Here(_)))));
    assert!(f.reads() <= 3, "{} lists", f.reads());
}
