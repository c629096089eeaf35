//! Compute Engine's front door: tokens, quotas, permissions, and the choice of handler.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    error::{Cause, Error, Result},
    estate::Estate,
    fields::Mask,
    identity::{Identity, refuse_token},
    json,
    link::Link,
    list,
    operation::Operations,
    quota::Quotas,
    request::{Method, Request, Route},
    spec::{AttachMode, OperationError, Permission},
    work::Work,
};
use crate::{
    Call, CallKind, Change, Controls, Power, lock,
    server::{Api, Refusal},
};

const LONGEST_WAIT: Duration = Duration::from_mins(2);
/// A test that holds operations wants to see the polls, which are logged only once answered.
const LONGEST_WAIT_WHILE_HELD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Service {
    world: Mutex<World>,
    controls: Controls,
}

#[derive(Default)]
pub(super) struct World {
    pub(super) estate: Estate,
    pub(super) operations: Operations,
    pub(super) identity: Identity,
    pub(super) quotas: Quotas,
    pub(super) wait_limit: Option<Duration>,
}

impl Service {
    /// The world, brought up to the present.
    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        let mut world = lock(&self.world);
        let World { estate, operations, .. } = &mut *world;
        operations.advance(estate);
        world
    }

    fn compute(
        &self,
        method: &Method,
        request: &Request,
        changes: &mut Vec<Change>,
    ) -> Result<Value> {
        let mut world = self.world();
        world.admit(method, request)?;
        if self.controls.quotas_enforced() {
            world.quotas.charge(request, method.terms().2)?;
            if matches!(method, Method::ListOperations) && request.parameter("filter").is_some() {
                let World { quotas, operations, .. } = &mut *world;
                quotas.charge_for_filter(request, operations.finished_before)?;
            }
        }
        let mask = Mask::parse(request.parameter("fields"))?;
        let mut reply = world.serve(method, request, &self.controls, changes)?;
        mask.apply(&mut reply);
        Ok(reply)
    }
}

impl Api for Service {
    type Request = Request;

    fn controls(&self) -> &Controls {
        &self.controls
    }

    fn parse(&self, head: &Parts, body: &[u8]) -> (Call, Request) {
        let request = Request::new(head, body);
        let call = match &request.route {
            Route::Token => Call::arriving(CallKind::Token, "token"),
            Route::Metadata => Call::arriving(CallKind::Token, "metadata"),
            Route::Compute(method) => self.world().describe(method, &request),
            Route::Unknown => Call::arriving(CallKind::Read, "unknown"),
        };
        (call, request)
    }

    fn keeps_waiting(&self, request: &Request) -> bool {
        let Route::Compute(method @ Method::WaitForOperation(link)) = &request.route else {
            return false;
        };
        let world = self.world();
        let held = world.operations.schedule.is_held();
        let longest = if held { LONGEST_WAIT_WHILE_HELD } else { LONGEST_WAIT };
        request.arrived.elapsed() < world.wait_limit.unwrap_or(longest).min(LONGEST_WAIT)
            && world.admit(method, request).is_ok()
            && world.operations.get(link).is_ok_and(|operation| !operation.is_done())
    }

    fn answer(&self, request: Request, changes: &mut Vec<Change>) -> Response {
        match &request.route {
            Route::Token => self.world().identity.refresh(&request),
            Route::Metadata => self.world().identity.serve_metadata(&request),
            Route::Compute(method) => {
                self.compute(method, &request, changes).map(Json).into_response()
            }
            // Not in JSON, so that a wrong URL cannot pass for a missing resource.
            Route::Unknown => (StatusCode::NOT_FOUND, "Not Found").into_response(),
        }
    }

    fn refuse(&self, request: &Request, refusal: Refusal) -> Response {
        let Route::Compute(method) = &request.route else {
            return refuse_token(refusal);
        };
        let error = match refusal {
            Refusal::Forbidden => Error::forbidden(method.terms().1, &request.path),
            Refusal::ServerError => OperationError::Internal.into(),
            Refusal::Throttled => Error::over_quota(),
        };
        error.into_response()
    }
}

impl World {
    fn admit(&self, method: &Method, request: &Request) -> Result<()> {
        self.identity.authenticate(request)?;
        self.identity.authorize(method.terms().1, &request.project, &request.path)?;
        if !self.estate.projects.contains(&request.project) {
            return Err(Error::not_found(&format!("projects/{}", request.project)));
        }
        match request.zone() {
            Some(zone) if !self.estate.zones.contains(zone) => {
                Err(Error::invalid("zone", zone, "Unknown zone."))
            }
            Some(zone) if self.estate.zones_down.contains(zone) => Err(Error::zone_down(zone)),
            _ => Ok(()),
        }
    }

    fn serve(
        &mut self,
        method: &Method,
        request: &Request,
        controls: &Controls,
        changes: &mut Vec<Change>,
    ) -> Result<Value> {
        let estate = &self.estate;
        match method {
            Method::GetInstance(link) => Ok(json::instance(estate, link, estate.instance(link)?)),
            Method::ListInstances => list::instances(estate, request),
            Method::AggregateInstances => list::aggregated_instances(estate, request),
            Method::AttachDisk(link) => self.start(link, &request.attach()?, request, changes),
            Method::DetachDisk(link) => self.start(link, &request.detach()?, request, changes),
            Method::Stop(link) => self.stop(link, request, controls.power_after_stop()),
            Method::GetDisk(link) => Ok(json::disk(link, estate.disk(link)?)),
            Method::UpdateDisk(link) => self.start(link, &request.update()?, request, changes),
            Method::SetLabels(link) => self.set_labels(link, request),
            Method::GetOperation(link) | Method::WaitForOperation(link) => {
                self.operations.get(link).map(json::operation)
            }
            Method::ListOperations => list::operations(estate, &self.operations, request),
            Method::GetRegion(region) => json::region(estate, &request.project, region),
            Method::ListZones => list::zones(estate, request),
        }
    }

    /// Takes effect at once, so its operation is done when it is first seen.
    fn set_labels(&mut self, link: &Link, request: &Request) -> Result<Value> {
        if !self.identity.may_set_labels {
            let message =
                format!("Required 'compute.disks.setLabels' permission for '{}'", link.path());
            return Err(Cause::Forbidden.saying(message));
        }
        let disk = self.estate.disks.get_mut(link).ok_or_else(|| Error::not_found(link.path()))?;
        disk.labels.replace(request.json()?)?;
        Ok(self.finished_operation("setLabels", link))
    }

    fn stop(&mut self, link: &Link, request: &Request, power: Power) -> Result<Value> {
        let instance =
            self.estate.instances.get_mut(link).ok_or_else(|| Error::not_found(link.path()))?;
        if instance.has_local_ssd && request.parameter("discardLocalSsd").is_none() {
            return Err(
                Cause::Invalid.saying("The VM has a Local SSD, so discardLocalSsd must be given")
            );
        }
        instance.status = power.into();
        Ok(self.finished_operation("stop", link))
    }

    fn finished_operation(&mut self, kind: &str, link: &Link) -> Value {
        json!({
            "kind": "compute#operation",
            "name": format!("operation-{}", self.estate.next_id()),
            "operationType": kind,
            "targetLink": link.url(),
            "status": "DONE",
        })
    }

    fn start(
        &mut self,
        target: &Link,
        work: &Work,
        request: &Request,
        changes: &mut Vec<Change>,
    ) -> Result<Value> {
        if let Work::Attach(attach) = work {
            let permission = match attach.mode {
                AttachMode::ReadWrite => Permission::DisksUse,
                AttachMode::ReadOnly => Permission::DisksUseReadOnly,
            };
            self.identity.authorize(permission, attach.disk.project(), attach.disk.path())?;
        }
        let request_id = request.request_id()?;
        let operation =
            self.operations.accept(&mut self.estate, target, work, request_id, changes)?;
        let (reply, target_id) = (json::operation(operation), operation.target_id);
        self.operations.begin_first(target_id);
        Ok(reply)
    }

    fn describe(&self, method: &Method, request: &Request) -> Call {
        let (kind, subject, work) = match method {
            Method::AttachDisk(link) => (CallKind::Attach, Some(link), request.attach().ok()),
            Method::UpdateDisk(link) | Method::SetLabels(link) => {
                (CallKind::Attach, Some(link), None)
            }
            Method::DetachDisk(link) => (CallKind::Detach, Some(link), request.detach().ok()),
            Method::GetInstance(link) | Method::GetDisk(link) | Method::Stop(link) => {
                (CallKind::Read, Some(link), None)
            }
            Method::GetOperation(link) | Method::WaitForOperation(link) => {
                (CallKind::Poll, self.operations.all.get(link).map(|it| &it.target), None)
            }
            _ => (CallKind::Read, None, None),
        };
        let disk = match method {
            Method::GetDisk(link) | Method::UpdateDisk(link) | Method::SetLabels(link) => {
                Some(link)
            }
            _ => {
                subject.zip(work.as_ref()).and_then(|(on, work)| self.estate.disk_touched(on, work))
            }
        };
        let instance = subject.filter(|link| self.estate.instances.contains_key(link));
        Call {
            machine: instance.map(Link::to_machine),
            disks: disk.map(Link::to_disk).into_iter().collect(),
            force: matches!(&work, Some(Work::Attach(attach)) if attach.force)
                || request.flag("noGracefulShutdown"),
            request_id: request.parameter("requestId").map(str::to_owned),
            ..Call::arriving(kind, method.terms().0)
        }
    }
}
