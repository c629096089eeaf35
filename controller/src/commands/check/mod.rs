//! `berth check`

mod clouds;
mod leader;
mod leaving;
mod rights;
mod rivals;
mod volumes;

use std::fmt::Display;

use berth_state::recovery::Part;
use berth_state::{Batching, DriverName};
use serde::Serialize;

use super::overrides::{Overrides, Shown};
use super::session::Session;
use super::terminal::{self, Page, Tone, with_progress};
use crate::cli::CheckFlags;
use crate::cluster::raw::{self, text};
use crate::logging::shortened;

/// The oldest minor version whose attach/detach contract Berth was written against.
const OLDEST_MINOR: u32 = 31;
const SEE_MIGRATION: &str = "See docs/migration.md.";

#[derive(Default, Serialize)]
pub(super) struct Report {
    ok: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    group: &'static str,
    result: Grade,
    message: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failure,
}

pub(crate) async fn run(flags: &CheckFlags) -> anyhow::Result<u8> {
    let report = gather(Session::open(&flags.query).await.as_ref(), flags).await;
    terminal::print(flags.query.output, &report, Report::as_text)?;
    Ok(u8::from(!report.ok))
}

pub(super) async fn gather(
    session: Result<&Session, &anyhow::Error>,
    flags: &CheckFlags,
) -> Report {
    let mut report = Report::default();
    match session {
        Ok(session) => examine(session, flags, &mut report).await,
        Err(error) => report.fail("api", format!("{error:#}"), "Set --kubeconfig or --context."),
    }
    report.ok = report.checks.iter().all(|check| check.result != Grade::Failure);
    report
}

async fn examine(session: &Session, flags: &CheckFlags, report: &mut Report) {
    let version = match raw::get(&session.api, "/version".into()).await {
        Ok(version) => version,
        Err(error) => {
            return report.fail("api", error, "Check the kubeconfig's server and credentials.");
        }
    };
    let message = format!("the API server answers, at {}", text(&version["gitVersion"]));
    match text(&version["minor"]).trim_end_matches('+').parse::<u32>() {
        Ok(minor) if minor >= OLDEST_MINOR => report.pass("api", message),
        _ => report.fail(
            "api",
            message,
            format!("Berth needs Kubernetes 1.{OLDEST_MINOR} or later."),
        ),
    }
    if !flags.leaving {
        leader::check(session, flags.query.strict, report);
        rights::check(session, flags, report).await;
        let settings = flags.recovery.settings(session.recovery.lease.clone());
        if let Err(error) = crate::recovery::check_selectors(&session.api, &settings).await {
            report.fail("api", error, "Write it as kubectl's --selector takes it.");
        }
    }
    if let Err(error) = examine_objects(session, flags, report).await {
        let remedy = "Run the check as a user who may list these objects.";
        report.fail("api", format!("{error:#}"), remedy);
    }
}

async fn examine_objects(
    session: &Session,
    flags: &CheckFlags,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (inspection, marks) = session.inspect_with_marks().await?;
    if flags.leaving {
        return leaving::check(session, &inspection, report).await;
    }
    with_progress("Asking the cloud", clouds::check(session, flags, &inspection, report)).await;
    with_progress("Checking the volumes", volumes::check(session, report)).await?;
    let overrides = Overrides::gather(session, &inspection, &marks, &Shown::All).await.overrides;
    for it in overrides {
        report.warn("overrides", it.message, format!("To end it: {}", it.remedy));
    }
    rivals::check(session, flags.query.strict, report).await
}

/// A cloud that takes one update for each machine has a driver that sends the machine's whole list
/// of disks, from a cache that Berth's changes do not reach.
fn rewrites_disk_lists(session: &Session, driver: &DriverName) -> bool {
    let provider = session.providers.get(driver);
    provider.is_some_and(|provider| provider.dialect().pacing().batching == Batching::PerMachine)
}

/// By this command's flags, or by the leader's.
fn is_on(session: &Session, flags: &CheckFlags, part: Part) -> bool {
    session.recovery.is_on(part)
        || flags.recovery.settings(session.recovery.lease.clone()).is_on(part)
}

impl Report {
    fn pass(&mut self, group: &'static str, message: impl ToString) {
        self.checks.push(Check {
            group,
            result: Grade::Ok,
            message: message.to_string(),
            remedy: None,
        });
    }

    fn warn(&mut self, group: &'static str, message: impl ToString, remedy: impl ToString) {
        self.checks.push(Check {
            group,
            result: Grade::Warning,
            message: message.to_string(),
            remedy: Some(remedy.to_string()),
        });
    }

    fn fail(&mut self, group: &'static str, message: impl ToString, remedy: impl ToString) {
        self.checks.push(Check {
            group,
            result: Grade::Failure,
            message: message.to_string(),
            remedy: Some(remedy.to_string()),
        });
    }

    pub(super) fn as_text(&self, page: &mut Page) {
        for check in &self.checks {
            let (tone, mark) = match check.result {
                Grade::Ok => (Tone::Good, "ok  "),
                Grade::Warning => (Tone::Doubtful, "warn"),
                Grade::Failure => (Tone::Bad, "FAIL"),
            };
            page.line(tone, format!("{mark}  {:<9} {}", check.group, check.message));
            if let Some(remedy) = &check.remedy {
                page.line(Tone::Plain, format!("{:16}{remedy}", ""));
            }
        }
    }
}

/// The first few of a list that may be long.
fn some_of(names: &[impl Display]) -> String {
    const SHOWN: usize = 5;
    let shown = names.iter().take(SHOWN).map(shortened).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
