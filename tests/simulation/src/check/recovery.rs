//! Rules 11 to 14, for each request of recovery as it leaves Berth.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_state::recovery::{Owner, Part, PodRevision, PowerOffOutcome, Record, Request, Wait};
use berth_state::{
    BootId, DiskId, MAX_REPAIRS, MachineId, NamespacedName, NodeName, Power, Time, Volume,
};

use super::facts::STALEST;
use super::forcing::Capped;
use super::{Verdict, ensure};
use crate::berth::LEASE_RENEWAL;
use crate::cloud::disk_of;
use crate::time::earlier_by;
use crate::{Excuse, Rule, World, minutes, seconds};

const ACT_WITHIN: Duration = seconds(2);
const OVERDUE_AFTER: Duration = seconds(11);
/// The longest power read that counts, and then the time to act.
const STOP_HOLDS_FOR: Duration = seconds(7);
/// A renewal may take this long to reach Berth, and then counts until it is overdue.
const HEARD_FOR: Duration = seconds(45);
const RESTART_DEADLINE: Duration = minutes(10);
const UNMOUNT_STORED_WITHIN: Duration = seconds(15);
const UNKNOWN_POWER_OFF_LASTS: Duration = minutes(4);

#[derive(Default)]
pub(super) struct Acts {
    /// The last power-off of each node that the cloud did not refuse.
    power_offs: BTreeMap<NodeName, Time>,
    /// The restarts of each disk that a Lease had time to store.
    restarts: BTreeMap<DiskId, Vec<Time>>,
    /// When each of Berth's processes ended.
    ends: Vec<Time>,
}

impl Acts {
    pub(super) fn saw_restart(&mut self, now: Time) {
        self.ends.push(now);
        // The write that stores a restart can be on its way for a while after Berth has counted it.
        self.restarts.values_mut().for_each(|it| it.retain(|at| now > *at + LEASE_RENEWAL));
    }

    pub(super) fn saw_power_off_end(&mut self, node: &NodeName, outcome: &PowerOffOutcome) {
        if matches!(outcome, PowerOffOutcome::Refused(_)) {
            self.power_offs.remove(node);
        }
    }
}

impl World {
    pub(crate) fn check_recovery_request(&mut self, node: &NodeName, request: &Request) {
        let verdict = match request {
            Request::SetRecord { at, record } if self.api.nodes.revision(node) == Some(at) => {
                self.judge_record(node, record.as_ref())
            }
            Request::SetRecord { .. } => Ok(()),
            Request::ForceDelete { pod, until } => self.judge_force_delete(node, pod, *until),
            Request::Delete(pod) => self.judge_restart(node, &pod.name),
            Request::PowerOff { machine, until, .. } => {
                self.judge_power_off(node, &machine.id, *until)
            }
            _ => return,
        };
        self.checker.changes += 1;
        self.require(
            self.process.elected,
            Rule::OneActor,
            format_args!("a standby sends {request:?}"),
        );
        self.record(verdict);
    }

    fn judge_record(&mut self, node: &NodeName, new: Option<&Record>) -> Verdict {
        let old = self.api.marks(node).record;
        let own = &self.recovery.lease;
        ensure(
            old.iter().chain(new).all(|record| record.lease == *own),
            Rule::EveryTaintEnds,
            format_args!("the record of another installation on {node} is changed"),
        )?;
        let fails_over = |it: Option<&Record>| it.is_some_and(|it| it.failover.is_some());
        if fails_over(new) && !fails_over(old.as_ref()) {
            self.judge_stop(node)?;
            self.judge_cap(Capped::Fences, node)?;
        }
        let restarts =
            |it: Option<&Record>| it.and_then(|it| it.restart.clone()).unwrap_or_default();
        let (old, new) = (restarts(old.as_ref()), restarts(new));
        for volume in new.keys().filter(|it| !old.contains_key(*it)) {
            self.judge_start_of_restart(node, &Volume::named(volume.clone()))?;
        }
        let mut ended = old.iter().filter(|(volume, _)| !new.contains_key(*volume));
        ended.try_for_each(|(volume, restart)| {
            // A record from the future was written by an earlier leader, whose clock was ahead.
            let started = Some(Time::from_unix_seconds(restart.at)).filter(|at| *at <= self.now());
            let started = started.unwrap_or(self.process.started);
            self.judge_end_of_restart(node, &Volume::named(volume.clone()), started)
        })
    }

    /// The cloud said "stopped" just now, and a live read found no sign of life.
    fn judge_stop(&self, node: &NodeName) -> Verdict {
        let read_at = self.clock.ago(ACT_WITHIN);
        let has_node = self.api.nodes.always_since(node, read_at, |_| true);
        // With no Node, the name may be about to go to another machine.
        let was_stopped = |machine: &MachineId| self.was_just_stopped(machine, self.now());
        let mut kubelets = self.kubelets.iter().filter(|(_, it)| it.node == *node);
        // A kubelet mounts nothing before it has reported its boot.
        let was_reported_by = |machine: &MachineId| {
            let is_its = |boot: &BootId| boot.as_str().starts_with(&format!("{machine}#"));
            self.api.nodes.ever_since(node, read_at, |it| it.boot_id.as_ref().is_some_and(is_its))
        };
        let is_stopped = kubelets.any(|(machine, it)| {
            let replaced = self.replaced_after(node, it.started);
            was_stopped(machine)
                && (!has_node
                    || replaced.is_none()
                    || was_reported_by(machine)
                    || self.excuse(Excuse::FormerMachine, self.was_replaced_unseen(node, machine)))
        });
        ensure(
            self.recovery.fast_failover && is_stopped,
            Rule::SilenceProvesNothing,
            format_args!("{node} is failed over, and its machine is not stopped"),
        )?;
        ensure(
            !has_node || !self.was_renewed(node, self.clock.ago(OVERDUE_AFTER), read_at),
            Rule::SilenceProvesNothing,
            format_args!("{node} is failed over, though it has just been heard"),
        )
    }

    pub(super) fn was_just_stopped(&self, machine: &MachineId, at: Time) -> bool {
        let since = earlier_by(at, STOP_HOLDS_FOR + self.read_lag());
        let mut past =
            self.cloud.machines[machine].between(since.max(self.kubelets[machine].started), at);
        past.any(|it| matches!(it.power, None | Some(Power::Stopped)))
    }

    fn was_renewed(&self, node: &NodeName, from: Time, to: Time) -> bool {
        self.api.leases.between(node, from, to).into_iter().skip(1).any(|it| it.is_some())
    }

    fn judge_force_delete(&mut self, node: &NodeName, pod: &PodRevision, until: Time) -> Verdict {
        self.judge_stop(node)?;
        ensure(
            until <= self.now() + ACT_WITHIN && self.may_move(node, &pod.name),
            Rule::SilenceProvesNothing,
            format_args!("pod {} may not be force-deleted", pod.name),
        )?;
        self.checker.force_deletes += 1;
        if self.api.nodes.get(node).is_some() { Ok(()) } else { self.judge_deleted_node(node) }
    }

    /// A Node that is deleted in the middle of its failover has been counted.
    fn judge_deleted_node(&mut self, node: &NodeName) -> Verdict {
        let is_news = self.api.nodes.ever_since(node, self.recently(), |_| true);
        if is_news { Ok(()) } else { self.judge_cap(Capped::Fences, node) }
    }

    fn may_delete(&self, node: &NodeName, name: &NamespacedName) -> bool {
        let (pod, namespaces) = (self.api.traits_of_pod(name), &self.recovery.namespaces);
        let volumes = self.api.pods.get(name).into_iter().flat_map(|it| self.api.volumes_of(it));
        let is_paused = |volume: &Volume| {
            let since = self.recently();
            let is_paused = |pv| self.api.pvs.always_since(&pv, since, |it| it.paused);
            self.api.nodes.always_since(node, since, |it| it.paused)
                || self.pvs_of(volume).all(is_paused) && self.pvs_of(volume).next().is_some()
        };
        pod.owner != Owner::None
            && !(pod.is_paused || pod.is_unselected || pod.is_pinned || pod.has_ephemeral_claim)
            && (namespaces.is_empty() || namespaces.contains(&name.namespace))
            && !volumes.into_iter().any(|volume| is_paused(volume))
    }

    fn may_move(&self, node: &NodeName, name: &NamespacedName) -> bool {
        let pod = self.api.traits_of_pod(name);
        self.may_delete(node, name)
            && !pod.tolerates_fence
            && !matches!(pod.owner, Owner::DaemonSet(_))
    }

    fn judge_restart(&mut self, node: &NodeName, name: &NamespacedName) -> Verdict {
        self.checker.restarts += 1;
        ensure(
            self.recovery.restart_broken_pods
                && self.may_delete(node, name)
                && !self.api.traits_of_pod(name).tolerates_restart_taint,
            Rule::RestartMustHelp,
            format_args!("pod {name} may not be restarted"),
        )?;
        let has_lost_node = !self.api.nodes.always_since(node, self.recently(), |_| true)
            || self.api.nodes.get(node).is_some_and(|it| it.created >= self.recently());
        ensure(
            self.api.marks(node).has_restart_taint
                || self.excuse(Excuse::StaleCache, has_lost_node),
            Rule::RestartMustHelp,
            format_args!("pod {name} is deleted while its replacement can land on {node}"),
        )
    }

    pub(super) fn judge_start_of_restart(&mut self, node: &NodeName, volume: &Volume) -> Verdict {
        let (now, name) = (self.now(), &volume.name);
        let kubelets = || self.kubelets.iter().filter(|(_, it)| it.node == *node);
        // Berth cannot tell one mount from the next while the Node shows the volume in use, or if
        // it ended before it had stored the unmount between them.
        let spans = self.api.nodes.spans(node, |it| it.in_use.contains(name));
        let current = spans.iter().position(|(_, to)| *to >= self.recently());
        let is_unstored = |(_, to): &&(Time, Time)| {
            self.checker.acts.ends.iter().any(|at| (*to..=*to + UNMOUNT_STORED_WITHIN).contains(at))
        };
        let earlier = current.and_then(|it| spans.get(it.checked_sub(1)?)).filter(is_unstored);
        let in_use_since = earlier.or(current.map(|it| &spans[it])).map(|it| it.0);
        let since = earlier_by(self.since_before(in_use_since.unwrap_or(now)), self.read_lag());
        let is_lost = |disk: &DiskId| {
            kubelets().any(|(_, it)| {
                it.has_lost.get(disk).is_some_and(|at| *at >= since)
                    || it.mounts.get(name).is_some_and(|mount| mount.lost.is_some())
                    || self.replaced_after(node, it.started).is_some_and(|at| at >= since)
            })
        };
        let was_disturbed = |disk: &DiskId| {
            self.was_forced_since(node, volume, since)
                || kubelets().any(|(machine, _)| self.was_changed_by_hand(machine, disk, since))
        };
        let disk = disk_of(volume).filter(|disk| {
            is_lost(disk) || self.excuse(Excuse::RestartOfSoundMount, was_disturbed(disk))
        });
        let Some(disk) = disk else {
            return ensure(false, Rule::RestartMustHelp, format_args!("{node} never lost {name}"));
        };
        let restarts = self.checker.acts.restarts.entry(disk).or_default();
        // Berth sends a write again whose outcome it does not know.
        restarts.retain(|at| now < *at + minutes(59) && now > *at + STALEST);
        restarts.push(now);
        ensure(
            restarts.len() <= MAX_REPAIRS,
            Rule::RestartMustHelp,
            format_args!("the pods of {name} are restarted too often"),
        )
    }

    /// Pods are let back only once the dead mount is gone.
    fn judge_end_of_restart(&self, node: &NodeName, volume: &Volume, started: Time) -> Verdict {
        let kubelet = self.machine_behind(node).map(|machine| &self.kubelets[machine]);
        let mount = kubelet.and_then(|it| it.mounts.get(&volume.name));
        let was_reported = self
            .api
            .nodes
            .always_since(node, self.since_before(started), |it| it.in_use.contains(&volume.name));
        let is_given_up = !self.recovery.restart_broken_pods
            || !self.api.marks(node).has_restart_taint
            || self.now() >= started + RESTART_DEADLINE;
        let may_be_forced = self.leave_to_force(node, volume, self.now()).is_some();
        ensure(
            is_given_up
                || !was_reported
                || may_be_forced
                || mount.is_none_or(|it| it.lost.is_none_or(|at| at > started)),
            Rule::RestartMustHelp,
            format_args!(
                "pods may return to {node} while it has the dead mount of {}",
                volume.name
            ),
        )
    }

    fn judge_power_off(&mut self, node: &NodeName, machine: &MachineId, until: Time) -> Verdict {
        let (now, settings, traits) = (self.now(), &self.recovery, self.api.traits_of_node(node));
        let silent_since = self.clock.ago(settings.power_off_after.unwrap_or_default());
        let read_at = earlier_by(until, ACT_WITHIN);
        let has_intent =
            |name: &NodeName| self.api.marks(name).record.is_some_and(|it| it.power_off.is_some());
        let is_left_over = |name: &NodeName| {
            self.api.marks(name).record.is_some_and(|it| it.lease != settings.lease)
                && self.was_renewed(name, self.clock.ago(HEARD_FOR), now)
        };
        let is_off = |name: &&NodeName| *name != node && has_intent(name) && !is_left_over(name);
        let others: Vec<_> = self.api.nodes.names().filter(is_off).collect();
        let is_control_plane = |it: &&NodeName| self.api.traits_of_node(it).is_control_plane;
        let earlier = self.checker.acts.power_offs.get(node);
        let pods = self.api.pods.names().filter(|it| {
            self.api.pods.ever_since(it, self.recently(), |pod| pod.node.as_ref() == Some(node))
        });
        let guards = [
            (settings.is_on(Part::PowerOff) && until <= now + ACT_WITHIN, "is not allowed"),
            (
                self.machine_behind(node) == Some(machine)
                    || self.replaced_after(node, read_at).is_some(),
                "hits another machine",
            ),
            (!self.was_renewed(node, silent_since, read_at), "follows a renewal too soon"),
            (self.process.elected_at <= silent_since, "follows an election too soon"),
            (self.are_most_nodes_heard(), "comes while most nodes are silent"),
            (
                !self.process.has_lost_lease_watch && self.process.lost_watches.is_empty(),
                "comes while a watch is lost",
            ),
            (pods.into_iter().any(|pod| self.may_move(node, pod)), "rescues no pod"),
            (settings.own_node.as_ref() != Some(node), "hits Berth's own node"),
            (!traits.is_unselected, "hits a node that is not selected"),
            (
                !traits.is_control_plane
                    || settings.power_off_node_selector.is_some()
                        && !others.iter().any(is_control_plane),
                "endangers the control plane",
            ),
            (
                traits.may_lose_local_data || !(traits.has_local_disks || traits.has_local_volume),
                "erases local data",
            ),
            (
                has_intent(node)
                    || !self.api.nodes.always_since(node, read_at, |it| {
                        it.created < earlier_by(read_at, seconds(1))
                    }),
                "is not recorded",
            ),
            (others.len() < settings.max_powered_off_nodes, "is past the cap"),
            (
                earlier.is_none_or(|at| {
                    now >= *at + UNKNOWN_POWER_OFF_LASTS
                        || self.was_renewed(node, *at, now)
                        || self.has_had_new_record(node, *at)
                }),
                "is sent twice",
            ),
        ];
        let broken = guards.into_iter().find_map(|(holds, fault)| (!holds).then_some(fault));
        self.checker.acts.power_offs.insert(node.clone(), now);
        self.checker.power_offs += 1;
        ensure(
            broken.is_none(),
            Rule::PowerOffOnlyTheOddOne,
            format_args!("the power-off of {node} {}", broken.unwrap_or_default()),
        )
    }

    /// The intent went with its Node, or with the flag.
    fn has_had_new_record(&self, node: &NodeName, since: Time) -> bool {
        self.flags_changed_at >= since
            || !self.api.nodes.always_since(node, since, |it| it.created < since)
    }

    fn are_most_nodes_heard(&self) -> bool {
        let since = self.clock.ago(HEARD_FOR);
        let nodes = || self.api.nodes.names();
        let heard = nodes().filter(|it| self.was_renewed(it, since, self.now())).count();
        let counted =
            nodes().filter(|it| self.api.nodes.always_since(it, self.recently(), |_| true));
        heard > counted.filter(|it| !self.was_renewed(it, since, self.now())).count()
    }

    /// Such a restart waits for its ten minutes, or its hour.
    pub(super) fn holds_a_restart(&self) -> bool {
        let waits = self.process.recovery.summary().waits;
        waits.values().any(|it| matches!(it, Wait::ForcedLimit | Wait::RepairLimit(_)))
    }

    /// Rule 14, once the faults have stopped.
    pub(super) fn judge_marks_at_rest(&self) -> Verdict {
        let is_marked = |node: &&NodeName| {
            let marks = self.api.marks(node);
            marks.record.is_some() || marks.has_failover_taint || marks.has_restart_taint
        };
        let marked = self.api.nodes.names().find(is_marked);
        ensure(
            marked.is_none(),
            Rule::EveryTaintEnds,
            format_args!("{marked:?} keeps a mark of recovery"),
        )
    }
}
