//! Recovery's requests, carried out as the controller carries them out.

use std::time::Duration;

use berth_state::recovery::{
    Answer, Input, Placement, PodRevision, PowerOffOutcome, Record, Request, Snapshot,
};
use berth_state::{Failure, MachineId, NodeName, PodRef, Power, Reply, Revision, Time};

use super::requests::broken_connection;
use crate::cluster::with_content;
use crate::{Fault, World, millis, minutes, seconds};

const LONGEST_QUEUEING: Duration = seconds(5);
const LONGEST_STOP: Duration = seconds(20);

impl World {
    pub(super) fn send_recovery_request(&mut self, node: NodeName, request: Request) {
        let term = self.process.term;
        let is_slow = self.strikes(Fault::SlowApiServer);
        let queueing = if is_slow { self.up_to(LONGEST_QUEUEING) } else { self.faults.queueing };
        self.after(queueing, move |world| {
            if world.process.term == term {
                world.execute(node, request);
            }
        });
    }

    fn execute(&mut self, node: NodeName, request: Request) {
        let (name, term) = (node.clone(), self.process.term);
        let answer = move |answer| Input::Answer(name, answer);
        match request {
            Request::Snapshot { pods, with_lease } => self.send(
                move |world| Ok(Box::new(world.snapshot(&node, &pods, with_lease))),
                || Err(broken_connection()),
                |result| answer(Answer::Snapshot(result)),
            ),
            Request::Placement(pods) => self.send(
                move |world| Ok(world.placement(&node, pods.iter().map(|(pod, _)| pod))),
                || Err(broken_connection()),
                |result| answer(Answer::Placement(result)),
            ),
            Request::SetRecord { at, record } => self.send(
                move |world| world.set_record(&node, &at, record),
                || Reply::Failed(broken_connection()),
                |reply| answer(Answer::RecordSet(reply)),
            ),
            Request::ForceDelete { pod, until } if self.now() >= until => {
                let too_late = Err(Failure::new("the reads are too old"));
                self.answer(term, millis(1), answer(Answer::Deleted(pod.at.uid, too_late)));
            }
            Request::ForceDelete { ref pod, .. } | Request::Delete(ref pod) => {
                let (pod, is_forced) =
                    (pod.clone(), matches!(request, Request::ForceDelete { .. }));
                let uid = pod.at.uid.clone();
                self.send(
                    move |world| world.serve_deletion(&pod, is_forced),
                    || Err(broken_connection()),
                    |result| answer(Answer::Deleted(uid, result)),
                );
            }
            Request::LocalDisks(_) => {
                let has_any = Ok(self.api.traits_of_node(&node).has_local_disks);
                self.answer(term, millis(50), answer(Answer::LocalDisks(has_any)));
            }
            Request::Locate(machine, disk) => self.read(move |world| {
                let (disk, reading) = world.locate_each(&machine.id, vec![disk]).remove(0);
                answer(Answer::Located(disk, reading))
            }),
            Request::PowerOff { machine, until, .. } => {
                let outcome = self.power_off(machine.id, until);
                self.checker.saw_power_off_end(&node, &outcome);
                self.answer(term, millis(50), answer(Answer::PowerOff(outcome)));
            }
            other => panic!("{other:?} is not simulated"),
        }
    }

    fn read_node(&self, node: &NodeName) -> Reply<NodeName, berth_state::recovery::Node> {
        match self.api.nodes.read(node) {
            Reply::Done(it) => Reply::Done(with_content(&it, self.api.node_for_recovery(&it))),
            _ => Reply::Gone,
        }
    }

    fn snapshot(&self, node: &NodeName, pods: &[PodRef], with_lease: bool) -> Snapshot {
        let exists =
            |it: &&PodRef| self.api.pods.revision(&it.name).is_some_and(|at| at.uid == it.uid);
        let pods =
            pods.iter().filter(exists).map(|it| (it.uid.clone(), self.api.traits_of_pod(&it.name)));
        Snapshot::new(
            self.read_node(node),
            with_lease.then(|| self.api.leases.read(node)),
            pods.collect(),
        )
    }

    fn placement<'a>(&self, node: &NodeName, pods: impl Iterator<Item = &'a PodRef>) -> Placement {
        let (traits, mut placement) = (self.api.traits_of_node(node), Placement::default());
        placement.is_selected = !traits.is_unselected;
        placement.local_volume = traits.has_local_volume.then(|| "local".into());
        for pod in pods {
            let others =
                self.api.nodes.names().filter(|it| *it != node && self.admits(it, &pod.name));
            placement.other_nodes.insert(pod.uid.clone(), others.cloned().collect());
        }
        placement
    }

    fn set_record(
        &mut self,
        node: &NodeName,
        at: &Revision,
        record: Option<Record>,
    ) -> Reply<NodeName, berth_state::recovery::Node> {
        if self.api.nodes.revision(node).is_some_and(|current| current != at) {
            return Reply::Conflict;
        }
        self.api.edit_marks(node, |marks| {
            marks.has_failover_taint = record.as_ref().is_some_and(|it| it.failover.is_some());
            marks.has_restart_taint = record.as_ref().is_some_and(|it| it.restart.is_some());
            marks.record = record;
        });
        self.read_node(node)
    }

    fn serve_deletion(&mut self, pod: &PodRevision, is_forced: bool) -> Result<(), Failure> {
        match self.api.pods.revision(&pod.name) {
            Some(current) if is_forced && *current != pod.at => {
                return Err(Failure::new("the pod has changed"));
            }
            Some(_) if is_forced => self.force_delete_pod(&pod.name),
            Some(it) if it.uid == pod.at.uid => self.delete_pod_gracefully(&pod.name, &pod.at.uid),
            _ => {}
        }
        Ok(())
    }

    fn power_off(&mut self, machine: MachineId, until: Time) -> PowerOffOutcome {
        let is_unreachable = self.finds_nothing() || self.cloud.is_in_failed_zone(&machine);
        if self.now() >= until || is_unreachable || self.strikes(Fault::RefusedCall) {
            return PowerOffOutcome::Refused(Failure::new("forbidden"));
        }
        let is_lost = self.strikes(Fault::LostCall);
        if self.cloud.power(&machine) == Some(Power::Running) && (!is_lost || self.rng.bool()) {
            self.set_power(machine.as_str(), Power::Changing);
            let stopping = self.cloud.stop_takes.unwrap_or_else(|| self.up_to(LONGEST_STOP));
            self.set_power_later(stopping, &machine, Power::Stopped);
            if self.cloud.stop_takes.is_none() {
                let until_started = stopping + self.up_to(minutes(3));
                self.set_power_later(until_started, &machine, Power::Running);
            }
        }
        if is_lost {
            PowerOffOutcome::Unknown(Failure::new("no reply"))
        } else {
            PowerOffOutcome::Accepted
        }
    }
}
