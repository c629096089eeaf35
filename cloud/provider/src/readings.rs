//! Reads about many machines: in groups that one listing can serve, page by page.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_state::{Failure, MachineId, Power, Reading, Unserved};
use futures::future::{join, join_all};
use tokio::sync::SetOnce;
use tokio::time::sleep;

const MAX_PAGES: usize = 500;
/// Short enough that the other groups' readings are still fresh when they arrive.
const LONGEST_POWER_READ: Duration = Duration::from_secs(10);

/// One reading for each machine. `read` gets a group's machines, and answers in their order.
pub async fn read_in_groups<M, G: Ord, T, F: Future<Output = Vec<Reading<T>>>>(
    machines: &[MachineId],
    parse: impl Fn(&str) -> Result<M, Unserved>,
    group_of: impl Fn(&M) -> G,
    read: impl Fn(G, Vec<M>) -> F,
) -> Vec<(MachineId, Reading<T>)> {
    let mut readings = Vec::with_capacity(machines.len());
    let mut groups = BTreeMap::<G, (Vec<MachineId>, Vec<M>)>::new();
    for id in machines {
        match parse(id.as_str()) {
            Ok(machine) => {
                groups.entry(group_of(&machine)).or_default().extend([(id.clone(), machine)])
            }
            Err(unserved) => readings.push((id.clone(), Reading::Unknown(Failure::new(unserved)))),
        }
    }
    let (ids, reads): (Vec<_>, Vec<_>) =
        groups.into_iter().map(|(group, (ids, machines))| (ids, read(group, machines))).unzip();
    let answers = join_all(reads).await.into_iter().flatten();
    readings.extend(ids.into_iter().flatten().zip(answers));
    readings
}

/// Like [`read_in_groups`], but a group that hangs is given up once another has answered. A failover
/// in one zone or account must not wait for an outage in another.
pub async fn read_power_in_groups<M, G: Ord, F: Future<Output = Vec<Reading<Power>>>>(
    machines: &[MachineId],
    parse: impl Fn(&str) -> Result<M, Unserved>,
    group_of: impl Fn(&M) -> G,
    read: impl Fn(G, Vec<M>) -> F,
) -> Vec<(MachineId, Reading<Power>)> {
    let one_has_answered = &SetOnce::new();
    read_in_groups(machines, parse, group_of, |group, members| {
        let (count, readings) = (members.len(), read(group, members));
        async move {
            tokio::select! {
                biased;
                readings = readings => {
                    one_has_answered.set(()).ok();
                    readings
                }
                _ = join(sleep(LONGEST_POWER_READ), one_has_answered.wait()) => {
                    let failure = Failure::new("the cloud did not give the power state in time");
                    vec![Reading::Unknown(failure); count]
                }
            }
        }
    })
    .await
}

/// Items, and the token of the next page.
pub type Page<T> = (Vec<T>, Option<String>);

#[derive(Debug, thiserror::Error)]
#[error("a listing went past the limit of {MAX_PAGES} pages")]
pub struct TooManyPages;

/// A whole listing, or none of it. A page may be short or empty and still have a successor.
pub async fn all_pages<T, E: From<TooManyPages>, F: Future<Output = Result<Page<T>, E>>>(
    page: impl Fn(Option<String>) -> F,
) -> Result<Vec<T>, E> {
    let (mut all, mut token) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
    Err(TooManyPages.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each machine is a group, whose read takes as many seconds as its ID says.
    async fn are_read(seconds: &[&str]) -> Vec<bool> {
        let machines: Vec<_> = seconds.iter().map(MachineId::new).collect();
        let read = async |seconds, _| {
            sleep(Duration::from_secs(seconds)).await;
            vec![Reading::Found(Power::Stopped)]
        };
        let parse = |id: &str| Ok(id.parse::<u64>().unwrap());
        let readings = read_power_in_groups(&machines, parse, |seconds| *seconds, read).await;
        readings.into_iter().map(|(_, reading)| matches!(reading, Reading::Found(_))).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_power_read_is_given_up_only_if_it_holds_up_another() {
        assert_eq!(are_read(&["1", "9", "60"]).await, [true, true, false]);
        assert_eq!(are_read(&["60"]).await, [true]);
    }

    #[tokio::test]
    async fn a_listing_without_an_end_is_given_up() {
        let endless = async |_| Ok::<Page<u8>, TooManyPages>((vec![1], Some("more".into())));
        assert!(all_pages(endless).await.is_err());
    }
}
