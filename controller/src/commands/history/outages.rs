//! Adds up a timeline: how long each volume was down, and why.

use berth_state::OutageCause;
use serde::Serialize;

use super::timestamp;
use crate::history::Entry;

/// A pod that turns Ready later than this after the outage does so for another reason.
const READY_WITHIN_SECONDS: u64 = 15 * 60;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outage {
    volume: String,
    cause: OutageCause,
    began: String,
    /// Until the volume could be mounted again. `None` if no end is on record.
    seconds: Option<u64>,
    /// Until its pod was Ready again, if the pod still shows that.
    seconds_until_ready: Option<u64>,
    pub message: String,
}

/// `entries` are in the order of their times.
pub(super) fn of(entries: &[Entry], now: u64) -> Vec<Outage> {
    let mut outages = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let Some((outage, volume)) = entry.outage.as_ref().zip(entry.volumes.first()) else {
            continue;
        };
        let is_same = |it: &&Entry| it.outage == entry.outage && it.volumes == entry.volumes;
        if entries[..index].iter().any(|it| is_same(&it)) {
            continue;
        }
        let end = entries[index..].iter().filter(is_same).find(|it| it.reason == "OutageEnded");
        let ready = end.and_then(|end| {
            let is_in_time = |it: &Entry| {
                (end.at..=end.at.saturating_add(READY_WITHIN_SECONDS)).contains(&it.at)
            };
            entries.iter().find(|it| {
                it.reason == "PodReady"
                    && is_in_time(it)
                    && it.pods.iter().any(|pod| end.pods.contains(pod))
            })
        });
        let [seconds, seconds_until_ready] =
            [end, ready].map(|it| Some(it?.at.saturating_sub(outage.since)));
        let (began, cause) = (timestamp(outage.since), berth_state::Outage::from(outage.clone()));
        let length = match (seconds, seconds_until_ready) {
            (Some(down), Some(ready)) => {
                format!("was down for {}, and its pod was Ready after {}", span(down), span(ready))
            }
            (Some(down), None) => format!("was down for {}", span(down)),
            (None, _) => format!(
                "went down {} ago, and no end is on record",
                span(now.saturating_sub(outage.since))
            ),
        };
        let message = format!("Volume {volume} {length}. It began at {began}: {cause}.");
        outages.push(Outage {
            volume: volume.clone(),
            cause: outage.cause,
            began,
            seconds,
            seconds_until_ready,
            message,
        });
    }
    outages
}

/// A leader that stops just after an outage leaves it open on its Lease, and the next ends it again.
pub(super) fn drop_second_ends(entries: &mut Vec<Entry>) {
    let ends: Vec<_> = entries.iter().filter(|it| it.reason == "OutageEnded").cloned().collect();
    let is_second = |end: &&Entry| {
        ends.iter()
            .any(|it| it.at < end.at && (&it.outage, &it.volumes) == (&end.outage, &end.volumes))
    };
    for end in ends.iter().filter(|it| it.outage.is_some()).filter(is_second) {
        let is_its_own =
            |it: &Entry| ["OutageEnded", "VolumeAttached"].contains(&it.reason.as_str());
        entries.retain(|it| !(it.at == end.at && it.volumes == end.volumes && is_its_own(it)));
    }
}

fn span(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, _) => format!("{hours}h{minutes}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::election::StoredOutage;

    fn entry(at: u64, reason: &str, since: Option<u64>) -> Entry {
        let outage = since.map(|since| StoredOutage {
            cause: OutageCause::NodeDown,
            node: "n1".into(),
            since,
        });
        let (volumes, pods) = (vec!["pv".into()], vec!["db/pg-0".into()]);
        Entry { at, reason: reason.into(), outage, volumes, pods, ..Entry::default() }
    }

    #[test]
    fn an_outage_that_the_next_leader_ends_again_is_shown_to_end_once() {
        let end = |at| [entry(at, "VolumeAttached", None), entry(at, "OutageEnded", Some(10))];
        let mut entries = [end(51), end(55)].concat();
        drop_second_ends(&mut entries);
        assert_eq!(Vec::from_iter(entries.iter().map(|it| it.at)), [51, 51]);
    }

    #[test]
    fn each_outage_is_counted_once_even_if_only_one_of_its_ends_is_on_record() {
        let entries = [
            entry(50, "OutageEnded", Some(10)),
            entry(1000, "OutageBegan", Some(1000)),
            entry(1420, "OutageEnded", Some(1000)),
            entry(1431, "PodReady", None),
            entry(2000, "OutageBegan", Some(2000)),
        ];
        let outages = of(&entries, 2030);
        let lengths = Vec::from_iter(outages.iter().map(|it| (it.seconds, it.seconds_until_ready)));
        assert_eq!(lengths, [(Some(40), None), (Some(420), Some(431)), (None, None)]);
        assert!(
            outages[1]
                .message
                .starts_with("Volume pv was down for 7m0s, and its pod was Ready after 7m11s")
        );
    }
}
