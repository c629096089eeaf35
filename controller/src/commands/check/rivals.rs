//! Whether the stock programs would work against Berth.

use berth_state::{DriverName, Mode};

use super::stock::{self, Attacher, StockController};
use super::{Report, SEE_MIGRATION, some_of};
use crate::cli::CheckFlags;
use crate::cluster::keys;
use crate::commands::leases;
use crate::commands::session::Session;
use crate::election::IDENTITY_PREFIX;

pub(super) async fn check(
    session: &Session,
    flags: &CheckFlags,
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
    for driver in session.providers.keys() {
        let namespace = flags.query.leases.attacher_lease_namespace.of(driver);
        if check_lease(session, namespace, driver, report).await {
            check_attachers(session, namespace, driver, report).await?;
        }
    }
    Ok(())
}

/// Whether Berth can take the lease.
async fn check_lease(
    session: &Session,
    namespace: &str,
    driver: &DriverName,
    report: &mut Report,
) -> bool {
    let name = keys::attacher_lease(driver);
    // In the wrong namespace, Berth and the attacher would each hold a lease, and both act.
    // Berth's own role may not list Leases, and then only the one below is checked.
    let everywhere = leases::held_anywhere(&session.api, &name).await.unwrap_or_default();
    let elsewhere = everywhere.iter().find(|(other, _)| other != namespace);
    let (message, remedy) = match (elsewhere, leases::held(&session.api, namespace, &name).await) {
        (Some((other, holder)), _) => (
            format!("{holder} holds its lease in {other}, and Berth looks in {namespace}"),
            format!("Add {driver}={other} to --attacher-lease-namespace."),
        ),
        (None, Ok(Some((holder, _)))) if !holder.starts_with(IDENTITY_PREFIX) => (
            format!("its stock attacher, {holder}, holds the lease"),
            format!("Remove csi-attacher from the driver. {SEE_MIGRATION}"),
        ),
        (None, Err(error)) => (error.to_string(), "Check --attacher-lease-namespace.".into()),
        (None, Ok(_)) => {
            report.pass("rivals", format!("{driver}: no other attacher holds the lease"));
            return true;
        }
    };
    report.fail("rivals", format!("{driver}: {message}"), remedy);
    false
}

/// These are warnings, because a pod's name does not prove whose attacher it has.
async fn check_attachers(
    session: &Session,
    namespace: &str,
    driver: &DriverName,
    report: &mut Report,
) -> anyhow::Result<()> {
    for Attacher { pod, takes_lease } in stock::attachers(&session.api, namespace, driver).await? {
        let danger = if !takes_lease {
            "runs without --leader-election, so it acts beside Berth"
        } else if stock::rewrites_disk_lists(session, driver) {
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
    Ok(())
}
