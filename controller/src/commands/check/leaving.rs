//! `berth check --leaving`: what an uninstall would leave behind.

use std::collections::BTreeSet;

use berth_state::{Inspection, Mode, PairKey, PairReport, Verdict, Wait};

use super::stock::{self, Attacher, StockController};
use super::{Report, SEE_MIGRATION};
use crate::cli::{CheckFlags, DriverNamespaces};
use crate::cluster::keys::OUT_OF_SERVICE_TAINT;
use crate::commands::session::Session;

pub(super) async fn check(
    session: &Session,
    flags: &CheckFlags,
    inspection: &Inspection,
    report: &mut Report,
) -> anyhow::Result<()> {
    let pairs = inspection.pairs();
    check_taints(inspection, report);
    check_controller(session, report).await?;
    check_holds(&pairs, report);
    check_attachers(session, &flags.query.leases.attacher_lease_namespace, &pairs, report).await
}

fn check_taints(inspection: &Inspection, report: &mut Report) {
    let mut fenced = inspection.nodes();
    fenced.retain(|_, node| node.fenced);
    for node in fenced.keys() {
        report.fail(
            "leaving",
            format!("node {node} would keep Berth's out-of-service taint"),
            format!("Once its machine runs: kubectl taint node {node} {OUT_OF_SERVICE_TAINT}-"),
        );
    }
    if fenced.is_empty() {
        report.pass("leaving", "no node has Berth's taint");
    }
}

async fn check_controller(session: &Session, report: &mut Report) -> anyhow::Result<()> {
    let is_off = match stock::controller(&session.api).await? {
        StockController::On(_) => false,
        StockController::Off | StockController::OffWithAllOthers(_) => true,
        StockController::Hidden => {
            matches!(session.leader, Ok(Some(_))) && session.policy.mode == Mode::Controller
        }
    };
    if is_off {
        report.fail(
            "leaving",
            "the stock attach/detach controller is off",
            format!("Turn it on as soon as Berth has left controller mode. {SEE_MIGRATION}"),
        );
    }
    Ok(())
}

fn check_holds(pairs: &[PairReport], report: &mut Report) {
    let is_held = |pair: &&PairReport| {
        pair.attachment.as_ref().is_some_and(|(_, it)| it.deleted.is_some())
            && matches!(
                pair.verdict,
                Verdict::Waiting(Wait::StillMounted(_) | Wait::OnFormerMachine(..))
            )
    };
    for PairReport { title, key: PairKey { node, .. }, .. } in pairs.iter().filter(is_held) {
        report.fail(
            "leaving",
            format!("the stock attacher would detach {title} from {node}, where it may be mounted"),
            format!("End the hold first: berth explain node/{node}"),
        );
    }
}

async fn check_attachers(
    session: &Session,
    namespaces: &DriverNamespaces,
    pairs: &[PairReport],
    report: &mut Report,
) -> anyhow::Result<()> {
    let served = pairs
        .iter()
        .filter_map(|pair| pair.attachment.as_ref())
        .filter(|(_, it)| it.record.is_some())
        .map(|(_, it)| &it.driver);
    for driver in served.chain(session.providers.keys()).collect::<BTreeSet<_>>() {
        let namespace = namespaces.of(driver);
        let has_cache = stock::rewrites_disk_lists(session, driver);
        match stock::attachers(&session.api, namespace, driver).await?.first() {
            Some(Attacher { pod, .. }) if has_cache && session.policy.mode != Mode::Monitor => {
                report.warn(
                    "leaving",
                    format!(
                        "{driver}: pod {pod} has its attacher, but may hold outdated lists of disks"
                    ),
                    format!(
                        "Remove the attacher until Berth has stopped attaching. {SEE_MIGRATION}"
                    ),
                );
            }
            Some(Attacher { pod, .. }) => {
                report.pass("leaving", format!("{driver}: pod {pod} has its attacher"));
            }
            None => {
                let when = if has_cache { ", once Berth is in monitor mode" } else { "" };
                report.fail(
                    "leaving",
                    format!("{driver} would have no attacher: none was found in {namespace}"),
                    format!("Put csi-attacher back into the driver{when}. {SEE_MIGRATION}"),
                );
            }
        }
    }
    Ok(())
}
