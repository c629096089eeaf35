//! Whether a Berth leads, and verifies its clouds.

use berth_state::Mode;

use super::Report;
use crate::commands::session::Session;
use crate::commands::terminal::age;

/// As for the alert `BerthVerificationStale`.
const STALE_AFTER_SECONDS: u64 = 600;

/// `check` also runs before Berth is installed, so only `is_strict` makes its absence a failure.
pub(super) fn check(session: &Session, is_strict: bool, report: &mut Report) {
    let complain = if is_strict { Report::fail } else { Report::warn };
    let Some(findings) = session.findings() else {
        let (message, remedy) = match session.lack_of_leader() {
            Some(lack) => (lack, "Start Berth. If its pods fail, their log says why."),
            None => {
                (session.describe_leader(), "Run the check as a user who may get Berth's Lease.")
            }
        };
        return complain(report, "leader", message, remedy);
    };
    let monitors = session.live_leader().is_some_and(|it| it.record.policy.mode == Mode::Monitor);
    if monitors && session.policy.mode != Mode::Monitor {
        let message = "only a monitor leads, and it attaches no disks".to_owned();
        return complain(report, "leader", message, "Start Berth in the mode that you checked.");
    }
    report.pass(
        "leader",
        session.describe_leader().trim_start_matches("Leader: ").trim_end_matches('.'),
    );
    for driver in findings.verified.keys() {
        match session.leader_verified(driver) {
            Some(seconds) if seconds <= STALE_AFTER_SECONDS => {
                report.pass("leader", format!("{driver}: it verified every machine {} ago", age(seconds)));
            }
            _ => report.warn(
                "leader",
                format!("{driver}: it has not verified every machine in the last ten minutes"),
                "Unless it has just started, the line `verification is incomplete` in its log says why.",
            ),
        }
    }
}
