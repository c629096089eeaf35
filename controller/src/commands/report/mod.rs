//! `berth report`: one archive for a bug report. It reads no Secret and no variable's value.

mod pods;

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};

use super::session::Session;
use super::terminal::{self, Page, say, with_progress};
use super::{check, status, version};
use crate::cli::{Output, ReportFlags};
use crate::cluster::raw::{self, Selector};
use crate::history::Journal;

#[derive(Default)]
struct Archive {
    files: Vec<(String, Vec<u8>)>,
    skipped: Vec<String>,
}

pub(crate) async fn run(flags: &ReportFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.check.query).await?;
    let mut archive = Archive::default();
    with_progress("Collecting", archive.collect(&session, flags)).await;
    let usual = jiff::Timestamp::now().strftime("berth-report-%Y%m%dT%H%M%SZ.tar.gz").to_string();
    let path = flags.file.as_deref().unwrap_or(Path::new(&usual));
    archive.write(path).with_context(|| format!("cannot write {}", path.display()))?;
    archive.skipped.iter().try_for_each(|line| say(format!("Skipped {line}")))?;
    say(format!(
        "Wrote {}. It holds no secret, but names your pods, volumes, nodes and machines.",
        path.display()
    ))
    .map(|()| 0)
}

impl Archive {
    async fn collect(&mut self, session: &Session, flags: &ReportFlags) {
        let api = &session.api;
        self.add_page(
            "versions.txt",
            Ok(version::gather(Some(session)).await),
            version::Versions::as_text,
        );
        self.add_page(
            "check.txt",
            Ok(check::gather(Ok(session), &flags.check).await),
            check::Report::as_text,
        );
        self.add_page(
            "status.txt",
            status::gather(session, Default::default()).await,
            status::Report::as_text,
        );
        let leader = session.leader.as_ref().map_err(Clone::clone);
        self.add_json("leader.json", leader.map(|it| it.as_ref().map(|it| &it.record)));
        self.add_json("history.json", Journal::read(api, &session.lease).await);
        let event = |it: Value| {
            Some(
                json!({"time": it["lastTimestamp"], "object": it["involvedObject"], "reason": it["reason"], "message": it["message"]}),
            )
        };
        let selector = Selector::Fields("source=attachdetach-controller");
        self.add_json("events.json", raw::list(api, "/api/v1/events", selector, event).await);
        let leader = session.leader.as_ref().ok().and_then(Option::as_ref);
        pods::collect(api, leader, self).await;
    }

    fn add<E: Into<anyhow::Error>>(&mut self, name: &str, content: Result<impl Into<Vec<u8>>, E>) {
        match content {
            Ok(content) => self.files.push((name.into(), content.into())),
            Err(error) => self.skipped.push(format!("{name}: {:#}", error.into())),
        }
    }

    fn add_page<T: Serialize>(
        &mut self,
        name: &str,
        value: anyhow::Result<T>,
        as_text: fn(&T, &mut Page),
    ) {
        self.add(name, value.and_then(|it| terminal::render(Output::Wide, &it, as_text, false)));
    }

    fn add_json(&mut self, name: &str, value: Result<impl Serialize, impl Into<anyhow::Error>>) {
        self.add(
            name,
            value.map_err(Into::into).and_then(|it| Ok(serde_json::to_vec_pretty(&it)?)),
        );
    }

    /// It never replaces a file.
    fn write(&self, path: &Path) -> std::io::Result<()> {
        let mut tar =
            tar::Builder::new(GzEncoder::new(File::create_new(path)?, Compression::default()));
        let skipped = ("skipped.txt".to_owned(), self.skipped.join("\n").into_bytes());
        for (name, content) in self.files.iter().chain([&skipped]) {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
            tar.append_data(&mut header, format!("berth-report/{name}"), content.as_slice())?;
        }
        tar.into_inner()?.finish().map(drop)
    }
}
