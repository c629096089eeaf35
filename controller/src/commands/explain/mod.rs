//! `berth explain`

mod advice;
mod attachment;
mod chain;
mod link;
mod scope;

use serde::Serialize;

use self::chain::{Chain, Findings};
use self::link::Link;
use super::leases::Leader;
use super::session::Session;
use super::terminal::{self, Page, Tone};
use super::{outlook, power};
use crate::cli::ExplainFlags;
use crate::election::LeaderRecord;

#[derive(Serialize)]
struct Explanation {
    tree: Link,
    advice: Vec<String>,
    recovery: Vec<outlook::Row>,
    /// Which Berth replica leads, according to its Lease.
    controller: String,
}

pub(crate) async fn run(flags: &ExplainFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.query).await?;
    let mut inspection = session.inspect().await?;
    power::read_holders(&session, &mut inspection).await;
    let Findings { tree, advice, nodes, answers } =
        Chain::explain(&session, &inspection, &flags.target).await?;
    let recovery =
        outlook::on_nodes(&session, &mut inspection, &answers, |it| nodes.contains(it)).await?;
    let controller = describe_leader(&session);
    terminal::print(
        flags.query.output,
        &Explanation { tree, advice, recovery, controller },
        Explanation::as_text,
    )
    .map(|()| 0)
}

fn describe_leader(session: &Session) -> String {
    let Leader { identity, record: LeaderRecord { policy, counted, .. } } = match &session.leader {
        Ok(Some(leader)) => leader,
        Ok(None) => return "No Berth holds a Lease in this cluster.".into(),
        Err(error) => return format!("Cannot tell whether a Berth leads: {error}"),
    };
    format!(
        "{identity} leads in {} mode. In the last ten minutes it fenced {} and timed out {} of at most {} nodes each.",
        policy.mode.as_str(),
        counted.forced.fenced.len(),
        counted.forced.timed_out.len(),
        policy.max_forced_nodes
    )
}

impl Explanation {
    fn as_text(&self, page: &mut Page) {
        self.tree.draw(page, "", "");
        outlook::draw(&self.recovery, page);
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
