//! Verification and power states.

use berth_contract::TestHost;
use berth_provider::Urgency;
use berth_sim::{
    CallKind, Cloud, Fault, FaultRule, Machine, Oddity, Placement, PowerState, Quirks, VmKind,
};
use berth_state::{Power, Reading};

use crate::support::{Azure, KINDS, in_every_azure};

fn machines(azure: &Azure, count: usize) -> Vec<Machine> {
    (0..count).map(|index| azure.arm.add_machine(&format!("node-{index}"), 16)).collect()
}

#[tokio::test]
async fn ten_thousand_disks_in_ten_pools_take_twenty_calls() {
    let azure = Azure::start(VmKind::Uniform, Quirks::all(), TestHost::new()).await;
    let add = |index| {
        let placement = Placement {
            scale_set: format!("pool{}", index % 10),
            ..Placement::new(VmKind::Uniform)
        };
        let node = azure.arm.add_machine_at("", 16, placement);
        for _ in 0..10 {
            azure.disk_on(&node);
        }
        node
    };
    let nodes: Vec<_> = (0..1000).map(add).collect();

    for reading in azure.verify_all(&nodes).await {
        assert!(matches!(reading, Reading::Found(slots) if slots.len() == 10));
    }
    assert_eq!(azure.reads(), 20);
}

#[tokio::test]
async fn one_odd_vm_does_not_spoil_its_page() {
    in_every_azure(async |azure| {
        let nodes = machines(&azure, 3);
        for node in &nodes {
            azure.disk_on(node);
        }
        azure.arm.set_oddity(&nodes[0], Some(Oddity::UnreadableDisks));
        azure.arm.set_oddity(&nodes[1], Some(Oddity::UnknownValues));

        let readings = azure.verify_all(&nodes).await;

        assert!(matches!(readings[0], Reading::Unknown(_)));
        for reading in &readings[1..] {
            assert!(matches!(reading, Reading::Found(slots) if slots.len() == 1));
        }
    })
    .await;
}

#[tokio::test]
async fn a_failed_page_makes_its_pool_unknown_and_no_other() {
    let azure = Azure::plain().await;
    let mut nodes = machines(&azure, 3);
    nodes.push(azure.arm.add_machine_at("", 8, Placement::new(VmKind::Uniform)));
    azure.arm.set_page_size(2);
    azure.arm.set_failing_page(Some(2));

    let readings = azure.verify_all(&nodes).await;

    assert!(readings[..3].iter().all(|reading| matches!(reading, Reading::Unknown(_))));
    assert_eq!(readings[3], Reading::Found(Vec::new()));
}

#[tokio::test]
async fn a_vm_made_again_under_its_name_shows_no_disks() {
    let azure = Azure::plain().await;
    let (node, disk) = (azure.node(8), azure.arm.add_disk());
    azure.attach(&node, &disk).await;
    azure.arm.recreate_machine(&node);
    assert_eq!(azure.verify(&node).await, Reading::Found(Vec::new()));
    assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&node, &disk));
}

#[tokio::test]
async fn an_urgent_check_of_one_vm_is_one_call() {
    let azure = Azure::plain().await;
    let last = azure.machine_id(&machines(&azure, 100)[99]);
    let machines = [last.clone()];
    let readings = azure.provider.verify_volumes_are_attached(&machines, Urgency::Pod(0));
    assert_eq!(readings.await, [(last, Reading::Found(Vec::new()))]);
    assert_eq!(azure.reads(), 1);
}

#[tokio::test]
async fn every_power_state_reads_the_same_alone_and_in_a_crowd() {
    in_every_azure(async |azure| {
        let states = [
            (PowerState::Starting, Power::Changing),
            (PowerState::Running, Power::Running),
            (PowerState::Stopping, Power::Changing),
            (PowerState::Stopped, Power::Stopped),
            (PowerState::Deallocating, Power::Changing),
            (PowerState::Deallocated, Power::Stopped),
            (PowerState::Hibernated, Power::Hibernated),
            (PowerState::Unreported, Power::Changing),
        ];
        let nodes = machines(&azure, 20);
        azure.arm.delete_machine(&nodes[19]);
        for (node, (state, _)) in nodes.iter().zip(states) {
            azure.arm.set_power_state(node, state);
        }

        let crowd = azure.power_all(&nodes).await;

        assert_eq!(crowd[..8], states.map(|(_, power)| Reading::Found(power)));
        assert_eq!(crowd[19], Reading::NotFound);
        assert_eq!(azure.power_all(&nodes[..8]).await, crowd[..8]);
    })
    .await;
}

#[tokio::test]
async fn the_power_of_many_vms_takes_a_call_per_page() {
    for kind in KINDS {
        let azure = Azure::start(kind, Quirks::none(), TestHost::new()).await;
        let readings = azure.power_all(&machines(&azure, 100)).await;
        assert_eq!(readings, vec![Reading::Found(Power::Running); 100]);
        assert_eq!(azure.reads(), 2);
    }
}

#[tokio::test]
async fn power_is_read_one_by_one_where_the_list_is_forbidden() {
    let azure = Azure::plain().await;
    azure.arm.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Read).times(1));
    let readings = azure.power_all(&machines(&azure, 10)).await;
    assert_eq!(readings, vec![Reading::Found(Power::Running); 10]);
}

#[tokio::test]
async fn asking_for_power_too_often_stays_inside_the_quotas() {
    for count in [2, 20] {
        let azure = Azure::start(VmKind::Uniform, Quirks::none(), TestHost::new()).await;
        let nodes = machines(&azure, count);
        for _ in 0..60 {
            assert_eq!(azure.power_all(&nodes).await, vec![Reading::Found(Power::Running); count]);
        }
        let disk = azure.arm.add_disk();
        assert_eq!(azure.attach(&nodes[0], &disk).await, azure.truly_attached(&nodes[0], &disk));
        assert!(!azure.was_throttled());
    }
}

#[tokio::test]
async fn stopped_is_never_answered_from_memory() {
    let azure = Azure::start(VmKind::Uniform, Quirks::none(), TestHost::new()).await;
    let node = azure.node(8);
    azure.arm.set_power_state(&node, PowerState::Deallocated);
    for _ in 0..60 {
        azure.power(&node).await;
    }
    azure.arm.set_power_state(&node, PowerState::Running);
    assert_ne!(azure.power(&node).await, Reading::Found(Power::Stopped));
}
