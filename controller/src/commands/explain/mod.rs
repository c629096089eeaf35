//! `berth explain`

mod attachment;
mod chain;
mod in_namespace;
mod link;
mod scope;

use serde::Serialize;

use self::link::Link;
use super::objects::{self, Found};
use super::outlook;
use super::overrides::Overrides;
use super::session::{self, Session};
use super::terminal::{self, Page, Tone};
use crate::cli::ObjectFlags;

#[derive(Serialize)]
struct Explanation {
    tree: Link,
    verdict: String,
    advice: Vec<String>,
    recovery: Vec<outlook::Row>,
    #[serde(flatten)]
    overrides: Overrides,
    /// What the command did not look at.
    skipped: Vec<String>,
    /// Which Berth replica leads, according to its Lease.
    controller: String,
}

pub(crate) async fn run(flags: &ObjectFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.query).await?;
    let found = objects::find(&session, flags).await?;
    let mut explanation = match session.inspect_with_marks().await {
        Ok((inspection, marks)) => chain::explain(&session, inspection, &marks, &found).await?,
        Err(error) if session::is_forbidden(&error) && in_namespace::can_explain(&found) => {
            in_namespace::explain(&session, &found).await?
        }
        Err(error) => return Err(error),
    };
    let exists = explanation.conclude(&session, &found).await;
    terminal::print(flags.query.output, &explanation, Explanation::as_text)?;
    Ok(u8::from(flags.query.strict && !exists))
}

impl Explanation {
    fn of(session: &Session, found: &Found, mut links: Vec<Link>) -> Self {
        let tree = match (found, links.pop()) {
            (Found::Pods(kind, name, pods), last) => {
                links.extend(last);
                Link::new(kind, name, format!("{} pods", pods.len())).with(links)
            }
            (Found::One(_), Some(link)) => link,
            (Found::One(object), None) => Link::new("object", object, link::MISSING),
        };
        let (verdict, advice, recovery, overrides, skipped) = Default::default();
        let controller = session.describe_leader();
        Self { tree, verdict, advice, recovery, overrides, skipped, controller }
    }

    /// Returns whether there was anything to explain.
    async fn conclude(&mut self, session: &Session, found: &Found) -> bool {
        let problem = self.tree.deepest_problem();
        let (exists, verdict) = match found {
            Found::One(object) if self.tree.is_missing() && problem.is_none() => {
                let hint = match &object.other_namespaces(session).await[..] {
                    [] => String::new(),
                    [namespace, ..] => {
                        format!(" There is one in namespace {namespace}: add -n {namespace}.")
                    }
                };
                (false, format!("There is no {object}.{hint}"))
            }
            Found::Pods(.., pods) if pods.is_empty() => (false, "No pod matches.".into()),
            _ if let Some(problem) = problem => {
                (true, format!("Cause: {}.", problem.trim_end_matches('.')))
            }
            _ if self.skipped.is_empty() => (true, "No problem was found with the volumes.".into()),
            _ => (true, "No problem was found in what could be looked at.".into()),
        };
        self.verdict = verdict;
        exists
    }

    fn as_text(&self, page: &mut Page) {
        self.tree.draw(page, "", "");
        page.gap();
        page.line(if self.advice.is_empty() { Tone::Plain } else { Tone::Bad }, &self.verdict);
        page.section(Tone::Doubtful, "What to do:", self.advice.iter());
        outlook::draw(&self.recovery, page);
        self.overrides.draw(page);
        page.section(Tone::Doubtful, "Not looked at:", self.skipped.iter());
        page.gap();
        page.line(Tone::Plain, &self.controller);
    }
}
