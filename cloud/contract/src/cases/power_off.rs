use std::time::Duration;

use berth_provider::PowerOff;
use berth_sim::{Call, Fault, FaultRule, Machine};
use berth_state::recovery::PowerOffOutcome;
use berth_state::{Power, ProviderId, Reading};
use tokio::time::Instant;

use super::machine;
use crate::Fixture;

async fn power_off_within(f: &Fixture, machine: &Machine, span: Duration) -> PowerOffOutcome {
    f.provider.power_off(&PowerOff::new(f.machine_id(machine), Instant::now() + span)).await
}

async fn power_off(f: &Fixture, machine: &Machine) -> PowerOffOutcome {
    power_off_within(f, machine, Duration::from_secs(300)).await
}

fn requests(f: &Fixture) -> Vec<Call> {
    f.cloud.calls().into_iter().filter(Call::is_power_off).collect()
}

pub async fn a_power_off_stops_that_machine_alone_and_leaves_its_disks(f: Fixture) {
    let (hung, other) = (machine(&f, "hung"), machine(&f, "other"));
    let disk = f.disk_on(&hung);
    assert_eq!(power_off(&f, &hung).await, PowerOffOutcome::Accepted);
    let expected = [Power::Stopped, Power::Running].map(Reading::Found);
    assert_eq!(f.power_all(&[hung.clone(), other]).await, expected);
    assert!(f.device(&hung, &disk).is_some());
    assert!(matches!(&requests(&f)[..], [request] if request.force));
}

pub async fn an_accepted_power_off_is_not_yet_a_stopped_machine(f: Fixture) {
    let hung = machine(&f, "hung");
    f.cloud.hold_power_offs(true);
    assert_eq!(power_off(&f, &hung).await, PowerOffOutcome::Accepted);
    assert_eq!(f.power(&hung).await, Reading::Found(Power::Changing));
}

pub async fn no_power_off_is_sent_late_or_without_the_lease(f: Fixture) {
    let hung = machine(&f, "hung");
    let late = power_off_within(&f, &hung, Duration::ZERO).await;
    f.host.set_lease(false);
    for outcome in [late, power_off(&f, &hung).await] {
        assert!(matches!(outcome, PowerOffOutcome::Refused(_)), "{outcome:?}");
    }
    assert!(requests(&f).is_empty());
}

pub async fn a_power_off_is_sent_once_and_only_a_refusal_says_that_nothing_happened(f: Fixture) {
    let hung = machine(&f, "hung");
    for (sent, fault) in (1..).zip([Fault::Forbidden, Fault::ServerError]) {
        let is_refusal = matches!(fault, Fault::Forbidden);
        f.cloud.clear_faults();
        f.cloud.inject(FaultRule::new(fault));
        let outcome = power_off(&f, &hung).await;
        assert_eq!(matches!(outcome, PowerOffOutcome::Refused(_)), is_refusal, "{outcome:?}");
        assert_ne!(outcome, PowerOffOutcome::Accepted);
        assert_eq!(requests(&f).len(), sent);
    }
}

pub async fn local_disks_are_found_and_a_failed_read_does_not_deny_them(f: Fixture) {
    let (plain, with_ssd) = (machine(&f, "plain"), machine(&f, "ssd"));
    f.disk_on(&plain);
    f.cloud.add_local_disk(&with_ssd);
    let read = async |machine| f.provider.has_local_disks(&f.machine_id(machine)).await;
    assert_eq!((read(&plain).await, read(&with_ssd).await), (Ok(false), Ok(true)));

    let mut request =
        PowerOff::new(f.machine_id(&with_ssd), Instant::now() + Duration::from_secs(300));
    request.may_lose_local_data = true;
    assert_eq!(f.provider.power_off(&request).await, PowerOffOutcome::Accepted);
    f.cloud.inject(FaultRule::new(Fault::Forbidden));
    assert!(read(&plain).await.is_err());
}

pub async fn a_provider_id_alone_names_the_machine(f: Fixture) {
    let (node, dialect) = (machine(&f, "node"), f.provider.dialect());
    assert_eq!(dialect.machine_of(&ProviderId::new(&node.provider_id)), Some(f.machine_id(&node)));
    let (_, path) = node.provider_id.split_once("://").expect("a URL");
    assert_eq!(dialect.machine_of(&ProviderId::new(format!("other://{path}"))), None);
}
