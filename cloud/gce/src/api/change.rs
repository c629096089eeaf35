//! One attach or detach, from its place in the queue to the read that shows it done.

use std::sync::Arc;
use std::time::Duration;

use berth_provider::Rank;
use berth_state::Device;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Api, Error, Region, request_id};
use crate::id::{DiskPath, InstancePath};
use crate::model::Mode;

const CONFIRMING_READS: usize = 5;
const BETWEEN_CONFIRMING_READS: Duration = Duration::from_secs(1);

pub(crate) enum Change {
    Attach { mode: Mode, force: bool },
    Detach(Device),
}

/// The right to send one change about a disk, without queueing and with no earlier one under way.
pub(crate) struct Turn<'a> {
    api: &'a Api,
    region: Arc<Region>,
    instance: &'a InstancePath,
    disk: &'a DiskPath,
    rank: Rank,
}

impl Api {
    /// All the waiting comes first, so that the caller's reads are fresh when it sends.
    pub(crate) async fn turn<'a>(
        &'a self,
        instance: &'a InstancePath,
        disk: &'a DiskPath,
        rank: Rank,
    ) -> Result<Turn<'a>, Error> {
        let region = self.regions.get(&instance.zone.quota_key())?;
        region.writes.reserve_ranked(rank).await?;
        // Rule 5: an earlier detach that is still queued would run after this attach, or the
        // reverse.
        let since = Instant::now();
        for earlier in self.unfinished_operations(instance).await? {
            if earlier.may_concern(disk) {
                self.follow(&instance.zone, earlier, since, rank).await?;
            }
        }
        Ok(Turn { api: self, region, instance, disk, rank })
    }
}

impl Turn<'_> {
    /// `Ok` once the operation has ended and the instance shows its effect.
    pub(crate) async fn change(self, change: Change) -> Result<(), Error> {
        let (call, request) = self.request(&change);
        let request =
            request.query(&[("requestId", request_id::new(&self.disk.device()).to_string())]);
        let accepted = self.api.send(call, &self.region.writes, request).await?;
        let ended = self.api.follow(&self.instance.zone, accepted, Instant::now(), self.rank);
        ended.await?.result(call)?;
        let expected = matches!(change, Change::Attach { .. }).then(|| self.disk.device());
        self.confirm(expected).await
    }

    fn request(&self, change: &Change) -> (&'static str, RequestBuilder) {
        let post = |verb| self.api.request(Method::POST, &format!("{}/{verb}", self.instance));
        match change {
            Change::Attach { mode, force } => {
                let body = json!({
                    "source": self.disk.to_string(),
                    "deviceName": self.disk.device(),
                    "mode": mode,
                    "type": "PERSISTENT",
                });
                let request = post("attachDisk").query(&[("forceAttach", force.then_some(true))]);
                ("instances.attachDisk", request.json(&body))
            }
            Change::Detach(device) => {
                let request = post("detachDisk").query(&[("deviceName", device)]);
                // Google's front end refuses a POST that does not state its length.
                ("instances.detachDisk", request.header(CONTENT_LENGTH, 0))
            }
        }
    }

    /// Rule 3. By now the name may also belong to a new instance, with other disks.
    async fn confirm(&self, expected: Option<Device>) -> Result<(), Error> {
        let mut cause = None;
        for attempt in 0..CONFIRMING_READS {
            if attempt > 0 {
                sleep(BETWEEN_CONFIRMING_READS).await;
            }
            match self.api.instance(self.instance, self.rank).await {
                Ok(instance) => {
                    let entry = instance.as_ref().map(|it| it.data_disk(self.disk)).transpose()?;
                    if entry.flatten().map(|entry| &entry.device_name) == expected.as_ref() {
                        return Ok(());
                    }
                    cause = None;
                }
                Err(error) => cause = Some(error.failure),
            }
        }
        let unseen =
            || Error::unclear("the operation has ended, but the instance does not show it");
        Err(cause.map_or_else(unseen, Error::unclear))
    }
}
