//! What a client is told about an operation: when it is accepted, and when it is polled.

use axum::{
    Json,
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Arm,
    body::Update,
    error::{Error, Result},
    json::{Detail, Shown},
    key::guid,
    operation::{Operation, PREEMPTED},
    request::Request,
    tenant::Tenant,
};

const ASYNC_OPERATION: HeaderName = HeaderName::from_static("azure-asyncoperation");
/// Turns an operation's URL into its `Location`.
const MONITOR: &str = "&monitor=true";

impl Tenant {
    pub(super) fn acceptance(
        &self,
        request: &Request,
        update: &Update,
        serial: u64,
    ) -> Result<Response> {
        let vm = self.vm(&request.key)?;
        let url = format!(
            "{}{}/providers/Microsoft.Compute/locations/{}/operations/{}?{}",
            self.link_base(request),
            request.key.subscription(),
            Arm::LOCATION,
            guid(serial),
            signed_query(serial),
        );
        let mut response = if self.quirks.accepts_with_202 || self.quirks.omits_async_operation {
            let location = [(header::LOCATION, format!("{url}{MONITOR}"))];
            (StatusCode::ACCEPTED, location).into_response()
        } else {
            let body = match update {
                Update::Delta(_) => self.storage_profile(vm, Shown::Alone),
                Update::WholeList { .. } => self.show_vm(vm, Detail::Model, Shown::Alone),
            };
            ([(header::ETAG, vm.etag())], Json(body)).into_response()
        };
        if !self.quirks.omits_async_operation {
            response = ([(ASYNC_OPERATION, url)], response).into_response();
        }
        Ok(self.in_progress(response))
    }

    pub(super) fn poll(&self, request: &Request, serial: u64) -> Result<Response> {
        let operation = self.operations.get(serial);
        let operation = operation.ok_or_else(|| Error::not_found("NotFound", &request.path))?;
        let monitored = request.raw_query.strip_suffix(MONITOR);
        if monitored.unwrap_or(&request.raw_query) != signed_query(serial) {
            let message = "The operation's URL does not match its signature.";
            return Err(Error::bad_request("InvalidOperationUri", message));
        }
        let status = || Json(self.status(operation, serial)).into_response();
        Ok(match (monitored, operation.ended) {
            (None, None) => self.in_progress(status()),
            (None, Some(_)) => status(),
            (Some(_), None) => self.in_progress(StatusCode::ACCEPTED.into_response()),
            (Some(_), Some(_)) => operation.outcome.clone().into_response(),
        })
    }

    fn status(&self, operation: &Operation, serial: u64) -> Value {
        let mut json = json!({
            "startTime": time(operation.started),
            "status": "InProgress",
            "name": guid(serial),
        });
        let Some(ended) = operation.ended else {
            return json;
        };
        json["endTime"] = time(ended).into();
        json["status"] = "Succeeded".into();
        if let Err(error) = &operation.outcome {
            let canceled = error.code == PREEMPTED || self.quirks.failures_read_canceled;
            json["status"] = if canceled { "Canceled" } else { "Failed" }.into();
            json["error"] = error.to_json();
        }
        json
    }

    fn in_progress(&self, mut response: Response) -> Response {
        if self.quirks.retry_after_on_operations {
            (response.headers_mut()).insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

/// About 3 KB, like the real one, and good only if it comes back unchanged.
fn signed_query(serial: u64) -> String {
    let (certificate, signature) = ("MIIHhz_-".repeat(320), "c2ln".repeat(86));
    format!("p=berth&api-version=2024-07-01&t={serial}&c={certificate}&s={signature}&h={serial:x}")
}

fn time(instant: Timestamp) -> String {
    instant.strftime("%Y-%m-%dT%H:%M:%S%.7f+00:00").to_string()
}
