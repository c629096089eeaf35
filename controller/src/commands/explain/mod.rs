//! `berth explain`

mod advice;
mod affinity;
mod chain;

use serde::Serialize;

use self::chain::Chain;
use super::session::Session;
use super::terminal::{self, Page, Tone, age};
use crate::cli::ExplainFlags;

#[derive(Serialize)]
struct Explanation {
    tree: Link,
    advice: Vec<String>,
    /// Which Berth leads, as its Lease tells.
    controller: String,
}

/// One object on the way from a pod to its disk.
#[derive(Serialize)]
struct Link {
    kind: &'static str,
    name: String,
    summary: String,
    problem: Option<Problem>,
    children: Vec<Link>,
}

#[derive(Serialize)]
struct Problem {
    reason: &'static str,
    message: String,
    seconds: Option<u64>,
}

impl Link {
    fn new(kind: &'static str, name: impl ToString, summary: impl ToString) -> Self {
        Self {
            kind,
            name: name.to_string(),
            summary: summary.to_string(),
            problem: None,
            children: Vec::new(),
        }
    }

    fn stuck(self, reason: &'static str, message: impl ToString, seconds: Option<u64>) -> Self {
        Self { problem: Some(Problem { reason, message: message.to_string(), seconds }), ..self }
    }

    fn with(self, children: Vec<Self>) -> Self {
        Self { children, ..self }
    }

    fn draw(&self, page: &mut Page, branch: &str, indent: &str) {
        page.line(Tone::Plain, format!("{branch}{} {}: {}", self.kind, self.name, self.summary));
        if let Some(problem) = &self.problem {
            let stem = if self.children.is_empty() { "   " } else { "│  " };
            let duration =
                problem.seconds.map(|seconds| format!(" for {}", age(seconds))).unwrap_or_default();
            page.line(Tone::Bad, format!("{indent}{stem}STUCK{duration}: {}", problem.message));
        }
        for (index, child) in self.children.iter().enumerate() {
            let (branch, stem) = if index + 1 == self.children.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            child.draw(page, &format!("{indent}{branch}"), &format!("{indent}{stem}"));
        }
    }
}

pub(crate) async fn run(flags: &ExplainFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.query).await?;
    let mut inspection = session.inspect().await?;
    session.read_power(&mut inspection).await;
    let (tree, advice) = Chain::explain(&session, &inspection, &flags.target).await?;
    let controller = session.leader.as_ref().map_or_else(
        || "No Berth holds a Lease in this cluster.".into(),
        |leader| {
            let (policy, forced) = (&leader.bulletin.policy, &leader.bulletin.forced);
            format!(
                "{} leads in {} mode. In the last ten minutes it fenced {} and timed out {} of at most {} nodes each.",
                leader.identity,
                policy.mode.as_str(),
                forced.fenced.len(),
                forced.timed_out.len(),
                policy.max_forced_nodes
            )
        },
    );
    terminal::print(
        flags.query.output,
        &Explanation { tree, advice, controller },
        Explanation::as_text,
    )
    .map(|()| 0)
}

impl Explanation {
    fn as_text(&self, page: &mut Page) {
        self.tree.draw(page, "", "");
        page.gap();
        if !self.advice.is_empty() {
            page.line(Tone::Doubtful, "What to do:");
            for advice in &self.advice {
                page.line(Tone::Plain, format!("  {advice}"));
            }
            page.gap();
        }
        page.line(Tone::Plain, &self.controller);
    }
}
