//! A handle that has a project's number means a disk in the node's project, as it does to the stock
//! driver. Links name projects only by their ID, so an attach checks that the two are one project.

use berth_provider::Rank;
use berth_state::{Failure, Outcome};
use futures::future::try_join;

use crate::api::{Api, Error};
use crate::id::DiskPath;

/// The outcome of the attach, unless both paths lead to one disk.
pub(crate) async fn mismatch(
    api: &Api,
    by_number: &DiskPath,
    by_id: &DiskPath,
    rank: Rank,
) -> Result<Option<Outcome>, Error> {
    Ok(match try_join(api.disk(by_number, rank), api.disk(by_id, rank)).await? {
        (None, _) => Some(Outcome::VolumeGone),
        (Some(named), Some(near)) if named.id.is_some() && named.id == near.id => None,
        (Some(_), _) => Some(Outcome::Refused(Failure::new(
            "the volume handle has the number of a project other than the node's; make the \
             PersistentVolume again with that project's ID in its handle",
        ))),
    })
}
