//! Starting, stopping, logging and probing.

use std::panic::AssertUnwindSafe;

use berth_sim::{Arm, Ec2, VmKind};
use berth_tests::{Berth, Scene, User};
use futures::FutureExt;
use rustix::process::Signal;
use serde_json::{Value, json};

#[tokio::test]
async fn no_secret_reaches_the_trace_log_an_event_or_a_metric() {
    let arm = Arm::start(VmKind::Standalone).await.unwrap();
    let scene = Scene::new(vec![Ec2::start().await.unwrap(), arm.clone()]).await;
    let mut command = scene.command("run");
    command
        .env("AWS_SESSION_TOKEN", "fake-session-token")
        .env("BERTH_LOG_LEVEL", "trace")
        .arg("--log-format=json");
    let mut berth =
        Berth::spawn(command, &scene.plane, &scene.plane.kubeconfig(User::Berth)).ready().await;
    for (index, cloud) in scene.clouds.iter().enumerate() {
        let name = format!("n{index}");
        let (node, volume) = (
            scene.node_in(cloud, &name, 4).await,
            scene.volume_of(cloud, &name, cloud.add_disk(), false).await,
        );
        scene.run_pod(&name, &node, &volume).await;
    }
    let metrics = berth.get("metrics").await.unwrap().1;
    berth.signal(Signal::TERM);
    assert!(berth.exited().await.success());

    let log = berth.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["level"] == "TRACE"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    let variables = scene.clouds.iter().flat_map(|cloud| cloud.berth_env());
    let mut secrets: Vec<_> =
        variables.filter(|(name, _)| name.contains("SECRET")).map(|(_, value)| value).collect();
    secrets.extend(arm.tokens_issued());
    secrets.extend(["fake-session-token".into(), scene.plane.token(User::Berth)]);
    assert!(secrets.len() >= 5, "{secrets:?}");
    let output =
        format!("{log}{metrics}{}", json!(scene.api.list(berth_tests::paths::EVENTS).await));
    assert_eq!(secrets.into_iter().find(|secret| output.contains(secret)), None);

    let reference = include_str!("../../docs/reference.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(reference.contains(&format!("`{name}")), "docs/reference.md lacks {name}");
    }
}

#[tokio::test]
async fn missing_or_wrong_credentials_end_the_start_with_one_message() {
    let scene = Scene::aws().await;
    let failure = async |command, kubeconfig: std::path::PathBuf| {
        let mut berth = Berth::spawn(command, &scene.plane, &kubeconfig);
        assert_eq!(berth.exited().await.code(), Some(1));
        assert_eq!(berth.log().lines().count(), 1, "{}", berth.log());
        berth.log()
    };
    let message =
        failure(scene.command("run"), scene.plane.kubeconfig_with_token("wrong", "wrong")).await;
    assert!(message.contains("401 Unauthorized"), "{message}");

    // The file holds the server's certificate, and then that of its issuer.
    let chain = std::fs::read_to_string(scene.plane.path("apiserver.crt")).unwrap();
    let own = chain.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap();
    std::fs::write(scene.plane.path("own.crt"), own).unwrap();
    let config = std::fs::read_to_string(scene.plane.kubeconfig(User::Berth)).unwrap();
    let pinned = scene.plane.path("pinned.kubeconfig");
    std::fs::write(&pinned, config.replace("apiserver.crt", "own.crt")).unwrap();
    let message = failure(scene.command("run"), pinned).await;
    assert!(message.contains("the server's own certificate"), "{message}");

    let mut command = scene.command("run");
    command
        .env_remove("AWS_SECRET_ACCESS_KEY")
        .env_remove("AWS_ACCESS_KEY_ID")
        .env("HOME", scene.plane.path("nowhere"));
    let message = failure(command, scene.plane.kubeconfig(User::Berth)).await;
    assert!(message.contains("no usable AWS credentials"), "{message}");
}

#[tokio::test]
async fn a_test_cannot_read_zero_from_a_misspelt_metric_or_a_failed_scrape() {
    let scene = Scene::aws().await;
    let mut berth = scene.berth(&[]).await;
    let read = async |berth: &Berth, name| {
        AssertUnwindSafe(berth.metric(name, "")).catch_unwind().await.ok()
    };
    assert_eq!(read(&berth, "berth_repairs_total").await, Some(0.0));
    assert_eq!(read(&berth, "berth_repair_total").await, None);
    berth.signal(Signal::KILL);
    berth.exited().await;
    assert_eq!(read(&berth, "berth_repairs_total").await, None);
}
