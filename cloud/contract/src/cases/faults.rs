use std::time::Duration;

use berth_sim::{CallKind, Fault, FaultRule, Power};
use berth_state::{Outcome, Reading};

use super::{machine, while_held};
use crate::{Fixture, eventually};

const THROTTLE: Fault = Fault::Throttle { retry_after: Some(Duration::from_secs(1)) };

pub async fn a_forbidden_call_proves_nothing(f: Fixture) {
    proves_nothing(&f, Fault::Forbidden).await;
}

pub async fn a_server_error_proves_nothing(f: Fixture) {
    proves_nothing(&f, Fault::ServerError).await;
}

pub async fn a_throttled_call_proves_nothing(f: Fixture) {
    proves_nothing(&f, THROTTLE).await;
}

async fn proves_nothing(f: &Fixture, fault: Fault) {
    let node = machine(f, "node");
    let (attached, free) = (f.disk_on(&node), f.cloud.add_disk());
    f.cloud.set_power(&node, Power::Stopped);
    f.cloud.inject(FaultRule::new(fault));

    assert_inconclusive(&f.attach(&node, &free).await);
    assert_inconclusive(&f.detach(&node, &attached).await);
    assert!(matches!(f.verify(&node).await, Reading::Unknown(_)));
    assert!(matches!(f.power(&node).await, Reading::Unknown(_)));
    assert!(matches!(f.locate(&node, &free).await, Reading::Unknown(_)));
}

pub async fn a_failed_change_is_not_reported_as_done(f: Fixture) {
    for (index, fault) in [Fault::Forbidden, Fault::ServerError, THROTTLE].into_iter().enumerate() {
        let node = machine(&f, &format!("node-{index}"));
        let (attached, free) = (f.disk_on(&node), f.cloud.add_disk());
        f.cloud.clear_faults();
        f.cloud.inject(on_changes(fault));

        let outcomes = f.apply(&f.batch(&node, &[free], &[attached])).await;

        for outcome in outcomes.values() {
            assert_inconclusive(outcome);
            // A cloud may fail after it has made the change.
            if fault == Fault::ServerError {
                assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
            }
        }
    }
}

pub async fn failures_that_are_alike_read_alike(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.cloud.inject(FaultRule::new(Fault::Forbidden));
    let first = f.attach(&node, &disk).await;
    assert!(matches!(first, Outcome::Refused(_)), "{first:?}");
    assert_eq!(f.attach(&node, &disk).await, first);
}

pub async fn a_lost_reply_gives_unknown_or_the_truth(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    f.cloud.inject(on_changes(Fault::LoseReply));

    let outcome = f.attach(&node, &disk).await;
    if !matches!(outcome, Outcome::Unknown(_)) {
        assert_eq!(outcome, f.truly_attached(&node, &disk));
    }
    f.cloud.clear_faults();
    assert_eq!(f.attach(&node, &disk).await, f.truly_attached(&node, &disk));

    f.cloud.inject(on_changes(Fault::LoseReply));
    let outcome = f.detach(&node, &disk).await;
    if !matches!(outcome, Outcome::Unknown(_)) {
        assert_eq!(outcome, Outcome::Detached);
        assert_eq!(f.cloud.holders(&disk), []);
    }
}

pub async fn failing_polls_cause_no_second_send(f: Fixture) {
    let (node, disk) = (machine(&f, "node"), f.cloud.add_disk());
    let outage = async {
        f.cloud.take_calls();
        let rule = FaultRule::new(Fault::ServerError);
        f.cloud.inject(rule.on(CallKind::Poll).on(CallKind::Read));
        let failed = || f.cloud.calls().into_iter().filter(|c| c.status >= 500);
        eventually(async || failed().count() >= 3).await;
        f.cloud.clear_faults();
    };

    let outcome = while_held(&f, f.attach(&node, &disk), outage).await;

    assert_eq!(outcome, f.truly_attached(&node, &disk));
    assert!(f.mutations().is_empty());
}

pub async fn nothing_changes_without_the_lease(f: Fixture) {
    let node = machine(&f, "node");
    let (attached, free) = (f.disk_on(&node), f.cloud.add_disk());
    f.host.set_lease(false);

    let outcomes = f.apply(&f.batch(&node, &[free], &[attached])).await;

    for outcome in outcomes.values() {
        assert!(matches!(outcome, Outcome::Refused(_)), "{outcome:?}");
    }
    assert!(f.mutations().is_empty());
    assert!(matches!(f.verify(&node).await, Reading::Found(_)));
}

fn on_changes(fault: Fault) -> FaultRule {
    let rule = FaultRule::new(fault);
    rule.on(CallKind::Attach).on(CallKind::Detach)
}

#[track_caller]
fn assert_inconclusive(outcome: &Outcome) {
    let inconclusive =
        matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_) | Outcome::Throttled { .. });
    assert!(inconclusive, "{outcome:?}");
}
