//! A real database, whose machine loses power while it commits.

use std::process::Stdio;
use std::time::Instant;

use berth_nodes::RealCluster;
use berth_sim::Power;
use berth_tests::paths::PODS;
use berth_tests::{Node, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::{azure, nodes};

const COMMITS_BEFORE_THE_FAULT: u64 = 300;
const PSQL: [&str; 9] = ["exec", "-i", "pg-0", "-c", "postgres", "--", "psql", "-qtA", "-h/tmp"];
const SERVER: &str = "[ -d /data/pg/base ] || { initdb --no-locale -D /data/pg && sync; }
    exec postgres -D /data/pg -k /tmp -h '' -c jit=off -c shared_buffers=16MB -c max_wal_size=48MB";

fn stateful_set() -> Value {
    let container = |name: &str, script: &str| {
        let mounts =
            json!([{"name": "data", "mountPath": "/data"}, {"name": "tmp", "mountPath": "/tmp"}]);
        json!({"name": name, "image": "local.test/postgresql:1", "imagePullPolicy": "Never", "args": ["-c", script], "volumeMounts": mounts, "env": [{"name": "PGDATABASE", "value": "postgres"}]})
    };
    let mut owner = container("own-the-disk", "chown 65532 /data");
    owner["securityContext"] = json!({"runAsUser": 0});
    let mut server = container("postgres", SERVER);
    let is_ready = json!({"command": ["sh", "-c", "grep -q ready /data/pg/postmaster.pid && [ -S /tmp/.s.PGSQL.5432 ]"]});
    server["startupProbe"] = json!({"exec": is_ready, "periodSeconds": 3, "timeoutSeconds": 20, "failureThreshold": 100});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "pg"}}, {"name": "tmp", "emptyDir": {}}]);
    let spec = json!({"initContainers": [owner], "containers": [server], "volumes": volumes});
    let template = json!({"metadata": {"labels": {"app": "pg"}}, "spec": spec});
    json!({"metadata": {"name": "pg"}, "spec": {"selector": {"matchLabels": {"app": "pg"}}, "template": template}})
}

async fn serves_on(cluster: &RealCluster, node: &Node) {
    eventually(&format!("PostgreSQL serves on {}", node.name), async || {
        let pod = cluster.api.get(PODS, "pg-0").await;
        pod["spec"]["nodeName"] == *node.name
            && pod["status"]["containerStatuses"][0]["ready"] == true
    })
    .await;
}

async fn query(cluster: &RealCluster, statement: &str) -> String {
    cluster.kubectl(&[&PSQL[..], &["-c", statement]].concat()).await.trim().to_owned()
}

#[tokio::test]
async fn postgresql_keeps_every_committed_transaction_through_a_power_off() {
    let mut cluster = RealCluster::start_for_postgresql(azure().await, 2).await;
    let [first, second] = nodes(&cluster);
    let _berth = cluster.berth(&["--fast-failover"]).await;
    cluster.add_volume_for_another_program("pg").await;
    cluster.kubectl(&["cordon", &second.name]).await;
    cluster.api.create("/apis/apps/v1/namespaces/default/statefulsets", stateful_set()).await;
    serves_on(&cluster, &first).await;
    cluster.kubectl(&["uncordon", &second.name]).await;
    query(&cluster, "create table ledger (number serial primary key)").await;

    // psql prints each number once its transaction is committed.
    let mut client = tokio::process::Command::from(cluster.client("kubectl"));
    client.args(PSQL).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut client = client.spawn().unwrap();
    let inserts = b"insert into ledger default values returning number \\watch 0.01\n";
    client.stdin.as_mut().unwrap().write_all(inserts).await.unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    let (mut committed, mut powered_off) = (0, None);
    let read_all = async {
        while let Ok(Some(line)) = lines.next_line().await {
            committed = line.parse().unwrap_or(committed);
            if committed >= COMMITS_BEFORE_THE_FAULT && powered_off.is_none() {
                cluster.set_power(&first, Power::Stopped).await;
                powered_off = Some(Instant::now());
            }
        }
    };
    // The stream ends with the machine, or hangs.
    tokio::select! { () = read_all => {}, () = serves_on(&cluster, &second) => {} }
    let powered_off = powered_off.expect("the inserts went through");
    serves_on(&cluster, &second).await;
    println!(
        "PostgreSQL serves again after {:.0?}, with {committed} commits",
        powered_off.elapsed()
    );

    let count = format!("select count(*) from ledger where number <= {committed}");
    assert_eq!(query(&cluster, &count).await, committed.to_string());
    assert_eq!(cluster.judge().await, []);
}
