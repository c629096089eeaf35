//! Gauges. They are rebuilt for each scrape, so that a series disappears with what it describes.

use std::time::Duration;

use berth_state::{Direction, DriverName, Role, Summary, WaitSummary, recovery};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, labels, register};
use crate::cluster::contact::Contacts;

const STUCK_AFTER: Duration = Duration::from_secs(30);
/// Only the oldest operations get a series, which bounds the label set. The limit is per reason, so
/// that one reason cannot hide another.
const MAX_STUCK_SERIES: usize = 20;

pub(super) struct Gauges(pub Family<Labels, Gauge>);

impl Gauges {
    pub(super) fn add<const N: usize>(
        &self,
        pairs: [(&'static str, &str); N],
        value: impl TryInto<i64>,
    ) {
        self.0.get_or_create(&labels(pairs)).inc_by(value.try_into().unwrap_or(i64::MAX));
    }

    /// Ages are not summed. If several have the same labels, the greatest is used.
    pub(super) fn age<const N: usize>(&self, pairs: [(&'static str, &str); N], age: Duration) {
        let gauge = self.0.get_or_create(&labels(pairs));
        gauge.set(gauge.get().max(age.as_secs().try_into().unwrap_or(i64::MAX)));
    }
}

pub(super) fn of(
    summary: &Summary,
    contacts: &Contacts,
    is_verified: impl Fn(&DriverName) -> bool,
) -> Registry {
    let mut registry = Registry::default();
    let plain = [
        (
            "berth_leader",
            "1 on the replica that holds the lease",
            usize::from(summary.role != Role::Standby),
        ),
        (
            "berth_standing_down",
            "1 while another program changes what Berth owns",
            usize::from(matches!(summary.role, Role::StandingDown(_))),
        ),
        (
            "berth_pods_needing_restart",
            "Pod mounts that broke when a disk vanished or moved",
            summary.pods_needing_restart,
        ),
        ("berth_fenced_nodes", "Nodes with Berth's out-of-service taint", summary.fenced_nodes),
        (
            "berth_fences_held",
            "Stopped nodes that --max-forced-nodes keeps unfenced",
            summary.fences_held,
        ),
        (
            "berth_unidentified_attachments",
            "VolumeAttachments that match no known volume",
            summary.unidentified_attachments,
        ),
    ];
    for (name, help, value) in plain {
        register::<Gauge>(&mut registry, name, help).set(value.try_into().unwrap_or(i64::MAX));
    }
    let mut family = |name, help| Gauges(register(&mut registry, name, help));

    let caches =
        family("berth_cache_age_seconds", "Time since the cache was last known to be current");
    for (kind, age) in contacts.ages() {
        caches.age([("kind", kind)], age);
    }

    let volumes =
        family("attachdetach_controller_total_volumes", "Volumes in desired and in actual state");
    for (state, counts) in
        [("desired_state_of_world", &summary.desired), ("actual_state_of_world", &summary.actual)]
    {
        for (plugin, count) in counts {
            volumes.add([("plugin_name", plugin), ("state", state)], *count);
        }
    }
    let in_use =
        family("storage_count_attachable_volumes_in_use", "Attachable volumes of scheduled pods");
    for ((node, plugin), count) in &summary.in_use {
        in_use.add([("node", node.as_str()), ("volume_plugin", plugin)], *count);
    }

    let waiting = family("berth_waiting_volumes", "Volumes that wait, by reason");
    let stuck =
        family("berth_stuck_operation_seconds", "Age of the oldest operations that have not ended");
    for it in &summary.waits {
        waiting.add([operation_of(it), ("reason", it.wait.label())], 1);
    }
    for it in stuck_operations(summary) {
        let (node, reason) = (("node", it.node.as_str()), ("reason", it.wait.label()));
        stuck.age([("volume", &it.volume), node, operation_of(it), reason], it.age);
    }

    let leased = family(
        "berth_driver_lease_held",
        "1 while Berth, and not the stock attacher, serves the driver",
    );
    let verified = family(
        "berth_last_verification_timestamp_seconds",
        "When the last complete verification began; 0 if none has",
    );
    let unverified =
        family("berth_unverified_machines", "Machines that the last verification could not read");
    let dangling = family(
        "berth_dangling_volumes",
        "Disks on this cluster's machines that no VolumeAttachment records",
    );
    for cloud in &summary.clouds {
        let driver = [("driver", cloud.driver.as_str())];
        leased.add(driver, cloud.leased);
        if !is_verified(&cloud.driver) {
            continue;
        }
        verified.add(driver, cloud.last_good_verification.unwrap_or_default().unix_seconds());
        unverified.add(driver, cloud.unverified_machines);
        dangling.add(driver, cloud.dangling_volumes);
    }
    registry
}

pub(super) fn stuck_operations(summary: &Summary) -> impl Iterator<Item = &WaitSummary> {
    let mut ranks = std::collections::HashMap::<&str, usize>::new();
    summary.waits.iter().filter(move |it| {
        let rank = ranks.entry(it.wait.label()).or_default();
        *rank += 1;
        it.age >= STUCK_AFTER && *rank <= MAX_STUCK_SERIES
    })
}

fn operation_of(wait: &WaitSummary) -> (&'static str, &'static str) {
    ("operation", if wait.direction == Direction::Attach { "attach" } else { "detach" })
}

pub(super) fn of_recovery(summary: &recovery::Summary) -> Registry {
    let mut registry = Registry::default();
    for (name, help, value) in [
        ("berth_heard_nodes", "Nodes whose Lease is renewed in time", summary.heard_nodes),
        ("berth_silent_nodes", "Nodes whose Lease is overdue", summary.silent_nodes),
        ("berth_recovery_tainted_nodes", "Nodes with a taint of recovery", summary.tainted_nodes),
        (
            "berth_powered_off_nodes",
            "Nodes that count against --max-powered-off-nodes",
            summary.powered_off_nodes,
        ),
    ] {
        register::<Gauge>(&mut registry, name, help).set(value.try_into().unwrap_or(i64::MAX));
    }
    let help = "Nodes on which a part of recovery waits, by reason";
    let waiting = Gauges(register(&mut registry, "berth_recovery_waiting_nodes", help));
    for ((_, part), wait) in &summary.waits {
        waiting.add([("part", part.label()), ("reason", wait.label())], 1);
    }
    registry
}
