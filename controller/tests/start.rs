//! A bad flag or kubeconfig gives one message that names the cause. Nothing here opens a connection.

#![expect(clippy::unwrap_used, reason = "test code")]

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

fn berth(arguments: &[&str], variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.env_clear().env("HOME", "/nonexistent").envs(variables.iter().copied());
    command.arg("run").args(arguments).output().unwrap()
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.lines().next().unwrap().contains(words),
        "{message}"
    );
}

#[test]
fn a_bad_flag_is_named() {
    let cases: [(&[&str], &str); _] = [
        (&["--mode=observer"], "expected controller, attacher or monitor"),
        (&["--leader-elect=maybe"], "expected true or false"),
        (&["--attach-detach-reconcile-sync-period=30"], "with a unit"),
        (&["--cloud-provider=openstack"], "no provider is called \"openstack\""),
        (&["--kube-api-qps=0"], "--kube-api-qps"),
        (&["--mode=monitor"], "without --cloud-provider"),
        (&["--fence-nodes"], "needs a --cloud-provider"),
        (&["--leader-elect-renew-deadline=15s"], "shorter than --leader-elect-lease-duration"),
        (&["--leader-elect-retry-period=10s"], "shorter than --leader-elect-renew-deadline"),
        (&["--leader-elect-retry-period=1ms"], "at least 100ms"),
        (&["--force-detach-running", "--disable-force-detach-on-timeout"], "contradict"),
    ];
    for (arguments, words) in cases {
        let output = berth(arguments, &[]);
        assert_refused(&output, words);
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
    }
}

#[test]
fn a_flag_may_come_from_its_variable_and_the_command_line_wins() {
    assert_refused(&berth(&[], &[("BERTH_FENCE_NODES", "True")]), "needs a --cloud-provider");
    assert_refused(
        &berth(&["--fence-nodes=false"], &[("BERTH_FENCE_NODES", "true")]),
        "no cluster to connect to",
    );
}

#[test]
fn a_bad_kubeconfig_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_refused(
        &berth(&["--kubeconfig=/nonexistent/config"], &[]),
        "cannot read /nonexistent/config",
    );
    assert_refused(&berth(&[], &[("KUBECONFIG", path)]), "it has no contexts");
    std::fs::write(path, "clusters: 7").unwrap();
    assert_refused(&berth(&["--kubeconfig", path], &[]), "not a valid kubeconfig");
}

#[test]
fn a_failing_credential_plugin_or_proxy_gives_away_no_secret() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: /bin/sh, args: [-c, 'echo hunter2; exit 3']}";
    for (cluster, user, words) in [
        ("", plugin, "credential plugin failed"),
        ("proxy-url: 'socks5://me:hunter2@127.0.0.1:1'", "", "HTTP proxy"),
    ] {
        let config = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters: [{{name: k, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        std::fs::write(&file, config).unwrap();
        let output = berth(&["--kubeconfig", file.path().to_str().unwrap()], &[]);
        assert_refused(&output, words);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    }
}

#[test]
fn with_keep_trying_in_any_form_a_bad_flag_is_named_and_the_process_stays_up() {
    for (flag, variable) in
        [("--keep-trying", "false"), ("--keep-trying=true", "false"), ("--fence-nodes", "true")]
    {
        let mut child = Command::new(env!("CARGO_BIN_EXE_berth"))
            .env_clear()
            .env("BERTH_KEEP_TRYING", variable)
            .args(["run", flag, "--mode=observer"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut message = BufReader::new(child.stderr.take().unwrap());
        let mut first_line = String::new();
        message.read_line(&mut first_line).unwrap();
        // An ordinary usage error has exited by the time that another start has run to its end.
        berth(&["--mode=observer"], &[]);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "{flag}");
        assert!(first_line.contains("observer"), "{first_line}");
    }
}

#[test]
fn keep_trying_keeps_no_other_command_from_exiting() {
    let mut verify = Command::new(env!("CARGO_BIN_EXE_berth"));
    verify.env_clear().args(["verify", "--keep-trying"]);
    assert_refused(&verify.output().unwrap(), "--keep-trying");
    let turned_off = ["--keep-trying=false", "--mode=observer"];
    assert_refused(&berth(&turned_off, &[("BERTH_KEEP_TRYING", "true")]), "observer");
}
