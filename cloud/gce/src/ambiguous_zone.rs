//! A handle that names no zone identifies a disk only if no other zone has a disk of that name.

use berth_provider::Rank;
use berth_state::Failure;
use futures::future::join_all;

use crate::api::{Api, Error};
use crate::id::DiskPath;

/// Rule 6: a zone that cannot be read may hold the volume's data, so that is an error too.
pub(crate) async fn rule_out(api: &Api, disk: &DiskPath, rank: Rank) -> Result<(), Error> {
    let in_doubt = |error: Error| Error {
        failure: Failure::new(format!(
            "the volume handle names no zone, and a disk of the same name in another cannot be \
             ruled out: {}",
            error.failure
        )),
        ..error
    };
    let zones = api.zones_around(&disk.scope, rank).await.map_err(in_doubt)?;
    let others = zones.into_iter().filter(|zone| *zone != disk.scope);
    let others: Vec<_> = others.map(|zone| disk.with_scope(zone)).collect();
    // The results are checked in order, so that the same failure always gives the same message.
    let readings = join_all(others.iter().map(|other| api.disk(other, rank))).await;
    for (other, reading) in others.iter().zip(readings) {
        if reading.map_err(in_doubt)?.is_some() {
            return Err(Failure::new(format!(
                "the volume handle names no zone, and may mean {other}, which is not in this \
                 node's zone; label the PersistentVolume with its disk's zone"
            ))
            .into());
        }
    }
    Ok(())
}
