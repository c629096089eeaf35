//! `berth check --leaving`: what an uninstall would leave behind.

use std::collections::BTreeSet;

use berth_state::{Inspection, Mode, Node, PairKey, PairReport, Verdict, Wait};
use serde_json::Value;

use super::{Report, SEE_MIGRATION, rewrites_disk_lists};
use crate::cluster::keys::{OUT_OF_SERVICE_TAINT, RECOVERY_ANNOTATION, RESTART_TAINT};
use crate::cluster::raw::{self, Selector, items, name_of};
use crate::cluster::slim::Kind;
use crate::cluster::stock::{self, Attacher, StockController};
use crate::cluster::taints::{OwnTaint, Taint};
use crate::commands::session::Session;
use crate::history::Journal;

pub(super) async fn check(
    session: &Session,
    inspection: &Inspection,
    report: &mut Report,
) -> anyhow::Result<()> {
    let pairs = inspection.pairs();
    check_taints(session, report).await?;
    check_controller(session, report).await?;
    check_holds(&pairs, report);
    check_attachers(session, &pairs, report).await?;
    if let Ok(Some(leader)) = &session.leader {
        let (namespace, name) = leader.lease.as_str().split_once('/').unwrap_or_default();
        let history = Journal::name_for(&berth_state::LeaseName::new(name));
        report.warn(
            "leaving",
            format!("the Leases {name} and {history} stay, and do no harm"),
            format!("After the uninstall: kubectl delete lease {name} {history} -n {namespace} --ignore-not-found"),
        );
    }
    Ok(())
}

async fn check_taints(session: &Session, report: &mut Report) -> anyhow::Result<()> {
    let taints_of = |node: Value| {
        let taints: Vec<_> = items(&node["spec"]["taints"]).map(Taint::of).collect();
        let own: Vec<_> = OwnTaint::ALL.into_iter().filter(|it| it.is_among(&taints)).collect();
        let has_record = node["metadata"]["annotations"].get(RECOVERY_ANNOTATION).is_some();
        (has_record || !own.is_empty()).then(|| (name_of(&node).to_owned(), own, has_record))
    };
    let tainted = raw::list(&session.api, Node::PATH, Selector::All, taints_of).await?;
    for (node, taints, has_record) in &tainted {
        if taints.iter().any(|it| it.key() == OUT_OF_SERVICE_TAINT) {
            report.fail(
                "leaving",
                format!("node {node} would keep Berth's out-of-service taint"),
                format!("Once its machine runs: kubectl taint node {node} {OUT_OF_SERVICE_TAINT}-"),
            );
        }
        if taints.contains(&OwnTaint::Restart) {
            report.fail(
                "leaving",
                format!("node {node} would keep the taint {RESTART_TAINT}"),
                format!("Let Berth finish, or: kubectl taint node {node} {RESTART_TAINT}-"),
            );
        }
        if *has_record {
            report.fail(
                "leaving",
                format!("node {node} would keep {RECOVERY_ANNOTATION}, which stops another Berth"),
                format!(
                    "Let Berth finish, or: kubectl annotate node {node} {RECOVERY_ANNOTATION}-"
                ),
            );
        }
    }
    if tainted.is_empty() {
        report.pass("leaving", "no node has Berth's taint");
    }
    Ok(())
}

async fn check_controller(session: &Session, report: &mut Report) -> anyhow::Result<()> {
    let is_off = match stock::controller(&session.api).await? {
        StockController::On(_) => false,
        StockController::Off | StockController::OffWithAllOthers(_) => true,
        StockController::Hidden => {
            session.live_leader().is_some() && session.policy.mode == Mode::Controller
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
    pairs: &[PairReport],
    report: &mut Report,
) -> anyhow::Result<()> {
    let served = pairs
        .iter()
        .filter_map(|pair| pair.attachment.as_ref())
        .filter(|(_, it)| it.record.is_some())
        .map(|(_, it)| &it.driver)
        .collect::<BTreeSet<_>>();
    for driver in served.iter().copied().chain(session.drivers()).collect::<BTreeSet<_>>() {
        let has_cache = rewrites_disk_lists(session, driver);
        match stock::attachers(&session.api, driver).await?.first() {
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
            // A managed cluster hides its attacher, and a monitor has never replaced one.
            None if session.policy.mode == Mode::Monitor && !served.contains(driver) => report.warn(
                "leaving",
                format!("{driver}: no attacher was found in any namespace"),
                "If the platform does not run one for you, put csi-attacher back into the driver.",
            ),
            None => {
                let when = if has_cache { ", once Berth is in monitor mode" } else { "" };
                report.fail(
                    "leaving",
                    format!("{driver} would have no attacher: none was found in any namespace"),
                    format!("Put csi-attacher back into the driver{when}. {SEE_MIGRATION}"),
                );
            }
        }
    }
    Ok(())
}
