//! What the API server and the cloud do with each request, and how their objects look to recovery.

use berth_state::recovery::{self, Answer, Lease, Owner, Placement, PowerOffOutcome, Snapshot};
use berth_state::{Event, Failure, NodeName, Object, Reply, Revision, Uid, Version, Watch};

use super::{SETTLES_WITHIN, THIRD_NODE, World};
use crate::messages;
use crate::names::{Disk, Host};
use crate::recovery::process::{Input, Request};

impl World {
    pub(super) fn serve(&mut self, request: Request) -> Input {
        let request = match request {
            Request::Recovery(request) => request,
            Request::Engine(request) => {
                let is_about_a = matches!(&request, messages::Request::Power(it) if it.contains(&Host::A.machine()));
                self.witness.on_power_read(is_about_a && self.cloud.is_off(Host::A));
                return Input::Engine(request.serve(&mut self.api, &mut self.cloud, self.now));
            }
        };
        let [home, target] = Disk::X.route();
        answer(match request {
            recovery::Request::Snapshot { pods, .. } => {
                self.witness.on_live_read(self.now);
                let mut pod = recovery::Pod::default();
                pod.owner = Owner::Controller("set".into());
                let pods = pods.into_iter().filter(|_| self.api.has_pod(home));
                let pods = pods.map(|it| (it.uid, pod.clone())).collect();
                Answer::Snapshot(Ok(Box::new(Snapshot::new(
                    self.read_node(),
                    Some(Reply::Done(self.lease(0))),
                    pods,
                ))))
            }
            recovery::Request::Placement(pods) => {
                let mut placement = Placement::default();
                placement.is_selected = true;
                placement.other_nodes = pods
                    .into_iter()
                    .map(|(pod, _)| (pod.uid, vec![target.host.node().clone()]))
                    .collect();
                Answer::Placement(Ok(placement))
            }
            recovery::Request::LocalDisks(_) => Answer::LocalDisks(Ok(false)),
            recovery::Request::SetRecord { at, record }
                if self.api.nodes.revision(Host::A.node()) == Some(&at) =>
            {
                self.record = record;
                self.api.nodes.touch(Host::A.node());
                Answer::RecordSet(self.read_node())
            }
            recovery::Request::SetRecord { .. } => Answer::RecordSet(Reply::Conflict),
            recovery::Request::ForceDelete { pod, until } if self.now < until => {
                if self.api.has_pod(home) {
                    self.api.place_pod(target);
                }
                Answer::Deleted(pod.at.uid, Ok(()))
            }
            recovery::Request::PowerOff { until, .. } if self.now < until => {
                self.cloud.power_off(Host::A);
                // A node that had just returned falls silent again.
                if !self.is_silent {
                    self.renew(0, true);
                }
                self.ends_at = self.ends_at.max(self.now + SETTLES_WITHIN);
                Answer::PowerOff(PowerOffOutcome::Accepted)
            }
            recovery::Request::PowerOff { .. } => {
                Answer::PowerOff(PowerOffOutcome::Refused(Failure::new("too late")))
            }
            too_late => return failure_of(&Request::Recovery(too_late)),
        })
    }

    /// Recovery hears of a Node ahead of the engine.
    pub(super) fn announce(&mut self, event: Event) {
        if let Event::Node(change) = &event {
            let change = match change {
                Watch::ListStarted => Watch::ListStarted,
                Watch::ListEnded(version) => Watch::ListEnded(*version),
                Watch::Listed(node) => Watch::Listed(self.for_recovery(node)),
                Watch::Applied(node) | Watch::Deleted(node) => {
                    Watch::Applied(self.for_recovery(node))
                }
            };
            self.unseen.push(Input::Recovery(recovery::Input::Node(change)));
        }
        self.unseen.push(Input::Engine(event));
    }

    fn read_node(&self) -> Reply<NodeName, recovery::Node> {
        self.api
            .nodes
            .object(Host::A.node())
            .map_or(Reply::Gone, |it| Reply::Done(self.for_recovery(&it)))
    }

    fn for_recovery(
        &self,
        object: &Object<NodeName, berth_state::Node>,
    ) -> Object<NodeName, recovery::Node> {
        let mut node = recovery::Node::default();
        node.boot = object.content.as_ref().ok().and_then(|it| it.boot_id.clone());
        node.record = self.record.clone().filter(|_| object.key == *Host::A.node()).map(Box::new);
        node.has_failover_taint = node.record.as_ref().is_some_and(|it| it.failover.is_some());
        Object { key: object.key.clone(), revision: object.revision.clone(), content: Ok(node) }
    }

    pub(super) fn lease(&self, node: usize) -> Object<NodeName, Lease> {
        let (name, (version, lease)) =
            ([Host::A.name(), Host::B.name(), THIRD_NODE][node], self.leases[node].clone());
        object(name.into(), version, lease)
    }

    pub(super) fn last_lease(&self) -> Version {
        self.leases.iter().map(|(version, _)| *version).max().unwrap_or_default()
    }
}

pub(super) fn object<T>(key: NodeName, version: Version, content: T) -> Object<NodeName, T> {
    Object {
        revision: Revision { uid: Uid::new(key.as_str()), version },
        key,
        content: Ok(content),
    }
}

fn answer(answer: Answer) -> Input {
    Input::Recovery(recovery::Input::Answer(Host::A.node().clone(), answer))
}

pub(super) fn is_write(request: &Request) -> bool {
    use recovery::Request::{ForceDelete, PowerOff, SetRecord};
    matches!(request, Request::Recovery(SetRecord { .. } | ForceDelete { .. } | PowerOff { .. }))
}

pub(super) fn failure_of(request: &Request) -> Input {
    let (cause, request) = match request {
        Request::Engine(request) => return Input::Engine(request.failure()),
        Request::Recovery(request) => (Failure::new("no reply"), request),
    };
    answer(match request {
        recovery::Request::Snapshot { .. } => Answer::Snapshot(Err(cause)),
        recovery::Request::Placement(_) => Answer::Placement(Err(cause)),
        recovery::Request::LocalDisks(_) => Answer::LocalDisks(Err(cause)),
        recovery::Request::SetRecord { .. } => Answer::RecordSet(Reply::Failed(cause)),
        recovery::Request::ForceDelete { pod, .. } => {
            Answer::Deleted(pod.at.uid.clone(), Err(cause))
        }
        recovery::Request::PowerOff { .. } => Answer::PowerOff(PowerOffOutcome::Unknown(cause)),
        other => unreachable!("nothing in this cluster calls for {other:?}"),
    })
}
