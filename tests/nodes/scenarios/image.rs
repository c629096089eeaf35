//! What `scripts/image` packs. The migration scenario runs it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use berth_tests::{built_program, program, repository, run};
use serde_json::Value;

/// The image's configuration, and what `tar` lists of its only layer with these flags.
async fn contents(archive: &Path, list: &str) -> (Value, String) {
    let layout = tempfile::tempdir().unwrap();
    run(program("tar").arg("-xf").arg(archive).current_dir(&layout)).await;
    let read = |file: &Path| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
    let blob = |link: &Value| {
        layout.path().join("blobs").join(link["digest"].as_str().unwrap().replace(':', "/"))
    };
    let manifest = read(&blob(&read(&layout.path().join("index.json"))["manifests"][0]));

    let [layer] = &manifest["layers"].as_array().unwrap()[..] else { panic!("{manifest}") };
    let listing = run(program("tar").arg(list).arg(blob(layer))).await;
    (read(&blob(&manifest["config"]))["config"].take(), listing)
}

#[tokio::test]
async fn the_image_holds_berth_and_certificates_but_no_shell_and_does_not_run_as_root() {
    let archive = Path::new(&env::var_os("BERTH_GUEST_IMAGES").unwrap()).join("berth.tar");
    let (config, listing) = contents(&archive, "-tf").await;

    assert_eq!(config["User"], "65532:65532");
    assert_eq!(config["Entrypoint"][0], "berth");
    let label = |name: &str| &config["Labels"][format!("org.opencontainers.image.{name}")];
    assert_eq!(label("version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(label("licenses"), env!("CARGO_PKG_LICENSE"));
    assert!(["title", "description", "created"].iter().all(|name| label(name).is_string()));

    let files = listing.lines().filter(|path| !path.ends_with('/') && !path.contains(".so"));
    let expected = [
        "./etc/group",
        "./etc/nsswitch.conf",
        "./etc/passwd",
        "./etc/ssl/certs/ca-certificates.crt",
        "./usr/local/bin/berth",
    ];
    assert_eq!(files.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn the_attacher_variant_runs_as_root_and_under_the_stock_attachers_path() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("attacher.tar");
    let mut pack = Command::new(repository().join("scripts/image"));
    pack.args(["--attacher", "--binary"]).arg(built_program("berth"));
    run(pack.arg("--output").arg(&archive)).await;
    let (config, listing) = contents(&archive, "-tvf").await;

    assert_eq!(config["User"], "0:0");
    assert_eq!(config["Entrypoint"], serde_json::json!(["/csi-attacher"]));
    for file in [" ./csi-attacher -> /usr/local/bin/berth", " ./usr/local/bin/berth"] {
        assert!(listing.lines().any(|line| line.ends_with(file)), "{listing}");
    }
}
