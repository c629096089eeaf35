//! Finds a volume's block device as each cloud's own node plugin does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_guest::Driver;

/// How long the kernel and udev get to show a disk that was just plugged in.
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn find(
    driver: Driver,
    handle: &str,
    publish_context: &BTreeMap<String, String>,
) -> anyhow::Result<PathBuf> {
    let published =
        |key| publish_context.get(key).with_context(|| format!("the publish context has no {key}"));
    let started = Instant::now();
    loop {
        let device = match driver {
            // Nothing tells which disk is at a LUN. The same holds for an EBS device name on Xen,
            // which is the harder case: on Nitro the real plugin checks the serial number.
            Driver::Azure => at_lun(published("LUN")?.parse()?)?,
            Driver::Aws => Some(published("devicePath")?.into()),
            Driver::Gce => Some(by_serial_number(handle)),
        };
        if let Some(device) = device.and_then(|device| device.canonicalize().ok()) {
            return Ok(device);
        }
        ensure!(started.elapsed() < PATIENCE, "the disk is not on this machine");
        sleep(Duration::from_millis(100));
    }
}

fn at_lun(lun: u8) -> anyhow::Result<Option<PathBuf>> {
    for host in entries("/sys/class/scsi_host") {
        fs::write(host.join("scan"), "- - -").context("cannot rescan the SCSI bus")?;
    }
    // A SCSI device is called host:channel:target:LUN.
    let mut disks = entries("/sys/bus/scsi/devices")
        .filter(|device| device.to_string_lossy().ends_with(&format!(":0:0:{lun}")))
        .flat_map(|device| entries(device.join("block")));
    Ok(disks.next().and_then(|disk| Some(Path::new("/dev").join(disk.file_name()?))))
}

fn by_serial_number(handle: &str) -> PathBuf {
    let name = handle.rsplit('/').next().unwrap_or_default();
    let suffix = if handle.contains("/regions/") { "_regional" } else { "" };
    format!("/dev/disk/by-id/scsi-0Google_PersistentDisk_{name}{suffix}").into()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
