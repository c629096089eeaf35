//! The rights that each mode needs, asked of the API server's own authorizer.

use berth_provider::SecretKey;
use berth_state::Mode;
use berth_state::recovery::Part;
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::{Report, is_on, some_of};
use crate::cli::CheckFlags;
use crate::cluster::api::{self, Request};
use crate::cluster::keys;
use crate::commands::session::Session;

const STORAGE: &str = "storage.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";

struct Right {
    verb: &'static str,
    group: &'static str,
    /// With its subresource after a slash.
    resource: &'static str,
    namespace: String,
    name: String,
}

pub(super) async fn check(session: &Session, flags: &CheckFlags, report: &mut Report) {
    let account = flags
        .service_account
        .as_ref()
        .map(|name| format!("system:serviceaccount:{}:{name}", session.namespace));
    let (who, mode) = (account.as_deref().unwrap_or("this user"), session.policy.mode.as_str());
    let rights = needed(session, flags);
    match try_join_all(rights.iter().map(|right| is_allowed(session, account.as_deref(), right)))
        .await
    {
        Err(error) => report.fail(
            "rbac",
            format!("cannot review rights: {error}"),
            "Run the check as a user who may create subject access reviews.",
        ),
        Ok(allowed) => {
            let missing: Vec<_> = rights
                .iter()
                .zip(allowed)
                .filter(|(_, allowed)| !allowed)
                .map(|(right, _)| format!("{} {}", right.verb, right.resource))
                .collect();
            if missing.is_empty() {
                let parts = Part::ALL.into_iter().filter(|part| is_on(session, flags, *part));
                let parts: String = parts.map(|part| format!(", --{}", part.label())).collect();
                report.pass("rbac", format!("{who} has the rights of {mode} mode{parts}"));
            } else {
                report.fail(
                    "rbac",
                    format!("{who} may not {}", some_of(&missing)),
                    format!("Grant the role that the chart makes for mode={mode} and these flags."),
                );
            }
        }
    }
    if let Some(account) = &account {
        check_secrets(session, account, report).await;
    }
}

/// This is only a warning, because the pod may get the cloud's configuration in another way.
async fn check_secrets(session: &Session, account: &str, report: &mut Report) {
    for SecretKey { namespace, name, .. } in &session.secrets {
        let right = Right {
            verb: "get",
            group: "",
            resource: "secrets",
            namespace: namespace.clone(),
            name: name.clone(),
        };
        if let Ok(false) = is_allowed(session, Some(account), &right).await {
            report.warn(
                "rbac",
                format!("{account} may not get the Secret {namespace}/{name}, from which this check took the cloud's configuration"),
                "Name that Secret in the chart's values, or give Berth the configuration as a file.",
            );
        }
    }
}

fn needed(session: &Session, flags: &CheckFlags) -> Vec<Right> {
    let mode = session.policy.mode;
    let (acts, controls) = (mode != Mode::Monitor, mode == Mode::Controller);
    let attaches =
        acts && (!flags.query.clouds.enabled().is_empty() || session.drivers().next().is_some());
    let fails_over = is_on(session, flags, Part::Failover);
    let deletes_pods = fails_over || is_on(session, flags, Part::Restart);
    let taints = flags.fence_nodes || session.policy.fence_nodes || deletes_pods;
    let watched = [
        ("", "pods"),
        ("", "persistentvolumeclaims"),
        ("", "persistentvolumes"),
        ("", "nodes"),
        (STORAGE, "csinodes"),
        (STORAGE, "csidrivers"),
        (STORAGE, "volumeattachments"),
    ];
    let reads = watched
        .into_iter()
        .flat_map(|(group, resource)| ["list", "watch"].map(|verb| (true, verb, group, resource)));
    let others = [
        (true, "create", "", "events"),
        (true, "get", STORAGE, "volumeattachments"),
        (acts || taints, "get", "", "nodes"),
        (taints, "patch", "", "nodes"),
        (deletes_pods, "delete", "", "pods"),
        (fails_over, "patch", "", "pods/status"),
        (controls, "patch", "", "nodes/status"),
        (controls, "create", STORAGE, "volumeattachments"),
        (acts, "delete", STORAGE, "volumeattachments"),
        (attaches, "patch", STORAGE, "volumeattachments"),
        (attaches, "patch", STORAGE, "volumeattachments/status"),
        (attaches, "patch", "", "persistentvolumes"),
    ];
    let cluster_wide = reads.chain(others).filter(|(needed, ..)| *needed);
    let mut rights: Vec<_> = cluster_wide
        .map(|(_, verb, group, resource)| Right {
            verb,
            group,
            resource,
            namespace: String::new(),
            name: String::new(),
        })
        .collect();
    rights.extend(["get", "list", "watch"].into_iter().filter(|_| fails_over).map(|verb| Right {
        verb,
        group: COORDINATION,
        resource: "leases",
        namespace: "kube-node-lease".into(),
        name: String::new(),
    }));

    let of_driver = |driver| (session.namespace_of(driver), keys::attacher_lease(driver));
    let driver_leases = session.drivers().filter(|_| acts).map(of_driver);
    let leases = &flags.query.leases;
    let is_leaders = session.live_leader().is_some_and(|it| it.record.policy.mode == mode);
    let own = if is_leaders { session.lease.clone() } else { leases.full_name_in(mode) };
    let own = own.as_str().split_once('/').map(|(namespace, name)| (namespace, name.to_owned()));
    for (namespace, name) in driver_leases.chain(own) {
        // A create cannot be limited to a name.
        for (verb, name) in [("create", ""), ("get", &name), ("update", &name)] {
            rights.push(Right {
                verb,
                group: COORDINATION,
                resource: "leases",
                namespace: namespace.into(),
                name: name.into(),
            });
        }
    }
    rights
}

/// An access review changes nothing: the API server does not store it.
async fn is_allowed(
    session: &Session,
    account: Option<&str>,
    right: &Right,
) -> Result<bool, api::Error> {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
    let attributes = json!({"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource, "namespace": right.namespace, "name": right.name});
    let (collection, spec) = match account {
        None => ("selfsubjectaccessreviews", json!({"resourceAttributes": attributes})),
        Some(user) => {
            let groups = [
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{}", session.namespace),
            ];
            (
                "subjectaccessreviews",
                json!({"resourceAttributes": attributes, "user": user, "groups": groups}),
            )
        }
    };
    let request = Request::json(
        Method::POST,
        format!("/apis/authorization.k8s.io/v1/{collection}"),
        json!({"spec": spec}),
    );
    let review = session.api.call(request, || true).await?;
    Ok(serde_json::from_slice::<Value>(&review)
        .is_ok_and(|review| review["status"]["allowed"] == true))
}
