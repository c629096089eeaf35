//! The stock programs: whether they would work against Berth, or are there to take over from it.

use std::collections::BTreeSet;

use berth_state::{DriverName, Inspection, Mode, PairReport, Verdict, Wait};
use serde_json::Value;

use super::{Report, some_of};
use crate::cli::CheckFlags;
use crate::cluster::api::escape;
use crate::cluster::keys;
use crate::commands::session::{Session, items, text};
use crate::election::IDENTITY_PREFIX;

const STOCK_CONTROLLER: [&str; 2] = ["persistentvolume-attach-detach-controller", "attachdetach"];
const SEE_MIGRATION: &str = "See docs/migration.md.";

pub(super) async fn check(session: &Session, flags: &CheckFlags, report: &mut Report) {
    let mode = session.policy.mode;
    if mode == Mode::Monitor {
        return report.pass("rivals", "monitor mode works beside the stock programs");
    }
    let (running, managers) = stock_controllers(session).await;
    match (mode, running.is_empty()) {
        (Mode::Controller, _) if managers == 0 => report.warn("rivals", "no kube-controller-manager pod is visible", "Make sure that its attach/detach controller is off. On a managed control plane it cannot be: use --mode=attacher."),
        (Mode::Controller, true) => report.pass("rivals", "the stock attach/detach controller is off"),
        (Mode::Controller, false) => report.fail("rivals", format!("the stock attach/detach controller is on in {}", some_of(&running)), format!("Turn it off on every replica first. {SEE_MIGRATION}")),
        (_, true) if managers > 0 => report.fail("rivals", "the stock attach/detach controller is off, and attacher mode needs it", "Turn it on, or use --mode=controller."),
        _ => {}
    }
    for driver in session.providers.keys() {
        match session
            .live_lease(&flags.query.leases.attacher_lease_namespace, &keys::attacher_lease(driver))
            .await
        {
            Ok(Some((holder, _))) if !holder.starts_with(IDENTITY_PREFIX) => {
                report.fail(
                    "rivals",
                    format!("{driver}: its stock attacher, {holder}, holds the lease"),
                    format!("Remove csi-attacher from the driver. {SEE_MIGRATION}"),
                );
            }
            Ok(_) => report.pass("rivals", format!("{driver}: no other attacher holds the lease")),
            Err(error) => report.fail(
                "rivals",
                format!("{driver}: {error}"),
                "Check --attacher-lease-namespace.",
            ),
        }
    }
}

pub(super) async fn check_leaving(
    session: &Session,
    flags: &CheckFlags,
    inspection: &Inspection,
    report: &mut Report,
) {
    let fenced: Vec<_> = inspection
        .nodes()
        .into_iter()
        .filter(|(_, node)| node.fenced)
        .map(|(name, _)| name)
        .collect();
    for node in &fenced {
        report.fail(
            "leaving",
            format!("node {node} would keep Berth's out-of-service taint"),
            format!(
                "Once its machine runs: kubectl taint node {node} {}-",
                keys::OUT_OF_SERVICE_TAINT
            ),
        );
    }
    if fenced.is_empty() {
        report.pass("leaving", "no node has Berth's taint");
    }
    let (running, managers) = stock_controllers(session).await;
    let replaced = session.leader.is_some() && session.policy.mode == Mode::Controller;
    if running.is_empty() && (managers > 0 || replaced) {
        report.fail(
            "leaving",
            "the stock attach/detach controller is off",
            format!("Turn it on as soon as Berth has stopped. {SEE_MIGRATION}"),
        );
    }

    let pairs = inspection.pairs();
    let is_held = |pair: &&PairReport| {
        pair.attachment.as_ref().is_some_and(|(_, it)| it.deleted.is_some())
            && matches!(
                pair.verdict,
                Verdict::Waiting(Wait::StillMounted(_) | Wait::OnFormerMachine(..))
            )
    };
    for pair in pairs.iter().filter(is_held) {
        report.fail(
            "leaving",
            format!(
                "the stock attacher would detach {} from {}, where it may be mounted",
                pair.title, pair.key.node
            ),
            format!("End the hold first: berth explain node/{}", pair.key.node),
        );
    }
    let served = pairs
        .iter()
        .filter_map(|pair| pair.attachment.as_ref())
        .filter(|(_, it)| it.record.is_some())
        .map(|(_, it)| &it.driver);
    let namespace = &flags.query.leases.attacher_lease_namespace;
    let pods = pods_in(session, namespace, "").await;
    for driver in served.chain(session.providers.keys()).collect::<BTreeSet<_>>() {
        match items(&pods["items"]).find(|pod| is_attacher_of(pod, driver)) {
            Some(pod) => report.pass(
                "leaving",
                format!("{driver}: pod {} has its attacher", text(&pod["metadata"]["name"])),
            ),
            None => report.fail(
                "leaving",
                format!("{driver} would have no attacher: none was found in {namespace}"),
                format!("Put csi-attacher back into the driver. {SEE_MIGRATION}"),
            ),
        }
    }
}

/// An attacher learns its driver's name over a socket, so only the pod's own name hints at it.
fn is_attacher_of(pod: &Value, driver: &DriverName) -> bool {
    let hint = driver.as_str().split('.').next().unwrap_or_default();
    let has_attacher = items(&pod["spec"]["containers"])
        .any(|container| text(&container["name"]).contains("attacher"));
    has_attacher && text(&pod["metadata"]["name"]).contains(hint)
}

/// The controller managers that run the attach/detach controller, and how many there are in all.
async fn stock_controllers(session: &Session) -> (Vec<String>, usize) {
    let pods = pods_in(session, "kube-system", "component=kube-controller-manager").await;
    let running = items(&pods["items"]).filter(|pod| {
        let containers =
            items(&pod["spec"]["containers"]).filter(|container| container["name"] != "berth");
        runs_stock_controller(
            containers.flat_map(|it| items(&it["command"]).chain(items(&it["args"]))).map(text),
        )
    });
    (
        running.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect(),
        items(&pods["items"]).count(),
    )
}

/// Repeated flags add up, the first entry that names a controller decides, and `*` covers the rest.
fn runs_stock_controller<'a>(arguments: impl Iterator<Item = &'a str>) -> bool {
    let entries: Vec<_> = arguments
        .filter_map(|argument| argument.strip_prefix("--controllers="))
        .flat_map(|list| list.split(','))
        .collect();
    let named =
        entries.iter().find(|entry| STOCK_CONTROLLER.contains(&entry.trim_start_matches('-')));
    named.map_or(entries.is_empty() || entries.contains(&"*"), |entry| !entry.starts_with('-'))
}

async fn pods_in(session: &Session, namespace: &str, selector: &str) -> Value {
    let path = format!(
        "/api/v1/namespaces/{}/pods?labelSelector={}",
        escape(namespace),
        selector.replace('=', "%3D")
    );
    session.get(path).await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::runs_stock_controller;

    #[test]
    fn the_controllers_flag_reads_as_the_controller_manager_reads_it() {
        let runs = |arguments: &[&str]| runs_stock_controller(arguments.iter().copied());
        assert!(
            runs(&[])
                && runs(&["--controllers=*,tokencleaner"])
                && runs(&["--controllers=attachdetach"])
        );
        assert!(!runs(&[
            "--controllers=*",
            "--controllers=-persistentvolume-attach-detach-controller"
        ]));
        assert!(
            !runs(&["--controllers=*,-attachdetach"]) && !runs(&["--controllers=tokencleaner"])
        );
    }
}
