//! The driver's answer to each call, with the faults on the way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tonic::{Code, Status};

use super::messages::{
    CapabilityList, CsiCapability, Empty, ListRequest, ListResponse, PublishRequest,
    PublishResponse, UnpublishRequest,
};
use super::storage::Storage;
use crate::{Call, CallKind, Change, Controls, Disk, Fault, lock};

const KEPT_REQUESTS: usize = 1000;

pub(super) struct Driver {
    pub controls: Controls,
    /// Ends every connection.
    pub hang_up: Notify,
    pub is_held: watch::Sender<bool>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub storage: Storage,
    pub name: &'static str,
    /// `None` for a driver that has no controller service.
    pub capabilities: Option<BTreeSet<CsiCapability>>,
    pub is_ready: bool,
    pub operation_time: Duration,
    pub required_secrets: BTreeMap<String, String>,
    pub next_errors: VecDeque<(CallKind, Code)>,
    /// The volumes that have an operation under way.
    pub busy: BTreeSet<String>,
    pub publishes: VecDeque<PublishRequest>,
    pub unpublishes: VecDeque<UnpublishRequest>,
}

impl Driver {
    pub(super) fn new(name: &'static str, capabilities: Option<BTreeSet<CsiCapability>>) -> Self {
        let state = State {
            storage: Storage::default(),
            name,
            capabilities,
            is_ready: true,
            operation_time: Duration::ZERO,
            required_secrets: BTreeMap::new(),
            next_errors: VecDeque::new(),
            busy: BTreeSet::new(),
            publishes: VecDeque::new(),
            unpublishes: VecDeque::new(),
        };
        let (controls, hang_up) = Default::default();
        Self { controls, hang_up, is_held: watch::Sender::new(false), state: state.into() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn controller_capabilities(&self) -> Result<CapabilityList, Status> {
        let capabilities = self.state().capabilities.clone();
        let capabilities = capabilities.ok_or_else(|| Status::unimplemented("no controller"))?;
        Ok(CapabilityList::of(capabilities.into_iter().map(|it| it as i32)))
    }

    pub(super) async fn publish(
        self: Arc<Self>,
        request: PublishRequest,
    ) -> Result<PublishResponse, Status> {
        keep(&mut self.state().publishes, request.clone());
        let call = self.arriving(CallKind::Attach, &request.volume_id, &request.node_id);
        let work = self.operate(&call, &request.secrets, |storage| storage.publish(&request));
        self.serve(call.clone(), work).await
    }

    pub(super) async fn unpublish(
        self: Arc<Self>,
        request: UnpublishRequest,
    ) -> Result<Empty, Status> {
        keep(&mut self.state().unpublishes, request.clone());
        let call = self.arriving(CallKind::Detach, &request.volume_id, &request.node_id);
        let work = self.operate(&call, &request.secrets, |storage| storage.unpublish(&request));
        self.serve(call.clone(), work).await.map(|()| Empty {})
    }

    pub(super) async fn list(
        self: Arc<Self>,
        request: ListRequest,
    ) -> Result<ListResponse, Status> {
        let work = async {
            self.require(CsiCapability::ListVolumes)?;
            Ok(self.state().storage.list(&request))
        };
        self.serve(Call::arriving(CallKind::Read, "ListVolumes"), work).await
    }

    fn arriving(&self, kind: CallKind, handle: &str, node_id: &str) -> Call {
        let is_attach = kind == CallKind::Attach;
        let action =
            if is_attach { "ControllerPublishVolume" } else { "ControllerUnpublishVolume" };
        let machine = self.state().storage.nodes.get(node_id).map(|node| node.machine.clone());
        Call {
            machine,
            disks: vec![Disk { handle: handle.into() }],
            ..Call::arriving(kind, action)
        }
    }

    fn require(&self, capability: CsiCapability) -> Result<(), Status> {
        let has_it = self.state().capabilities.as_ref().is_some_and(|it| it.contains(&capability));
        if has_it { Ok(()) } else { Err(Status::unimplemented(format!("{capability:?}"))) }
    }

    /// As real drivers do, this one refuses a second call about a volume, and quotes wrong secrets.
    async fn operate<T>(
        &self,
        call: &Call,
        secrets: &BTreeMap<String, String>,
        change: impl FnOnce(&mut Storage) -> Result<T, Status>,
    ) -> Result<T, Status> {
        self.require(CsiCapability::PublishUnpublishVolume)?;
        let disk = call.disks[0].clone();
        let (time, power) = {
            let mut state = self.state();
            if !state.required_secrets.is_empty() && state.required_secrets != *secrets {
                return Err(Status::unauthenticated(format!("cannot log in with {secrets:?}")));
            }
            if !state.busy.insert(disk.handle.clone()) {
                return Err(Status::aborted(format!("{} has an operation pending", disk.handle)));
            }
            let node = call.machine.as_ref().and_then(|it| state.storage.nodes.get(&it.node_id));
            (state.operation_time, node.map(|node| node.power))
        };
        if let Some((machine, power)) = call.machine.clone().zip(power) {
            self.controls.announce(&Change { kind: call.kind, machine, disk: disk.clone(), power });
        }
        pause(time).await;
        self.is_held.subscribe().wait_for(|is_held| !is_held).await.ok();
        let mut state = self.state();
        state.busy.remove(&disk.handle);
        change(&mut state.storage)
    }

    async fn serve<T>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let error = self.state().next_errors.pop_front_if(|(kind, _)| *kind == call.kind);
        let fault = self.controls.faults().draw(call.kind);
        let result = match (error, fault) {
            (Some((_, code)), _) => Err(Status::new(code, "an error on demand")),
            (_, Some(Fault::Forbidden)) => Err(Status::permission_denied("the storage says no")),
            (_, Some(Fault::ServerError)) => Err(Status::internal("the storage has failed")),
            (_, Some(Fault::Throttle { .. })) => Err(Status::unavailable("too many requests")),
            (_, Some(Fault::Delay(delay))) => {
                let _pending = call.is_mutation().then(|| self.controls.delay_mutation());
                sleep(delay).await;
                work.await
            }
            (_, Some(Fault::LoseReply) | None) => work.await,
        };
        let status = match result.as_ref().map_err(Status::code) {
            Ok(_) => 200,
            Err(Code::Internal | Code::Unavailable) => 500,
            Err(_) => 400,
        };
        self.controls.log().push(Call { status, ..call });
        if fault == Some(Fault::LoseReply) {
            self.hang_up.notify_waiters();
            // Long enough for the connection to end first.
            sleep(Duration::from_secs(5)).await;
        }
        pause(self.controls.latency()).await;
        result
    }
}

fn keep<T>(requests: &mut VecDeque<T>, request: T) {
    if requests.len() == KEPT_REQUESTS {
        requests.pop_front();
    }
    requests.push_back(request);
}

/// Even a sleep of zero would wait for the timer's next tick.
async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
