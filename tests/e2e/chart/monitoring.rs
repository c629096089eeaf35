//! The alerts and the dashboard, and the values that deliver them.

use berth_tests::paths::NODES;
use berth_tests::{
    Berth, Database, Process, Scene, eventually, eventually_some, free_port, program, repository,
};
use serde_json::{Value, json};

use super::read;
use super::release::Rendered;

/// Scrapes one Berth under the labels that a ServiceMonitor gives it, and evaluates the alerts.
struct Prometheus {
    url: String,
    client: reqwest::Client,
    started: i64,
    _process: Process,
}

impl Prometheus {
    async fn scraping(scene: &Scene, berth: &Berth) -> Self {
        let target =
            json!({"targets": [berth.address], "labels": {"namespace": "berth", "pod": "berth-0"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("charts/berth/files/alerts.yaml")],
            "scrape_configs": [{"job_name": "berth", "static_configs": [target]}],
        });
        let (file, address) =
            (scene.plane.path("prometheus.yaml"), format!("127.0.0.1:{}", free_port()));
        std::fs::write(&file, config.to_string()).unwrap();
        let mut command = program("prometheus");
        command.arg("--config.file").arg(file).args(["--web.listen-address", &address]);
        command.arg("--storage.tsdb.path").arg(scene.plane.path("prometheus"));
        let this = Self {
            url: format!("http://{address}"),
            client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            started: jiff::Timestamp::now().as_second(),
            _process: Process::spawn(&mut command, &scene.plane.path("prometheus.log")),
        };
        eventually("Prometheus is ready", async || {
            let reply = this.client.get(format!("{}/-/ready", this.url)).send().await;
            reply.is_ok_and(|reply| reply.status().is_success())
        })
        .await;
        this.shows("berth_leader").await;
        this
    }

    /// The highest point that a graph of the query has had so far, if it has any.
    async fn peak(&self, query: &str) -> Option<f64> {
        let [start, end] =
            [self.started, jiff::Timestamp::now().as_second()].map(|it| it.to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", "1")];
        let request = self.client.post(format!("{}/api/v1/query_range", self.url)).form(&form);
        let reply: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        let points = items(&reply["data"]["result"]).flat_map(|series| items(&series["values"]));
        points.map(|point| point[1].as_str().unwrap().parse().unwrap()).reduce(f64::max)
    }

    async fn shows(&self, query: &str) {
        eventually(&format!("{query} is above 0"), async || self.peak(query).await > Some(0.0))
            .await;
    }

    async fn fires(&self, alert: &str, labels: &str) {
        self.shows(&format!(r#"ALERTS{{alertstate="firing", alertname="{alert}", {labels}}}"#))
            .await;
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Each fault happens once, so a counter that first appears at 1 leaves its panel at 0.
#[tokio::test]
async fn every_panel_shows_the_first_repair_and_the_first_failover_in_a_real_prometheus() {
    let db = Database::beside("controller", Scene::gce().await).await;
    let berth = db.berth(&["--restart-broken-pods", "--fast-failover"]).await;
    let prometheus = Prometheus::scraping(&db, &berth).await;
    let ([home, _, spare], first) = (&db.nodes, db.deploy().await);

    // The repair is held up until it counts as stuck.
    db.cordon_the_others(true).await;
    db.cloud().hold_operations(true);
    db.cloud().detach_by_hand(&home.machine, &db.volume.disk);
    let owner = r#"namespace="default", pod="db-0", claim="data", volume="data""#;
    prometheus.fires("BerthPodNeedsRestart", owner).await;
    db.annotate(NODES, &spare.name, "berth/paused", Some("true")).await;
    prometheus.shows("berth_override").await;
    db.annotate(NODES, &spare.name, "berth/paused", None).await;
    prometheus.shows("berth_stuck_operation_seconds").await;
    db.cloud().hold_operations(false);
    db.replaced(&first).await;
    db.is_left_clean().await;

    db.cordon_the_others(false).await;
    let second = db.pod_uid().await;
    db.power_off(home);
    db.replaced(&second).await;
    db.set_ready(&home.name, false).await;
    prometheus.fires("BerthForcedDetach", r#"reason="machine-stopped""#).await;
    prometheus.fires("BerthNodeFenced", "").await;

    let dashboard = read("charts/berth/files/dashboard.json").replace("$job", "berth");
    for panel in items(&serde_json::from_str::<Value>(&dashboard).unwrap()["panels"]) {
        let mut queries = items(&panel["targets"]).map(|target| target["expr"].as_str().unwrap());
        prometheus.shows(queries.next().unwrap()).await;
        for query in queries {
            eventually_some(&format!("{query} has a value"), async || prometheus.peak(query).await)
                .await;
        }
    }
}

#[test]
fn every_alert_is_tested_has_a_runbook_entry_and_uses_metrics_that_exist() {
    let output = program("promtool")
        .args(["test", "rules"])
        .arg(repository().join("tests/e2e/alerts.yaml"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let (alerts, runbook, tests) = (
        read("charts/berth/files/alerts.yaml"),
        read("docs/operations.md"),
        read("tests/e2e/alerts.yaml"),
    );
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(runbook.contains(&format!("### {name}\n")) && tests.contains(name), "{name}");
        let entry = format!("runbook: docs/operations.md#{}\n", name.to_lowercase());
        assert!(alerts.contains(&entry), "{name}");
    }
    let (queries, reference) =
        (alerts + &read("charts/berth/files/dashboard.json"), read("docs/reference.md"));
    for metric in queries
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("berth_"))
    {
        let metric = metric.trim_end_matches("_sum").trim_end_matches("_count");
        assert!(reference.contains(&format!("`{metric}`")), "{metric}");
    }
}

/// The rule of this name, or `Null`.
fn alert(mut values: Value, name: &str) -> Value {
    values["enabled"] = true.into();
    let rendered = Rendered::with(&json!({"prometheusRule": values}));
    let rules = &rendered.first("PrometheusRule")["spec"]["groups"][0]["rules"];
    items(rules).find(|rule| rule["alert"] == name).cloned().unwrap_or_default()
}

#[test]
fn an_alert_has_a_runbook_url_only_if_that_leads_somewhere() {
    let link = |values| alert(values, "BerthNoLeader")["annotations"]["runbook_url"].take();
    let wiki = json!({"runbookUrl": "https://wiki.example/berth"});
    assert_eq!(link(wiki), "https://wiki.example/berth#berthnoleader");
    assert_eq!(link(json!({})), Value::Null);
    assert_eq!(link(json!({"runbookUrl": "docs/operations.md"})), Value::Null);
}

#[test]
fn one_alert_can_be_changed_or_turned_off_and_all_can_be_labelled() {
    let change = json!({"expr": "up == 0", "for": "0s", "labels": {"severity": "info", "team": "b"}, "annotations": {"summary": "Gone."}});
    let overrides = json!({"BerthNoLeader": change, "BerthCloudThrottled": {"enabled": false}});
    let values = json!({"alertLabels": {"team": "a"}, "overrides": overrides});
    let mut expected = change;
    expected["alert"] = "BerthNoLeader".into();
    expected["annotations"]["runbook"] = "docs/operations.md#berthnoleader".into();
    assert_eq!(alert(values.clone(), "BerthNoLeader"), expected);
    assert_eq!(alert(values.clone(), "BerthCloudThrottled"), Value::Null);
    assert_eq!(
        alert(values, "BerthVolumeDown")["labels"],
        json!({"severity": "critical", "team": "a"})
    );
}

#[test]
fn a_monitor_has_no_alert_on_a_lease_that_it_never_takes() {
    for (mode, has_it) in [("monitor", false), ("attacher", true)] {
        let rendered = Rendered::with(&json!({"mode": mode, "prometheusRule": {"enabled": true}}));
        let rules = rendered.first("PrometheusRule").to_string();
        assert_eq!(rules.contains("BerthDriverLeaseNotHeld"), has_it);
        assert!(rules.contains(r#""record":"volume:berth_volume_info:owner""#));
    }
}

#[test]
fn the_scrape_and_the_dashboard_take_their_settings() {
    let relabelings = json!([{"targetLabel": "cluster", "replacement": "a"}]);
    let drops = json!([{"action": "labeldrop", "regex": "migrated"}]);
    let mut endpoint = json!({"interval": "15s", "scrapeTimeout": "5s", "relabelings": relabelings, "metricRelabelings": drops});
    let mut monitor = endpoint.clone();
    (monitor["enabled"], monitor["labels"]) = (json!(true), json!({"team": "a"}));
    let dashboard = json!({"enabled": true, "annotations": {"grafana_folder": "Storage"}});
    let rendered =
        Rendered::with(&json!({"serviceMonitor": monitor, "grafanaDashboard": dashboard}));

    endpoint["port"] = "http".into();
    assert_eq!(rendered.first("ServiceMonitor")["spec"]["endpoints"], json!([endpoint]));
    assert_eq!(rendered.first("ServiceMonitor")["metadata"]["labels"]["team"], "a");
    let metadata = &rendered.first("ConfigMap")["metadata"];
    assert_eq!(metadata["annotations"], dashboard["annotations"]);
    assert_eq!(metadata["labels"]["grafana_dashboard"], "1");
}
