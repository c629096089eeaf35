//! Berth's requests, and the replies that the API server and the cloud give to them.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_state::*;

use crate::api::Api;
use crate::cloud::{Cloud, SETTLING_TIME};
use crate::names::{DRIVER, Disk, Host, Pair};

/// The API server gives a request up after this long.
const API_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Hash)]
pub(crate) enum Request {
    Attachment(Pair, AttachmentRequest),
    Node(Host, NodeRequest),
    Attach { pair: Pair, reserved: BTreeSet<Device>, former: Option<Device> },
    Detach { pair: Pair, only_if_stopped: bool },
    Locate(Pair),
    Power(Vec<MachineId>),
    Verify(Scope, Vec<MachineId>),
}

/// Berth has at most one request of each of these under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Call {
    Attachment(Pair),
    Node(Host),
    Attach(Pair),
    Detach(Pair),
    Locate(Pair),
    Power,
    Sweep,
    Verify,
}

impl Call {
    pub(crate) fn is_to_api_server(self) -> bool {
        matches!(self, Self::Attachment(_) | Self::Node(_))
    }
}

impl Request {
    /// Each disk of a batch becomes a request of its own.
    pub(crate) fn all_in(action: Action) -> Vec<Self> {
        let pair = |machine: &MachineId, disk: &DiskId| Pair {
            disk: Disk::named(disk.as_str()),
            host: Host::named(machine.as_str()),
        };
        match action {
            Action::Attachment(name, request) => {
                vec![Self::Attachment(Pair::of_attachment(&name), request)]
            }
            Action::Node(name, request) => vec![Self::Node(Host::named(name.as_str()), request)],
            Action::Cloud(_, CloudRequest::Apply(batch)) => {
                let attaches = batch.attach.iter().map(|it| Self::Attach {
                    pair: pair(&batch.machine, &it.disk),
                    reserved: batch.reserved.clone(),
                    former: it.former_device.clone(),
                });
                let detaches = batch.detach.iter().map(|it| Self::Detach {
                    pair: pair(&batch.machine, &it.disk),
                    only_if_stopped: it.only_if_stopped,
                });
                attaches.chain(detaches).collect()
            }
            Action::Cloud(_, CloudRequest::Locate { machine, disks }) => {
                disks.iter().map(|disk| Self::Locate(pair(&machine, disk))).collect()
            }
            Action::Cloud(_, CloudRequest::Power { machines }) => vec![Self::Power(machines)],
            Action::Cloud(_, CloudRequest::Verify { scope, machines }) => {
                vec![Self::Verify(scope, machines)]
            }
            Action::Notify(_) | Action::Measure(_) => Vec::new(),
            Action::PvFinalizer { .. } | Action::Relist => {
                unreachable!("nothing in this cluster calls for {action:?}")
            }
        }
    }

    pub(crate) fn call(&self) -> Call {
        match *self {
            Self::Attachment(pair, _) => Call::Attachment(pair),
            Self::Node(host, _) => Call::Node(host),
            Self::Attach { pair, .. } => Call::Attach(pair),
            Self::Detach { pair, .. } => Call::Detach(pair),
            Self::Locate(pair) => Call::Locate(pair),
            Self::Power(_) => Call::Power,
            Self::Verify(Scope::Sweep, _) => Call::Sweep,
            Self::Verify(Scope::Triggered, _) => Call::Verify,
        }
    }

    /// For how long it may take effect once nobody waits for it. `None` for a read.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        match self {
            Self::Attachment(_, AttachmentRequest::Read) | Self::Node(_, NodeRequest::Read) => None,
            Self::Attachment(..) | Self::Node(..) => Some(API_TIMEOUT),
            Self::Attach { .. } | Self::Detach { .. } => Some(SETTLING_TIME),
            Self::Locate(_) | Self::Power(_) | Self::Verify(..) => None,
        }
    }

    /// Whether its precondition can never hold again.
    pub(crate) fn is_outdated(&self, api: &Api) -> bool {
        use AttachmentRequest::*;
        let Self::Attachment(pair, request) = self else { return false };
        match request {
            Bind { at, .. } | SetStatus { at, .. } | Delete { at } | RemoveFinalizer { at, .. } => {
                api.attachments.revision(pair.attachment()) != Some(at)
            }
            Read | Create { .. } => false,
        }
    }

    pub(crate) fn serve(&self, api: &mut Api, cloud: &mut Cloud, now: Time) -> Event {
        match self.clone() {
            Self::Attachment(pair, request) => {
                let reply = api.serve_attachment(pair, request, now);
                Event::AttachmentReply(pair.attachment().clone(), reply)
            }
            Self::Node(host, request) => {
                Event::NodeReply(host.node().clone(), api.serve_node(host, request))
            }
            Self::Attach { pair, reserved, former } => {
                outcome(pair, cloud.attach(pair, &reserved, former.as_ref()))
            }
            Self::Detach { pair, only_if_stopped } => {
                outcome(pair, cloud.detach(pair, only_if_stopped))
            }
            Self::Locate(pair) => located(pair, Reading::Found(cloud.locate(pair))),
            Self::Power(machines) => Event::PowerRead {
                driver: DRIVER.clone(),
                machines: readings(machines, |host| Reading::Found(cloud.power(host))),
            },
            Self::Verify(scope, machines) => Event::Verified {
                driver: DRIVER.clone(),
                scope,
                machines: readings(machines, |host| Reading::Found(cloud.slots(host))),
            },
        }
    }

    /// What Berth hears when the request or its reply is lost.
    pub(crate) fn failure(&self) -> Event {
        let cause = Failure::new("no reply");
        match self.clone() {
            Self::Attachment(pair, _) => {
                Event::AttachmentReply(pair.attachment().clone(), Reply::Failed(cause))
            }
            Self::Node(host, _) => Event::NodeReply(host.node().clone(), Reply::Failed(cause)),
            Self::Attach { pair, .. } | Self::Detach { pair, .. } => {
                outcome(pair, Outcome::Unknown(cause))
            }
            Self::Locate(pair) => located(pair, Reading::Unknown(cause)),
            Self::Power(machines) => Event::PowerRead {
                driver: DRIVER.clone(),
                machines: readings(machines, |_| Reading::Unknown(cause.clone())),
            },
            Self::Verify(scope, machines) => Event::Verified {
                driver: DRIVER.clone(),
                scope,
                machines: readings(machines, |_| Reading::Unknown(cause.clone())),
            },
        }
    }
}

fn outcome(pair: Pair, outcome: Outcome) -> Event {
    Event::Outcome { machine: pair.host.machine(), disk: pair.disk.id(), outcome }
}

fn located(pair: Pair, reading: Reading<Location>) -> Event {
    Event::Located { machine: pair.host.machine(), disks: vec![(pair.disk.id(), reading)] }
}

fn readings<T>(machines: Vec<MachineId>, read: impl Fn(Host) -> T) -> Vec<(MachineId, T)> {
    machines.into_iter().map(|it| (it.clone(), read(Host::named(it.as_str())))).collect()
}
