//! Quotas that one kind of call can use up.

use std::time::Duration;

use berth_contract::eventually;
use berth_sim::{CallKind, Cloud, Fault, FaultRule, Gce};
use berth_state::{Location, Outcome, Power, Reading};
use futures::future::{join, join_all};

use crate::support::Google;

/// Longer than any test, so that a call which waited for it would never end.
const LONG_PAUSE: Fault = Fault::Throttle { retry_after: Some(Duration::from_secs(1800)) };

#[tokio::test]
async fn attaches_that_arrive_together_share_their_listings_of_operations() {
    let google = Google::start().await;
    google.gce.set_finished_operations(50_000);
    let work: Vec<_> =
        (0..30).map(|n| (google.node(&format!("node-{n}")), google.gce.add_disk())).collect();
    let outcomes = join_all(work.iter().map(|(node, disk)| google.attach(node, disk))).await;
    for ((node, disk), outcome) in work.iter().zip(outcomes) {
        assert_eq!(outcome, google.truly_attached(node, disk));
    }
}

#[tokio::test]
async fn a_listing_that_began_before_the_question_does_not_answer_it() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), google.gce.add_disk());
    google.verify(&node).await;
    google.gce.hold_operations(true);
    google.gce.set_latency(Duration::from_secs(1));
    let after_an_attach_began = async {
        let listed = || google.gce.calls().iter().any(|it| it.action == "zoneOperations.list");
        eventually(async || listed()).await;
        google.gce.set_latency(Duration::ZERO);
        google.attach_as_somebody_else(&node, &disk).await;
        google.locate(&node, &disk).await
    };
    let (_, later) = join(google.locate(&node, &disk), after_an_attach_began).await;
    assert_eq!(later, Reading::Found(Location::Changing));
}

#[tokio::test]
async fn a_throttled_listing_of_operations_or_attach_pauses_no_power_read() {
    for kind in [CallKind::Read, CallKind::Attach] {
        let google = Google::start().await;
        let (node, disk) = (google.node("node"), google.gce.add_disk());
        google.gce.inject(FaultRule::new(LONG_PAUSE).on(kind).times(1));
        assert!(matches!(google.attach(&node, &disk).await, Outcome::Throttled { .. }));
        assert_eq!(google.power(&node).await, Reading::Found(Power::Running));
    }
}

#[tokio::test]
async fn a_throttled_project_holds_up_no_power_read_in_another() {
    let google = Google::start().await;
    let nodes = [google.gce.add_machine_in("other", Gce::ZONE, "far", 8), google.node("near")];
    google.gce.inject(FaultRule::new(LONG_PAUSE).times(1));
    google.power(&nodes[0]).await;
    let readings = google.power_all(&nodes).await;
    assert!(matches!(readings[..], [Reading::Unknown(_), Reading::Found(_)]), "{readings:?}");
}

#[tokio::test]
async fn a_zone_whose_listing_is_slow_still_gives_its_power_states() {
    let google = Google::start().await;
    let nodes = ["a", "b", "c"].map(|name| google.node(name));
    google.gce.inject(FaultRule::new(Fault::Delay(Duration::from_secs(1800))).times(1));
    assert_eq!(google.power_all(&nodes).await, vec![Reading::Found(Power::Running); 3]);
}
