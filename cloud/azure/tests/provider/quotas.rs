//! Callers that ask more often than Azure allows.

use std::pin::pin;
use std::time::Duration;

use berth_contract::{TestHost, eventually};
use berth_sim::{
    CallKind, Cloud, Disk, Fault, FaultRule, Machine, Power as Switch, Quirks, VmKind,
};
use berth_state::{Location, Power, Reading};
use futures::future::{Either, join_all, select};

use crate::support::{Azure, skip};

const POLL: Duration = Duration::from_secs(2);
const STOPPED: Reading<Power> = Reading::Found(Power::Stopped);

fn stopped_machines(azure: &Azure, count: usize) -> Vec<Machine> {
    let add = |index| {
        let node = azure.arm.add_machine(&format!("node-{index}"), 8);
        azure.arm.set_power(&node, Switch::Stopped);
        node
    };
    (0..count).map(add).collect()
}

/// Over five minutes of polls, with a verification every 30 s: the most in a row that read nothing.
async fn most_polls_without_a_read(azure: &Azure, node: &Machine) -> usize {
    azure.arm.enforce_quotas(false);
    let (mut run, mut longest) = (0, 0);
    for poll in 0..150 {
        if poll % 15 == 0 {
            azure.verify(node).await;
        }
        let reads = azure.reads();
        azure.power(node).await;
        run = if azure.reads() == reads { run + 1 } else { 0 };
        longest = longest.max(run);
        skip(POLL).await;
    }
    longest
}

#[tokio::test]
async fn a_disk_that_another_vm_holds_is_located_without_reading_the_vm() {
    let azure = Azure::plain().await;
    let (node, holder) = (azure.node(8), azure.arm.add_machine("holder", 8));
    let disk = azure.disk_on(&holder);
    let elsewhere = Reading::Found(Location::Elsewhere(vec![azure.machine_id(&holder)]));
    for _ in 0..40 {
        assert_eq!(azure.locate(&node, &disk).await, elsewhere);
    }
    assert_eq!(azure.count("GetVm"), 0);
}

#[tokio::test]
async fn locating_leaves_the_vms_quota_to_power_reads_and_attaches() {
    let azure = Azure::plain().await;
    let node = azure.node(8);
    let disk = azure.disk_on(&node);
    for _ in 0..40 {
        let reading = azure.locate(&node, &disk).await;
        assert!(matches!(reading, Reading::Found(Location::Here(_)) | Reading::Unknown(_)));
    }
    assert!(azure.count("GetVm") < 18);

    azure.arm.set_power(&node, Switch::Stopped);
    assert_eq!(azure.power(&node).await, STOPPED);
}

#[tokio::test]
async fn a_stopped_crowd_is_read_alone_when_its_pages_would_wait() {
    let azure = Azure::start(VmKind::Uniform, Quirks::none(), TestHost::new()).await;
    let nodes = stopped_machines(&azure, 10);
    azure.arm.set_page_size(3);
    for _ in 0..6 {
        assert_eq!(azure.power_all(&nodes).await, vec![STOPPED; 10]);
    }
    assert!(azure.count("ListScaleSetVms") < 15);
    assert!(azure.count("GetVm") > 0);
}

#[tokio::test]
async fn a_crowd_is_read_alone_when_azure_throttles_its_listing() {
    let azure = Azure::start(VmKind::Uniform, Quirks::none(), TestHost::new()).await;
    let nodes = stopped_machines(&azure, 10);
    let throttle = Fault::Throttle { retry_after: None };
    azure.arm.inject(FaultRule::new(throttle).on(CallKind::Read).times(1));
    assert_eq!(azure.power_all(&nodes).await, vec![STOPPED; 10]);
}

#[tokio::test]
async fn a_crowd_too_large_to_read_at_once_takes_turns() {
    let quirks = Quirks { ignores_status_only: true, ..Quirks::none() };
    let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
    azure.arm.enforce_quotas(false);
    let nodes = stopped_machines(&azure, 100);

    let first = azure.power_all(&nodes).await;
    skip(Duration::from_secs(10)).await;
    let second = azure.power_all(&nodes).await;

    assert!(first.iter().any(|reading| *reading != STOPPED));
    assert!(first.iter().zip(&second).all(|(a, b)| *a == STOPPED || *b == STOPPED));
}

#[tokio::test]
async fn listings_fill_the_gaps_between_a_running_vms_own_reads() {
    for (kind, most) in [(VmKind::Standalone, 0), (VmKind::Uniform, 3)] {
        let azure = Azure::start(kind, Quirks::none(), TestHost::new()).await;
        let gap = most_polls_without_a_read(&azure, &azure.node(8)).await;
        assert!(gap <= most, "{kind:?}: {gap}");
    }
}

#[tokio::test]
async fn a_vm_that_is_stopping_is_read_beyond_the_watchers_share() {
    let quirks = Quirks { ignores_status_only: true, ..Quirks::none() };
    let azure = Azure::start(VmKind::Standalone, quirks, TestHost::new()).await;
    let node = azure.node(8);
    azure.arm.set_power(&node, Switch::Stopping);
    assert!(most_polls_without_a_read(&azure, &node).await <= 2);
}

#[tokio::test]
async fn watching_a_stopped_vm_leaves_reads_for_its_detach() {
    let azure = Azure::start(VmKind::Uniform, Quirks::none(), TestHost::new()).await;
    let node = stopped_machines(&azure, 1).remove(0);
    for _ in 0..60 {
        azure.power(&node).await;
    }
    assert!((19..30).contains(&azure.count("GetVm")));
}

#[tokio::test]
async fn disks_that_do_not_exist_hold_up_no_other_vm() {
    let azure = Azure::plain().await;
    let stem = azure.arm.add_disk().handle;
    let stuck = (0..60).map(|vm| {
        let missing = (0..84).map(|disk| Disk { handle: format!("{stem}-{vm}-{disk}") });
        azure.batch(
            &azure.arm.add_machine(&format!("stuck-{vm}"), 8),
            &Vec::from_iter(missing),
            &[],
        )
    });
    let stuck: Vec<_> = stuck.collect();
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    let healthy = async {
        eventually(async || azure.reads() > 130).await;
        azure.attach(&node, &disk).await
    };

    let stuck = pin!(join_all(stuck.iter().map(|batch| azure.apply(batch))));
    let Either::Right((outcome, _)) = select(stuck, pin!(healthy)).await else {
        panic!("the healthy disk came last");
    };

    assert_eq!(outcome, azure.truly_attached(&node, &disk));
    // Counted in reads of the others, so that the speed of this machine does not matter.
    let calls = azure.arm.calls().into_iter();
    assert!(calls.filter(|call| call.status == 404).count() < 1000);
}
