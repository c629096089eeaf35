//! `berth history`

mod outages;
mod sources;

use serde::Serialize;

use self::outages::Outage;
use super::objects;
use super::session::Session;
use super::terminal::{self, Page, Tone};
use crate::cli::ObjectFlags;
use crate::history::Entry;

#[derive(Serialize)]
struct History {
    timeline: Vec<Step>,
    outages: Vec<Outage>,
    /// When Berth's own record begins, if it can be read.
    since: Option<String>,
    /// How far back the command sees, and what it could not read.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Step {
    time: String,
    reason: String,
    message: String,
}

pub(crate) async fn run(flags: &ObjectFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.query).await?;
    let objects = objects::find(&session, flags).await?.objects();
    let sources::Gathered { mut entries, since, notes, exists } =
        sources::gather(&session, objects).await?;
    // Within one second, the order in which they were recorded stands.
    entries.sort_by_key(|entry| entry.at);
    outages::drop_second_ends(&mut entries);
    let outages = outages::of(&entries, session.clock.now().unix_seconds());
    let step = |Entry { at, reason, message, .. }| Step { time: timestamp(at), reason, message };
    let timeline: Vec<_> = entries.into_iter().map(step).collect();
    let is_unknown = !exists && timeline.is_empty();
    let history = History { timeline, outages, since: since.map(timestamp), notes };
    terminal::print(flags.query.output, &history, History::as_text)?;
    Ok(u8::from(flags.query.strict && is_unknown))
}

fn timestamp(unix_seconds: u64) -> String {
    let time =
        i64::try_from(unix_seconds).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
    time.unwrap_or_default().to_string()
}

impl History {
    fn as_text(&self, page: &mut Page) {
        let row =
            |it: &Step| (Tone::Plain, [it.time.clone(), it.reason.clone(), it.message.clone()]);
        page.table(["TIME", "REASON", "MESSAGE"], self.timeline.iter().map(row));
        page.gap();
        for outage in &self.outages {
            page.line(Tone::Bad, &outage.message);
        }
        if self.outages.is_empty() {
            page.line(Tone::Plain, "No outage is on record.");
        }
        self.notes.iter().for_each(|note| page.line(Tone::Doubtful, note));
    }
}
