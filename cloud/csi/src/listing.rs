//! `ListVolumes`, with the nodes that each volume is published on.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_provider::Urgency;
use berth_state::{DiskId, Failure, MachineId};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::Code;

use crate::dialect::{disk_id, machine_id};
use crate::driver::Driver;
use crate::hidden::Hidden;
use crate::messages::{Entry, ListVolumes};
use crate::outcome::describe;

/// This counts the pages of every try.
const MAX_PAGES: usize = 10_000;
const MAX_FRESH_STARTS: usize = 2;
const NOT_VERIFIED: &str =
    "the CSI driver does not list where its volumes are published, so they are not verified";

/// A volume that is missing here is unknown, since paging may skip volumes.
pub(crate) type Listing = HashMap<DiskId, Box<[MachineId]>>;

/// Those who ask while a list is under way share the next one.
#[derive(Default)]
pub(crate) struct Lister(Mutex<Option<(Instant, Listed)>>);

type Listed = Result<Arc<Listing>, Failure>;

impl Lister {
    /// A list that began after this call.
    pub(crate) async fn fresh(&self, driver: &Driver, urgency: Urgency) -> Listed {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((_, listing)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return listing.clone();
        }
        let began = Instant::now();
        last.insert((began, list(driver, urgency).await.map(Arc::new))).1.clone()
    }

    pub(crate) async fn last(&self) -> Option<Arc<Listing>> {
        self.0.lock().await.as_ref()?.1.clone().ok()
    }
}

async fn list(driver: &Driver, urgency: Urgency) -> Result<Listing, Failure> {
    if !driver.identity.lists_nodes {
        return Err(Failure::new(NOT_VERIFIED));
    }
    let (mut listing, mut token, mut fresh_starts) =
        (Listing::new(), String::new(), 0..MAX_FRESH_STARTS);
    for _ in 0..MAX_PAGES {
        let connection = driver.connection().await?;
        let admission = driver.reads.admit(urgency).await.map_err(Failure::new)?;
        let (max_entries, starting_token) = (driver.settings.max_entries.into(), token.clone());
        match driver.call(&connection, admission, ListVolumes { max_entries, starting_token }).await
        {
            Ok(page) => {
                for entry in &page.entries {
                    add(&mut listing, entry);
                }
                if page.next_token.is_empty() {
                    return Ok(listing);
                }
                token = page.next_token;
            }
            // The token has expired.
            Err(status) if status.code() == Code::Aborted && fresh_starts.next().is_some() => {
                (listing, token) = Default::default();
            }
            Err(status) => {
                return Err(Failure::new(describe::<ListVolumes>(&status, &Hidden::default())));
            }
        }
    }
    Err(Failure::new(format!("the CSI driver's list of volumes has over {MAX_PAGES} pages")))
}

/// An entry with no status says nothing. Some drivers list a volume once for each node.
fn add(listing: &mut Listing, Entry { volume, status }: &Entry) -> Option<()> {
    let (disk, status) = (disk_id(&volume.as_ref()?.volume_id).ok()?, status.as_ref()?);
    let nodes = status.published_node_ids.iter().filter_map(|id| machine_id(id).ok());
    let known = listing.entry(disk).or_default();
    *known = BTreeSet::from_iter(nodes.chain(std::mem::take(known))).into_iter().collect();
    Some(())
}
