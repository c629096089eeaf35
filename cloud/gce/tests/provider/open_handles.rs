//! Handles that leave the project or the zone to the node: those of in-tree volumes, and those with
//! a project's number.

use berth_sim::{Cloud, Disk, Gce, Machine, PdSpec, Permission, Replication};
use berth_state::Outcome;

use crate::support::{Google, assert_refused};

const NO_ZONE: &str = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data";

fn data_in(google: &Google, zone: &'static str) -> Disk {
    let replication = Replication::Zonal(zone);
    google.gce.add_disk_with(PdSpec { name: Some("data"), replication, ..PdSpec::default() })
}

async fn attach_as(google: &Google, node: &Machine, disk: &Disk, handle: &str) -> Outcome {
    google.attach_with(node, disk, |it| it.named_disk = handle.into()).await
}

#[tokio::test]
async fn a_name_without_a_zone_is_refused_if_two_zones_have_it() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), data_in(&google, Gce::ZONE));
    let same_named = data_in(&google, Gce::ZONES[2]);
    assert_refused(&attach_as(&google, &node, &disk, NO_ZONE).await, &same_named.handle);

    // Nor is it adopted, or reported as held, which could start its recovery.
    google.gce.attach_by_hand(&node, &disk, None).unwrap();
    for node in [node, google.node("other")] {
        assert_refused(&attach_as(&google, &node, &disk, NO_ZONE).await, &same_named.handle);
    }
    assert!(google.mutations().is_empty());
}

#[tokio::test]
async fn a_name_without_a_zone_waits_until_every_zone_can_be_read() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), data_in(&google, Gce::ZONE));
    google.gce.deny(Permission::RegionsGet);
    assert_refused(&attach_as(&google, &node, &disk, NO_ZONE).await, "compute.regions.get");
    google.gce.allow_all();
    google.gce.set_zone_outage(Gce::ZONES[1]);
    assert_refused(&attach_as(&google, &node, &disk, NO_ZONE).await, "cannot be ruled out");
    assert!(google.mutations().is_empty());

    google.gce.end_zone_outage(Gce::ZONES[1]);
    let outcome = attach_as(&google, &node, &disk, NO_ZONE).await;
    assert_eq!(outcome, google.truly_attached(&node, &disk));
}

#[tokio::test]
async fn a_handle_that_names_its_zone_needs_no_other() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), data_in(&google, Gce::ZONE));
    data_in(&google, Gce::ZONES[2]);
    google.gce.deny(Permission::RegionsGet);
    let handle = format!("projects/UNSPECIFIED/zones/{}/disks/data", Gce::ZONE);
    let outcome = attach_as(&google, &node, &disk, &handle).await;
    assert_eq!(outcome, google.truly_attached(&node, &disk));
}

/// Attaches as the reconciler would: the dialect parses the handle and completes it for the node.
async fn attach_by_number(google: &Google, node: &Machine) -> Outcome {
    let handle = format!("projects/{}/zones/{}/disks/data", Gce::PROJECT_NUMBER, Gce::ZONE);
    let dialect = google.provider.dialect();
    let named = dialect.disk(&handle.as_str().into()).unwrap();
    let disk = Disk { handle: dialect.disk_on(&named, &google.machine_id(node)).to_string() };
    attach_as(google, node, &disk, named.as_str()).await
}

#[tokio::test]
async fn a_projects_number_stands_for_its_id() {
    let google = Google::start().await;
    let node = google.node("node");
    assert_eq!(attach_by_number(&google, &node).await, Outcome::VolumeGone);
    let disk = data_in(&google, Gce::ZONE);
    assert_eq!(attach_by_number(&google, &node).await, google.truly_attached(&node, &disk));
}

#[tokio::test]
async fn another_projects_number_never_gives_the_nodes_own_disk_of_that_name() {
    let google = Google::start().await;
    let node = google.gce.add_machine_in("other", Gce::ZONE, "node", 8);
    data_in(&google, Gce::ZONE);
    google.gce.add_disk_with(PdSpec { name: Some("data"), project: "other", ..PdSpec::default() });
    assert_refused(&attach_by_number(&google, &node).await, "a project other than the node's");
    assert!(google.mutations().is_empty());
}
