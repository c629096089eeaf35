//! Bounds on the memory that a cloud's replies can take: each, all together, and once parsed.

use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// For a reply about one machine, disk, operation or token, and for an error.
pub const MAX_RESOURCE_BYTES: usize = 4 << 20;
/// A page of 1,000 VMs with 64 disks each is about half of this.
pub const MAX_PAGE_BYTES: usize = 64 << 20;

/// Replies up to this size never wait, since the bound on calls in flight limits their sum.
const LARGEST_SMALL_REPLY: usize = 1 << 20;
const LARGE_REPLIES_AT_ONCE: usize = 2;
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(60);

/// Reads the bodies of one cloud's replies, and lets only a few large ones into memory at a time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BodyReader {
    room: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BodyError<E> {
    #[error(transparent)]
    Broken(E),
    #[error("the reply is over {} MiB", .limit >> 20)]
    TooLarge { limit: usize },
    #[error("the reply is large, and waited too long behind other large replies")]
    NoRoom,
}

/// A large body counts against the limit until its last `Bytes` is dropped.
#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for BodyReader {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(LARGE_REPLIES_AT_ONCE)) }
    }
}

impl BodyReader {
    /// The whole body, if it has at most `limit` bytes. Drop it before reading another.
    pub async fn read<E>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        limit: usize,
    ) -> Result<Bytes, BodyError<E>> {
        let (mut chunks, mut body) = (pin!(chunks), Body::default());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(BodyError::Broken)?;
            let length = body.bytes.len() + chunk.len();
            if length > limit {
                return Err(BodyError::TooLarge { limit });
            }
            if length > LARGEST_SMALL_REPLY && body.room.is_none() {
                let room = timeout(LONGEST_WAIT_FOR_ROOM, self.room.clone().acquire_owned()).await;
                body.room = Some(room.ok().and_then(Result::ok).ok_or(BodyError::NoRoom)?);
            }
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(Bytes::from_owner(body))
    }
}

/// A list that fails to parse past `N` entries. An entry of three bytes can take fifty once parsed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AtMost<T, const N: usize> {
    pub entries: Vec<T>,
}

impl<T, const N: usize> Default for AtMost<T, N> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(PhantomData))
    }
}

struct Entries<T, const N: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Entries<T, N> {
    type Value = AtMost<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of at most {N} entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            if entries.len() == N {
                return Err(de::Error::invalid_length(N + 1, &self));
            }
            entries.push(entry);
        }
        Ok(AtMost { entries })
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    async fn read(reader: &BodyReader, mebibytes: usize) -> Result<Bytes, BodyError<()>> {
        let chunks = stream::repeat(Ok(Bytes::from(vec![b' '; 1 << 20]))).take(mebibytes);
        reader.read(chunks, MAX_RESOURCE_BYTES).await
    }

    #[tokio::test]
    async fn a_body_may_reach_its_limit_and_not_pass_it() {
        let reader = BodyReader::default();
        assert_eq!(read(&reader, 4).await.unwrap().len(), MAX_RESOURCE_BYTES);
        assert!(matches!(read(&reader, usize::MAX).await, Err(BodyError::TooLarge { .. })));
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_take_turns_and_small_ones_pass() {
        let reader = BodyReader::default();
        let held = (read(&reader, 2).await.unwrap(), read(&reader, 2).await.unwrap());
        assert!(read(&reader, 1).await.is_ok());
        assert!(matches!(read(&reader, 2).await, Err(BodyError::NoRoom)));
        drop(held);
        assert!(read(&reader, 2).await.is_ok());
    }

    #[test]
    fn a_list_may_reach_its_limit_and_not_pass_it() {
        let parse = serde_json::from_str::<AtMost<u8, 2>>;
        assert_eq!(parse("[1, 2]").unwrap().entries, [1, 2]);
        assert!(parse("[1, 2, 3]").is_err());
    }
}
