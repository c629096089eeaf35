//! Deletes pods, always by UID, since a replacement may have the same name.

use berth_state::Failure;
use berth_state::recovery::PodRevision;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cluster::api::{Error, Request, escape};
use crate::cluster::raw::pods_in;
use crate::cluster::requests::{Requests, precondition, timestamp};

/// In the order of Kubernetes' own pod garbage collector: a failed pod wants no volume, even if a
/// finalizer keeps it, and no kubelet starts it again.
pub(super) async fn force_delete(
    Requests { api, authority }: &Requests,
    pod: &PodRevision,
    until: Instant,
) -> Result<(), Failure> {
    let permitted = || authority.may_recover() && Instant::now() < until;
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "DeletionByBerth",
        "message": "The cloud says that the node's machine is stopped",
        "lastTransitionTime": timestamp(jiff::Timestamp::now().as_second()),
    });
    let status = json!({"phase": "Failed", "conditions": [condition]});
    let patch = json!({"metadata": precondition(&pod.at), "status": status});
    let mark = Request::strategic_patch(format!("{}/status", path_of(pod)), patch);
    match api.call(mark, permitted).await {
        Ok(_) => {}
        Err(error) if error.is_not_found() => return Ok(()),
        Err(Error::NoLease) if Instant::now() >= until => {
            return Err(Failure::new("the API server was too slow for the reads to be trusted"));
        }
        Err(error) => return Err(error.into()),
    }
    let result = api.call(deletion(pod, json!({"gracePeriodSeconds": 0})), permitted).await;
    // The volumes are free by now, and a controller replaces a failed pod too.
    if let Some(error) = result.err().filter(|error| !is_gone(error)) {
        let (pod, cause) = (pod.name.to_string(), error.to_string());
        tracing::warn!(pod, cause, "marked the pod as failed, but could not delete it");
    }
    Ok(())
}

pub(super) async fn delete(
    Requests { api, authority }: &Requests,
    pod: &PodRevision,
) -> Result<(), Failure> {
    let result = api.call(deletion(pod, json!({})), || authority.may_recover()).await;
    result.err().filter(|error| !is_gone(error)).map_or(Ok(()), |error| Err(error.into()))
}

fn deletion(pod: &PodRevision, mut options: Value) -> Request {
    options["preconditions"] = json!({"uid": pod.at.uid});
    Request::json(Method::DELETE, path_of(pod), options)
}

/// A conflict means that the name is another pod's by now.
fn is_gone(error: &Error) -> bool {
    error.is_not_found() || error.status() == Some(StatusCode::CONFLICT)
}

fn path_of(pod: &PodRevision) -> String {
    format!("{}/{}", pods_in(&pod.name.namespace), escape(&pod.name.name))
}
