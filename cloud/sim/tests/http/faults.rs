//! What every cloud shares, shown on EC2.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use berth_sim::{CallKind, Cloud, Disk, Ec2, Fault, FaultRule, Machine, Power};

use crate::support::{Reply, attach, call, client, detach, ec2_request, eventually, pair};

fn attach_request(ec2: &Ec2, machine: &Machine, disk: &Disk) -> reqwest::RequestBuilder {
    let parameters = [pair(machine, disk), vec![("Device", "/dev/sdf")]].concat();
    ec2_request(ec2, Ec2::ACCESS_KEY_ID, "AttachVolume", &parameters)
}

#[tokio::test]
async fn a_rule_fires_on_its_kind_after_and_as_often_as_told() {
    let ec2 = Ec2::start().await.unwrap();
    ec2.inject(FaultRule::new(Fault::Forbidden).on(CallKind::Attach));
    ec2.inject(FaultRule::new(Fault::ServerError).after(1).times(2));
    for _ in 0..4 {
        call(&ec2, "DescribeVolumes", &[]).await;
    }
    let statuses: Vec<_> = ec2.take_calls().iter().map(|call| call.status).collect();
    assert_eq!(statuses, [200, 500, 500, 200]);
    assert!(ec2.calls().is_empty());
}

#[tokio::test]
async fn a_refused_call_has_no_effect() {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 1), ec2.add_disk());
    let retry_after = Some(Duration::from_millis(1500));
    ec2.inject(FaultRule::new(Fault::Throttle { retry_after }));
    let reply = attach(&ec2, &machine, &disk, "/dev/sdf").await;
    assert_eq!(reply.code(), "RequestLimitExceeded");
    assert_eq!(reply.header("retry-after"), Some("2"));
    assert!(ec2.holders(&disk).is_empty());

    ec2.clear_faults();
    assert_eq!(attach(&ec2, &machine, &disk, "/dev/sdf").await.code(), "ok");
}

#[tokio::test]
async fn a_lost_reply_still_takes_effect() {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 1), ec2.add_disk());
    ec2.inject(FaultRule::new(Fault::LoseReply));
    assert!(attach_request(&ec2, &machine, &disk).send().await.is_err());
    assert_eq!(ec2.disk_at(&machine, "/dev/sdf"), Some(disk));
}

#[tokio::test]
async fn a_delayed_request_takes_effect_after_its_client_has_gone() {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 1), ec2.add_disk());
    ec2.hold_operations(true);
    ec2.inject(FaultRule::new(Fault::Delay(Duration::from_millis(300))));
    let client = tokio::spawn(attach_request(&ec2, &machine, &disk).send());
    eventually(async || ec2.operations_pending() > 0).await;
    client.abort();
    ec2.hold_operations(false);
    eventually(async || ec2.holders(&disk).len() == 1).await;
}

#[tokio::test]
async fn an_observer_hears_of_accepted_changes_and_may_look_at_the_cloud() {
    let ec2 = Ec2::start().await.unwrap();
    let (machine, disk) = (ec2.add_machine("a", 1), ec2.add_disk());
    let (sender, heard) = mpsc::channel();
    let cloud = Arc::downgrade(&ec2);
    ec2.on_change(Box::new(move |change| {
        let holders = cloud.upgrade().unwrap().holders(&change.disk).len();
        sender.send((change.kind, change.power, holders)).unwrap();
    }));
    attach(&ec2, &machine, &disk, "/dev/sdf").await;
    attach(&ec2, &machine, &disk, "/dev/sdg").await;
    ec2.set_power(&machine, Power::Stopped);
    detach(&ec2, &machine, &disk).await;
    let expected = [(CallKind::Attach, Power::Running, 1), (CallKind::Detach, Power::Stopped, 0)];
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_dropped_cloud_stops_answering() {
    let ec2 = Ec2::start().await.unwrap();
    let (client, endpoint) = (client(), ec2.endpoint());
    Reply::to(client.get(&endpoint)).await.unwrap();
    drop(ec2);
    eventually(async || client.get(&endpoint).send().await.is_err()).await;
}
