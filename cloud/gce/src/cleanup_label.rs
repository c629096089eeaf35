//! The label by which the stock driver finds disks that it made and nobody used.
//!
//! With `--enable-disk-cleanup`, the driver deletes a disk that still has this label once its claim
//! is gone, even under a PersistentVolume that says `Retain`. Its own attach replaces the label, so
//! Berth's must too.

use std::time::Duration;

use berth_provider::{Caveat, Rank, Urgency};
use berth_state::{DiskId, Failure};
use futures::future::join_all;
use tokio::time::sleep;

use crate::api::{Api, Error, Kind};
use crate::id::DiskPath;
use crate::model::Disk;

const LABEL: &str = "volume-publish-status-gke-io";
const NEVER_USED: &str = "provisioning";
/// The driver sets this value when it attaches a disk, and leaves it afterwards.
const USED: &str = "attaching";

/// The driver labels either every new disk or none, so a sample is enough.
const SAMPLED_DISKS: usize = 50;
const CONFIRMING_READS: usize = 10;
const BETWEEN_CONFIRMING_READS: Duration = Duration::from_secs(1);

pub(crate) fn is_on(disk: &Disk) -> bool {
    disk.labels.get(LABEL).is_some_and(|value| value == NEVER_USED)
}

/// `Ok` once a read shows the disk without the label. After an error, no attach has been sent.
pub(crate) async fn replace(
    api: &Api,
    path: &DiskPath,
    disk: &Disk,
    rank: Rank,
) -> Result<(), Error> {
    let mut labels = disk.labels.clone();
    labels.insert(LABEL.into(), USED.into());
    let sent = api.set_labels(path, &labels, &disk.label_fingerprint, rank).await;
    // Reading the disk needs no right on regional operations. After a refusal, one read shows
    // whether somebody else was quicker.
    for attempt in 0..if sent.is_ok() { CONFIRMING_READS } else { 1 } {
        if attempt > 0 {
            sleep(BETWEEN_CONFIRMING_READS).await;
        }
        if api.disk(path, rank).await?.is_some_and(|disk| !is_on(&disk)) {
            return Ok(());
        }
    }
    let cause = match sent {
        Err(error) if matches!(error.kind, Kind::Throttled(_)) => return Err(error),
        Err(error) => error.failure,
        Ok(()) => Failure::new("the change was accepted, but the disk does not show it"),
    };
    Err(Failure::new(format!(
        "the disk driver's cleanup may delete a disk labelled {LABEL}={NEVER_USED}, so allow Berth \
         compute.disks.setLabels, or set that label to {USED} by hand: {cause}"
    ))
    .into())
}

/// Replaces the label of a detached disk that still has it, since its claim may be deleted next.
pub(crate) async fn replace_after_use(api: &Api, disk: &DiskId) {
    let rank = Urgency::Background.into();
    let Ok(path) = DiskPath::parse(disk.as_str()) else { return };
    if let Ok(Some(found)) = api.disk(&path, rank).await
        && is_on(&found)
        && let Err(Error { failure, .. }) = replace(api, &path, &found, rank).await
    {
        tracing::warn!(%disk, %failure, "cannot label a detached disk as used");
    }
}

/// A warning if the driver labels disks, since its attaches then need one more right.
pub(crate) async fn caveat(api: &Api, disks: &[DiskId]) -> Option<Caveat> {
    let paths = disks.iter().filter_map(|disk| DiskPath::parse(disk.as_str()).ok());
    let reads = paths.take(SAMPLED_DISKS).map(async |path| api.disk(&path, Rank::SHARED).await);
    let mut found = join_all(reads).await.into_iter().flatten().flatten();
    found.any(|disk| disk.labels.contains_key(LABEL)).then(|| {
        Caveat::new(
            format!(
                "the driver labels disks with {LABEL}, and the right to change that was not tested"
            ),
            "Allow Berth compute.disks.setLabels, or it refuses to attach new disks.",
        )
    })
}
