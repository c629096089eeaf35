//! The scripts' path for a machine with no conda: the makers' releases, here from a mirror on disk.

use std::path::Path;

use berth_tests::{program, repository};

const MIRROR: &str = r#"
    cd "$MIRROR"
    sum() { "sha$1sum" <"$2" | cut -d' ' -f1; }
    archive() { mkdir -p "$2" && echo "$1" >"$2/$1" && tar -czf "$3" "$2/$1"; }

    envtest=envtest-v$ENVTEST_VERSION-$(platform).tar.gz
    archive etcd controller-tools/envtest "$envtest"
    printf '    %s:\n      hash: %s\n      selfLink: file://%s\n' "$envtest" "$(sum 512 "$envtest")" "$MIRROR/$envtest" >index.yaml

    binary=v$KUBERNETES_VERSION/bin/$(platform | tr - /)/kubeadm
    mkdir -p "${binary%/*}" && echo kubeadm >"$binary" && sum 256 "$binary" >"$binary.sha256"

    helm=helm-v$HELM_VERSION-$(platform).tar.gz
    archive helm "$(platform)" "$helm" && sha256sum "$helm" >"$helm.sha256sum"

    prometheus=prometheus-$PROMETHEUS_VERSION.$(platform)
    mkdir -p "v$PROMETHEUS_VERSION" && cd "v$PROMETHEUS_VERSION"
    archive promtool "$prometheus" "$prometheus.tar.gz" && sha256sum "$prometheus.tar.gz" >sha256sums.txt
"#;

/// Builds the mirror, runs `steps`, and returns what they printed on failure.
fn with_mirror(cache: &Path, steps: &str) -> Result<(), String> {
    let mirror = tempfile::tempdir().unwrap();
    let url = format!("file://{}", mirror.path().display());
    let mut bash = program("bash");
    bash.current_dir(repository())
        .env("BERTH_CACHE", cache)
        .env("MIRROR", mirror.path())
        .env("ENVTEST_INDEX", format!("{url}/index.yaml"));
    bash.envs(
        ["KUBERNETES_DOWNLOADS", "HELM_DOWNLOADS", "PROMETHEUS_DOWNLOADS"].map(|name| (name, &url)),
    );
    let output = bash
        .arg("-c")
        .arg(format!("set -euo pipefail; source scripts/lib.sh; {MIRROR} {steps}"))
        .output()
        .unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
fn each_release_is_unpacked_into_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    with_mirror(
        cache.path(),
        "from_envtest; from_kubernetes_release kubeadm; from_helm_release; from_prometheus_release",
    )
    .unwrap();
    for name in ["etcd", "kubeadm", "helm", "promtool"] {
        assert_eq!(
            std::fs::read_to_string(cache.path().join("bin").join(name)).unwrap().trim(),
            name
        );
    }
}

#[test]
fn a_download_that_does_not_match_its_checksum_is_not_installed() {
    let cache = tempfile::tempdir().unwrap();
    let message = with_mirror(
        cache.path(),
        r#"echo changed >>"$MIRROR/$binary"; from_kubernetes_release kubeadm"#,
    )
    .unwrap_err();
    assert!(message.contains("does not match its published checksum"), "{message}");
    assert_eq!(cache.path().join("bin").read_dir().unwrap().count(), 0);
}
