//! One watch request, as a stream of changes.

use std::io;
use std::time::Duration;

use berth_state::{Version, Watch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

use crate::cluster::api::{Api, Error, StatusReply};
use crate::cluster::slim::{self, Kind};

/// Short, because only its end shows that a quiet watch is alive. Resuming costs no list.
pub(super) const LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(LIFETIME.as_secs() + 4);
/// The API server takes requests of 3 MiB, and JSON may need six bytes for one.
const MAX_OBJECT_BYTES: usize = 32 << 20;

pub(super) struct Stream(BoxStream<'static, Result<String, LinesCodecError>>);

pub(super) struct Step<K: Kind> {
    pub version: Version,
    /// `None` for a bookmark.
    pub change: Option<Watch<K::Key, K>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Stream {
    pub(super) async fn open(api: &Api, collection: &str, from: Version) -> Result<Self, Error> {
        let path = format!(
            "{collection}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            LIFETIME.as_secs(),
            from.0
        );
        let body = api.open_stream(path).await?.into_data_stream().map_err(io::Error::other);
        let lines = LinesCodec::new_with_max_length(MAX_OBJECT_BYTES);
        Ok(Self(FramedRead::new(StreamReader::new(body), lines).boxed()))
    }

    /// `None` once the server has ended the watch.
    pub(super) async fn next<K: Kind>(&mut self) -> Result<Option<Step<K>>, Error> {
        let line = match timeout(LONGEST_SILENCE, self.0.try_next()).await {
            Ok(Ok(Some(line))) => line,
            Ok(Ok(None)) => return Ok(None),
            Ok(Err(LinesCodecError::MaxLineLengthExceeded)) => {
                return Err(Error::TooLarge(MAX_OBJECT_BYTES));
            }
            Ok(Err(error)) => return Err(Error::Unreachable(format!("the watch broke: {error}"))),
            Err(_) => return Err(Error::TimedOut),
        };
        let Line { kind, object } = serde_json::from_str(&line)?;
        let object = object.get().as_bytes();
        Ok(Some(match kind {
            "ERROR" => {
                let reply: StatusReply = serde_json::from_slice(object)?;
                let status =
                    StatusCode::from_u16(reply.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                return Err(reply.into_error(status, None));
            }
            "BOOKMARK" => Step { version: slim::version_of(object)?, change: None },
            _ => {
                let object = slim::parse::<K>(object)?;
                let change = if kind == "DELETED" { Watch::Deleted } else { Watch::Applied };
                Step { version: object.revision.version, change: Some(change(object)) }
            }
        }))
    }
}
