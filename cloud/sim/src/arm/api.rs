//! ARM's front door: tokens, quotas, and the choice of handler.

use std::sync::{Mutex, MutexGuard};

use axum::{
    Json,
    http::{
        StatusCode,
        header::{ETAG, RETRY_AFTER},
        request::Parts,
    },
    response::{AppendHeaders, IntoResponse, Response},
};

use super::{
    error::{Error, Result},
    identity::{Denial, Identity},
    json::Shown,
    key::Key,
    model::Departure,
    quota::Quotas,
    request::{Request, Route, Verb},
    spec::PowerState,
    tenant::Tenant,
};
use crate::{
    Call, CallKind, Change, Controls, Power, lock,
    server::{Api, Refusal, whole_seconds},
};

#[derive(Default)]
pub(super) struct Service {
    tenant: Mutex<Tenant>,
    identity: Mutex<Identity>,
    quotas: Mutex<Quotas>,
    controls: Controls,
}

impl Service {
    /// The tenant, brought up to the present.
    pub(super) fn tenant(&self) -> MutexGuard<'_, Tenant> {
        let mut tenant = lock(&self.tenant);
        tenant.advance();
        tenant
    }

    pub(super) fn identity(&self) -> MutexGuard<'_, Identity> {
        lock(&self.identity)
    }

    /// The VM stays allocated.
    fn power_off(&self, tenant: &mut Tenant, key: &Key) -> Result<StatusCode> {
        tenant.vm(key)?;
        let state = match self.controls.power_after_stop() {
            Power::Stopped => PowerState::Stopped,
            _ => PowerState::Stopping,
        };
        tenant.vms.entry(key.clone()).and_modify(|vm| vm.power = state);
        Ok(StatusCode::ACCEPTED)
    }

    fn manage(&self, request: &Request, changes: &mut Vec<Change>) -> Result<Response> {
        self.identity().check_bearer(request)?;
        if request.parameter("api-version").is_none() {
            let message = "The api-version query parameter is required.";
            return Err(Error::bad_request("MissingApiVersionParameter", message));
        }
        let mut tenant = self.tenant();
        let charged = if self.controls.quotas_enforced() {
            lock(&self.quotas).charge(&request.route, subject(&tenant, request))
        } else {
            Ok(Vec::new())
        };
        Ok(match charged {
            Ok(headroom) if matches!(request.route, Route::PowerOff) => {
                (AppendHeaders(headroom), self.power_off(&mut tenant, &request.key)).into_response()
            }
            Ok(headroom) => {
                (AppendHeaders(headroom), serve(&mut tenant, request, changes)).into_response()
            }
            Err(throttled) => {
                let retry_after = [(RETRY_AFTER, whole_seconds(throttled.wait))];
                let headroom = AppendHeaders(throttled.headroom);
                (headroom, retry_after, Error::throttled(tenant.quirks)).into_response()
            }
        })
    }
}

impl Api for Service {
    type Request = Request;

    fn controls(&self) -> &Controls {
        &self.controls
    }

    fn parse(&self, head: &Parts, body: &[u8]) -> (Call, Request) {
        let request = Request::new(head, body);
        (describe(&self.tenant(), &request), request)
    }

    fn answer(&self, request: Request, changes: &mut Vec<Change>) -> Response {
        match &request.route {
            Route::Login { tenant, form } => self.identity().log_in(tenant, form),
            Route::ManagedIdentity => self.identity().serve_managed_identity(&request),
            _ => self.manage(&request, changes).into_response(),
        }
    }

    fn refuse(&self, request: &Request, refusal: Refusal) -> Response {
        if request.route.is_for_a_token() {
            return Denial::from(refusal).into_response();
        }
        let error = match refusal {
            Refusal::Forbidden => Error::forbidden("AuthorizationFailed", "this action"),
            Refusal::ServerError => Error::internal(),
            Refusal::Throttled => Error::throttled(self.tenant().quirks),
        };
        error.into_response()
    }
}

fn serve(tenant: &mut Tenant, request: &Request, changes: &mut Vec<Change>) -> Result<Response> {
    let key = &request.key;
    match &request.route {
        Route::GetVm => {
            let vm = tenant.vm(key)?;
            let body = tenant.show_vm(vm, request.detail(), Shown::Alone);
            Ok(([(ETAG, vm.etag())], Json(body)).into_response())
        }
        Route::GetInstanceView => Ok(Json(tenant.instance_view(tenant.vm(key)?)).into_response()),
        Route::GetDisk => {
            tenant.check_containers(key)?;
            match tenant.disks.get(key).filter(|disk| !disk.unfindable) {
                None => Err(Error::not_found("ResourceNotFound", &request.path)),
                Some(disk) if disk.forbidden => Err(Error::forbidden(
                    "AuthorizationFailed",
                    "action 'Microsoft.Compute/disks/read'",
                )),
                Some(disk) => Ok(Json(tenant.show_disk(disk, Shown::Alone)).into_response()),
            }
        }
        Route::List(collection) => Ok(Json(tenant.list(*collection, request)?).into_response()),
        Route::Update(verb, update) => {
            let update = update.as_ref().map_err(Error::clone)?;
            let if_match = request.header("if-match").filter(|_| *verb != Verb::Delta);
            let serial = tenant.update(key, update, if_match, changes)?;
            tenant.acceptance(request, update, serial)
        }
        Route::Poll(serial) => tenant.poll(request, *serial),
        Route::Login { .. } | Route::ManagedIdentity | Route::PowerOff | Route::Unknown => {
            Err(Error::not_found("InvalidResourceType", &request.path))
        }
    }
}

/// The resource that a call is about. That of a poll is its operation's VM.
fn subject<'a>(tenant: &'a Tenant, request: &'a Request) -> &'a Key {
    let operation = match request.route {
        Route::Poll(serial) => tenant.operations.get(serial),
        _ => None,
    };
    operation.map_or(&request.key, |operation| &operation.vm)
}

fn describe(tenant: &Tenant, request: &Request) -> Call {
    let vm = tenant.vms.get(subject(tenant, request));
    let mut call = Call::arriving(CallKind::Read, request.route.name());
    call.machine = vm.map(|vm| vm.machine.clone());
    match &request.route {
        Route::Login { .. } | Route::ManagedIdentity => call.kind = CallKind::Token,
        Route::PowerOff => call.force = request.parameter("skipShutdown") == Some("true"),
        Route::Poll(_) => call.kind = CallKind::Poll,
        Route::GetDisk => call.disks.push(tenant.handle(&request.path)),
        Route::Update(_, Err(_)) => call.kind = CallKind::Attach,
        Route::Update(_, Ok(update)) => {
            let plan = update.plan(vm.map_or(&[], |vm| &vm.entries));
            let only_detaches = plan.attach.is_empty() && !plan.detach.is_empty();
            call.kind = if only_detaches { CallKind::Detach } else { CallKind::Attach };
            call.force = plan.detach.iter().any(|(_, how)| *how == Departure::Forced);
            let arriving = plan.attach.iter().map(|disk| &disk.id);
            let ids = arriving.chain(plan.detach.iter().map(|(id, _)| id));
            call.disks = ids.map(|id| tenant.handle(id)).collect();
        }
        Route::GetVm | Route::GetInstanceView | Route::List(_) | Route::Unknown => {}
    }
    call
}
