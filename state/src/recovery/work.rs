//! What this process remembers of a node while recovery has work there. A restart may lose all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::reads::Read;
use super::{Answer, Note, Placement, Pod, PowerOffOutcome, Record, Request, Silence, Wait};
use crate::clock::{Backoff, Retry};
use crate::model::{DiskId, Failure, Location, Power, Reading, Reply, Time, Uid};

/// While its power cannot be read for this long, a machine could stop and start.
const UNSEEN_START_TAKES: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Hash)]
pub(super) struct Work {
    pub pods: Read<BTreeMap<Uid, Pod>>,
    pub placement: Read<Placement>,
    pub local_disks: Read<bool>,
    /// `None` for a disk that the cloud does not find.
    pub locations: BTreeMap<DiskId, Read<Option<Location>>>,
    /// The last record that was sent, and what to say once the Node shows it.
    sent: Option<(Option<Record>, Vec<Note>)>,
    is_writing: bool,
    /// The cached Node may be behind, so the next write follows a read.
    pub write_failed_at: Option<Time>,
    deletions: BTreeMap<Uid, Deletion>,
    retry: Retry,
    failure: Option<Failure>,
    /// The pods that were there when the machine was first found stopped.
    first_pods: Option<BTreeSet<Uid>>,
    /// When the machine was last not running, or may have been started unseen.
    not_running_at: Time,
    unreadable_since: Option<Time>,
    power_off: PowerOff,
}

#[derive(Clone, Hash)]
struct Deletion {
    is_forced: bool,
    /// What to say afterwards, until the request is answered.
    note: Option<Note>,
}

/// How far this process has come with the power-off that it recorded.
#[derive(Clone, Default, Hash)]
pub(super) enum PowerOff {
    /// It has recorded none, or has sent the request. One that the cloud accepted can still fail.
    #[default]
    Unknown,
    Recorded(Silence),
    Sent(Note),
    Refused(Failure, Time),
}

impl Work {
    /// Fails while the last write or deletion that went wrong holds back the next.
    pub(super) fn may_send(&self, now: Time) -> Result<(), Wait> {
        if now < self.retry.at() { Err(self.wait()) } else { Ok(()) }
    }

    pub(super) fn retry_at(&self) -> Time {
        self.retry.at()
    }

    pub(super) fn wait(&self) -> Wait {
        self.failure.clone().map_or(Wait::InProgress, Wait::Failed)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.is_writing
    }

    /// A record that the Node may come to have.
    pub(super) fn unconfirmed_record(&self) -> Option<&Record> {
        self.sent.as_ref()?.0.as_ref()
    }

    pub(super) fn has_deleted(&self, pod: &Uid) -> bool {
        self.deletions.contains_key(pod)
    }

    pub(super) fn has_force_deleted(&self, pod: &Uid) -> bool {
        self.deletions.get(pod).is_some_and(|deletion| deletion.is_forced)
    }

    pub(super) fn is_new_since_failover(&self, pod: &Uid) -> bool {
        self.first_pods.as_ref().is_some_and(|first| !first.contains(pod))
    }

    pub(super) fn not_running_at(&self) -> Time {
        self.not_running_at
    }

    pub(super) fn power_off(&self) -> &PowerOff {
        &self.power_off
    }

    pub(super) fn awaits_an_answer(&self) -> bool {
        self.is_writing
            || self.pods.is_in_flight()
            || self.placement.is_in_flight()
            || self.local_disks.is_in_flight()
            || self.locations.values().any(Read::is_in_flight)
            || self.deletions.values().any(|deletion| deletion.note.is_some())
            || matches!(self.power_off, PowerOff::Sent(_))
    }

    /// `None` for a read that failed.
    pub(super) fn on_power_read(&mut self, power: Option<Power>, at: Time) {
        let has_gap = self.unreadable_since.is_some_and(|since| at >= since + UNSEEN_START_TAKES);
        if has_gap || power.is_some_and(|power| power != Power::Running) {
            self.not_running_at = at;
        }
        self.unreadable_since = power.is_none().then(|| self.unreadable_since.unwrap_or(at));
    }

    pub(super) fn on_stopped(&mut self, pods: BTreeSet<Uid>) {
        self.first_pods.get_or_insert(pods);
    }

    pub(super) fn on_heard(&mut self) {
        self.first_pods = None;
        if matches!(self.power_off, PowerOff::Refused(..)) {
            self.power_off = PowerOff::Unknown;
        }
    }

    pub(super) fn on_power_off_recorded(&mut self, intent: Silence) {
        self.power_off = PowerOff::Recorded(intent);
    }

    /// `notes` are said once the request has taken effect.
    pub(super) fn on_sent(&mut self, request: &Request, mut notes: Vec<Note>, now: Time) {
        match request {
            Request::Snapshot { .. } => self.pods.on_sent(now),
            Request::Placement(_) => self.placement.on_sent(now),
            Request::LocalDisks(_) => self.local_disks.on_sent(now),
            Request::Locate(_, disk) => {
                self.locations.entry(disk.clone()).or_default().on_sent(now)
            }
            Request::SetRecord { record, .. } => {
                (self.sent, self.is_writing) = (Some((record.clone(), notes)), true);
            }
            Request::ForceDelete { pod, .. } | Request::Delete(pod) => {
                let is_forced = matches!(request, Request::ForceDelete { .. });
                let deletion = Deletion { is_forced, note: notes.pop() };
                self.deletions.insert(pod.at.uid.clone(), deletion);
            }
            Request::PowerOff { .. } => {
                self.power_off = notes.pop().map_or(PowerOff::Unknown, PowerOff::Sent);
            }
        }
    }

    /// The Node itself shows that a write took effect, since the reply may be lost.
    pub(super) fn on_record(&mut self, record: Option<&Record>) -> Vec<Note> {
        let confirmed = self.sent.take_if(|(sent, _)| sent.as_ref() == record);
        confirmed.map(|(_, notes)| notes).unwrap_or_default()
    }

    /// Returns what there is to say now.
    pub(super) fn on_answer(
        &mut self,
        answer: Answer,
        now: Time,
        jitter: &mut fastrand::Rng,
    ) -> Option<Note> {
        match answer {
            Answer::Snapshot(snapshot) => self.pods.on_answer(snapshot.map(|it| it.pods), now),
            Answer::Placement(placement) => self.placement.on_answer(placement, now),
            Answer::LocalDisks(has_any) => self.local_disks.on_answer(has_any, now),
            Answer::Located(disk, reading) => {
                let location = match reading {
                    Reading::Found(location) => Ok(Some(location)),
                    Reading::NotFound => Ok(None),
                    Reading::Unknown(failure) => Err(failure),
                };
                self.locations.get_mut(&disk)?.on_answer(location, now);
            }
            Answer::RecordSet(reply) => {
                self.is_writing = false;
                match reply {
                    Reply::Done(_) | Reply::Gone => self.on_success(),
                    Reply::Conflict => {
                        self.sent = None;
                        self.on_failure(None, now, jitter);
                    }
                    Reply::Failed(failure) => self.on_failure(Some(failure), now, jitter),
                }
            }
            Answer::Deleted(pod, Ok(())) => {
                self.on_success();
                return self.deletions.get_mut(&pod)?.note.take();
            }
            Answer::Deleted(pod, Err(failure)) => {
                self.deletions.remove(&pod);
                self.on_failure(Some(failure), now, jitter);
            }
            Answer::PowerOff(outcome) => {
                let PowerOff::Sent(note) = std::mem::take(&mut self.power_off) else { return None };
                let PowerOffOutcome::Refused(failure) = outcome else { return Some(note) };
                self.power_off = PowerOff::Refused(failure, now);
                self.local_disks.discard();
            }
        }
        None
    }

    fn on_success(&mut self) {
        (self.retry, self.failure, self.write_failed_at) = Default::default();
    }

    fn on_failure(&mut self, failure: Option<Failure>, now: Time, jitter: &mut fastrand::Rng) {
        self.retry.fail(Backoff::API, now, jitter);
        (self.failure, self.write_failed_at) = (failure, Some(now));
        self.pods.discard();
    }
}
