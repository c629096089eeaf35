//! Counters and histograms. Names without the prefix `berth_` are the stock programs' own.

mod gauges;
mod troubles;

use std::fmt;
use std::time::Duration;

use berth_provider::CallResult;
use berth_state::recovery::{self, Note};
use berth_state::{
    Direction, Drift, DriverName, Force, Happened, Incident, Measurement, OutageCause, Summary,
};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::{Family, MetricConstructor};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub(crate) use self::troubles::Troubles;
use crate::cluster::contact::Contacts;
use crate::logging::shortened;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const STOCK_BUCKETS: [f64; 13] =
    [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];

const OUTAGE_BUCKETS: [f64; 10] =
    [5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];

const SLICE_BUCKETS: [f64; 10] = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0];

/// What the gauges show.
#[derive(Default)]
pub(crate) struct Summaries {
    pub engine: Summary,
    pub recovery: recovery::Summary,
    pub troubles: Troubles,
}

pub(crate) struct Metrics {
    registry: Registry,
    operations: Histograms,
    csi_calls: Histograms,
    outages: Histograms,
    slices: Histogram,
    clouds_up: Family<Labels, Gauge>,
    verified_drivers: Family<Labels, Gauge>,
    /// A gauge, because a counter's name would gain the suffix `_total`, which the stock name lacks.
    forced_detaches: Family<Labels, Gauge>,
    disagreements: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    fences: Counter,
    recovery_acts: Family<Labels, Counter>,
    cloud_calls: Family<Labels, Counter>,
    dropped_events: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let operations = Histograms::new_with_constructor(|| Histogram::new(STOCK_BUCKETS));
        registry.register(
            "storage_operation_duration_seconds",
            "Time of attaches, detaches and verifications",
            operations.clone(),
        );
        let csi_calls = Histograms::new_with_constructor(|| Histogram::new(STOCK_BUCKETS));
        registry.register(
            "csi_sidecar_operations_seconds",
            "Time of calls to the CSI driver",
            csi_calls.clone(),
        );
        let outages = Histograms::new_with_constructor(|| Histogram::new(OUTAGE_BUCKETS));
        registry.register(
            "berth_outage_duration_seconds",
            "Time for which a pod needed a volume and could not use it",
            outages.clone(),
        );
        let slices = Histogram::new(SLICE_BUCKETS);
        registry.register(
            "berth_reconcile_slice_seconds",
            "Time for which the reconciler worked without looking at new events",
            slices.clone(),
        );
        let metrics = Self {
            slices,
            operations,
            csi_calls,
            outages,
            clouds_up: register(
                &mut registry,
                "berth_cloud_up",
                "0 while the first read of a cloud, or on the leader the last verification, fails",
            ),
            verified_drivers: register(
                &mut registry,
                "berth_driver_verified",
                "0 for a driver that cannot list where its volumes are, so that they are not verified",
            ),
            recovery_acts: register(&mut registry, "berth_recovery_acts", "What recovery has done"),
            forced_detaches: register(
                &mut registry,
                "attach_detach_controller_attachdetach_controller_forced_detaches",
                "Detaches that did not wait for an unmount",
            ),
            disagreements: register(
                &mut registry,
                "berth_disagreements",
                "Confirmed disagreements between Kubernetes and a cloud",
            ),
            repairs: register(
                &mut registry,
                "berth_repairs",
                "Lost disks that Berth set out to attach again",
            ),
            fences: register(
                &mut registry,
                "berth_fences",
                "Nodes that Berth tainted out-of-service",
            ),
            cloud_calls: register(&mut registry, "berth_cloud_calls", "Requests to a cloud"),
            dropped_events: register(
                &mut registry,
                "berth_dropped_events",
                "Kubernetes events that did not fit the queue",
            ),
            registry,
        };
        start_at_zero(&metrics.recovery_acts, Note::ACTS.map(|it| [("act", it)]));
        start_at_zero(&metrics.forced_detaches, Force::ALL.map(|it| [("reason", it.label())]));
        start_at_zero(&metrics.outages, OutageCause::ALL.map(|it| [("cause", it.label())]));
        metrics
    }
}

/// `increase()` misses the first step of a series that starts at 1.
fn start_at_zero<'a, M, C: MetricConstructor<M>, const N: usize>(
    family: &Family<Labels, M, C>,
    series: impl IntoIterator<Item = [(&'static str, &'a str); N]>,
) {
    series.into_iter().for_each(|pairs| drop(family.get_or_create(&labels(pairs))));
}

impl Metrics {
    pub(crate) fn record_incident(&self, incident: &Incident) {
        if let Happened::OutageEnded(outage, length) = &incident.what {
            let labels = labels([("cause", outage.cause.label())]);
            self.outages.get_or_create(&labels).observe(length.as_secs_f64());
        }
    }

    /// A standby verifies nothing, so what its last term found would stand for ever.
    pub(crate) fn forget_clouds_up(&self) {
        self.clouds_up.clear();
    }

    pub(crate) fn record_slice(&self, took: Duration) {
        self.slices.observe(took.as_secs_f64());
    }

    pub(crate) fn record_cloud_up(&self, driver: &DriverName, is_up: bool) {
        self.clouds_up.get_or_create(&labels([("driver", driver.as_str())])).set(is_up.into());
    }

    pub(crate) fn record(&self, measurement: &Measurement) {
        match measurement {
            Measurement::Operation { volume, direction, succeeded, took, .. } => {
                let name =
                    if *direction == Direction::Attach { "volume_attach" } else { "volume_detach" };
                let migrated = volume.csi.as_ref().is_some_and(|csi| csi.migrated);
                self.operation(&volume.name.plugin(), name, *succeeded, migrated)
                    .observe(took.as_secs_f64());
            }
            Measurement::Sweep { driver, failure, took } => {
                self.record_cloud_up(driver, failure.is_none());
                let plugin = format!("kubernetes.io/csi:{driver}");
                self.operation(&plugin, "verify_volumes_are_attached", failure.is_none(), false)
                    .observe(took.as_secs_f64());
            }
            Measurement::ForcedDetach { force, .. } => {
                self.forced_detaches.get_or_create(&labels([("reason", force.label())])).inc();
            }
            Measurement::Disagreement { driver, drift, .. } => {
                self.disagreements
                    .get_or_create(&labels([("driver", driver.as_str()), ("kind", drift.label())]))
                    .inc();
            }
            Measurement::Repair { driver, .. } => {
                self.repairs.get_or_create(&labels([("driver", driver.as_str())])).inc();
            }
            Measurement::Fence { fenced, .. } => {
                self.fences.inc_by(u64::from(*fenced));
            }
            Measurement::RoleChanged(_) => {}
        }
    }

    fn operation(&self, plugin: &str, name: &str, succeeded: bool, migrated: bool) -> Histogram {
        let status = if succeeded { "success" } else { "fail-unknown" };
        let labels = labels([
            ("volume_plugin", plugin),
            ("operation_name", name),
            ("status", status),
            ("migrated", &migrated.to_string()),
        ]);
        self.operations.get_or_create(&labels).clone()
    }

    pub(crate) fn record_call(&self, cloud: &str, call: &str, result: CallResult) {
        let result = match result {
            CallResult::Succeeded => "success",
            CallResult::Failed => "failure",
            CallResult::Throttled { .. } | CallResult::ResourceThrottled => "throttled",
        };
        let series = |result| [("cloud", cloud), ("call", call), ("result", result)];
        if self.cloud_calls.get_or_create(&labels(series(result))).inc() == 0 {
            start_at_zero(&self.cloud_calls, ["success", "failure", "throttled"].map(series));
        }
    }

    pub(crate) fn record_csi_call(
        &self,
        driver: &DriverName,
        method: &str,
        code: &str,
        took: Duration,
    ) {
        let labels = labels([
            ("driver_name", driver.as_str()),
            ("method_name", method),
            ("grpc_status_code", code),
        ]);
        self.csi_calls.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(crate) fn record_driver(&self, driver: &DriverName, is_verified: bool) {
        let driver = ("driver", driver.as_str());
        self.verified_drivers.get_or_create(&labels([driver])).set(is_verified.into());
        start_at_zero(&self.repairs, [[driver]]);
        start_at_zero(&self.disagreements, Drift::LABELS.map(|kind| [driver, ("kind", kind)]));
    }

    pub(crate) fn record_recovery(&self, note: &Note) {
        if let Some(act) = note.act() {
            self.recovery_acts.get_or_create(&labels([("act", act)])).inc();
        }
    }

    pub(crate) fn record_dropped_event(&self) {
        self.dropped_events.inc();
    }

    pub(crate) fn encode(
        &self,
        summaries: &Summaries,
        contacts: &Contacts,
    ) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        let is_verified = |driver: &DriverName| {
            let gauge = self.verified_drivers.get(&labels([("driver", driver.as_str())]));
            gauge.is_none_or(|gauge| gauge.get() == 1)
        };
        encode_registry(&mut text, &gauges::of(&summaries.engine, contacts, is_verified))?;
        encode_registry(&mut text, &gauges::of_recovery(&summaries.recovery))?;
        encode_registry(&mut text, &summaries.troubles.gauges())?;
        encode_eof(&mut text)?;
        Ok(text)
    }
}

fn register<M: prometheus_client::registry::Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// The encoder escapes quotes, backslashes and line breaks.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, shortened(value))).collect()
}

#[cfg(test)]
mod tests {
    use berth_state::{Direction, Wait, WaitSummary};

    use super::*;

    fn scrape(waits: Vec<WaitSummary>) -> String {
        let engine = Summary { waits, ..Summary::default() };
        let summaries = Summaries { engine, ..Summaries::default() };
        Metrics::default().encode(&summaries, &Contacts::default()).unwrap()
    }

    #[test]
    fn counters_start_at_zero() {
        let metrics = Metrics::default();
        metrics.record_driver(&"d".into(), true);
        metrics.record_call("aws", "Describe", CallResult::Succeeded);
        let text = metrics.encode(&Summaries::default(), &Contacts::default()).unwrap();
        for series in [
            r#"berth_recovery_acts_total{act="power-off"} 0"#,
            r#"berth_repairs_total{driver="d"} 0"#,
            r#"berth_disagreements_total{driver="d",kind="not-attached"} 0"#,
            r#"forced_detaches{reason="annotation"} 0"#,
            r#"berth_outage_duration_seconds_count{cause="node-down"} 0"#,
            r#"berth_cloud_calls_total{cloud="aws",call="Describe",result="throttled"} 0"#,
        ] {
            assert!(text.contains(series), "{series} is not in {text}");
        }
    }

    #[test]
    fn a_name_from_the_cluster_stays_inside_its_label() {
        let wait = WaitSummary {
            volume: "a\"} 1\nevil{x=\"".into(),
            node: "n".into(),
            direction: Direction::Detach,
            wait: Wait::Detaching,
            age: std::time::Duration::from_secs(600),
        };
        let text = scrape(vec![wait]);
        assert!(text.contains(r#"berth_stuck_operation_seconds{volume="a\"} 1\nevil{x=\"",node="n",operation="detach",reason="detaching"} 600"#), "{text}");
    }

    #[test]
    fn waits_with_the_same_labels_show_the_age_of_the_oldest() {
        let wait = |seconds| WaitSummary {
            volume: "data".into(),
            node: "n".into(),
            direction: Direction::Attach,
            wait: Wait::Attaching,
            age: std::time::Duration::from_secs(seconds),
        };
        let text = scrape(vec![wait(300), wait(200)]);
        assert!(text.contains(r#"node="n",operation="attach",reason="attaching"} 300"#), "{text}");
    }
}
