//! Lists and watches one kind of object.
//!
//! kube's watcher is not used, because the engine must know when a list was requested and at which
//! version it ended, and because one object that does not parse would fail its whole page.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_state::{Event, Version, Watch};
use futures::TryStreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tracing::{debug, info, warn};

use super::api::{self, Api, Request, StatusReply, escape};
use super::slim::{self, Kind};

const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 10_000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Above etcd's own limit on an object, with room for JSON's overhead.
const MAX_OBJECT_BYTES: usize = 16 << 20;
/// Short, because only its end shows that a quiet watch is alive. Resuming costs no list.
const WATCH_SECONDS: u64 = 10;
/// A watch that ends sooner than this counts as a failure, so that it backs off.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error("the reply is not what an API server sends: {0}")]
    Malformed(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("the engine has stopped")]
    Stopped,
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: slim::ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Runs until the engine stops listening. Starts over with a list whenever `relist` is notified.
pub(crate) async fn run<K: Kind>(api: Api, events: mpsc::Sender<Event>, relist: Arc<Notify>) {
    let watcher = Watcher { api, events };
    loop {
        tokio::select! {
            () = watcher.follow::<K>() => return,
            () = relist.notified() => {}
        }
    }
}

/// Asks for no version, which makes the list consistent: a lagging server cannot turn time back.
pub(crate) async fn list<K: Kind>(
    api: &Api,
    events: &mpsc::Sender<Event>,
) -> Result<Version, Error> {
    send::<K>(events, Watch::ListStarted).await?;
    let mut token = String::new();
    for _ in 0..MAX_PAGES {
        let path = format!("{}?limit={PAGE_SIZE}&continue={}", K::PATH, escape(&token));
        let body = api.call_now(Request::get(path), PAGE_TIMEOUT).await?;
        let page: Page<'_> = serde_json::from_slice(&body)?;
        for item in page.items.unwrap_or_default() {
            send::<K>(events, Watch::Listed(slim::parse::<K>(item.get().as_bytes())?)).await?;
        }
        token = page.metadata.next;
        if token.is_empty() {
            send::<K>(events, Watch::ListEnded(page.metadata.resource_version)).await?;
            return Ok(page.metadata.resource_version);
        }
    }
    Err(Error::Malformed(format!("a list went past the limit of {MAX_PAGES} pages")))
}

async fn send<K: Kind>(
    events: &mpsc::Sender<Event>,
    change: Watch<K::Key, K>,
) -> Result<(), Error> {
    events.send(K::event(change)).await.map_err(|_| Error::Stopped)
}

struct Watcher {
    api: Api,
    events: mpsc::Sender<Event>,
}

impl Watcher {
    async fn follow<K: Kind>(&self) {
        // With jitter, at most twice the longest delay: work resumes soon after the server returns.
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(LONGEST_DELAY)
            .with_jitter()
            .without_max_times();
        let mut delays = backoff.build();
        let mut position = None;
        let mut complaint: Option<(bool, String)> = None;
        loop {
            let started = Instant::now();
            let watching = position.is_some();
            let result = match &mut position {
                Some(version) => self.watch::<K>(version).await,
                None => {
                    list::<K>(&self.api, &self.events).await.map(|version| position = Some(version))
                }
            };
            if watching && started.elapsed() >= HEALTHY_AFTER {
                delays = backoff.build();
            }
            match result {
                Err(Error::Stopped) => return,
                Ok(()) if !watching => {
                    if complaint.take_if(|(while_watching, _)| !*while_watching).is_some() {
                        info!(kind = K::NAME, "the API server answers again");
                    }
                    continue;
                }
                Ok(()) => complaint = None,
                Err(error) => {
                    let status = if let Error::Api(error) = &error { error.status() } else { None };
                    // After a break the server may be another, or restored. One that refuses is not, and a list would only add to its load.
                    position =
                        position.filter(|_| matches!(status.map(u16::from), Some(401 | 403 | 429)));
                    let expired = status == Some(StatusCode::GONE);
                    let cause = error.to_string();
                    if expired || complaint.as_ref().is_some_and(|(_, last)| *last == cause) {
                        debug!(kind = K::NAME, cause, "listing again");
                    } else {
                        warn!(kind = K::NAME, cause, "cannot list and watch; trying again");
                        complaint = Some((watching, cause));
                    }
                }
            }
            if !watching || started.elapsed() < HEALTHY_AFTER {
                sleep(delays.next().unwrap_or(LONGEST_DELAY)).await;
            }
        }
    }

    async fn watch<K: Kind>(&self, position: &mut Version) -> Result<(), Error> {
        let path = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            K::PATH,
            position.0
        );
        let body = self.api.open_stream(path).await?.into_data_stream().map_err(io::Error::other);
        let mut lines = FramedRead::new(
            StreamReader::new(body),
            LinesCodec::new_with_max_length(MAX_OBJECT_BYTES),
        );
        let silence = Duration::from_secs(WATCH_SECONDS + 4);
        let broken = |error: &dyn ToString| Error::Broken(error.to_string());
        while let Some(line) = timeout(silence, lines.try_next())
            .await
            .map_err(|error| broken(&error))?
            .map_err(|error| broken(&error))?
        {
            let Line { kind, object } = serde_json::from_str(&line)?;
            let object = object.get().as_bytes();
            match kind {
                "BOOKMARK" => *position = slim::version_of(object)?,
                "ERROR" => {
                    let StatusReply { message, code } = serde_json::from_slice(object)?;
                    let status =
                        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                    return Err(api::Error::Status { status, message }.into());
                }
                _ => {
                    let object = slim::parse::<K>(object)?;
                    *position = object.revision.version;
                    send::<K>(
                        &self.events,
                        if kind == "DELETED" {
                            Watch::Deleted(object)
                        } else {
                            Watch::Applied(object)
                        },
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }
}
