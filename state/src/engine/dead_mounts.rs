//! The warning about a mount whose disk went away. It starts with that mount, and ends only on
//! evidence of a new one: the volume has left `volumesInUse`, or the node has booted.

use std::time::Duration;

use super::{Engine, Item};
use crate::dead_mount::{DeadMount, Unconfirmed};
use crate::plan::View;
use crate::{Action, Mode, Node, NodeName, Note, Notice, PairKey, Subject, Time, remount_commands};

pub(super) const RESTART_NEEDED: &str = "restart-needed";
const MAX_EVENT_BYTES: usize = 1024;
/// A boot triggers a verification. A disk that this one misses was gone before kubelet could mount.
const VERIFIED_AFTER_BOOT: Duration = Duration::from_secs(5);

impl Engine {
    /// The disk went away or moved. The cached Node may be too old to say whether it was mounted.
    pub(super) fn suspect_dead_mount(&mut self, key: &PairKey, missing_since: Option<Time>) {
        let Some(node) = self.world.actual.nodes.get(&key.node) else { return };
        let pods = self.world.desired.wants(key).iter().map(|want| want.pod.uid.clone());
        let unconfirmed = Some(Unconfirmed { noticed: self.world.now, missing_since });
        let mount = DeadMount { boot: node.boot_id.clone(), pods: pods.collect(), unconfirmed };
        let record = self.world.actual.record_mut(&key.node);
        record.dead_mounts.insert(key.volume.clone(), mount);
        self.agenda.mark(Item::Node(key.node.clone()));
    }

    pub(super) fn inherit_dead_mount(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key).filter(|it| it.mode() != Mode::Monitor) else {
            return;
        };
        let (Some(attachment), Some(record)) = (view.attachment, view.valid_record()) else {
            return;
        };
        let boot = view.node.and_then(|node| node.boot_id.as_ref());
        // A repair shows in the status first, and its process may have ended before the record.
        let unrecorded = attachment.status.repair_started().is_some_and(|started| {
            let counted = record.repairs.last().is_some_and(|at| *at >= started.unix_seconds());
            !counted && !record.repair_held && record.boot.as_ref() == boot
        });
        match DeadMount::from_stored(&record.restart_pods, boot) {
            Some(mount) => {
                let mounts = &mut self.world.actual.record_mut(&key.node).dead_mounts;
                mounts.entry(key.volume.clone()).or_insert(mount);
                self.review_dead_mounts(&key.node, None);
            }
            None if unrecorded => self.suspect_dead_mount(key, None),
            None => {}
        }
    }

    /// `before` is the last state of the same Node, if it has just changed.
    pub(super) fn review_dead_mounts(&mut self, name: &NodeName, before: Option<&Node>) {
        let actual = &mut self.world.actual;
        let (Some(node), Some(record)) = (actual.nodes.get(name), actual.records.get_mut(name))
        else {
            return;
        };
        let (fresh_as_of, booted_at) = (record.fresh_as_of, record.booted_at);
        record.dead_mounts.retain(|volume, mount| {
            let in_use = node.in_use.contains(volume);
            let Some(Unconfirmed { noticed, missing_since }) = mount.unconfirmed else {
                let booted = node.boot_id.is_some() && node.boot_id != mount.boot;
                // A Node that was made again starts with an empty list, which tells nothing.
                let unmounted = !in_use && before.is_some_and(|it| it.in_use.contains(volume));
                return !booted && !unmounted;
            };
            if fresh_as_of < noticed {
                return true;
            }
            (mount.unconfirmed, mount.boot) = (None, node.boot_id.clone());
            let since_boot = |(missing, booted)| missing <= booted + VERIFIED_AFTER_BOOT;
            in_use && !missing_since.zip(booted_at).is_some_and(since_boot)
        });
    }

    /// For an unmount that no event showed, as it came before this process or its list.
    pub(super) fn refresh_dead_mount(&mut self, key: &PairKey) {
        let Some(view) = View::new(&self.world, key) else { return };
        let held = view.pair.presence.device().is_some();
        let confirmed = view.dead_mount().is_some_and(|it| it.unconfirmed.is_none());
        if confirmed && held && !view.may_be_mounted() {
            self.world.actual.record_mut(&key.node).dead_mounts.remove(&key.volume);
        }
    }

    /// Events expire, so the warning is repeated for as long as it holds.
    pub(super) fn remind_of_dead_mount(&mut self, key: &PairKey) {
        let now = self.world.now;
        let Some(view) = View::new(&self.world, key) else { return };
        let pods = view.pods_on_dead_mount();
        let pods: Vec<_> = pods.iter().map(|want| want.pod.clone()).collect();
        let Some(pair) = self.world.actual.pair_mut(key) else { return };
        if pods.is_empty() {
            return pair.progress.told.forget(RESTART_NEEDED);
        }
        let (due, again) = pair.progress.told.due(RESTART_NEEDED, now);
        let note = Note::RestartNeeded { volume: pair.title() };
        let notices = (pods.into_iter().filter(|_| due))
            .map(|pod| Notice { subject: Subject::Pod(pod), note: note.clone() });
        self.actions.extend(notices.map(Action::Notify));
        self.wake_pair_at(key, again);
    }

    /// The text of the Kubernetes event for a notice that the last poll gave.
    pub fn message(&self, notice: &Notice) -> String {
        let Some(commands) = self.commands_for(notice) else { return notice.note.to_string() };
        let whole = format!("{}: {}", notice.note, commands.join(" && "));
        match &notice.subject {
            // Commands that were cut short could leave the node cordoned.
            Subject::Pod(pod) if whole.len() > MAX_EVENT_BYTES => {
                let (name, namespace) = (&pod.name.name, &pod.name.namespace);
                format!(
                    "{}. For the commands: berth explain pod/{name} -n {namespace}",
                    notice.note
                )
            }
            _ => whole,
        }
    }

    fn commands_for(&self, Notice { subject, note }: &Notice) -> Option<Vec<String>> {
        let (Subject::Pod(pod), Note::RestartNeeded { volume }) = (subject, note) else {
            return None;
        };
        let node = &self.world.desired.resolution(&pod.name)?.node;
        let (key, pair) = self.world.actual.pairs_on_node(node).find(|(key, pair)| {
            pair.title() == *volume && self.world.desired.wants(key).iter().any(|it| it.pod == *pod)
        })?;
        let pods = self.world.desired.wants(key).iter().map(|want| &want.pod.name);
        Some(remount_commands(node, pair.attachment.as_ref()?, pods))
    }
}
