//! Whether the stock programs would work against Berth.

use berth_state::{DriverName, Mode};

use super::{Report, SEE_MIGRATION, rewrites_disk_lists, some_of};
use crate::cluster::keys;
use crate::cluster::stock::{self, Attacher, StockController};
use crate::commands::leases;
use crate::commands::session::Session;
use crate::election::IDENTITY_PREFIX;

pub(super) async fn check(
    session: &Session,
    is_strict: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mode = session.policy.mode;
    if mode == Mode::Monitor {
        report.pass("rivals", "monitor mode works beside the stock programs");
        return Ok(());
    }
    match (mode, stock::controller(&session.api).await?) {
        (_, StockController::OffWithAllOthers(idle)) => report.fail(
            "rivals",
            format!("{} runs no controller at all: its --controllers only turns some off", some_of(&idle)),
            format!("Begin the list with `*,`. {SEE_MIGRATION}"),
        ),
        (Mode::Controller, StockController::Hidden) => report.warn(
            "rivals",
            "no kube-controller-manager pod is visible",
            "Make sure that its attach/detach controller is off. On a managed control plane it cannot be: use --mode=attacher.",
        ),
        (Mode::Controller, StockController::Off) => {
            report.pass("rivals", "the stock attach/detach controller is off");
        }
        (Mode::Controller, StockController::On(pods)) => report.fail(
            "rivals",
            format!("the stock attach/detach controller is on in {}", some_of(&pods)),
            format!("Turn it off on every replica first. {SEE_MIGRATION}"),
        ),
        (_, StockController::Off) => report.fail(
            "rivals",
            "the stock attach/detach controller is off, and attacher mode needs it",
            "Turn it on, or use --mode=controller.",
        ),
        (_, StockController::On(_) | StockController::Hidden) => {}
    }
    for driver in session.drivers() {
        let attachers = stock::attachers(&session.api, driver).await?;
        // Without --strict, only a cloud that the command names can change its exit code.
        let is_named = is_strict || session.providers.contains_key(driver);
        let complain = if is_named { Report::fail } else { Report::warn };
        if let Some((message, remedy)) = rival_for_lease(session, driver, &attachers, report).await
        {
            complain(report, "rivals", format!("{driver}: {message}"), remedy);
        } else {
            check_attachers(session, driver, &attachers, report);
        }
    }
    Ok(())
}

/// A message and its remedy, unless Berth can take the lease and no attacher has one elsewhere.
async fn rival_for_lease(
    session: &Session,
    driver: &DriverName,
    attachers: &[Attacher],
    report: &mut Report,
) -> Option<(String, String)> {
    let (namespace, name) = (session.namespace_of(driver), keys::attacher_lease(driver));
    // In the wrong namespace, Berth and the attacher would each hold a lease, and both act.
    let everywhere = leases::held_anywhere(&session.api, &name).await;
    let elsewhere = match &everywhere {
        Ok(leases) => (leases.iter())
            .find(|(other, holder)| other != namespace && !holder.starts_with(IDENTITY_PREFIX))
            .map(|(other, holder)| (other, format!("{holder} holds its lease"))),
        // Berth's own role may not list Leases. An attacher keeps its lease where it runs.
        Err(_) => (attachers.iter())
            .find(|it| it.takes_lease && it.namespace != namespace)
            .map(|it| (&it.namespace, format!("the attacher in pod {} takes its lease", it.pod))),
    };
    Some(match (elsewhere, leases::holder(&session.api, namespace, &name).await) {
        (Some((other, rival)), _) => (
            format!("{rival} in {other}, and Berth looks in {namespace}"),
            format!("Add {driver}={other} to --attacher-lease-namespace."),
        ),
        (None, Ok(Some(holder))) if !holder.starts_with(IDENTITY_PREFIX) => (
            format!("its stock attacher, {holder}, holds the lease"),
            format!("Remove csi-attacher from the driver. {SEE_MIGRATION}"),
        ),
        (None, Err(error)) => (error.to_string(), "Check --attacher-lease-namespace.".into()),
        (None, Ok(_)) => {
            let skipped = if everywhere.is_ok() {
                String::new()
            } else {
                format!(" in {namespace}; in other namespaces only pods were looked at")
            };
            report.pass("rivals", format!("{driver}: no other attacher holds the lease{skipped}"));
            return None;
        }
    })
}

/// These are warnings, because a pod's name does not prove whose attacher it has.
fn check_attachers(
    session: &Session,
    driver: &DriverName,
    attachers: &[Attacher],
    report: &mut Report,
) {
    for Attacher { pod, takes_lease, .. } in attachers {
        let danger = if !takes_lease {
            "runs without --leader-election, so it acts beside Berth"
        } else if rewrites_disk_lists(session, driver) {
            "waits for the lease; if it gets it, the driver may write an outdated list of disks, which detaches Berth's"
        } else {
            continue;
        };
        report.warn(
            "rivals",
            format!("{driver}: the attacher in pod {pod} {danger}"),
            format!("Remove csi-attacher from the driver. {SEE_MIGRATION}"),
        );
    }
}
