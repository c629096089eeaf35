//! What each part of recovery would do now, whether it is on or not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_state::recovery::{Lease, Node, Outlook, Preview, Prospect, Wait};
use berth_state::{Drift, Inspection, NodeName, PairKey, Time};
use futures::future::join_all;
use serde::Serialize;

use super::comparison::Answer;
use super::power;
use super::session::Session;
use super::terminal::{Page, Tone, with_progress};
use crate::cluster::raw::{self, Selector, name_of};
use crate::cluster::slim::Kind;
use crate::recovery::Reader;

/// A plan makes one read after another, and needs fewer than this.
const MAX_ROUNDS: usize = 64;

#[derive(Serialize)]
pub(super) struct Row {
    node: NodeName,
    /// The name of the flag.
    part: &'static str,
    enabled: bool,
    /// One of the reasons of the metric `berth_recovery_waiting_nodes`, unless Berth would act.
    reason: Option<&'static str>,
    message: String,
}

/// `answers` are the cloud's, about the pairs that the command shows.
pub(super) async fn on_nodes(
    session: &Session,
    inspection: &mut Inspection,
    answers: &BTreeMap<PairKey, Answer>,
    is_shown: impl Fn(&NodeName) -> bool,
) -> anyhow::Result<Vec<Row>> {
    let is_broken =
        |it: &Answer| matches!(it, Answer::Differs(Drift::NotAttached | Drift::Moved { .. }));
    let differing = answers.iter().filter(|(_, it)| is_broken(it)).map(|(key, _)| key.clone());
    let (nodes, heard_at) = (session.changes::<Node>().await?, heard_at(session, inspection).await);
    let settings = session.recovery.clone();
    let mut preview =
        Preview::new(inspection, settings.clone(), nodes, &heard_at, differing.collect());
    preview.retain_nodes(is_shown);

    let machines = preview.machines(inspection);
    for (driver, provider) in session.clouds() {
        let own = machines.iter().filter(|it| it.driver == *driver);
        let own: BTreeSet<_> = own.map(|it| it.id.clone()).collect();
        if !own.is_empty() {
            let read = power::read_with_others(provider.as_ref(), inspection, own);
            let readings = with_progress("Reading power states", read).await;
            inspection.set_power(driver, readings);
        }
    }
    let reader = Reader::new(session.api.clone(), session.providers.clone(), settings);
    for _ in 0..MAX_ROUNDS {
        let reads = preview.reads(inspection);
        if reads.is_empty() {
            break;
        }
        let answers = join_all(reads.iter().map(|(node, read)| reader.read(node, read))).await;
        for ((node, _), answer) in reads.into_iter().zip(answers) {
            answer.into_iter().for_each(|it| preview.answer(inspection, node.clone(), it));
        }
    }
    let mut outlooks = preview.outlooks(inspection);
    // That would be this command's lack, and not the controller's. It says which cloud it skipped.
    if session.clouds().next().is_none() {
        outlooks.retain(|it| !matches!(it.prospect, Prospect::Wait(Wait::NoMachine)));
    }
    Ok(outlooks.into_iter().map(|it| Row::new(session, it)).collect())
}

/// A single read cannot see a Lease fall silent, so this has to trust the nodes' clocks. Where there
/// is no Lease to read, the Ready condition decides.
async fn heard_at(session: &Session, inspection: &Inspection) -> BTreeMap<NodeName, Time> {
    let unready = inspection.nodes().into_iter().filter(|(_, node)| !node.ready);
    let mut heard_at: BTreeMap<_, _> =
        unready.map(|(name, _)| (name.clone(), Time::EPOCH)).collect();
    let renewal = |it| Some((NodeName::new(name_of(&it)), raw::time(&it["spec"]["renewTime"])?));
    let renewals = raw::list(&session.api, Lease::PATH, Selector::All, renewal).await;
    // The times are cut to whole seconds, and the inspection is a little older than this read.
    let rounded_up = |(node, at): (_, Time)| (node, at + std::time::Duration::from_secs(1));
    heard_at.extend(renewals.unwrap_or_default().into_iter().map(rounded_up));
    heard_at
}

pub(super) fn draw(rows: &[Row], page: &mut Page) {
    if !rows.is_empty() {
        page.gap();
    }
    rows.iter().for_each(|row| page.line(Tone::Doubtful, row.to_string()));
}

impl Row {
    fn new(session: &Session, Outlook { node, part, prospect, .. }: Outlook) -> Self {
        let reason = if let Prospect::Wait(wait) = &prospect { Some(wait.label()) } else { None };
        let message = prospect.to_string();
        Self { node, part: part.label(), enabled: session.recovery.is_on(part), reason, message }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, part, message, .. } = self;
        let outlook = match (self.enabled, self.reason) {
            (true, None) => "is on, and Berth is about to",
            (true, Some(_)) => "is on, and Berth waits:",
            (false, None) => "is off. With it, Berth would",
            (false, Some(_)) => "is off. With it, Berth would wait:",
        };
        write!(f, "Node {node}: --{part} {outlook} {message}.")
    }
}
