//! The tree that `explain` prints.

use serde::Serialize;

use crate::commands::terminal::{Page, Tone, age};

pub(super) const MISSING: &str = "does not exist";

/// One object on the way from a pod to its disk.
#[derive(Serialize)]
pub(super) struct Link {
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
    pub(super) fn new(kind: &'static str, name: impl ToString, summary: impl ToString) -> Self {
        Self {
            kind,
            name: name.to_string(),
            summary: summary.to_string(),
            problem: None,
            children: Vec::new(),
        }
    }

    pub(super) fn stuck(
        self,
        reason: &'static str,
        message: impl ToString,
        seconds: Option<u64>,
    ) -> Self {
        Self { problem: Some(Problem { reason, message: message.to_string(), seconds }), ..self }
    }

    pub(super) fn with(self, children: Vec<Self>) -> Self {
        Self { children, ..self }
    }

    pub(super) fn is_missing(&self) -> bool {
        self.summary == MISSING && self.children.is_empty()
    }

    /// What waits for another is told before that other, so the last problem is nearest the cause.
    pub(super) fn deepest_problem(&self) -> Option<&str> {
        let own = self.problem.as_ref().map(|it| it.message.as_str());
        self.children.iter().rev().find_map(Self::deepest_problem).or(own)
    }

    pub(super) fn draw(&self, page: &mut Page, branch: &str, indent: &str) {
        page.line(Tone::Plain, format!("{branch}{} {}: {}", self.kind, self.name, self.summary));
        if let Some(problem) = &self.problem {
            let stem = if self.children.is_empty() { "   " } else { "│  " };
            let label =
                problem.seconds.map_or("problem".into(), |it| format!("waiting {}", age(it)));
            page.line(Tone::Bad, format!("{indent}{stem}{label}: {}", problem.message));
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
