//! The label that lets the stock driver's cleanup delete a disk.

use berth_sim::{Cloud, Disk};
use berth_state::Outcome;
use futures::future::join_all;

use crate::support::{Google, assert_refused};

const LABEL: &str = "volume-publish-status-gke-io";

fn just_provisioned(google: &Google, disk: Disk) -> Disk {
    google.gce.set_label(&disk, LABEL, "provisioning");
    google.gce.set_label(&disk, "team", "shop");
    disk
}

#[track_caller]
fn assert_safe_from_cleanup(google: &Google, disk: &Disk) {
    let expected = [("team", "shop"), (LABEL, "attaching")];
    assert_eq!(google.gce.labels_of(disk), expected.map(|(k, v)| (k.into(), v.into())).into());
}

fn changes(google: &Google) -> Vec<String> {
    google.mutations().into_iter().map(|call| call.action).collect()
}

#[tokio::test]
async fn the_label_is_replaced_once_and_before_the_attach() {
    let google = Google::start().await;
    let node = google.node("node");
    for disk in [google.gce.add_disk(), google.regional_disk()] {
        let disk = just_provisioned(&google, disk);
        google.gce.take_calls();
        assert_eq!(google.attach(&node, &disk).await, google.truly_attached(&node, &disk));
        assert_safe_from_cleanup(&google, &disk);
        assert_eq!(google.detach(&node, &disk).await, Outcome::Detached);
        let expected = ["disks.setLabels", "instances.attachDisk", "instances.detachDisk"];
        assert_eq!(changes(&google), expected);
    }
}

#[tokio::test]
async fn a_disk_that_keeps_the_label_is_not_attached_until_the_advice_is_followed() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), just_provisioned(&google, google.gce.add_disk()));
    google.gce.deny_setting_labels();
    assert_refused(&google.attach(&node, &disk).await, "set that label to attaching by hand");
    assert_eq!(google.gce.holders(&disk), []);

    google.gce.set_label(&disk, LABEL, "attaching");
    assert_eq!(google.attach(&node, &disk).await, google.truly_attached(&node, &disk));
}

#[tokio::test]
async fn a_disk_that_is_attached_already_loses_the_label_when_it_is_adopted_or_detached() {
    let google = Google::start().await;
    let node = google.node("node");
    let [adopted, leaving] = [(); 2].map(|()| just_provisioned(&google, google.disk_on(&node)));
    assert_eq!(google.attach(&node, &adopted).await, google.truly_attached(&node, &adopted));
    assert_eq!(google.detach(&node, &leaving).await, Outcome::Detached);
    assert_safe_from_cleanup(&google, &adopted);
    assert_safe_from_cleanup(&google, &leaving);
}

#[tokio::test]
async fn nodes_that_race_to_replace_the_label_all_get_the_disk() {
    let google = Google::start().await;
    let disk = just_provisioned(&google, google.gce.add_shared_disk());
    let nodes = ["a", "b", "c"].map(|name| google.node(name));
    let attaches = nodes.iter().map(|node| google.attach_with(node, &disk, |it| it.shared = true));
    for (node, outcome) in nodes.iter().zip(join_all(attaches).await) {
        assert_eq!(outcome, google.truly_attached(node, &disk));
    }
    assert_safe_from_cleanup(&google, &disk);
}

#[tokio::test]
async fn the_label_stays_without_the_lease() {
    let google = Google::start().await;
    let (node, disk) = (google.node("node"), just_provisioned(&google, google.gce.add_disk()));
    google.host.set_lease(false);
    assert_refused(&google.attach(&node, &disk).await, "lease");
    assert!(changes(&google).is_empty());
}

#[tokio::test]
async fn the_right_to_label_is_pointed_out_only_where_the_driver_labels_disks() {
    let google = Google::start().await;
    let disks = [google.gce.add_disk(), just_provisioned(&google, google.gce.add_disk())];
    let ids = disks.map(|disk| google.disk_id(&disk));
    assert_eq!(google.provider.caveats(&ids[..1]).await, []);
    assert!(google.provider.caveats(&ids).await[0].advice.contains("compute.disks.setLabels"));
}
